"""The report's figures, from scores, vectors and robustness rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..common_spefe import SENTIMENT
from .charts import Axis, Chart, Line
from .metrics import EMOTION_PRESENT
from .scoring import ScoredSplit

MIN_MAPPED = 5  # distinct vectors
_CURVES = {
    "missing": ("Missing positions", "share of tokens and rows erased"),
    "noise": ("Feature noise", "noise, in standard deviations"),
    "shift": ("Shifted in time", "delay, as a share of the clip"),
    "shuffle": ("Shuffled across clips", "share of clips with another's features"),
}


@dataclass
class Confusion:
    title: str
    classes: list[str]
    counts: list[list[int]]  # a row for each true class


def _confusion(title: str, classes: list[str], true: np.ndarray, predicted: np.ndarray) -> Confusion:
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, (true.astype(int), predicted.astype(int)), 1)
    return Confusion(title, classes, counts.tolist())


def confusions(scored: ScoredSplit) -> list[Confusion]:
    """Classed as the metrics class them, so that each diagonal gives the accuracy in its title."""
    labels, scores = scored.labels.T, scored.scores.T
    if len(scored.outputs) > 1:
        return [
            _confusion(name, ["absent", "present"], label > 0, score > EMOTION_PRESENT)
            for name, label, score in zip(scored.outputs, labels, scores, strict=True)
        ]
    polar = labels != 0
    return [
        _confusion("Acc-2 (non0)", ["negative", "positive"], labels[polar] > 0, scores[polar] > 0),
        _confusion(
            "Acc-7",
            [str(value) for value in range(-3, 4)],
            *(v.clip(-3, 3).round() + 3 for v in (labels, scores)),
        ),
    ]


def scatters(scored: ScoredSplit, shown: np.ndarray) -> list[Chart]:
    charts = []
    for name, labels, scores in zip(scored.outputs, scored.labels.T, scored.scores.T, strict=True):
        both = np.concatenate([labels, scores])
        x, y = Axis.around("label", both), Axis.around("score", both)
        dots = [
            (
                labels[at],
                scores[at],
                "clip",
                f"{scored.ids[at]}: label {labels[at]:.2f}, score {scores[at]:.2f}",
            )
            for at in shown
        ]
        diagonal = Line("guide", [(x.low, y.low), (x.high, y.high)])
        title = name if len(scored.outputs) > 1 else "Prediction against label"
        charts.append(Chart(title, x, y, dots, [diagonal]))
    return charts


def tsne_map(scored: ScoredSplit, shown: np.ndarray, vectors: np.ndarray) -> Chart | None:
    """Coloured by the true class. None if there are too few distinct vectors to lay out."""
    from sklearn.manifold import TSNE

    if len(np.unique(vectors, axis=0)) < MIN_MAPPED:
        return None
    places = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), random_state=0).fit_transform(vectors)
    if len(scored.outputs) == 1:
        kinds = [SENTIMENT.describe([label])["label"] for label in scored.labels[shown, 0]]
    else:
        kinds = [scored.outputs[row.argmax()] if row.max() > 0 else "none" for row in scored.labels[shown]]
    dots = [(x, y, kind, scored.ids[at]) for (x, y), kind, at in zip(places, kinds, shown, strict=True)]
    x, y = (Axis.around("", values, ticked=False) for values in places.T)
    return Chart("t-SNE map, coloured by label", x, y, dots, legend=sorted(set(kinds)))


def _error_line(rows: Sequence[dict[str, Any]]) -> Line:
    band = [
        (row["level"], rows[0]["mae"] + row[end])
        for end, ordered in (("mae_change_low", rows), ("mae_change_high", rows[::-1]))
        for row in ordered
        if row[end] is not None
    ]
    return Line(rows[0]["modality"], [(row["level"], row["mae"]) for row in rows], band)


def curves(rows: Sequence[dict[str, Any]]) -> list[Chart]:
    """MAE under each kind of damage, on one scale from 0, so that a small change looks small."""
    grouped: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for row in rows:
        if row["damage"] in _CURVES:
            grouped.setdefault(row["damage"], {}).setdefault(row["modality"], []).append(row)
    lines = {kind: [_error_line(curve) for curve in by.values()] for kind, by in grouped.items()}
    heights = [y for drawn in lines.values() for line in drawn for _, y in line.points + line.band]
    y, charts = Axis.around("MAE", [0, *heights]), []
    for kind, drawn in lines.items():
        title, unit = _CURVES[kind]
        x = Axis.around(unit, [level for level, _ in drawn[0].points])
        charts.append(
            Chart(title, x, y, lines=drawn, legend=[] if kind == "missing" else list(grouped[kind]))
        )
    missing = grouped["missing"]["all"]
    if missing[0].get("acc2_non0") is not None:
        line = Line("all", [(row["level"], 100 * row["acc2_non0"]) for row in missing])
        accuracy = Axis.around("Acc-2 (non0), %", [0, 100])
        charts.insert(1, Chart("Missing positions: accuracy", charts[0].x, accuracy, lines=[line]))
    return charts
