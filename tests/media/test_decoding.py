import errno
import io
from pathlib import Path

import av
import numpy as np
import pytest
from media_files import grey_pictures, read_pictures, read_sound, silence, write_media

from spefe_hf.errors import ReaderError
from spefe_hf.media import decoding, iter_segments
from spefe_hf.media.decoding import iter_pictures, open_container, probe
from spefe_hf.media.sound import SAMPLE_RATE

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")

NOISE = np.random.default_rng(0).normal(0, 0.1, 8 * SAMPLE_RATE)


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_phone_video_is_turned_upright(tmp_path, rotation):
    upright = np.zeros((64, 48, 3), np.uint8)
    upright[:16, :16] = 255
    path = write_media(tmp_path / "a.mp4", pictures=[np.rot90(upright, -rotation // 90)], rotation=rotation)
    assert abs(read_pictures(path)[0].astype(int) - upright).mean() < 2


def test_variable_frame_rate_keeps_its_times(tmp_path):
    path = write_media(tmp_path / "a.mp4", pictures=grey_pictures(6), times=[0, 0.01, 0.02, 0.5, 0.6, 2])
    pictures = [(picture.start, picture.end) for picture in iter_pictures(path, 15)]
    np.testing.assert_allclose(pictures[:3], [(0, 0.5), (0.5, 0.6), (0.6, 2)], atol=1e-3)
    assert len(pictures) == 4


def test_sound_that_starts_late_stays_in_step_with_the_pictures(tmp_path):
    path = write_media(tmp_path / "a.mkv", np.full(8000, 0.5), grey_pictures(50), sound_start=1.0)
    assert np.flatnonzero(read_sound(path))[0] == pytest.approx(SAMPLE_RATE, abs=20)


@pytest.mark.parametrize("name", ["mon été à Zürich.m4a", "-a%d #1?.wav", "browser.webm"])
def test_file_names_and_formats(tmp_path, name):
    live = {"live": "1"} if name.endswith(".webm") else {}
    path = write_media(tmp_path / f"a.{name.split('.')[-1]}", NOISE, **live).rename(tmp_path / name)
    assert len(read_sound(path)) / SAMPLE_RATE == pytest.approx(8, abs=0.15)
    assert probe(path)[2:] == (True, False)


@pytest.mark.parametrize("name", ["a.wav", "a.mkv", "a.mp4"])
def test_tags_that_are_not_utf8(tmp_path, name):
    source = write_media(tmp_path / f"plain-{name}", NOISE)
    with av.open(str(source)) as plain, av.open(str(tmp_path / name), "w") as tagged:
        stream = tagged.add_stream_from_template(plain.streams.audio[0])
        tagged.metadata["title"] = stream.metadata["title"] = "cafX noir"
        for packet in plain.demux():
            packet.stream = stream
            tagged.mux([packet] if packet.size else [])
    content = (tmp_path / name).read_bytes()
    assert b"cafX" in content
    (tmp_path / name).write_bytes(content.replace(b"cafX", b"caf\xe9"))
    assert probe(tmp_path / name).has_audio
    assert len(read_sound(tmp_path / name)) / SAMPLE_RATE == pytest.approx(8, abs=0.15)


@pytest.mark.parametrize("matrix", [3, 8, 10, 14])
def test_rare_colour_tags(tmp_path, matrix):
    path = write_media(tmp_path / "a.mp4", pictures=[np.full((48, 64, 3), (200, 90, 40), np.uint8)])
    (picture,) = iter_pictures(path, 15)
    picture.frame.colorspace = matrix
    np.testing.assert_allclose(np.asarray(picture.image()).mean((0, 1)), (200, 90, 40), atol=4)


def test_a_video_that_states_no_duration_is_measured(tmp_path):
    path = write_media(tmp_path / "a.webm", pictures=grey_pictures(50), live="1")
    with av.open(str(path)) as container:
        assert not container.duration
    assert probe(path).seconds == pytest.approx(2, abs=0.05)
    (segment,) = iter_segments(path, "so good", features=False)
    assert (segment.start, segment.end) == pytest.approx((0, 2), abs=0.05)


def test_subtitles_do_not_count_towards_the_length(tmp_path):
    (tmp_path / "a.srt").write_text("1\n09:00:00,000 --> 09:00:01,000\nstray\n")
    with av.open(str(tmp_path / "a.mkv"), "w") as joined:
        sources = [
            av.open(str(file)) for file in (write_media(tmp_path / "a.wav", NOISE), tmp_path / "a.srt")
        ]
        streams = [joined.add_stream_from_template(source.streams[0]) for source in sources]
        for source, stream in zip(sources, streams, strict=True):
            with source:
                for packet in source.demux():
                    packet.stream = stream
                    joined.mux([packet] if packet.size else [])
    with av.open(str(tmp_path / "a.mkv")) as container:
        assert container.duration / av.time_base > 9 * 3600
    assert probe(tmp_path / "a.mkv").seconds == pytest.approx(8, abs=0.1)
    assert len(read_sound(tmp_path / "a.mkv")) == len(NOISE)


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (TypeError("unexpected keyword"), TypeError, "unexpected keyword"),
        (av.error.MemoryError(errno.ENOMEM, "Cannot allocate memory"), ReaderError, "no known fault"),
        (av.error.PatchWelcomeError(1, "Not yet implemented"), ValueError, "PyAV .* lacks"),
        (av.error.OSError(errno.ENOTSUP, "Operation not supported"), ValueError, "PyAV .* lacks"),
        (PermissionError(errno.EACCES, "Permission denied"), PermissionError, r"denied.*a\.wav"),
    ],
)
def test_a_sound_file_is_not_called_corrupt(tmp_path, monkeypatch, error, kind, message):
    def fail(*_, **__):
        raise error

    path = write_media(tmp_path / "a.wav", NOISE)
    monkeypatch.setattr(av, "open", fail)
    with pytest.raises(kind, match=message):
        probe(path)


def test_a_failing_disk_is_named_as_such(tmp_path, monkeypatch):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() > 500_000:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    path = write_media(tmp_path / "a.wav", np.tile(NOISE, 4))
    file = Failing(path.read_bytes())
    monkeypatch.setattr(Path, "open", lambda *_: file)
    with pytest.raises(OSError, match=r"Input/output error.*a\.wav"):
        read_sound(path)


def test_a_wrong_call_to_ffmpeg_is_not_the_files_fault(tmp_path):
    path = write_media(tmp_path / "a.wav", NOISE)
    with pytest.raises(ReaderError, match=r"a\.wav, through no known fault"), open_container(path):
        raise av.FFmpegError(errno.EINVAL, "Invalid argument")


def test_cover_art_is_not_video(tmp_path):
    with av.open(str(tmp_path / "a.flac"), "w") as container:
        audio = container.add_stream("flac", rate=SAMPLE_RATE, layout="mono")
        cover = container.add_stream("mjpeg", width=64, height=48, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic.value
        container.mux(cover.encode(av.VideoFrame.from_ndarray(grey_pictures(1)[0], "rgb24")) + cover.encode())
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux(audio.encode(frame) + audio.encode())
    with av.open(str(tmp_path / "a.flac")) as container:
        assert container.streams.video
    assert not probe(tmp_path / "a.flac").has_video


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>", bytes(range(256)) * 64], ids=len)
def test_a_file_that_is_no_media(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(ValueError, match=r"a\.mp4 is corrupt"):
        next(iter_segments(tmp_path / "a.mp4"))


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.webm", {})]
)
def test_half_a_download_is_not_taken_for_the_whole(tmp_path, name, options):
    path = write_media(tmp_path / name, NOISE, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=r"is (corrupt|cut short)"):
        read_sound(path)


def test_an_unknown_codec(tmp_path):
    path = write_media(tmp_path / "a.avi", NOISE, grey_pictures(5))
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"ZZZZ"))
    with pytest.raises(ValueError, match="video in an unknown codec"):
        probe(path)


def test_damage_in_the_middle(tmp_path):
    path = write_media(tmp_path / "a.mp4", NOISE)
    content = bytearray(path.read_bytes())
    content[10_000:30_000] = np.random.default_rng(0).bytes(20_000)
    path.write_bytes(content)
    with pytest.raises(ValueError, match="its audio breaks at"):
        read_sound(path)


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4"])
@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXTINF:8,\n{url}/a.wav\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile {url}/a.wav\n",
        "ffconcat version 1.0\nfile a.wav\n",
    ],
)
def test_playlists_open_nothing(tmp_path, server, name, playlist):
    server.body = write_media(tmp_path / "a.wav", NOISE).read_bytes()
    (tmp_path / name).write_text(playlist.format(url=server.url))
    with pytest.raises(ValueError, match="playlists are not followed"):
        next(iter_segments(tmp_path / name))
    assert not server.requests


def test_a_url_is_not_opened(server):
    with pytest.raises(FileNotFoundError, match="URLs are not opened"):
        next(iter_segments(f"{server.url}/a.mp4"))
    assert not server.requests


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="longer than the limit of 4 hours"):
        probe(write_media(tmp_path / "long.mkv", pictures=grey_pictures(2), times=[0, 15_000]))
    with pytest.raises(ValueError, match="4112 x 4096, past the limit"):
        probe(write_media(tmp_path / "large.mp4", pictures=[np.zeros((4096, 4112, 3), np.uint8)]))
    undated = write_media(tmp_path / "live.webm", silence(3), live="1")
    monkeypatch.setattr(decoding, "MAX_SECONDS", 2)
    with pytest.raises(ValueError, match="longer than the limit"):
        read_sound(undated)
