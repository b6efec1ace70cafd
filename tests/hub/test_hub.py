"""Pushing and downloading with the real client. Each subprocess reads the endpoint when it starts."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard, constants, hf_api
from loopback_hub import TOKEN, LoopbackHub
from tiny import build_model
from transformers import AutoModel, pipeline
from transformers.utils import hub as transformers_hub

from spefe_command import main
from spefe_hf import SpefeForSentimentRegression, SpefeTrainer, SpefeTrainingArguments
from spefe_hf.training.card import project_card, write_model_card

CLIP = {"text": "I loved it.", "audio": [[0.5] * 5] * 3, "video": [[-1.0] * 20] * 2}

SCORE = """
from transformers import AutoConfig, AutoModel, AutoProcessor, pipeline
pipe = pipeline("multimodal-sentiment", model=repo, **trust)
model, processor = AutoModel.from_pretrained(repo, **trust), AutoProcessor.from_pretrained(repo, **trust)
seen = {"pipeline": pipe(clip)["score"], "model": model(**processor(**clip)).logits.item()}
config = AutoConfig.from_pretrained(repo, **trust)
seen["modules"] = [type(part).__module__ for part in (pipe, model, processor, config)]
"""
WITHOUT_THE_PACKAGE = """
import sys
for name in ("spefe_hf", "spefe_command", "datasets", "evaluate", "h5py"):
    sys.modules[name] = None
trust = {"trust_remote_code": True}
"""
WITH_THE_PACKAGE = "import spefe_hf\ntrust = {}\n"


@pytest.fixture(scope="module")
def hub():
    with LoopbackHub() as server:
        yield server
        server.shutdown()


@pytest.fixture
def client(hub, monkeypatch, tmp_path):
    """Points this process's client at the loopback Hub."""
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
    monkeypatch.setattr(transformers_hub, "_hf_api", None, raising=False)  # made again, with that endpoint
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_TOKEN", TOKEN)


def python(hub, home, *arguments):
    environment = {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_TOKEN": TOKEN}
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    options = {
        "env": os.environ | environment,
        "cwd": home,
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
    }
    return subprocess.run([sys.executable, *arguments], check=True, text=True, **options).stdout


def score_elsewhere(hub, home, repo, prelude, coda=""):
    script = f"{prelude}\nrepo, clip = {str(repo)!r}, {CLIP}\n{SCORE}\n{coda}\n"
    script += "import json; print(json.dumps(seen))"
    return json.loads(python(hub, home, "-c", script).splitlines()[-1])


@pytest.fixture(scope="module")
def pushed(hub, tiny_backbone, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    flags = [
        "--backbone",
        tiny_backbone,
        "--max_steps",
        "20",
        "--learning_rate",
        "1e-2",
        "--output_dir",
        home / "run",
    ]
    python(
        hub,
        home,
        "-m",
        "spefe_command",
        "train",
        *flags,
        "--push_to_hub",
        "--hub_model_id",
        "tester/demo",
        "--hub_token",
        TOKEN,
    )
    return home / "run"


def assert_only_the_model(files):
    code = {path.name for path in Path(sys.modules["spefe_hf"].__file__).parent.glob("*_spefe.py")}
    expected = {
        "README.md",
        "config.json",
        "processor_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "training_clips.json",
    }
    assert set(files) == expected | code | {"model.safetensors"}


def test_only_the_model_goes_up(hub, pushed, tmp_path_factory, demo):
    files = hub.repos["tester/demo"]
    assert_only_the_model(files)
    assert files["model.safetensors"] in hub.large_files.values()
    private = [
        str(tmp_path_factory.getbasetemp()),
        TOKEN,
        *(text for text in demo["train"]["text"] if len(text) > 25),
    ]
    assert not any(secret.encode() in content for secret in private for content in files.values())
    assert TOKEN not in (pushed / "results.json").read_text()
    config = json.loads(files["config.json"])
    assert (config["format_version"], config["feature_set"]["audio"]["extractor"]) == (2, "synthetic")


def test_a_process_without_the_package_gets_the_same_scores(hub, pushed, tmp_path):
    snippet = re.search(r"```python\n(.*?)```", hub.repos["tester/demo"]["README.md"].decode(), re.S)[1]
    assert "tester/demo" in snippet
    seen = score_elsewhere(
        hub, tmp_path, "tester/demo", WITHOUT_THE_PACKAGE + snippet, "pipe.save_pretrained('again')"
    )
    expected = pipeline("multimodal-sentiment", model=str(pushed))(CLIP)["score"]
    assert (seen["pipeline"], seen["model"]) == pytest.approx((expected, expected), abs=1e-5)
    assert all(module.startswith("transformers_modules.") for module in seen["modules"])

    # What that process saved is a whole checkpoint too, and loads from a folder.
    assert score_elsewhere(hub, tmp_path, tmp_path / "again", WITHOUT_THE_PACKAGE)["model"] == pytest.approx(
        expected, abs=1e-5
    )


def test_the_installed_package_needs_no_trust_flag(hub, pushed, tmp_path):
    seen = score_elsewhere(hub, tmp_path, "tester/demo", WITH_THE_PACKAGE)
    assert seen["pipeline"] == pytest.approx(
        pipeline("multimodal-sentiment", model=str(pushed))(CLIP)["score"], abs=1e-5
    )
    assert all(module.startswith("spefe_hf.") for module in seen["modules"])


def test_the_card_has_the_runs_results(pushed):
    card, results = ModelCard.load(pushed / "README.md"), json.loads((pushed / "results.json").read_text())
    reported = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert reported == pytest.approx(results["validation"], abs=1e-4)
    assert {result.dataset_name for result in card.data.eval_results} == {"demo (synthetic)"}
    assert "Not for decisions about people" in card.text


def test_the_project_card_is_up_to_date():
    assert (Path(__file__).parents[2] / "model_card.md").read_text("utf-8") == project_card()


def test_a_bad_token_is_found_before_training(client, tiny_backbone, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(SpefeTrainer, "train", lambda *args, **kwargs: pytest.fail("trained"))
    flags = [
        "--backbone",
        tiny_backbone,
        "--output_dir",
        str(tmp_path),
        "--push_to_hub",
        "--hub_token",
        "hf_wrong",
    ]
    assert main(["train", *flags]) == 1
    assert re.search(r"401.*hf auth login", capsys.readouterr().err)


def test_a_failed_push_keeps_the_model_and_says_how_to_retry(
    hub, client, tiny_backbone, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(hub, "refuse_commits", True)
    flags = [
        "--backbone",
        tiny_backbone,
        "--max_steps",
        "1",
        "--output_dir",
        str(tmp_path / "retry"),
        "--push_to_hub",
        "--hub_revision=trial",
    ]
    assert main(["train", *flags]) == 1
    retry = re.search(r"quota.*Retry with: spefe (.*)", capsys.readouterr().err)[1]
    assert AutoModel.from_pretrained(tmp_path / "retry").config.audio_dim == 5

    hub.refuse_commits = False
    assert main(retry.split()) == 0
    assert_only_the_model(hub.repos["tester/retry@trial"])
    assert not hub.repos["tester/retry"]


def test_the_trainer_pushes_no_pickle_or_checkpoint(
    hub, client, tiny_backbone, processor, small_demo, tmp_path
):
    model = build_model(tiny_backbone, backbone_name="google-bert/bert-base-uncased")
    args = SpefeTrainingArguments(str(tmp_path), max_steps=1, push_to_hub=True, hub_model_id="tester/trainer")
    splits = {"train_dataset": small_demo["train"], "eval_dataset": small_demo["validation"]}
    trainer = SpefeTrainer(model, args, processing_class=processor, **splits)
    trainer.train()
    assert not hub.repos["tester/trainer"]
    trainer.push_to_hub()
    assert_only_the_model(hub.repos["tester/trainer"])
    card = ModelCard(hub.repos["tester/trainer"]["README.md"].decode())
    assert card.data.base_model == "google-bert/bert-base-uncased"
    assert card.data.eval_results[0].metric_value == round(trainer.state.best_metric, 4)


def test_a_loaded_model_or_pipeline_pushes_a_whole_repository(hub, pushed, tmp_path):
    script = f"""
import spefe_hf, transformers
pipe = transformers.pipeline("multimodal-sentiment", model={str(pushed)!r})
pipe.push_to_hub("tester/pipe")
pipe.model.push_to_hub("tester/model")
pipe.model.score.weight.data += 1
pipe.push_to_hub("tester/tuned")
"""
    python(hub, tmp_path, "-c", script)
    for name in ("tester/pipe", "tester/model", "tester/tuned"):
        assert_only_the_model(hub.repos[name])
        card = hub.repos[name]["README.md"].decode()
        assert ("model-index" in card) == (f'model="{name}"' in card) == (name != "tester/tuned")


@pytest.fixture
def copy(pushed, tmp_path):
    return shutil.copytree(pushed, tmp_path / "run")


def has_figures(card):
    card = card if isinstance(card, str) else card.decode()
    assert ("model-index" in card) == ("`mae`" in card) == bool(ModelCard(card).data.eval_results)
    return "model-index" in card


def change(model):
    next(model.backbone.parameters()).data += 1
    return model


@pytest.mark.parametrize("stamped", [True, False])
def test_saving_changed_weights_drops_the_figures_and_keeps_what_a_user_wrote(copy, stamped):
    card = copy / "README.md"
    text = card.read_text()
    card.write_text((text if stamped else text.split("<!-- spefe")[0]) + "\nLicence: mine\n")
    model = AutoModel.from_pretrained(copy)
    model.save_pretrained(copy)
    assert has_figures(card.read_text())
    assert (copy / "results.json").exists()
    change(model).save_pretrained(copy)
    assert not has_figures(card.read_text())
    assert "Licence: mine" in card.read_text()
    assert not (copy / "results.json").exists()
    assert not (copy / "predictions.csv").exists()

    for name in ("README.md", "results.json"):
        (copy / name).write_text("## Results\n\nmine")
    change(model).save_pretrained(copy)
    assert card.read_text() == (copy / "results.json").read_text() == "## Results\n\nmine"


def test_no_push_joins_old_figures_and_changed_weights(hub, client, copy, tmp_path):
    (copy / "plot_spefe.py").touch()
    for name in ("by-hand", "no-card", "method"):
        assert main(["push", str(copy), f"tester/{name}"]) == 0
        assert_only_the_model(hub.repos[f"tester/{name}"])
        assert has_figures(hub.repos[f"tester/{name}"]["README.md"])
    model = change(AutoModel.from_pretrained(copy))
    model.push_to_hub("tester/method")
    model.save_pretrained(tmp_path / "changed")
    shutil.copy(tmp_path / "changed/model.safetensors", copy)
    assert main(["push", str(copy), "tester/by-hand"]) == 0
    (copy / "README.md").unlink()
    (copy / "training_clips.json").unlink()
    assert main(["push", str(copy), "tester/no-card"]) == 0
    assert "training_clips.json" not in hub.repos["tester/no-card"]
    assert not any(
        has_figures(hub.repos[f"tester/{n}"]["README.md"]) for n in ("by-hand", "no-card", "method")
    )


def test_the_trainers_card_has_no_figures_of_earlier_weights(tiny_backbone, processor, small_demo, tmp_path):
    splits = {"train_dataset": small_demo["train"], "eval_dataset": small_demo["validation"]}
    args = SpefeTrainingArguments(str(tmp_path), max_steps=1)
    trainer = SpefeTrainer(build_model(tiny_backbone), args, processing_class=processor, **splits)
    trainer.train()
    change(trainer.model)
    trainer.create_model_card()
    assert not has_figures((tmp_path / "README.md").read_text())
    mae = trainer.evaluate()["eval_mae"]
    trainer.create_model_card()
    assert f"{mae:.4f}" in (tmp_path / "README.md").read_text()
    (tmp_path / "README.md").write_text("mine")
    trainer.create_model_card()
    assert (tmp_path / "README.md").read_text() == "mine"


def test_a_card_speaks_only_of_its_own_data(copy):
    results, config = json.loads((copy / "results.json").read_text()), AutoModel.from_pretrained(copy).config
    for name in ("reviews.csv", "mosi", "mosei"):
        write_model_card(copy, "run", config, results | {"data": results["data"] | {"name": name}}, None)
        card = (copy / "README.md").read_text().lower()
        assert ("mosi" in card, "mosei" in card) == (name == "mosi", name == "mosei")
        assert ("youtube" in card) == ("zadeh" in card) == (name != "reviews.csv")


def test_no_private_push_reaches_a_public_repository(hub, client, copy, tiny_backbone, tmp_path, capsys):
    name, pipe = "tester/public", pipeline("multimodal-sentiment", model=str(copy))
    hub.repos[name] = {}
    for part in (pipe, pipe.model, pipe.processor, pipe.model.config):
        with pytest.raises(ValueError, match="is public"):
            part.push_to_hub(name, private=True)
        with pytest.raises(ValueError, match="is public"):
            part.save_pretrained(tmp_path / "saved", push_to_hub=True, repo_id=name, private=True)
    args = SpefeTrainingArguments(str(copy), hub_model_id=name, hub_private_repo=True)
    trainer = SpefeTrainer(pipe.model, args, processing_class=pipe.processor, eval_dataset=[])
    with pytest.raises(ValueError, match="is public"):
        trainer.push_to_hub()
    train = (
        f"train --backbone {tiny_backbone} --output_dir {tmp_path}/new --push_to_hub --hub_private_repo true"
    )
    for command in (f"push {copy} {name} --private", f"{train} --hub_model_id {name}"):
        assert main(command.split()) == 1
        assert "is public" in capsys.readouterr().err
    assert not hub.repos[name]
    assert not (tmp_path / "new").exists()

    for _ in range(2):
        assert main(["push", str(copy), "tester/hidden", "--private"]) == 0
    assert "tester/hidden" in hub.private


def test_a_processor_without_the_package_refuses_a_public_repository_too(hub, pushed, tmp_path):
    hub.repos["tester/open"] = {}
    script = f"""{WITHOUT_THE_PACKAGE}
from transformers import AutoProcessor
try:
    AutoProcessor.from_pretrained({str(pushed)!r}, **trust).push_to_hub("tester/open", private=True)
except ValueError as error:
    print(error)
"""
    assert "is public" in python(hub, tmp_path, "-c", script)


def test_a_subclass_trains_saves_and_is_pushed_with_its_code(
    hub, client, tiny_backbone, processor, small_demo, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    from custom_gate import GatedSpefe

    model = GatedSpefe.from_backbone(tiny_backbone, audio_dim=5, video_dim=20)
    before = model.gates["audio"].opening.weight.clone()
    args = SpefeTrainingArguments(
        str(tmp_path / "gated"), max_steps=3, learning_rate=1e-2, hub_model_id="tester/gated"
    )
    splits = {"train_dataset": small_demo["train"], "eval_dataset": small_demo["validation"]}
    trainer = SpefeTrainer(model, args, processing_class=processor, **splits)
    trainer.train()
    trainer.push_to_hub()
    score = model.cpu().eval()(**processor(**CLIP)).logits.item()

    assert not torch.equal(model.gates["audio"].opening.weight, before)
    assert AutoModel.from_pretrained(tmp_path / "gated")(**processor(**CLIP)).logits.item() == pytest.approx(
        score
    )
    seen = score_elsewhere(
        hub, tmp_path, "tester/gated", "import spefe_hf\ntrust = {'trust_remote_code': True}"
    )
    assert [seen["model"], seen["pipeline"]] == pytest.approx([score, score], abs=1e-5)
    assert seen["modules"][1].endswith(".custom_gate")


def test_plain_spefe_refuses_a_subclasss_checkpoint(tiny_backbone, tmp_path):
    class Unordered(SpefeForSentimentRegression):
        def encode_positions(self, features):
            return features

    Unordered.from_backbone(tiny_backbone, audio_dim=5).save_pretrained(tmp_path)
    assert type(Unordered.from_pretrained(tmp_path)) is Unordered
    with pytest.raises(ValueError, match="saved by the class Unordered"):
        AutoModel.from_pretrained(tmp_path)
