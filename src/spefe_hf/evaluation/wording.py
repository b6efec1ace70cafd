"""How metrics and data are named and rounded for people, in study tables and in the report."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from ..common_spefe import Target
from .intervals import Interval

SENTIMENT_COLUMNS = ("mae", "corr", "acc2_non0", "f1_non0", "acc2_has0", "acc7")
_TITLES = {"corr": "Corr", "accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy"}
UNDEFINED = "n/a"


def metric_title(metric: str) -> str:
    """Such as "Acc-2 (non0)" for `acc2_non0`, or "emotion: F1 (macro)" for `emotion/f1_macro`."""
    target, _, own = metric.rpartition("/")
    kind, _, subject = own.partition("_")
    title = _TITLES.get(own) or kind.upper().replace("ACC", "Acc-") + f" ({subject})" * bool(subject)
    return f"{target}: {title}" if target else title


def main_metrics(metrics: Collection[str]) -> list[str]:
    """Those that a table has room for."""

    def is_main(metric: str) -> bool:
        own = metric.rpartition("/")[2]
        if f"{metric.removesuffix(own)}acc7" in metrics:
            return own in SENTIMENT_COLUMNS
        return own != "f1_has0" and not own.startswith("mae_")

    return list(filter(is_main, metrics))


def in_percent(metric: str) -> bool:
    return metric.rpartition("/")[2].startswith(("acc", "balanced", "f1"))


def format_score(score: float, target: Target) -> str:
    """A probability in percent, and a number with its sign if its scale has two."""
    return f"{score:.0%}" if target.kind == "classes" else f"{score:{'+' if target.low < 0 else ''}z.2f}"


def format_value(metric: str, value: float | None, signed: bool = False) -> str:
    """Accuracies and F1 in percent, as the field's tables have them."""
    if value is None or math.isnan(value):
        return UNDEFINED
    sign = "+" if signed else ""
    return f"{100 * value:{sign}z.1f}" if in_percent(metric) else f"{value:{sign}z.3f}"


def format_interval(metric: str, interval: Interval, signed: bool = False) -> str:
    if interval is None:
        return UNDEFINED
    return "[{}, {}]".format(*(format_value(metric, end, signed) for end in interval))


def excludes_zero(interval: Interval) -> bool:
    return interval is not None and not interval[0] <= 0 <= interval[1]


def describe_features(config: Any, feature_set: Mapping[str, Any] | None) -> str:
    """Such as "text, audio (5 COVAREP columns), video (20 columns)"."""
    parts = ["text"]
    for name in config.modalities:
        extractor = (feature_set or {}).get(name, {}).get("extractor")
        words = [getattr(config, f"{name}_dim"), extractor, "columns"]
        parts.append(f"{name} ({' '.join(str(word) for word in words if word)})")
    return ", ".join(parts)
