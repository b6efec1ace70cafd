"""95% bootstrap intervals that resample videos, since one video's clips are not independent."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..common_spefe import SENTIMENT, Target
from .metrics import target_metrics

RESAMPLES = 2000
MIN_GROUPS = 5  # with fewer, no resample strays far enough to cover 95%

Interval = tuple[float, float] | None


def read_groups(dataset: Any) -> list[str]:
    """Each clip's video or speaker. Where the data names none, each clip stands alone."""
    return dataset["group" if "group" in dataset.column_names else "id"][:]


def _tail(groups: int) -> float:
    """The share of resamples cut from each end: Hesterberg's expanded percentile interval.

    Cutting 2.5% is too narrow for few groups, and MOSI's validation split has ten.
    """
    normal, freedom = NormalDist(), groups - 1
    z = normal.inv_cdf(0.975)
    student = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)  # a series
    return normal.cdf(-student * math.sqrt(groups / freedom))


def bootstrap(statistic: Callable[[np.ndarray], ArrayLike], groups: Sequence[str]) -> list[Interval]:
    """An interval for each value of `statistic`, which takes the indices of a resample's clips.

    The resamples depend on `groups` alone. An interval is None if there are too few groups, or if its value
    is undefined (NaN) in more resamples than an end leaves out.
    """
    names, owner = np.unique(groups, return_inverse=True)
    clips, count = np.arange(len(owner)), len(names)
    if count < MIN_GROUPS:
        return [None] * np.size(statistic(clips))
    rng, tail = np.random.default_rng(0), _tail(count)
    times_drawn = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    draws = np.array([np.ravel(statistic(clips.repeat(times[owner]))) for times in times_drawn])
    return [
        None if np.isnan(values).mean() > tail else tuple(np.nanquantile(values, [tail, 1 - tail]).tolist())
        for values in draws.T
    ]


def _values(scores: np.ndarray, labels: np.ndarray, targets: Sequence[Target]) -> np.ndarray:
    return np.array(list(target_metrics(scores, labels, targets).values()))


def metric_intervals(
    scores: np.ndarray, labels: np.ndarray, groups: Sequence[str], targets: Sequence[Target] = (SENTIMENT,)
) -> dict[str, Interval]:
    """An interval for each of `target_metrics`, from (clips, outputs) scores and labels."""
    intervals = bootstrap(lambda at: _values(scores[at], labels[at], targets), groups)
    return dict(zip(target_metrics(scores, labels, targets), intervals, strict=True))


def difference_intervals(
    variants: np.ndarray,
    control: np.ndarray,
    labels: np.ndarray,
    groups: Sequence[str],
    targets: Sequence[Target] = (SENTIMENT,),
) -> list[dict[str, Interval]]:
    """For each variant, intervals of its metrics' mean over seeds less the control's.

    Each resample draws seeds as well as videos, the same for both sides: were the seeds held fixed, a lucky
    training run would pass for an effect.

    Args:
        variants: (variants, seeds, clips, outputs) scores.
        control: (seeds, clips, outputs) scores.
        labels: (clips, outputs)
    """
    rng, names = np.random.default_rng(1), list(target_metrics(control[0], labels, targets))

    def differences(at: np.ndarray) -> np.ndarray:
        seeds, times = np.unique(rng.integers(len(control), size=len(control)), return_counts=True)
        values = [
            [_values(runs[seed, at], labels[at], targets) for seed in seeds] for runs in (control, *variants)
        ]
        means = times @ np.array(values) / len(control)  # (1 + variants, metrics)
        return means[1:] - means[0]

    intervals = iter(bootstrap(differences, groups))
    return [{name: next(intervals) for name in names} for _ in variants]
