"""What a conversion may replace, and what it must leave."""

import errno

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spefe_hf.data import convert, convert_source, load_sentiment_dataset, write_parquet


@pytest.fixture
def table(tmp_path):
    (tmp_path / "a.csv").write_text("text,label,split\ngood,2,train\nbad,-2,train\ndull,-1,validation\n")
    return tmp_path / "a.csv"


@pytest.fixture
def out(table, tmp_path):
    convert_source(table, tmp_path / "out")
    return tmp_path / "out"


def contents(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


@pytest.mark.parametrize("kind", ["parquet", "text", "folder", "renamed", "with a column added"])
def test_a_users_file_is_never_replaced(table, out, monkeypatch, kind):
    test, train = out / "test.parquet", out / "train.parquet"
    {
        "parquet": lambda: pq.write_table(pa.table({"text": ["mine"], "label": [1.0]}), test),
        "text": lambda: test.write_text("mine"),
        "folder": test.mkdir,
        "renamed": lambda: train.rename(test),
        "with a column added": lambda: pq.write_table(
            pq.read_table(train).append_column("note", [["a", "b"]]), train
        ),
    }[kind]()
    before = contents(out)
    monkeypatch.setattr(convert, "load_sentiment_dataset", None)  # refused before any work
    with pytest.raises(FileExistsError, match=r"\.parquet is in the way"):
        convert_source(table, out, overwrite=True)
    assert contents(out) == before


@pytest.mark.parametrize("source", ["out", "out/validation.parquet", "out/../out", "link", "linked"])
def test_a_source_is_never_replaced(out, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(out)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / "train.parquet").symlink_to(out / "train.parquet")
    before = contents(out)
    with pytest.raises(FileExistsError, match="its own source"):
        convert_source(source, out, overwrite=True)
    assert contents(out) == before


def test_our_files_are_known_whatever_their_columns_and_without_a_list_of_them(table, out):
    data = load_sentiment_dataset(table)
    write_parquet({"test": data["train"].add_column("stars", [5, 1])}, out, overwrite=True)
    convert_source(table, out, overwrite=True)
    train = pq.read_table(out / "train.parquet")
    pq.write_table(
        train.replace_schema_metadata({"spefe": train.schema.metadata[b"spefe"]}), out / "train.parquet"
    )
    write_parquet({"test": data["train"]}, out, overwrite=True)
    assert [file.name for file in out.iterdir()] == ["test.parquet"]


def test_the_output_may_lie_beside_its_source(table, tmp_path):
    convert_source(table, tmp_path)
    assert load_sentiment_dataset(tmp_path / "train.parquet")["train"]["text"] == ["good", "bad"]


def test_of_two_conversions_into_one_folder_the_second_is_refused(table, tmp_path, monkeypatch):
    def load_while_another_starts(source):
        data = load_sentiment_dataset(source)
        with pytest.raises(OSError, match="Another command is writing"):
            write_parquet(data, tmp_path / "new", overwrite=True)
        return data

    monkeypatch.setattr(convert, "load_sentiment_dataset", load_while_another_starts)
    convert_source(table, tmp_path / "new")
    assert {file.name for file in (tmp_path / "new").iterdir()} == {"train.parquet", "validation.parquet"}


def test_a_full_disk_gets_the_folder_and_the_cause(table, out, monkeypatch):
    def full(writer, batch):
        raise OSError(errno.ENOSPC, "Error writing bytes to file")

    before = contents(out)
    monkeypatch.setattr(pq.ParquetWriter, "write_table", full)
    with pytest.raises(OSError, match=r"Cannot write to .*out: No space left"):
        convert_source(table, out, overwrite=True)
    assert contents(out) == before
