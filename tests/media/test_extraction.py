import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from media_files import grey_pictures, say, silence, write_media
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from spefe_hf.data import convert_source, extraction, load_sentiment_dataset, media_tables, source_info
from spefe_hf.errors import ModelUnavailableError, ReaderError
from spefe_hf.media import AUDIO_WIDTH, FEATURE_SET, VIDEO_WIDTH, extract_dataset, recognition
from spefe_hf.output import exclusive

pytestmark = pytest.mark.usefixtures("coded_speech")


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr(recognition, "transcribe", lambda *_, **__: "Very dull.")
    (tmp_path / "mes vidéos").mkdir()
    write_media(tmp_path / "mes vidéos" / "a b.mkv", say("good _ so good")[0], grey_pictures(60))
    write_media(tmp_path / "b.wav", say("very dull")[0])
    write_media(tmp_path / "c.wav", say("not bad")[0])
    (tmp_path / "c.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nNot bad\n")
    rows = "path,label,text\nmes vidéos\\a b.mkv,2,Good. So good\nb.wav,-2,\nc.wav,1,c.srt\n"
    (tmp_path / "clips.csv").write_text(rows, "utf-8")
    return tmp_path / "clips.csv"


def clips_of(data):
    return {clip["text"]: clip for split in data.values() for clip in split}


def test_a_table_becomes_a_dataset(table, tmp_path, capsys):
    threads = torch.get_num_threads()
    result = extract_dataset(table, tmp_path / "out", workers=2)
    assert (result.failures, result.resumed, torch.get_num_threads()) == ([], 0, threads)
    assert "3/3" in capsys.readouterr().err
    data = load_sentiment_dataset(tmp_path / "out")
    assert source_info(data)["feature_set"] == FEATURE_SET
    clips = clips_of(data)
    assert {text: clip["label"] for text, clip in clips.items()} == {
        "Good. So good": 2,
        "Very dull.": -2,
        "Not bad": 1,
    }
    assert np.shape(clips["Good. So good"]["audio"]) == (3, AUDIO_WIDTH)
    assert np.shape(clips["Good. So good"]["video"]) == (3, VIDEO_WIDTH)
    assert len(clips["Not bad"]["video"]) == 0


def test_failures_are_listed_and_the_rest_is_kept(table, tmp_path, server):
    (tmp_path / "corrupt.mp4").write_bytes(b"no video")
    write_media(tmp_path / "silent.wav", silence(1))
    bad = {
        "corrupt.mp4,0,": "is corrupt",
        "gone.mp4,0,": "is not a file",
        f"{server.url}/a.mp4,0,": "URLs are not opened",
        "silent.wav,0,": "no clear English speech",
        "b.wav,0,I liked this a lot": "does not match",
        "b.wav,0,gone.srt": "gone.srt",
        ",0,hello": "names no media file",
        "x" * 300 + ",0,": "x" * 300,
    }
    table.write_text(table.read_text("utf-8") + "\n".join(bad), "utf-8")
    result = extract_dataset(table, tmp_path / "out")
    listed = (tmp_path / "out" / "failed.txt").read_text("utf-8").splitlines()
    for cause, failure, line in zip(bad.values(), result.failures, listed, strict=True):
        assert cause in failure.cause
        assert failure.cause in line
    assert len(clips_of(load_sentiment_dataset(tmp_path / "out"))) == 3
    assert not server.requests


def test_an_interrupted_run_resumes(table, tmp_path, monkeypatch):
    def interrupted(path, transcript, real=media_tables.iter_segments, **options):
        if path.name == "c.wav":
            raise KeyboardInterrupt
        return real(path, transcript, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(media_tables, "iter_segments", interrupted)
        extract_dataset(table, tmp_path / "out", workers=1)
    assert extract_dataset(table, tmp_path / "out").resumed == 2


def test_a_rerun_follows_changes(table, tmp_path):
    out = tmp_path / "out"
    extract_dataset(table, out)
    table.write_text(table.read_text("utf-8").replace("b.wav,-2", "b.wav,-3"), "utf-8")
    (tmp_path / "c.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nNot bad!\n")
    assert extract_dataset(table, out).resumed == 2
    clips = clips_of(load_sentiment_dataset(out))
    assert (clips["Very dull."]["label"], clips["Not bad!"]["label"]) == (-3, 1)
    for stored in out.glob(".extracted/*.safetensors"):
        stored.write_bytes(stored.read_bytes()[:-4])
    assert extract_dataset(table, out).resumed == 0


def test_another_tables_dataset_is_not_replaced_unasked(table, tmp_path):
    extract_dataset(table, tmp_path / "out")
    (tmp_path / "other.csv").write_text("path,label\nb.wav,1\n")
    with pytest.raises(FileExistsError, match="already exists"):
        extract_dataset(tmp_path / "other.csv", tmp_path / "out")
    extract_dataset(tmp_path / "other.csv", tmp_path / "out", overwrite=True)
    assert list(clips_of(load_sentiment_dataset(tmp_path / "out"))) == ["Very dull."]


def test_a_conversion_that_took_the_folder_is_not_replaced_unasked(table, tmp_path):
    extract_dataset(table, tmp_path / "out")
    convert_source("demo", tmp_path / "out", overwrite=True)
    with pytest.raises(FileExistsError, match="already exists"):
        extract_dataset(table, tmp_path / "out")


@pytest.mark.parametrize("name", ["failed.txt", "test.parquet"])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_users_file_in_the_way_is_refused_before_any_work(table, tmp_path, monkeypatch, name, earlier):
    out = tmp_path / "out"
    extract_dataset(table, out) if earlier else out.mkdir()
    (out / name).write_text("takes that failed\n")
    monkeypatch.setattr(extraction, "complete_jobs", None)
    with pytest.raises(FileExistsError, match=f"{name} is in the way"):
        extract_dataset(table, out, overwrite=True)
    assert (out / name).read_text() == "takes that failed\n"


def test_a_second_writer_is_refused(table, tmp_path):
    with exclusive(tmp_path / "out"), pytest.raises(OSError, match="Another command is writing"):
        extract_dataset(table, tmp_path / "out")


@pytest.mark.parametrize("rerun", [False, True])
def test_a_kill_between_any_two_writes_leaves_a_folder_that_resumes(table, tmp_path, monkeypatch, rerun):
    out, copies = tmp_path / "out", (tmp_path / f"killed-{k}" for k in itertools.count())
    table.write_text(table.read_text("utf-8") + "gone.mp4,0,\n", "utf-8")
    if rerun:
        extract_dataset(table, out)

    def copying(step):
        """A copy of the folder is what a kill would leave: no cleanup has run."""

        def run(path, *args, **options):
            if out in Path(path).parents:
                shutil.copytree(out, next(copies))
            return step(path, *args, **options)

        return run

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        expected = clips_of(extract_dataset(table, out, workers=1).data)
    killed = list(tmp_path.glob("killed-*"))
    assert len(killed) > 8
    for folder in killed:
        stored = len(list(folder.glob(".extracted/*.safetensors")))
        assert extract_dataset(table, folder, progress=False).resumed == stored
        assert clips_of(load_sentiment_dataset(folder)).keys() == expected.keys()
        assert {file.name for file in folder.iterdir()} == {file.name for file in out.iterdir()}


def test_a_full_disk_is_named_and_is_no_clips_failure(table, tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match=r"Cannot write to .*out.*No space left"):
        extract_dataset(table, tmp_path / "out")
    assert not (tmp_path / "out" / "failed.txt").exists()


@pytest.mark.parametrize("error", [TypeError("no such keyword"), ValueError("shapes differ")])
def test_our_own_fault_is_not_listed_as_the_files(table, tmp_path, monkeypatch, error):
    def faulty(path, transcript, real=media_tables.iter_segments, **options):
        if path.suffix in affected:
            raise error
        return real(path, transcript, **options)

    monkeypatch.setattr(media_tables, "iter_segments", faulty)
    affected = {".wav", ".mkv"}
    with pytest.raises(ReaderError, match=f"no known fault of the file.*{error}"):
        extract_dataset(table, tmp_path / "out")
    assert not (tmp_path / "out" / "failed.txt").exists()
    affected = {".mkv"}
    (failure,) = extract_dataset(table, tmp_path / "out").failures
    assert "no known fault of the file" in failure.cause


def test_clips_of_reading_version_1_stand_unless_they_may_be_wrong(table, tmp_path):
    out = tmp_path / "out"
    write_media(tmp_path / "long.wav", say("so " + "_ " * 21 + "long")[0])
    table.write_text(table.read_text("utf-8") + "long.wav,0,so long\nb.wav,-1,ANN: very dull\n", "utf-8")
    extract_dataset(table, out)
    for file in out.glob(".extracted/*.safetensors"):
        with safe_open(file, "numpy") as stored:
            text = stored.metadata()["text"].replace("very dull", "ANN: very dull")
        rows = load_file(file)
        save_file(rows | {"audio": np.full_like(rows["audio"], 7)}, file, {"text": text})
    clips = clips_of(extract_dataset(table, out).data)
    # The others are faceless, transcribed by Whisper, longer than a window, and labelled with a name.
    assert len(clips) == 5
    assert [text for text, clip in clips.items() if np.all(np.array(clip["audio"]) == 7)] == ["Not bad"]


def test_mmsa_layout(tmp_path):
    rows = "video_id,clip_id,text,label,mode\n-v1,3,GOOD,2,train\nv2,0,BAD,-2,valid\n"
    (tmp_path / "label.csv").write_text(rows)
    with pytest.raises(ValueError, match="no 'path' column"):
        extract_dataset(tmp_path / "label.csv", tmp_path / "out")
    for video, clip, text in [("-v1", 3, "good"), ("v2", 0, "bad")]:
        (tmp_path / "Raw" / video).mkdir(parents=True)
        write_media(tmp_path / "a.mkv", say(text)[0]).rename(tmp_path / "Raw" / video / f"{clip}.mp4")
    extract_dataset(tmp_path / "label.csv", tmp_path / "out")
    data = load_sentiment_dataset(tmp_path / "out")
    assert {name: (split[0]["id"], split[0]["group"]) for name, split in data.items()} == {
        "train": ("-v1$_$3", "-v1"),
        "validation": ("v2$_$0", "v2"),
    }


def test_a_missing_model_stops_the_run(table, tmp_path, monkeypatch):
    def unavailable(samples):
        raise ModelUnavailableError("no model")

    monkeypatch.setattr(recognition, "score_letters", unavailable)
    with pytest.raises(OSError, match=r"^no model$"):
        extract_dataset(table, tmp_path / "out")


def test_when_every_clip_fails(tmp_path):
    (tmp_path / "clips.csv").write_text("path,label\ngone.mp4,1\n")
    with pytest.raises(ValueError, match=r"1 of 1 clips failed.*gone\.mp4 is not a file"):
        extract_dataset(tmp_path / "clips.csv", tmp_path / "out")
