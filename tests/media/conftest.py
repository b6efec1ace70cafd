import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("av", reason="needs the media extra")
pytest.importorskip("ai_edge_litert", reason="needs the media extra")

from media_files import grey_pictures, hear, say, write_media
from tiny import build_model

from spefe_hf import SpefeProcessor
from spefe_hf.media import AUDIO_WIDTH, FEATURE_SET, VIDEO_WIDTH, recognition, speaker


@pytest.fixture
def coded_speech(monkeypatch):
    """No model runs: the sound that `say` makes is heard exactly, and no picture shows a face."""
    monkeypatch.setattr(recognition, "score_letters", hear)
    monkeypatch.setattr(recognition, "identify", lambda samples: recognition.Identity("English", 1, 0))
    monkeypatch.setattr(speaker, "find_faces", lambda image: [])


@pytest.fixture
def face_model_file(real_data, monkeypatch):
    path = real_data / "face" / "face_landmarker.task"
    monkeypatch.setenv("SPEFE_FACE_MODEL", str(path))
    return path


@pytest.fixture
def grid(real_data, face_model_file):
    return real_data / "clips" / "grid"


@pytest.fixture
def server():
    """A loopback server that answers with its `body` and records its `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests.append(self.path)
            self.send_response(200 if httpd.body else 404)
            self.end_headers()
            self.wfile.write(httpd.body)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.body, httpd.requests, httpd.url = b"", [], f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture(scope="session")
def media_model(tiny_backbone, tmp_path_factory):
    """Saves an untrained model of our features' widths that claims `feature_set`, and gives its folder."""

    def save(feature_set=FEATURE_SET, **settings):
        rng = np.random.default_rng(0)
        clip = {"audio": 20 * rng.normal(size=(9, AUDIO_WIDTH)), "video": rng.random((9, VIDEO_WIDTH))}
        processor = SpefeProcessor.from_backbone(tiny_backbone, [{"text": "i loved it"} | clip])
        processor.feature_set = feature_set
        folder = tmp_path_factory.mktemp("media-model")
        widths = {"audio_dim": AUDIO_WIDTH, "video_dim": VIDEO_WIDTH}
        build_model(tiny_backbone, **widths | settings).save_pretrained(folder)
        processor.save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def coded_face(coded_speech, monkeypatch):
    """Every picture shows one face."""
    face = SimpleNamespace(centre=0j, size=1, mouth_opening=0, blendshapes=np.linspace(0, 1, VIDEO_WIDTH))
    monkeypatch.setattr(speaker, "find_faces", lambda image: [face])


@pytest.fixture
def review(coded_face, tmp_path, monkeypatch):
    """A video of two sentences, which Whisper writes down rightly."""
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: "I loved it. It was very dull.")
    sound, _ = say("i loved it _ it was very dull")
    return write_media(tmp_path / "ma vidéo.mkv", sound, grey_pictures(80))
