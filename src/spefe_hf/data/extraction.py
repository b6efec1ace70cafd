"""A table of media files and labels as a dataset, for `spefe extract` and `load_sentiment_dataset`."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import torch
from datasets import DatasetDict
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from tqdm.auto import tqdm

from ..media import segments as feature_definition
from ..media.errors import ModelUnavailableError
from ..media.segments import FEATURE_SET, iter_segments, join_segments
from ..media.transcripts import TRANSCRIPT_SUFFIXES
from .cache import cache_folder, load_cached
from .convert import check_output, write_parquet
from .schema import MAX_TEXT, MODALITIES, Batches, Clip, Source, batch_clips, file_stamp
from .splits import CLIP_ID
from .tables import Table, open_table

logger = logging.getLogger(__name__)

STORE = ".extracted"  # in the output folder: a file for each finished clip, which a rerun resumes from
FAILURES = "failed.txt"


class Failure(NamedTuple):
    id: str
    cause: str  # names the file


class Extraction(NamedTuple):
    data: DatasetDict
    failures: list[Failure]
    resumed: int  # clips that an earlier run had finished


class Job(NamedTuple):
    row: dict[str, Any]
    media: Path | None
    transcript: str | Path | None
    result: Path


def extract_dataset(
    table: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    require_labels: bool = True,
    seed: int = 0,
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
        columns, require_labels, seed: as for `load_sentiment_dataset`.
        overwrite: replace a dataset in `out` that did not come from this table.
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
    jobs = _read_jobs(opened, table.parent, out / STORE)
    origin, identity = out / STORE / "table", bytes(table.resolve())
    check_output(out, overwrite=overwrite or (origin.is_file() and origin.read_bytes() == identity))
    origin.parent.mkdir(parents=True, exist_ok=True)

    finished, failures, resumed = _complete(jobs, workers, progress)
    (out / FAILURES).unlink(missing_ok=True)
    if failures:
        (out / FAILURES).write_text("".join(f"clip {id!r}: {cause}\n" for id, cause in failures), "utf-8")
        listed = f"{len(failures):,} of {len(jobs):,} clips failed, as {out / FAILURES} lists"
        if not finished:
            raise ValueError(f"{listed}. The first: {failures[0].cause}")
        logger.warning("%s.", listed)

    source = Source(str(table), table.name, require_labels=require_labels, seed=seed, format="media")
    source.inherit({"feature_set": FEATURE_SET})
    content = [[job.row, job.result.name, file_stamp(job.result)] for job in finished]
    data = load_cached(content, source, lambda: _read_results(finished, source))
    write_parquet(data, out, overwrite=True)
    origin.write_bytes(identity)
    return Extraction(data, failures, resumed)


def read_media_table(
    table: Table, split: str | None, id_prefix: str, folder: Path, source: Source
) -> Batches:
    """The loader's reader for a table of media files. Finished clips are kept in its cache."""
    where, store = table.cells.where, cache_folder() / "media"
    jobs = _read_jobs(table, folder, store, id_prefix)
    store.mkdir(exist_ok=True)
    for file in (
        Path(feature_definition.__file__),
        *(f for job in jobs for f in (job.media, job.transcript)),
    ):
        if isinstance(file, Path):
            source.depends_on(file)

    text_alone = "To read its text alone, use the columns option (path=)."
    if not all(_is_finished(job.result) for job in jobs):
        message = "%s lists %s media files. Extracting them happens once, and resumes if it is stopped. %s"
        logger.warning(message, where, f"{len(jobs):,}", text_alone)
    finished, failures, _ = _complete(jobs, None, progress=True)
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
    def locate(written: str) -> Path:
        return folder / os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111 (never raises)

    jobs = []
    for row in table.rows(id_prefix):
        written = str(row.pop("path", None) or "").strip()
        if "path" not in table.columns and (match := re.match(CLIP_ID, row["id"])):
            written = f"Raw/{match[1]}/{match[2] or match[3]}.mp4"
        media, text = locate(written) if written else None, row["text"]
        transcript = locate(text) if text.lower().endswith(TRANSCRIPT_SUFFIXES) else text or None
        # Labels play no part in the key, so correcting them costs no extraction.
        files = [[file.resolve(), file_stamp(file)[:2]] for file in (media, transcript) if _is_file(file)]
        key = hashlib.sha256(
            json.dumps([FEATURE_SET, written, text, files], default=str).encode()
        ).hexdigest()
        jobs.append(Job(row, media, transcript, store / f"{key[:32]}.safetensors"))
    if not jobs:
        raise ValueError(f"{table.cells.where} holds no clips. Add a row for each media file.")
    return jobs


def _is_file(path: object) -> TypeGuard[Path]:
    try:
        return isinstance(path, Path) and path.is_file()
    except OSError:  # no permission, or a name too long: that row will fail by itself
        return False


def _is_finished(result: Path) -> bool:
    try:
        with safe_open(result, "numpy"):
            return True
    except (OSError, SafetensorError):
        return False


def _complete(jobs: list[Job], workers: int | None, progress: bool) -> tuple[list[Job], list[Failure], int]:
    """Extract what is not stored yet. Gives the finished jobs, the failures, and how many were stored."""
    waiting = {job.result: job for job in jobs if not _is_finished(job.result)}
    resumed = sum(job.result not in waiting for job in jobs)
    causes = _run(list(waiting.values()), resumed, workers, progress)
    failures = [Failure(job.row["id"], causes[job.result]) for job in jobs if job.result in causes]
    return [job for job in jobs if job.result not in causes], failures, resumed


def _run(jobs: list[Job], resumed: int, workers: int | None, progress: bool) -> dict[Path, str]:
    """Extract in threads, and return the cause of each failure. The models release the interpreter's lock,
    and files side by side use the cores better than one file's matrix products do."""
    if not jobs:
        return {}
    threads = torch.get_num_threads()
    workers = min(workers or threads, len(jobs))
    pool = ThreadPoolExecutor(
        workers, initializer=torch.set_num_threads, initargs=(max(1, threads // workers),)
    )
    causes = {}
    try:
        futures = {pool.submit(_extract, job): job for job in jobs}
        total = resumed + len(jobs)
        with tqdm(desc="Extracting", total=total, initial=resumed, unit="clip", disable=not progress) as bar:
            for future in as_completed(futures):
                if cause := future.result():
                    causes[futures[future].result] = cause
                    bar.set_postfix(failed=len(causes))
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
    return causes


def _extract(job: Job) -> str | None:
    """Store one clip's text and features, or return why that cannot be done."""
    if job.media is None:
        return "The row names no media file. Give its path."
    try:
        segments = list(iter_segments(job.media, job.transcript))
    except ModelUnavailableError:
        raise
    except (ValueError, OSError) as error:
        return str(error) if str(job.media) in str(error) else f"{job.media}: {error}"
    except Exception as error:  # or one odd file would stop this run and every rerun
        logger.debug("Extracting %s failed", job.media, exc_info=True)
        return f"{job.media} met an unexpected {error!r}. Export it again, or remove the row."
    if not segments:
        return f"{job.media} has no clear English speech. Check its sound, or remove the row."
    clip = join_segments(segments)
    if len(text := clip.text) > MAX_TEXT:
        return (
            f"{job.media} has text past the limit of {MAX_TEXT:,} characters for a clip. Cut it into parts."
        )
    arrays = {name: rows for name in MODALITIES if (rows := getattr(clip, name)) is not None}
    job.result.write_bytes(save(arrays, {"text": text}))  # a torn file does not open, and is extracted again
    return None


def _read_results(jobs: list[Job], source: Source) -> Batches:
    def clips(part: Iterator[Job]) -> Iterator[Clip]:
        for job in part:
            with safe_open(job.result, "numpy") as file:
                stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
                clip = job.row | dict.fromkeys(MODALITIES) | stored | {"text": file.metadata()["text"]}
            yield clip

    def split_of(job: Job) -> str:
        return job.row.get("split", "")

    for split, part in groupby(sorted(jobs, key=split_of), split_of):
        yield from batch_clips(split or None, clips(part), source.where)
