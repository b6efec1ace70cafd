"""A pretrained encoder in two halves: the lower layers for the text alone, the upper for every stream.

The plain way calls the backbone's own layers on padded tensors, on any device and in any exported graph.
Where it applies, `packing_spefe` gives the same results sooner.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn import functional

from .families_spefe import embedding_modules, encoder_layers, final_norm, layer_arguments
from .packing_spefe import ATTENTION, run_packed
from .rows_spefe import Rows, is_recording


class SpefeEncoder:
    """One pass's use of `backbone`. It holds no weights.

    Args:
        with_states, with_weights: Collect every layer's `hidden_states`, or its `attentions`.
    """

    def __init__(
        self, backbone: Any, fusion_layer: int, with_states: bool = False, with_weights: bool = False
    ) -> None:
        self.backbone, layers = backbone, encoder_layers(backbone)
        self.lower_layers, self.upper_layers = layers[:fusion_layer], layers[fusion_layer:]
        self.with_states, self.with_weights = with_states, with_weights
        self.observed = with_states or with_weights
        self._states: list[Rows] = []
        self._weights: list[torch.Tensor] = []

    def lower(self, text: Rows) -> Rows:
        """(batch, tokens) ids, the real ones first -> (batch, tokens, hidden)"""
        hidden = text.values
        for module in embedding_modules(self.backbone):
            hidden = module(hidden)
        if not self.lower_layers:
            return Rows(hidden, text.mask)
        if not self._packs(hidden):
            return Rows(self._run_padded(self.lower_layers, Rows(hidden, text.mask)), text.mask)
        rows = run_packed(self.backbone, self.lower_layers, hidden[text.mask], text.mask.sum(1).numpy(), None)
        return Rows(rows.new_zeros(hidden.shape).index_put_((text.mask,), rows), text.mask)

    def upper(
        self, streams: Sequence[Rows], present: torch.Tensor, read: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Streams of (batch, rows, hidden) -> (batch, streams, 1, hidden), each one's first row.

        With (batch, tokens) `read`, the result has that many rows, and the marked ones are computed too.
        Where (batch, streams) `present` is false, the result has finite rows that mean nothing.
        """
        count = 1 if read is None else read.shape[1]
        if self._packs(streams[0].values):
            streams = [Rows(values, mask & present[:, at, None]) for at, (values, mask) in enumerate(streams)]
            return final_norm(self.backbone, self._upper_packed(streams, read, count))
        streams = [stream.compact() for stream in streams]
        if streams[0].values.is_cpu and not self.observed:
            tops = [self._run_padded(self.upper_layers, stream) for stream in streams]
        else:  # on a GPU another call costs more than padding does
            tops = list(self._run_padded(self.upper_layers, Rows.stack(streams)).chunk(len(streams)))
        tops = [
            top[:, :1] if read is None else functional.pad(top, (0, 0, 0, count))[:, :count] for top in tops
        ]
        return final_norm(self.backbone, torch.stack(tops, 1))

    def _packs(self, hidden: torch.Tensor) -> bool:
        """Packing needs the lengths on the host, and a GPU would have to wait for them to be read."""
        ours = self.backbone.config._attn_implementation == ATTENTION
        return ours and hidden.is_cpu and not self.observed and not is_recording()

    def _upper_packed(self, streams: Sequence[Rows], read: torch.Tensor | None, count: int) -> torch.Tensor:
        rows = torch.cat([values[mask] for values, mask in streams])
        lengths = torch.stack([mask.sum(1) for _, mask in streams])  # (streams, batch)
        place = torch.arange(count)
        wanted = (place < lengths[..., None]) & (place == 0 if read is None else read | (place == 0))
        starts = lengths.flatten().cumsum(0).view_as(lengths) - lengths
        at = (starts[..., None] + place)[wanted]
        rows = run_packed(self.backbone, self.upper_layers, rows, lengths[lengths > 0].numpy(), at.numpy())
        return rows.new_zeros(*wanted.shape, rows.shape[1]).index_put_((wanted,), rows).transpose(0, 1)

    def _run_padded(self, layers: Sequence[Any], rows: Rows) -> torch.Tensor:
        hidden, arguments = rows.values, layer_arguments(self.backbone, *rows)
        if self.observed and not self._states:
            self._states.append(rows)
        for layer in layers:
            mask, keywords = arguments(layer)
            if self.with_weights:
                output = self._keep_weights(layer, hidden, mask, **keywords)
            else:
                output = layer(hidden, mask, **keywords)
            hidden = output[0] if isinstance(output, tuple) else output
            if self.observed:
                self._states.append(Rows(hidden, rows.mask))
        return hidden

    def _keep_weights(self, layer: Any, *args: Any, **keywords: Any) -> Any:
        """Layers drop their attention's weights, so these are caught on the way."""
        outputs: list[Any] = []
        with ExitStack() as hooks:
            for module in layer.modules():
                if type(module).__name__.endswith("Attention"):
                    hooks.enter_context(module.register_forward_hook(lambda *call: outputs.append(call[2])))
            output = layer(*args, output_attentions=True, **keywords)
        if not outputs or not isinstance(outputs[0], tuple) or outputs[0][1] is None:
            raise ValueError("For this encoder's attentions, load it with attn_implementation='eager'.")
        self._weights.append(outputs[0][1])
        return output

    def collected(self, present: torch.Tensor) -> tuple[tuple | None, tuple | None]:
        """The hidden states and the attentions as (batch, stream, ...), zero where there is no row."""
        if not self.observed:
            return None, None

        def by_stream(values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
            values = (values * real).unflatten(0, (-1, len(present))).transpose(0, 1)
            padded = values.new_zeros(*present.shape, *values.shape[2:])
            padded[:, : values.shape[1]] = values  # below `fusion_layer` there is only the text
            return padded * present.view(*present.shape, *[1] * (values.ndim - 2))

        *below, top = self._states
        states, attentions = [], []
        for at, (values, mask) in enumerate([*below, Rows(final_norm(self.backbone, top.values), top.mask)]):
            rows = int(by_stream(mask, mask).sum(-1).max())
            states.append(by_stream(values[:, :rows], mask[:, :rows, None]))
            if at and self._weights:
                attentions.append(
                    by_stream(self._weights[at - 1][..., :rows, :rows], mask[:, None, :rows, None])
                )
        return tuple(states) if self.with_states else None, tuple(attentions) or None
