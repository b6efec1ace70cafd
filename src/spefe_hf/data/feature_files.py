"""One clip's features from a `.npy` file, or from the CSV that OpenFace or openSMILE writes."""

import re
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa
import pyarrow.csv as pa_csv

from .schema import Source, check_shape
from .sniff import file_kind
from .table_files import DELIMITERS
from .text_files import TextFile, plain_text, workbook_sheet

# The lower-case headers that give each tool away. These and the other bookkeeping columns are no features.
_TOOLS = [
    ("OpenFace", {"frame", "success"}),
    ("openSMILE", {"frametime"}),
    ("openSMILE", {"file", "start", "end"}),  # its Python package
]
_BOOKKEEPING = {
    *("frame", "face", "face_id", "timestamp", "confidence", "success"),
    *("name", "frameindex", "frametime", "file", "start", "end", "time"),
}
_NUMBER = r"[-+]?[\d.,]+(e[-+]?\d+)?|nan"


def _skip_if_blank(row: pa_csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"


class FeatureFiles:
    """Reads one modality's files, and sees to it that all have the same columns in the same order."""

    def __init__(self, modality: str, source: Source) -> None:
        self.modality, self.source = modality, source
        self._first: tuple[Path, list[str]] | None = None

    def read(self, path: Path) -> np.ndarray | None:
        """(steps, width), or None where the file has no usable step."""
        kind = file_kind(path)
        self.source.depends_on(path)
        if kind not in ("npy", "delimited", "xlsx"):
            raise ValueError(f"{path} is a {kind} file. Give features as .npy, or as CSV with a header.")
        if kind == "npy":
            matrix = self._npy(path)
        else:
            matrix = self._csv(workbook_sheet(path) if kind == "xlsx" else plain_text(path))
        if np.isnan(matrix).all():
            self.source.note(
                f"{self.modality} files without a usable step, whose clips are kept without them"
            )
            return None
        return matrix

    def _npy(self, path: Path) -> np.ndarray:
        try:
            array = np.load(path, mmap_mode="r", allow_pickle=False)
            if array.dtype.kind not in "biuf":
                raise ValueError(f"it holds {array.dtype}")
        except (ValueError, EOFError, SyntaxError, TokenError) as error:
            raise ValueError(
                f"{path} is not a complete array of numbers ({error}). Save it again with numpy.save."
            ) from None
        if array.size:
            array = np.atleast_2d(array)  # a vector describes the whole clip
            check_shape(array.shape, str(path))
        return np.array(array)

    def _csv(self, text: TextFile) -> np.ndarray:
        path = text.path
        self.source.note_all(text.notes)
        with text.open() as file:
            first, sample = file.readline(1 << 20), file.read(1 << 16)
        delimiter = max(DELIMITERS, key=first.count)
        header = [cell.strip('" \t\r\n').lower() for cell in first.split(delimiter)]
        check_shape((1, len(header)), str(path))
        numbered = [str(column) for column in range(len(header))]  # also the header that pandas writes
        has_header = header == numbered or not all(re.fullmatch(_NUMBER, cell) for cell in header)
        header = header if has_header else numbered
        tool = next((tool for tool, marks in _TOOLS if marks <= set(header)), None)
        names = [name for name in header if name and name.replace(" ", "_") not in _BOOKKEEPING]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"{path} does not start with a header that names each feature once. Add one.")
        names = self._same_columns(path, names)
        if header != numbered:  # so that a model refuses other columns, or these in another order
            digest = zlib.crc32(",".join(names).encode())
            self.source.feature_set[self.modality]["columns"] = f"{names[0]} to {names[-1]} ({digest:08x})"

        wanted = names + [name for name in ("frame", "face_id", "success") if name in header]
        decimal_comma = delimiter != "," and re.search(r"\d,\d", first + sample)
        try:
            batches = (
                pa_csv.open_csv(
                    path if text.sheet is None else pa.BufferReader(text.sheet),
                    pa_csv.ReadOptions(
                        column_names=header,
                        skip_rows=int(has_header),
                        use_threads=False,
                        encoding=text.encoding,
                    ),
                    pa_csv.ParseOptions(delimiter=delimiter, invalid_row_handler=_skip_if_blank),
                    pa_csv.ConvertOptions(
                        include_columns=wanted,
                        column_types=dict.fromkeys(wanted, pa.float64()),
                        decimal_point="," if decimal_comma else ".",
                    ),
                )
                if sample.strip() or not has_header
                else []
            )
            blocks = [np.empty((0, len(wanted)))]
            for batch in batches:
                blocks.append(batch.to_tensor(null_to_nan=True).to_numpy())
                check_shape((sum(map(len, blocks)), len(names)), str(path))
        except (pa.ArrowInvalid, UnicodeError) as error:
            raise ValueError(
                f"{path} has a cell that is not a number, or a row of another length than its first line "
                f"({str(error)[:120]!r}). Check that the file is complete, and holds only features."
            ) from None

        rows = np.concatenate(blocks)
        if tool:
            facts = {"extractor": tool, "alignment": "frame", "normalization": "none"}
            self.source.feature_set[self.modality] |= facts
            rows = rows[~np.isnan(rows).all(axis=1)]  # a spreadsheet's blank rows; the tools write none
        if tool == "OpenFace":
            return self._speaker(rows[:, : len(names)], dict(zip(wanted, rows.T, strict=True)))
        return rows[:, : len(names)]

    def _speaker(self, rows: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
        """OpenFace's rows for the face that it tracked longest, with NaN where it lost the face."""
        found = columns["success"] == 1
        if "face_id" in columns and len(np.unique(columns["frame"])) < len(rows):
            faces, face_of = np.unique(columns["face_id"], return_inverse=True)
            own = face_of == np.bincount(face_of, found, len(faces)).argmax()
            self.source.note("OpenFace rows dropped because they show another face", (~own).sum())
            rows, found = rows[own], found[own]
        self.source.note("OpenFace frames without a face, kept as missing steps", (~found).sum())
        return np.where(found[:, None], rows, np.nan)

    def _same_columns(self, path: Path, names: list[str]) -> list[str]:
        self._first = self._first or (path, names)
        first_path, first_names = self._first
        if different := sorted(set(names) ^ set(first_names)):
            raise ValueError(
                f"{path} and {first_path} differ in {len(different)} columns, such as {different[0][:40]!r}. "
                "Extract every clip with the same settings."
            )
        return first_names
