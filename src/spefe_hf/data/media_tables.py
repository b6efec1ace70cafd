"""A table of media files as clips: each file is extracted once, and a stopped run resumes."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm.auto import tqdm

from ..errors import ModelUnavailableError, ReaderError
from ..media.left_out import LeftOut
from ..media.segments import FEATURE_SET, iter_segments, join_segments
from ..media.transcripts import TranscriptError
from .cache import cache_folder
from .clip_store import StoredClip, trim_store
from .schema import MAX_TEXT, Batches, Source, batch_clips
from .splits import CLIP_ID
from .tables import Table

logger = logging.getLogger(__name__)

MAX_READER_ERRORS = 2  # one odd file must not end a long run, but more of them point to the installation


class Failure(NamedTuple):
    id: str
    cause: str  # names the file


class Job(NamedTuple):
    row: dict[str, Any]
    clip: StoredClip


def read_media_table(
    table: Table, split: str | None, id_prefix: str, folder: Path, source: Source
) -> Batches:
    """The loader's reader for a table of media files. Finished clips are kept in its cache."""
    where, store = table.cells.where, cache_folder() / "media"
    jobs = read_jobs(table, folder, store, id_prefix)
    for _, clip in jobs:
        for file in (clip.media, clip.transcript):
            if isinstance(file, Path):
                source.depends_on(file)

    text_alone = "To read its text alone, use the columns option (path=)."
    notice = (
        f"{where} lists {len(jobs):,} media files. Extracting them happens once, and resumes if it is "
        f"stopped. {text_alone}"
    )
    finished, failures, _ = complete_jobs(jobs, None, progress=True, notice=notice)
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
    return ((name or split, batch) for name, batch in read_results(finished, source))


def read_jobs(table: Table, folder: Path, store: Path, id_prefix: str = "") -> list[Job]:
    jobs = []
    for row in table.rows(id_prefix):
        written = str(row.pop("path", None) or "").strip()
        if "path" not in table.columns and (match := re.match(CLIP_ID, row["id"])):
            written = f"Raw/{match[1]}/{match[2] or match[3]}.mp4"
        jobs.append(Job(row, StoredClip.locate(store, folder, written, row["text"])))
    if not jobs:
        raise ValueError(f"{table.cells.where} holds no clips. Add a row for each media file.")
    return jobs


def complete_jobs(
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


def read_results(jobs: list[Job], source: Source) -> Batches:
    def split_of(job: Job) -> str:
        return job.row.get("split", "")

    for split, part in groupby(sorted(jobs, key=split_of), split_of):
        yield from batch_clips(split or None, (row | clip.read() for row, clip in part), source.where)
