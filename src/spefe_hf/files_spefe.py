"""A model's files on disk: saves that happen whole or not at all, and errors that name a damaged file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

STAGING = ".saving-"  # how the name of a folder starts while a save is under way in it
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")


@contextmanager
def staged(folder: str | os.PathLike) -> Iterator[Path]:
    """A place to write to, whose files go into `folder` only if the block succeeds."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=STAGING, dir=folder) as name:
        try:
            yield Path(name)
        except SafetensorError as error:
            raise OSError(f"The weights could not be written to {folder}: {error}") from error
        written = [file.replace(folder / file.name) for file in list(Path(name).iterdir())]
    weights = {file for pattern in _WEIGHTS for file in folder.glob(pattern)}
    if not weights.isdisjoint(written):  # earlier weights in other shards would be loaded in their place
        for file in weights.difference(written):
            file.unlink()


def _open(file: Path) -> None:
    if file.suffix == ".safetensors":
        with safe_open(file, "pt"):
            return
    if file.name == "tokenizer.json":
        Tokenizer.from_file(str(file))
    elif file.name.endswith("config.json") and not isinstance(json.loads(file.read_bytes()), dict):
        raise ValueError("it is not a JSON object")


@contextmanager
def naming_damage(model: str | os.PathLike) -> Iterator[None]:
    """If loading a folder or a Hub id fails over a damaged file, say which. The libraries' errors do not."""
    try:
        yield
    except Exception as error:
        folder = Path(model)
        if not folder.is_dir():
            with suppress(ValueError):  # not a Hub id either
                if isinstance(cached := try_to_load_from_cache(str(model), "config.json"), str):
                    folder = Path(cached).parent
        for file in sorted(folder.iterdir()) if (folder / "config.json").exists() else ():
            try:
                _open(file)
            except Exception as cause:  # tokenizers raises a bare Exception
                raise OSError(f"{file} is damaged ({cause}). Copy, download or save it again.") from error
        raise
