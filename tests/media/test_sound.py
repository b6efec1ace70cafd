"""Channels and tracks."""

import wave

import av
import numpy as np
import pytest
from media_files import read_sound, say, silence

from spefe_hf.media import LeftOut, iter_segments, recognition
from spefe_hf.media.sound import SAMPLE_RATE

VOICE, OTHER = np.random.default_rng(0).normal(0, 0.1, (2, 5 * SAMPLE_RATE))


def write_channels(path, channels, rate=SAMPLE_RATE):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes((np.transpose(channels) * 2**15).astype("<i2").tobytes())
    return path


def write_tracks(path, *sounds):
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("pcm_s16le", rate=SAMPLE_RATE, layout="mono") for _ in sounds]
        streams[0].disposition = av.stream.Disposition.default.value
        for stream, sound in zip(streams, sounds, strict=True):
            frame = av.AudioFrame.from_ndarray(sound[None], "flt", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            container.mux(stream.encode(frame) + stream.encode())
    return path


@pytest.mark.parametrize(
    "channels",
    [[VOICE], [VOICE, VOICE], [VOICE, OTHER], [0 * VOICE, VOICE], [VOICE, OTHER] * 3],
    ids=range(5),
)
def test_ordinary_sound_is_mixed_exactly_as_ffmpeg_does(tmp_path, channels):
    """The voice features of every stored dataset rest on these samples."""
    path, resampler = (
        write_channels(tmp_path / "a.wav", channels, 44_100),
        av.AudioResampler("flt", "mono", 16_000),
    )
    with av.open(str(path)) as container:
        blocks = [block for frame in (*container.decode(), None) for block in resampler.resample(frame)]
    np.testing.assert_array_equal(read_sound(path), np.concatenate([b.to_ndarray()[0] for b in blocks]))


@pytest.mark.parametrize(
    "gains", [[1, -1], [1, -0.9], [0, 0, 0, 1, 0, 0], [1] * 9, [0] * 31 + [1], [1, -1] * 5], ids=range(6)
)
def test_no_layout_loses_the_voice(tmp_path, gains):
    path = write_channels(tmp_path / "a.wav", np.outer(gains, VOICE))
    np.testing.assert_allclose(read_sound(path), VOICE, atol=1e-3)


def test_a_channel_that_is_inverted_only_for_a_while(tmp_path):
    signs = np.repeat([1, 1, -1, -1, 1], SAMPLE_RATE)
    sound = read_sound(write_channels(tmp_path / "a.wav", [VOICE, signs * VOICE]))
    np.testing.assert_allclose(sound, VOICE * np.where(signs > 0, 2**0.5, 1), atol=1e-3)


def test_two_voices_among_many_channels(tmp_path):
    path = write_channels(tmp_path / "a.wav", [VOICE, *[0 * VOICE] * 8, OTHER])
    assert np.corrcoef(read_sound(path), VOICE + OTHER)[0, 1] > 0.95


@pytest.mark.parametrize("transcript", [None, "It was good."])
def test_the_first_track_with_speech_is_read_and_unread_ones_are_named(
    coded_speech, tmp_path, monkeypatch, transcript
):
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: "It was good.")
    path = write_tracks(tmp_path / "a.mkv", silence(2), say("it was good")[0], say("never buy this")[0])
    left_out = []
    (segment,) = iter_segments(path, transcript, on_left_out=left_out.append)
    assert segment.text == "It was good."
    assert left_out == [LeftOut(0, pytest.approx(2), "other_track", track=3)]
    assert str(left_out[0]).startswith("Audio track 3 from 0.0 to 2.0 s")


def test_a_transcript_finds_its_track(coded_speech, tmp_path):
    path = write_tracks(tmp_path / "a.mkv", say("never buy this phone")[0], say("it was good")[0])
    left_out = []
    assert len(list(iter_segments(path, "it was good", on_left_out=left_out.append))) == 1
    assert [(part.reason, part.track) for part in left_out] == [("not_in_transcript", 1)]
    with pytest.raises(ValueError, match="does not match"):
        list(iter_segments(path, "what a jolly quick fox"))
