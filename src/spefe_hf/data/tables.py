"""A table's columns, given their meaning: ids, groups, text, labels and splits."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel

from .headers import find_columns, is_meld, label_headers, match_headers, says_label, stored_targets
from .labels import as_classes, as_numbers, class_name, is_numeric, label_kind
from .schema import EMOTIONS
from .splits import SPLIT_NAMES, video_of
from .table_files import Cells, open_cells

# Windows-1252's quotes and dashes, which become control characters when it is read as Latin-1.
_MISREAD = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)}


def open_table(
    path: str | Path, columns: Mapping[str, str] | None = None, *, require_labels: bool = True
) -> "Table":
    """Open a CSV, TSV, Excel, JSON Lines or Parquet file that has a `text` or a `path` column.

    Args:
        columns: our name to the file's header, where the usual headers do not fit; "" ignores a column.
        require_labels: whether a clip without a usable label is an error. Otherwise its label is missing.
    """
    named = columns or {}
    cells = open_cells(Path(path), lambda header: len(match_headers(header, named)))
    return Table(cells, named, require_labels=require_labels)


class Table:
    """A table of clips. `columns` maps our names to the headers that were found.

    `targets` are those of our names that hold labels, and `notes` counts what a user should know of.
    """

    def __init__(self, cells: Cells, columns: Mapping[str, str], *, require_labels: bool = True) -> None:
        self.cells, self.require_labels = cells, require_labels
        self.notes = Counter(cells.notes)
        found = find_columns(cells, columns, require_labels)
        self.targets = [name for name in {"label": ""} | label_headers(cells, columns) if name in found]
        self._six_emotions = "emotions" not in found and all(emotion in found for emotion in EMOTIONS)
        unused = () if self._six_emotions else set(EMOTIONS) - set(self.targets)
        self.columns = {ours: header for ours, header in found.items() if ours not in unused}
        self._guessed_label = "label" not in columns and not says_label(found.get("label", "label"))

    @cached_property
    def classes(self) -> dict[str, list[str]]:
        """The classes that a `ClassLabel` feature or a converted dataset lists for a target."""
        stored = {t["name"]: t["names"] for t in stored_targets(self.cells) if t["kind"] == "classes"}
        listed = {}
        for name in self.targets:
            header = self.columns[name]
            feature = self.cells.features.get(header)
            if isinstance(feature, ClassLabel):
                listed[name] = list(map(class_name, feature.names))
            elif header in stored and getattr(feature, "dtype", "").endswith("string"):
                listed[name] = stored[header]
        return listed

    @cached_property
    def _kinds(self) -> dict[str, str | None]:
        """Each target's `label_kind`, by the first rows that have labels for it."""
        kinds = {name: "classes" if name in self.classes else None for name in self.targets}
        for name in [name for name, kind in kinds.items() if kind is None]:
            for chunk in self.cells.chunks([self.columns[name]]):
                cells = {name: chunk.cells[self.columns[name]]}
                kinds[name] = (
                    "numbers" if is_numeric(cells[name].type) else label_kind(self._strings(cells, name))
                )
                if kinds[name]:
                    break
        return kinds

    def chunks(self, id_prefix: str = "") -> Iterator[pa.Table]:
        """The rows in order: `id`, `group` and `text`, then those of the targets, `emotions`, `split`,
        `audio`, `video` and `path` that the table has. The last three are as the file holds them.

        A row without an id gets its place in the table after `id_prefix`.
        """
        self.notes = Counter(self.cells.notes)
        for raw, lines, places in self.cells.chunks(list(dict.fromkeys(self.columns.values()))):
            cells = {ours: raw[theirs] for ours, theirs in self.columns.items()}
            chunk = self._identify(cells, lines, pa.array(places).cast(pa.string()), id_prefix)
            chunk["text"] = self._text(cells) if "text" in cells else pa.repeat("", len(lines))
            chunk |= self._labels(cells, lines, chunk["id"])
            if self._six_emotions:
                scores = np.stack([self._numbers(cells, name, lines, chunk["id"]) for name in EMOTIONS], 1)
                chunk["emotions"] = pa.FixedSizeListArray.from_arrays(scores.ravel(), len(EMOTIONS))
            elif "emotions" in cells and is_numeric(getattr(cells["emotions"].type, "value_type", pa.null())):
                chunk["emotions"] = cells["emotions"]
            if "split" in cells:
                chunk["split"] = self._splits(cells, lines)
            yield pa.table(
                chunk | {name: cells[name] for name in ("audio", "video", "path") if name in cells}
            )

    def rows(self, id_prefix: str = "") -> Iterator[dict[str, Any]]:
        """`chunks`, one row at a time."""
        for chunk in self.chunks(id_prefix):
            yield from chunk.to_pylist()

    def _at(self, lines: Sequence[int], bad: pa.Array) -> tuple[int, str] | None:
        """The first bad row's index and its place in the file."""
        row = pc.index(bad, True).as_py()
        return None if row < 0 else (row, f"{self.cells.where}, {self.cells.unit} {lines[row]}")

    def _strings(self, cells: dict[str, pa.Array], name: str) -> pa.Array:
        try:
            return pc.utf8_trim_whitespace(cells[name].cast(pa.string()).fill_null(""))
        except pa.ArrowException:
            raise ValueError(
                f"{self.cells.where}: column {self.columns[name]!r} holds {cells[name].type}. "
                f"Give each clip one value for its {name}."
            ) from None

    def _text(self, cells: dict[str, pa.Array]) -> pa.Array:
        texts = self._strings(cells, "text")
        if "feature_set" in self.cells.description:  # a converted dataset stays as it was stored
            return texts
        if misread := pc.sum(
            pc.match_substring_regex(cells["text"].cast(pa.string()), r"[\x80-\x9f]")
        ).as_py():
            self.notes["texts whose control characters were read as Windows-1252's quotes and dashes"] += (
                misread
            )
            written = cells["text"].cast(pa.string()).fill_null("").to_pylist()
            return pa.array([text.translate(_MISREAD).strip() for text in written])
        return texts

    def _identify(
        self, cells: dict[str, pa.Array], lines: Sequence[int], places: pa.Array, id_prefix: str
    ) -> dict[str, pa.Array]:
        known = {}  # blank cells are null
        for name in ("id", "video_id", "clip_id", "group", "path"):
            if name in cells:
                values = self._strings(cells, name)
                if found := self._at(lines, pc.equal(values, "#NAME?")):
                    raise ValueError(
                        f"{found[1]}: the {name} is '#NAME?', which a spreadsheet makes of an id that starts "
                        "with a hyphen. Import the original file with that column as text."
                    )
                known[name] = pc.if_else(pc.equal(values, ""), None, values)

        def first_of(*choices: pa.Array | None) -> pa.Array:
            return pc.coalesce(*(choice for choice in choices if choice is not None))

        video, clip = known.get("video_id"), known.get("clip_id")
        if video is not None and is_meld(self.cells):  # each file counts its dialogues from 0
            video = pc.binary_join_element_wise(id_prefix, "dia", video, "")
        if video is not None and clip is not None:
            clip = pc.binary_join_element_wise(video, clip, "$_$")
        numbers = pc.binary_join_element_wise(id_prefix, places, "")
        ids = first_of(known.get("id"), clip, known.get("path"), numbers)
        groups = first_of(known.get("group"), video, pa.nulls(len(ids), pa.string()))
        if groups.null_count and known:
            groups = first_of(groups, pa.array([video_of(clip_id) for clip_id in ids.to_pylist()]))
        return {"id": ids, "group": first_of(groups, ids)}

    def _labels(self, cells: dict[str, pa.Array], lines: Sequence[int], ids: pa.Array) -> dict[str, Any]:
        """Each target as numbers, NaN where a clip has none, or as the names of classes, "" where none."""
        labels, unlabelled = {}, np.ones(len(lines), bool)
        for name, kind in self._kinds.items():
            if kind == "classes":
                labels[name] = self._class_names(cells, name, lines, ids)
                unlabelled &= pc.equal(labels[name], "").to_numpy(zero_copy_only=False)
            else:
                numbers = self._numbers(cells, name, lines, ids)
                labels[name] = numbers if kind else pa.nulls(len(lines))  # other files may tell its type
                unlabelled &= np.isnan(numbers)
        if labels and not self._six_emotions and "emotions" not in cells:
            self._refuse(
                pa.array(unlabelled), cells, "label", lines, ids, "Give it a label, or remove the row"
            )
        if self._guessed_label:
            taken = f"labels read from the column {self.columns['label']!r}"
            self.notes[f"{taken} (--column label=HEADER names another)"] += len(ids)
        return labels

    def _refuse(
        self,
        bad: pa.Array,
        cells: dict[str, pa.Array],
        name: str,
        lines: Sequence[int],
        ids: pa.Array,
        advice: str,
    ) -> None:
        if self.require_labels and (found := self._at(lines, bad)):
            row, place = found
            raise ValueError(
                f"{place}: the {name} of clip {ids[row].as_py()!r} is "
                f"{self._strings(cells, name)[row].as_py()[:40]!r}. {advice}. If {self.columns[name]!r} is "
                "the wrong column, name another with --column label=HEADER."
            )

    def _class_names(
        self, cells: dict[str, pa.Array], name: str, lines: Sequence[int], ids: pa.Array
    ) -> pa.Array:
        if name in self.classes and is_numeric(cells[name].type):  # a ClassLabel, whose -1 is no label
            positions = pc.index_in(cells[name].cast(pa.int64()), pa.array(range(len(self.classes[name]))))
            return pa.array(self.classes[name]).take(positions).fill_null("")
        written = self._strings(cells, name)
        if name not in self.classes:
            advice = "Most labels in its column are words, so give it a class and no number"
            self._refuse(as_numbers(written).is_valid(), cells, name, lines, ids, advice)
        return as_classes(written)

    def _numbers(self, cells: dict[str, pa.Array], name: str, lines: Sequence[int], ids: pa.Array) -> Any:
        column = cells[name]
        if not is_numeric(column.type):
            written = self._strings(cells, name)
            column = as_numbers(written)
            if column.null_count:
                wrong = pc.and_(column.is_null(), pc.not_equal(as_classes(written), ""))
                prose = self._kinds.get(name) == "prose"
                advice = (
                    "Its column has too many different texts for classes" if prose else "Give it a number"
                )
                self._refuse(wrong, cells, name, lines, ids, advice)
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    def _splits(self, cells: dict[str, pa.Array], lines: Sequence[int]) -> pa.Array:
        written = self._strings(cells, "split")
        index = pc.index_in(pc.utf8_lower(written), pa.array(list(SPLIT_NAMES)))
        if found := self._at(lines, index.is_null()):
            raise ValueError(
                f"{found[1]}: the split is {written[found[0]].as_py()[:40]!r}. Write train, validation or "
                f"test, or ignore column {self.columns['split']!r} with the columns option (split=)."
            )
        return pa.array(list(SPLIT_NAMES.values())).take(index)
