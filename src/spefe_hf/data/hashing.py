"""A hash of a dataset's content."""

import hashlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from ..common_spefe import dataset_targets
from .schema import BATCH_CLIPS, MODALITIES, unpack_matrices

_COLUMNS = ("id", "group", "text", *MODALITIES, "label", "emotions")


def dataset_hash(data: Mapping[str, Dataset]) -> str:
    """SHA-256 over the splits' names and their rows in order, whatever the path, format or chunking.

    Columns that are neither in the schema nor a target play no part.
    """
    total = hashlib.sha256()
    for split in sorted(data):
        names = dict.fromkeys([*_COLUMNS, *(target.name for target in dataset_targets(data[split]))])
        columns = [name for name in names if name in data[split].column_names]
        # One running hash for each flat stream, so that the batches' borders leave no trace.
        streams: dict[tuple[str, int], hashlib._Hash] = {}
        for batch in data[split].with_format("arrow", columns=columns).iter(BATCH_CLIPS):
            for name in columns:
                for index, stream in enumerate(_flat_streams(name, batch[name])):
                    streams.setdefault((name, index), hashlib.sha256()).update(stream)
        total.update(f"{split} {len(data[split])} {columns}".encode())
        for stream_hash in streams.values():
            total.update(stream_hash.digest())
    return total.hexdigest()


def _flat_streams(name: str, column: pa.ChunkedArray) -> list:
    if name in MODALITIES:
        return list(unpack_matrices(column))
    if name not in ("id", "group", "text") and column.type not in (pa.string(), pa.large_string()):
        return [(pc.list_flatten(column) if name == "emotions" else column).to_numpy().astype(np.float32)]
    strings = column.cast(pa.string()).fill_null("")
    return [pc.binary_length(strings).to_numpy(), "".join(strings.to_pylist()).encode()]
