"""Words placed on their sound, and whether that sound is English speech at all."""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from . import recognition
from .forced_alignment import Alignment
from .left_out import Reason
from .recognition import FRAME_RATE
from .transcripts import ends_sentence
from .windows import LULL_DECIBELS, SHORT_SENTENCE_LETTERS, SPEECH_RATE, WINDOW_SECONDS, Sound, measure_levels

# Whisper's probabilities of English. Music goes up to 0.5, and garbled English down to 0.2.
SURELY_ENGLISH, HARDLY_ENGLISH = 0.6, 0.1

# Frequent in English, and hardly words in other languages.
_COMMON_WORDS = re.compile(
    r"\W*(?:the|and|you|your|it|its|that|this|these|there|they|them|she|his|we|my|of|with|from|about|out|but|if|"
    r"what|which|who|when|how|not|are|were|been|have|has|had|did|does|would|could|should|can|really|very|just|"
    r"like|think|know|good|because|\w+n'?t|\w+ing|\w+'(?:s|m|re|ve|ll|d))\W*",
    re.IGNORECASE,
)


class Doubt(NamedTuple):
    reason: Reason
    language: str | None = None


class Passage(NamedTuple):
    """The `part` of some words that were aligned to `sound` together."""

    sound: Sound
    all_words: list[str]
    alignment: Alignment
    part: slice

    @property
    def words(self) -> list[str]:
        return self.all_words[self.part]

    @property
    def letters(self) -> int:
        return int(self.alignment.letters[self.part].sum())

    @property
    def frames(self) -> tuple[int, int]:
        intervals = self.alignment.intervals[self.part] * FRAME_RATE
        return round(intervals.min()), round(intervals.max())

    def times(self) -> np.ndarray:
        """(words, 2) seconds from the start of the recording. The sound may skip pauses."""
        intervals = self.alignment.intervals[self.part]
        middles = (
            (intervals.mean(1, keepdims=True) * FRAME_RATE).astype(int).clip(max=len(self.sound.times) - 1)
        )
        return (intervals + self.sound.times[middles] - middles / FRAME_RATE).round(3) + 0.0

    def is_plainly_english(self) -> bool:
        """English words that wav2vec 2.0 hears too. Whisper may take a strong accent for another language."""
        common = sum(bool(_COMMON_WORDS.fullmatch(word)) for word in self.words)
        return common >= len(self.words) / 5 and self.alignment.fits_closely(self.part)

    def own_sound(self) -> Sound:
        start, stop = self.frames
        return self.sound.frames(start - FRAME_RATE // 10, stop + FRAME_RATE // 10)


def split_sentences(sound: Sound, words: list[str], alignment: Alignment) -> list[Passage]:
    cuts = sorted({0, len(words), *(k + 1 for k, word in enumerate(words) if ends_sentence(word))})
    return [Passage(sound, words, alignment, slice(*cut)) for cut in pairwise(cuts)]


def find_doubt(sound: Sound, enough: float = HARDLY_ENGLISH) -> Doubt | None:
    """Why the sound's opening is not English speech, or None if English has `enough` probability."""
    sound = sound.frames(0, WINDOW_SECONDS * FRAME_RATE)
    heard = recognition.identify(sound.samples)
    if heard.english >= SURELY_ENGLISH:
        return None
    levels = measure_levels(sound.samples)
    loud_seconds = (levels > levels.max() - LULL_DECIBELS).sum() / FRAME_RATE
    if heard.no_speech > 0.5 or len(sound.letter_frames()) < SPEECH_RATE * loud_seconds:
        return Doubt("not_speech")
    if heard.english >= enough:
        return None
    return Doubt("unclear_speech") if heard.language == "English" else Doubt("not_english", heard.language)


def is_foreign(sound: Sound) -> bool:
    doubt = find_doubt(sound)
    return doubt is not None and doubt.reason == "not_english"


def find_foreign(sound: Sound, passages: list[Passage]) -> list[tuple[int, int]]:
    """The frames of each utterance in another language, among those that no plain English accounts for.

    A sentence can reach across one: alignment draws words to any speech, and Whisper translates as it goes.
    """
    explained = np.zeros(len(sound.times), bool)
    for passage in filter(Passage.is_plainly_english, passages):
        for k in range(passage.part.start, passage.part.stop):
            if passage.alignment.fits_closely(slice(k, k + 1)):
                explained[slice(*(passage.alignment.intervals[k] * FRAME_RATE).round().astype(int))] = True
    return [
        (start, stop)
        for start, stop in sound.utterances(SHORT_SENTENCE_LETTERS)
        if explained[start + (part := sound.frames(start, stop)).letter_frames()].mean() < 0.5
        and is_foreign(part)
    ]
