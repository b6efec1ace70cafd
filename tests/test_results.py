"""The published figures are those of the committed records, and the records are of today's presets."""

import json
import runpy
from pathlib import Path

import pytest

from spefe_hf import load_sentiment_dataset, sentiment_metrics
from spefe_hf.data import dataset_hash
from spefe_hf.studies.definition import STUDIES
from spefe_hf.training import PRESETS
from spefe_hf.training.settings import read_recipe

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"


def records(pattern):
    runs = [json.loads(path.read_bytes()) for path in sorted(RESULTS.glob(f"{pattern}/seed-*.json"))]
    assert runs
    return runs


def test_the_tables_in_the_docs_come_from_the_records():
    script = runpy.run_path(str(ROOT / "benchmarks" / "result_tables.py"))
    pages = [path.read_text("utf-8") for path in script["PAGES"]]
    assert [script["fill"](page) for page in pages] == pages
    assert all(f"<!-- table: {name} -->" in "".join(pages) for name in script["TABLES"])


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_has_not_changed_since_it_was_measured(preset):
    runs, today = records(f"mosi-{preset}/full"), dict(PRESETS[preset])
    assert [run["seed"] for run in runs] == list(range(3 if preset == "accurate" else 5))
    if "fusion_layer" in today:
        today["fusion_layer"] %= 24 if preset == "accurate" else 12  # a record counts from the bottom
    for run in runs:
        assert {name: read_recipe(run["identity"])[name] for name in today} == today


def test_the_hardened_row_is_base_with_the_built_in_studys_change():
    change = STUDIES["hardening"]["variants"]["hardened"]
    for plain, hardened in zip(records("mosi-base/full"), records("mosi-base/hardened"), strict=True):
        assert hardened["identity"] == plain["identity"] | change


def test_each_record_gives_its_metrics_again_from_the_labels(real_data):
    data = load_sentiment_dataset(real_data / "mosi")
    labels, digest = {name: split["label"][:] for name, split in data.items()}, dataset_hash(data)
    for run in records("mosi-*/*"):
        assert run["data"]["sha256"] == digest
        for split, scores in run["scores"].items():
            assert sentiment_metrics(scores, labels[split]) == pytest.approx(run[split], abs=1e-6)
