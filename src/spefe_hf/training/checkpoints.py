"""A run's checkpoints: which to resume from after a kill, and which may be deleted."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

from ..figures_spefe import read_object
from ..files_spefe import STAGING
from .files import holds_model, model_files

_TRAINER_FILES = (
    "trainer_state.json", "training_args.bin", "optimizer.pt", "optimizer.bin", "scheduler.pt", "scaler.pt",
    "rng_state*.pth", "pytorch_model_fsdp.bin", ".tmp??????",  # the last is a safetensors file cut short
)  # fmt: skip


def checkpoint_folders(run: Path) -> list[Path]:
    """Newest first."""
    folders = [path for path in run.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(folders, key=lambda path: -int(path.name.split("-")[1]))


def is_whole(folder: Path) -> bool:
    """The state is written last, which covers a broken save. The other files cover a broken deletion."""
    try:
        json.loads((folder / "trainer_state.json").read_bytes())
    except (OSError, ValueError):
        return False
    needed = ("*.safetensors", "*config.json", "optimizer.pt", "scheduler.pt", "rng_state*.pth")
    return all(any(folder.glob(pattern)) for pattern in needed)


def last_checkpoint(run: Path) -> Path | None:
    return next(filter(is_whole, checkpoint_folders(run)), None)


def remove_checkpoint(folder: Path) -> None:
    """Delete what the Trainer writes, the state first. Any other file stays, and keeps the folder."""
    if folder.is_symlink() or (read_object(folder / "config.json") and not holds_model(folder)):
        return
    files = [file for pattern in _TRAINER_FILES for file in folder.glob(pattern)] + model_files(folder)
    if (folder / "adapter_config.json").exists():
        files.append(folder / "README.md")  # PEFT's
    for file in files:
        file.unlink(missing_ok=True)
    for cut_short in folder.glob(f"{STAGING}*"):
        shutil.rmtree(cut_short)
    with suppress(OSError):
        folder.rmdir()


def rotate_checkpoints(run: Path, limit: int, step: int, best: str | None) -> None:
    """Keep the checkpoint of this step, the best, and the newest others up to `limit` in all."""
    earlier = [path for path in checkpoint_folders(run) if int(path.name.split("-")[1]) < step]
    others = [path for path in earlier if path.name != Path(best or "").name]
    for folder in others[max(limit - 1 - (len(earlier) - len(others)), 0) :]:
        remove_checkpoint(folder)
