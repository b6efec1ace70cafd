"""Damages training clips as `spefe evaluate --robustness` does, so that the model learns to bear it.

It happens in `forward`, with torch's generators, so a resumed run draws what a whole one would.
"""

import numpy as np
import torch

from .packing_spefe import Rows, choose_donors, inner_tokens, spread, starts, swap_features, upload
from .processing_spefe import MAX_DEVIATIONS

# The worst of each kind: the share of positions, standard deviations, and the share of the clip.
MAX_ERASED, MAX_NOISE, MAX_SHIFT = 0.9, 2.0, 0.5


def _uniform(count: int) -> np.ndarray:
    return torch.rand(count).numpy()


class Damage:
    """One batch's damage. Each of the chosen windows loses positions at a rate of its own, in all modalities.

    Its audio, and apart from that its video, is also noisy, delayed, another clip's, or none of these.
    """

    def __init__(self, windows: int, share: float) -> None:
        self.chosen = _uniform(windows) < share
        self.rate = _uniform(windows) * MAX_ERASED * self.chosen

    def _erased(self, rows: Rows) -> np.ndarray:
        return _uniform(len(rows.source)) < np.repeat(self.rate, rows.lengths)

    def erase_tokens(self, tokens: torch.Tensor, text: Rows, unknown: int) -> torch.Tensor:
        return tokens.masked_fill(upload(self._erased(text) & inner_tokens(text), tokens.device), unknown)

    def read_features(self, values: torch.Tensor, rows: Rows, shuffle: bool) -> torch.Tensor:
        """(rows, width): the damaged form of `values[rows.source]`."""
        count, device = len(rows.lengths), values.device
        kind, level = torch.randint(4, (count,)).numpy(), _uniform(count)
        noisy, delayed, shuffled = (self.chosen & (kind == index) for index in range(3))
        window, place = spread(rows.lengths)

        rows = swap_features(rows, np.where(shuffled & shuffle, choose_donors(rows.lengths, 1), range(count)))
        delay = np.ceil(delayed * level * MAX_SHIFT * rows.lengths).astype(int)
        earlier = starts(rows.lengths)[window] + (place - delay[window]) % rows.lengths[window]
        features = values[upload(rows.source[earlier], device)]
        deviation = upload((noisy * level * MAX_NOISE)[window, None], device).to(features.dtype)
        features = (features + deviation * torch.randn_like(features)).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return features.masked_fill(upload(self._erased(rows)[:, None], device), 0)
