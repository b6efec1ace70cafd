"""What holds for every source: the schema, the cache, conversion, the report and wrong files."""

import json
import os
import pickle
import zipfile

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_samples import WRITERS, assert_holds, label_rows, make_clips, write_csv
from datasets import Array2D, Dataset, DatasetDict, Value

from spefe_hf.data import (
    convert_source,
    dataset_hash,
    format_report,
    inspect_source,
    load_sentiment_dataset,
    source_info,
)


@pytest.mark.parametrize("layout", WRITERS)
def test_every_layout_gives_the_same_clips(layout, clips, tmp_path):
    data = load_sentiment_dataset(WRITERS[layout](clips, tmp_path))
    assert_holds(data, clips)
    assert data["train"].column_names[:6] == ["id", "group", "text", "audio", "video", "label"]
    assert data["train"].features["audio"] == Array2D((None, 74), "float32")
    assert data["train"].features["label"] == Value("float32")
    info = source_info(data)
    assert (info["format"], info["synthetic"], info["version"]) == (layout.split("/")[0], False, 1)
    assert info["notes"] == {}
    by_frame = layout.startswith(("mmsa-unaligned", "mmim"))
    assert info["feature_set"]["video"]["alignment"] == ("frame" if by_frame else "word")


def test_demo_is_called_synthetic():
    info = source_info(load_sentiment_dataset("Demo"))
    assert (info["name"], info["synthetic"]) == ("demo", True)
    assert info["feature_set"]["audio"] == {"extractor": "synthetic", "alignment": "word"}


def test_moseis_videos_keep_their_ids(tmp_path):
    clips = make_clips("mosei")
    data = load_sentiment_dataset(write_csv(label_rows(clips), tmp_path / "mosi.csv"))
    assert data["train"][0]["id"].startswith("-")
    assert_holds(data, clips, ("group", "text", "label"))
    assert data["train"][0]["audio"] == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"\n<!DOCTYPE html><html>Quota exceeded", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (pickle.dumps({"train": [1, 2, 3]})[:-5], "cut short"),
        (b"PAR1 and nothing else", "cut short"),
        (b"\x89HDF\r\n\x1a\n" + bytes(20), "cut short"),
        (b"\x00\x00\x00 ftypisom", "extract its features"),
        ("text,label\nfine,1\n".encode("utf-16")[:-1], "not UTF-16 text throughout"),
        (("text,label\n" + "café,1\n" * 300).encode() + b"caf\xe9,1\n", "not utf-8 text throughout"),
        (b"\xd0\xcf\x11\xe0" + bytes(20), "plain .xlsx"),
        (b"text,label\n", "no clips"),
        (b'[{"text": "a", "label": 1}]', "one object on each line"),
        (pickle.dumps(3), "no samples"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_file_is_named_with_its_cause(content, cause, tmp_path, cache_folder):
    (tmp_path / "data.pkl").write_bytes(content)
    with pytest.raises(ValueError, match=rf"data\.pkl.*{cause}"):
        load_sentiment_dataset(tmp_path / "data.pkl")
    assert not list(cache_folder.rglob("*.arrow"))


def test_paths_that_hold_no_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for missing in ("nothing", "data/nothing", "elsewhere/clips.csv", ""):
        with pytest.raises(FileNotFoundError, match="does not exist"):
            load_sentiment_dataset(missing)
    with pytest.raises(FileNotFoundError, match="holds no data file"):
        load_sentiment_dataset("data")
    zipfile.ZipFile("sheet.xlsx", "w").writestr("a", "b")
    with pytest.raises(ValueError, match="does not open as an Excel workbook"):
        load_sentiment_dataset("sheet.xlsx")


@pytest.mark.parametrize(
    "names", [("a.csv", "b.csv"), ("train.csv", "train_old.csv"), ("label.csv", "Processed/a.pkl")]
)
def test_a_folder_with_rival_files_is_not_guessed_at(names, tmp_path):
    (tmp_path / "Processed").mkdir()
    for name in names:
        (tmp_path / name).write_text("text,label\nfine,1\n")
    with pytest.raises(ValueError, match="several data files"):
        load_sentiment_dataset(tmp_path)


@pytest.mark.parametrize("label", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("layout", ["mult/multibench", "csd", "csv", "jsonl", "parquet", "datasets"])
def test_a_label_that_is_not_finite_names_its_clip(layout, label, clips, tmp_path):
    clips["validation"][1] |= {"label": label, "emotions": [np.nan] * 6}
    with pytest.raises(
        ValueError, match=f"label.*{clips['validation'][1]['group']}|{clips['validation'][1]['group']}.*label"
    ):
        load_sentiment_dataset(WRITERS[layout](clips, tmp_path))


def test_infinite_features_become_missing_and_are_counted(clips, tmp_path, caplog):
    clips["train"][0]["audio"] = clips["train"][0]["audio"].astype(np.float64)
    clips["train"][0]["audio"][1, :3] = [-np.inf, 1e300, np.nan]
    data = load_sentiment_dataset(WRITERS["mag-bert"](clips, tmp_path))
    assert np.isnan(data["train"][0]["audio"][1][:4]).tolist() == [True, True, True, False]
    assert source_info(data)["notes"] == {"infinite audio values made NaN (missing)": 2}
    assert "infinite audio values" in caplog.text


@pytest.mark.parametrize("layout", ["misa", "csv", "parquet"])
def test_a_clip_of_another_width_is_named(layout, clips, tmp_path):
    clips["test"][4]["video"] = clips["test"][4]["video"][:, :20]
    with pytest.raises(ValueError, match=f"{clips['test'][4]['group']}.*width 20.*width 35"):
        load_sentiment_dataset(WRITERS[layout](clips, tmp_path))


def test_the_second_load_maps_the_cache_and_a_changed_file_is_read_again(clips, tmp_path):
    table = WRITERS["csv"](clips, tmp_path)
    first = load_sentiment_dataset(table)
    allocated = pa.total_allocated_bytes()
    second = load_sentiment_dataset(table)
    assert second.cache_files == first.cache_files
    assert pa.total_allocated_bytes() <= allocated

    feature_file, before = tmp_path / "audio0.npy", (tmp_path / "audio0.npy").stat()
    np.save(feature_file, np.zeros_like(clips["train"][0]["audio"]))
    os.utime(feature_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not np.any(load_sentiment_dataset(table)["train"][0]["audio"])
    table.write_text(table.read_text().replace("movie", "films"))
    assert "films" in " ".join(load_sentiment_dataset(table)["train"]["text"])
    assert_holds(pickle.loads(pickle.dumps(first)), clips)  # as a data loader's worker would get it


def test_conversion_keeps_content_and_feature_set(clips, tmp_path):
    data = convert_source(WRITERS["csd"](clips, tmp_path / "csd"), tmp_path / "new" / "out")
    again = load_sentiment_dataset(tmp_path / "new" / "out")
    assert dataset_hash(again) == dataset_hash(data)
    known = {"extractor": "COVAREP", "normalization": "none", "alignment": "word"}
    assert source_info(again)["feature_set"]["audio"] == known
    assert list(load_sentiment_dataset(tmp_path / "new" / "out" / "validation.parquet")) == ["validation"]

    plain = datasets.load_dataset(str(tmp_path / "new" / "out"), cache_dir=str(tmp_path / "plain"))
    assert plain["train"].features == data["train"].features
    assert dataset_hash(plain) == dataset_hash(data)
    assert source_info(plain) == {}

    data.save_to_disk(tmp_path / "saved")
    assert source_info(load_sentiment_dataset(tmp_path / "saved"))["feature_set"]["audio"] == known


def test_conversion_replaces_only_its_own_files_and_only_when_asked(clips, tmp_path):
    out = tmp_path / "out"
    convert_source(WRITERS["jsonl"](clips, tmp_path), out)
    (out / "notes.txt").write_text("mine")
    smaller = write_csv(label_rows({"train": clips["train"]}), tmp_path / "small.csv")
    with pytest.raises(FileExistsError, match="already exists"):
        convert_source(smaller, out)
    with pytest.raises(FileExistsError, match="is a file"):
        convert_source(smaller, smaller, overwrite=True)
    assert_holds(load_sentiment_dataset(out), clips)

    convert_source(smaller, out, overwrite=True)
    assert sorted(file.name for file in out.iterdir()) == ["notes.txt", "train.parquet"]
    (out / "test.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"test\.csv"):
        convert_source(smaller, out, overwrite=True)


def test_a_failed_conversion_leaves_things_as_they_were(clips, tmp_path, monkeypatch):
    source, outputs = WRITERS["jsonl"](clips, tmp_path), tmp_path / "outputs"
    convert_source(source, outputs / "old")
    before = {file: file.is_file() and file.read_bytes() for file in outputs.rglob("*")}

    def fill_the_disk(writer, table):
        raise OSError("No space left on device")

    monkeypatch.setattr(pq.ParquetWriter, "write_table", fill_the_disk)
    for name in ("old", "new"):
        with pytest.raises(OSError, match="No space"):
            convert_source(source, outputs / name, overwrite=True)
    assert {file: file.is_file() and file.read_bytes() for file in outputs.rglob("*")} == before


def test_a_flipped_bit_in_a_converted_file_is_noticed(clips, tmp_path):
    convert_source(WRITERS["jsonl"](clips, tmp_path), tmp_path / "out")
    content = bytearray((tmp_path / "out" / "train.parquet").read_bytes())
    content[3000] ^= 1  # among the audio values
    (tmp_path / "out" / "train.parquet").write_bytes(content)
    with pytest.raises(ValueError, match=r"train\.parquet.*damaged"):
        load_sentiment_dataset(tmp_path / "out")


def test_format_version_1_opens_and_a_later_one_is_refused(tmp_path):
    table = pa.table({"id": ["a"], "group": ["g"], "text": ["x"], "audio": [[[1.0, 2.0]]], "label": [-1.0]})
    stored = {
        "name": "talks",
        "synthetic": True,
        "feature_set": {"audio": {"extractor": "E"}},
        "part": "test",
    }

    def load(version):
        metadata = {"spefe": json.dumps(stored | {"version": version})}
        pq.write_table(table.replace_schema_metadata(metadata), tmp_path / f"{version}.parquet")
        return load_sentiment_dataset(tmp_path / f"{version}.parquet")

    info = source_info(load(1)["test"])
    assert (info["name"], info["synthetic"], info["feature_set"]["audio"]) == (
        "talks",
        True,
        {"extractor": "E"},
    )
    with pytest.raises(ValueError, match="later release"):
        load(3)


def test_the_hash_follows_content_and_not_chunks(clips, tmp_path):
    data = load_sentiment_dataset(WRITERS["aobert"](clips, tmp_path))
    train = data["train"]
    pieces = datasets.concatenate_datasets([train.select([0, 1]), train.select(range(2, 6))])
    changed = [
        train.select([1, 0, 2, 3, 4, 5]),
        train.map(lambda row: {"label": row["label"] + 1}),
        train.map(lambda row: {"text": row["text"].upper()}),
        train.map(lambda row: {"audio": row["audio"][1:]}),
        train.remove_columns("emotions"),
    ]
    assert dataset_hash({"train": pieces.with_format("numpy")}) == dataset_hash({"train": train})
    assert len({dataset_hash({"train": split}) for split in [train, *changed]}) == 1 + len(changed)
    assert dataset_hash({"test": train}) != dataset_hash({"train": train})


def test_a_selection_of_a_dataset_is_read_as_selected(clips, tmp_path):
    data = load_sentiment_dataset(WRITERS["parquet"](clips, tmp_path))
    chosen = load_sentiment_dataset(DatasetDict(dev=data["train"].select([4, 0]).with_format("numpy")))
    assert_holds(chosen, {"validation": [clips["train"][4], clips["train"][0]]})
    with pytest.raises(ValueError, match="'extra'"):
        load_sentiment_dataset(DatasetDict(extra=data["train"]))


def test_the_report_counts_what_is_wrong():
    nan = float("nan")
    train = {"id": ["a", "a"], "group": ["v", "w"], "text": ["so good", ""], "label": [2.6, nan]}
    test = {"id": ["b"], "group": ["v"], "text": ["bad"], "label": [-1.0], "audio": [[[0.0, 0.0]]]}
    train["audio"] = [[[nan, nan], [1.0, float("inf")]], []]
    report = inspect_source(DatasetDict(train=Dataset.from_dict(train), test=Dataset.from_dict(test)))
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    assert report["widths"] == {"audio": 2, "video": None}
    assert report["duplicate_ids"] == {"count": 1, "examples": ["a"]}
    assert report["groups_in_several_splits"] == {"count": 1, "examples": ["v"]}
    found = report["splits"]["train"]
    length = {"min": 0, "mean": 1.0, "max": 2}
    assert found["audio"] == {
        "length": length,
        "missing_clips": 1,
        "missing_steps": 1,
        "non_finite_values": 1,
    }
    assert (found["label"]["missing_clips"], found["label"]["histogram"]["3"]) == (1, 1)
    lines = [" ".join(line.split()) for line in format_report(report).splitlines()]
    assert {"clips 2 1", "label nearest -1 0 1", "duplicate ids: 1, such as 'a'", "video: none"} <= set(lines)
