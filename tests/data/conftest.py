import time

import datasets
import pytest
from data_samples import make_clips
from huggingface_hub import constants

from spefe_hf.data import load_sentiment_dataset


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Every test converts into a cache of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", folder)
    return folder


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture
def clips():
    return make_clips()


@pytest.fixture
def use_hub(tmp_path, monkeypatch):
    """Points the Hub's client at a server on the loopback interface."""

    def use_hub(endpoint):
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        for switch in ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET"):
            monkeypatch.setattr(constants, switch, True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # the client waits between its retries

    return use_hub


@pytest.fixture
def load(tmp_path):
    """Loads a table with this content."""

    def load(content, **options):
        (tmp_path / "clips.csv").write_bytes(content.encode())
        return load_sentiment_dataset(tmp_path / "clips.csv", **options)

    return load
