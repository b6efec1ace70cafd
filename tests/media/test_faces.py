import numpy as np
import pandas as pd
import pytest
from media_files import grey_pictures, read_pictures, write_media
from PIL import Image

from spefe_hf.media import BLENDSHAPES, face_model, speaker
from spefe_hf.media.face_model import Face, find_faces, read_model_file
from spefe_hf.media.speaker import SpeakerReader, choose_speaker

JAW = BLENDSHAPES.index("jawOpen")
SPANS = np.column_stack([np.arange(10), np.arange(1, 11)]) * 0.16 + 0.64  # while the GRID speaker talks


def test_blendshapes_agree_with_mediapipe(grid):
    reference = pd.read_csv(grid / "bbaf2n.blendshapes.csv")[list(BLENDSHAPES)].to_numpy()
    pictures = read_pictures(grid / "bbaf2n.mpg")
    ours = np.stack([find_faces(Image.fromarray(picture))[0].blendshapes for picture in pictures])
    assert abs(ours - reference).mean() < 0.01
    assert np.corrcoef(ours[:, JAW], reference[:, JAW])[0, 1] > 0.98


@pytest.mark.parametrize("scene", ["rotated", "listener left", "listener right", "far away"])
def test_the_speaker_is_found(grid, tmp_path, scene):
    pictures, listener = read_pictures(grid / "bbaf2n.mpg"), read_pictures(grid / "id2_vcd_swwp2s.mpg")[0]
    change = {
        "rotated": np.rot90,
        "listener left": lambda picture: np.hstack([listener, picture]),
        "listener right": lambda picture: np.hstack([picture, listener]),
        "far away": lambda picture: np.pad(picture, ((400, 392), (1200, 360), (0, 0))),
    }[scene]
    path = write_media(
        tmp_path / "a.mp4", None, list(map(change, pictures)), rotation=-90 * (scene == "rotated")
    )
    rows, expected = SpeakerReader(path).read(SPANS), SpeakerReader(grid / "bbaf2n.mpg").read(SPANS)
    assert abs(rows - expected).mean() < 0.012
    assert np.corrcoef(rows[:, JAW], expected[:, JAW])[0, 1] > 0.9


@pytest.mark.parametrize(("width", "corner"), [(150, (1765, 955)), (110, (600, 20))])
def test_a_small_face_in_a_large_frame(grid, tmp_path, width, corner):
    def inset(picture):
        frame = Image.new("RGB", (1920, 1080), "white")
        frame.paste(Image.fromarray(picture).resize((width, width * 4 // 5)), corner)
        return np.asarray(frame)

    pictures = list(map(inset, read_pictures(grid / "bbaf2n.mpg")[:56:2]))
    assert not find_faces(Image.fromarray(pictures[0]).resize((1280, 720)))
    path = write_media(tmp_path / "a.mp4", pictures=pictures, times=[k / 12.5 for k in range(28)])
    rows, expected = SpeakerReader(path).read(SPANS), SpeakerReader(grid / "bbaf2n.mpg").read(SPANS)
    assert abs(rows - expected).mean() < 0.03


def test_small_faces_are_sought_once_a_second_and_only_serve_words_without_another(tmp_path, monkeypatch):
    def face(value):
        return [Face(0j, 10, 0, np.full(52, value, np.float32))]

    large, searches = iter([face(1)]), []
    monkeypatch.setattr(speaker, "find_faces", lambda image: next(large, []))
    monkeypatch.setattr(speaker, "follow_small_faces", lambda image, earlier: [])
    monkeypatch.setattr(speaker, "search_small_faces", lambda image: searches.append(image) or face(2))
    reader = SpeakerReader(write_media(tmp_path / "a.mp4", pictures=grey_pictures(75)))
    assert reader.read(np.array([[0, 1.5], [1.5, 3]]))[:, 0].tolist() == [1, 2]
    assert len(searches) == 3


def test_words_without_a_face_are_nan(grid, tmp_path):
    pictures = read_pictures(grid / "bbaf2n.mpg")[:10]
    noise = np.random.default_rng(0).integers(0, 256, pictures[0].shape, np.uint8)
    path = write_media(tmp_path / "a.mp4", pictures=pictures + [noise] * 10)
    rows = SpeakerReader(path).read(np.array([[0, 0.3], [0.5, 0.7], [5, 6]]))
    assert np.isnan(rows).mean(1).tolist() == [0, 1, 1]


def test_the_speaker_is_followed_across_a_cut_and_not_swapped_for_a_listener():
    def face(x, opening):
        return Face(complex(x, 0), 100, opening, np.zeros(52))

    pictures = [[face(0, 0.5), face(300, 0.1 * (k % 2))] for k in range(4)]
    pictures += [[face(0, 0.5)]] + [[face(150, 0.1 * (k % 2))] for k in range(2)]
    chosen = {index: face.centre.real for index, face in choose_speaker(pictures).items()}
    assert chosen == {0: 300, 1: 300, 2: 300, 3: 300, 5: 150, 6: 150}


@pytest.fixture
def cache(server, tmp_path, monkeypatch):
    """An empty cache, and a download from the loopback server whose right content is b"model"."""
    monkeypatch.delenv("SPEFE_FACE_MODEL", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(face_model, "MODEL_URL", f"{server.url}/model")
    monkeypatch.setattr(face_model, "MODEL_SHA256", face_model.hashlib.sha256(b"model").hexdigest())
    monkeypatch.setattr(face_model, "cached_assets_path", lambda name: tmp_path)
    monkeypatch.setattr(face_model, "is_offline_mode", lambda: False)
    return tmp_path / "face_landmarker.task"


def test_the_model_is_downloaded_once_and_again_if_damaged(server, cache):
    server.body = b"model"
    assert read_model_file() == read_model_file() == b"model"
    assert len(server.requests) == 1
    cache.write_bytes(b"mod")
    assert read_model_file() == cache.read_bytes() == b"model"


@pytest.mark.parametrize(("body", "cause"), [(b"other", "wrong SHA-256"), (b"", "404")])
def test_a_bad_download_is_not_kept(server, cache, body, cause):
    server.body = body
    with pytest.raises(OSError, match=f"{cause}.*set SPEFE_FACE_MODEL"):
        read_model_file()
    assert not cache.exists()


def test_no_download_when_offline_or_given_a_file(server, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(face_model, "is_offline_mode", lambda: True)
    with pytest.raises(OSError, match="HF_HUB_OFFLINE"):
        read_model_file()
    monkeypatch.setenv("SPEFE_FACE_MODEL", str(tmp_path / "mine"))
    (tmp_path / "mine").write_bytes(b"other")
    with pytest.raises(OSError, match="is not the face model"):
        read_model_file()
    (tmp_path / "mine").write_bytes(b"model")
    assert read_model_file() == b"model"
    assert not server.requests
