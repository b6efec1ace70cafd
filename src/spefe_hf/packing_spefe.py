"""The encoder's fast way on a CPU: the real rows of all sequences laid end to end, with no padding.

Only attention needs to know where a sequence ends. So the backbone's own layers run on the packed rows, and
call the function here through transformers' `AttentionInterface`, with a `Plan` in place of their mask.
"""

import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from .dropout_spefe import dropout as drop
from .families_spefe import as_bias, rotary_arguments, within_reach

# Each checkpoint's copy of this file registers its own function.
ATTENTION = f"spefe_{zlib.crc32(__name__.encode()):x}"
_LIKE_BERT = ("bert", "roberta", "xlm-roberta", "camembert", "electra")
PACKABLE = (*_LIKE_BERT, "distilbert", "modernbert")

# Attention pads each group of sequences to its longest. Another group costs a few more calls, which is
# worth it once it saves this many query-key pairs.
_PAIRS_FOR_A_GROUP = 8000
_PAIRS_FOR_ONE_MASK = 128 * 128  # up to here, one mask over all packed rows costs less than regrouping them
# A CPU compiles a kernel for each shape that it has not met lately, so shapes are rounded up to these.
_ROW_MULTIPLE, _LENGTH_MULTIPLE = 16, 8
# All but cuDNN's, which makes a new plan for each shape, and an epoch has hundreds.
_CUDA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def _group_sizes(queries: np.ndarray, keys: np.ndarray) -> list[int]:
    """Split sequences, sorted by keys, wherever that saves enough padding."""
    saved = np.arange(1, len(keys) + 1) * (queries.max() * keys[-1] - np.maximum.accumulate(queries) * keys)
    at = int(saved.argmax()) + 1
    if saved[at - 1] < _PAIRS_FOR_A_GROUP:
        return [len(keys)]
    return _group_sizes(queries[:at], keys[:at]) + _group_sizes(queries[at:], keys[at:])


class _Slots:
    """Packed rows regrouped as padded blocks, one for each group of sequences."""

    def __init__(self, lengths: np.ndarray, groups: list[np.ndarray]) -> None:
        multiple, first = _LENGTH_MULTIPLE if lengths.max() > 1 else 1, lengths.cumsum() - lengths
        # For each group (sequences, slots), true for a real row. A padding slot repeats the last real one.
        self.real = [np.arange(_round_up(lengths[at].max(), multiple)) < lengths[at, None] for at in groups]
        rows = [first[at, None] + real.cumsum(1) - 1 for at, real in zip(groups, self.real, strict=True)]
        self.rows = torch.from_numpy(np.concatenate(rows, axis=None))

    def blocks(self, packed: torch.Tensor) -> list[torch.Tensor]:
        """(1, heads, rows, size) -> for each group (sequences, heads, slots, size)"""
        packed = packed.transpose(1, 2).squeeze(0).index_select(0, self.rows)
        parts = zip(packed.split([real.size for real in self.real]), self.real, strict=True)
        return [part.unflatten(0, real.shape).transpose(1, 2) for part, real in parts]


@dataclass
class Plan:
    """How packed rows are regrouped for attention: sequences of like length, padded to one another."""

    queries: _Slots
    keys: _Slots
    allowed: list[torch.Tensor]  # for each group (sequences, 1, 1, keys)
    restore: torch.Tensor  # the slot of each query row; then spare rows, which are never read


def plan_attention(queries: np.ndarray, keys: np.ndarray) -> Plan | torch.Tensor:
    """From each sequence's number of query rows and of key rows: a plan, or for a few rows a plain mask."""
    sizes = [_round_up(int(lengths.sum()), _ROW_MULTIPLE) for lengths in (queries, keys)]
    if sizes[0] * sizes[1] <= _PAIRS_FOR_ONE_MASK:
        owners = [np.repeat(np.arange(len(keys)), lengths) for lengths in (queries, keys)]
        allowed = np.zeros(sizes, dtype=bool)
        allowed[:, : len(owners[1])] = np.resize(owners[0], sizes[0])[:, None] == owners[1]
        return torch.from_numpy(allowed)[None, None]
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.cumsum(_group_sizes(queries[order], keys[order]))[:-1])
    key_slots = _Slots(keys, groups)
    query_slots = key_slots if queries is keys else _Slots(queries, groups)
    filled = np.flatnonzero(np.concatenate(query_slots.real, axis=None))
    restore = np.zeros(sizes[0], dtype=np.int64)
    restore[query_slots.rows.numpy()[filled]] = filled
    masks = [torch.from_numpy(real[:, None, None, :]) for real in key_slots.real]
    return Plan(query_slots, key_slots, masks, torch.from_numpy(restore))


def attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | Plan | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    output_attentions: bool | None = False,
    **unused: Any,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """(batch, heads, rows, size) -> (batch, rows, heads, size), and perhaps the weights."""

    def within(query: Any, key: Any, value: Any, mask: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
        # Only CUDA's fused kernels have dropout, and the CPU's has a slower backward pass than products.
        if not output_attentions and (query.is_cuda or not module.training):
            with sdpa_kernel(_CUDA_KERNELS) if query.is_cuda else nullcontext():
                output = functional.scaled_dot_product_attention(
                    query, key, value, mask, dropout, scale=scaling
                )
            return output.transpose(1, 2), None
        mask = query.new_zeros(()) if mask is None else mask
        bias = as_bias(mask, query.dtype) if mask.dtype == torch.bool else mask.to(query.dtype)
        weights = torch.add(bias, query @ key.mT, alpha=scaling or query.shape[-1] ** -0.5).softmax(-1)
        return (drop(weights, dropout).to(value.dtype) @ value).transpose(1, 2), weights

    def near(mask: Any) -> Any:
        """Masks of floats hold the window already. A layer's `sliding_window` counts the row itself."""
        unwindowed = sliding_window and mask is not None and mask.dtype == torch.bool
        return within_reach(mask, cast(int, sliding_window) - 1) if unwindowed else mask

    if not isinstance(plan := attention_mask, Plan):
        return within(query, key, value, near(attention_mask))
    masks = map(near, plan.allowed)
    groups = zip(
        plan.queries.blocks(query), plan.keys.blocks(key), plan.keys.blocks(value), masks, strict=True
    )
    outputs = [within(*group)[0].flatten(0, 1) for group in groups]
    return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).index_select(0, plan.restore)[None], None


AttentionInterface.register(ATTENTION, attend)
AttentionMaskInterface.register(ATTENTION, eager_mask)


def _rows_of_last_layer(layer: Any, hidden: torch.Tensor, rows: torch.Tensor, plan: Any) -> torch.Tensor:
    """A BERT layer's output for some rows alone. The others still serve as keys and values."""
    attention, queries = layer.attention.self, hidden.index_select(1, rows)
    query, key, value = (
        projected.unflatten(-1, (attention.num_attention_heads, -1)).transpose(1, 2)
        for projected in (attention.query(queries), attention.key(hidden), attention.value(hidden))
    )
    attended, _ = attend(attention, query, key, value, plan, attention.dropout.p * attention.training)
    return layer.feed_forward_chunk(layer.attention.output(attended.flatten(2), queries))


def run_packed(
    backbone: Any, layers: Sequence[Any], rows: torch.Tensor, lengths: np.ndarray, read: np.ndarray | None
) -> torch.Tensor:
    """Pass the (rows, hidden) of sequences with these `lengths` through `layers`. Return those at `read`."""
    plan, count = plan_attention(lengths, lengths), len(rows)
    hidden = functional.pad(rows, (0, 0, 0, -count % _ROW_MULTIPLE))[None]
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.resize(np.arange(count) - (lengths.cumsum() - lengths)[sequence], hidden.shape[1])
    rotary = rotary_arguments(backbone, hidden, torch.from_numpy(positions)[None])
    skip_unread = read is not None and backbone.config.model_type in _LIKE_BERT
    for layer in layers[:-1] if skip_unread else layers:
        hidden = layer(hidden, plan, **rotary(layer))
    if read is None:
        return hidden[0, :count]
    if not skip_unread:
        return hidden[0, torch.from_numpy(read)]
    plan = plan_attention(np.bincount(sequence[read], minlength=len(lengths)), lengths)
    padded = torch.from_numpy(np.resize(read, _round_up(len(read), _ROW_MULTIPLE)))
    return _rows_of_last_layer(layers[-1], hidden, padded, plan)[0, : len(read)]
