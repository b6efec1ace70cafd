"""The words of a recording that has no transcript.

Whisper writes English for any sound: silence, music and other languages too. So a sentence is kept only if
wav2vec 2.0 hears it as well, and if its sound is English speech.
"""

from itertools import chain, pairwise

from . import recognition
from .forced_alignment import align_words
from .passages import (
    HARDLY_ENGLISH,
    SURELY_ENGLISH,
    Passage,
    find_doubt,
    find_foreign,
    split_sentences,
)
from .recognition import FRAME_RATE
from .windows import SHORT_SENTENCE_LETTERS, Sound, find_utterances, quietest_frame

RETRY_SECONDS = 8  # a longer window that Whisper fails on is tried again in two parts


def transcribe_window(sound: Sound, enough: float = HARDLY_ENGLISH) -> list[Passage]:
    """The sound's English sentences, in order. `enough` is as for `find_doubt`."""
    heard = len(sound.letter_frames())
    if heard < 2:
        return []
    if doubt := find_doubt(sound, enough):
        parts = [sound.frames(*frames) for frames in sound.utterances()]
        if len(parts) > 1 or doubt.reason == "not_speech":  # some may be English still
            shorter = (part for part in parts if len(part.times) < len(sound.times))
            return [passage for part in shorter for passage in transcribe_window(part, SURELY_ENGLISH)]
        return [sentence for sentence in _write(sound, heard) if sentence.is_plainly_english()]

    sentences = _write(sound, heard)
    if len(sound.utterances()) > 1 and (foreign := find_foreign(sound, sentences)):
        edges = [0, *chain.from_iterable(foreign), len(sound.times)]
        between = map(sound.frames, edges[::2], edges[1::2])
        return [passage for part in between for passage in transcribe_window(part, SURELY_ENGLISH)]
    kept = [s for s in sentences if (len(sentences) == 1 and _fills(s, heard)) or _is_english(s)]
    missed = heard - sum(sentence.letters for sentence in kept)
    # Whisper stopped early or fell into repeating itself, which it seldom does again on a shorter stretch.
    if missed > max(20, heard / 4) and len(sound.times) > RETRY_SECONDS * FRAME_RATE:
        third = len(sound.times) // 3
        cut = quietest_frame(sound.samples, third, 2 * third)
        return transcribe_window(sound.frames(0, cut), enough) + transcribe_window(sound.frames(cut), enough)
    if not kept:
        return []

    # It also skips whole sentences, such as one that is quieter than the rest.
    found: list[Passage] = []
    for before, after in pairwise([None, *kept, None]):
        gap = sound.frames(before.frames[1] if before else 0, after.frames[0] if after else None)
        if sum(map(len, find_utterances(gap.letter_frames()))) >= SHORT_SENTENCE_LETTERS:
            found += transcribe_window(gap, SURELY_ENGLISH)
        found += [after] if after else []
    return found


def _write(sound: Sound, heard: int) -> list[Passage]:
    words = recognition.transcribe(sound.samples, max_tokens=16 + heard // 2).split()
    if not (alignment := align_words(sound.scores, words)):
        return []
    return [s for s in split_sentences(sound, words, alignment) if s.letters and alignment.fits(s.part)]


def _fills(sentence: Passage, heard: int) -> bool:
    """Whether what was found of the whole sound's language holds for this sentence."""
    return len(sentence.own_sound().letter_frames()) > heard / 2


def _is_english(sentence: Passage) -> bool:
    """For a sentence in sound that is English on the whole."""
    if sentence.letters < SHORT_SENTENCE_LETTERS and sentence.alignment.fits_closely(sentence.part):
        return True
    return sentence.is_plainly_english() or not find_doubt(sentence.own_sound())
