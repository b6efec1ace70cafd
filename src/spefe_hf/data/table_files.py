"""CSV, TSV, Excel, JSON Lines and Parquet files as a header and chunks of cells."""

import csv
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features

from ..common_spefe import parse_description
from .benchmarks import SIMS_HEADER, is_sims_row
from .schema import BATCH_CLIPS, BATCH_VALUES, MAX_TEXT, METADATA_KEY, matrix_column
from .sniff import file_kind
from .text_files import HEADER_SEARCH_LINES, TextFile, plain_text, workbook_sheet

DELIMITERS = ",;\t|"
CHUNK_ROWS = 8192


class Chunk(NamedTuple):
    cells: dict[str, pa.Array]  # by header
    lines: Sequence[int]  # where a message finds each row: its line, or its row in a sheet or Parquet file
    places: Sequence[int]  # each row's number under the header, from 1, with blank rows counted


@dataclass
class Cells:
    """A table before its columns have been given a meaning."""

    where: str
    format: str
    header: list[str]
    chunks: Callable[[list[str]], Iterator[Chunk]]  # reads the columns with these headers
    unit: str = "line"
    description: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, int] = field(default_factory=dict)
    features: Mapping[str, Any] = field(default_factory=dict)  # as `datasets` types the columns


def open_cells(path: Path, rate_header: Callable[[list[str]], int]) -> Cells:
    """Open a table. In a delimited file, the header is the early line that `rate_header` rates highest."""
    kind = file_kind(path)
    if kind == "parquet":
        return _parquet(path)
    if kind == "jsonl":
        return _json_lines(plain_text(path))
    if kind == "delimited":
        return _delimited(plain_text(path), "\t" * (path.suffix.lower() == ".tsv") + DELIMITERS, rate_header)
    if kind == "xlsx":
        return _delimited(workbook_sheet(path, rate_header), ",", rate_header)
    raise ValueError(f"{path} is a {kind} file, not a table. Give CSV, TSV, Excel, JSON Lines or Parquet.")


def _delimited(text: TextFile, delimiters: str, rate_header: Callable[[list[str]], int]) -> Cells:
    """Read with `csv`: pyarrow's reader cannot pad a short row, count lines or refuse an open quote."""
    path, is_sheet = text.path, text.sheet is not None
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT))
    with text.open() as file:
        lines = [file.readline(MAX_TEXT) for _ in range(HEADER_SEARCH_LINES)]
    if any(len(line) == MAX_TEXT for line in lines):
        raise ValueError(
            f"{path} has a line past the limit of {MAX_TEXT:,} characters. Check that it is a table."
        )
    candidates = [
        (number, delimiter, next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)))
        for number, line in enumerate(lines)
        if line.strip()
        for delimiter in delimiters
    ]
    if not candidates:
        raise ValueError(f"{path} has no header in its first {HEADER_SEARCH_LINES} lines. Add one.")
    above, delimiter, header = max(candidates, key=lambda c: (rate_header(c[2]), -c[0], len(c[2])))
    titles = sum(bool(line.strip(DELIMITERS + " \r\n")) for line in lines[:above])
    if is_sims_row(header):
        header = SIMS_HEADER
    else:
        above += 1  # the lines before the first row
    width = len(header)
    unit = "row" if is_sheet else "line"

    def blocks() -> Iterator[tuple[list[str], list[int], list[int]]]:
        """The cells of many rows in one flat list: a list a row keeps the garbage collector busy."""
        cells: list[str] = []
        numbers: list[int] = []
        places: list[int] = []
        with text.open() as file:
            reader = csv.reader(
                islice(file, above, None), delimiter=delimiter, skipinitialspace=True, strict=True
            )
            line = above + 1
            try:
                for place, row in enumerate(reader, 1):
                    joined = "".join(row)
                    if delimiter == "\t" and "\t" in joined and "\n" in joined:
                        raise csv.Error("a quoted cell runs over other rows")
                    if joined.strip():
                        cells += row if len(row) == width else fit(row, line)
                        numbers.append(line)
                        places.append(place)
                        if len(numbers) == CHUNK_ROWS:
                            yield cells, numbers, places
                            cells, numbers, places = [], [], []
                    line = above + 1 + (place if is_sheet else reader.line_num)
            except csv.Error as error:
                raise ValueError(
                    f"{path}, line {line}: {error}. A quote is left open or stands inside a cell. "
                    'Quote such a cell and double the quotes inside: "a ""good"" film".'
                ) from None
        if numbers:
            yield cells, numbers, places

    def fit(row: list[str], line: int) -> list[str]:
        if "".join(row[width:]).strip() and not is_sheet:  # in a sheet, that is a remark beside the table
            raise ValueError(
                f"{path}, line {line}: {len(row)} cells under {width} headers. Put quotes around each "
                f"cell that contains {delimiter!r}."
            )
        return (row + [""] * width)[:width]

    def chunks(wanted: list[str]) -> Iterator[Chunk]:
        for cells, numbers, places in blocks():
            columns = {name: pa.array(cells[header.index(name) :: width], pa.string()) for name in wanted}
            yield Chunk(columns, numbers, places)

    kind = "xlsx" if is_sheet else "tsv" if delimiter == "\t" else "csv"
    notes = text.notes | {"lines skipped above the header": titles}
    return Cells(str(path), kind, header, chunks, unit, notes=notes)


def _json_lines(text: TextFile) -> Cells:
    path = text.path

    def records() -> Iterator[tuple[int, dict[str, Any], int]]:
        with text.open() as file:
            for number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    record = None
                if not isinstance(record, dict):
                    raise ValueError(
                        f"{path}, line {number} is not a whole JSON object. Write one object on each line "
                        "(JSON Lines), and check that the file is complete."
                    )
                yield number, record, len(line)

    def column(name: str, values: list[Any], numbers: Sequence[int]) -> pa.Array:
        nested = [value for value in values if isinstance(value, list | dict)]
        if not nested:  # as text, like a CSV cell, because one key may hold both 7 and "7a"
            values = [None if value is None else str(value) for value in values]
        elif any(isinstance(value, list) and value and isinstance(value[0], list) for value in nested):
            return matrix_column(values, [f"on line {n}" for n in numbers], f"{path}: the {name}")
        try:
            return pa.array(values, None if nested else pa.string())
        except UnicodeEncodeError:
            raise ValueError(f"{path}: {name!r} holds half of a \\u surrogate pair. Remove it.") from None
        except (pa.ArrowException, OverflowError):
            raise ValueError(f"{path}: {name!r} holds values of several types. Give it one type.") from None

    def chunks(wanted: list[str]) -> Iterator[Chunk]:
        remaining = records()
        while True:
            numbers, rows, size = [], [], 0
            for number, record, length in remaining:
                numbers.append(number)
                rows.append(record)
                size += length
                if len(rows) == CHUNK_ROWS or size > BATCH_VALUES:
                    break
            if not rows:
                return
            cells = {name: column(name, [row.get(name) for row in rows], numbers) for name in wanted}
            yield Chunk(cells, numbers, numbers)

    # A key may first appear on any line, so the header takes a pass of its own.
    header = list({key: None for _, record, _ in records() for key in record})
    return Cells(str(path), "jsonl", header, chunks, notes=text.notes)


def _parquet(path: Path) -> Cells:
    @contextmanager
    def opened() -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(
                path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise ValueError(
                f"{path} is a Parquet file that is cut short or damaged ({str(error).strip()}). "
                "Download or write it again."
            ) from None

    def chunks(wanted: list[str]) -> Iterator[Chunk]:
        with opened() as file:
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
            rows = min(max(BATCH_VALUES * file.metadata.num_rows // max(values, 1), 1), 8 * BATCH_CLIPS)
            yield from numbered(file.iter_batches(rows, columns=wanted), wanted)

    with opened() as file:
        schema = file.schema_arrow
    description = parse_description((schema.metadata or {}).get(METADATA_KEY))
    features: Mapping[str, Any] = {}
    with suppress(ValueError, TypeError, KeyError):  # types that this release of `datasets` does not know
        features = Features.from_arrow_schema(schema)
    return Cells(str(path), "parquet", schema.names, chunks, "row", description, features=features)


def numbered(batches: Iterator[pa.RecordBatch | pa.Table], wanted: list[str]) -> Iterator[Chunk]:
    """Arrow batches as chunks, with rows counted from 1."""
    first = 1
    for batch in batches:
        table = pa.table(batch)
        table.validate(full=True)
        rows = range(first, first + len(batch))
        yield Chunk({name: table[name].combine_chunks() for name in wanted}, rows, rows)
        first += len(batch)
