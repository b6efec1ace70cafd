"""Writing a dataset as Parquet that plain `datasets.load_dataset` reads."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, DatasetDict

from ..output import exclusive, writing
from .loading import DataSource, data_files, load_sentiment_dataset
from .schema import BATCH_CLIPS, FORMAT_VERSION, METADATA_KEY, source_info
from .splits import BENCHMARKS, SPLITS

STAGING = ".spefe-splits.incomplete"
_COLUMNS_KEY = b"spefe-columns"  # in a file's metadata: the columns that it was written with
_USUAL_COLUMNS = {"id", "group", "text", "audio", "video", "label", "emotions"}


def convert_source(
    source: DataSource, out: str | os.PathLike[str], *, overwrite: bool = False, **options: Any
) -> DatasetDict:
    """Load `source` with `load_sentiment_dataset`'s options, write it to the folder `out`, and return it."""
    with claim_output(out, source) as folder:
        check_replaceable(folder, overwrite=overwrite)
        data = load_sentiment_dataset(source, **options)
        replace_splits(data, folder)
    return data


def write_parquet(
    data: Mapping[str, Dataset], out: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write `out/<split>.parquet` for each split, with the dataset's description in the file's metadata.

    The files take their names only when all are complete. `overwrite` replaces the split files that this
    package wrote, and no other file is ever touched.
    """
    with claim_output(out) as folder:
        check_replaceable(folder, overwrite=overwrite)
        replace_splits(data, folder)


@contextmanager
def claim_output(out: str | os.PathLike[str], source: object = None) -> Iterator[Path]:
    """Be the only writer of the folder `out`, which must hold no file of `source` in a split's place."""
    out = Path(out).expanduser()
    if out.exists() and not out.is_dir():
        raise FileExistsError(f"{out} is a file, and the output is a folder. Choose another name.")
    if isinstance(source, str | os.PathLike) and str(source).lower() not in ("demo", *BENCHMARKS):
        path = Path(source).expanduser()
        for read in filter(Path.exists, data_files(path) if path.is_dir() else [path]):
            if any(file.exists() and file.samefile(read) for file in _split_files(out)):
                raise FileExistsError(
                    f"The output would replace its own source, {read}. Choose another folder."
                )
    with exclusive(out):
        yield out


def check_replaceable(out: Path, *, overwrite: bool) -> None:
    """Refuse a folder in which a new dataset would replace, or be mixed with, what it must not."""
    for file, description in earlier_splits(out).items():
        if not description:
            raise in_the_way(file)
    for file, split in data_files(out).items():
        if file not in _split_files(out):
            if split or file.suffix.lower() == ".csd":
                raise FileExistsError(f"{file} would be read as part of the output. Choose another folder.")
        elif not overwrite:
            raise FileExistsError(f"{file} already exists. Choose another folder, or ask to overwrite it.")


def in_the_way(file: Path) -> FileExistsError:
    return FileExistsError(
        f"{file} is in the way, and SPEFE did not write it. Move it, or choose another folder."
    )


def earlier_splits(out: Path) -> dict[Path, dict[str, Any]]:
    """The description in each split file of `out`. It is empty unless the file is as this package left it."""

    def describe(file: Path) -> dict[str, Any]:
        try:
            schema = pq.read_schema(file) if file.is_file() else pa.schema([])
            metadata = schema.metadata or {}
            description = json.loads(metadata.get(METADATA_KEY, "{}"))
            columns = json.loads(metadata.get(_COLUMNS_KEY, "null")) or _USUAL_COLUMNS
        except ValueError:  # not Parquet, or not JSON
            return {}
        # Metadata outlives a user's renaming of the file, or adding of a column.
        ours = isinstance(description, dict) and description.get("part") == file.stem
        return description if ours and set(schema.names) <= set(columns) else {}

    return {file: describe(file) for file in _split_files(out) if os.path.lexists(file)}


def replace_splits(data: Mapping[str, Dataset], out: Path) -> None:
    """Replace the dataset in a folder that is claimed and checked."""
    staging = out / STAGING
    try:
        with writing(out):
            staging.mkdir(exist_ok=True)  # a killed command leaves it
            for split, dataset in data.items():
                _write_split(dataset, split, staging / f"{split}.parquet")
        check_replaceable(out, overwrite=True)  # hours may have passed
        with writing(out):
            for file in _split_files(out):  # first, so that a kill cannot leave old and new splits together
                file.unlink(missing_ok=True)
            for split in sorted(data, key=lambda split: split == "train"):
                (staging / f"{split}.parquet").rename(out / f"{split}.parquet")
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _split_files(out: Path) -> list[Path]:
    return [out / f"{split}.parquet" for split in SPLITS]


def _write_split(dataset: Dataset, split: str, path: Path) -> None:
    description = {"feature_set": {}, "version": FORMAT_VERSION} | source_info(dataset) | {"part": split}
    schema = dataset.features.arrow_schema
    ours = {METADATA_KEY: json.dumps(description), _COLUMNS_KEY: json.dumps(schema.names)}
    schema = schema.with_metadata(schema.metadata | ours)
    # Dictionaries and statistics cost time on millions of distinct floats, and give nothing back.
    with pq.ParquetWriter(
        path, schema, use_dictionary=["group"], write_statistics=False, write_page_checksum=True
    ) as writer:
        for batch in dataset.with_format("arrow").iter(BATCH_CLIPS):
            writer.write_table(batch)
