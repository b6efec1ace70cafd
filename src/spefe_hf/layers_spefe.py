"""The layers that SPEFE adds to a text encoder. Equation numbers are the paper's."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers.activations import ACT2FN

from .configuration_spefe import SpefeConfig
from .dropout_spefe import dropout
from .rows_spefe import Rows, count_up


def position_code(positions: torch.Tensor) -> torch.Tensor:
    """Eq. 1-2 for positions counted from 1: the sine at even ones and the cosine at odd ones."""
    angle = positions * 10000 ** (-2 * (positions // 2) / 512)
    return torch.where(positions % 2 == 0, angle.sin(), angle.cos())


def encode_positions(features: torch.Tensor, alpha: float) -> torch.Tensor:
    """Eq. 3-5, `(1 - alpha) * O + alpha * O'`, for (batch, steps, width) features."""
    steps, columns = (position_code(count_up(features, axis) + 1) for axis in (1, 2))
    return (1 - alpha) * features + alpha * steps[:, None] * columns


class SpefeFusionGate(nn.Module):
    """Eq. 6-8: projects feature rows to the hidden size and appends them to the text's rows."""

    def __init__(self, config: SpefeConfig, width: int) -> None:
        super().__init__()
        hidden_size = config.text_config.hidden_size
        self.config = config
        self.projection = nn.Linear(width, hidden_size)
        self.norm = nn.LayerNorm(hidden_size)
        # Without the text, a stream needs a first row of its own to be pooled.
        self.start = None if config.joint_streams else nn.Embedding(1, hidden_size)

    def forward(self, text: Rows, features: Rows) -> Rows:
        """(batch, tokens, hidden) and (batch, steps, width) -> (batch, tokens + steps, hidden)"""
        if self.start is not None:
            first = text.mask[:, :1]
            text = Rows(self.start(torch.zeros_like(first, dtype=torch.long)), first)
        steps = self.projection(features.values.to(text.values.dtype)).to(text.values.dtype)  # Eq. 6
        if self.config.fusion_layer == 0:
            joined = self.normalize(torch.cat([text.values, steps], 1))  # Eq. 7-8
        else:  # part-way up, the text's rows must stay as the next layer expects them
            joined = torch.cat([text.values, self.normalize(steps)], 1)
        return Rows(joined, torch.cat([text.mask, features.mask], 1))

    def normalize(self, rows: torch.Tensor) -> torch.Tensor:
        return dropout(self.norm(rows), self.config.dropout, self.training)


class SpefeHead(nn.Module):
    """Section 3.3: each pooled vector attends to those that are present; the results are concatenated."""

    def __init__(self, config: SpefeConfig) -> None:
        super().__init__()
        hidden_size = config.text_config.hidden_size
        self.config = config
        self.projection = nn.Linear(hidden_size, 3 * hidden_size)
        self.output = nn.Linear(hidden_size, hidden_size)

    def forward(self, pooled: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        """(batch, streams, hidden) and (batch, streams) -> (batch, streams * hidden)"""
        projected = self.projection(pooled).unflatten(-1, (3, self.config.head_attention_heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()  # each (batch, heads, streams, size)
        scores = (query @ key.mT * query.shape[-1] ** -0.5).masked_fill(~present[:, None, None], -torch.inf)
        attended = (scores.softmax(-1) @ value).transpose(1, 2).flatten(2)
        return (pooled + self.output(attended)).flatten(1)


class SpefeTokenHead(nn.Module):
    """The backbone's masked-token head. Its decoder is the word embedding, so nothing needs tying."""

    def __init__(self, config: SpefeConfig) -> None:
        super().__init__()
        text = config.text_config

        def setting(*names: str, default: Any) -> Any:
            return next((getattr(text, name) for name in names if getattr(text, name, None)), default)

        width = setting("embedding_size", default=text.hidden_size)
        self.dense = nn.Linear(text.hidden_size, width)
        self.activation = ACT2FN[setting("hidden_act", "activation", "classifier_activation", default="gelu")]
        self.norm = nn.LayerNorm(width, eps=setting("layer_norm_eps", "norm_eps", default=1e-12))
        self.bias = nn.Parameter(torch.zeros(text.vocab_size))

    def forward(self, hidden: torch.Tensor, word_embeddings: torch.Tensor) -> torch.Tensor:
        return functional.linear(self.norm(self.activation(self.dense(hidden))), word_embeddings, self.bias)
