"""Downloads, against a Hub that runs on the loopback interface."""

import dataclasses
import hashlib
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from data_samples import assert_holds, mmsa_aligned

from spefe_hf.data import download, load_sentiment_dataset, source_info

COMMIT = download.MIRRORS["mosi"].revision


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        body = hub.files[path.split("/resolve/")[1].split("/", 1)[1]] if hub.status == 200 else b"{}"
        self.send_response(hub.status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        if hub.status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if hub.half else body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(clips, monkeypatch, use_hub):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    content = pickle.dumps(mmsa_aligned(clips))
    server.files, server.status, server.half, server.requests = {download.FILENAME: content}, 200, False, []
    for name, mirror in download.MIRRORS.items():
        published = dataclasses.replace(mirror, sha256=hashlib.sha256(content).hexdigest())
        monkeypatch.setitem(download.MIRRORS, name, published)

    use_hub(f"http://127.0.0.1:{server.server_port}")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("name", "words"), [("MOSI", ["367 MB", "Zadeh et al., 2016"]), ("Mosei", ["4,683 MB"])]
)
def test_a_benchmark_is_fetched_once(hub, clips, caplog, name, words):
    assert_holds(load_sentiment_dataset(name), clips)
    assert all(word in caplog.text for word in [*words, "unofficial"])
    assert f"/datasets/tamb2203579/CMU-{name.upper()}/resolve/" in hub.requests[0]
    hub.requests.clear()
    assert_holds(load_sentiment_dataset(name.lower()), clips)
    assert not hub.requests


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 404}, r"HTTP 404 \(not found\)"),
        ({"status": 503}, "HTTP 503"),
        ({"half": True}, "the transfer was cut short"),
        ({"files": {download.FILENAME: b"\x80 other bytes"}}, "SHA-256.*deleted unopened"),
    ],
)
def test_a_failed_download_gives_its_cause_and_leaves_nothing(
    hub, clips, tmp_path, cache_folder, fault, cause
):
    healthy = {name: getattr(hub, name) for name in fault}
    vars(hub).update(fault)
    with pytest.raises(OSError, match=f"{cause}.*thuiar/MMSA and give its path"):
        load_sentiment_dataset("mosi")
    assert not [*tmp_path.rglob("blobs/*"), *tmp_path.rglob("*.pkl"), *cache_folder.rglob("*.arrow")]
    vars(hub).update(healthy)
    assert_holds(load_sentiment_dataset("mosi"), clips)


def test_the_verified_download_takes_the_benchmarks_name(hub):
    assert source_info(load_sentiment_dataset("mosi"))["name"] == "mosi"
