import json
import re
import shutil

import numpy as np
import pytest
from datasets import DatasetDict, concatenate_datasets
from tiny import write_backbone

from spefe_hf import SpefeTrainer, load_sentiment_dataset
from spefe_hf.data.splits import split_by_group
from spefe_hf.evaluation import intervals
from spefe_hf.studies import runs as study_runs
from spefe_hf.studies.definition import STUDIES, load_study
from spefe_hf.training.settings import differences
from spefe_hf.training.study import run_study


class Started(Exception):
    """Stands in for a training run where only its start matters."""


@pytest.fixture(scope="module")
def data(demo):
    rows = {"train": range(16), "validation": range(0, 200, 10), "test": range(0, 200, 25)}
    return DatasetDict({split: demo[split].select(chosen) for split, chosen in rows.items()})


@pytest.fixture(scope="module")
def study(data, tiny_backbone):
    def study(name, output, **keywords):
        usual = {"dataset": data, "preset": "base", "backbone": tiny_backbone, "seeds": [0, 1]}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(intervals, "RESAMPLES", 100)
            return run_study(
                name, output_dir=output, **usual | {"num_train_epochs": 1, "bf16": False} | keywords
            )

    return study


@pytest.fixture(scope="module")
def first(study, tmp_path_factory):
    output = tmp_path_factory.mktemp("study")
    return output, study("text-only", output)


@pytest.fixture
def finished(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "study")


@pytest.fixture
def no_training(first, monkeypatch):
    def refuse(**keywords):
        raise Started(keywords)

    monkeypatch.setattr(study_runs, "run_training", refuse)


def record(output, variant, seed=0):
    return json.loads((output / variant / f"seed-{seed}.json").read_text())


def test_the_table_has_the_runs_own_figures_and_no_weights_stay(first, tiny_backbone):
    output, table = first
    full, text = (
        [record(output, name, seed)["validation"]["mae"] for seed in (0, 1)] for name in ("full", "text-only")
    )
    assert full[0] != full[1]
    assert f"| full | {np.mean(full):.3f} ± {np.std(full, ddof=1):.3f} |" in table
    assert re.search(rf"\| text-only \| \**{re.escape(f'{np.mean(text) - np.mean(full):+.3f}')} \[", table)
    assert "on demo (synthetic)" in table
    assert "the preset base on tiny-bert with bf16=False, num_train_epochs=1, and reads" in table
    assert "Videos or speakers: 10." in table
    assert "## Test" not in table
    assert (output / "text-only.md").read_text(encoding="utf-8").endswith(table)

    kept = sorted(path.name for path in (output / "full").iterdir() if path.suffix != ".lock")
    assert kept == ["seed-0.csv", "seed-0.json", "seed-1.csv", "seed-1.json"]
    assert record(output, "text-only")["settings"]["audio_dim"] is None
    assert "test" not in record(output, "full")
    assert tiny_backbone not in (output / "full" / "seed-0.json").read_text()


@pytest.mark.usefixtures("no_training")
def test_the_records_alone_give_the_table_again_and_serve_other_studies(study, first, finished):
    for path in [*finished.glob("*/*.csv"), finished / "text-only.md"]:
        path.unlink()
    assert study("text-only", finished, disable_tqdm=True) == first[1]
    assert "Each variant less text-only" in study("text-only", finished, control="text-only")
    assert "±" not in study("main", finished, seeds=[1], per_device_train_batch_size=16)


@pytest.mark.usefixtures("no_training")
def test_a_run_with_other_settings_data_or_weights_is_neither_reused_nor_lost(
    study, data, finished, tmp_path
):
    changes = {
        "learning_rate": {"learning_rate": 1e-3},
        "data": {"dataset": DatasetDict(data | {"train": data["train"].select(range(15))})},
        "backbone": {"backbone": write_backbone(tmp_path / "tiny-bert", intermediate_size=40)},
    }
    for name, change in changes.items():
        with pytest.raises(FileExistsError, match=f"differs in {name}\\."):
            study("main", finished, **change)
    before = record(finished, "full")
    with pytest.raises(Started):
        study("main", finished, learning_rate=1e-3, overwrite_output_dir=True)
    assert record(finished, "full") == before
    (finished / "full" / "seed-1.json").write_text("{")
    with pytest.raises(FileExistsError, match=r"seed-1\.json is damaged"):
        study("main", finished)


def test_a_setting_that_an_old_record_lacks_had_its_default():
    assert differences({}, {"frozen_layers": 0, "alpha": 0.1}) == ["alpha"]


def test_the_test_split_is_scored_on_request_and_only_then_shown(study, finished):
    before = record(finished, "full")
    assert "## Test" in study("main", finished, seeds=[0], do_predict=True)
    assert len(record(finished, "full")["scores"]["test"]) == 8
    assert record(finished, "full")["scores"]["validation"] == before["scores"]["validation"]
    assert "## Test" not in study("main", finished, seeds=[0])


def test_missing_input_is_scored_on_request_and_only_then_shown(study, tmp_path, monkeypatch):
    options = {"seeds": [0], "num_train_epochs": 2}
    study("main", tmp_path, **options)
    table = study("hardening", tmp_path, **options, missing_input=True)
    for name in ("full", "hardened"):
        run = record(tmp_path, name)
        missing = run["missing_input"]["validation"]
        assert len(missing["mae_by_rate"]) == 10
        assert missing["mae_by_rate"][0] == pytest.approx(run["validation"]["mae"], abs=0.01)
        assert missing["mae"] == pytest.approx(np.mean(missing["mae_by_rate"]))
        assert f"| {name} | {missing['mae']:.3f} |" in table.split("Missing input")[1]
        assert "test" not in run["missing_input"]
    monkeypatch.delattr(study_runs, "run_training")
    assert study("hardening", tmp_path, **options, missing_input=True) == table
    assert "Missing input" not in study("hardening", tmp_path, **options)


@pytest.mark.parametrize(
    ("held", "asked"), [("do_predict", "missing_input"), ("missing_input", "do_predict")]
)
def test_training_again_for_more_scores_loses_none(study, tmp_path, held, asked):
    study("main", tmp_path, seeds=[0], **{held: True})
    before = record(tmp_path, "full")
    for overwrite in (False, True):
        with pytest.raises(FileExistsError, match=f"for --{asked}, and would lose its scores from --{held}"):
            study("main", tmp_path, seeds=[0], overwrite_output_dir=overwrite, **{asked: True})
    assert record(tmp_path, "full") == before
    study("main", tmp_path, seeds=[0], **{held: True, asked: True})
    after = record(tmp_path, "full")
    assert set(after["scores"]) == set(after["missing_input"]) == {"validation", "test"}


def test_a_stopped_run_resumes_and_is_never_trained_twice(study, tmp_path, monkeypatch):
    steps, step = [], SpefeTrainer.training_step

    def counted(*args, **kwargs):
        steps.append(None)
        if len(steps) == 2:
            raise KeyboardInterrupt
        return step(*args, **kwargs)

    def full_disk(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(SpefeTrainer, "training_step", counted)
    options = {"seeds": [0], "num_train_epochs": 2}
    with pytest.raises(KeyboardInterrupt):
        study("main", tmp_path, **options)
    with pytest.raises(FileExistsError, match="unfinished run with other settings"):
        study("main", tmp_path, **options, alpha=0.5)
    with monkeypatch.context() as patch:
        patch.setattr(study_runs, "write_json", full_disk)
        with pytest.raises(OSError, match="No space"):
            study("main", tmp_path, **options)
    assert "| full |" in study("main", tmp_path, **options)
    assert len(steps) == 3  # one for each epoch, and the one that was stopped
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.usefixtures("no_training")
def test_a_study_without_a_possible_effect_is_refused(study, data, tmp_path):
    words = data.remove_columns(["audio", "video"])
    headless = write_backbone(tmp_path / "headless", head=False)
    for name, keywords, reason in [
        ("stream-losses", {}, "neither has any stream losses"),
        ("stream-losses", {"dataset": words, "preset": "paper", "backbone": headless}, "any stream losses"),
        ("modalities", {"dataset": words}, "there is no audio to remove"),
        ("position", {"dataset": words}, "neither has audio or video"),
        ("position", {"alpha": 0}, "their settings are the same"),
        ({"grid": {"swap_probability": [0.1, 0.2]}}, {}, "neither reads swap_probability"),
    ]:
        with pytest.raises(ValueError, match=f"nothing to compare.*{reason}"):
            study(name, tmp_path / "out", **keywords)
    assert not (tmp_path / "out").exists()
    with pytest.raises(Started):  # BERT's masked-token loss is there even without features
        study("stream-losses", tmp_path / "out", dataset=words, preset="paper")


def test_variants_without_an_effect_are_left_out_with_the_reason(study, finished):
    variants = {
        "full": {},
        "text-only": {"audio_dim": None, "video_dim": None},
        "lossless": {"fusion_loss_weight": 0},
        "longer": {"max_text_length": 200},
    }
    table, left_out = study({"variants": variants}, finished, seeds=[0]).split("## Left out")
    assert not re.search("lossless|longer", table)
    assert "With one seed" in table
    assert "**" not in table
    assert "lossless cannot differ from full: neither has any stream losses." in left_out
    assert "longer gave exactly the scores of full" in left_out
    assert not (finished / "lossless").exists()


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("main", {"seed": 1}, "--seeds"),
        ("main", {"push_to_hub": True}, "keeps no weights"),
        ("main", {"seeds": [1, 1]}, "different whole numbers"),
        ("alpha", {"alpha": 0.5}, "would do nothing"),
        ("fusion", {"control": "ful"}, "Did you mean 'full'"),
        ("postion", {}, "Did you mean 'position'"),
        ({"variants": {"a": {}, "b": {"alfa": 0.1}}}, {}, "Variant b: .*'alpha'"),
        ({"variants": {"a": {}, "b": {"dataset": "mosi"}}}, {}, "all must share"),
        ({"settings": {"do_predict": True}, "variants": {"a": {}}}, {}, "Give it as a flag"),
        ({"grid": {"alpha": [0.5, 1.5]}}, {}, r"alpha must be in \[0, 1\)"),
        ({"grid": {"weight_decay": ["0.1"]}}, {}, "must be a number"),
    ],
)
def test_mistakes_are_named_before_anything_trains(study, tmp_path, name, keywords, message):
    with pytest.raises(ValueError, match=message):
        study(name, tmp_path, **keywords)


def test_a_users_own_page_is_not_replaced_by_the_table(study, tmp_path):
    (tmp_path / "main.md").write_text("my notes")
    with pytest.raises(FileExistsError, match="not a study's table"):
        study("main", tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_crosses_its_variants_with_its_grid(tmp_path, encoding):
    content = {"variants": {"l1": {"task_loss": "l1"}}, "grid": {"backbone": ["a/b", "a/c"]}, "seeds": [3, 2]}
    (tmp_path / "mine.json").write_text(json.dumps(content), encoding=encoding)
    study = load_study(tmp_path / "mine.json")
    assert (study.name, study.control, study.seeds) == ("mine", "l1,backbone=b", [2, 3])
    assert study.variants["l1,backbone=c"] == {"task_loss": "l1", "backbone": "a/c"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ("[]", "must be a JSON object"),
        ("{}", "nothing to run"),
        ('{"variant": {}}', "Did you mean 'variants'"),
        ('{"variants": {"a": {}, "a": {}}}', "given twice"),
        ('{"variants": {"a": {}, "A": {}}}', "share the folder"),
        ('{"variants": {"with/without": {}}}', "cannot name"),
        ('{"grid": {"alpha": 0.1}}', "must be a list"),
        ('{"variants": {"a": {"alpha": 0}}, "grid": {"alpha": [0.1]}}', "Keep one"),
        ('{"variants": {"a": {}}, "seeds": 5}', "must be a list"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, message):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(ValueError, match=rf"mine\.json.*{message}"):
        load_study(tmp_path / "mine.json")


def test_a_variants_name_means_the_same_in_every_built_in_study():
    seen = {}
    for name in STUDIES:
        for variant, settings in load_study(name).variants.items():
            assert seen.setdefault(variant, settings) == settings
    assert [own["alpha"] for own in load_study("alpha").variants.values()] == [n / 10 for n in range(10)]


def test_training_clips_are_left_out_of_new_and_of_stored_records(study, data, tmp_path):
    leaky = concatenate_datasets([data["train"].select([0, 1]), data["validation"]])
    options = {"dataset": DatasetDict(data | {"validation": leaky}), "seeds": [0]}
    table = study("main", tmp_path, **options)
    run = record(tmp_path, "full")
    assert "Clips: 20. Videos or speakers: 10. Training clips left out: 2." in table
    assert f"| full | {run['validation']['mae']:.3f} |" in table
    assert run["scores"]["validation"][:2] == [None, None]
    run["scores"]["validation"][:2] = leaky["label"][:2]  # a record that scored them, and perfectly
    (tmp_path / "full/seed-0.json").write_text(json.dumps(run))
    assert study("main", tmp_path, **options) == table


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize("name", ["seed-0.json", "seed-0.csv"])
def test_a_users_file_is_not_taken_for_a_record(study, tmp_path, name):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / name).write_text('{"mine": 1}')
    with pytest.raises(FileExistsError, match="is not a study's"):
        study("main", tmp_path, overwrite_output_dir=True)


def test_a_stored_share_of_frozen_layers_matches_frozen_share():
    assert differences({"frozen_layers": 0.33}, {"frozen_share": 0.33}) == []
    assert differences({"frozen_layers": 1.0}, {"frozen_share": 1.0}) == ["frozen_layers", "frozen_share"]


def test_records_of_a_table_that_was_split_by_groups_alone_still_count(study, tmp_path):
    table = tmp_path / "own.csv"
    table.write_text("text,label\n" + "".join(f"good {n},{n % 5 - 2}\n" for n in range(40)))
    stored = split_by_group(load_sentiment_dataset(table, require_labels=False)["test"])
    study("main", tmp_path, dataset=stored, seeds=[0])
    before = record(tmp_path, "full")
    assert "Seeds: 0, 1." in study("main", tmp_path, dataset=table)
    assert record(tmp_path, "full") == before
    assert record(tmp_path, "full", 1)["data"] == before["data"]
