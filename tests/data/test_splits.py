"""The split that is made where a source names none, and the name that goes with a benchmark's."""

import json
import random

import pyarrow as pa
import pytest
from data_samples import label_rows, make_clips, write_csv

from spefe_hf.data import benchmarks, convert_source, inspect_source, load_sentiment_dataset, source_info
from spefe_hf.data.splits import seeded_split, split_by_group, standard_folds

SPELLINGS = ["it isn't film {}", "IT ISN\u2019T FILM {}!", " It isnt  film-{}. "]


def where(data, column):
    return {value: name for name, split in data.items() for value in split[column]}


@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_equal_texts_stay_together_in_any_order(tmp_path, with_ids, seed):
    rows = [{"text": form.format(n), "label": -1} for n in range(30) for form in SPELLINGS]
    rows = [row | {"id": f"r{n}"} if with_ids else row for n, row in enumerate(rows)]
    data = load_sentiment_dataset(write_csv(rows, tmp_path / "a.csv"), seed=seed)
    assert data.num_rows == {"train": 72, "validation": 9, "test": 9}
    found = where(data, "text")
    assert all(len({found[form.format(n).strip()] for form in SPELLINGS}) == 1 for n in range(30))
    random.Random(seed).shuffle(rows)
    assert where(load_sentiment_dataset(write_csv(rows, tmp_path / "b.csv"), seed=seed), "text") == found


def test_a_repeated_id_joins_its_texts(load):
    data = load("id,text,label\n" + "".join(f"a{n},x{n},-1\na{n},y{n},-1\nb{n},y{n},-1\n" for n in range(30)))
    found = where(data, "id")
    assert data.num_rows == {"train": 72, "validation": 9, "test": 9}
    assert all(found[f"a{n}"] == found[f"b{n}"] for n in range(30))


@pytest.mark.parametrize("sentences", [["Don't forget a jacket."], [f"line {n}" for n in range(12)], [""]])
def test_recordings_of_a_script_are_told_apart(load, sentences):
    rows = [{"text": sentences[n % len(sentences)], "label": -1, "audio": [[n]]} for n in range(120)]
    data, backwards = (load("\n".join(map(json.dumps, order))) for order in (rows, rows[::-1]))
    assert data.num_rows == {"train": 96, "validation": 12, "test": 12}
    assert sorted(data["test"]["audio"]) == sorted(backwards["test"]["audio"])


def test_named_groups_decide_even_if_they_look_like_row_numbers(load):
    data = load("speaker,text,label\n" + "".join(f"{n % 20 + 1},text {n // 2},-1\n" for n in range(200)))
    assert where(data, "group") == seeded_split({str(n + 1): 10 for n in range(20)})


def test_the_split_of_a_version_1_checkpoint_can_be_made_again(load):
    whole = load("text,label\n" + "same,-1\n" * 20, require_labels=False)["test"]
    assert where(split_by_group(whole), "id") == seeded_split(map(str, range(1, 21)))


def test_inspect_counts_repeated_texts(tmp_path):
    (tmp_path / "a.csv").write_text(
        "text,split\nGood!,train\ngood,test\nbad,train\nBad,train\n😡,test\n😍,test\n", "utf-8"
    )
    report = inspect_source(tmp_path / "a.csv")
    assert report["repeated_texts"] == {"count": 2, "examples": ["good", "Bad"]}
    assert report["texts_in_several_splits"]["count"] == 1


@pytest.fixture
def benchmark(monkeypatch):
    """The rows of a small stand-in that is on record as MOSI."""
    clips, published = make_clips(per_video=110), {}
    for split, own in clips.items():
        sums = benchmarks.label_checksums(pa.table({k: [c[k] for c in own] for k in ("group", "label")}))
        published[split] = {"clips": len(own), "checksums": " ".join(sums.values()), "videos_in_no_fold": []}
    monkeypatch.setattr(benchmarks, "_published", lambda: {"mosi": published})
    return label_rows(clips)


FOREIGN = {"video_id": "mine", "clip_id": 1, "text": "GREAT FILM", "label": 2, "mode": "train"}


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda rows: rows[::-1], "mosi"),
        (lambda rows: rows[1:], "mosi"),
        (lambda rows: [row for row in rows if row["mode"] == "test"], "mosi"),
        (lambda rows: rows[::2], "a.csv"),
        (lambda rows: [*rows, FOREIGN], "a.csv"),
        (lambda rows: [rows[0] | {"label": 0.1}, *rows[1:]], "a.csv"),
        (lambda rows: [*rows[:-1], rows[-1] | {"mode": "train"}], "a.csv"),
    ],
)
def test_only_the_benchmark_with_its_split_takes_its_name(benchmark, tmp_path, change, name):
    assert (
        source_info(load_sentiment_dataset(write_csv(change(benchmark), tmp_path / "a.csv")))["name"] == name
    )


def test_a_benchmarks_videos_keep_their_split_among_other_rows(benchmark, tmp_path):
    table = write_csv([*benchmark, FOREIGN], tmp_path / "a.csv")
    found = where(load_sentiment_dataset(table, columns={"split": ""}), "group")
    assert found == {video: standard_folds("mosi").get(video, "train") for video in found}


def test_neither_a_folders_name_nor_a_stored_one_makes_a_benchmark(benchmark, tmp_path):
    for name in ("mosi", "CMU-MOSEI"):
        (tmp_path / name).mkdir()
        write_csv([FOREIGN], tmp_path / name / "a.csv")
        assert source_info(load_sentiment_dataset(tmp_path / name))["name"] == f"{name}-custom"
    data = convert_source(write_csv(benchmark, tmp_path / "a.csv"), tmp_path / "out")
    assert source_info(load_sentiment_dataset(tmp_path / "out"))["name"] == "mosi"
    assert (
        source_info(load_sentiment_dataset(data.map(lambda row: {"label": -row["label"]})))["name"]
        == "dataset"
    )
