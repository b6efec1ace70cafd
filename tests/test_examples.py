"""The examples and the Python snippets of the README and the docs run, on a tiny encoder."""

import pydoc
import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas
import pytest
import torch
from media_files import grey_pictures, hear, say, write_media
from transformers import AutoConfig, AutoModel

import spefe_hf
from spefe_command import main
from spefe_hf import run_training
from spefe_hf.cli.main import parse
from spefe_hf.media import recognition, speaker
from spefe_hf.training import PRESETS, parse_flags

ROOT = Path(__file__).parents[1]
ENCODERS = r"google-bert/bert-base-uncased|sentence-transformers/all-MiniLM-L6-v2"
PAGES = [ROOT / "README.md", ROOT / "model_card.md", *sorted(ROOT.glob("docs/*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))


@pytest.fixture(scope="module")
def workplace(tiny_backbone, tmp_path_factory):
    """A folder as the README's first command leaves it."""
    folder = tmp_path_factory.mktemp("examples")
    run_training(output_dir=folder / "runs" / "demo-fast", backbone=tiny_backbone, max_steps=1)
    return folder


@pytest.fixture(autouse=True)
def _in_workplace(workplace, monkeypatch):
    monkeypatch.chdir(workplace)


def run_example(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_predict(monkeypatch, capsys):
    run_example(monkeypatch, "predict.py", "runs/demo-fast")
    assert "'effects': {'audio':" in capsys.readouterr().out


def test_lora(monkeypatch, tiny_backbone):
    run_example(monkeypatch, "lora.py", tiny_backbone, "runs/lora")
    tuned, stock = AutoModel.from_pretrained("runs/lora").backbone, AutoModel.from_pretrained(tiny_backbone)
    ours, theirs = (model.encoder.layer[0].attention.self for model in (tuned, stock))
    assert not torch.equal(ours.value.weight, theirs.value.weight)
    assert torch.equal(ours.key.weight, theirs.key.weight)


def write_tables():
    rows = [{"Review": f"good {n}", "Author": n % 9, "label": n % 5 - 2} for n in range(30)]
    pandas.DataFrame(rows).to_csv("reviews.csv", index=False)
    pandas.DataFrame({"text": ["good", "bad", "fine"], "label": [5, 1, 3]}).to_excel(
        "stars.xlsx", index=False
    )


def write_recording(monkeypatch):
    """The speech models have tests of their own."""
    monkeypatch.setattr(recognition, "score_letters", hear)
    monkeypatch.setattr(recognition, "identify", lambda samples: recognition.Identity("English", 1, 0))
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: "I loved it.")
    monkeypatch.setattr(speaker, "find_faces", lambda image: [])
    write_media(Path("review.mkv"), say("i loved it")[0], grey_pictures(40)).replace("review.mp4")
    Path("review.srt").write_text("1\n00:00:00,000 --> 00:00:02,000\nI loved it.\n")


@pytest.mark.parametrize("page", list(filter(python_in, PAGES)), ids=lambda page: page.name)
def test_snippets(page, tiny_backbone, monkeypatch, capsys):
    """With the tiny encoder for every real one, and the demo for MOSI."""
    code = re.sub(ENCODERS, Path(tiny_backbone).as_posix(), python_in(page)).replace('"mosi"', '"demo"')
    monkeypatch.setitem(PRESETS, "fast", PRESETS["fast"] | {"backbone": tiny_backbone, "max_steps": 1})
    if "reviews.csv" in code:
        write_tables()
    if "review.mp4" in code:
        write_recording(monkeypatch)
    if "model.onnx" in code:
        assert main(["export", "runs/demo-fast", "model.onnx"]) == 0
    names = {"__name__": "__main__"}
    exec(code, names)
    assert capsys.readouterr().out if "print(" in code else len(names) > 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_in_the_docs_parses_and_every_link_leads_somewhere(page):
    text = page.read_text("utf-8")
    for block in re.findall(r"```(?:bash|sh)\n(.*?)```", text, re.S):
        for line in re.findall(r"^spefe ([^<>|\n]*)", block, re.M):
            words = shlex.split(line, comments=True)
            args = parse(words)
            if args.command in ("train", "study"):
                parse_flags(args.flags)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_every_name_in_the_api_reference_exists():
    page = (ROOT / "docs" / "api.md").read_text("utf-8").partition("## Commands")[0]
    names = re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\| (`.*?) \|", page, re.M)))
    assert set(spefe_hf.__all__) <= set(names)
    assert all(pydoc.locate(f"spefe_hf.{name}") is not None for name in names)


def test_the_readme_shows_what_its_first_commands_give(tmp_path, monkeypatch, capsys):
    """On the real encoder. Scores vary a little with the hardware, and the words must be as shown."""
    try:
        AutoConfig.from_pretrained(PRESETS["fast"]["backbone"])
    except OSError:
        pytest.skip("the encoder cannot be downloaded")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="0"):
        run_example(monkeypatch, "train.py")
    capsys.readouterr()
    exec(code := python_in(ROOT / "README.md"), {})
    shown = re.findall(r"^# (\S+) (.*)", code, re.M)
    printed = [line.split(" ", 1) for line in capsys.readouterr().out.splitlines()]
    assert [words for _, words in printed] == [words for _, words in shown]
    assert [float(score) for score, _ in printed] == pytest.approx(
        [float(score) for score, _ in shown], abs=0.6
    )
