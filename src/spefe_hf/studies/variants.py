"""Works out what each variant of a study would train, before anything is trained."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common_spefe import MODALITIES
from ..configuration_spefe import SpefeConfig
from ..training.arguments import SpefeTrainingArguments
from ..training.building import build
from ..training.presets import run_settings
from ..training.settings import (
    DEFAULTS,
    PROCESSOR_FIELDS,
    TRAINER_FIELDS,
    check_names,
    differences,
    recipe,
    select,
    with_model_settings,
)

# Without a feature stream, nothing reads these, or they only regroup the same arithmetic.
_OF_FEATURES = {"alpha", "joint_streams", "fusion_layer", "modality_dropout", "head_attention_heads"}


@dataclass
class Variant:
    name: str
    keywords: dict[str, Any]  # for `run_training`
    config: SpefeConfig
    identity: dict[str, Any]  # all that decides what it learns, but for the data and the seed


def _pinned(model: str | os.PathLike) -> str:
    """A Hub id as it is. A folder by its content: its path is private, and its weights may be replaced."""
    if not Path(model).is_dir():
        return str(model)
    digest = hashlib.sha256()
    for pattern in ("*config.json", "tokenizer.json", "*.safetensors", "pytorch_model*.bin"):
        for path in sorted(Path(model).glob(pattern)):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()[:16]}"


def resolve(name: str, keywords: dict[str, Any], train: Any, dataset_name: str | None) -> Variant:
    """Build the model once, to refuse bad settings early and see which streams and losses it has."""
    given = dict(keywords)
    try:
        settings = run_settings(str(given.pop("preset")), dataset_name, given)
        checkpoint, replace_features = (
            given.pop("from_checkpoint", None),
            given.pop("replace_features", False),
        )
        check_names(given)
        for key, value in given.items():
            if isinstance(DEFAULTS.get(key), int | float) and not isinstance(value, int | float):
                kind = "true or false" if isinstance(DEFAULTS[key], bool) else "a number"
                raise ValueError(f"{key} must be {kind}, not {value!r}.")
        if SpefeTrainingArguments(**select(settings, TRAINER_FIELDS)).world_size > 1:
            raise ValueError("A study trains in one process. Start it without a launcher.")
        model, processor = build(train, settings)
    except (ValueError, TypeError) as error:
        raise ValueError(f"Variant {name}: {error}") from error
    identity = with_model_settings(recipe(settings), model.config)
    identity |= {key: getattr(processor, key) for key in sorted(PROCESSOR_FIELDS)}
    if checkpoint is None:
        identity["backbone"] = _pinned(settings["backbone"])
    else:
        identity |= {"from_checkpoint": _pinned(checkpoint), "replace_features": replace_features}
    return Variant(name, keywords, model.config, json.loads(json.dumps(identity, default=str)))


def _effective(variant: Variant) -> dict[str, Any]:
    """The identity, with None for each setting that this model never reads."""
    config, unread = variant.config, set()
    aligned = config.alignment_loss and config.modalities
    if not config.modalities:
        unread |= _OF_FEATURES | PROCESSOR_FIELDS
    if not aligned:
        unread.add("swap_probability")
    if not config.masked_token_loss:
        unread.add("mask_probability")
    if not aligned and not config.masked_token_loss:
        unread.add("fusion_loss_weight")
    return variant.identity | dict.fromkeys(unread)


def why_same(variant: Variant, other: Variant) -> str | None:
    """Why the two would train the same model, or None if they can differ."""
    if differences(_effective(variant), _effective(other)):
        return None
    asked = {
        key
        for key in variant.keywords | other.keywords
        if variant.keywords.get(key, ...) != other.keywords.get(key, ...)
    }
    config = variant.config
    if absent := [name for name in MODALITIES if f"{name}_dim" in asked and name not in config.modalities]:
        return f"there is no {' or '.join(absent)} to remove"
    if "fusion_loss_weight" in asked and _effective(variant)["fusion_loss_weight"] is None:
        return "neither has any stream losses"
    if asked & (_OF_FEATURES | PROCESSOR_FIELDS) and not config.modalities:
        return "neither has audio or video"
    if unread := differences(variant.identity, other.identity):
        return f"neither reads {', '.join(unread)}"
    return "their settings are the same"
