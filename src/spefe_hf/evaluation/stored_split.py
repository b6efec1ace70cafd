"""The split by groups alone, in which equal texts could part. Stored models, runs and studies may have it."""

from typing import Any

from datasets import DatasetDict

from ..data.splits import SPLITS, seeded_split


def split_by_group(whole: Any) -> DatasetDict:
    """`whole` is a source that names no splits, in its own order."""
    groups = whole["group"][:]
    assigned = seeded_split(groups)
    rows = {split: [at for at, group in enumerate(groups) if assigned[group] == split] for split in SPLITS}
    return DatasetDict({split: whole.select(at, keep_in_memory=True) for split, at in rows.items() if at})
