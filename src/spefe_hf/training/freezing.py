"""Leaves the lowest parts of the encoder as they are."""

from typing import Any

from ..families_spefe import embedding_modules, encoder_layers


def freeze(backbone: Any, args: Any) -> tuple[int, int]:
    """Apply `frozen_layers`, `frozen_share` and `freeze_embeddings`. Returns how many of how many layers."""
    layers = encoder_layers(backbone)
    count = getattr(args, "frozen_layers", 0) or round(getattr(args, "frozen_share", 0) * len(layers))
    if count > len(layers):
        raise ValueError(f"frozen_layers is {count}, but the encoder has {len(layers)}.")
    if not set(layers[:count]).isdisjoint(layers[count:]):
        raise ValueError("This encoder's layers share their weights, so the lowest cannot be frozen alone.")
    embeddings = embedding_modules(backbone) if getattr(args, "freeze_embeddings", False) else []
    for module in (*embeddings, *layers[:count]):
        module.requires_grad_(False)
    return count, len(layers)
