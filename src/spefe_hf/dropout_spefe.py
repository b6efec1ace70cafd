"""Dropout that takes four decisions from each random number on a CPU, where torch takes one."""

import torch
from torch import nn
from torch.nn import functional

from .rows_spefe import is_recording


def dropout(hidden: torch.Tensor, probability: float, training: bool = True) -> torch.Tensor:
    if not training or not 0 < probability < 1 or not hidden.is_cpu or is_recording():
        return functional.dropout(hidden, probability, training)
    # The rate follows the scale as the dtype holds it, so that the mean stays exact in bf16.
    scale = torch.tensor(1 / (1 - probability), dtype=hidden.dtype).item()
    size = hidden.numel()
    draws = torch.empty(-(-size // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    keep = torch.empty(hidden.shape, dtype=hidden.dtype)
    torch.ge(draws[:size].view(hidden.shape), round(2**15 - 2**16 / scale), out=keep)
    return hidden * keep.mul_(scale)


class Dropout(nn.Dropout):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return dropout(input, self.p) if self.training else input
