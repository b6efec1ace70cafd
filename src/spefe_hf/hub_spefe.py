"""What saving and pushing do beyond transformers: a whole repository, and true figures."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from .figures_spefe import CARD, model_digest, read_card, result_files, true_card
from .processing_spefe import SpefeProcessor

logger = logging.getLogger(__name__)

TRAINING_CLIPS = "training_clips.json"  # a model carries this file's bytes as `training_clips`
_LOCATION = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def card_bytes(card: str, repo_id: str | None = None) -> bytes:
    """With `repo_id`, the card's snippet points at that repository."""
    if repo_id:
        card = re.sub(r'(pipeline\("multimodal-sentiment", model=")[^"]*', rf"\g<1>{repo_id}", card)
    return card.encode(errors="surrogateescape")


def _source_file(name_or_path: Any, name: str, **location: Any) -> Path | None:
    try:
        found = cached_file(name_or_path, name, **location) if name_or_path else None
    except OSError:
        return None
    return Path(found) if found else None


def load_training_clips(name_or_path: Any, options: Mapping[str, Any]) -> bytes | None:
    """`options` are the keywords of `from_pretrained`."""
    location = {key: options[key] for key in _LOCATION if key in options}
    file = _source_file(name_or_path, TRAINING_CLIPS, **location)
    return file.read_bytes() if file else None


def _save_training_clips(model: Any, folder: Path) -> None:
    if model.training_clips is None:
        (folder / TRAINING_CLIPS).unlink(missing_ok=True)  # another model's
    else:
        (folder / TRAINING_CLIPS).write_bytes(model.training_clips)


@contextmanager
def saving(model: Any, folder: Path) -> Iterator[None]:
    """Around a save: add the training clips, and drop the figures of a model that this one replaces."""
    results, card = result_files(folder), read_card(folder / CARD)
    before = model_digest(folder) if results or card else None
    yield
    if not folder.is_dir():  # transformers only logs that the path is a file
        return
    _save_training_clips(model, folder)
    if before is not None:
        after, card = model_digest(folder), read_card(folder / CARD)
        if (true := true_card(card, after, before)) != card:
            (folder / CARD).write_bytes(card_bytes(true))
        for file in results if after != before else ():
            file.unlink()


def complete_upload(model: Any, folder: Path, repo_id: str) -> None:
    """Add the processor and the card that the model came with, unless a change has made them untrue."""
    _save_training_clips(model, folder)
    source, digest = model.name_or_path, model_digest(folder)
    has_processor = (folder / "processor_config.json").exists()
    card = true_card(read_card(folder / CARD), digest, None)  # so far, the one that the repository has
    weights = _source_file(source, "model.safetensors") or _source_file(
        source, "model.safetensors.index.json"
    )
    if weights and model_digest(weights.parent) == digest:
        if not has_processor and _source_file(source, "processor_config.json"):
            SpefeProcessor.from_pretrained(source).save_pretrained(folder)
            has_processor = True
        if own := _source_file(source, CARD):
            card = true_card(read_card(own), digest, digest)
    if card:
        (folder / CARD).write_bytes(card_bytes(card, repo_id))
    if not has_processor:
        logger.warning("The model needs its processor too: call processor.push_to_hub(%r).", repo_id)
