import csv
import io
import json
import subprocess
import sys

import pytest
from transformers import pipeline

from spefe_command import main
from spefe_hf import sentiment_metrics


@pytest.fixture
def spefe(capsys):
    def run(*arguments):
        assert main([str(argument) for argument in arguments]) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    return run


def lines(output):
    return [json.loads(line) for line in output.splitlines()]


def test_help_loads_no_library():
    script = """
import sys, spefe_command
for command in ([], ["train"], ["evaluate"], ["predict"]):
    try:
        spefe_command.main([*command, "--help"])
    except SystemExit as exit:
        assert exit.code == 0
assert not {"torch", "numpy", "transformers"} & sys.modules.keys()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).count("usage: spefe") == 4


def test_predict_and_evaluate_agree_with_the_pipeline(spefe, saved_model, demo):
    expected = pipeline("multimodal-sentiment", model=str(saved_model))(demo["validation"])
    assert lines(spefe("predict", saved_model, "--split", "validation", "demo")) == expected
    (report,) = lines(spefe("evaluate", saved_model, "demo"))
    metrics = sentiment_metrics([result["score"] for result in expected], demo["validation"]["label"][:])
    described = {"dataset": "demo", "synthetic": True, "split": "validation", "clips": 200}
    unknown = {"training_clips_left_out": None, "training_clips_scored": None}
    assert report == described | unknown | {"modalities": ["text", "audio", "video"]} | metrics


def piped(content):
    """As on Windows, where Python decodes a pipe as Windows-1252."""
    return io.TextIOWrapper(io.BufferedReader(io.BytesIO(content)), "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_standard_input_is_read_as_it_was_written(spefe, saved_model, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdin", piped("good\r\n“café” for €5\r\n".encode(encoding)))
    results = lines(spefe("predict", saved_model, "-", "--explain"))
    assert [[word["word"] for word in result["words"]] for result in results] == [
        ["good"],
        ["“café”", "for", "€5"],
    ]


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_a_row_past_the_limit_is_named_and_the_rest_are_scored(saved_model, tmp_path, capsys, format):
    (tmp_path / "long.csv").write_text(f"text\ngood\n{'a ' * 150_000}\nbad\n")
    assert main(["predict", str(saved_model), str(tmp_path / "long.csv"), "--format", format]) == 1
    output, errors = capsys.readouterr()
    rows = lines(output) if format == "jsonl" else list(csv.DictReader(io.StringIO(output)))
    assert [bool(row["score"]) for row in rows] == [True, False, True]
    assert "long.csv: there is no score for clip '2'" in errors


def test_predict_takes_text_standard_input_and_unlabelled_tables(spefe, saved_model, tmp_path, monkeypatch):
    (tmp_path / "new.csv").write_text("id,Review\nb,i loved it\na,awful\n")
    monkeypatch.setattr(sys, "stdin", piped(b"i loved it\n"))
    results = lines(
        spefe(
            "predict",
            saved_model,
            "-",
            tmp_path / "new.csv",
            "--column",
            "text=Review",
            "--text",
            "i loved it",
            "--explain",
        )
    )
    assert [result["id"] for result in results] == ["text-1", "line-1", "b", "a"]
    assert [result["score"] for result in results[:3]] == pytest.approx([results[0]["score"]] * 3, abs=1e-5)
    assert len(results[0]["words"]) == 3


def test_csv_cells_cannot_be_formulas(spefe, saved_model, tmp_path):
    ids = ["=1+1", "+1", "-3g5yACwYnA", "@SUM(A1)", "'quoted", "plain, with a comma"]
    (tmp_path / "new.jsonl").write_text("\n".join(json.dumps({"id": name, "text": "=2+2"}) for name in ids))
    rows = list(
        csv.DictReader(
            io.StringIO(spefe("predict", saved_model, tmp_path / "new.jsonl", "--format", "csv", "--explain"))
        )
    )
    assert not any(cell[0] in "=+-@" for row in rows for name, cell in row.items() if name != "score")
    assert [row["id"].removeprefix("'") for row in rows] == ids
    assert all(abs(float(row["score"])) < 10 for row in rows)


def test_inspect_and_convert(spefe, tmp_path):
    spefe("convert", "demo", tmp_path / "out")
    assert "synthetic" in spefe("inspect", tmp_path / "out")
    assert json.loads(spefe("inspect", tmp_path / "out", "--json"))["synthetic"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict {model}", "nothing to score"),
        ("predict {model} missing.csv", "does not exist"),
        ("predict {model} demo --split dev", "Unknown split 'dev'"),
        ("predict {model} --text a --device tpu9", "no device"),
        ("predict {model}/missing --text a", "does not exist"),
        ("predict {backbone} --text a", "not SPEFE"),
        ("evaluate {backbone}/.. demo", "not a model folder"),
        ("train --preset quick", "Unknown preset"),
        ("train --backbone {model} --output_dir {model}/new", "is a SPEFE checkpoint"),
        ("push {backbone} tester/model", "processor_config.json"),
    ],
)
def test_an_error_is_one_line_and_a_failing_status(saved_model, tiny_backbone, capsys, arguments, message):
    assert main(arguments.format(model=saved_model, backbone=tiny_backbone).split()) == 1
    output = capsys.readouterr()
    assert output.out == ""
    assert len(output.err.splitlines()) == 1
    assert message in output.err


def test_evaluate_leaves_out_the_training_clips_of_a_table_without_splits(spefe, tiny_backbone, tmp_path):
    for name, count in (("seen.csv", 50), ("new.csv", 2)):
        (tmp_path / name).write_text(
            "text,label\n" + "".join(f"good {name[0]} {n},{n % 5 - 2}\n" for n in range(count))
        )
    flags = ["--backbone", tiny_backbone, "--max_steps", 1, "--output_dir", tmp_path / "run"]
    (trained,) = lines(spefe("train", "--dataset", tmp_path / "seen.csv", *flags))

    def evaluate(name, *flags):
        (report,) = lines(spefe("evaluate", tmp_path / "run", tmp_path / name, *flags))
        return report["split"], report["clips"], report["mae"]

    assert evaluate("seen.csv") == ("validation", 5, pytest.approx(trained["validation"]["mae"]))
    assert evaluate("seen.csv", "--split", "test")[:2] == ("test", 5)
    assert evaluate("seen.csv", "--split", "all")[:2] == ("all", 10)
    assert evaluate("seen.csv", "--split", "all", "--with_training_clips")[:2] == ("all", 50)
    assert evaluate("new.csv")[:2] == ("all", 2)


def test_study_and_report(spefe, tiny_backbone, saved_model, tmp_path):
    flags = ["--backbone", tiny_backbone, "--max_steps", 1, "--output_dir", tmp_path / "study"]
    assert (
        spefe("study", "text-only", "--seeds", 0, *flags).strip()
        in (tmp_path / "study/text-only.md").read_text()
    )
    (tmp_path / "few.csv").write_text("text,label\ngood,1\nbad,-1\nfun,2\n")
    rows = lines(
        spefe(
            "evaluate", saved_model, tmp_path / "few.csv", "--robustness", "--report", tmp_path / "page.html"
        )
    )
    assert rows[-1]["damage"] == "missing_mean"
    assert "<svg" in (tmp_path / "page.html").read_text("utf-8")
