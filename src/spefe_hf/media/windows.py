"""A recording's sound in windows that the speech models can take, each with its letter scores."""

from collections.abc import Iterator
from functools import cache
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
SHORTEST_LULL, LONG_LULL = 0.8, 6  # seconds
UTTERANCE_GAP = 0.4  # seconds between two letters
UTTERANCE_MARGIN = round(UTTERANCE_GAP * FRAME_RATE / 2)  # frames of sound around its letters
SPEECH_RATE = 4  # letters a second. Speech has about 12, and wav2vec 2.0 hears about 2 in music.
FEWEST_LETTERS = 4  # that are taken for speech
SHORT_SENTENCE_LETTERS = 12  # too few to tell a language by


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

    def utterances(self, letters: int = FEWEST_LETTERS) -> list[tuple[int, int]]:
        """The first and last frame of each part that sounds like speech, and has this many letters."""
        runs = (run.tolist() for run in find_utterances(self.letter_frames()) if len(run) >= letters)
        return [(max(0, run[0] - UTTERANCE_MARGIN), run[-1] + UTTERANCE_MARGIN) for run in runs]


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
    and loud speech hides quiet speech. A lull that does either becomes a window of its own."""
    levels = measure_levels(samples)
    quiet = levels < levels.max() - LULL_DECIBELS
    whole = cache(lambda: recognition.score_letters(samples))

    def gains_alone(first: int, last: int) -> bool:
        if first == last:
            return False
        part = samples[first * HOP : last * HOP]
        found, known = (read_letters(s)[1] for s in (recognition.score_letters(part), whole()[first:last]))
        gain = sum(map(len, find_utterances(found))) - 1.25 * len(known)
        # A breath or a rustle gives a few letters too.
        return gain >= SHORT_SENTENCE_LETTERS or (
            gain >= FEWEST_LETTERS and recognition.identify(part).no_speech < 0.5
        )

    for first, last in find_runs(quiet, SHORTEST_LULL):
        seconds, reach = (last - first) / FRAME_RATE, min(FRAME_RATE // 2, (last - first) // 2)
        a = quietest_frame(samples, first, first + reach) if first else 0
        b = quietest_frame(samples, last - reach, last) if last < len(quiet) else last
        if (
            seconds >= LONG_LULL
            or (np.ptp(levels[a:b]) > LULL_DECIBELS / 2 and gains_alone(a, b))  # steady noise hides nothing
            or (seconds >= 2 and quiet.mean() > 0.5 and (gains_alone(0, a) or gains_alone(b, len(quiet))))
        ):
            for cut, next_cut in pairwise(sorted({0, a, b, len(quiet)})):
                yield from _split_at_lulls(start + cut, samples[cut * HOP : next_cut * HOP])
            return
    yield Sound((start + np.arange(len(quiet))) / FRAME_RATE, samples, whole())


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
