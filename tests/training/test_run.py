import csv
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset, DatasetDict
from safetensors.torch import load_file
from transformers import AutoModel, AutoProcessor

from spefe_hf import SpefeTrainer, run_training, sentiment_metrics
from spefe_hf.training import PRESETS, folder, parse_flags
from spefe_hf.training.checkpoints import last_checkpoint
from spefe_hf.training.run import scoring_alone


@pytest.fixture
def run(tiny_backbone, small_demo):
    def run(output, dataset=small_demo, preset="paper", **settings):
        start = {} if "from_checkpoint" in settings else {"backbone": tiny_backbone}
        return run_training(
            dataset, preset, output, **start | {"num_train_epochs": 2, "bf16": False} | settings
        )

    return run


def same_model(first, second):
    torch.testing.assert_close(
        *(load_file(path / "model.safetensors") for path in (first, second)), atol=0, rtol=0
    )
    assert (first / "predictions.csv").read_text() == (second / "predictions.csv").read_text()


@pytest.mark.parametrize("preset", PRESETS)
def test_the_folder_loads_and_reproduces_its_predictions(run, small_demo, tmp_path, preset):
    results = run(tmp_path, preset=preset, max_text_length=7, bf16=True, use_cpu=True)
    with (tmp_path / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    split = small_demo["validation"][:]
    inputs = AutoProcessor.from_pretrained(tmp_path)(split["text"], split["audio"], split["video"])
    scores = AutoModel.from_pretrained(tmp_path)(**inputs).logits[:, 0].detach()

    assert list(rows[0]) == ["split", "id", "label", "score"]
    assert [(row["split"], row["id"]) for row in rows] == [("validation", name) for name in split["id"]]
    np.testing.assert_allclose([float(row["score"]) for row in rows], scores, atol=1e-5)
    assert json.loads((tmp_path / "results.json").read_text()) | {"output_dir": str(tmp_path)} == results
    assert results["validation"]["mae"] == pytest.approx(sentiment_metrics(scores, split["label"])["mae"])
    assert results["data"]["synthetic"]
    assert "test" not in results
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".py", ".md", ".csv", ".safetensors"}


def test_the_test_split_is_scored_on_request(run, tmp_path):
    assert run(tmp_path, do_predict=True)["test"]["mae"] > 0
    assert (tmp_path / "predictions.csv").read_text().count("\ntest,") == 10


def test_the_paper_preset_warms_up_over_the_whole_run(run, tmp_path, monkeypatch):
    rates, log = [], SpefeTrainer.log
    monkeypatch.setattr(
        SpefeTrainer,
        "log",
        lambda self, logs, *a: rates.append(logs.get("learning_rate")) or log(self, logs, *a),
    )
    run(tmp_path, logging_strategy="steps", logging_steps=1)
    assert [rate for rate in rates if rate is not None] == pytest.approx(
        [5e-4 * step / 6 for step in range(6)]
    )


def test_nothing_is_overwritten_unasked(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    first = run(tmp_path)
    with pytest.raises(FileExistsError, match="finished run"):
        run(tmp_path)
    with pytest.raises(ValueError, match="alpha"):
        run(tmp_path, overwrite_output_dir=True, alpha=2)
    assert json.loads((tmp_path / "results.json").read_text())["validation"] == first["validation"]
    assert run(tmp_path, overwrite_output_dir=True, seed=1)["validation"] != first["validation"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


class Killed(BaseException):
    pass


def kill_at(monkeypatch, owner, name, call):
    original, calls = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        calls.append(1)
        if len(calls) == call:
            raise Killed
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, wrapper)


@pytest.mark.parametrize(
    "schedule",
    [
        {"num_train_epochs": 3},
        {"num_train_epochs": 3, "hardening": 0.5},
        {
            "max_steps": 8,
            "eval_strategy": "steps",
            "save_strategy": "steps",
            "eval_steps": 2,
            "save_steps": 2,
        },
        {"num_train_epochs": 30, "early_stopping_patience": 1, "learning_rate": 0.3},
    ],
    ids=["epochs", "epochs-hardened", "steps", "early-stop"],
)
def test_a_killed_run_resumes_to_the_same_result(run, tmp_path, schedule):
    whole = run(tmp_path / "whole", **schedule)
    moments = [
        (SpefeTrainer, "training_step", 2),
        (SpefeTrainer, "training_step", 5),
        (SpefeTrainer, "_save_optimizer_and_scheduler", 1),
        (SpefeTrainer, "_load_best_model", 1),
        (folder, "finish", 1),
    ]
    for index, moment in enumerate(moments):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            kill_at(patch, *moment)
            run(tmp_path / str(index), **schedule)
        assert run(tmp_path / str(index), **schedule)["history"] == whole["history"]
        same_model(tmp_path / "whole", tmp_path / str(index))


def test_naming_a_trainer_default_does_not_make_another_run(run, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, SpefeTrainer, "_load_best_model", 1)
        run(tmp_path)
    for name, value in (("frozen_layers", 1), ("audio_dim", None), ("label_range", (-5, 5))):
        with pytest.raises(FileExistsError, match=f"differs in {name}"):
            run(tmp_path, **{name: value})
    with pytest.MonkeyPatch.context() as patch:
        kill_at(patch, SpefeTrainer, "training_step", 1)
        assert len(run(tmp_path, **parse_flags(["--frozen_layers", "0"]))["history"]) == 2


def test_a_checkpoint_that_names_no_unknown_token_can_be_hardened(run, saved_model, processor, tmp_path):
    start = shutil.copytree(saved_model, tmp_path / "start")
    config = json.loads((start / "config.json").read_text())
    del config["unknown_token_id"], config["hardening"]
    (start / "config.json").write_text(json.dumps(config))
    run(tmp_path / "hardened", from_checkpoint=start, hardening=1, num_train_epochs=1)
    config = AutoModel.from_pretrained(tmp_path / "hardened").config
    assert (config.hardening, config.unknown_token_id) == (1, processor.tokenizer.unk_token_id)


KILL_DURING_THE_SECOND_SAVE = """
import os, signal, sys, torch, spefe_command
save = torch.save
def save_half(value, path):
    save(value, path)
    if "checkpoint-30/optimizer" in str(path):
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = save_half
spefe_command.main(sys.argv[1:])
"""


def test_sigkill_during_a_save(tiny_backbone, tmp_path, monkeypatch):
    flags = [
        "--backbone",
        tiny_backbone,
        "--num_train_epochs",
        "2",
        "--per_device_train_batch_size",
        "64",
        "--output_dir",
    ]
    killed = subprocess.run(
        [sys.executable, "-c", KILL_DURING_THE_SECOND_SAVE, "train", *flags, tmp_path / "a"]
    )
    assert killed.returncode == -signal.SIGKILL
    assert last_checkpoint(tmp_path / "a").name == "checkpoint-15"
    with pytest.raises(FileExistsError, match="differs in seed"):
        run_training(**parse_flags([*flags, str(tmp_path / "a"), "--seed", "3"]))

    run_training(**parse_flags([*flags, str(tmp_path / "b")]))
    kill_at(monkeypatch, SpefeTrainer, "training_step", 16)  # only the second epoch may be repeated
    run_training(**parse_flags([*flags, str(tmp_path / "a")]))
    same_model(tmp_path / "a", tmp_path / "b")


def test_a_distributed_run_is_scored_on_its_device_with_every_thread(saved_model, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    threads, device = torch.get_num_threads(), torch.device("meta")  # it stands in for a GPU
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        with scoring_alone(saved_model, device) as pipe:
            assert (pipe.device, pipe.model.device, torch.get_num_threads()) == (device, device, 2 * threads)
    finally:
        torch.distributed.destroy_process_group()
    assert torch.get_num_threads() == threads


def test_flags_override_only_what_they_name():
    flags = "--alpha=0.5 --audio_dim none --joint_streams False --learning_rate 1e-4"
    flags += " --do_predict --column text=Review"
    assert parse_flags(flags.split()) == {
        "alpha": 0.5, "audio_dim": None, "joint_streams": False, "learning_rate": 1e-4, "do_predict": True,
        "columns": {"text": "Review"},
    }  # fmt: skip


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--preset bsae", "Did you mean 'base'"),
        ("--learning_rat 1e-4", "Did you mean '--learning_rate'"),
        ("--alph 0.5", "Did you mean '--alpha'"),
        ("--alpha 1", r"alpha must be in \[0, 1\)"),
        ("--num_train_epochs few", "invalid float"),
        ("--audio_dim 74", "audio features have width 5.*width 74"),
        ("--num_labels 6", "needs the column 'emotions'"),
        ("mosi", "--dataset"),
    ],
)
def test_a_bad_flag_is_an_error(tiny_backbone, tmp_path, flags, message):
    with pytest.raises(ValueError, match=message):
        run_training(
            **parse_flags([*flags.split(), "--backbone", tiny_backbone, "--output_dir", str(tmp_path)])
        )
    assert not list(tmp_path.iterdir())


def test_a_text_only_control_ignores_the_features(run, tmp_path):
    run(tmp_path, audio_dim=None, video_dim=None)
    assert not any("gates" in name for name in load_file(tmp_path / "model.safetensors"))
    assert list(AutoProcessor.from_pretrained(tmp_path)("good", np.ones((2, 9)))) == [
        "input_ids",
        "attention_mask",
    ]


def other_data(**columns):
    rng = np.random.default_rng(0)
    rows = [
        {"text": "good", "label": 1.0, "audio": rng.normal(size=(3, 7)).tolist(), **columns} for _ in range(8)
    ]
    return DatasetDict({"train": Dataset.from_list(rows), "validation": Dataset.from_list(rows)})


def test_emotions_train(run, tmp_path):
    results = run(tmp_path, other_data(emotions=[0.0, 1.0, 0.0, 0.0, 2.0, 0.0]), num_labels=6)
    assert {"mae", "mae_happy", "f1_fear"} <= results["validation"].keys()
    assert "label_sad,score_sad" in (tmp_path / "predictions.csv").read_text()


def test_fine_tuning_keeps_the_checkpoint_and_takes_other_widths_when_asked(run, saved_model, tmp_path):
    stored = load_file(saved_model / "model.safetensors")
    run(tmp_path / "same", from_checkpoint=saved_model, learning_rate=0)
    torch.testing.assert_close(load_file(tmp_path / "same" / "model.safetensors"), stored)

    with pytest.raises(ValueError, match=r"width 7.*width 5.*--replace_features"):
        run(tmp_path / "other", other_data(), from_checkpoint=saved_model)
    run(tmp_path / "other", other_data(), from_checkpoint=saved_model, replace_features=True, learning_rate=0)
    tuned = load_file(tmp_path / "other" / "model.safetensors")
    assert tuned["gates.audio.projection.weight"].shape == (32, 7)
    assert all(torch.equal(tuned[name], stored[name]) for name in stored if name.startswith("backbone"))

    copy = shutil.copytree(saved_model, tmp_path / "copy")
    with pytest.raises(ValueError, match="destroy"):
        run(copy, from_checkpoint=copy, overwrite_output_dir=True)


def test_report_to_reaches_the_logger(run, tmp_path, monkeypatch):
    from transformers import TrainerCallback
    from transformers.integrations import integration_utils

    seen = set()

    class Board(TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            seen.update(logs)

    monkeypatch.setitem(integration_utils.INTEGRATION_TO_CALLBACK, "tensorboard", Board)
    run(tmp_path, **parse_flags(["--report_to", "tensorboard"]))
    assert {"loss_audio_alignment", "eval_mae"} <= seen


def test_the_example_runs_under_accelerate(tiny_backbone, tmp_path):
    script = Path(__file__).parents[2] / "examples" / "train.py"
    command = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        script,
        "--backbone",
        tiny_backbone,
        "--max_steps",
        "2",
    ]
    printed = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    assert printed["synthetic"]
    assert (
        printed["validation"]
        == json.loads((tmp_path / "runs/demo-fast/results.json").read_text())["validation"]
    )


def contents(output):
    return {path.relative_to(output): path.read_bytes() for path in output.rglob("*") if path.is_file()}


def write(output, *names):
    for name in names:
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (output / name).write_text("mine")


@pytest.mark.parametrize(
    "name", ["README.md", "results.json", "predictions.csv", "config.json", "checkpoint-1/notes.txt"]
)
def test_a_users_file_in_the_way_is_refused_even_with_overwrite(run, tmp_path, name):
    write(tmp_path, name)
    with pytest.raises(FileExistsError, match=f"holds {Path(name).parts[0]}, which SPEFE did not write"):
        run(tmp_path, overwrite_output_dir=True)
    assert contents(tmp_path) == {Path(name): b"mine"}


def test_a_users_files_outlast_resuming_finishing_and_overwriting(run, tmp_path):
    names = ["vocab.txt", "plot_spefe.py", "checkpoint-3/notes.txt", "checkpoint-3-best/model.safetensors"]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, SpefeTrainer, "training_step", 5)
        run(tmp_path, num_train_epochs=4)
    write(tmp_path, *names)
    run(tmp_path, num_train_epochs=4)
    assert (tmp_path / "checkpoint-3/notes.txt").read_text() == "mine"
    assert len(list(tmp_path.glob("checkpoint-*/*"))) == 2
    shutil.rmtree(tmp_path / "checkpoint-3")
    run(tmp_path, overwrite_output_dir=True)
    assert all((tmp_path / name).read_text() == "mine" for name in names if "notes" not in name)

    with (tmp_path / "README.md").open("a") as card:
        card.write("Licence: mine\n")
    with pytest.raises(FileExistsError, match=r"README\.md.*you edited"):
        run(tmp_path, overwrite_output_dir=True)


def test_a_folder_without_stamp_or_training_clips_is_still_a_run(run, tmp_path):
    run(tmp_path)
    card = tmp_path / "README.md"
    card.write_text(card.read_text().split("<!-- spefe")[0])
    (tmp_path / "training_clips.json").unlink()
    (tmp_path / "modeling_spefe.py").write_text("from .retired_spefe import thing")
    (tmp_path / "retired_spefe.py").touch()
    assert run(tmp_path, overwrite_output_dir=True, seed=1)["seed"] == 1
    assert not (tmp_path / "retired_spefe.py").exists()


def test_a_second_run_is_refused_while_the_first_lives(run, tmp_path, monkeypatch):
    finish = folder.finish

    def with_a_rival(output):
        with pytest.raises(OSError, match="Another command is writing"):
            run(tmp_path, seed=2, overwrite_output_dir=True)
        finish(output)

    monkeypatch.setattr(folder, "finish", with_a_rival)
    run(tmp_path, seed=1)
    assert json.loads((tmp_path / "results.json").read_text())["seed"] == 1


def test_an_earlier_run_lasts_until_its_replacement_is_whole(run, tmp_path):
    run(tmp_path)
    before = contents(tmp_path)
    for moment in [(SpefeTrainer, "training_step", 5), (folder, "finish", 1)]:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            kill_at(patch, *moment)
            run(tmp_path, overwrite_output_dir=True, seed=1)
        assert before.items() <= contents(tmp_path).items()

    unfinished = contents(tmp_path)
    with pytest.raises(ValueError, match="diverged"):
        run(tmp_path, overwrite_output_dir=True, learning_rate=1e30, lr_scheduler_type="constant")
    assert contents(tmp_path) == unfinished
    assert run(tmp_path, overwrite_output_dir=True, seed=2)["seed"] == 2
    assert contents(tmp_path).keys() == before.keys()


@pytest.mark.parametrize("file", ["model.safetensors", "optimizer.pt"])
def test_a_full_disk_is_one_error_and_the_run_resumes(run, saved_model, tmp_path, file):
    resource = pytest.importorskip("resource")
    size = (saved_model / "model.safetensors").stat().st_size * (1.5 if file == "optimizer.pt" else 0.9)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match=f"write to {tmp_path}.*resumes"):
        save = SpefeTrainer._save_checkpoint

        def on_a_small_disk(*args):
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(size), limits[1]))
            try:
                save(*args)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)

        patch.setattr(SpefeTrainer, "_save_checkpoint", on_a_small_disk)
        run(tmp_path)
    assert len(run(tmp_path)["history"]) == 2
    assert not list(tmp_path.glob("checkpoint-*"))


def test_frozen_layers_replaces_a_presets_share(run, tmp_path):
    settings = run(tmp_path, preset="accurate", **parse_flags(["--frozen_layers", "1"]))["settings"]
    assert (settings["frozen_layers"], settings.get("frozen_share")) == (1, None)
