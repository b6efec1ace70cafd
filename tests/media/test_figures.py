"""Figures are written in one way and said in many."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media_files import hear, say

from spefe_hf.media.forced_alignment import align_words
from spefe_hf.media.spelling import MAX_READINGS, readings, spell

SAID = {
    "$9.99": ["nine ninety nine", "nine dollars ninety nine", "nine dollars and ninety nine cents"],
    "£0.50": ["fifty pence"],
    "€20.00": ["twenty euros"],
    "$1,250": ["twelve fifty", "one thousand two hundred and fifty bucks"],
    "$1.5bn": ["one and a half billion dollars", "one point five billion"],
    "50k": ["fifty grand", "fifty thousand"],
    "2024": ["twenty twenty four", "two thousand and twenty four", "two thousand twenty four"],
    "1905": ["nineteen oh five"],
    "150": ["a hundred and fifty", "one fifty"],
    "1990s": ["nineties", "nineteen nineties"],
    "'70s": ["seventies"],
    "2000s": ["two thousands"],
    "7:45": ["quarter to eight", "seven forty five"],
    "18:05": ["five past six", "six oh five"],
    "12:00": ["noon", "twelve o'clock"],
    "9:30pm": ["half past nine p m"],
    "22nd": ["twenty second"],
    "3rd": ["third", "the third"],
    "5kg": ["five kilos"],
    "70 mph": ["seventy miles an hour"],
    "-4°C": ["minus four degrees celsius"],
    "0.75": ["point seven five", "zero point seven five"],
    "3/4": ["three quarters"],
    "2½": ["two and a half"],
    "8/10": ["eight out of ten"],
    "3-5": ["three to five"],
    "4/7/1999": ["april seventh nineteen ninety nine"],
    "555-0142": ["five five five oh one four two"],
    "(800) 555-2368": ["eight hundred five five five two three six eight"],
    "#1": ["number one"],
    "VIII": ["eight"],
}


@pytest.mark.parametrize(("written", "said"), [(key, way) for key, ways in SAID.items() for way in ways])
def test_a_figure_is_found_however_it_is_said(written, said):
    sound, words = say(f"about {said} really")
    alignment = align_words(hear(sound), f"About {written}, really.".split())
    assert alignment.fits_closely(slice(None))
    found = alignment.intervals[1, 0], alignment.intervals[-2, 1]
    assert found == pytest.approx((words[1][1], words[-2][2]), abs=0.1)


@pytest.mark.parametrize("written", ["In 2019.", "At 10:30.", "$14.50", "555-0142"])
def test_a_figure_does_not_stand_for_any_speech(written):
    assert not align_words(hear(say("a dull plot and bad jokes")[0]), written.split()).fits()


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("0123456789" * 2 + "$£.,:/-'%½²٣smthk", max_size=24))
def test_any_word_has_a_few_readings_and_the_usual_one_first(word):
    ways = readings(word)
    assert ways[0] == spell(word)
    assert len(ways) <= MAX_READINGS
    assert all(way.isalpha() and way.isupper() for way in ways[1:])
