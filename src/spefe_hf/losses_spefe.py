"""The terms of the loss: the task's (Eq. 10), and AOBERT's two for each stream."""

import math
from typing import Any

import torch
from torch.nn import functional

from .common_spefe import Target, output_slices
from .damage_spefe import Answers
from .rows_spefe import is_recording


def _mean(losses: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    """Zero where nothing counts, yet still part of the graph: other ranks wait for these gradients."""
    return (losses * counted).sum() / counted.sum().clamp(min=1)


def task_loss(logits: torch.Tensor, labels: torch.Tensor, targets: list[Target], distance: str) -> Any:
    """The sum over the targets of each one's mean loss, on the clips that have it.

    `labels` are (batch, outputs) as `Target.encode` gives them, or (batch,) for a lone scale or class index.
    """
    if len(targets) == 1 and targets[0].kind == "classes" and labels.numel() == logits.shape[0]:
        labels = labels.view(-1, 1) == torch.arange(logits.shape[1], device=logits.device)
    if labels.numel() != logits.numel():
        raise ValueError(f"The model gives scores of shape {logits.shape}; labels are {labels.shape}.")
    labels = labels.to(logits).view_as(logits)
    losses = []
    for target, columns in output_slices(targets):
        known, truth = ~labels[:, columns].isnan(), labels[:, columns].nan_to_num(0, math.inf, -math.inf)
        if target.kind == "classes":
            losses.append(_mean(-(truth * logits[:, columns].log_softmax(1)).sum(1), truth.sum(1) > 0))
        else:
            error = (logits[:, columns] - truth) / target.unit
            losses.append(_mean(error.abs() if distance == "l1" else error.square(), known))
    return sum(losses)


def token_losses(model: Any, encoded: torch.Tensor, present: torch.Tensor, answers: Answers) -> dict:
    """Each stream restores the masked tokens. `encoded` is (batch, streams, tokens, hidden)."""
    if answers.masked is None:
        return {}
    masked, length = answers.masked.flatten(), answers.masked.shape[1]
    if masked.is_cpu and not is_recording():
        places = masked.nonzero()[:, 0]
    else:  # as many as there could be, since to count them the host would have to wait
        places = masked.float().topk(math.ceil(model.config.mask_probability * masked.shape[0])).indices
    names = list(model.poolers) if model.config.joint_streams else ["text"]
    clip, token = places // length, places % length
    logits = model.token_head(encoded[clip, : len(names), token], model.get_input_embeddings().weight)
    truth = answers.tokens[clip, token].repeat_interleave(len(names))
    losses = functional.cross_entropy(logits.flatten(0, 1).float(), truth, reduction="none")
    losses, counted = losses.view(-1, len(names)), masked[places, None] & present[clip]
    return {f"{name}_token": _mean(losses[:, at], counted[:, at]) for at, name in enumerate(names)}


def alignment_losses(model: Any, pooled: torch.Tensor, present: torch.Tensor, answers: Answers) -> dict:
    """Each feature stream says whether it is another clip's. `pooled` is (batch, streams, hidden)."""
    terms = {}
    for at, (name, swapped) in enumerate(answers.swapped.items(), start=1):
        logits = model.alignment_heads[name](pooled[:, at])[:, 0].float()
        losses = functional.binary_cross_entropy_with_logits(logits, swapped.float(), reduction="none")
        terms[f"{name}_alignment"] = _mean(losses, present[:, at])
    return terms
