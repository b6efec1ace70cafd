"""What gives no words is listed, with its times and its reason. The sound is coded, and Whisper is a mock."""

import numpy as np
import pytest
from media_files import hear, say, silence, write_media

from spefe_hf.media import LeftOut, iter_segments, recognition
from spefe_hf.media.forced_alignment import read_letters
from spefe_hf.media.recognition import Identity
from spefe_hf.media.sound import SAMPLE_RATE
from spefe_hf.media.spelling import spell

GOOD, DULL, POLISH = "I think it was good.", "The end was very dull.", "Zupełnie zbyt zawiły zamysł."
TUNE = np.tile(np.float32([0.3, -0.3]), 2 * SAMPLE_RATE)  # loud, and without a letter


@pytest.fixture(autouse=True)
def whisper(coded_speech, monkeypatch):
    """It writes each sentence that it hears whole, and takes sound with much of a Z for Polish."""

    def transcribe(samples, max_tokens):
        heard = read_letters(hear(samples))[0]
        places = {heard.find(spell(sentence)): sentence for sentence in (GOOD, DULL, POLISH)}
        return " ".join(places[place] for place in sorted(places) if place >= 0)

    def identify(samples):
        heard = read_letters(hear(samples))[0]
        return (
            Identity("Polish", 0.01, 0) if heard.count("Z") > len(heard) / 15 else Identity("English", 1, 0)
        )

    monkeypatch.setattr(recognition, "transcribe", transcribe)
    monkeypatch.setattr(recognition, "identify", identify)


@pytest.fixture
def read(tmp_path):
    def read(*parts, transcript=None):
        """The segments' texts, what was left out, and the seconds at which each part begins."""
        sounds, left_out = [say(part)[0] if isinstance(part, str) else part for part in parts], []
        path = write_media(tmp_path / "a.wav", np.concatenate(sounds))
        texts = [s.text for s in iter_segments(path, transcript, False, on_left_out=left_out.append)]
        return texts, left_out, np.cumsum([0, *map(len, sounds)]) / SAMPLE_RATE

    return read


def stretch(start, end, *reason):
    return LeftOut(pytest.approx(start, abs=0.4), pytest.approx(end, abs=0.4), *reason)


@pytest.mark.parametrize("transcript", [None, POLISH, GOOD])
def test_another_language_is_named_and_gives_no_words(read, transcript):
    texts, left_out, edges = read(POLISH, transcript=transcript)
    assert (texts, left_out) == ([], [stretch(*edges, "not_english", "Polish")])
    assert "the speech is Polish" in str(left_out[0])


@pytest.mark.parametrize("count", [1, 3, 20], ids=["mostly English", "mostly not", "several windows"])
@pytest.mark.parametrize("written", [None, "all", "the English"])
def test_the_english_part_of_a_recording_is_kept(read, count, written):
    parts = [GOOD, DULL, " _ ".join([POLISH] * count), GOOD if written else silence(1)]
    english = [part for part in parts if isinstance(part, str) and "Z" not in part]
    transcript = written and " ".join(parts if written == "all" else english).replace("_", "")
    texts, left_out, edges = read(*parts, transcript=transcript)
    assert (texts, left_out) == (english, [stretch(*edges[2:4], "not_english", "Polish")])


@pytest.mark.parametrize("transcript", [None, GOOD])
def test_an_accent_that_whisper_takes_for_another_language(read, monkeypatch, transcript):
    monkeypatch.setattr(recognition, "identify", lambda samples: Identity("Welsh", 0.02, 0))
    assert read(GOOD, transcript=transcript)[:2] == ([GOOD], [])


def test_a_sentence_of_whispers_that_reaches_across_another_language(read, monkeypatch):
    answers = iter([f"{GOOD} {DULL[:-1]} {DULL}", f"{GOOD} {DULL}", DULL])
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: next(answers))
    texts, left_out, edges = read(GOOD, DULL, POLISH, DULL)
    assert (texts, left_out) == ([GOOD, DULL, DULL], [stretch(*edges[2:4], "not_english", "Polish")])


def test_words_that_whisper_hears_in_music(read, monkeypatch):
    monkeypatch.setattr(recognition, "identify", lambda samples: Identity("English", 0.4, 0.8))
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: "you")
    texts, left_out, edges = read(TUNE, "you", TUNE)
    assert (texts, left_out) == ([], [stretch(0, edges[-1], "not_speech")])


def test_music_between_speech_is_listed_and_silence_is_not(read):
    texts, left_out, edges = read(GOOD, TUNE, DULL, silence(9))
    assert (texts, left_out) == ([GOOD, DULL], [stretch(*edges[1:3], "not_speech")])


def test_speech_that_a_transcript_lacks_up_to_the_very_end(read):
    texts, left_out, edges = read("um", GOOD, silence(90), DULL, transcript=GOOD)
    assert (texts, left_out) == ([GOOD], [stretch(*edges[3:], "not_in_transcript")])


def test_a_sentence_that_whisper_skips_is_tried_alone(read, monkeypatch):
    answers = iter([f"{GOOD} {GOOD}", DULL])
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: next(answers))
    assert read(GOOD, DULL, GOOD)[:2] == ([GOOD, DULL, GOOD], [])


def test_speech_that_whisper_cannot_write(read):
    texts, left_out, edges = read(GOOD, "mumbling about nothing much")
    assert (texts, left_out) == ([GOOD], [stretch(*edges[1:], "unclear_speech")])
