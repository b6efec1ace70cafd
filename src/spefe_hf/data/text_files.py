"""A file of text, or a workbook's sheet, as the characters of a table."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TextIO

import chardet

HEADER_SEARCH_LINES = 30
# What spreadsheets save. CH-SIMS's labels are GB 18030 once a Chinese Excel has saved them.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252", "gb18030")


@dataclass
class TextFile:
    path: Path
    encoding: str = "utf-8"
    sheet: bytes | None = None  # as CSV, for a workbook
    notes: dict[str, int] = field(default_factory=dict)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        raw = self.path.open("rb") if self.sheet is None else io.BytesIO(self.sheet)
        try:
            with io.TextIOWrapper(raw, self.encoding, newline="") as file:
                yield file
        except UnicodeError:
            raise ValueError(
                f"{self.path} is not {self.encoding} text throughout. Save it as UTF-8 (in Excel: CSV UTF-8)."
            ) from None


def plain_text(path: Path) -> TextFile:
    with path.open("rb") as file:  # ASCII lines say nothing of the encoding, and may be most of a huge file
        sample = b"".join(islice((line for line in file if not line.isascii()), 200))
    encoding = (
        chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=len(sample) + 1)["encoding"] or "utf-8"
    )
    guessed = not encoding.lower().startswith("utf-8")
    return TextFile(path, encoding, notes={f"files whose encoding was taken to be {encoding}": guessed})


def workbook_sheet(path: Path, rate_header: Callable[[list[str]], int] = any) -> TextFile:
    """The first visible sheet among those with the best header. A formula gives its saved result."""
    import openpyxl

    sheets = {}
    with path.open("rb") as file:  # given a path, the library would go by its suffix
        try:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs state too small a size
                if sheet.sheet_state == "visible":
                    rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
                    sheets[sheet.title] = rows
        except Exception as error:  # the errors of zip, XML and the library share no base class
            raise ValueError(
                f"{path} does not open as an Excel workbook ({error}). Save it again as .xlsx or CSV, "
                "or unpack it if it is a zip archive."
            ) from error
    filled = {title: rows for title, rows in sheets.items() if any(map(any, rows))}
    if not filled:
        raise ValueError(f"{path} has no visible sheet with cells. Check that this is the right file.")
    title = max(filled, key=lambda name: max(map(rate_header, filled[name][:HEADER_SEARCH_LINES])))
    text = io.StringIO()
    csv.writer(text).writerows(filled[title])
    notes = {f"sheets left unread beside {title!r}": len(filled) - 1}
    return TextFile(path, sheet=text.getvalue().encode(), notes=notes)
