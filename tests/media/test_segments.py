"""The chain's logic, on coded sound that stands in for speech."""

import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media_files import grey_pictures, hear, say, silence, write_media

from spefe_hf.media import AUDIO_WIDTH, VIDEO_WIDTH, Word, iter_segments, recognition, speaker
from spefe_hf.media.face_model import Face
from spefe_hf.media.forced_alignment import align
from spefe_hf.media.spelling import spell

pytestmark = pytest.mark.usefixtures("coded_speech")

VOCABULARY = (
    "the a movie was really not very good bad plot acting funny dull and but I loved hated it ending scenes "
    "director slow brilliant cast music would recommend never again quite boring"
)


def prose(count, seed=0):
    return " ".join(random.Random(seed).choices(VOCABULARY.split(), k=count))


def assert_timed(segments, expected):
    words = [word for segment in segments for word in segment.words]
    assert [word.text for word in words] == [word[0] for word in expected]
    np.testing.assert_allclose([word[1:] for word in words], [word[1:] for word in expected], atol=0.1)


def test_cuts_at_sentence_ends(tmp_path):
    script = "Mr. Bean was great! I paid $5 _ and left"
    sound, words = say(script)
    path = write_media(tmp_path / "a.mkv", sound, grey_pictures(150))
    segments = list(iter_segments(path, script.replace("_", "")))
    assert [segment.text for segment in segments] == ["Mr. Bean was great!", "I paid $5 and left"]
    assert_timed(segments, words)
    for segment in segments:
        assert segment.audio.shape == (len(segment.words), AUDIO_WIDTH)
        assert segment.video.shape == (len(segment.words), VIDEO_WIDTH)
        assert segment.audio.dtype == segment.video.dtype == np.float32
        assert np.isfinite(segment.audio).all()
        assert np.isnan(segment.video).all()  # no face


def test_absent_and_skipped_modalities(tmp_path):
    sound, _ = say("it was good")
    (segment,) = iter_segments(write_media(tmp_path / "a.wav", sound), "it was - good")
    assert segment.video is None
    assert np.isfinite(segment.audio).all(1).tolist() == [True] * 4
    path = write_media(tmp_path / "a.mkv", sound, grey_pictures(30))
    (segment,) = iter_segments(path, "it was good", features=False)
    assert (segment.text, segment.audio, segment.video) == ("it was good", None, None)


def test_a_word_shorter_than_a_frame_takes_the_frame_on_show(tmp_path, monkeypatch):
    def brightness(image):
        return [Face(0j, 10, 0, np.full(VIDEO_WIDTH, np.mean(image)))]

    monkeypatch.setattr(speaker, "find_faces", brightness)
    pictures = [np.full((48, 64, 3), level, np.uint8) for level in (50, 200, 0)]
    path = write_media(tmp_path / "a.mkv", say("a. I _ a")[0], pictures, times=[0, 1, 2])
    rows = np.concatenate([segment.video for segment in iter_segments(path, "a. I a")])
    np.testing.assert_allclose(rows[:, 0], [50, 50, 200], atol=3)


@pytest.mark.parametrize(
    "script",
    [
        "{a} {b}",
        "{a} " + "_ " * 130 + "{b}",
        "{other} {a} {b}",
        "{a} {other} {b}",
        "{a} {b} {other}",
        "{a} {a} {a}",
        "{a} _ _ so " + "_ " * 130,
        "so good " + "_ " * 130,
        "_ " * 130 + "so good",
    ],
    ids=range(9),
)
def test_long_transcripts_find_their_place(tmp_path, script):
    """`other` is 100 s of speech that the transcript leaves out."""
    other = " ".join(random.Random(0).choices(["jazz", "quiz", "kayak", "fjord", "wax", "puppy"], k=300))
    script = script.format(a=prose(150), b=prose(150, 1), other=other)
    sound, words = say(script)
    words = [word for word in words if word[0] not in other.split()]
    path = write_media(tmp_path / "a.wav", sound)
    assert_timed(iter_segments(path, " ".join(word[0] for word in words), features=False), words)


@pytest.mark.parametrize(
    ("spoken", "written"),
    [
        ("it was a good movie", "never buy this phone"),
        ("good", prose(100)),
        (prose(300), prose(300, 1)),
        (prose(150), prose(300)),
    ],
    ids=range(4),
)
def test_a_transcript_of_other_speech_is_refused(tmp_path, spoken, written):
    with pytest.raises(ValueError, match=r"does not match the speech in .*a\.wav"):
        list(iter_segments(write_media(tmp_path / "a.wav", say(spoken)[0]), written, features=False))


def test_silence(tmp_path):
    path = write_media(tmp_path / "a.wav", silence(3))
    assert list(iter_segments(path)) == []
    with pytest.raises(ValueError, match="no audible speech"):
        list(iter_segments(path, "thank you"))


def test_sentences_that_whisper_invents_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: "It was good. Thanks for watching!")
    path = write_media(tmp_path / "a.wav", say("it was good _ _ _")[0])
    assert [segment.text for segment in iter_segments(path)] == ["It was good."]


def test_a_window_that_whisper_loops_on_is_tried_in_parts(tmp_path, monkeypatch):
    first, second = prose(20), prose(20, 1)
    answers = iter(["boom, " * 40, first, second])
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: next(answers))
    sound, words = say(f"{first} _ {second}")
    assert_timed(iter_segments(write_media(tmp_path / "a.wav", sound)), words)


def test_speech_that_is_left_out_is_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: "I did not like this movie.")
    assert not list(
        iter_segments(write_media(tmp_path / "a.wav", say("je n'ai pas du tout aimé ça hier")[0]))
    )
    assert "not clear English speech" in caplog.text


def test_video_without_sound(tmp_path):
    path = write_media(tmp_path / "a.mp4", pictures=grey_pictures(100))
    with pytest.raises(ValueError, match="has no audio track"):
        list(iter_segments(path))
    (segment,) = iter_segments(path, "1\n00:00:01,000 --> 00:00:03,000\nso good\n")
    assert segment.words == (Word("so", 1, 2), Word("good", 2, 3))
    assert (segment.audio, segment.video.shape) == (None, (2, VIDEO_WIDTH))
    assert_timed(iter_segments(path, "so good"), [("so", 0, 2), ("good", 2, 4)])
    with pytest.raises(ValueError, match="has words at 61 s"):
        list(iter_segments(path, "1\n00:01:01,000 --> 00:01:03,000\nso good\n"))


def test_memory_does_not_grow_with_length(tmp_path):
    def peak(count):
        path = write_media(tmp_path / "a.wav", say(prose(count))[0])
        tracemalloc.start()
        assert sum(len(segment.words) for segment in iter_segments(path, prose(count))) == count
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    assert peak(900) < 1.2 * peak(220)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text("abl5-.é", min_size=1, max_size=5), min_size=1, max_size=8), st.integers(0, 10))
def test_every_word_gets_some_time_in_order(words, cut):
    scores = hear(say(" ".join(words))[0])[cut:]
    alignment = align(scores, [spell(word) for word in words])
    assert (alignment is None) == (not spell("".join(words)))
    if alignment:
        starts, ends = alignment.intervals.T
        assert (starts < ends).all()
        assert (np.diff(starts) >= 0).all()
        assert alignment.fits()
