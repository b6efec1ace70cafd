"""The stretches of an audio track that no word covers, and what each one holds."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np

from .left_out import LeftOut, Reason
from .passages import Doubt, find_doubt
from .recognition import BLANK, FRAME_RATE, HOP
from .sound import iter_sound
from .windows import (
    LULL_DECIBELS,
    SHORT_SENTENCE_LETTERS,
    UTTERANCE_MARGIN,
    WINDOW_SECONDS,
    Sound,
    find_runs,
    find_utterances,
    group_frames,
    measure_levels,
)

AUDIBLE = -45  # dB relative to full scale
STRETCH_SECONDS = 2  # the shortest music that is listed, and the longest gap inside one stretch


class Coverage:
    """Keeps two bytes for each frame of a track as it is read: its level and its likeliest letter."""

    def __init__(self, path: Path, track: int) -> None:
        self.words: list[tuple[float, float]] = []
        self._path, self._track = path, track
        self._levels, self._letters = bytearray(), bytearray()

    @property
    def seconds(self) -> float:
        return len(self._levels) / FRAME_RATE

    def follow(self, windows: Iterable[Sound]) -> Iterator[Sound]:
        for window in windows:
            self._levels += measure_levels(window.samples).clip(max=0).astype(np.int8).tobytes()
            self._letters += window.scores.argmax(1).astype(np.int8).tobytes()
            yield window

    def find_left_out(self, english: Reason) -> list[LeftOut]:
        """Speech and music without words, in order. `english` is the reason to give for English speech."""
        levels, letters = np.frombuffer(self._levels, np.int8), np.frombuffer(self._letters, np.int8)
        covered = np.zeros(len(levels), bool)
        for start, end in self.words:
            covered[max(0, round(start * FRAME_RATE)) : round(end * FRAME_RATE)] = True
        least = max(AUDIBLE, np.median(levels[covered]) - LULL_DECIBELS / 2) if covered.any() else AUDIBLE
        heard = (letters != BLANK) & (np.diff(letters, prepend=BLANK) != 0)

        speech = [part for gap in find_runs(~covered) for part in _find_speech(heard, *gap)]
        found = []
        for (start, stop), samples in zip(speech, self._read(speech), strict=True):
            scores = np.eye(BLANK + 1, dtype=np.float32)[letters[start:stop]]
            doubt = find_doubt(Sound(np.arange(start, stop) / FRAME_RATE, samples, scores))
            if doubt != Doubt("not_speech"):
                found.append((start, stop, doubt or Doubt(english)))
                covered[start:stop] = True
        for start, stop in find_runs(~covered, STRETCH_SECONDS):
            for run in group_frames(start + np.flatnonzero(levels[start:stop] > least), STRETCH_SECONDS / 2):
                if run[-1] - run[0] >= STRETCH_SECONDS * FRAME_RATE:
                    found.append((int(run[0]), int(run[-1]) + 1, Doubt("not_speech")))

        merged: list[tuple[int, int, Doubt]] = []
        for start, stop, doubt in sorted(found, key=lambda part: part[0]):
            if merged and merged[-1][2] == doubt and merged[-1][1] == start:
                start = merged.pop()[0]
            merged.append((start, stop, doubt))
        return [LeftOut(start / FRAME_RATE, stop / FRAME_RATE, *doubt) for start, stop, doubt in merged]

    def _read(self, stretches: list[tuple[int, int]]) -> Iterator[np.ndarray]:
        """The samples of these frames, which are in order. The track is decoded again, as none were kept."""
        with closing(iter_sound(self._path, self._track)) as blocks:
            samples, reached = np.zeros(0, np.float32), 0
            for start, stop in stretches:
                while reached < stop * HOP:
                    reached += len(block := next(blocks))
                    samples = np.concatenate([samples[-(stop - start) * HOP :], block])
                yield samples[len(samples) - (reached - start * HOP) :][: (stop - start) * HOP]


def _find_speech(heard: np.ndarray, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The speech in a gap between words, in parts that Whisper can take."""
    margin = UTTERANCE_MARGIN
    utterances = find_utterances(start + np.flatnonzero(heard[start:stop]))
    for run in group_frames(np.concatenate([[], *utterances]).astype(int), STRETCH_SECONDS):
        first, last = int(run[0]) - margin, int(run[-1]) + margin
        # A few letters right beside a word are a stutter or an "um".
        beside = (start > 0 and first < start + margin) or (stop < len(heard) and last > stop - margin)
        if len(run) >= SHORT_SENTENCE_LETTERS or not beside:
            first, last = max(first, start), min(last, stop)
            edges = (
                np.linspace(first, last, 2 + (last - first) // (WINDOW_SECONDS * FRAME_RATE))
                .astype(int)
                .tolist()
            )
            yield from pairwise(edges)
