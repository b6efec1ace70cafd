import errno
import os
import pickle
from pathlib import Path

import pytest

from spefe_hf.data import arrow_files, load_sentiment_dataset


def write_table(path):
    path.write_text(f"text,label\n{path.stem},-1\n")
    return path


@pytest.mark.parametrize("pattern", ["*.json", "*.arrow"])
@pytest.mark.parametrize("content", [None, b"", b"{}", b"[]", b'{"inputs": {}}', b"\xff" * 900, "half"])
def test_a_damaged_copy_is_made_again(tmp_path, cache_folder, monkeypatch, pattern, content):
    # After a power cut, a file can be damaged while its size and times say that it is not.
    monkeypatch.setattr("spefe_hf.data.schema.file_stamp", lambda path: [])
    monkeypatch.setattr("spefe_hf.data.cache.file_stamp", lambda path: [])
    table = write_table(tmp_path / "fine.csv")
    load_sentiment_dataset(table)
    file = next(cache_folder.rglob(pattern))
    whole = file.read_bytes()
    file.unlink()
    if content is not None:
        file.write_bytes(whole[: len(whole) // 2] if content == "half" else content)
    assert load_sentiment_dataset(table)["train"]["text"] == ["fine"]


def test_a_full_disk_gets_the_folder_and_the_cause(tmp_path, cache_folder, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "Error writing bytes to file")

    monkeypatch.setattr(arrow_files.pa.ipc, "new_stream", fill)
    with pytest.raises(OSError, match="No space left on device") as caught:
        load_sentiment_dataset(write_table(tmp_path / "fine.csv"))
    assert str(cache_folder) in str(caught.value)
    assert not list(cache_folder.rglob("*.arrow"))


def test_the_oldest_copies_that_nobody_has_open_make_room(tmp_path, monkeypatch):
    folders, opened = {}, {}
    for age, name in enumerate(["newer", "older", "inuse"], 1):
        opened[name] = load_sentiment_dataset(write_table(tmp_path / f"{name}.csv"))["train"]
        folders[name] = folder = Path(opened[name].cache_files[0]["filename"]).parent
        for path in (*folder.glob("*"), folder):
            os.utime(path, (0, 1e9 - age))
    monkeypatch.setattr("psutil.pid_exists", lambda pid: pid == os.getpid())
    for name in ("newer", "older"):  # as if a process that has ended had opened them
        mark = next(folders[name].glob("*.open"))
        mark.rename(mark.with_name(mark.name.replace(f".{os.getpid()}.", ".0.")))
        os.utime(folders[name], (0, 0))
    one = sum(path.stat().st_size for path in (folders["newer"], *folders["newer"].iterdir()))
    monkeypatch.setenv("SPEFE_CACHE_GB", str(3.5 * one / 1e9))

    load_sentiment_dataset(write_table(tmp_path / "fresh.csv"))
    assert [name for name, folder in folders.items() if folder.exists()] == ["newer", "inuse"]
    assert pickle.loads(pickle.dumps(opened["inuse"]))["text"] == ["inuse"]
    assert load_sentiment_dataset(tmp_path / "older.csv")["train"]["text"] == ["older"]
