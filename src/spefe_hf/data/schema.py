"""The one schema that every reader produces, and the description that travels with it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Array2D, Dataset, DatasetDict, Features, List, Value

from ..common_spefe import EMOTIONS, MODALITIES, Target, describe_dataset

# Converted datasets have version 1 if that can hold their targets, so that every release reads them.
FORMAT_VERSION = 1
TARGETS_VERSION = 2  # with classes, another scale or further targets
METADATA_KEY = b"spefe"  # holds the description in a Parquet file's metadata

MATRICES = pa.list_(pa.list_(pa.float32()))

MAX_WIDTH = 4096
MAX_STEPS = 100_000
MAX_TEXT = 50_000_000
BATCH_CLIPS = 1024
BATCH_VALUES = 1 << 22

Clip = dict[str, Any]  # id, group, text, audio and video (arrays or None), label, and perhaps emotions
Batches = Iterator[tuple[str | None, pa.Table]]  # (split, clips); None where the source names no split


@dataclass
class Source:
    """One load: what the caller asked for, and what the reader learns as it goes."""

    where: str  # how messages refer to the source
    name: str
    columns: Mapping[str, str] = field(default_factory=dict)
    require_labels: bool = True
    seed: int = 0
    transcripts: Path | None = None
    extract: bool = True
    label_range: tuple[float, float] | None = None

    format: str = ""
    verified: bool = False  # it is a benchmark's file, with its publisher's hash
    feature_set: dict[str, dict[str, Any]] = field(default_factory=lambda: {m: {} for m in MODALITIES})
    inherited: dict[str, Any] = field(default_factory=dict)  # the description of an earlier load
    classes: dict[str, set[str]] = field(default_factory=dict)  # of each target that has them
    notes: Counter[str] = field(default_factory=Counter)
    inputs: dict[str, list[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.label_range is not None:
            try:
                low, high = self.label_range
                scale = Target(low=float(low), high=float(high))
            except (TypeError, ValueError):
                raise ValueError(
                    f"label_range is {self.label_range!r}. Give the scale's low and high end, as in 1 and 5."
                ) from None
            self.label_range = scale.low, scale.high

    def note(self, what: str, count: Any = 1) -> None:
        """Count something that was dropped, changed or found missing."""
        if count:
            self.notes[what] += int(count)

    def note_all(self, notes: Mapping[str, int]) -> None:
        for what, count in notes.items():
            self.note(what, count)

    def depends_on(self, path: Path) -> None:
        """Make the cached result last only as long as this file stays as it is."""
        self.inputs[str(path.absolute())] = file_stamp(path)

    def describe_features(self, **facts: str) -> None:
        """Record facts that hold for both modalities."""
        for known in self.feature_set.values():
            known.update(facts)

    def inherit(self, description: dict[str, Any]) -> None:
        """Take over the description that a converted or saved dataset carries."""
        feature_set = description.get("feature_set")
        if not isinstance(feature_set, dict):  # someone else's JSON
            return
        if description.get("version", FORMAT_VERSION) not in (FORMAT_VERSION, TARGETS_VERSION):
            raise ValueError(f"{self.where} was written by a later release. Upgrade spefe-hf to read it.")
        earlier = self.inherited.get("feature_set")
        if earlier and feature_set and earlier != feature_set:
            raise ValueError(
                f"{self.where} mixes two feature sets, {earlier} and {feature_set}. "
                "Convert all splits from one source."
            )
        self.inherited |= description
        for modality in MODALITIES:
            self.feature_set[modality] |= feature_set.get(modality, {})


def file_stamp(path: Path) -> list[int]:
    """Changes whenever the file does, even if its size and modification time are put back."""
    try:
        stat = path.stat()
    except OSError:
        return []
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def source_info(dataset: Dataset | DatasetDict) -> dict[str, Any]:
    """What is known of a dataset's origin: `name`, `format`, `targets`, `feature_set`, `notes` and more.

    A dataset that was not loaded by this package gives `{}`.
    """
    splits = dataset.values() if isinstance(dataset, Mapping) else [dataset]
    return next(map(describe_dataset, splits), {})


def dataset_features(
    columns: Iterable[str], widths: Mapping[str, int], targets: Iterable[Mapping[str, Any]]
) -> Features:
    """The types of those columns. A modality without a width has no rows in any clip."""
    types: dict[str, Any] = {}
    for target in map(Target.of, targets):
        if target.kind != "classes":
            number = Value("float32")
            types[target.name] = number if target.kind == "scale" else List(number, len(target.names))
    types |= dict.fromkeys(MODALITIES, List(List(Value("float32"))))
    types |= {modality: Array2D((None, width), "float32") for modality, width in widths.items()}
    return Features({name: types.get(name, Value("string")) for name in columns})


def check_shape(shape: Sequence[int], what: str) -> None:
    """Refuse a feature matrix by its shape, before its values are read."""
    if len(shape) != 2 or (shape[0] and not shape[1]):
        raise ValueError(f"{what} has shape {tuple(shape)}. Give a matrix of shape (steps, width).")
    if shape[0] > MAX_STEPS or shape[1] > MAX_WIDTH:
        raise ValueError(
            f"{what} has {shape[0]:,} steps of width {shape[1]:,}, past the limit of {MAX_STEPS:,} steps of "
            f"width {MAX_WIDTH:,}. Check that steps are rows, then pool the frames or select columns."
        )


def pack_matrices(steps: np.ndarray, widths: np.ndarray, values: np.ndarray) -> pa.Array:
    """An Arrow column from each clip's steps (N,), each step's width (sum of steps,) and the flat values."""

    def offsets(lengths: np.ndarray) -> pa.Array:
        return pa.array(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64), pa.int32())

    rows = pa.ListArray.from_arrays(offsets(widths), pa.array(values, pa.float32()))
    return pa.ListArray.from_arrays(offsets(steps), rows)


def unpack_matrices(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inverse of `pack_matrices`, for any Arrow layout of nested lists. Null counts as empty."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    clips = column.cast(MATRICES)
    rows = clips.flatten()
    steps, widths = (lists.value_lengths().fill_null(0).to_numpy() for lists in (clips, rows))
    return steps, widths, rows.flatten().to_numpy(zero_copy_only=False)


def matrix_column(matrices: Sequence[Any], ids: Sequence[str], what: str) -> pa.Array:
    """An Arrow column from one (steps, width) array or None for each clip."""
    arrays = []
    for clip_id, matrix in zip(ids, matrices, strict=True):
        try:
            with np.errstate(over="ignore"):  # what overflows float32 is counted later, as infinite
                array = np.asarray([] if matrix is None else matrix, dtype=np.float32)
        except (TypeError, ValueError):
            raise ValueError(
                f"{what} of clip {clip_id!r} is not a matrix of numbers. Give rows of equal width."
            ) from None
        if array.size:
            check_shape(array.shape, f"{what} of clip {clip_id!r}")
        arrays.append(array if array.size else np.empty((0, 0), np.float32))
    steps, widths = np.array([array.shape for array in arrays]).T
    return pack_matrices(steps, np.repeat(widths, steps), np.concatenate([a.ravel() for a in arrays]))


def batch_clips(split: str | None, clips: Iterable[Clip], where: str) -> Batches:
    """Clips as Arrow tables, each of a bounded size."""

    def table(batch: list[Clip]) -> pa.Table:
        columns: dict[str, Any] = {name: [clip.get(name) for clip in batch] for name in batch[0]}
        for modality in MODALITIES:
            columns[modality] = matrix_column(columns[modality], columns["id"], f"{where}: the {modality}")
        return pa.table(columns)

    batch, values = [], 0
    for clip in clips:
        batch.append(clip)
        values += sum(getattr(clip[modality], "size", 0) for modality in MODALITIES)
        if len(batch) == BATCH_CLIPS or values > BATCH_VALUES:
            yield split, table(batch)
            batch, values = [], 0
    if batch:
        yield split, table(batch)


def as_text(value: Any) -> str:
    """A stored string, byte string or number as text."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def label_fields(row: Any, what: str) -> dict[str, Any]:
    """`label`, and `emotions` too, from the SDK's row: the sentiment alone, or followed by six emotions."""
    values = np.ravel(row)
    if values.dtype.kind not in "iuf" or len(values) not in (1, 1 + len(EMOTIONS)):
        raise ValueError(
            f"{what} has the label {str(values)[:60]}. Give one sentiment score, or that and six emotions."
        )
    label, *emotions = map(float, values.tolist())
    return {"label": label, "emotions": emotions} if emotions else {"label": label}
