"""A run's output folder: who may write to it, and what marks the run as started or finished."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list

from ..figures_spefe import CARD, PREDICTIONS, RESULTS, is_generated, read_card, read_object, result_files
from ..output import exclusive, write_json, writing
from .checkpoints import checkpoint_folders, last_checkpoint, remove_checkpoint
from .files import holds_model, model_files
from .settings import DEFAULTS, TRAINER_FIELDS, differences, select

STARTED = "unfinished-run.json"  # what is being trained; there from the start until the results are
_DRAFT = ".unfinished-model"  # the new model, until it is whole and scored
_REMEDY = "another --output_dir, or pass --overwrite_output_dir."


def _is_started(folder: Path) -> bool:
    return {"data", "processes"} <= read_object(folder / STARTED).keys()


def _own_files(folder: Path) -> list[Path]:
    """What an earlier model left, its results first. Raises if anything else is where a run writes."""
    started = _is_started(folder)
    own = result_files(folder)
    own += [folder / CARD] if is_generated(read_card(folder / CARD)) else []
    if holds_model(folder) or (started and not read_object(folder / "config.json")):
        own += model_files(folder)
    in_the_way = [folder / name for name in (CARD, RESULTS, PREDICTIONS)] + model_files(folder)
    if not started:
        in_the_way += [
            folder / STARTED,
            *(path for path in checkpoint_folders(folder) if not holds_model(path)),
        ]
    if others := [path.name for path in in_the_way if path.exists() and path not in own]:
        raise FileExistsError(
            f"{folder} holds {', '.join(others)}, which SPEFE did not write or which you edited, and a run "
            "would replace that. Move it, or choose another --output_dir."
        )
    return own


def _may_resume(folder: Path, identity: dict[str, Any], overwrite: bool) -> bool:
    if folder / RESULTS in result_files(folder) and not overwrite:
        raise FileExistsError(f"{folder} holds a finished run. Choose {_REMEDY}")
    earlier = _own_files(folder) + checkpoint_folders(folder)
    if _is_started(folder):
        # Only the Trainer's defaults are fixed: a model's follow the data and the backbone.
        changed = differences(read_object(folder / STARTED), identity, select(DEFAULTS, TRAINER_FIELDS))
        if changed and checkpoint_folders(folder) and not overwrite:
            raise FileExistsError(
                f"{folder} holds an unfinished run that differs in {', '.join(changed)}. Resume it with its "
                f"own command, choose {_REMEDY}"
            )
        return not changed
    if earlier and not overwrite:
        raise FileExistsError(f"{folder} already holds {earlier[0].name}. Choose {_REMEDY}")
    return False


@contextmanager
def claim(folder: Path, identity: dict[str, Any], overwrite: bool, is_main: bool) -> Iterator[bool]:
    """Hold the folder against other runs. Gives True if it holds this very run, unfinished.

    The main process looks, and every process gets its answer or its refusal.
    """
    with ExitStack() as held:
        answer: Any = None
        if is_main:
            try:
                held.enter_context(exclusive(folder))
                answer = _may_resume(folder, identity, overwrite)
            except OSError as error:
                answer = error
        (answer,) = broadcast_object_list([answer])
        if isinstance(answer, OSError):
            raise answer
        yield answer


def start(folder: Path, identity: dict[str, Any], *, at_any_cost: bool) -> None:
    """Mark the folder as this run's. Where that would cost another run's checkpoints, it can wait."""
    if read_object(folder / STARTED) == identity or (last_checkpoint(folder) and not at_any_cost):
        return
    with writing(folder):
        for checkpoint in checkpoint_folders(folder):
            remove_checkpoint(checkpoint)
        write_json(identity, folder / STARTED)


@contextmanager
def draft(folder: Path) -> Iterator[Path]:
    """A place for the new model's files, so that an earlier model lasts until `finish`."""
    path = folder / _DRAFT
    shutil.rmtree(path, ignore_errors=True)
    try:
        with writing(folder):
            path.mkdir()
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def finish(folder: Path) -> None:
    """Put the draft in the place of an earlier model. The results go first and come last."""
    new = sorted((folder / _DRAFT).iterdir(), key=lambda file: file.name == RESULTS)
    old = _own_files(folder)
    for file in new:
        if (folder / file.name).exists() and folder / file.name not in old:
            raise FileExistsError(
                f"{folder / file.name} is in the model's way. Move it, and repeat the command."
            )
    for file in old:
        file.unlink()
    for file in new:
        file.replace(folder / file.name)
    for checkpoint in checkpoint_folders(folder):
        remove_checkpoint(checkpoint)
    (folder / STARTED).unlink()
