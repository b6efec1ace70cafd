"""A recording's words in order, each with its time and its voice features, one window of sound at a time."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..alignment import average_over_intervals
from . import recognition
from .decoding import Recording
from .forced_alignment import Alignment, align, read_letters, spell
from .left_out import LeftOut
from .recognition import FRAME_RATE
from .transcripts import Cue, ends_sentence
from .voice import measure_voice
from .windows import Sound, iter_windows, quietest_frame

RETRY_SECONDS = 8  # a longer window that Whisper fails on is tried again in two parts
PENDING_SECONDS = 60  # sound that no transcript word has claimed is let go after this long
ANCHOR_LETTERS = 12  # a run of letters this long, both heard and written, ties the transcript to the sound
MAX_UNTIMED_SECONDS = 60  # the longest video without sound over which plain text may be spread


class Word(NamedTuple):
    text: str
    start: float
    end: float


SpokenWord = tuple[Word, np.ndarray | None]  # with its row of voice features


def iter_words(
    recording: Recording, cues: list[Cue] | None, features: bool
) -> Iterator[SpokenWord | LeftOut]:
    if not recording.has_audio:
        return _spread_words(recording, cues)
    if cues is None:
        windows = iter_windows(recording.path)
        return (word for sound in windows for word in _transcribe_words(sound, features))
    return _place_words(recording.path, [word for cue in cues for word in cue.words], features)


def _transcribe_words(sound: Sound, features: bool) -> Sequence[SpokenWord | LeftOut]:
    """Whisper invents words for silence and noise, so a sentence is kept only if wav2vec 2.0 hears it too."""
    heard, _ = read_letters(sound.scores)
    if len(heard) < 2:
        return []
    words = recognition.transcribe(sound.samples, max_tokens=16 + len(heard) // 2).split()
    kept: list[SpokenWord] = []
    if alignment := align(sound.scores, [spell(word) for word in words]):
        spoken = _measure_words(sound, words, alignment, features)
        cuts = sorted({0, len(words), *(k + 1 for k, word in enumerate(words) if ends_sentence(word))})
        for sentence in (slice(*cut) for cut in pairwise(cuts)):
            if alignment.letters[sentence].any() and alignment.fits(sentence):
                kept += spoken[sentence]
    if len(heard) - sum(len(spell(word.text)) for word, _ in kept) <= max(20, len(heard) / 4):
        return kept

    # Whisper stopped early or fell into repeating itself, which it seldom does again on a shorter stretch.
    seconds, third = len(sound.scores) / FRAME_RATE, len(sound.scores) // 3
    if seconds > RETRY_SECONDS:
        cut = quietest_frame(sound.samples, third, 2 * third)
        halves = sound.frames(0, cut), sound.frames(cut)
        return [word for half in halves for word in _transcribe_words(half, features)]
    return [*kept, LeftOut(sound.start, sound.start + seconds, "unclear_speech")]


def _place_words(path: Path, words: list[str], features: bool) -> Iterator[SpokenWord]:
    """Align a transcript in pieces, each ending where heard and written letters last agree for a run."""
    spellings = [spell(word) for word in words]
    written, word_ends = "".join(spellings), np.cumsum([0, *map(len, spellings)])
    done, pending, any_speech = 0, None, False
    for window in iter_windows(path):
        any_speech = any_speech or len(read_letters(window.scores)[0]) > 0
        if pending is None:
            pending = window
            continue
        for count, frames in _iter_cuts(pending.scores, written, word_ends[done:]):
            piece = pending.frames(0, frames)
            if (alignment := align(piece.scores, spellings[done : done + count])) and alignment.fits():
                yield from _measure_words(piece, words[done : done + count], alignment, features)
                done, pending = done + count, pending.frames(frames)
                break
        if done == len(words):
            return
        # Nothing anchors a few last words, or a very short transcript: try them before their sound is let go.
        surplus = len(pending.scores) + len(window.scores) - PENDING_SECONDS * FRAME_RATE
        if surplus > 0 and (alignment := align(pending.scores, spellings[done:])) and alignment.fits():
            break
        pending = pending.frames(max(0, surplus)).followed_by(window)

    if pending is None or not any_speech:
        raise ValueError(
            f"{path} has no audible speech, so its transcript cannot be placed. Check its sound."
        )
    alignment = align(pending.scores, spellings[done:])
    # A mumbled last word does not refute a transcript that has held so far.
    if not alignment or not alignment.fits(free_letters=ANCHOR_LETTERS if done else 0):
        rest = " ".join(words[done : done + 8])[:80]
        raise ValueError(
            f"The transcript does not match the speech in {path}, from {rest!r} on. "
            "Correct it, or leave it out to have the speech transcribed."
        )
    yield from _measure_words(pending, words[done:], alignment, features)


def _iter_cuts(scores: np.ndarray, written: str, word_ends: np.ndarray) -> Iterator[tuple[int, int]]:
    """(words, frames) at which both the transcript and the sound can be cut, the latest first.

    `word_ends[0]` is where the words that are still to be placed begin in `written`.
    """
    heard, letter_frames = read_letters(scores)
    ahead = written[word_ends[0] : word_ends[0] + 2 * len(heard) + 200]
    word_ends = word_ends - word_ends[0]
    anchors, heard_end, ahead_end = [], 0, 0
    for in_heard, in_ahead, size in SequenceMatcher(None, heard, ahead, autojunk=False).get_matching_blocks():
        # A stock phrase also matches far ahead in the text, so a leap needs a longer run.
        leaps = in_ahead - ahead_end > 1.5 * (in_heard - heard_end) + 30
        if size >= ANCHOR_LETTERS * (1 + leaps):
            anchors.append((in_heard, in_ahead, size))
            heard_end, ahead_end = in_heard + size, in_ahead + size
    for in_heard, in_ahead, size in reversed(anchors):
        count = int(np.searchsorted(word_ends, in_ahead + size, "right")) - 1
        if word_ends[count] > in_ahead:
            last = in_heard + word_ends[count] - in_ahead - 1  # the heard letter that ends the last word
            following = letter_frames[last + 1] if last + 1 < len(heard) else len(scores)
            yield count, int(letter_frames[last] + following + 1) // 2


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


def _measure_words(
    sound: Sound, words: Sequence[str], alignment: Alignment, features: bool
) -> list[SpokenWord]:
    times = (sound.start + alignment.intervals).round(3).tolist()
    voice = average_over_intervals(*measure_voice(sound.samples), alignment.intervals) if features else None
    return [(Word(word, *times[k]), None if voice is None else voice[k]) for k, word in enumerate(words)]
