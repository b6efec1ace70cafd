"""A transcript's words placed on a recording, of any length, whose speech it may not cover."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np

from .forced_alignment import Alignment, align_words, read_letters
from .passages import Passage, find_doubt, find_foreign, is_foreign, split_sentences
from .recognition import FRAME_RATE, NO_LETTER
from .spelling import spell
from .windows import SHORT_SENTENCE_LETTERS, Sound, find_utterances

PENDING_SECONDS = 60  # sound that no transcript word has claimed is let go after this long
ANCHOR_LETTERS = 12  # a run of letters this long, both heard and written, ties the transcript to the sound


class TranscriptMismatchError(ValueError):
    """The words are not on this track."""


def place_transcript(path: Path, windows: Iterable[Sound], words: list[str]) -> Iterator[Passage]:
    """Align a transcript in pieces, each ending where heard and written letters last agree for a run."""
    spellings = [spell(word) for word in words]
    written, word_ends = "".join(spellings), np.cumsum([0, *map(len, spellings)])
    done, pending, any_speech = 0, None, False
    endings: list[tuple[Sound, Alignment]] = []  # the best place so far for all the words that are left

    def try_ending(sound: Sound, free_letters: int = 0) -> None:
        if (alignment := align_words(sound.scores, words[done:])) and alignment.fits(
            free_letters=free_letters
        ):
            endings[:] = [min([*endings, (sound, alignment)], key=lambda ending: ending[1].costs.sum())]

    for window in windows:
        any_speech = any_speech or len(window.letter_frames()) > 0
        if pending is None or done == len(words):
            pending = window
            continue
        for count, frames in _iter_cuts(pending.scores, written, word_ends[done:]):
            piece, part = pending.frames(0, frames), words[done : done + count]
            if (alignment := align_words(piece.scores, part)) and alignment.fits():
                yield from _keep_english(piece, part, alignment)
                done, pending = done + count, pending.frames(frames)
                endings.clear()
                break
        room = PENDING_SECONDS * FRAME_RATE - len(window.times)
        if len(pending.times) > room:
            # Nothing anchors a few last words, or a very short transcript: try them before sound is let go.
            if word_ends[-1] - word_ends[done] <= 2 * len(pending.letter_frames()) + ANCHOR_LETTERS:
                try_ending(pending)
            pending = _without_pauses(pending)
            pending = pending.frames(len(pending.times) - room)
        pending = pending.followed_by(window)

    if done == len(words):
        return
    if pending is None or not any_speech:
        raise TranscriptMismatchError(
            f"{path} has no audible speech, so its transcript cannot be placed. Check its sound."
        )
    try_ending(pending, ANCHOR_LETTERS if done else 0)  # a mumbled last word does not refute what has held
    if not endings and (foreign := find_foreign(pending, [])):
        heard, pending = len(pending.letter_frames()), _muted(pending, foreign)
        try_ending(pending)
        if not endings and len(pending.letter_frames()) < heard / 2:
            return  # the language is the cause, not the transcript
    if endings:
        yield from _keep_english(endings[0][0], words[done:], endings[0][1])
    else:
        rest = " ".join(words[done : done + 8])[:80]
        raise TranscriptMismatchError(
            f"The transcript does not match the speech in {path}, from {rest!r} on. "
            "Correct it, or leave it out to have the speech transcribed."
        )


def _keep_english(sound: Sound, words: list[str], alignment: Alignment) -> list[Passage]:
    """Another language in Latin letters can fit its sound as well as English does."""
    sentences = split_sentences(sound, words, alignment)
    if len(sound.utterances()) > 1 and (foreign := find_foreign(sound, sentences)):
        # If every sentence has a place without that speech, the transcript leaves it out.
        english = _muted(sound, foreign)
        if again := align_words(english.scores, words):
            moved = split_sentences(english, words, again)
            if all(again.fits(sentence.part) for sentence in moved):
                sound, alignment, sentences = english, again, moved
    # A sentence in another script has no letters to be placed by.
    sentences = [s for s in sentences if s.letters or not any(map(str.isalpha, "".join(s.words)))]
    whole = Passage(sound, words, alignment, slice(0, len(words)))
    doubted = not any(map(Passage.is_plainly_english, sentences)) and bool(find_doubt(whole.own_sound()))

    def is_english(sentence: Passage) -> bool:
        if sentence.letters < SHORT_SENTENCE_LETTERS or len(sentences) == 1:
            return not doubted
        return sentence.is_plainly_english() or not is_foreign(sentence.own_sound())

    return list(filter(is_english, sentences))


def _muted(sound: Sound, stretches: list[tuple[int, int]]) -> Sound:
    """The sound with no letter heard in these frames."""
    scores = sound.scores.copy()
    for start, stop in stretches:
        scores[start:stop] = NO_LETTER
    return sound._replace(scores=scores)


def _without_pauses(sound: Sound) -> Sound:
    """The frames within a second of speech."""
    near = np.zeros(len(sound.times), bool)
    for run in find_utterances(sound.letter_frames()):
        near[max(0, run[0] - FRAME_RATE) : run[-1] + FRAME_RATE] = True
    return sound.select(near)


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
