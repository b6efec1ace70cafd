"""Datasets on a Hub that runs on the loopback interface."""

import pytest
from data_samples import WRITERS, assert_holds
from huggingface_hub import constants
from loopback_hub import LoopbackHub

from spefe_hf.data import convert_source, load_sentiment_dataset, source_info

CARD = b"""---
configs:
- config_name: films
  data_files:
  - {split: train, path: "films/a-*"}
  - {split: dev, path: [films/b.csv]}
  - {split: unsupervised, path: films/c.csv}
- config_name: books
  data_dir: shelf
- config_name: songs
  data_files: "songs/**/*.csv"
---
"""
TABLES = ["films/a-1.csv", "films/a-2.csv", "films/b.csv", "films/c.csv", "shelf/test.csv", "songs/x/y.csv"]


@pytest.fixture
def hub(use_hub):
    server = LoopbackHub()
    server.requests = []

    class Handler(server.RequestHandlerClass):
        """A dataset's routes are a model's, under another prefix."""

        def do_GET(self):
            server.requests.append(self.path)
            self.path = self.path.replace("/api/datasets/", "/api/models/").removeprefix("/datasets")
            super().do_GET()

        do_HEAD = do_GET

    server.RequestHandlerClass = Handler
    server.repos["someone/reviews"] = {name: f"text,label\n{name},-1\n".encode() for name in TABLES}
    server.repos["someone/reviews"]["README.md"] = CARD
    use_hub(server.url)
    yield server
    server.shutdown()
    server.server_close()


def contents(folder, prefix=""):
    return {prefix + file.name: file.read_bytes() for file in folder.iterdir()}


def texts(source):
    return {name: split["text"][:] for name, split in load_sentiment_dataset(source).items()}


def test_a_config_a_folder_or_a_file_can_be_named(hub, monkeypatch):
    films = {"train": ["films/a-1.csv", "films/a-2.csv"], "validation": ["films/b.csv"]}
    assert texts("someone/reviews:films") == films
    assert not any("songs" in request for request in hub.requests)
    assert texts("someone/reviews:books") == texts("someone/reviews:shelf") == {"test": ["shelf/test.csv"]}
    assert texts("someone/reviews:songs") == {"train": ["songs/x/y.csv"]}
    assert texts("someone/reviews:films/c.csv") == {"train": ["films/c.csv"]}
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert texts("someone/reviews:films") == films


def test_without_a_name_the_default_config_is_taken_or_the_choices_are_listed(hub):
    for source in ("someone/reviews", "someone/reviews:flims"):
        with pytest.raises(ValueError, match="one of films, books, songs"):
            load_sentiment_dataset(source)
    hub.repos["someone/reviews"]["README.md"] = CARD.replace(b"shelf", b"shelf\n  default: true")
    assert texts("someone/reviews") == {"test": ["shelf/test.csv"]}
    with pytest.raises(OSError, match=r"'someone/else' is not a path here.*HTTP 404"):
        load_sentiment_dataset("someone/else")


@pytest.mark.parametrize(
    ("layout", "part"), [("csd", ""), ("misa", ""), ("mmsa-aligned", ""), ("mult", ":mosi.pkl"), ("csv", "")]
)
def test_files_of_any_layout(hub, clips, tmp_path, layout, part):
    (folder := tmp_path / "repo").mkdir()
    if (written := WRITERS[layout](clips, folder)).suffix == ".txt":
        written.rename(written.with_suffix(".csv"))
    hub.repos["someone/talks"] = contents(folder)
    assert_holds(load_sentiment_dataset(f"someone/talks{part}"), clips)


def test_rival_files_are_refused_before_any_is_fetched(hub):
    hub.repos["someone/talks"] = {"Processed/aligned.pkl": b"1", "Processed/unaligned.pkl": b"2"}
    with pytest.raises(ValueError, match=r"several data files \(Processed/aligned\.pkl.*owner/name:FILE"):
        load_sentiment_dataset("someone/talks")
    assert not any("/resolve/" in request for request in hub.requests)


def test_a_converted_dataset_keeps_its_feature_set(hub, clips, tmp_path):
    data = convert_source(WRITERS["csd"](clips, tmp_path / "csd"), tmp_path / "out")
    hub.repos["someone/talks"] = contents(tmp_path / "out", "data/")
    fetched = load_sentiment_dataset("someone/talks")
    assert_holds(fetched, clips)
    assert source_info(fetched)["feature_set"] == source_info(data)["feature_set"]
