"""Builds or loads a text encoder, with its masked-token head where it has one."""

import inspect
import os
from typing import Any

import torch
from torch import nn
from transformers import MODEL_MAPPING, AutoConfig, AutoModel, AutoModelForMaskedLM, PreTrainedModel
from transformers.utils import logging

from .configuration_spefe import check_backbone
from .dropout_spefe import Dropout
from .encoder_spefe import SpefeEncoder
from .packing_spefe import ATTENTION, PACKABLE
from .rows_spefe import Rows


def prepare_backbone(config: Any, backbone: PreTrainedModel | None) -> PreTrainedModel:
    """`backbone`, or an untrained one, set to pack its rows unless another attention was asked for."""
    if backbone is None:
        encoder_class: Any = MODEL_MAPPING[type(config)]
        has_pooler = "add_pooling_layer" in inspect.signature(encoder_class).parameters
        backbone = AutoModel.from_config(config, **({"add_pooling_layer": False} if has_pooler else {}))
    # Becoming part of another config has cleared the backbone's own choice.
    attention = backbone.get_correct_attn_implementation(backbone.config._attn_implementation)
    packs = attention == "sdpa" and config.model_type in PACKABLE
    backbone.set_attn_implementation(ATTENTION if packs else attention)
    for name, module in list(backbone.named_modules()):
        if type(module) is nn.Dropout:
            backbone.set_submodule(name, Dropout(module.p).train(module.training))
    return backbone


def load_backbone(name: str | os.PathLike, **hub: Any) -> tuple[PreTrainedModel, dict[str, Any] | None]:
    """The encoder in float32, and the weights for `SpefeTokenHead` (None if the checkpoint has none)."""
    config = AutoConfig.from_pretrained(name, trust_remote_code=False, **hub)
    check_backbone(config, str(name))
    if config.model_type == "big_bird":  # its own forward pass would make this switch, for sequences so short
        config.attention_type = "original_full"

    # The library would report an absent head and an unused pooler; what matters is checked below.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        model, report = AutoModelForMaskedLM.from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True, **hub
        )
    finally:
        logging.set_verbosity(verbosity)

    head = _token_head(model)
    parameters = dict(model.named_parameters(remove_duplicate=False))
    missing = {key: parameters[key] for key in report["missing_keys"] if key in parameters}
    if head and any(head["norm.weight"] is weight for weight in missing.values()):
        head = None
    faults = sorted(key for key in missing if head or key.startswith(f"{model.base_model_prefix}."))
    if faults:
        raise ValueError(
            f"The encoder {name} lacks {len(faults)} of its weights, such as {faults[0]}. "
            "Download or save it again."
        )
    _check_halves(model.base_model, str(name))
    return model.base_model, head


def _token_head(model: Any) -> dict[str, Any] | None:
    """The weights of the usual head: a linear layer, a norm, and the word embeddings with a bias."""
    decoder = model.get_output_embeddings()
    if decoder is None or decoder.weight is not model.get_input_embeddings().weight:
        return None
    inside = {decoder, *model.base_model.modules()}
    parts = [
        part for part in model.modules() if part not in inside and getattr(part, "weight", None) is not None
    ]
    if [type(part) for part in sorted(parts, key=str)] != [nn.LayerNorm, nn.Linear]:
        return None
    norm, dense = sorted(parts, key=str)
    weights = {"dense.weight": dense.weight, "norm.weight": norm.weight}
    for key, part in {"dense.bias": dense, "norm.bias": norm, "bias": decoder}.items():
        weights[key] = torch.zeros(len(part.weight)) if part.bias is None else part.bias
    return weights


@torch.no_grad()
def _check_halves(backbone: Any, name: str) -> None:
    """Refuse an encoder whose two halves, run on padded text, do not give what it gives by itself."""
    config, ids = backbone.config, torch.arange(5, 13)[None]
    expected = backbone(input_ids=ids[:, :5]).last_hidden_state
    text = Rows(ids, ids < 10)
    refusal = ValueError(
        f"The backbone {name} ({config.model_type}) is not supported: SPEFE cannot run its layers one by one "
        "on sequences of words and features. Use an encoder of a family that docs/model.md lists."
    )
    try:
        encoder = SpefeEncoder(backbone, config.num_hidden_layers // 2)
        found = encoder.upper([encoder.lower(text)], text.mask[:, :1], text.mask)[:, 0, :5]
    except Exception as error:  # layers that want other arguments fail in every way
        raise refusal from error
    if found.shape != expected.shape or (found - expected).abs().max() > 1e-4 * expected.abs().max():
        raise refusal
