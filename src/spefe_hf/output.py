"""Writes results as JSON Lines or CSV, and keeps two commands from writing to one folder."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock, Timeout

LOCK = ".spefe.lock"


def write_jsonl(rows: Iterable[Mapping[str, Any]], file: TextIO) -> None:
    for row in rows:
        print(json.dumps(row, allow_nan=False), file=file, flush=True)


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run such text as a formula. Many MOSEI ids start with a hyphen.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@", "'")):
        return f"'{value}"
    return value


def write_csv(rows: Iterable[Mapping[str, Any]], file: TextIO, columns: list[str] | None = None) -> None:
    """Text that starts with = + - @ or ' gets one ' before it. `columns` defaults to the first row's keys."""
    writer = None
    for row in rows:
        if writer is None:
            writer = csv.DictWriter(file, columns or list(row))
            writer.writeheader()
        writer.writerow({name: _cell(value) for name, value in row.items()})


def write_json(value: Any, path: Path) -> None:
    """Whole or not at all, since a run's state is read from which of these files exist."""
    draft = path.with_name(f".{path.name}.partial")
    with draft.open("w", encoding="utf-8") as file:
        print(json.dumps(value, indent=2, allow_nan=False), file=file, flush=True)
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`, or raise a BlockingIOError. The system frees a killed holder's lock.

    Within the block the folder exists and holds the empty file `LOCK`. Afterwards that file is gone, and so
    is each folder that was made for it and is still empty.
    """
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    if not (nearest := (folder, *folder.parents)[len(made)]).is_dir():
        raise NotADirectoryError(f"Cannot write to {folder}: {nearest} is a file. Choose a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise BlockingIOError(
            f"Another command is writing to {folder}. Wait until it ends, or choose another folder."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # while it is held, so that it cannot be the next writer's lock
            (folder / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Give a failed write one line. Each library has its own error for it, and none names the folder."""
    try:
        yield
    except Exception as error:
        number = getattr(error, "errno", None)
        in_torch = re.search("PytorchStreamWriter|unexpected pos|iostream", str(error))
        if not (number or in_torch or re.search("I/O error|os error", str(error))):
            raise
        reason = "a file could not be written whole" if in_torch else error.__cause__ or error
        cause = os.strerror(number) if number else reason
        raise OSError(
            f"Cannot write to {folder}: {cause}. Mend that, and repeat the command: finished work is kept, "
            "and a run resumes from its last whole checkpoint."
        ) from error
