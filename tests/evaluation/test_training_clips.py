import csv
import json
import shutil

import numpy as np
import pytest
from datasets import Dataset, DatasetDict
from tiny import WORDS, build_model, random_clips
from transformers import AutoModel

from spefe_command import main
from spefe_hf import SpefeTrainer, SpefeTrainingArguments, load_sentiment_dataset, run_training
from spefe_hf.data import dataset_hash
from spefe_hf.data.splits import seeded_split, standard_folds
from spefe_hf.evaluation.training_clips import TrainingClips

ROWS = [{"text": f"the film was {word}", "label": index % 5 - 2} for index, word in enumerate(WORDS[:30])]
NEW = [{"text": f"i didnt like {word}", "label": index % 5 - 2} for index, word in enumerate(WORDS[:10])]


def table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture(scope="module")
def trained(tiny_backbone, tmp_path_factory):
    """A model of ROWS, and its number of training clips."""
    folder = tmp_path_factory.mktemp("trained")
    source = table(folder / "rows.csv", ROWS)
    results = run_training(source, "fast", folder / "run", backbone=tiny_backbone, max_steps=1)
    return folder / "run", results["data"]["clips"]["train"]


@pytest.fixture
def evaluate(capsys, tmp_path):
    def evaluate(model, rows, *flags):
        capsys.readouterr()
        status = main(["evaluate", str(model), str(table(tmp_path / "given.csv", rows)), *map(str, flags)])
        output = capsys.readouterr()
        return (json.loads(output.out) if status == 0 else {}) | {"log": output.err}

    return evaluate


def counts(row):
    return row["clips"], row["training_clips_left_out"], row["training_clips_scored"]


@pytest.mark.parametrize("seed", range(5))
def test_a_clip_is_known_restyled_rounded_or_without_features_and_not_with_other_sound(seed):
    clips = [clip | {"text": "Don't stop, café!"} for clip in random_clips(seed, 60)]
    clips = [
        c for c in clips if all(c[m] is not None and np.isfinite(c[m]).any() for m in ("audio", "video"))
    ]
    known = TrainingClips.from_bytes(TrainingClips().add(clips[::2]).to_bytes(), "memory")
    for edit in (
        lambda clip: {"text": "DONT  STOP CAFE\u0301", "id": "new", "group": "new", "label": 0},
        lambda clip: {"audio": clip["audio"].round(4).tolist()},
        lambda clip: {"audio": None},
    ):
        assert known.find([clip | edit(clip) for clip in clips]).tolist() == [
            i % 2 == 0 for i in range(len(clips))
        ]
    assert known.find([{"text": "don\u2019t stop café"}, {"text": "do stop café"}]).tolist() == [True, False]


def test_the_same_word_in_another_benchmark_video_is_another_clip():
    first, second = list(standard_folds("mosi"))[:2]
    known = TrainingClips().add([{"text": "UM", "group": first}])
    assert known.find([{"text": "um", "group": g} for g in (first, second, "mine")]).tolist() == [1, 0, 1]


@pytest.mark.parametrize("source", ["mosi", "formats/mmsa/label.csv", "mosei/label.csv"])
def test_the_benchmarks_keep_every_held_out_clip(real_data, source):
    data = load_sentiment_dataset(real_data / source)
    known = TrainingClips().add(data["train"])
    assert {name: known.find(split).mean() for name, split in data.items()} == {n: n == "train" for n in data}
    assert len(known.to_bytes()) < 45 * len(data["train"])


def test_evaluate_leaves_out_and_counts_the_training_clips_of_an_edited_table(trained, evaluate, tmp_path):
    model, count = trained
    edited = [
        {"id": f"x{i}", "text": row["text"].upper() + "!", "label": -row["label"]}
        for i, row in enumerate(ROWS[::-1] + NEW)
    ]
    assert counts(evaluate(model, edited, "--report", tmp_path / "page.html")) == (40 - count, count, 0)
    assert f"Training clips left out: {count}." in (tmp_path / "page.html").read_text("utf-8")
    assert counts(evaluate(model, NEW)) == (10, 0, 0)
    assert counts(evaluate(model, ROWS, "--split", "train")) == (count, 0, count)
    seen = load_sentiment_dataset(model.parent / "rows.csv")["train"].select_columns(["text", "label"])
    assert f"trained on all {count} clips" in evaluate(model, seen.to_list())["log"]


def test_fine_tuning_and_saving_keep_the_earlier_clips(trained, evaluate, tmp_path):
    source = table(tmp_path / "new.csv", NEW)
    results = run_training(source, "fast", tmp_path / "tuned", from_checkpoint=trained[0], max_steps=1)
    AutoModel.from_pretrained(tmp_path / "tuned").save_pretrained(tmp_path / "tuned")
    count = trained[1] + results["data"]["clips"]["train"]
    assert counts(evaluate(tmp_path / "tuned", NEW + ROWS)) == (40 - count, count, 0)


def test_a_checkpoint_with_only_the_datas_hash_knows_that_data_and_admits_the_rest(
    trained, evaluate, tmp_path
):
    model = shutil.copytree(trained[0], tmp_path / "model")
    whole = load_sentiment_dataset(trained[0].parent / "rows.csv", require_labels=False)["test"]
    assigned = seeded_split(whole["group"][:])
    data = {
        name: whole.filter(lambda row, name=name: assigned[row["group"]] == name)
        for name in set(assigned.values())
    }
    config = json.loads((model / "config.json").read_text()) | {"data_sha256": dataset_hash(data)}
    (model / "config.json").write_text(json.dumps(config))
    (model / "training_clips.json").unlink()
    assert counts(evaluate(model, ROWS)) == (3, 0, 0)
    assert counts(evaluate(model, ROWS, "--split", "all")) == (6, 24, 0)
    edited = evaluate(model, ROWS[1:])
    assert counts(edited) == (29, None, None)
    assert "no full record of its training clips" in edited["log"]

    (model / "training_clips.json").write_text("{}")
    assert f"training_clips.json in {model} is damaged" in evaluate(model, ROWS)["log"]


def test_equal_texts_in_named_splits_do_not_flatter_a_run(tiny_backbone, tmp_path):
    splits = {"train": ROWS, "validation": ROWS[:3] + NEW, "test": ROWS[:5]}
    data = DatasetDict({name: Dataset.from_list(rows) for name, rows in splits.items()})
    results = run_training(
        data, "fast", tmp_path, backbone=tiny_backbone, max_steps=1, do_predict=True, bf16=False
    )
    assert results["data"]["training_clips_left_out"] == {"validation": 3, "test": 5}
    assert (tmp_path / "predictions.csv").read_text().count("\nvalidation,") == 10
    assert results["history"][0]["mae"] == pytest.approx(results["validation"]["mae"], abs=1e-4)
    assert set(results["test"].values()) == {None}


@pytest.mark.parametrize("kind", [Dataset.from_list, list])
def test_the_trainer_remembers_and_leaves_out(tiny_backbone, processor, evaluate, tmp_path, kind):
    args = SpefeTrainingArguments(str(tmp_path / "run"), max_steps=1, bf16=False)
    splits = {"train_dataset": kind(ROWS), "eval_dataset": kind(ROWS[:4] + NEW)}
    trainer = SpefeTrainer(build_model(tiny_backbone), args, processing_class=processor, **splits)
    trainer.train()
    trainer.save_model()
    row = evaluate(tmp_path / "run", ROWS + NEW)
    assert counts(row) == (10, 30, 0)
    assert trainer.evaluate()["eval_mae"] == pytest.approx(row["mae"], abs=1e-4)
    assert row["modalities"] == ["text"]
    assert "has no audio or video" in row["log"]


def test_labels_on_another_scale_are_refused_and_those_of_one_class_give_no_accuracy(trained, evaluate):
    rows = [row | {"label": index % 2} for index, row in enumerate(NEW)]
    assert "none of them would be negative" in evaluate(trained[0], rows)["log"]
    assert "but the model's is" in evaluate(trained[0], rows, "--label_range", 0, 1)["log"]
    row = evaluate(trained[0], rows, "--label_range", -3, 3)
    assert (row["clips"], row["acc2_non0"], row["f1_has0"]) == (10, None, None)
