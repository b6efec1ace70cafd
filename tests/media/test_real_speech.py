"""The whole chain, with its models, on real clips."""

import numpy as np
import pandas as pd
import pytest
from media_files import read_sound, silence, write_media

from spefe_hf.media import iter_segments
from spefe_hf.media.sound import SAMPLE_RATE


def test_word_times_agree_with_the_corpus(grid):
    reference = pd.read_csv(grid / "id2_vcd_swwp2s.align", sep=" ", names=["start", "end", "word"])[1:-1]
    (segment,) = iter_segments(grid / "id2_vcd_swwp2s.mpg", "set white with p 2 soon")
    errors = np.array([word[1:] for word in segment.words]) - reference[["start", "end"]].to_numpy() / 25_000
    assert abs(errors).mean() < 0.05
    assert np.isfinite(segment.audio).all()
    assert np.isfinite(segment.video).all()


def test_another_transcript_is_refused(grid):
    with pytest.raises(ValueError, match="does not match the speech"):
        list(iter_segments(grid / "id2_vcd_swwp2s.mpg", "I really loved this movie"))


def test_whisper_writes_only_what_is_said(real_data, tmp_path):
    speech = read_sound(real_data / "clips" / "mosi" / "_dI--eQ6qVU_2.mp4")
    path = write_media(tmp_path / "a.wav", np.concatenate([silence(23), speech, silence(3)]))
    (segment,) = iter_segments(path)
    assert segment.text == "And I loved it."
    assert 23 <= segment.start < segment.end <= 23.1 + len(speech) / SAMPLE_RATE


@pytest.mark.usefixtures("real_data")  # where the models may be downloaded
@pytest.mark.parametrize("kind", ["silence", "hiss", "noise", "hum", "tune", "chords"])
def test_sound_without_speech_has_no_words(tmp_path, kind):
    time, random = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE, np.random.default_rng(0)
    notes = np.repeat(220 * 2 ** (random.integers(0, 12, 16) / 12), SAMPLE_RATE // 4)
    sound = {
        "silence": 0 * time,
        "hiss": random.normal(0, 0.001, len(time)),
        "noise": random.normal(0, 0.2, len(time)),
        "hum": 0.1 * np.sin(2 * np.pi * 50 * time),
        "tune": sum(np.sin(2 * np.pi * k * notes * time) / k for k in range(1, 6)) * (0.25 - time % 0.25),
        "chords": sum(np.sin(2 * np.pi * k * 196 * time) for k in (1, 1.26, 1.5, 2)) * (1 - time % 1) / 5,
    }[kind]
    left_out = []
    assert list(iter_segments(write_media(tmp_path / "a.wav", sound), on_left_out=left_out.append)) == []
    assert [part.reason for part in left_out] == ([] if kind in ("silence", "hiss") else ["not_speech"])


@pytest.fixture
def sentences(real_data):
    """The sound and the words of three short clips."""
    folder = real_data / "clips" / "mosi"
    table = pd.read_csv(folder / "labels.csv").set_index("path")
    names = [f"_dI--eQ6qVU_{k}.mp4" for k in (2, 1, 2)]
    return [read_sound(folder / name) for name in names], [f"{table.text[name]}." for name in names]


@pytest.mark.parametrize(("pause", "gain"), [(25, 1), (0.3, 0.02)], ids=["long pauses", "a quiet sentence"])
@pytest.mark.parametrize("written", [False, True])
def test_no_sentence_is_lost(sentences, tmp_path, pause, gain, written):
    (first, second, third), texts = sentences
    parts = [first, silence(pause), gain * second, silence(pause), third]
    path, left_out = write_media(tmp_path / "a.wav", np.concatenate(parts)), []
    segments = list(iter_segments(path, " ".join(texts) if written else None, on_left_out=left_out.append))
    starts = np.cumsum([0, *map(len, parts)])[::2] / SAMPLE_RATE
    assert [segment.start for segment in segments] == pytest.approx(starts, abs=0.4)
    assert "still be a hit" in segments[1].text.lower()
    assert left_out == []
