"""A recording's words in order, each with its time and its voice features, one window of sound at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from ..alignment import average_over_intervals
from .coverage import Coverage
from .decoding import Recording
from .left_out import LeftOut
from .passages import Passage
from .placement import TranscriptMismatchError, place_transcript
from .sound import list_tracks
from .transcription import transcribe_window
from .transcripts import Cue
from .voice import measure_voice
from .windows import iter_windows

MAX_UNTIMED_SECONDS = 60  # the longest video without sound over which plain text may be spread


class Word(NamedTuple):
    text: str
    start: float
    end: float


SpokenWord = tuple[Word, np.ndarray | None]  # with its row of voice features


def iter_words(
    recording: Recording, cues: list[Cue] | None, features: bool, report: Callable[[LeftOut], object]
) -> Iterator[SpokenWord]:
    """The words of the first audio track that has any. What they leave out is reported after the last."""
    if not recording.has_audio:
        yield from _spread_words(recording, cues)
        return
    path, tracks = recording.path, list_tracks(recording.path)
    read: dict[int, Coverage] = {}
    errors = []
    for track in filter(tracks.get, tracks):
        coverage = read[track] = Coverage(path, track)
        windows = coverage.follow(iter_windows(path, track))
        if cues is None:
            passages: Iterable[Passage] = chain.from_iterable(map(transcribe_window, windows))
        else:
            passages = place_transcript(path, windows, [word for cue in cues for word in cue.words])
        try:
            for word, voice in _measure_words(passages, features):
                coverage.words.append((word.start, word.end))
                yield word, voice
        except TranscriptMismatchError as error:
            if coverage.words:
                raise
            errors.append(error)
        if coverage.words:
            break
    if len(errors) == len(read):
        raise errors[0]

    for track in sorted(tracks):
        if track not in read:
            report(LeftOut(0.0, recording.seconds or coverage.seconds, "other_track", track=track))
            continue
        for part in read[track].find_left_out("unclear_speech" if cues is None else "not_in_transcript"):
            report(part._replace(track=track) if len(tracks) > 1 else part)


def _measure_words(passages: Iterable[Passage], features: bool) -> Iterator[SpokenWord]:
    alignment, voice = None, None
    for passage in passages:
        if features and passage.alignment is not alignment:  # the sentences of one window share it
            alignment = passage.alignment
            voice = average_over_intervals(*measure_voice(passage.sound.samples), alignment.intervals)
        for k, (word, times) in enumerate(zip(passage.words, passage.times().tolist(), strict=True)):
            yield Word(word, *times), None if voice is None else voice[passage.part][k]


def _spread_words(recording: Recording, cues: list[Cue] | None) -> Iterator[SpokenWord]:
    """Without sound, words share their cue's time evenly."""
    if cues is None:
        raise ValueError(
            f"{recording.path} has no audio track, so it has no words. Give a transcript with it."
        )
    for words, times in cues:
        if times is None and not 0 < (recording.seconds or 0) <= MAX_UNTIMED_SECONDS:
            raise ValueError(
                f"{recording.path} has no audio track, and plain text can only be spread over a video of at "
                f"most {MAX_UNTIMED_SECONDS} s. Give the transcript as an .srt or .vtt file."
            )
        start, end = times or (0, recording.seconds or 0)
        if recording.seconds and start >= recording.seconds:
            raise ValueError(
                f"The transcript has words at {start:.0f} s, after {recording.path} ends. "
                "Give the subtitles of this video."
            )
        edges = np.linspace(start, max(start, end), len(words) + 1).tolist()
        yield from (
            (Word(word, *interval), None) for word, interval in zip(words, pairwise(edges), strict=True)
        )
