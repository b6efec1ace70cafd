"""Ways to damage a batch, for hardening, the stream losses and the robustness curves alike.

Training draws its damage in `forward`, from torch's generators. The Trainer saves those, so a resumed run
draws what a whole one would.
"""

from typing import Any, NamedTuple

import torch

from .common_spefe import MAX_DEVIATIONS
from .rows_spefe import Batch, Rows, count_up

# The worst of each kind: the share of rows, standard deviations, and the share of the clip.
MAX_ERASED, MAX_NOISE, MAX_SHIFT = 0.9, 2.0, 0.5


def inner_tokens(text: Rows) -> torch.Tensor:
    """(batch, tokens) True for all of a compact text's tokens but the first and the last."""
    place = count_up(text.mask)
    return (place > 0) & (place < text.mask.sum(1, keepdim=True) - 1)


def erase(rows: Rows, chosen: torch.Tensor, token: int | None = None) -> Rows:
    """The (batch, rows) `chosen` steps become zero, or the chosen inner tokens `token`. They stay rows."""
    if token is None:
        return Rows(rows.values.masked_fill(chosen[..., None], 0), rows.mask)
    return Rows(rows.values.masked_fill(chosen & inner_tokens(rows), token), rows.mask)


def add_noise(rows: Rows, noise: torch.Tensor) -> Rows:
    """Bounded as the processor bounds any value."""
    return Rows((rows.values + noise).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS), rows.mask)


def _refill(rows: Rows, donors: torch.Tensor, ranks: torch.Tensor) -> Rows:
    """Each step gets its donor's present step of that (batch, steps) rank."""
    return Rows(rows.take(donors, rows.order()[donors].gather(1, ranks * rows.mask)).values, rows.mask)


def delay(rows: Rows, share: torch.Tensor) -> Rows:
    """Delay the steps by a (batch,) share of the clip, rounded up. They wrap round: only timing is lost."""
    count = rows.mask.sum(1, keepdim=True).clamp(min=1)
    ranks = rows.mask.cumsum(1) - 1 - (share[:, None] * count).ceil().long()
    return _refill(rows, count_up(share, 0), ranks % count)


def swap(rows: Rows, donors: torch.Tensor) -> Rows:
    """Each clip gets its (batch,) donor's features, resampled, or their number would give the swap away."""
    count = rows.mask.sum(1, keepdim=True).clamp(min=1)
    return _refill(rows, donors, (2 * rows.mask.cumsum(1) - 1) * count[donors] // (2 * count))


def choose_donors(rows: Rows, probability: float | torch.Tensor) -> torch.Tensor:
    """(batch,) whose features each clip gets: its own or, by chance, those of another that has some."""
    own, having = count_up(rows.mask, 0), rows.mask.any(1)
    possible = having & having[:, None] & (own != own[:, None])  # (recipients, donors)
    other = (_uniform(possible) + possible).argmax(1)
    return torch.where(possible.any(1) & (_uniform(own) < probability), other, own)


def choose_masked(text: Rows, probability: float) -> torch.Tensor:
    """(batch, tokens) True for a fixed share of the inner tokens."""
    inner = inner_tokens(text)
    rank = (_uniform(inner) - inner.float()).flatten().argsort().argsort().view_as(inner)
    return rank < (probability * inner.sum()).round()


def _uniform(like: torch.Tensor) -> torch.Tensor:
    return torch.rand(like.shape, device=like.device)


def harden(batch: Batch, share: float, unknown_token: int, with_swaps: bool) -> Batch:
    """Each clip in a `share` of the batch loses rows at a rate of its own, in all modalities.

    Its audio, and apart from that its video, is also noisy, delayed, another clip's, or none of these.
    """
    clips = count_up(batch.text.mask, 0)
    chosen = _uniform(clips) < share
    rate = (_uniform(clips) * MAX_ERASED * chosen)[:, None]
    features = {}
    for name, rows in batch.features.items():
        kind, level = torch.randint_like(clips, 4), _uniform(clips)
        noisy, delayed, swapped = (chosen & (kind == index) for index in range(3))
        rows = swap(rows, choose_donors(rows, swapped.float() * with_swaps))
        rows = delay(rows, delayed * level * MAX_SHIFT)
        rows = add_noise(rows, (noisy * level * MAX_NOISE)[:, None, None] * torch.randn_like(rows.values))
        features[name] = erase(rows, _uniform(rows.mask) < rate)
    return Batch(erase(batch.text, _uniform(batch.text.mask) < rate, unknown_token), features)


class Answers(NamedTuple):
    """What the stream losses ask the model to recover."""

    tokens: torch.Tensor  # (batch, tokens) as they were
    masked: torch.Tensor | None  # (batch, tokens)
    swapped: dict[str, torch.Tensor]  # for each modality (batch,), true where it is another clip's

    def genuine(self, present: torch.Tensor) -> torch.Tensor:
        """Those of the (batch, streams) `present` that are not swapped."""
        if not self.swapped:
            return present
        return present & ~torch.stack([torch.zeros_like(present[:, 0]), *self.swapped.values()], 1)


def damage_for_training(batch: Batch, config: Any, with_losses: bool) -> tuple[Batch, Answers]:
    """Modality dropout and hardening, and if `with_losses`, the swaps and masks of the stream losses."""
    tokens, features, masked, swapped = batch.text.values, {}, None, {}
    for name, rows in batch.features.items():
        own = count_up(rows.mask, 0)
        if config.modality_dropout:
            rows = Rows(rows.values, rows.mask & (_uniform(own) >= config.modality_dropout)[:, None])
        if with_losses and config.alignment_loss:
            donors = choose_donors(rows, config.swap_probability)
            rows, swapped[name] = swap(rows, donors), donors != own
        features[name] = rows
    batch = Batch(batch.text, features)
    if config.hardening:  # a swap that the alignment loss is not told of would teach it the wrong answer
        batch = harden(batch, config.hardening, config.unknown_token_id, not config.alignment_loss)
    if with_losses and config.masked_token_loss:
        masked = choose_masked(batch.text, config.mask_probability)
        batch = Batch(erase(batch.text, masked, config.mask_token_id), batch.features)
    return batch, Answers(tokens, masked, swapped)
