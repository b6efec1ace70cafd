"""Where a run of spoken words is cut into segments, so that each is a whole thought."""

import re
from collections.abc import Iterable, Iterator

from .speech import SpokenWord
from .transcripts import ends_sentence

MAX_WORDS = 50  # well inside a model's 128 tokens. A fragment may add to them.
FEWEST_WORDS = 3  # fewer stand alone only as a sentence of their own, such as "Loved it!"
CLAUSE_WORDS = 5  # on each side of a pause that is taken for the end of a sentence
PAUSE_SECONDS, LONG_PAUSE_SECONDS = 0.7, 5

# No thought ends on one of these. Whisper writes a hesitation after them as a full stop.
_HESITATION = re.compile(
    r"\W*(?:a|an|the|my|and|but|or|because|if|i|u+[mh]+|erm?)\W*|.*(?:\.\.\.|…)\W*", re.I
)
_FILLER = re.compile(
    r"\W*(?:(?:so|well|like|yeah|oh|ah|okay|anyways?|now|you know|i mean|and|but|um|uh)\W*)+", re.I
)

Run = list[SpokenWord]


def split_words(words: Iterable[SpokenWord]) -> Iterator[Run]:
    """Sentences, or the words between pauses where none is written. Fragments join a neighbour."""
    held: Run = []
    fragment: Run = []
    for run in _iter_sentences(words):
        # A fragment goes with the nearer neighbour. People who hesitate go on, so a tie goes to the later.
        if (
            fragment
            and _gap(held, fragment) + PAUSE_SECONDS < _gap(fragment, run)
            and _may_join(held, fragment)
        ):
            held += fragment
        elif fragment and _may_join(fragment, run):
            run = fragment + run
        elif fragment:
            yield from [held] if held else []
            held = fragment
        fragment = run if _is_fragment(run) else []
        if not fragment:
            yield from [held] if held else []
            held = run
    yield from [held + fragment] if _may_join(held, fragment) else filter(None, [held, fragment])


def _iter_sentences(words: Iterable[SpokenWord]) -> Iterator[Run]:
    run: Run = []
    for spoken in words:
        # Punctuation stays with the words before it.
        if run and any(map(str.isalnum, spoken[0].text)):
            last, gap = run[-1][0].text, _gap(run, [spoken])
            if ends_sentence(last) and not _HESITATION.fullmatch(last):
                yield run
                run = []
            elif gap >= LONG_PAUSE_SECONDS:
                yield from _split_at_pauses(run)
                run = []
        run.append(spoken)
        if len(run) > MAX_WORDS:
            cut = len(next(_split_at_pauses(run)))
            yield run[:cut]
            run = run[cut:]
    yield from [run] if run and ends_sentence(run[-1][0].text) else _split_at_pauses(run)


def _split_at_pauses(run: Run) -> Iterator[Run]:
    while run:
        gaps = {
            cut: -1 if _HESITATION.fullmatch(run[cut - 1][0].text) else _gap(run[:cut], run[cut:])
            for cut in range(CLAUSE_WORDS, len(run) - CLAUSE_WORDS + 1)
        }
        cut = next((cut for cut, gap in gaps.items() if gap >= PAUSE_SECONDS), len(run))
        if cut > MAX_WORDS:
            cut = max((cut for cut in gaps if MAX_WORDS // 3 < cut <= MAX_WORDS), key=gaps.__getitem__)
        yield run[:cut]
        run = run[cut:]


def _is_fragment(run: Run) -> bool:
    text = " ".join(word.text for word, _ in run)
    own_sentence = (
        not text[0].islower() and ends_sentence(text) and not _HESITATION.fullmatch(run[-1][0].text)
    )
    return len(run) < FEWEST_WORDS and (not own_sentence or bool(_FILLER.fullmatch(text)))


def _may_join(earlier: Run, later: Run) -> bool:
    return _gap(earlier, later) < LONG_PAUSE_SECONDS and len(earlier) + len(later) <= MAX_WORDS + FEWEST_WORDS


def _gap(earlier: Run, later: Run) -> float:
    return later[0][0].start - earlier[-1][0].end if earlier and later else float("inf")
