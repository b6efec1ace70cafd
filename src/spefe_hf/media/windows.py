"""A recording's sound in windows that the speech models can take, each with its letter scores."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import recognition
from .recognition import FRAME_RATE, HOP
from .sound import SAMPLE_RATE, iter_sound

WINDOW_SECONDS = 20  # Whisper takes 30 at most, and wav2vec 2.0's cost grows with the square


class Sound(NamedTuple):
    """A stretch of the recording: HOP samples and one row of letter scores for each frame."""

    start: float
    samples: np.ndarray
    scores: np.ndarray

    def frames(self, start: int, stop: int | None = None) -> "Sound":
        samples = self.samples[start * HOP : None if stop is None else stop * HOP]
        return Sound(self.start + start / FRAME_RATE, samples, self.scores[start:stop])

    def followed_by(self, later: "Sound") -> "Sound":
        samples = np.concatenate([self.samples, later.samples])
        return Sound(self.start, samples, np.concatenate([self.scores, later.scores]))


def iter_windows(path: Path) -> Iterator[Sound]:
    """The whole recording in windows of at most WINDOW_SECONDS, each cut at its quietest late moment."""
    frames = WINDOW_SECONDS * FRAME_RATE
    start, count, blocks = 0.0, 0, []
    for block in iter_sound(path):
        blocks.append(block)
        count += len(block)
        while count >= frames * HOP:
            samples = np.concatenate(blocks)
            cut = quietest_frame(samples, frames // 2, frames) * HOP
            yield Sound(start, samples[:cut], recognition.score_letters(samples[:cut]))
            start, count, blocks = start + cut / SAMPLE_RATE, count - cut, [samples[cut:]]
    if count >= HOP:
        samples = np.concatenate(blocks)[: count - count % HOP]
        yield Sound(start, samples, recognition.score_letters(samples))


def quietest_frame(samples: np.ndarray, start: int, stop: int) -> int:
    """The middle of the quietest quarter second between two frames; the latest, if several tie."""
    span = FRAME_RATE // 4
    energy = (samples[start * HOP : stop * HOP].reshape(-1, HOP) ** 2).sum(1)
    return stop - int(np.convolve(energy, np.ones(span), "valid")[::-1].argmin()) - span // 2
