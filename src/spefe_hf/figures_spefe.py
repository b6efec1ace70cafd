"""Keeps a run's figures with the weights that they were measured on, and with no others."""

import csv
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from .common_spefe import MOSEI_EMOTIONS, SENTIMENT

CARD, RESULTS, PREDICTIONS = "README.md", "results.json", "predictions.csv"

_SCORE_SETTINGS = ("alpha", "fusion_layer", "joint_streams", "max_text_length", "head_attention_heads")
_STAMP = re.compile(r"\n<!-- spefe: model (\w+), text (\w+) -->\n")
_OPENING = "SPEFE scores sentiment from -3 to +3 from a speaker's words, voice and face. Text, text with"
_PREDICTED = re.compile(r"(label|prediction|score)([_/].+)?")  # a column of the predictions
_NO_FIGURES = "## Results\n\nNone. The model has changed since the run that this card describes.\n\n"


def read_object(path: Path) -> dict[str, Any]:
    """A JSON file that may be missing, or someone else's. Then it is empty."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def tensors_digest(tensors: Iterable[tuple[str, torch.Tensor]]) -> str:
    parts = (
        name + hashlib.sha256(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data).hexdigest()
        for name, tensor in tensors
    )
    return _digest("".join(sorted(parts)))


def are_implied(targets: Any) -> bool:
    """Whether a config's `targets` are those that its number of outputs stands for."""
    return targets in (None, [SENTIMENT.to_dict()], [MOSEI_EMOTIONS.to_dict()])


def _score_settings(config: dict[str, Any]) -> list[Any]:
    """The targets and a subclass count only where they are unusual, since a config may not state them."""
    settings = [config.get(name) for name in _SCORE_SETTINGS]
    if not are_implied(config.get("targets")):
        settings.append(json.dumps(config["targets"], sort_keys=True))
    return settings + [
        name for name in config.get("architectures") or () if name != "SpefeForSentimentRegression"
    ]


def model_digest(folder: Path) -> str:
    """Of what decides a saved model's scores, however its weights are divided among files."""

    def tensors() -> Iterable[tuple[str, torch.Tensor]]:
        for pattern in ("model.safetensors", "model-*-of-*.safetensors", "adapter_model.safetensors"):
            for file in folder.glob(pattern):
                with safe_open(file, "pt") as stored:
                    yield from ((name, stored.get_tensor(name)) for name in list(stored.keys()))

    config = read_object(folder / "config.json")
    try:
        return _digest(f"{tensors_digest(tensors())} {_score_settings(config)}")
    except SafetensorError:
        return "damaged"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def read_card(path: Path) -> str:
    return path.read_text("utf-8", "surrogateescape") if path.is_file() else ""


def stamp(card: str, model: str) -> str:
    """The card, marked with its model's digest and its own, by which an edit shows."""
    return f"{card}\n<!-- spefe: model {model}, text {_digest(card)} -->\n"


def is_generated(card: str) -> bool:
    """Whether a run wrote this card, and nobody is known to have edited it. Not every one has a stamp."""
    found = _STAMP.search(card)
    return found[2] == _digest(_STAMP.sub("", card)) if found else _OPENING in card


def true_card(card: str, model: str, unstamped: str | None) -> str:
    """A run's card without its figures, unless they are `model`'s. All that a user wrote stays.

    `unstamped` is the digest of the model that a card without a stamp is taken to describe.
    """
    found = _STAMP.search(card)
    if not (found or _OPENING in card) or (found[1] if found else unstamped) == model:
        return card
    text = re.sub(r"(?m)^model-index:\n(?:[ -] .*\n)+", "", card)
    text = re.sub(r"(?ms)^## Results\n.*?(?=^## |\Z)", _NO_FIGURES, text)
    return stamp(_STAMP.sub("", text), model) if is_generated(card) else text


def is_predictions(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        header = next(csv.reader([file.readline(2**17 - 1)]), [])
    found = [match and match[1] for match in map(_PREDICTED.fullmatch, header[2:])]
    return header[:2] == ["split", "id"] and found[:1] == ["label"] and "score" in found and all(found)


def result_files(folder: Path) -> list[Path]:
    """The results and the predictions, each only if a run wrote it."""
    is_results = "spefe-hf" in str(read_object(folder / RESULTS).get("versions"))
    return [folder / RESULTS] * is_results + [folder / PREDICTIONS] * is_predictions(folder / PREDICTIONS)
