"""The "multimodal-sentiment" pipeline."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, Pipeline
from transformers.pipelines import PIPELINE_REGISTRY

from .hub_spefe import complete_upload
from .packing_spefe import upload
from .precision_spefe import Bf16Twin, gains_from_bf16
from .processing_spefe import MODALITIES, check_text, describe_dataset, is_from_media, iterate_clips

TASK = "multimodal-sentiment"
NEUTRAL_WITHIN = 0.5
MAX_EXPLAINED_WORDS = 500  # each word costs one more pass over the clip

_READ_KEYS = ("id", "text", *MODALITIES, "media", "feature_set")
_IGNORED_KEYS = ("group", "label", "emotions")  # the rest of a dataset row
_BATCH_SIZE = 32
_BATCHES_TO_SORT = 16  # how far ahead the input is read, to find clips of like length
_ROWS_PER_CLIP = 384  # a batch is closed early if its clips average more, which bounds its memory


def sentiment_label(score: float) -> str:
    return "neutral" if abs(score) <= NEUTRAL_WITHIN else "positive" if score > 0 else "negative"


def result_scores(result: dict[str, Any]) -> list[float]:
    return list(result["scores"].values()) if "scores" in result else [result["score"]]


@dataclass
class Clip:
    """A clip as the model sees it."""

    ids: Any  # (tokens,)
    features: dict[str, np.ndarray]  # (steps, width), standardised; only the modalities that are used
    text: str = ""

    @property
    def rows(self) -> int:
        return len(self.ids) + sum(len(self.ids) + len(steps) for steps in self.features.values())


class SpefePipeline(Pipeline):
    """Scores clips from -3 to +3.

    A clip is a string (always text), a dict with `text` and optionally `audio`, `video` and `id`, or a
    media file: a `Path`, or a dict with `media` and optionally `text`. One clip gives one result; a list or
    a `Dataset` gives a list, and a generator gives an iterator, all in the input's order.

    Args:
        batch_size: Clips in one pass.
        explain: Add how far voice and face moved the score, and each word's share.
        dtype: By default the matrix products run in bf16 where the hardware has it. Any explicit dtype,
            such as "float32", is used as it is.

    Example:
        >>> pipe = pipeline("multimodal-sentiment", model="runs/demo-fast")
        >>> pipe({"text": "i loved it", "audio": a, "video": v})["label"]
        'positive'
    """

    _load_processor: Any = True
    _load_tokenizer: Any = False
    _load_feature_extractor: Any = False
    _load_image_processor: Any = False
    _load_video_processor: Any = False

    model: Any
    processor: Any

    def __init__(self, model: Any, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(model, **kwargs)
        if self.processor is None:
            raise ValueError("The pipeline needs the model's processor: pass processor=.")
        placed = set(map(str, getattr(model, "hf_device_map", {}).values()))
        reduce = dtype == "auto" and len(placed) <= 1 and "disk" not in placed
        self._twin = Bf16Twin(model) if reduce and gains_from_bf16(model) else None

    def _sanitize_parameters(self, explain: bool | None = None, **unknown: Any) -> tuple[dict, dict, dict]:
        if unknown:
            raise ValueError(f"Unknown pipeline option {next(iter(unknown))!r}. Use batch_size or explain.")
        return {}, {}, {} if explain is None else {"explain": explain}

    def __call__(self, inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        if isinstance(inputs, str | bytes | os.PathLike | Mapping) or not isinstance(inputs, Iterable):
            return next(self.stream([inputs], **options))
        results = self.stream(inputs, **options)
        return list(results) if hasattr(inputs, "__len__") else results

    def stream(self, inputs: Iterable[Any], batch_size: int | None = None, **options: Any) -> Iterator[dict]:
        """Yield one result for each clip, in order, in memory that does not grow with the input."""
        explain = (self._postprocess_params | self._sanitize_parameters(**options)[2]).get("explain", False)
        batch_size = next(size for size in (batch_size, self._batch_size, _BATCH_SIZE) if size is not None)
        if batch_size < 1:
            raise ValueError(f"batch_size must be 1 or more, not {batch_size}.")
        if hasattr(inputs, "columns") and hasattr(inputs, "to_dict"):  # iterating would score the headers
            inputs = inputs.to_dict("records")
        usable = self._usable(describe_dataset(inputs).get("feature_set"))
        items = map(_as_dict, iterate_clips(inputs, ("id", "text", "media", *usable)))
        ahead = batch_size * _BATCHES_TO_SORT if batch_size > 1 else 1
        # A media file's result takes long, so it is yielded as soon as it is known.
        for is_media, run in itertools.groupby(items, key=lambda item: item.get("media") is not None):
            if is_media:
                yield from (_named(item) | self._score_media(item, batch_size, explain) for item in run)
                continue
            while chunk := [(_named(item), self.preprocess(item)) for item in itertools.islice(run, ahead)]:
                scores = self.run_clips(self.tokenize([clip for _, clip in chunk]), batch_size)
                for (name, clip), score in zip(chunk, scores, strict=True):
                    result = name | self.postprocess(score) | {"modalities": ["text", *clip.features]}
                    yield result | self._explain(clip, score, batch_size) if explain else result

    def _usable(self, feature_set: Mapping[str, Any] | None) -> list[str]:
        """The modalities to read. A model of other features scores a recording by its words, and refuses
        any other known mismatch."""
        usable = []
        for name in self.model.config.modalities:
            try:
                self.processor.check_feature_set(feature_set, [name])
                usable.append(name)
            except ValueError:
                if not is_from_media((feature_set or {}).get(name)):
                    raise
        return usable

    def preprocess(self, item: Mapping[str, Any]) -> Clip:  # type: ignore[override]
        try:
            check_text(item.get("text"))
            used = self._usable(item.get("feature_set"))
            features = {name: self.processor.standardize(item.get(name), name) for name in used}
        except ValueError as error:
            raise ValueError(f"Clip {str(item['id'])!r}: {error}" if "id" in item else str(error)) from None
        return Clip((), {name: steps for name, steps in features.items() if steps is not None}, item["text"])

    def tokenize(self, clips: list[Clip]) -> list[Clip]:
        """Fill in the ids, for many clips at once."""
        tokens = self.processor.tokenize(clip.text for clip in clips)
        return [replace(clip, ids=np.array(ids)) for clip, ids in zip(clips, tokens, strict=True)]

    def run_clips(
        self, clips: Sequence[Clip], batch_size: int | None = None, output: str = "logits"
    ) -> np.ndarray:
        """One of the model's outputs, (clips, ...), computed in batches of like length."""
        batch_size = batch_size or self._batch_size or _BATCH_SIZE
        order = sorted(range(len(clips)), key=lambda index: -clips[index].rows)
        parts, done = [], 0
        while done < len(order):
            size = min(batch_size, max(1, batch_size * _ROWS_PER_CLIP // clips[order[done]].rows))
            batch, done = [clips[index] for index in order[done : done + size]], done + size
            features = {name: [clip.features.get(name) for clip in batch] for name in MODALITIES}
            parts.append(self._forward(self.processor.pad([clip.ids for clip in batch], **features))[output])
        values = torch.cat(parts).float().cpu().numpy()[np.argsort(order)]
        if not np.isfinite(values).all():
            raise ValueError("The model's output is not finite: its weights are damaged or overflow.")
        return values

    def _forward(self, arrays: dict[str, np.ndarray]) -> Any:  # type: ignore[override]
        if self.model.training:
            self.model.eval()
        # The model reads the masks on the host, so they need not travel.
        inputs = {
            name: torch.from_numpy(array) if name.endswith("_mask") else upload(array, self.device)
            for name, array in arrays.items()
        }
        with torch.no_grad():
            return (self._twin or self.model)(**inputs, return_dict=True)

    def postprocess(self, scores: np.ndarray) -> dict[str, Any]:  # type: ignore[override]
        """One clip's (num_labels,) outputs as a result. With several, the strongest is the label."""
        if len(scores) == 1:
            return {"score": float(scores[0]), "label": sentiment_label(scores[0])}
        named = dict(zip(self.model.config.id2label.values(), scores.tolist(), strict=True))
        return {"score": float(scores.max()), "label": max(named, key=named.__getitem__), "scores": named}

    def _explain(self, clip: Clip, scores: np.ndarray, batch_size: int) -> dict[str, Any]:
        """An effect is the score, less the score with that modality or word left out."""
        words = clip.text.split()
        if len(words) > MAX_EXPLAINED_WORDS:
            raise ValueError(
                f"explain takes up to {MAX_EXPLAINED_WORDS} words, not {len(words)}. Split the text."
            )
        variants = [
            clip,
            *(
                replace(clip, features={k: v for k, v in clip.features.items() if k != name})
                for name in clip.features
            ),
            *(replace(clip, text=" ".join(words[:at] + words[at + 1 :])) for at in range(len(words))),
        ]
        whole, *without = self.run_clips(self.tokenize(variants), batch_size)[:, scores.argmax()].tolist()
        effects = [whole - score for score in without]
        of_words = effects[len(clip.features) :]
        total = sum(map(abs, of_words)) or 1.0
        return {
            "effects": dict(zip(clip.features, effects, strict=False)),
            "words": [
                {"word": word, "effect": effect, "share": abs(effect) / total}
                for word, effect in zip(words, of_words, strict=True)
            ],
        }

    def _score_media(self, item: Mapping[str, Any], batch_size: int, explain: bool) -> dict[str, Any]:
        try:  # absolute and guarded: a checkpoint's code must load where the package is absent
            from spefe_hf.scoring.recordings import score_media
        except ImportError as error:
            raise ValueError(
                f'Scoring a media file needs spefe_hf with its media extra: pip install ".[media]" ({error}).'
            ) from error
        return score_media(self, item["media"], item.get("text"), batch_size=batch_size, explain=explain)

    def save_pretrained(self, save_directory: str | os.PathLike, **kwargs: Any) -> None:
        # The base class leaves the processor out, and adds a config entry that demands the trust flag.
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)

    def _upload_modified_files(self, working_dir: Any, repo_id: str, *args: Any, **kwargs: Any) -> Any:
        complete_upload(self.model, Path(working_dir), repo_id)
        return super()._upload_modified_files(working_dir, repo_id, *args, **kwargs)


def _as_dict(item: Any) -> Mapping[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if isinstance(item, os.PathLike):
        return {"media": item}
    if not isinstance(item, Mapping):
        raise ValueError(f"A clip is a string, a dict or a Path, not {type(item).__name__}.")
    if unknown := [key for key in item if key not in _READ_KEYS + _IGNORED_KEYS]:
        raise ValueError(f"Unknown key {unknown[0]!r} in a clip. Use {', '.join(_READ_KEYS)}.")
    return item


def _named(item: Mapping[str, Any]) -> dict[str, Any]:
    if "id" not in item:
        return {}
    return {"id": item["id"].item() if isinstance(item["id"], np.generic) else item["id"]}


# A checkpoint's copy of this file leaves an installed package's pipeline in place.
if TASK not in PIPELINE_REGISTRY.supported_tasks or __package__ == "spefe_hf":
    PIPELINE_REGISTRY.supported_tasks.pop(TASK, None)
    PIPELINE_REGISTRY.register_pipeline(TASK, SpefePipeline, pt_model=AutoModel, type="multimodal")
