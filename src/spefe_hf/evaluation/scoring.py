"""Scores a labelled split through the pipeline, so that evaluation and prediction cannot differ."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..common_spefe import Target, describe_dataset, output_slices
from ..configuration_spefe import SpefeConfig
from ..data.labels import match_classes
from ..pipeline_spefe import SpefePipeline
from ..processing_spefe import check_labels
from ..scoring.loading import load_pipeline
from .metrics import by_target, target_metrics
from .training_clips import TrainingClips, without

logger = logging.getLogger(__name__)

__all__ = ["ScoredSplit", "load_pipeline", "read_labels", "score_split"]


def read_labels(dataset: Any, config: SpefeConfig) -> np.ndarray:
    """(clips, num_labels), as `Target.encode` gives them. A clip may lack some targets, but not all."""
    targets = config.get_targets()
    if not (names := [target.name for target in targets if target.name in dataset.column_names]):
        raise ValueError(
            f"The model needs the column {targets[0].name!r}; the data lacks it. "
            "Name its labels with --column label=HEADER,HEADER, as in training."
        )
    columns = dataset.with_format(None, columns=names)[:]
    where, blank = describe_dataset(dataset).get("name") or "The data", [None] * len(dataset)
    labels = np.hstack([t.encode(match_classes(columns.get(t.name, blank), t, where)) for t in targets])
    check_labels(labels, dataset["id" if "id" in dataset.column_names else "text"], " and ".join(names))
    return labels


@dataclass
class ScoredSplit:
    name: str
    ids: list[str]
    targets: Sequence[Target]
    labels: np.ndarray  # (clips, outputs): one-hot for classes, NaN where a clip has none
    scores: np.ndarray  # (clips, outputs): probabilities for classes
    dataset: Any = None  # the clips that were scored
    modalities: tuple[str, ...] = ()  # those that the model read in some clip
    # Each is None if the model does not know enough of its training clips to tell.
    training_clips_left_out: int | None = None
    training_clips_scored: int | None = None

    @property
    def metrics(self) -> dict[str, float | None]:
        """With None for an undefined metric, since JSON has no NaN."""
        metrics = target_metrics(self.scores, self.labels, self.targets)
        return {name: None if np.isnan(value) else value for name, value in metrics.items()}

    def rows(self) -> Iterator[dict[str, Any]]:
        """The rows of predictions.csv. A label that a clip lacks is blank."""
        for clip_id, labels, scores in zip(self.ids, self.labels, self.scores, strict=True):
            row: dict[str, Any] = {"split": self.name, "id": clip_id}
            for target, columns in output_slices(self.targets):
                own, known = f"/{target.name}" if columns.start else "", not np.isnan(labels[columns]).any()
                if target.kind == "classes":
                    row[f"label{own}"] = target.names[labels[columns].argmax()] if known else None
                    row[f"prediction{own}"] = target.names[scores[columns].argmax()]
                suffixes = [f"{own}_{name}" for name in target.names] or [own]
                for suffix, label, score in zip(suffixes, labels[columns], scores[columns], strict=True):
                    if target.kind != "classes":
                        row[f"label{suffix}"] = label if known else None
                    row[f"score{suffix}"] = score
            yield row


def score_split(
    pipe: SpefePipeline,
    dataset: Any,
    name: str,
    progress: bool = True,
    *,
    with_training_clips: bool | None = None,
    known: TrainingClips | None = None,
) -> ScoredSplit:
    """Score a labelled split, less the clips that the model was trained on.

    Args:
        with_training_clips: Score those too. None does so if `name` is "train".
        known: The training clips, where the caller knows more than the model does.
    """
    config, known = pipe.model.config, known or TrainingClips.of(pipe.model)
    pipe.processor.check_feature_set(describe_dataset(dataset).get("feature_set"), config.modalities)
    keep = name == "train" if with_training_clips is None else with_training_clips
    seen = known.find(dataset)
    if seen.any() and seen.all() and not keep:
        source = describe_dataset(dataset).get("name") or "the data"
        raise ValueError(
            f"The model was trained on all {len(seen):,} clips of {source} ({name}). "
            "Give other clips, or pass --with_training_clips."
        )
    if seen.any():
        fate = "They are scored, so these are no held-out figures" if keep else "They are left out"
        logger.warning("%s: the model was trained on %d of %d clips. %s.", name, seen.sum(), len(seen), fate)
    if not known.complete:
        logger.warning(
            "This model has no full record of its training clips, so any that are in this data are scored "
            "and flatter the figures. Check that it was not trained on this data."
        )
    dataset = dataset if keep else without(dataset, seen)
    labels, targets = read_labels(dataset, config), config.get_targets()
    if lacking := [target.name for _, target, clips, _ in by_target(labels, targets) if not len(clips)]:
        logger.warning(
            "%s: no clip has a label for %s, so its metrics are null. --column label=HEADER,HEADER names "
            "several columns.", name, " or ".join(lacking),
        )  # fmt: skip
    shown = tqdm(
        pipe.stream_logits(dataset), name, len(dataset), leave=False, disable=None if progress else True
    )
    logits, read = zip(*shown, strict=True)
    used = set().union(*read)
    if absent := [modality for modality in config.modalities if modality not in used]:
        logger.warning("%s: the data has no %s, which the model was trained with.", name, " or ".join(absent))
    count, outputs = int(seen.sum()), np.array(logits, dtype=np.float32)
    return ScoredSplit(
        name,
        dataset["id"][:],
        targets,
        labels,
        np.hstack([target.scores(outputs[:, at]) for target, at in output_slices(targets)]),
        dataset,
        tuple(modality for modality in ("text", *config.modalities) if modality in used),
        training_clips_left_out=count * (not keep) if known.complete or count else None,
        training_clips_scored=count * keep if known.complete else None,
    )
