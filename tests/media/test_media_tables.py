"""A table of media files as a data source, and the commands that take one."""

import json
import os
import shutil
import sys

import pytest
from media_files import grey_pictures, say, write_media

from spefe_command import main
from spefe_hf.data import cache, clip_store, inspect_source, load_sentiment_dataset, media_tables, source_info
from spefe_hf.data.splits import standard_folds
from spefe_hf.media import FEATURE_SET, extract_dataset, recognition

pytestmark = pytest.mark.usefixtures("coded_face")


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: "dull")
    for name, words in {"a": "good", "b": "dull", "c": "not bad"}.items():
        write_media(tmp_path / f"{name}.mkv", say(words)[0], grey_pictures(25))
    (tmp_path / "c.txt").write_text("not bad")
    rows = "path,label,text,split\na.mkv,2,good,train\nb.mkv,-2,,train\nc.mkv,1,c.txt,validation\n"
    (tmp_path / "clips.csv").write_text(rows)
    return tmp_path / "clips.csv"


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are extracted."""
    names = []

    def recorded(path, transcript, real=media_tables.iter_segments, **options):
        names.append(path.name)
        return real(path, transcript, **options)

    monkeypatch.setattr(media_tables, "iter_segments", recorded)
    return names


def test_a_table_loads_as_its_extraction_does(table, tmp_path, caplog):
    data = load_sentiment_dataset(table)
    assert "lists 3 media files" in caplog.text
    assert source_info(data)["feature_set"] == FEATURE_SET
    extracted = extract_dataset(table, tmp_path / "out").data
    assert {name: split[:] for name, split in data.items()} == {n: s[:] for n, s in extracted.items()}
    assert data["train"]["text"] == ["good", "dull"]


def test_only_what_changed_is_extracted_again(table, tmp_path, opened):
    load_sentiment_dataset(table)
    load_sentiment_dataset(table)
    table.write_text(table.read_text().replace(",2,", ",3,"))
    assert load_sentiment_dataset(table)["train"][0]["label"] == 3
    assert sorted(opened) == ["a.mkv", "b.mkv", "c.mkv"]
    (tmp_path / "c.txt").write_text("Not bad!")
    assert load_sentiment_dataset(table)["validation"]["text"] == ["Not bad!"]
    assert opened[3:] == ["c.mkv"]


def test_the_shared_store_drops_the_clips_that_went_unused_longest(table, tmp_path, opened, monkeypatch):
    monkeypatch.setattr(media_tables, "cache_folder", lambda: tmp_path / "cache")

    def load(name, label):
        table.write_text(f"path,label,text\n{name}.mkv,{label},\n")
        load_sentiment_dataset(table)

    for name in "cd":
        shutil.copy(tmp_path / "b.mkv", tmp_path / f"{name}.mkv")
    load("b", -1)
    (size,) = (file.stat().st_size for file in tmp_path.glob("cache/media/*"))
    monkeypatch.setattr(clip_store, "MAX_SHARED_BYTES", 2 * size)
    for label, name in enumerate("cbdbc"):
        for file in tmp_path.glob("cache/media/*"):
            os.utime(file, (0, file.stat().st_mtime - 10))
        load(name, -label / 2)
    assert opened == ["b.mkv", "c.mkv", "d.mkv", "c.mkv"]
    assert len(list(tmp_path.glob("cache/media/*"))) == 2


def test_a_new_version_of_clips_goes_with_a_new_version_of_the_loaders_cache():
    clips = clip_store.CLIP_VERSION, FEATURE_SET["audio"]["version"], FEATURE_SET["video"]["version"]
    first_reading = {(2, "1", "1"): 2}  # add a row with a higher reading version, and raise that too
    assert first_reading[clips] <= cache.READING_VERSION


@pytest.mark.parametrize("command", ["extract", "convert"])
def test_labels_on_another_scale_need_no_second_extraction(table, tmp_path, opened, capsys, command):
    table.write_text(table.read_text().replace(",2,", ",5,").replace(",-2,", ",2,"))
    assert main([command, str(table), str(tmp_path / "out")]) == 1
    assert "--label_range" in capsys.readouterr().err
    assert main([command, str(table), str(tmp_path / "out"), "--label_range", "1", "5"]) == 0
    assert source_info(load_sentiment_dataset(tmp_path / "out"))["label_range"] == [1, 5]
    assert len(opened) == 3


def test_a_failed_file_is_named_and_returns_once_it_is_there(table, tmp_path, caplog):
    (tmp_path / "a.mkv").rename(tmp_path / "away")
    data = load_sentiment_dataset(table)
    assert "a.mkv is not a file" in caplog.text
    assert (len(data["train"]), list(source_info(data)["notes"].values())) == (1, [1])
    (tmp_path / "away").rename(tmp_path / "a.mkv")
    assert len(load_sentiment_dataset(table)["train"]) == 2


def test_a_table_without_its_files_is_no_text_dataset_unasked(tmp_path):
    (tmp_path / "clips.csv").write_text("path,label,text\ngone.mp4,-1,dull\n")
    with pytest.raises(ValueError, match=r"gone\.mp4 is not a file.*\(path=\)"):
        load_sentiment_dataset(tmp_path / "clips.csv")
    assert load_sentiment_dataset(tmp_path / "clips.csv", columns={"path": ""})["train"]["text"] == ["dull"]


def test_classes_are_extracted_and_another_scale_is_refused_first(table, opened):
    table.write_text("path,label,text\na.mkv,5,good\nb.mkv,1,dull\n")
    with pytest.raises(ValueError, match="--label_range"):
        load_sentiment_dataset(table)
    assert not opened
    table.write_text("path,label,text\na.mkv,Joy,good\nb.mkv,anger,dull\n")
    assert source_info(load_sentiment_dataset(table))["targets"][0]["names"] == ["anger", "joy"]


def test_split_files(table, tmp_path):
    table.unlink()
    (tmp_path / "train.csv").write_text("path,label,text\na.mkv,2,good\n")
    (tmp_path / "dev.csv").write_text("path,label\nb.mkv,-2\n")
    data = load_sentiment_dataset(tmp_path)
    assert {name: split["text"][:] for name, split in data.items()} == {
        "train": ["good"],
        "validation": ["dull"],
    }


def test_without_the_extra(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "spefe_hf.data.media_tables", None)
    with pytest.raises(ValueError, match=r'pip install "\.\[media\]"'):
        load_sentiment_dataset(table)
    assert inspect_source(table)["splits"]["train"]["clips"] == 2


def test_inspect_extracts_nothing(table, opened, capsys):
    assert main(["inspect", str(table)]) == 0
    assert "media files were not opened (training extracts them): 3" in capsys.readouterr().out
    assert not opened
    assert len(load_sentiment_dataset(table, require_labels=False)["train"][0]["audio"]) == 1


def test_a_benchmarks_labels_are_text_until_its_videos_are_there(tmp_path):
    video = next(iter(standard_folds("mosi")))
    labels = tmp_path / "label.csv"
    labels.write_text(f"video_id,clip_id,text,label,mode\n{video},3,GOOD,2,train\n")

    def described(source, **options):
        info = source_info(load_sentiment_dataset(source, **options))
        return info["name"], info["feature_set"] == FEATURE_SET

    assert described(labels) == ("label.csv", False)
    (tmp_path / "Raw" / video).mkdir(parents=True)
    write_media(tmp_path / "a.mkv", say("good")[0], grey_pictures(25)).rename(tmp_path / f"Raw/{video}/3.mp4")
    assert described(labels) == ("label.csv", True)
    assert described(labels, columns={"path": ""}) == ("label.csv", False)
    extract_dataset(labels, tmp_path / "mosi")
    assert described(tmp_path / "mosi") == ("label.csv", True)


def test_from_a_table_to_a_model_that_scores_files(table, tiny_backbone, tmp_path, capsys):
    assert main(["extract", str(table), str(tmp_path / "out"), "--workers", "1"]) == 0
    assert json.loads(capsys.readouterr().out)["clips"] == {"train": 2, "validation": 1}
    model = str(tmp_path / "model")
    options = ["--backbone", tiny_backbone, "--num_train_epochs", "1", "--output_dir", model]
    assert main(["train", "--dataset", str(table), *options]) == 0
    capsys.readouterr()
    assert main(["predict", model, str(tmp_path / "b.mkv"), str(table), "--dtype", "float32"]) == 0
    file, *rows = map(json.loads, capsys.readouterr().out.splitlines())
    assert file["modalities"] == ["text", "audio", "video"]
    assert file["score"] == pytest.approx(rows[1]["score"], abs=1e-5)
