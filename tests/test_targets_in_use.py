"""Scales, classes and several targets, from a table to the metrics, the report, the card and a study."""

import csv
import io
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tiny import WORDS, build_model
from transformers import AutoModel

from spefe_command import main
from spefe_hf import SpefePipeline, Target, run_training
from spefe_hf.data import EMOTIONS
from spefe_hf.evaluation import intervals
from spefe_hf.evaluation.robustness import measure_robustness
from spefe_hf.evaluation.scoring import score_split
from spefe_hf.figures_spefe import is_predictions, model_digest
from spefe_hf.studies import run_study
from spefe_hf.training import parse_flags

MOODS = ("<b>calm</b>", "cross, very", "glad")
QUICK = {"preset": "fast", "num_train_epochs": 1, "bf16": False}


def write_table(path, moods=MOODS, seed=0):
    """Synthetic. Every second clip has no mood."""
    rng = np.random.default_rng(seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "polarity", "Mood", "temper", *EMOTIONS])
        for row in range(100):
            mood, stars = moods[row % len(moods)], row % 5 + 1
            labels = [stars, stars - 3, mood if row % 2 else "", mood, *rng.integers(3, size=6)]
            writer.writerow([" ".join(rng.choice(WORDS, 6)), *labels])
    return path


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 20)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("table") / "reviews.csv")


@pytest.fixture(scope="module")
def train(table, tiny_backbone, tmp_path_factory):
    def train(flags, **settings):
        output = tmp_path_factory.mktemp("run")
        start = {} if "from_checkpoint" in settings else {"backbone": tiny_backbone}
        settings = QUICK | start | parse_flags(flags.split()) | settings
        return output, run_training(table, output_dir=output, **settings)

    return train


@pytest.fixture(scope="module")
def stars(train):
    return train("--label_range 1 5")


@pytest.fixture(scope="module")
def classes(train):
    return train("--column label=temper")


@pytest.fixture
def spefe(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status, capsys.readouterr().err
        return capsys.readouterr()[status]

    return run


def predictions(folder):
    assert is_predictions(folder / "predictions.csv")
    return list(csv.DictReader(io.StringIO((folder / "predictions.csv").read_text())))


def test_a_model_of_stars_knows_its_scale_and_its_table(stars, table, spefe, tmp_path):
    folder, results = stars
    found = json.loads(spefe("evaluate", folder, table, "--report", tmp_path / "report.html"))
    assert found["split"] == "validation"
    assert {key: found[key] for key in results["validation"]} == pytest.approx(results["validation"])
    assert "acc7" not in found
    assert "leaves out clips labelled 3" in (tmp_path / "report.html").read_text()
    assert "scores sentiment from 1 to 5" in (folder / "README.md").read_text()
    assert list(predictions(folder)[0]) == ["split", "id", "label", "score"]
    assert "outside 1 to 5" in spefe("evaluate", folder, table, "--column", "label=polarity", status=1)


def test_words_train_as_classes(classes, table, spefe, tmp_path):
    folder, results = classes
    rows = predictions(folder)
    assert list(rows[0]) == ["split", "id", "label", "prediction", *(f"score_{name}" for name in MOODS)]
    assert sum(float(rows[0][f"score_{name}"]) for name in MOODS) == pytest.approx(1)
    assert results["validation"]["accuracy"] == pytest.approx(
        np.mean([r["label"] == r["prediction"] for r in rows])
    )
    assert results["history"] == [{"epoch": 1, "f1_macro": pytest.approx(results["validation"]["f1_macro"])}]
    card = (folder / "README.md").read_text()
    assert "picks one of 3 classes" in card
    assert "-3 to" not in card
    spefe("evaluate", folder, table, "--column", "label=temper", "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Balanced accuracy" in page
    assert "&lt;b&gt;calm" in page
    assert not any(text in page for text in ("<b>", "MAE", "non0"))
    (row,) = csv.DictReader(io.StringIO(spefe("predict", folder, "--text", "good", "--format", "csv")))
    assert json.loads(row["scores"])[row["label"]] == float(row["score"])


def test_other_data_may_have_fewer_classes_but_no_more(classes, spefe, tmp_path):
    flags = ["evaluate", classes[0], tmp_path / "new.csv", "--column", "label=temper"]
    for moods in (["GLAD"], ["Glad", " Cross,  Very"]):
        write_table(tmp_path / "new.csv", moods, seed=1)
        assert json.loads(spefe(*flags))["clips"] == 100
    write_table(tmp_path / "new.csv", ["glad", "bored"], seed=1)
    assert "new.csv: the model has no class 'bored'" in spefe(*flags, status=1)


def test_several_targets_train_in_one_model(train, table, spefe, tmp_path):
    folder, results = train("--column label=polarity,Mood --targets label Mood emotions")
    metrics, rows = results["validation"], predictions(folder)
    having = [row["label/mood"] == row["prediction/mood"] for row in rows if row["label/mood"]]
    assert 0 < len(having) < len(rows)
    assert metrics["mood/accuracy"] == pytest.approx(np.mean(having))
    assert {"acc7", "emotions/f1_happy"} < metrics.keys()
    assert "it also picks one of 3 classes" in (folder / "README.md").read_text()
    flags = ["--column", "label=polarity", "--report", tmp_path / "report.html"]
    assert json.loads(spefe("evaluate", folder, table, *flags))["mood/accuracy"] is None
    assert "emotions: F1 (happy)" in (tmp_path / "report.html").read_text()
    _, again = train("--column label=polarity,Mood", from_checkpoint=folder)
    assert again["settings"]["targets"] == results["settings"]["targets"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--label_range 1 5 --targets emotion", "Did you mean 'emotions'"),
        ("--column label=temper --num_labels 2", "num_labels is 2, but the data's label needs 3"),
    ],
)
def test_targets_that_the_data_lacks_are_refused(train, flags, message):
    with pytest.raises(ValueError, match=message):
        train(flags)


def test_fine_tuning_onto_other_targets_starts_the_score_layer_anew(train, stars, classes):
    for (start, _), flags, kept in [
        (stars, "--label_range 1 5", True),
        (stars, "--column label=polarity", False),
        (classes, "--column label=polarity", False),
    ]:
        tuned, results = train(flags, from_checkpoint=start, learning_rate=0, head_learning_rate=0)
        before, after = (load_file(folder / "model.safetensors") for folder in (start, tuned))
        assert ("targets" in results["settings"]) == kept
        assert torch.equal(before["score.weight"], after["score.weight"]) == kept
        assert all(torch.equal(before[name], after[name]) for name in before if not name.startswith("score"))


def test_figures_do_not_outlive_a_change_of_scale(stars, tmp_path):
    AutoModel.from_pretrained(stars[0]).save_pretrained(tmp_path)
    assert model_digest(tmp_path) == model_digest(stars[0])
    AutoModel.from_pretrained(stars[0], targets=[Target(low=0, high=9)]).save_pretrained(tmp_path)
    assert model_digest(tmp_path) != model_digest(stars[0])


def test_robustness_follows_a_class_models_accuracy(tiny_backbone, processor, small_demo):
    model = build_model(tiny_backbone, targets=[Target("mood", "classes", ("Calm", "Cross"))])
    split = small_demo["validation"].add_column("mood", ["calm", "CROSS", "cross"] * 7)
    pipe = SpefePipeline(model, processor=processor)
    rows = measure_robustness(pipe, split, missing_only=True)
    assert rows[0]["accuracy"] == score_split(pipe, split, "validation").metrics["accuracy"]
    changes = [row["accuracy"] - rows[0]["accuracy"] for row in rows]
    assert any(changes)
    assert [row["accuracy_change"] for row in rows] == pytest.approx(changes)


def test_a_study_of_classes(table, tiny_backbone, tmp_path):
    options = QUICK | {"dataset": table, "backbone": tiny_backbone, "columns": {"label": "temper,Mood"}}
    options |= {"seeds": [0], "output_dir": tmp_path, "missing_input": True}
    text = run_study({"grid": {"head_learning_rate": [0, 0.1]}}, **options)
    assert text.count("| Accuracy | Balanced accuracy | F1 (macro) | F1 (weighted) | mood: Accuracy |") == 3
    record = json.loads((tmp_path / "head_learning_rate=0.1" / "seed-0.json").read_text())
    assert f"=0.1 | {100 * record['validation']['accuracy']:.1f} |" in text
    with pytest.raises(FileExistsError, match="differs in num_labels, targets"):
        run_study({"grid": {"head_learning_rate": [0, 0.1]}}, **options, targets=["mood"])
