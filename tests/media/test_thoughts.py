import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spefe_hf.media import Word
from spefe_hf.media.thoughts import FEWEST_WORDS, LONG_PAUSE_SECONDS, MAX_WORDS, split_words


def timed(items):
    clock = 0
    for text, gap in items:
        yield Word(text, clock + gap, clock := clock + gap + 0.2), None


@pytest.mark.parametrize(
    "script",
    [
        "I _ thought the plot _ _ was _ awful. | The cast was fine.",
        "It was a really long film, _ but I loved every minute of it.",
        "Great film. | Terrible ending!",
        "It was good. _ | Um. _ So. _ The end was not.",
        "I thought it was... _ Pretty dull.",
        "It was the. _ Worst film ever.",
        "It was good. Yeah. _ _ | The end was not.",
        "so _ i went to see it yesterday _ | it was the best film _ ever",
        "i went to see it and _ it was the best film",
        "I liked _ _ _ _ _ _ | the music.",
    ],
)
def test_segments_are_whole_thoughts(script):
    """`_` is a pause of a second, and `|` is where a segment must end."""
    items, gap = [], 0
    for word in script.replace("|", "").split():
        items += [] if word == "_" else [(word, gap)]
        gap = gap + 1 if word == "_" else 0
    found = [[word.text for word, _ in run] for run in split_words(timed(items))]
    assert found == [part.split() for part in script.replace("_", "").split("|")]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["so"] * 30 + ["so.", "the", "-"]), st.sampled_from([0] * 20 + [0.8, 2, 6])
        ),
        min_size=60,
    )
)
def test_every_word_is_kept_and_only_a_long_pause_leaves_a_fragment(items):
    words = list(timed(items))
    runs = [[word for word, _ in run] for run in split_words(words)]
    assert [word for run in runs for word in run] == [word for word, _ in words]
    assert all(0 < len(run) < MAX_WORDS + 2 * FEWEST_WORDS for run in runs)
    for before, run, after in zip([None, *runs], runs, [*runs[1:], None], strict=False):
        if len(run) < FEWEST_WORDS:
            assert not before or run[0].start - before[-1].end >= LONG_PAUSE_SECONDS
            assert not after or after[0].start - run[-1].end >= LONG_PAUSE_SECONDS
