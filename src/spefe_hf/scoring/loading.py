"""Opens a saved model for scoring."""

import os
from pathlib import Path
from typing import Any

from transformers import AutoConfig, pipeline

from ..configuration_spefe import SpefeConfig
from ..files_spefe import naming_damage
from ..pipeline_spefe import TASK, SpefePipeline


def load_pipeline(model: str | os.PathLike, **options: Any) -> SpefePipeline:
    """The pipeline for a folder or Hub id. The installed code is used, never the checkpoint's."""
    name = os.fspath(model)
    if Path(name).exists() and not Path(name, "config.json").is_file():
        raise FileNotFoundError(f"{name} is not a model folder: it has no config.json.")
    if not Path(name).exists() and (name.count("/") != 1 or Path(name).parent.exists()):
        raise FileNotFoundError(f"{name} does not exist. Give a model folder, or a Hub id as owner/name.")
    with naming_damage(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if not isinstance(config, SpefeConfig):
            raise ValueError(
                f"{name} is a {config.model_type} model, not SPEFE. Train one with `spefe train`."
            )
        return pipeline(TASK, model=name, trust_remote_code=False, **options)  # type: ignore[call-overload]
