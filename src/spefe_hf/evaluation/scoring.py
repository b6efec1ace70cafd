"""Scores a labelled split through the pipeline, so that evaluation and prediction cannot differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..configuration_spefe import SpefeConfig
from ..pipeline_spefe import SpefePipeline, result_scores
from ..processing_spefe import EMOTIONS, check_labels, describe_dataset
from ..scoring.loading import load_pipeline
from .metrics import sentiment_metrics

__all__ = ["ScoredSplit", "load_pipeline", "read_labels", "score_split"]


def label_column(config: SpefeConfig) -> str:
    return "emotions" if config.num_labels == len(EMOTIONS) else "label"


def read_labels(dataset: Any, config: SpefeConfig) -> np.ndarray:
    """(clips, num_labels), checked."""
    column = label_column(config)
    if column not in dataset.column_names:
        raise ValueError(
            f"A model with {config.num_labels} outputs needs the column {column!r}; the data lacks it."
        )
    labels = dataset.with_format("numpy", columns=[column])[:][column].astype(np.float32)
    check_labels(labels, dataset["id" if "id" in dataset.column_names else "text"], column)
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] != config.num_labels:
        raise ValueError(
            f"num_labels is {config.num_labels}, but each clip has {labels.shape[1]} in {column!r}."
        )
    return labels


@dataclass
class ScoredSplit:
    name: str
    ids: list[str]
    outputs: list[str]
    labels: np.ndarray  # (clips, outputs)
    scores: np.ndarray  # (clips, outputs)

    @property
    def metrics(self) -> dict[str, float | None]:
        """With None for an undefined metric, since JSON has no NaN."""
        metrics = sentiment_metrics(self.scores, self.labels)
        return {name: None if np.isnan(value) else value for name, value in metrics.items()}

    def rows(self) -> Iterator[dict[str, Any]]:
        """The rows of predictions.csv. Several outputs get a pair of columns each."""
        suffixes = [f"_{name}" for name in self.outputs] if len(self.outputs) > 1 else [""]
        for clip_id, labels, scores in zip(self.ids, self.labels, self.scores, strict=True):
            row = {"split": self.name, "id": clip_id}
            for suffix, label, score in zip(suffixes, labels, scores, strict=True):
                row |= {f"label{suffix}": label, f"score{suffix}": score}
            yield row


def score_split(pipe: SpefePipeline, dataset: Any, name: str, progress: bool = True) -> ScoredSplit:
    config = pipe.model.config
    pipe.processor.check_feature_set(describe_dataset(dataset).get("feature_set"), config.modalities)
    labels = read_labels(dataset, config)
    results = tqdm(pipe.stream(dataset), name, len(dataset), leave=False, disable=None if progress else True)
    scores = np.array([result_scores(result) for result in results], dtype=np.float32)
    return ScoredSplit(name, dataset["id"][:], list(config.id2label.values()), labels, scores)
