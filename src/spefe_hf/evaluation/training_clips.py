"""A model's memory of its training clips, as hashes, so that none of them reaches a held-out figure.

Two clips are the same if they have the same words and nothing that both have tells them apart. The first
such witness decides: the benchmark video that they are from, then the audio, then the video features. Ids,
labels and order play no part.
"""

import base64
import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from datasets import Dataset
from torch.utils.data import Subset

from ..common_spefe import MODALITIES
from ..data.splits import BENCHMARKS, standard_folds, text_key
from ..hub_spefe import TRAINING_CLIPS
from ..processing_spefe import iterate_clips

FORMAT_VERSION = 1
_HASH_BYTES = 8
_COLUMNS = ("text", "group", *MODALITIES)
_FREQUENCIES = np.sqrt([2, 3, 5, 7])
_CELL = 2e-3  # sketches within half of this always match


def _hash(*parts: Any) -> bytes:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=_HASH_BYTES).digest()


def _cells(matrix: np.ndarray) -> list[Any]:
    """The grid cell of four projections of the features, then the cells next to it on the nearer sides.

    A hash of the values would lose a clip that was rounded, or extracted again on another machine.
    """
    values = np.arcsinh(np.nan_to_num(matrix.ravel(), nan=0, posinf=0, neginf=0))
    waves = np.cos(np.outer(_FREQUENCIES, np.arange(1, len(values) + 1)))
    sketch = waves @ values / np.sqrt(len(values)) / _CELL
    sides = [(round(value), round(value) + (1 if value > round(value) else -1)) for value in sketch.tolist()]
    return [(len(matrix), *cell) for cell in itertools.product(*sides)]


def _witnesses(clip: Mapping[str, Any]) -> dict[str, list[Any]]:
    """For each kind that the clip has, its value, then the other values that count as equal."""
    found: dict[str, list[Any]] = {}
    if any(str(clip.get("group")) in standard_folds(benchmark) for benchmark in BENCHMARKS):
        found["benchmark"] = [str(clip["group"])]
    for name in MODALITIES:
        rows = clip.get(name)
        matrix = np.array([] if rows is None else list(rows), dtype=np.float64)
        if np.isfinite(matrix).any():
            found[f"{name} {matrix.shape[-1]}"] = _cells(matrix)
    return found


@dataclass
class TrainingClips:
    """
    Args:
        hashes: For each clip, one of its words, and one of its words with each witness.
        kinds: Each combination of witnesses that some clip has.
        complete: False if the model was also trained on clips that are not here.
        missing_data: The `dataset_hash` of the data whose training split is all that is missing, if known.
    """

    hashes: set[bytes] = field(default_factory=set)
    kinds: set[tuple[str, ...]] = field(default_factory=set)
    complete: bool = True
    missing_data: str | None = None

    @classmethod
    def of(cls, model: Any) -> Self:
        if model.training_clips is None:  # a new model has no name, and has not been trained
            return cls(complete=not model.name_or_path, missing_data=model.config.data_sha256)
        return cls.from_bytes(model.training_clips, model.name_or_path)

    @classmethod
    def from_bytes(cls, content: bytes, where: Any) -> Self:
        try:
            stored = json.loads(content)
            if stored["format_version"] <= FORMAT_VERSION:
                joined = base64.b64decode(stored["hashes"], validate=True)
                hashes = {joined[at : at + _HASH_BYTES] for at in range(0, len(joined), _HASH_BYTES)}
                return cls(
                    hashes, set(map(tuple, stored["kinds"])), stored["complete"], stored["missing_data"]
                )
        except (ValueError, LookupError, TypeError):
            raise ValueError(f"{TRAINING_CLIPS} in {where} is damaged. Restore it, or delete it.") from None
        raise ValueError(f"{TRAINING_CLIPS} in {where} was written by a later release. Upgrade spefe_hf.")

    def to_bytes(self) -> bytes:
        hashes = base64.b64encode(b"".join(sorted(self.hashes))).decode()
        stored = vars(self) | {"kinds": sorted(self.kinds), "hashes": hashes}
        return json.dumps({"format_version": FORMAT_VERSION} | stored).encode()

    def add(self, clips: Any) -> Self:
        """`clips` is a `Dataset`, or any iterable of dicts."""
        for clip in iterate_clips(clips, _COLUMNS):
            words, witnesses = text_key(clip["text"]).hex(), _witnesses(clip)
            kinds = tuple(witnesses)
            self.kinds.add(kinds)
            self.hashes.add(_hash(words, kinds))
            self.hashes.update(_hash(words, kinds, kind, values[0]) for kind, values in witnesses.items())
        return self

    def _matches(self, clip: Mapping[str, Any]) -> Iterator[bool]:
        words = text_key(clip["text"]).hex()
        for kinds in (kinds for kinds in self.kinds if _hash(words, kinds) in self.hashes):
            witnesses = _witnesses(clip)
            kind = next((kind for kind in kinds if kind in witnesses), None)
            yield kind is None or any(_hash(words, kinds, kind, v) in self.hashes for v in witnesses[kind])

    def find(self, clips: Any) -> np.ndarray:
        """(clips,) booleans, true for a training clip."""
        return np.array([any(self._matches(clip)) for clip in iterate_clips(clips, _COLUMNS)], dtype=bool)


def has_rows(dataset: Any) -> bool:
    """Whether a Trainer's dataset has clips that can be read ahead of the run."""
    if isinstance(dataset, Dataset):
        return "text" in dataset.column_names
    sized = isinstance(dataset, Sized) and len(dataset) > 0 and hasattr(dataset, "__getitem__")
    return sized and not isinstance(dataset, Mapping) and "text" in dataset[0]


def without(dataset: Any, unwanted: np.ndarray) -> Any:
    if not unwanted.any():
        return dataset
    kept = np.flatnonzero(~unwanted).tolist()
    return (
        dataset.select(kept, keep_in_memory=True) if isinstance(dataset, Dataset) else Subset(dataset, kept)
    )
