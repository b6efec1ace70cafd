"""A sample of a split as the model sees it, so that it can be altered and passed through more than once."""

from typing import Any

import numpy as np

from ..common_spefe import MODALITIES, describe_dataset
from ..pipeline_spefe import Clip, SpefePipeline
from ..processing_spefe import iterate_clips


def sample_indices(count: int, limit: int | None, seed: int = 0) -> np.ndarray:
    """All of `range(count)`, or a seeded choice of `limit` of them, in order."""
    return np.sort(np.random.default_rng(seed).permutation(count)[:limit])


def prepare(pipe: SpefePipeline, dataset: Any) -> list[Clip]:
    known = {"feature_set": describe_dataset(dataset).get("feature_set")}
    rows = iterate_clips(dataset, ("id", "text", *MODALITIES))
    return pipe.tokenize([pipe.preprocess({**row, **known}) for row in rows])
