"""The report's figures, from scores, vectors and robustness rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..common_spefe import Target
from .charts import Axis, Chart, Line
from .metrics import Confusion, by_target, clip_errors, confusions
from .robustness import followed_metric
from .scoring import ScoredSplit
from .wording import format_score, in_percent, main_metrics, metric_title

MIN_MAPPED = 5  # distinct vectors
MAX_CONFUSED = 20  # classes in a matrix
WORST = 15
_CURVES = {
    "missing": ("Missing positions", "share of tokens and rows erased"),
    "noise": ("Feature noise", "noise, in standard deviations"),
    "shift": ("Shifted in time", "delay, as a share of the clip"),
    "shuffle": ("Shuffled across clips", "share of clips with another's features"),
}


def _folded(table: Confusion) -> Confusion:
    """With the rarest of very many classes counted as one."""
    if len(table.classes) <= MAX_CONFUSED + 1:
        return table
    kept = np.sort(np.argsort(-(table.counts.sum(0) + table.counts.sum(1)), kind="stable")[:MAX_CONFUSED])
    own = np.arange(len(table.classes))[:, None] == kept  # (classes, kept)
    fold = np.column_stack([own, ~own.any(1)]).astype(int)
    return Confusion([*(table.classes[at] for at in kept), "all others"], fold.T @ table.counts @ fold)


@dataclass
class Judged:
    """One target, on the clips that have it."""

    prefix: str  # of its metrics
    target: Target
    clips: np.ndarray  # their places in the split
    ids: list[str]
    labels: np.ndarray  # (clips, outputs)
    scores: np.ndarray

    @classmethod
    def each(cls, scored: ScoredSplit) -> list["Judged"]:
        return [
            cls(
                prefix,
                target,
                at,
                [scored.ids[i] for i in at],
                scored.labels[at, own],
                scored.scores[at, own],
            )
            for prefix, target, at, own in by_target(scored.labels, scored.targets)
            if len(at)
        ]

    def confusions(self) -> dict[str, Confusion]:
        """By title. Classed as the metrics class them, so that each gives the metric in its title."""
        tables = confusions(self.scores, self.labels, self.target)
        shown = (key for key in main_metrics(tables) if key != "acc2_has0")
        return {metric_title(self.prefix + key): _folded(tables[key]) for key in shown}

    def scatters(self, shown: np.ndarray) -> list[Chart]:
        charts, drawn = [], np.flatnonzero(np.isin(self.clips, shown))
        names = () if self.target.kind == "classes" else self.target.names or ["Prediction against label"]
        for name, labels, scores in zip(names, self.labels.T, self.scores.T, strict=False):
            both = np.concatenate([labels, scores])
            x, y = Axis.around("label", both), Axis.around("score", both)
            dots = [
                (
                    labels[at],
                    scores[at],
                    "clip",
                    f"{self.ids[at]}: label {labels[at]:.2f}, score {scores[at]:.2f}",
                )
                for at in drawn
            ]
            diagonal = Line("guide", [(x.low, y.low), (x.high, y.high)])
            charts.append(Chart(self.prefix.replace("/", ": ") + name, x, y, dots, [diagonal]))
        return charts

    def tsne_map(self, shown: np.ndarray, vectors: np.ndarray) -> Chart | None:
        """Coloured by the label. None if there are too few distinct vectors, of `shown`, to lay out."""
        from sklearn.manifold import TSNE

        drawn, vectors = np.flatnonzero(np.isin(self.clips, shown)), vectors[np.isin(shown, self.clips)]
        if len(np.unique(vectors, axis=0)) < MIN_MAPPED:
            return None
        places = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), random_state=0).fit_transform(vectors)
        kinds = [
            self.target.describe(row)["label"] if len(row) == 1 or row.any() else "none"
            for row in self.labels[drawn]
        ]
        dots = [
            (x, y, kind, f"{self.ids[at]}: {kind}")
            for (x, y), kind, at in zip(places, kinds, drawn, strict=True)
        ]
        x, y = (Axis.around("", values, ticked=False) for values in places.T)
        return Chart("t-SNE map, coloured by label", x, y, dots, legend=sorted(set(kinds)))

    def worst_errors(self, texts: Sequence[str]) -> list[dict[str, str]]:
        """A clip counts by the output that is furthest off. Of wrong classes, the surest come first."""
        target, errors = self.target, clip_errors(self.scores, self.labels, self.target)
        sizes = errors.max(1) * (self.scores.max(1) if target.kind == "classes" else 1)
        rows = []
        for at in (at for at in np.argsort(-sizes, kind="stable")[:WORST] if sizes[at]):
            output, labels, scores = errors[at].argmax(), self.labels[at], self.scores[at]
            name = target.names[output] if target.names else ""
            label, score = (f"{name} {format_score(values[output], target)}" for values in (labels, scores))
            if target.kind == "classes":
                label, score = name, f"{target.names[scores.argmax()]} {format_score(scores.max(), target)}"
            rows.append(
                {"id": self.ids[at], "text": texts[int(self.clips[at])], "label": label, "score": score}
            )
        return rows


def _line(rows: Sequence[dict[str, Any]], metric: str) -> Line:
    unit = 100 if in_percent(metric) else 1
    band = [
        (row["level"], unit * (rows[0][metric] + row[end]))
        for end, ordered in ((f"{metric}_change_low", rows), (f"{metric}_change_high", rows[::-1]))
        for row in ordered
        if row.get(end) is not None
    ]
    return Line(rows[0]["modality"], [(row["level"], unit * row[metric]) for row in rows], band)


def curve_metrics(row: dict[str, Any]) -> list[str]:
    """The metric whose change is followed, and the accuracy of a scale's side where that is defined."""
    return [followed_metric(row), *(key for key in ("acc2_non0", "acc2") if row.get(key) is not None)]


def curves(rows: Sequence[dict[str, Any]]) -> list[Chart]:
    """The followed metric under each kind of damage, on a scale from 0, so that little looks little."""

    def axis(metric: str, heights: list[float]) -> Axis:
        title = metric_title(metric)
        return (
            Axis.around(f"{title}, %", [0, 100]) if in_percent(metric) else Axis.around(title, [0, *heights])
        )

    grouped: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for row in rows:
        if row["damage"] in _CURVES:
            grouped.setdefault(row["damage"], {}).setdefault(row["modality"], []).append(row)
    followed, *others = curve_metrics(rows[0])
    lines = {kind: [_line(curve, followed) for curve in by.values()] for kind, by in grouped.items()}
    heights = [y for drawn in lines.values() for line in drawn for _, y in line.points + line.band]
    charts = []
    for kind, drawn in lines.items():
        title, unit = _CURVES[kind]
        x = Axis.around(unit, [level for level, _ in drawn[0].points])
        legend = [] if kind == "missing" else list(grouped[kind])
        charts.append(Chart(title, x, axis(followed, heights), lines=drawn, legend=legend))
    for metric in others:
        line = _line(grouped["missing"]["all"], metric)
        charts.insert(1, Chart("Missing positions: accuracy", charts[0].x, axis(metric, []), lines=[line]))
    return charts
