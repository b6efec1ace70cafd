"""Sorts a run's flat settings by whom they are for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ..common_spefe import refuse_unknown
from ..configuration_spefe import SpefeConfig
from ..figures_spefe import are_implied
from .arguments import SpefeTrainingArguments

_DERIVED = {
    "text_config", "backbone_name", "mask_token_id", "unknown_token_id", "feature_set", "data_sha256",
    "format_version",
}  # fmt: skip

MODEL_FIELDS = {"num_labels"} | {
    field.name for field in dataclasses.fields(SpefeConfig) if field.name in SpefeConfig.__annotations__
} - _DERIVED
PROCESSOR_FIELDS = {"normalization", "max_feature_steps"}
TRAINER_FIELDS = {field.name for field in dataclasses.fields(SpefeTrainingArguments) if field.init}
DEFAULTS = {
    field.name: field.default
    for owner, names in ((SpefeConfig, MODEL_FIELDS), (SpefeTrainingArguments, TRAINER_FIELDS))
    for field in dataclasses.fields(owner)
    if field.name in names and field.default is not dataclasses.MISSING
}

# These say where results go or how a run is shown, not what it learns. They may change between a start and
# its resumption, and they are never recorded: they can hold a token or a local path.
_INCIDENTAL = (
    "hub_", "push_to_hub", "report_to", "run_name", "project", "trackio_", "log", "disable_tqdm", "do_",
    "dataloader_num_workers", "dataloader_pin_memory", "local_rank", "ddp_", "save_total_limit", "deepspeed",
    "fsdp_config", "accelerator_config", "resume_from_checkpoint",
)  # fmt: skip


def check_names(settings: Mapping[str, Any]) -> None:
    refuse_unknown(settings, MODEL_FIELDS | PROCESSOR_FIELDS | TRAINER_FIELDS | {"backbone"}, "setting")


def select(settings: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in names}


def recipe(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide what a run learns."""
    return {name: value for name, value in sorted(settings.items()) if not name.startswith(_INCIDENTAL)}


def with_model_settings(settings: Mapping[str, Any], config: SpefeConfig) -> dict[str, Any]:
    """`settings` with the values that the model has. Targets are left out where `num_labels` tells them."""
    filled = {**settings, **{name: getattr(config, name) for name in sorted(MODEL_FIELDS)}}
    return {name: value for name, value in filled.items() if name != "targets" or not are_implied(value)}


def read_recipe(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored recipe in today's names: a `frozen_layers` between 0 and 1 is a share."""
    is_share = 0 < (stored.get("frozen_layers") or 0) < 1
    return {"frozen_share" if is_share and key == "frozen_layers" else key: stored[key] for key in stored}


def differences(
    first: Mapping[str, Any], second: Mapping[str, Any], defaults: Mapping[str, Any] = DEFAULTS
) -> list[str]:
    """A setting that is not named has its default, so a run from before it existed still counts."""
    first, second = {**defaults, **read_recipe(first)}, {**defaults, **second}
    return sorted(key for key in first | second if first.get(key, ...) != second.get(key, ...))
