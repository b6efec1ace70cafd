"""The robustness curves' damage to prepared clips. None changes its input, and level 0 changes nothing.

Each draws the same random numbers whatever the level, so that with one seed a level's damage contains that
of the levels below, and a curve shows the level and not the draw.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from .. import damage_spefe
from ..clip_spefe import Clip
from ..common_spefe import MODALITIES
from ..rows_spefe import Batch, Rows


def _changed(clip: Clip, modality: str, change: Callable[[Rows], Rows]) -> Clip:
    if modality not in clip.features:
        return clip
    text, features = clip.as_batch()
    return Clip.from_batch(Batch(text, features | {modality: change(features[modality])}))


def erase_positions(clips: Sequence[Clip], rate: float, unknown: int, rng: np.random.Generator) -> list[Clip]:
    """LNLN's protocol: with chance `rate`, a token becomes `unknown` and a feature row becomes zero."""
    # A generator for each modality, so that a text-only model loses the very tokens that a full one does.
    rngs = dict(zip(("text", *MODALITIES), rng.spawn(1 + len(MODALITIES)), strict=True))

    def erased(clip: Clip) -> Clip:
        text, features = clip.as_batch()
        chosen = torch.from_numpy(np.pad(rngs["text"].random(len(clip.ids) - 2) < rate, 1))
        for name, rows in features.items():
            features[name] = damage_spefe.erase(
                rows, torch.from_numpy(rngs[name].random(rows.mask.shape) < rate)
            )
        return Clip.from_batch(Batch(damage_spefe.erase(text, chosen, unknown), features))

    return [erased(clip) for clip in clips]


def add_noise(
    clips: Sequence[Clip], modality: str, deviation: float | np.ndarray, rng: np.random.Generator
) -> list[Clip]:
    """Gaussian noise in units of each column's deviation."""

    def noisy(rows: Rows) -> Rows:
        return damage_spefe.add_noise(
            rows, torch.from_numpy(deviation * rng.standard_normal(rows.values.shape))
        )

    return [_changed(clip, modality, noisy) for clip in clips]


def shift_steps(clips: Sequence[Clip], modality: str, share: float) -> list[Clip]:
    shares = torch.tensor([share], dtype=torch.float64)
    return [_changed(clip, modality, lambda rows: damage_spefe.delay(rows, shares)) for clip in clips]


def shuffle_clips(clips: Sequence[Clip], modality: str, share: float, rng: np.random.Generator) -> list[Clip]:
    """Give a share of the clips another clip's features."""

    def swapped(clip: Clip, other: Clip) -> Clip:
        donor = other.as_batch().features[modality]

        def swap(rows: Rows) -> Rows:
            pair = damage_spefe.swap(Rows.stack([rows, donor]), torch.tensor([1, 1]))
            return Rows(pair.values[:1, : rows.mask.shape[1]], rows.mask)

        return _changed(clip, modality, swap)

    having = rng.permutation([index for index, clip in enumerate(clips) if modality in clip.features])
    damaged = list(clips)
    for own, other in zip(having[: round(share * len(having))], np.roll(having, 1), strict=False):
        damaged[own] = swapped(clips[own], clips[other])
    return damaged
