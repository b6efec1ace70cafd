"""The field's metrics, by MMSA's definitions."""

import numpy as np
from numpy.typing import ArrayLike

from ..processing_spefe import EMOTIONS

# An emotion's label is the mean of three ratings from 0 to 3, so the least that counts as present is 1/3.
# Scores are rarely exactly 0; they count from halfway to that.
EMOTION_PRESENT = 1 / 6


def _f1(predicted: np.ndarray, true: np.ndarray) -> float:
    """Eq. 13, for the class that is True."""
    return float(2 * (predicted & true).sum() / max(predicted.sum() + true.sum(), 1))


def _binary(predicted: np.ndarray, true: np.ndarray) -> tuple[float, float, float]:
    """Accuracy, F1 weighted by class size, and F1 of the true class. NaN unless both classes occur."""
    if true.all() or not true.any():
        return np.nan, np.nan, np.nan
    positive, share = _f1(predicted, true), float(true.mean())
    return (
        float((predicted == true).mean()),
        share * positive + (1 - share) * _f1(~predicted, ~true),
        positive,
    )


def _sentiment(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    def accuracy_within(bound: int) -> float:
        return float((scores.clip(-bound, bound).round() == labels.clip(-bound, bound).round()).mean())

    polar = labels != 0
    acc2_non0, f1_non0, f1_positive = _binary(scores[polar] > 0, labels[polar] > 0)
    acc2_has0, f1_has0, _ = _binary(scores >= 0, labels >= 0)
    return {
        "mae": float(np.abs(scores - labels).mean()),
        "corr": float(np.corrcoef(scores, labels)[0, 1]) if np.ptp(scores) and np.ptp(labels) else np.nan,
        "acc2_non0": acc2_non0,
        "f1_non0": f1_non0,
        "acc2_has0": acc2_has0,
        "f1_has0": f1_has0,
        "acc5": accuracy_within(2),
        "acc7": accuracy_within(3),
        "f1_positive": f1_positive,
    }


def _several(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    errors = np.abs(scores - labels).mean(0)
    metrics = {"mae": float(errors.mean())}
    for index, name in enumerate(EMOTIONS if len(errors) == len(EMOTIONS) else range(len(errors))):
        metrics[f"mae_{name}"] = float(errors[index])
        metrics[f"f1_{name}"] = _binary(scores[:, index] > EMOTION_PRESENT, labels[:, index] > 0)[1]
    return metrics


def sentiment_metrics(predictions: ArrayLike, references: ArrayLike) -> dict[str, float]:
    """Compare scores with labels, each (clips,) or (clips, 1). Accuracies and F1 are fractions.

    `non0` leaves out clips labelled 0; `has0` counts them as positive. A metric that is undefined, such as
    the correlation of constant scores or a two-class metric on labels of one class, is NaN. For (clips, 6),
    each emotion gets its MAE and weighted F1.

    Example:
        >>> sentiment_metrics([1.5, -0.5], [2.0, -1.0])["mae"]
        0.5
    """
    scores, labels = (np.asarray(values, dtype=np.float64) for values in (predictions, references))
    scores, labels = (values[:, None] if values.ndim == 1 else values for values in (scores, labels))
    if scores.shape != labels.shape or scores.ndim != 2 or not scores.size:
        raise ValueError(
            f"Give one prediction for each reference, not shapes {scores.shape} and {labels.shape}."
        )
    for name, values in (("Prediction", scores), ("Reference", labels)):
        if not (finite := np.isfinite(values).all(1)).all():
            raise ValueError(f"{name} {finite.argmin()} is not finite.")
    return _sentiment(scores[:, 0], labels[:, 0]) if scores.shape[1] == 1 else _several(scores, labels)
