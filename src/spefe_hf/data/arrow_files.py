"""A reader's batches, checked and written as one Arrow file for each split."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .checks import Checker
from .schema import Batches, Source
from .splits import SPLITS, choose_split


def write_splits(source: Source, batches: Batches, folder: Path) -> dict[str, Any]:
    """Write `folder/<split>.arrow`, making a split if need be. Returns what it takes to open the files."""
    checker = Checker(source)
    splits = _write(((split, checker.check(batch)) for split, batch in batches if len(batch)), folder)
    if not splits:
        raise ValueError(f"{source.where} holds no clips. Add rows, or check that this is the right file.")

    method = source.inherited.get("split", "source")
    if method == "none" and splits != {"test"}:
        method = "source"
    if None in splits:
        unsplit = folder / "None.arrow"
        if len(splits) > 1:
            raise ValueError(f"{source.where} names a split for only some clips. Name one for all or none.")
        if source.require_labels:
            splits, method = _split(unsplit, source.seed)
            unsplit.unlink()
        else:
            splits, method = {"test"}, "none"
            unsplit.rename(folder / "test.arrow")

    tables = {}
    for split in (split for split in SPLITS if split in splits):
        source.depends_on(folder / f"{split}.arrow")
        tables[split] = pa.ipc.open_stream(pa.memory_map(str(folder / f"{split}.arrow"))).read_all()
    return {
        "splits": {split: len(table) for split, table in tables.items()},
        "columns": checker.columns,
        "widths": checker.widths,
        "description": checker.description(tables, method),
    }


def _write(batches: Batches, folder: Path) -> set[str | None]:
    writers: dict[str | None, pa.RecordBatchStreamWriter] = {}
    with ExitStack() as stack:
        for split, batch in batches:
            if split not in writers:
                file = stack.enter_context(pa.OSFile(str(folder / f"{split}.arrow"), "wb"))
                writers[split] = stack.enter_context(pa.ipc.new_stream(file, batch.schema))
            writers[split].write_table(batch)
    return set(writers)


def _split(unsplit: Path, seed: int) -> tuple[set[str | None], str]:
    """Deal one file's clips into a file for each split."""

    def batches() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(unsplit)) as file:
            yield from pa.ipc.open_stream(file)

    assigned, method = choose_split(batches, seed)

    def dealt() -> Batches:
        for batch in batches():
            names = pa.array([assigned[group] for group in batch["group"].to_pylist()])
            for split in pc.unique(names).to_pylist():
                yield split, pa.table(batch.filter(pc.equal(names, split)))

    return _write(dealt(), unsplit.parent), method
