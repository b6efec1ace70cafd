"""Recipes: settings for the model, the processor and the Trainer under one name."""

from collections.abc import Mapping
from typing import Any

from ..common_spefe import refuse_unknown
from .settings import TRAINER_FIELDS, select

_BASE: dict[str, Any] = {
    "backbone": "google-bert/bert-base-uncased",
    "fusion_layer": -2,
    "alpha": 0.3,
    "task_loss": "l1",
    "fusion_loss_weight": 0.0,
    "dropout": 0.1,
    "modality_dropout": 0.15,
    "learning_rate": 4e-5,
    "head_learning_rate": 3e-4,
    "weight_decay": 0.01,
    "warmup_steps": 0.1,
    "num_train_epochs": 8,
    "freeze_embeddings": True,
}

PRESETS: dict[str, dict[str, Any]] = {
    # Section 4.3. The model's settings are SpefeConfig's defaults.
    "paper": {
        "backbone": "google-bert/bert-base-uncased",
        "max_text_length": 40,
        "max_feature_steps": 40,
        "normalization": "clip",
        "learning_rate": 5e-4,
        "weight_decay": 0.1,
        "num_train_epochs": 100,
        "early_stopping_patience": 5,
        # The authors warm up over the whole run. Exactly 1 would mean one step.
        "lr_scheduler_type": "constant_with_warmup",
        "warmup_steps": 1 - 1e-9,
    },
    "base": _BASE,
    "accurate": _BASE
    | {
        "backbone": "intfloat/e5-large-v2",
        "learning_rate": 2e-5,
        "head_learning_rate": 1e-4,
        "num_train_epochs": 4,
        "frozen_share": 0.33,  # 8 of 24
    },
    "fast": _BASE
    | {
        "backbone": "intfloat/e5-small-v2",
        "learning_rate": 5e-5,
        "head_learning_rate": 1e-3,
        "num_train_epochs": 5,
    },
}


def choose_preset(preset: str | None, dataset: Any) -> str:
    preset = preset or ("fast" if dataset is None else "base")
    refuse_unknown([preset], PRESETS, "preset")
    return preset


def run_settings(preset: str, dataset_name: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The preset, overridden by what was given. A checkpoint takes only the schedule from it."""
    refuse_unknown([preset], PRESETS, "preset")
    if "resume_from_checkpoint" in given:
        raise ValueError("An unfinished run resumes by itself. Leave resume_from_checkpoint out.")
    own = dict(PRESETS[preset])
    if "frozen_layers" in given:
        own.pop("frozen_share", None)
    if given.get("from_checkpoint"):
        if "backbone" in given:
            raise ValueError("Give a backbone or from_checkpoint, not both.")
        return select(own, TRAINER_FIELDS) | dict(given)
    if given.get("replace_features"):
        raise ValueError("replace_features needs from_checkpoint.")
    # The paper's best alpha depends on the dataset.
    return own | ({"alpha": 0.3} if (preset, dataset_name) == ("paper", "mosei") else {}) | dict(given)
