"""One clip as the model sees it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from .rows_spefe import Batch, Rows


@dataclass
class Clip:
    ids: Any  # (tokens,)
    features: dict[str, np.ndarray]  # (steps, width), standardised, NaN where unknown; those that are used
    text: str = ""
    has_words: bool = True
    error: str | None = None  # why it is not to be scored

    @property
    def rows(self) -> int:
        return len(self.ids) + sum(len(self.ids) + len(steps) for steps in self.features.values())

    @property
    def modalities(self) -> list[str]:
        """Those that it has something of."""
        return [*["text"] * self.has_words, *self.features]

    def as_batch(self) -> Batch:
        ids = torch.as_tensor(self.ids)[None]
        steps = {name: torch.from_numpy(values)[None] for name, values in self.features.items()}
        features = {
            name: Rows(values.nan_to_num(), ~values.isnan().all(-1)) for name, values in steps.items()
        }
        return Batch(Rows(ids, torch.ones_like(ids, dtype=torch.bool)), features)

    @classmethod
    def from_batch(cls, batch: Batch, at: int = 0) -> Self:
        features = {
            name: values[at].masked_fill(~mask[at, :, None], torch.nan).numpy()
            for name, (values, mask) in batch.features.items()
        }
        return cls(batch.text.values[at, batch.text.mask[at]].numpy(), features)
