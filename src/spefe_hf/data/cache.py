"""A reader's output as memory-mapped Arrow files, kept for as long as the source stays the same."""

import errno
import hashlib
import json
import os
import shutil
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets
import psutil
import pyarrow as pa
from datasets import Dataset, DatasetDict, DatasetInfo, NamedSplit
from datasets.table import MemoryMappedTable
from filelock import FileLock, Timeout

from .arrow_files import write_splits
from .labels import check_label_scale
from .schema import Batches, Source, dataset_features, file_stamp

READING_VERSION = 3  # raise it whenever a reader comes to give something else for the same file
MAX_GIGABYTES = 20.0  # unless SPEFE_CACHE_GB says otherwise
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MONTH = 30 * 24 * 3600


def cache_folder() -> Path:
    return Path(datasets.config.HF_DATASETS_CACHE) / "spefe"


def load_cached(identity: Any, source: Source, read: Callable[[], Batches]) -> DatasetDict:
    """The dataset that `read` yields, which is called only if there is no fresh copy.

    Args:
        identity: JSON values that tell this source from any other.
    """
    root, limit = cache_folder(), _limit()
    options = [dict(source.columns), source.require_labels, source.seed, source.transcripts, source.extract]
    options += [source.label_range, source.name]
    text = json.dumps([READING_VERSION, identity, options], default=str, sort_keys=True)
    key = hashlib.sha256(text.encode()).hexdigest()[:24]
    index = root / f"{key}.json"
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{key}.lock"):  # the ranks of a distributed run convert once between them
            data = _open_if_fresh(index)
            if data is None:
                data = _open(_convert(source, read, index), root)
                _make_room(root, limit)
    except OSError as error:
        in_cache = error.filename and Path(error.filename).is_relative_to(root.parent)
        if not in_cache and error.errno not in _NO_ROOM:
            raise
        raise OSError(
            f"Could not write the cache of {source.where} in {root}: {os.strerror(error.errno or 0)}. "
            "Make room there, or set HF_DATASETS_CACHE to another folder."
        ) from error
    if source.require_labels:
        check_label_scale(data, source.where)
    return data


def _convert(source: Source, read: Callable[[], Batches], index: Path) -> dict[str, Any]:
    # A new folder each time: datasets that are open still map the earlier one.
    folder = index.with_name(f"{index.stem}-{uuid.uuid4().hex[:8]}")
    folder.mkdir()
    try:
        entry = write_splits(source, read(), folder) | {"folder": folder.name, "inputs": source.inputs}
        (folder / "index.json").write_text(json.dumps(entry), "utf-8")
        (folder / "index.json").replace(index)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return entry


def _open_if_fresh(index: Path) -> DatasetDict | None:
    """None if the source has changed, or if any file of the copy is absent or damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException):
        entry = json.loads(index.read_text("utf-8"))
        if all(file_stamp(Path(path)) == was for path, was in entry["inputs"].items()):
            data = _open(entry, index.parent)
            if data.num_rows == entry["splits"]:
                return data
    return None


def _open(entry: dict[str, Any], root: Path) -> DatasetDict:
    folder, description = root / entry["folder"], entry["description"]
    # Workers open a dataset again by its path, so the files must stay for as long as this process lives.
    (folder / f"{socket.gethostname()}.{os.getpid()}.open").touch()
    features = dataset_features(entry["columns"], entry["widths"], description["targets"])
    info = DatasetInfo(description=json.dumps(description), features=features)
    data = DatasetDict()
    for split in entry["splits"]:
        # The files hold plain lists, as a width is unknown until a clip has rows. The cast copies nothing.
        table = MemoryMappedTable.from_file(str(folder / f"{split}.arrow")).cast(features.arrow_schema)
        data[split] = Dataset(table, info, NamedSplit(split), fingerprint=f"{folder.name}-{split}")
    return data


def _limit() -> float:
    try:
        return 1e9 * float(os.environ.get("SPEFE_CACHE_GB") or MAX_GIGABYTES)
    except ValueError:
        raise ValueError("SPEFE_CACHE_GB is not a number. Give gigabytes, as in 20.") from None


def _make_room(root: Path, limit: float) -> None:
    """Delete the copies that were opened longest ago, except those in use, until the rest fit the limit."""
    copies = []
    for folder in root.glob(f"{'[0-9a-f]' * 24}-*/"):
        with suppress(OSError):  # another process is deleting it
            stats = [path.stat() for path in (folder, *folder.iterdir())]
            copies.append((max(s.st_mtime for s in stats), sum(s.st_size for s in stats), folder))
    total = sum(size for _, size, _ in copies)
    for _, size, folder in sorted(copies):
        if total <= limit:
            return
        key = folder.name.partition("-")[0]
        with suppress(Timeout, OSError), FileLock(root / f"{key}.lock", timeout=0):
            if not any(map(_is_running, folder.glob("*.open"))):
                shutil.rmtree(folder)
                total -= size
                if not any(root.glob(f"{key}-*")):
                    (root / f"{key}.json").unlink()


def _is_running(mark: Path) -> bool:
    """Whether the process that left this mark lives. One on another machine is given a month."""
    host, _, process = mark.stem.rpartition(".")
    if host == socket.gethostname() and process.isdigit():
        return psutil.pid_exists(int(process))
    return time.time() - mark.stat().st_mtime < _MONTH
