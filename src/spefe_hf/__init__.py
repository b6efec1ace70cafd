"""SPEFE: sentiment from a speaker's words, voice and face.

Importing the package registers it with `AutoConfig`, `AutoModel`, `AutoProcessor` and `pipeline`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from transformers import AutoConfig, AutoModel, AutoProcessor

from .common_spefe import Target
from .configuration_spefe import SpefeConfig
from .layers_spefe import SpefeFusionGate, SpefeHead
from .modeling_spefe import SpefeForSentimentRegression
from .pipeline_spefe import SpefePipeline
from .precision import reduced_precision
from .processing_spefe import SpefeProcessor
from .rows_spefe import Rows

if TYPE_CHECKING:
    from .data import load_sentiment_dataset
    from .evaluation.evaluate_metric import SentimentMetric
    from .evaluation.metrics import sentiment_metrics
    from .training import SpefeTrainer, SpefeTrainingArguments, run_training

__version__ = "0.2.0"
__all__ = [
    "Rows",
    "SentimentMetric",
    "SpefeConfig",
    "SpefeForSentimentRegression",
    "SpefeFusionGate",
    "SpefeHead",
    "SpefePipeline",
    "SpefeProcessor",
    "SpefeTrainer",
    "SpefeTrainingArguments",
    "Target",
    "load_sentiment_dataset",
    "run_training",
    "sentiment_metrics",
]

AutoConfig.register(SpefeConfig.model_type, SpefeConfig, exist_ok=True)
AutoModel.register(SpefeConfig, SpefeForSentimentRegression, exist_ok=True)
AutoProcessor.register(SpefeConfig, SpefeProcessor, exist_ok=True)
SpefePipeline.reduced_precision = reduced_precision

# Imported on first use: a program that only predicts does not wait for datasets and the Trainer.
_LAZY = {
    "load_sentiment_dataset": ".data",
    "sentiment_metrics": ".evaluation.metrics",
    "SentimentMetric": ".evaluation.evaluate_metric",
    "SpefeTrainer": ".training",
    "SpefeTrainingArguments": ".training",
    "run_training": ".training",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)
