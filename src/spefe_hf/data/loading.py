"""`load_sentiment_dataset`: from whatever the user has to the reader for it."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from datasets import Dataset, DatasetDict, load_from_disk

from .cache import load_cached
from .folders import DATA_SUFFIXES, choose_files
from .folders import data_files as data_files
from .schema import Batches, Source, batch_clips, file_stamp, source_info
from .sniff import file_kind
from .splits import BENCHMARKS
from .table_reader import read_datasets, read_table_files

logger = logging.getLogger(__name__)

DataSource: TypeAlias = str | os.PathLike[str] | DatasetDict | Dataset
_FILE_SUFFIXES = (*DATA_SUFFIXES, ".json", ".txt", ".npy", ".hdf5", ".zip", ".mp4", ".wav")
_SAVED_MARKS = ("dataset_dict.json", "state.json")


def load_sentiment_dataset(
    source: DataSource,
    *,
    columns: Mapping[str, str] | None = None,
    require_labels: bool = True,
    seed: int = 0,
    transcripts: str | os.PathLike[str] | None = None,
    extract: bool = True,
    label_range: tuple[float, float] | None = None,
) -> DatasetDict:
    """Load clips as a memory-mapped `DatasetDict` with columns id, group, text, audio, video and label.

    A file's structure decides how it is read. The result is cached until the file changes, and
    `source_info` tells what was found, dropped or changed.

    Args:
        source: "demo", "mosi", "mosei", a file, a folder, a `DatasetDict`, or a Hub dataset's id, which
            may name a config, a file or a folder in it, as in `owner/name:config`.
        columns: our name to a table's header, as in `{"text": "Review"}`; "" ignores a column.
            `{"label": "Sentiment,Emotion"}` gives several targets: `label` and `emotion`.
            For a folder of `.csd` files: `text`, `audio`, `video` or `label` to a file's name.
        require_labels: False loads clips that are only to be scored. Labels may then be absent or NaN, and
            no split is made up: a source that names none comes back whole and in order, as `test`.
        seed: of the split that is made where the source names none.
        transcripts: the label CSV with the words for a MulT or MultiBench pickle, if it is not beside it.
        extract: False reads a table of video or audio files as it stands, and opens none of them.
        label_range: the ends of the labels' scale, if it is not -3 to 3. Its middle is neutral.

    Example:
        >>> data = load_sentiment_dataset("reviews.csv", columns={"text": "Review", "group": "Author"})
        >>> data["train"][0]["label"]
        1.5
    """
    words = Path(transcripts).expanduser().absolute() if transcripts else None
    state = Source("The dataset", "dataset", columns or {}, require_labels, seed, words, extract, label_range)
    identity, read = _locate(source, state)
    data = load_cached(identity, state, read)

    info = source_info(data)
    for what, count in info["notes"].items():
        logger.warning("%s: %s: %s", state.where, what, f"{count:,}")
    made = {"seeded": "with a seed", "standard": "by the standard folds of its benchmark videos"}
    if info["split"] in made:
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in data.items())
        logger.info("%s: split %s into %s", state.where, made[info["split"]], sizes)
    return data


def _locate(source: DataSource, state: Source) -> tuple[Any, Callable[[], Batches]]:
    """What identifies the source in the cache, and how to read it."""
    if isinstance(source, Mapping | Dataset):
        parts = {"": source} if isinstance(source, Dataset) else source
        if not all(isinstance(part, Dataset) for part in parts.values()):
            raise ValueError("Each split must be a datasets.Dataset. Build it with Dataset.from_list.")
        state.format = "datasets"
        identity = [[name, part._fingerprint, part.info.description] for name, part in parts.items()]
        return [identity, Path.cwd()], partial(read_datasets, source, state)

    state.where = os.fspath(source)
    if isinstance(source, str) and (name := source.lower()) in ("demo", *BENCHMARKS):
        if Path(source).exists():
            logger.warning("%r names the built-in dataset. For the one here, write ./%s", source, source)
        state.name = name
        return name, partial(_read_demo if name == "demo" else _read_benchmark, state)

    path = Path(source).expanduser()
    state.name = Path(os.path.abspath(path)).name  # noqa: PTH100 (resolving would follow links)
    found = None
    if isinstance(source, str) and _is_hub_id(source):
        from .hub_datasets import download_hub_dataset

        state.name = source.partition("/")[2].replace(":", "-").replace("/", "-")
        path, found = download_hub_dataset(source, state)
    elif not state.where or not path.exists():
        raise FileNotFoundError(
            f"{state.where!r} does not exist. Give a file, a folder, a Hub id, 'demo', 'mosi' or 'mosei'."
        )

    if found is None and any((path / mark).is_file() for mark in _SAVED_MARKS):
        files, read = [file for file in path.rglob("*") if file.is_file()], partial(_read_saved, path, state)
    else:
        if found is None:
            found = choose_files(data_files(path), path, state) if path.is_dir() else {path: None}
        files, read = list(found), partial(_read_files, found, state)
    return [path.absolute(), sorted([str(file), file_stamp(file)] for file in files)], read


def _is_hub_id(source: str) -> bool:
    """Whether this is `owner/name` and not, by the look of it, a mistyped path."""
    repo = source.partition(":")[0]
    return (
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo) is not None
        and not repo.lower().endswith(_FILE_SUFFIXES)
        and not Path(repo).parent.exists()
    )


def _read_files(files: dict[Path, str | None], source: Source) -> Batches:
    kinds = {file_kind(file) for file in files}
    if kinds == {"hdf5"}:
        from .csd import read_csd

        return read_csd(list(files), source)
    if kinds == {"pickle"}:
        from .pickles import read_pickles

        return read_pickles(files, source)
    return read_table_files(files, source)


def _read_saved(folder: Path, source: Source) -> Batches:
    source.format = "save_to_disk"
    try:
        saved = load_from_disk(str(folder))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{folder} is not a complete saved dataset ({error}). Save it again.") from None
    return read_datasets(saved, source)


def _read_benchmark(source: Source) -> Batches:
    from .download import download_benchmark
    from .pickles import read_pickles

    source.verified = True
    return read_pickles({download_benchmark(source.name): None}, source)


def _read_demo(source: Source) -> Batches:
    from .demo import generate_demo

    source.format = "demo"
    source.inherited["synthetic"] = True
    source.describe_features(extractor="synthetic", alignment="word")
    for split, clips in generate_demo().items():
        yield from batch_clips(split, clips, source.where)
