"""A run's output folder: whether it may be written to, and what marks the run as started or finished."""

import json
import shutil
from pathlib import Path
from typing import Any

from ..output import write_json
from .checkpoints import checkpoint_folders
from .files import model_files
from .settings import DEFAULTS, TRAINER_FIELDS, differences, select

STARTED = "unfinished-run.json"  # what is being trained; there from the start until the results are
RESULTS = "results.json"
PREDICTIONS = "predictions.csv"


def _run_files(folder: Path) -> list[Path]:
    named = [folder / name for name in (RESULTS, PREDICTIONS, STARTED, "README.md")]
    return [path for path in named if path.exists()] + model_files(folder) + checkpoint_folders(folder)


def refuse_finished(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"The output_dir {folder} is a file. Choose a folder.")
    if (folder / RESULTS).exists() and not overwrite:
        raise FileExistsError(
            f"{folder} holds a finished run. Choose another --output_dir, or pass --overwrite_output_dir."
        )


def may_resume(folder: Path, identity: dict[str, Any], overwrite: bool) -> bool:
    """True if the folder holds this very run, unfinished. Raises if it holds anything that would be lost."""
    refuse_finished(folder, overwrite)
    if (folder / STARTED).exists() and not (folder / RESULTS).exists():
        started = json.loads((folder / STARTED).read_bytes())
        # Only the Trainer's defaults are fixed: a model's follow the data and the backbone.
        changed = differences(started, identity, select(DEFAULTS, TRAINER_FIELDS))
        if changed and checkpoint_folders(folder) and not overwrite:
            raise FileExistsError(
                f"{folder} holds an unfinished run that differs in {', '.join(changed)}. Resume it with its "
                "own command, choose another --output_dir, or pass --overwrite_output_dir."
            )
        return not changed
    if (files := _run_files(folder)) and not overwrite:
        raise FileExistsError(
            f"{folder} already holds {files[0].name}. "
            "Choose another --output_dir, or pass --overwrite_output_dir."
        )
    return False


def start(folder: Path, identity: dict[str, Any]) -> None:
    """Remove an earlier run's files, and nothing else."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in _run_files(folder):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    write_json(identity, folder / STARTED)


def finish(folder: Path, results: dict[str, Any]) -> None:
    write_json(results, folder / RESULTS)
    for checkpoint in checkpoint_folders(folder):
        shutil.rmtree(checkpoint)
    (folder / STARTED).unlink()
