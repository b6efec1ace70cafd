"""A table of media files and labels as a dataset, for `spefe extract` and `load_sentiment_dataset`."""

import logging
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from datasets import DatasetDict
from tqdm.auto import tqdm

from ..errors import ModelUnavailableError, ReaderError
from ..media.left_out import LeftOut
from ..media.segments import FEATURE_SET, iter_segments, join_segments
from ..media.transcripts import TranscriptError
from .cache import cache_folder, load_cached
from .clip_store import StoredClip, trim_store
from .convert import check_replaceable, claim_output, earlier_splits, in_the_way, replace_splits, writing
from .schema import MAX_TEXT, Batches, Source, batch_clips, file_stamp
from .splits import CLIP_ID
from .tables import Table, open_table

logger = logging.getLogger(__name__)

STORE = ".extracted"  # in the output folder: a file for each finished clip, which a rerun resumes from
ORIGIN = f"{STORE}/table"  # holds the path of the table that the folder's dataset came from
FAILURES = "failed.txt"
MAX_READER_ERRORS = 2  # one odd file must not end a long run, but more of them point to the installation


class Failure(NamedTuple):
    id: str
    cause: str  # names the file


class Extraction(NamedTuple):
    data: DatasetDict
    failures: list[Failure]
    resumed: int  # clips that an earlier run had finished


class Job(NamedTuple):
    row: dict[str, Any]
    clip: StoredClip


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
    jobs = _read_jobs(opened, table.parent, out / STORE)
    source.note_all(opened.notes)
    with claim_output(out, table):
        check_replaceable(out, overwrite=overwrite or _came_from(table, out))
        _check_failure_list(out)
        finished, failures, resumed = _complete(jobs, workers, progress)
        _list_failures(out, failures)
        if failures:
            listed = f"{len(failures):,} of {len(jobs):,} clips failed, as {out / FAILURES} lists"
            if not finished:
                raise ValueError(f"{listed}. The first: {failures[0].cause}")
            logger.warning("%s.", listed)

        content = [[row, clip.file.name, file_stamp(clip.file)] for row, clip in finished]
        data = load_cached(content, source, lambda: _read_results(finished, source))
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


def read_media_table(
    table: Table, split: str | None, id_prefix: str, folder: Path, source: Source
) -> Batches:
    """The loader's reader for a table of media files. Finished clips are kept in its cache."""
    where, store = table.cells.where, cache_folder() / "media"
    jobs = _read_jobs(table, folder, store, id_prefix)
    for _, clip in jobs:
        for file in (clip.media, clip.transcript):
            if isinstance(file, Path):
                source.depends_on(file)

    text_alone = "To read its text alone, use the columns option (path=)."
    notice = (
        f"{where} lists {len(jobs):,} media files. Extracting them happens once, and resumes if it is "
        f"stopped. {text_alone}"
    )
    finished, failures, _ = _complete(jobs, None, progress=True, notice=notice)
    trim_store(store, (job.clip for job in finished))
    if not finished:
        raise ValueError(
            f"No clip of {where} could be extracted. The first: {failures[0].cause} {text_alone}"
        )
    for failure in failures:
        logger.warning("%s: clip %r is left out: %s", where, *failure)
    source.note("clips left out because their media failed (`spefe extract` lists the causes)", len(failures))
    source.format = "media"
    source.inherit({"feature_set": FEATURE_SET})
    return ((name or split, batch) for name, batch in _read_results(finished, source))


def _read_jobs(table: Table, folder: Path, store: Path, id_prefix: str = "") -> list[Job]:
    jobs = []
    for row in table.rows(id_prefix):
        written = str(row.pop("path", None) or "").strip()
        if "path" not in table.columns and (match := re.match(CLIP_ID, row["id"])):
            written = f"Raw/{match[1]}/{match[2] or match[3]}.mp4"
        jobs.append(Job(row, StoredClip.locate(store, folder, written, row["text"])))
    if not jobs:
        raise ValueError(f"{table.cells.where} holds no clips. Add a row for each media file.")
    return jobs


def _complete(
    jobs: list[Job], workers: int | None, progress: bool, notice: str = ""
) -> tuple[list[Job], list[Failure], int]:
    """Extract what is not stored yet. Gives the finished jobs, the failures, and how many were stored."""
    waiting = dict.fromkeys(clip for _, clip in jobs if not clip.is_current())
    resumed = sum(clip not in waiting for _, clip in jobs)
    if waiting and notice:
        logger.warning("%s", notice)
    causes = _run(list(waiting), resumed, workers, progress) if waiting else {}
    failures = [Failure(row["id"], causes[clip]) for row, clip in jobs if clip in causes]
    return [job for job in jobs if job.clip not in causes], failures, resumed


def _run(clips: list[StoredClip], resumed: int, workers: int | None, progress: bool) -> dict[StoredClip, str]:
    """Extract in threads, and return the cause of each failure. The models release the interpreter's lock,
    and files side by side use the cores better than one file's matrix products do."""
    threads = torch.get_num_threads()
    workers = min(workers or threads, len(clips))
    pool = ThreadPoolExecutor(
        workers, initializer=torch.set_num_threads, initargs=(max(1, threads // workers),)
    )
    causes, errors, total = {}, [], resumed + len(clips)
    try:
        futures = {pool.submit(_extract, clip): clip for clip in clips}
        with tqdm(desc="Extracting", total=total, initial=resumed, unit="clip", disable=not progress) as bar:
            for future in as_completed(futures):
                try:
                    cause = future.result()
                except ReaderError as error:
                    errors.append(error)
                    if len(errors) > MAX_READER_ERRORS:
                        raise
                    cause = str(error)
                if cause:
                    causes[futures[future]] = cause
                    bar.set_postfix(failed=len(causes))
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
    if errors and len(causes) == total:
        raise errors[0]
    return causes


def _extract(clip: StoredClip) -> str | None:
    """Store one clip's text and features, or return what is wrong with its row or its files."""
    media, transcript = clip.media, clip.transcript
    if media is None:
        return "The row names no media file. Give its path."
    left_out: list[LeftOut] = []
    try:
        segments = list(iter_segments(media, transcript, on_left_out=left_out.append))
    except (ModelUnavailableError, ReaderError):
        raise
    except Exception as error:
        # Libraries raise these types too. A refusal of the input is the one that names it.
        about = Path(name) if isinstance(name := getattr(error, "filename", None), str) else None
        if isinstance(error, ValueError | OSError) and (about == media or str(media) in str(error)):
            return str(error)
        if isinstance(error, TranscriptError) or (about and about == transcript):
            return f"{media}: {error}"
        raise ReaderError.on(media, error) from error
    if not segments:
        why = "".join(f" {part}" for part in left_out[:1])
        return f"{media} has no clear English speech.{why} Check its sound, or remove the row."
    for part in left_out:
        logger.warning("%s: %s", media, part)
    if len((joined := join_segments(segments)).text) > MAX_TEXT:
        return f"{media} has text past the limit of {MAX_TEXT:,} characters for a clip. Cut it into parts."
    clip.write(joined)
    return None


def _read_results(jobs: list[Job], source: Source) -> Batches:
    def split_of(job: Job) -> str:
        return job.row.get("split", "")

    for split, part in groupby(sorted(jobs, key=split_of), split_of):
        yield from batch_clips(split or None, (row | clip.read() for row, clip in part), source.where)
