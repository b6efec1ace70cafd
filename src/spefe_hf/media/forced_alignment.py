"""Where each word of a known text is spoken, and how much of that text is really there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .recognition import BLANK, FRAME_RATE, LETTERS
from .spelling import readings, spell
from .transcripts import ends_sentence

# Costs are in the letter scores' unit, nats.
UNWRITTEN_LETTER_COST = 3.0  # speech between words that the text leaves out, such as "um"
PAUSE_IN_WORD_COST = 0.1  # for each frame, so that a word does not reach across a pause for a stray letter
MAX_GAP_COST = 50.0  # a passage that the text leaves out counts against it no more than a few words do
MAX_COST_PER_LETTER = 4.5  # above this, the text is not what was said
CLOSE_COST_PER_LETTER = 1.2  # below this, wav2vec 2.0 hears much the same words by itself

# The model marks a letter at one instant, some way into its sound. In seconds:
LEAD, TAIL = 0.06, 0.08
SHORTEST_PAUSE = 0.1  # words that lie closer than this share a boundary

_GAP, _INNER_BLANK = BLANK + 1, BLANK


class Alignment(NamedTuple):
    intervals: np.ndarray  # (words, 2) seconds from the first frame
    costs: np.ndarray  # (words,) how far the sound is from each word and the gap after it; 0 is a perfect fit
    letters: np.ndarray  # (words,)
    total: float  # the cost of every frame, which compares two texts for the same sound

    def fits_closely(self, words: slice) -> bool:
        return self.costs[words].sum() <= CLOSE_COST_PER_LETTER * self.letters[words].sum()

    def fits(self, words: slice = slice(None), free_letters: int = 0) -> bool:
        """Whether the sound bears these words out, were `free_letters` more to fit perfectly."""
        return self.costs[words].sum() <= MAX_COST_PER_LETTER * (self.letters[words].sum() + free_letters)


def read_letters(scores: np.ndarray) -> tuple[str, np.ndarray]:
    """The likeliest letters with no text to guide them, and the frame at which each starts."""
    best = scores.argmax(1)
    frames = np.flatnonzero((best != BLANK) & (np.diff(best, prepend=BLANK) != 0))
    return "".join(LETTERS[letter] for letter in best[frames]), frames


def align_words(scores: np.ndarray, words: Sequence[str]) -> Alignment | None:
    """`align` for written words. A figure that may be said in several ways takes the one that is heard."""
    spellings = [spell(word) for word in words]
    if not (alignment := align(scores, spellings)):
        spellings = [min(readings(word), key=len) for word in words]
        if not (alignment := align(scores, spellings)):
            return None
    if (heard := _choose_readings(scores, words, spellings, alignment)) != spellings:
        alignment = align(scores, heard) or alignment
    # A short word is also heard by chance in speech that the text leaves out, far from its sentence.
    if strays := _find_strays(words, alignment):
        drawn_in = align(scores, heard, strays)
        if drawn_in and drawn_in.total <= alignment.total + 2 * UNWRITTEN_LETTER_COST:
            return drawn_in
    return alignment


def _choose_readings(
    scores: np.ndarray, words: Sequence[str], spellings: list[str], alignment: Alignment
) -> list[str]:
    """Each way to say a figure is aligned with its neighbours alone, on the sound near them."""
    chosen = list(spellings)
    for k, ways in enumerate(map(readings, words)):
        if len(ways) > 1 and not alignment.fits_closely(slice(max(0, k - 1), k + 1)):
            before, after = chosen[max(0, k - 2) : k], chosen[k + 1 : k + 3]
            start, stop = alignment.intervals[[k - len(before), k + len(after)], [0, 1]] + [-1, 2]
            near = scores[max(0, round(start * FRAME_RATE)) : round(stop * FRAME_RATE)]
            totals = {way: tried.total for way in ways if (tried := align(near, [*before, way, *after]))}
            chosen[k] = min(totals, key=totals.__getitem__, default=chosen[k])
    return chosen


def _find_strays(words: Sequence[str], alignment: Alignment) -> list[int]:
    """The words that must lie close to the next, if a sentence's first or last few are to stay with it."""
    gaps = alignment.intervals[1:, 0] - alignment.intervals[:-1, 1]
    edges = np.array([-1, *(k for k, word in enumerate(words[:-1]) if ends_sentence(word)), len(words) - 1])
    strays: list[int] = []
    for k in np.flatnonzero(gaps > 1):
        edge = edges[abs(edges - k).argmin()]
        if abs(edge - k) <= 2 and (gaps[k] > 4 or alignment.costs[k] > 0.8 * MAX_GAP_COST):
            strays += range(edge + 1, k + 1) if edge < k else range(k, edge)
    return strays


def align(scores: np.ndarray, spellings: Sequence[str], close: Sequence[int] = ()) -> Alignment | None:
    """The best CTC path through the words, in order. None when they have no letters, or too many to fit.

    After the words whose indices are in `close`, a pause costs as much as one inside a word.
    """
    letters = np.array([len(spelling) for spelling in spellings], int)
    if not 0 < letters.sum() <= len(scores):
        return None
    # States alternate: gap, letter, blank, letter, ..., letter, gap, next word's first letter, ..., gap.
    ends = letters.cumsum()
    states = np.full(2 * ends[-1] + 1, _INNER_BLANK)
    states[1::2] = [LETTERS.index(letter) for letter in "".join(spellings)]
    states[0] = states[2 * ends] = _GAP
    states[2 * ends[list(close)]] = _INNER_BLANK
    gap = np.maximum(scores[:, BLANK], -UNWRITTEN_LETTER_COST)
    scores = np.column_stack([scores[:, :BLANK], scores[:, BLANK] - PAUSE_IN_WORD_COST, gap])
    path = _best_path(scores, states)
    if path is None:
        return None

    costs = np.bincount(path, -scores[np.arange(len(path)), states[path]], len(states))
    total = float(costs.sum())
    costs[states == _GAP] = costs[states == _GAP].clip(max=MAX_GAP_COST)
    costs[-1] = 0  # speech before and after the text is none of its business
    costs = np.diff(costs.cumsum()[2 * ends], prepend=costs[0])
    spoken = letters > 0
    starts = np.searchsorted(path, 2 * (ends - letters)[spoken] + 1) / FRAME_RATE
    starts = np.maximum(starts - LEAD, starts / 2)  # words at the very start still get some time each
    stops = np.searchsorted(path, 2 * ends[spoken]) / FRAME_RATE + TAIL
    joined = starts[1:] - stops[:-1] < SHORTEST_PAUSE
    stops[:-1][joined] = starts[1:][joined]
    intervals = np.column_stack([starts, stops]).clip(0, len(path) / FRAME_RATE)
    # A word without letters, such as a dash, shares the time of the word before it.
    return Alignment(intervals[(spoken.cumsum() - 1).clip(0)], costs, letters, total)


def _best_path(scores: np.ndarray, states: np.ndarray) -> np.ndarray | None:
    """Viterbi: each frame's state. It stays, moves on, or skips the blank between unlike letters."""
    skip_cost = np.full(len(states), -np.inf, np.float32)
    skip_cost[3::2][states[3::2] != states[1:-2:2]] = 0
    totals = np.full(len(states) + 2, -np.inf, np.float32)  # two unreachable states in front
    totals[2] = 0
    moves = np.empty((len(scores), len(states)), np.int8)
    for frame, row in enumerate(scores):
        options = np.stack([totals[2:], totals[1:-1], totals[:-2] + skip_cost])
        moves[frame] = options.argmax(0)
        totals[2:] = options.max(0) + row[states]
    state = len(states) - 1 - int(totals[-2] > totals[-1])
    if np.isinf(totals[state + 2]):
        return None
    path = np.empty(len(scores), int)
    for frame in reversed(range(len(scores))):
        path[frame] = state
        state -= int(moves[frame, state])
    return path
