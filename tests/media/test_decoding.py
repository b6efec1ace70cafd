import av
import numpy as np
import pytest
from media_files import grey_pictures, read_pictures, read_sound, silence, write_media

from spefe_hf.media import decoding, iter_segments
from spefe_hf.media.decoding import iter_pictures, probe
from spefe_hf.media.sound import SAMPLE_RATE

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
    path = write_media(tmp_path / f"a.{name.split('.')[-1]}", NOISE, live="1").rename(tmp_path / name)
    assert len(read_sound(path)) / SAMPLE_RATE == pytest.approx(8, abs=0.15)
    assert probe(path)[2:] == (True, False)


def test_cover_art_is_not_video(tmp_path):
    with av.open(str(tmp_path / "a.flac"), "w") as container:
        audio = container.add_stream("flac", rate=SAMPLE_RATE, layout="mono")
        cover = container.add_stream("mjpeg", width=64, height=48, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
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
