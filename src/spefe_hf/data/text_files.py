"""A file of text, or a workbook's sheet, as the characters of a table."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from ..text_encoding import WESTERN, encoding_of

HEADER_SEARCH_LINES = 30
_ENCODINGS = (*WESTERN, "gb18030")  # CH-SIMS's labels, once a Chinese Excel has saved them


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
    with path.open("rb") as file:
        encoding = encoding_of(file, _ENCODINGS)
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
