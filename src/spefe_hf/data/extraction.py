"""A table of media files and labels as a dataset in a folder, for `spefe extract`."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from datasets import DatasetDict

from ..media.segments import FEATURE_SET
from ..output import writing
from .cache import load_cached
from .convert import check_replaceable, claim_output, earlier_splits, in_the_way, replace_splits
from .media_tables import Failure, complete_jobs, read_jobs, read_results
from .schema import Source, file_stamp
from .tables import open_table

logger = logging.getLogger(__name__)

STORE = ".extracted"  # in the output folder: a file for each finished clip, which a rerun resumes from
ORIGIN = f"{STORE}/table"  # holds the path of the table that the folder's dataset came from
FAILURES = "failed.txt"


class Extraction(NamedTuple):
    data: DatasetDict
    failures: list[Failure]
    resumed: int  # clips that an earlier run had finished


def extract_dataset(
    table: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    require_labels: bool = True,
    seed: int = 0,
    label_range: tuple[float, float] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> Extraction:
    """Extract each row's media file as one clip, and write a folder that `load_sentiment_dataset` reads.

    A file that fails is listed in `out/failed.txt` with its cause, and the rest go on. Running it again
    extracts only the rows that are new, changed or failed.

    Args:
        table: has `path` (from the table's folder) and `label`, and optionally `text` (the words, or the name
            of a transcript file), `group` and `split`. MMSA's `label.csv` beside its `Raw` folder works too.
        columns, require_labels, seed, label_range: as for `load_sentiment_dataset`.
        overwrite: replace a dataset in `out` that this package made from another source.
        workers: files to work on at once. The default is one for each of torch's threads.
    """
    table, out = Path(table).expanduser(), Path(out).expanduser()
    if workers is not None and workers < 1:
        raise ValueError(f"workers is {workers}. Give 1 or more.")
    opened = open_table(table, {"audio": "", "video": "", **(columns or {})}, require_labels=require_labels)
    if "path" not in opened.columns and not (table.parent / "Raw").is_dir():
        raise ValueError(
            f"{table} has no 'path' column, and there is no Raw folder beside it. "
            "Add a column with each clip's video or audio file."
        )
    source = Source(str(table), table.name, {}, require_labels, seed, label_range=label_range, format="media")
    source.inherit({"feature_set": FEATURE_SET})
    jobs = read_jobs(opened, table.parent, out / STORE)
    source.note_all(opened.notes)
    with claim_output(out, table):
        check_replaceable(out, overwrite=overwrite or _came_from(table, out))
        _check_failure_list(out)
        finished, failures, resumed = complete_jobs(jobs, workers, progress)
        _list_failures(out, failures)
        if failures:
            listed = f"{len(failures):,} of {len(jobs):,} clips failed, as {out / FAILURES} lists"
            if not finished:
                raise ValueError(f"{listed}. The first: {failures[0].cause}")
            logger.warning("%s.", listed)

        content = [[row, clip.file.name, file_stamp(clip.file)] for row, clip in finished]
        data = load_cached(content, source, lambda: read_results(finished, source))
        _write_record(out, ORIGIN, bytes(table.resolve()))  # first, so that a kill leaves the files ours
        replace_splits(data, out)
    return Extraction(data, failures, resumed)


def _came_from(table: Path, out: Path) -> bool:
    """Whether the dataset in `out` was extracted from this table. Without a record, its name decides."""
    origin = out / ORIGIN
    recorded = origin.read_bytes() if origin.is_file() else b""
    splits = earlier_splits(out).values()
    if not (out / STORE).is_dir() or any(split.get("format") != "media" for split in splits):
        return False
    if recorded:
        return recorded == bytes(table.resolve())
    return all(split.get("name") == table.name for split in splits)


def _check_failure_list(out: Path) -> None:
    file = out / FAILURES
    if not os.path.lexists(file):
        return
    ours = (out / STORE).is_dir() and file.is_file()
    if not (ours and all(re.match(rb"clip ['\"].*: ", line) for line in file.read_bytes().splitlines())):
        raise in_the_way(file)


def _list_failures(out: Path, failures: list[Failure]) -> None:
    _check_failure_list(out)
    if failures:
        lines = (f"clip {id!r}: {' '.join(cause.splitlines())}\n" for id, cause in failures)
        _write_record(out, FAILURES, "".join(lines).encode(errors="backslashreplace"))
    else:
        (out / FAILURES).unlink(missing_ok=True)


def _write_record(out: Path, name: str, content: bytes) -> None:
    """Whole or not at all, since a torn one would not be known as ours."""
    draft = out / STORE / "record.partial"
    with writing(out):
        draft.parent.mkdir(exist_ok=True)
        draft.write_bytes(content)
        draft.replace(out / name)
