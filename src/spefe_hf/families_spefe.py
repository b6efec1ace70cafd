"""Where Hugging Face encoders keep their parts, and what their layers take besides the hidden states.

This is all that SPEFE knows of any encoder family. `load_backbone` checks it against the encoder itself.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from .rows_spefe import count_up

Arguments = Callable[[Any], tuple[Any, dict[str, Any]]]  # a layer -> its attention mask and its keywords


def _find(module: Any, *paths: str) -> Any:
    """The first of these submodules that exists, or None."""
    found = (reduce(lambda at, name: getattr(at, name, None), path.split("."), module) for path in paths)
    return next((part for part in found if part is not None), None)


def encoder_layers(backbone: Any) -> list[Any]:
    """From the lowest to the highest. ALBERT's are one module several times."""
    if groups := _find(backbone, "encoder.albert_layer_groups"):
        count = backbone.config.num_hidden_layers
        return [groups[index * len(groups) // count] for index in range(count)]
    return list(_find(backbone, "encoder.layer", "encoder.layers", "transformer.layer", "layers"))


def embedding_modules(backbone: Any) -> list[Any]:
    """What turns token ids into the first layer's input, in order."""
    widening = _find(backbone, "embeddings_project", "encoder.embedding_hidden_mapping_in")
    return [_find(backbone, "embeddings", "embed_tokens"), *([] if widening is None else [widening])]


def final_norm(backbone: Any, hidden: torch.Tensor) -> torch.Tensor:
    """Encoders that normalise before each layer do so once more at the top."""
    paths = ("final_norm", "norm", "LayerNorm", "encoder.ln", "encoder.emb_layer_norm_after")
    norm = _find(backbone, *paths, *["encoder.LayerNorm"] * (backbone.config.model_type == "xlm-roberta-xl"))
    return hidden if norm is None else norm(hidden)


def as_bias(allowed: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A mask to add to attention's scores: the one form that every implementation reads alike."""
    return torch.zeros_like(allowed, dtype=dtype).masked_fill(~allowed, torch.finfo(dtype).min)


def within_reach(allowed: torch.Tensor, reach: int) -> torch.Tensor:
    """Those of the (batch, 1, 1 or rows, rows) keys that are near. Padding sees at least itself."""
    distance = (count_up(allowed, 3) - count_up(allowed, 3)[:, None]).abs()
    return (allowed & (distance <= reach)) | (distance == 0)


def rotary_arguments(backbone: Any, hidden: torch.Tensor, positions: torch.Tensor) -> Callable[[Any], dict]:
    """A layer -> the keywords that rotate its (1, rows) `positions`; none where positions are absolute."""
    if not hasattr(backbone, "rotary_emb"):
        return lambda layer: {}
    if backbone.config.model_type != "modernbert":
        rotation = backbone.rotary_emb(hidden, positions)
        return lambda layer: {"position_embeddings": rotation}
    kinds = sorted(set(backbone.config.layer_types))
    rotations = {kind: backbone.rotary_emb(hidden, positions, kind) for kind in kinds}
    return lambda layer: {"position_embeddings": rotations[layer.attention_type]}


def layer_arguments(backbone: Any, hidden: torch.Tensor, mask: torch.Tensor) -> Arguments:
    """For (batch, rows, hidden) sequences whose real rows come first."""
    kind, allowed = backbone.config.model_type, mask[:, None, None, :]
    if kind in ("deberta", "deberta-v2"):
        relative = {
            "relative_pos": backbone.encoder.get_rel_pos(hidden),
            "rel_embeddings": backbone.encoder.get_rel_embedding(),
        }
        return lambda layer: (allowed, relative)
    bias = as_bias(allowed, hidden.dtype)
    if kind == "mpnet":
        relative = {"position_bias": backbone.encoder.compute_position_bias(hidden)}
        return lambda layer: (bias, relative)
    if kind == "roformer":
        relative = {"sinusoidal_pos": backbone.encoder.embed_positions(hidden.shape[:-1])[None, None]}
        return lambda layer: (bias, relative)
    rotary = rotary_arguments(backbone, hidden, count_up(mask)[None])
    if kind == "modernbert":
        near = as_bias(within_reach(allowed, backbone.config.sliding_window), hidden.dtype)
        return lambda layer: (near if layer.attention_type == "sliding_attention" else bias, rotary(layer))
    return lambda layer: (bias, rotary(layer))
