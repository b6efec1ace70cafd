"""A batch as padded tensors with masks, and the division of long text into windows.

A *row* is one token or one feature step. A *window* is one pass of a clip through the encoder: the whole
clip, unless its text is past the limit. Nothing here reads a tensor's values on the host, except where it
says so, which lets a GPU run ahead and an exported graph take any shape.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn import functional


def is_recording() -> bool:
    """Whether this pass is being turned into a graph, which cannot branch on a tensor's values."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def count_up(tensor: torch.Tensor, axis: int = 1) -> torch.Tensor:
    """0, 1, 2, ... along one of the tensor's axes."""
    return torch.arange(tensor.shape[axis], device=tensor.device)


class Rows(NamedTuple):
    values: torch.Tensor  # (batch, rows) token ids, or (batch, rows, width)
    mask: torch.Tensor  # (batch, rows), true for a real row

    def take(self, clips: torch.Tensor, places: torch.Tensor) -> "Rows":
        """For each of (n,) `clips`, its rows at (n, rows) `places`."""
        return Rows(self.values[clips[:, None], places], self.mask[clips[:, None], places])

    def order(self) -> torch.Tensor:
        """(batch, rows) The places of the real rows, in order, and then those of the others."""
        return (count_up(self.mask) + self.mask.shape[1] * (~self.mask).long()).argsort(1)

    def compact(self) -> "Rows":
        """With the real rows first, so that their positions do not depend on the padding."""
        return self.take(count_up(self.mask, 0), self.order())

    def pad(self, rows: int) -> "Rows":
        """(batch, rows, width) with more rows of padding."""
        return Rows(functional.pad(self.values, (0, 0, 0, rows)), functional.pad(self.mask, (0, rows)))

    @staticmethod
    def stack(parts: "Sequence[Rows]") -> "Rows":
        """Batches of (batch, rows, width) as one, padded to the longest."""
        longest = max(part.mask.shape[1] for part in parts)
        values, masks = zip(*(part.pad(longest - part.mask.shape[1]) for part in parts), strict=True)
        return Rows(torch.cat(values), torch.cat(masks))


class Batch(NamedTuple):
    text: Rows
    features: dict[str, Rows]  # by modality


def split_windows(batch: Batch, limit: int, cut: bool) -> tuple[Batch, torch.Tensor | None]:
    """Cut text past `limit` tokens, or divide it evenly. Every window gets the first and the last token,
    and its share of the feature steps.

    Returns:
        The windows, and (clips, windows) weights that average them. None if each clip is one window.
    """
    text, room = batch.text.compact(), limit - 2
    clips, length = text.mask.shape
    any_length = torch.compiler.is_exporting() or torch.jit.is_tracing()
    if not any_length and length <= limit:
        return Batch(text, batch.features), None

    inner = text.mask.sum(1) - 2  # (clips,) tokens between the first and the last
    counts = torch.ones_like(inner) if cut else (inner + room - 1).clamp(min=room) // room
    most = 1 if cut else length // room + 1
    window = torch.arange(clips * most, device=inner.device)
    if not cut and not is_recording():  # worth a wait: one long text would make every clip as costly
        window = window[window % most < counts[window // most]]
    clip = window // most
    place, count, inner = (window - clip * most)[:, None], counts[clip, None], inner[clip, None]
    weights = ((clip == count_up(text.mask, 0)[:, None]) & (place < count).T) / count.T
    place = torch.minimum(place, count - 1)  # a spare window repeats the last, and has no weight

    first = inner * place // count
    last = (inner * (place + 1) // count - first + 1).clamp(max=limit - 1)  # its position in the window
    width = limit if torch.jit.is_tracing() else min(length, limit)  # a trace would fix the comparison
    position = torch.arange(width, device=inner.device)
    token = torch.where(position >= last, inner + 1, (first + position) * (position > 0))
    text = Rows(text.take(clip, token).values, position <= last)
    features = {name: _share(rows, clip, place, count) for name, rows in batch.features.items()}
    return Batch(text, features), None if cut else weights


def _share(rows: Rows, clip: torch.Tensor, place: torch.Tensor, count: torch.Tensor) -> Rows:
    """Each window's part of its clip's present steps. In later windows, the first of them is at place 0."""
    rows = rows.pad(1)  # so that there is always a row to point at
    seen = rows.mask.long().cumsum(1)[clip]  # (windows, steps) present steps up to and with each
    first, stop = seen[:, -1:] * place // count, (seen[:, -1:] * (place + 1) + count - 1) // count
    origin = (seen <= first).sum(1, keepdim=True) * (place > 0)
    places = (origin + count_up(seen)).clamp(max=seen.shape[1] - 1)
    values, mask = rows.take(clip, places)
    return Rows(values, mask & (seen.gather(1, places) <= stop))
