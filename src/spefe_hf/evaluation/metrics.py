"""Each target's metrics. Those of MOSI's and CH-SIMS's scales follow MMSA's definitions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..common_spefe import MOSEI_EMOTIONS, SENTIMENT, Target, output_slices

# An emotion's label is the mean of three ratings from 0 to 3, so the least that counts as present is 1/3.
# Scores are rarely exactly 0; they count from halfway to that.
EMOTION_PRESENT = 1 / 6
MAX_POINTS = 11  # a scale with more whole points, such as 0 to 100, has no accuracy after rounding

_SIDES = ("negative", "positive")
# CH-SIMS's classes. Each includes its upper end.
_SIMS_CLASSES = {
    "2": (_SIDES, [0.0]),
    "3": (("negative", "neutral", "positive"), [-0.1, 0.1]),
    "5": (("negative", "weakly negative", "neutral", "weakly positive", "positive"), [-0.7, -0.1, 0.1, 0.7]),
}


@dataclass
class Confusion:
    """Clips counted by their true class (rows) and their predicted class (columns)."""

    classes: Sequence[str]
    counts: np.ndarray

    @classmethod
    def of(cls, classes: Sequence[str], predicted: np.ndarray, true: np.ndarray) -> "Confusion":
        size = len(classes)
        cells = np.bincount(true.astype(int) * size + predicted.astype(int), minlength=size**2)
        return cls(classes, cells.reshape(size, size))

    def measure(self) -> dict[str, float]:
        """As scikit-learn has them: a mean over classes leaves out those that do not occur."""
        hits, true, predicted = self.counts.diagonal(), self.counts.sum(1), self.counts.sum(0)
        f1 = 2 * hits / np.maximum(true + predicted, 1)  # Eq. 13
        return {
            "accuracy": _mean(hits / np.maximum(true, 1), true),
            "balanced_accuracy": _mean(hits / np.maximum(true, 1), true > 0),
            "f1_macro": _mean(f1, true + predicted > 0),
            "f1_weighted": _mean(f1, true),
            "f1_last": float(f1[-1]),
        }

    def two_sided(self) -> tuple[float, ...]:
        """Accuracy, weighted F1 and the second class's F1. Labels on one side only define none of them."""
        found, defined = self.measure(), self.counts.sum(1).all()
        return tuple(found[key] if defined else np.nan for key in ("accuracy", "f1_weighted", "f1_last"))


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(values @ weights / weights.sum()) if weights.any() else np.nan


def _has_scale(target: Target, low: float, high: float) -> bool:
    return (target.kind, target.low, target.origin, target.high) == ("scale", low, 0, high)


def _comparable(values: np.ndarray, target: Target) -> np.ndarray:
    """MMSA clips scores on CH-SIMS's scale before all of its metrics, and on no other."""
    return values.clip(-1, 1) if _has_scale(target, -1, 1) else values


def confusions(scores: np.ndarray, labels: np.ndarray, target: Target) -> dict[str, Confusion]:
    """The ways to sort these (clips, outputs) into classes, each under the metric that is read from it."""
    if target.kind == "classes":
        return {"accuracy": Confusion.of(target.names, scores.argmax(1), labels.argmax(1))}
    if target.kind == "intensities":
        return {
            f"f1_{name}": Confusion.of(("absent", "present"), score > EMOTION_PRESENT, label > 0)
            for name, score, label in zip(target.names, scores.T, labels.T, strict=True)
        }
    # Labels are stored in float32, in which a label on a border equals that border.
    both = np.array([scores[:, 0], labels[:, 0]], dtype=np.float32)
    if _has_scale(target, -1, 1):
        return {
            f"acc{count}": Confusion.of(names, *np.searchsorted(np.array(ends, np.float32), both))
            for count, (names, ends) in _SIMS_CLASSES.items()
        }
    sides = both - np.float32(target.origin)
    found = {
        "acc2_non0": Confusion.of(_SIDES, *(sides[:, sides[1] != 0] > 0)),
        "acc2_has0": Confusion.of(_SIDES, *(sides >= 0)),
    }
    for low, high in [(-2.0, 2.0)] * _has_scale(target, -3, 3) + [(target.low, target.high)]:
        if low % 1 == high % 1 == 0 and 2 <= high - low < MAX_POINTS:
            points = [str(point) for point in range(int(low), int(high) + 1)]
            found[f"acc{len(points)}"] = Confusion.of(points, *(both.clip(low, high).round() - low))
    return found


def clip_errors(scores: np.ndarray, labels: np.ndarray, target: Target) -> np.ndarray:
    """(..., clips, outputs) distances from the labels. For classes, 1 at the true class if it was missed."""
    if target.kind == "classes":
        return labels * (scores.argmax(-1, keepdims=True) != np.arange(labels.shape[-1]))
    return np.abs(_comparable(scores, target) - _comparable(labels, target))


def _measure(scores: np.ndarray, labels: np.ndarray, target: Target) -> dict[str, float]:
    tables = confusions(scores, labels, target)
    if target.kind == "classes":
        return {key: value for key, value in tables["accuracy"].measure().items() if key != "f1_last"}
    errors = clip_errors(scores, labels, target).mean(0) if len(labels) else np.full(labels.shape[1], np.nan)
    metrics = {"mae": float(errors.mean())}
    if target.kind == "intensities":
        for name, error in zip(target.names, errors.tolist(), strict=True):
            metrics |= {f"mae_{name}": error, f"f1_{name}": tables[f"f1_{name}"].two_sided()[1]}
        return metrics
    both = _comparable(np.array([scores[:, 0], labels[:, 0]]), target)
    metrics["corr"] = float(np.corrcoef(both)[0, 1]) if len(labels) and np.ptp(both, axis=1).all() else np.nan
    for key, table in tables.items():
        if table.classes == _SIDES:
            metrics[key], metrics[key.replace("acc2", "f1")], _ = table.two_sided()
        else:
            metrics[key] = table.measure()["accuracy"]
    if _has_scale(target, -3, 3):
        metrics["f1_positive"] = tables["acc2_non0"].two_sided()[2]
    return metrics


def by_target(
    labels: np.ndarray, targets: Iterable[Target]
) -> Iterator[tuple[str, Target, np.ndarray, slice]]:
    """For each target: the prefix of its metrics, itself, the clips that have it, and its columns."""
    for target, columns in output_slices(targets):
        clips = np.flatnonzero(~np.isnan(labels[:, columns]).any(1))
        yield f"{target.name}/" if columns.start else "", target, clips, columns


def target_metrics(logits: ArrayLike, labels: ArrayLike, targets: Sequence[Target]) -> dict[str, float]:
    """Each target's metrics, on the clips that have it. Those of all but the first are named `target/metric`.

    Args:
        logits: (clips, outputs), as the model gives them.
        labels: The same shape, as `Target.encode` gives them. For a lone scale or class index, (clips,).

    Example:
        >>> target_metrics([[2.0, 0.1], [0.3, 0.2]], [0, 1], [Target("mood", "classes", ("calm", "cross"))])
        {'accuracy': 0.5, 'balanced_accuracy': 0.5, 'f1_macro': 0.333..., 'f1_weighted': 0.333...}
    """
    scores, truth = _columns(logits), _columns(labels)
    width = sum(len(target.outputs) for target in targets)
    if [target.kind for target in targets] == ["classes"] and truth.shape[1:] == (1,):
        truth = np.where(np.isin(truth, range(width)), truth == np.arange(width), np.nan)
    if scores.shape != truth.shape or scores.shape[1:] != (width,) or not scores.size:
        raise ValueError(
            f"Give one prediction for each reference, not shapes {scores.shape} and {truth.shape}."
        )
    _refuse_not_finite(scores, "Prediction")
    return {
        prefix + name: value
        for prefix, target, clips, columns in by_target(truth, targets)
        for name, value in _measure(scores[clips, columns], truth[clips, columns], target).items()
    }


def selection_metric(targets: Sequence[Target]) -> tuple[str, bool]:
    """The metric that picks the epoch by default, which is the first target's, and whether more is better."""
    return ("f1_macro", True) if targets[0].kind == "classes" else ("mae", False)


def _columns(values: ArrayLike) -> np.ndarray:
    values = np.asarray(values, dtype=np.float64)
    return values[:, None] if values.ndim == 1 else values


def _refuse_not_finite(values: np.ndarray, name: str) -> None:
    if not (finite := np.isfinite(values).all(1)).all():
        raise ValueError(f"{name} {finite.argmin()} is not finite.")


def sentiment_metrics(predictions: ArrayLike, references: ArrayLike) -> dict[str, float]:
    """Compare scores with labels from -3 to 3, each (clips,) or (clips, 1). Accuracies and F1 are fractions.

    `non0` leaves out clips labelled 0; `has0` counts them as positive. A metric that is undefined, such as
    the correlation of constant scores or a two-class metric on labels of one class, is NaN. For (clips, 6),
    each emotion gets its MAE and weighted F1.

    Example:
        >>> sentiment_metrics([1.5, -0.5], [2.0, -1.0])["mae"]
        0.5
    """
    labels, target = _columns(references), SENTIMENT
    if labels.ndim == 2:
        _refuse_not_finite(labels, "Reference")
        if (width := labels.shape[1]) > 1:
            numbered = Target(kind="intensities", names=tuple(map(str, range(width))))
            target = MOSEI_EMOTIONS if width == len(MOSEI_EMOTIONS.names) else numbered
    return target_metrics(predictions, labels, [target])
