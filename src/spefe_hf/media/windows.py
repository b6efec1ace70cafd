"""A recording's sound in windows that the speech models can take, each with its letter scores."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import recognition
from .forced_alignment import read_letters
from .recognition import FRAME_RATE, HOP
from .sound import iter_sound

WINDOW_SECONDS = 20  # Whisper takes 30 at most, and wav2vec 2.0's cost grows with the square
LULL_DECIBELS = 20  # below a window's loudest moment
SHORTEST_LULL, LONG_LULL = 0.8, 4  # seconds
UTTERANCE_GAP = 0.4  # seconds between two letters
SPEECH_RATE = 4  # letters a second. Speech has about 12, and wav2vec 2.0 hears about 2 in music.
FEWEST_LETTERS = 4  # that are taken for speech


class Sound(NamedTuple):
    """A stretch of the recording: for each frame its time, HOP samples and one row of letter scores."""

    times: np.ndarray
    samples: np.ndarray
    scores: np.ndarray

    def frames(self, start: int, stop: int | None = None) -> "Sound":
        return self.select(slice(max(0, start), stop))

    def select(self, frames: slice | np.ndarray) -> "Sound":
        return Sound(self.times[frames], self.samples.reshape(-1, HOP)[frames].ravel(), self.scores[frames])

    def followed_by(self, later: "Sound") -> "Sound":
        return Sound(*(np.concatenate(pair) for pair in zip(self, later, strict=True)))

    def letter_frames(self) -> np.ndarray:
        return read_letters(self.scores)[1]

    def utterances(self) -> list["Sound"]:
        """The parts that sound like speech, each with half of the gap that sets it off."""
        margin = round(UTTERANCE_GAP * FRAME_RATE / 2)
        return [
            self.frames(run[0] - margin, run[-1] + margin) for run in find_utterances(self.letter_frames())
        ]


def iter_windows(path: Path, track: int) -> Iterator[Sound]:
    """The whole track in windows of at most WINDOW_SECONDS, each cut at its quietest late moment."""
    frames = WINDOW_SECONDS * FRAME_RATE
    start, samples = 0, np.zeros(0, np.float32)
    for block in iter_sound(path, track):
        samples = np.concatenate([samples, block])
        while len(samples) >= frames * HOP:
            cut = quietest_frame(samples, frames // 2, frames)
            yield from _split_at_lulls(start, samples[: cut * HOP])
            start, samples = start + cut, samples[cut * HOP :]
    if len(samples) >= HOP:
        yield from _split_at_lulls(start, samples[: len(samples) // HOP * HOP])


def _split_at_lulls(start: int, samples: np.ndarray) -> Iterator[Sound]:
    """wav2vec 2.0 scales what it hears by the whole window. So a long pause distorts the speech beside it,
    and loud speech hides quiet speech. Both kinds of lull become windows of their own."""
    levels, scores = measure_levels(samples), None
    quiet = levels < levels.max() - LULL_DECIBELS
    for first, last in find_runs(quiet, SHORTEST_LULL):
        reach = min(FRAME_RATE // 2, (last - first) // 2)
        edges = [
            quietest_frame(samples, first, first + reach) if first else 0,
            quietest_frame(samples, last - reach, last) if last < len(quiet) else last,
        ]
        apart = last - first >= (LONG_LULL / 2 if quiet.mean() > 2 / 3 else LONG_LULL) * FRAME_RATE
        if not apart and np.ptp(levels[slice(*edges)]) > LULL_DECIBELS / 2:  # steady noise hides no speech
            scores = recognition.score_letters(samples) if scores is None else scores
            alone = recognition.score_letters(samples[edges[0] * HOP : edges[1] * HOP])
            found, known = (read_letters(rows)[1] for rows in (alone, scores[slice(*edges)]))
            apart = sum(map(len, find_utterances(found))) >= 1.25 * len(known) + FEWEST_LETTERS
        if apart:
            for a, b in pairwise(sorted({0, *edges, len(quiet)})):
                yield from _split_at_lulls(start + a, samples[a * HOP : b * HOP])
            return
    times = (start + np.arange(len(quiet))) / FRAME_RATE
    yield Sound(times, samples, recognition.score_letters(samples) if scores is None else scores)


def measure_levels(samples: np.ndarray) -> np.ndarray:
    """(frames,) dB relative to full scale, over a tenth of a second, and no lower than 16 bits can hold."""
    power = np.square(samples.reshape(-1, HOP), dtype=float).mean(1)
    return 10 * np.log10(np.convolve(power, np.ones(5) / 5)[2:-2] + 1e-9)


def find_runs(mask: np.ndarray, seconds: float = 0) -> list[tuple[int, int]]:
    """The start and stop of each run of true frames that lasts this long."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [(start, stop) for start, stop in edges if stop - start >= seconds * FRAME_RATE]


def group_frames(frames: np.ndarray, gap: float) -> list[np.ndarray]:
    """Rising frame numbers, split where more than `gap` seconds lie between two."""
    return np.split(frames, np.flatnonzero(np.diff(frames) > gap * FRAME_RATE) + 1) if len(frames) else []


def find_utterances(letter_frames: np.ndarray) -> list[np.ndarray]:
    """Runs of letters that follow one another as those of speech do."""
    return [run for run in group_frames(letter_frames, UTTERANCE_GAP) if len(run) >= FEWEST_LETTERS]


def quietest_frame(samples: np.ndarray, start: int, stop: int) -> int:
    """The middle of the quietest quarter second between two frames; the latest, if several tie."""
    span = FRAME_RATE // 4
    energy = (samples[start * HOP : stop * HOP].reshape(-1, HOP) ** 2).sum(1)
    return stop - int(np.convolve(energy, np.ones(span), "valid")[::-1].argmin()) - span // 2
