"""Timed frames to one row for each word."""

import numpy as np
from numpy.typing import ArrayLike

MIN_OVERLAP = 1e-5  # seconds; the CMU SDK's threshold


def overlapping_pairs(intervals: ArrayLike, targets: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Index pairs (target, interval) that overlap, ordered by target and then by the interval's start."""
    intervals = np.asarray(intervals, dtype=np.float64).reshape(-1, 2)
    targets = np.asarray(targets, dtype=np.float64).reshape(-1, 2)
    order = np.argsort(intervals[:, 0], kind="stable")
    starts, ends = intervals[order].T

    # Ends need not be sorted, but their running maximum is, which bounds each target's candidates.
    reach = np.maximum.accumulate(np.where(np.isnan(ends), -np.inf, ends))
    first = np.searchsorted(reach, targets[:, 0], side="right")
    counts = np.maximum(np.searchsorted(starts, targets[:, 1]) - first, 0)
    target = np.repeat(np.arange(len(counts)), counts)
    place = np.arange(len(target)) - (counts.cumsum() - counts)[target]
    candidate = first[target] + place

    start = np.maximum(starts[candidate], targets[target, 0])
    overlaps = np.minimum(ends[candidate], targets[target, 1]) - start > MIN_OVERLAP
    return target[overlaps], order[candidate[overlaps]]


def average_over_intervals(
    frames: ArrayLike, frame_intervals: ArrayLike, word_intervals: ArrayLike
) -> np.ndarray:
    """The unweighted mean of the frames that overlap each word by more than 1e-5 s.

    NaN and infinite values are left out of the mean, and a word with no value gets NaN.

    Args:
        frames: (T, d) features.
        frame_intervals: (T, 2) start and end of each frame, in seconds, in any order.
        word_intervals: (W, 2) start and end of each word.

    Returns:
        (W, d) float32.
    """
    frames = np.asarray(frames)
    if frames.ndim != 2 or 2 * len(frames) != np.size(frame_intervals):
        raise ValueError(
            f"Expected frames of shape (T, d) and intervals of shape (T, 2), "
            f"but got {frames.shape} and {np.shape(frame_intervals)}."
        )
    means = np.full((np.size(word_intervals) // 2, frames.shape[1]), np.nan, dtype=np.float32)
    word, frame = overlapping_pairs(frame_intervals, word_intervals)
    if len(word):
        values = frames[frame]  # (pairs, d), each word's frames together
        finite = np.isfinite(values)
        values[~finite] = 0
        firsts = np.flatnonzero(np.diff(word, prepend=-1))
        sums = np.add.reduceat(values, firsts, dtype=np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            means[word[firsts]] = sums / np.add.reduceat(finite, firsts, dtype=np.int32)
    return means
