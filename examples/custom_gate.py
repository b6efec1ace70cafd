"""SPEFE with another fusion gate and no position encoding. It saves, loads and pushes like the original.

Import it, since transformers saves no code that was defined in a script: see docs/extending.md.
"""

import torch
from transformers import AutoConfig, AutoModel

from spefe_hf import Rows, SpefeConfig, SpefeForSentimentRegression, SpefeFusionGate


class ColumnGate(SpefeFusionGate):
    """Learns how much of each feature column to let through."""

    def __init__(self, config: SpefeConfig, width: int) -> None:
        super().__init__(config, width)
        self.opening = torch.nn.Linear(width, width)

    def forward(self, text: Rows, features: Rows) -> Rows:
        gated = features.values * self.opening(features.values).sigmoid()
        return super().forward(text, Rows(gated, features.mask))


class GatedConfig(SpefeConfig):
    model_type = "spefe-gated"


class GatedSpefe(SpefeForSentimentRegression):
    config_class = GatedConfig
    gate_class = ColumnGate

    def encode_positions(self, features: torch.Tensor) -> torch.Tensor:
        return features


# The first pair serves this process. The second puts this file into every checkpoint.
AutoConfig.register(GatedConfig.model_type, GatedConfig, exist_ok=True)
AutoModel.register(GatedConfig, GatedSpefe, exist_ok=True)
GatedConfig.register_for_auto_class()
GatedSpefe.register_for_auto_class("AutoModel")
