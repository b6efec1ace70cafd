"""The "multimodal-sentiment" pipeline."""

import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from transformers import AutoModel, Pipeline
from transformers.pipelines import PIPELINE_REGISTRY

from .clip_spefe import Clip
from .common_spefe import MEDIA_SUFFIXES, MODALITIES, describe_dataset, is_from_media, output_slices
from .explaining_spefe import MAX_EXPLAINED_WORDS, explain_clip
from .files_spefe import staged
from .hub_spefe import complete_upload, saving
from .privacy_spefe import guard_private_pushes
from .processing_spefe import check_text, cut_to_limit, iterate_clips, past_limit

logger = logging.getLogger(__name__)

TASK = "multimodal-sentiment"

_READ_KEYS = ("id", "text", *MODALITIES, "media", "feature_set")
_IGNORED_KEYS = ("group", "label", "emotions")  # the rest of a dataset row
_BATCH_SIZE = 32
_BATCHES_TO_SORT = 16  # how far ahead the input is read, to find clips of like length
_ROWS_PER_CLIP = 384  # a batch is closed early if its clips average more, which bounds its memory


class SpefePipeline(Pipeline):
    """Scores clips.

    A clip is a string of text, a dict with `text` and optionally `audio`, `video` and `id`, or a
    media file: a `Path`, or a dict with `media` and optionally `text`. One clip gives one result; a list or
    a `Dataset` gives a list, and a generator gives an iterator, all in the input's order.

    A clip with no words and no features has None for its score. So has a text past the limit, whose result
    gives the `error`; alone, it raises.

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
    # Given a model, a context in which it runs sooner, or None. The installed package sets this.
    reduced_precision: ClassVar[Callable[[Any], Any] | None] = None

    def __init__(self, model: Any, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(model, **kwargs)
        if self.processor is None:
            raise ValueError("The pipeline needs the model's processor: pass processor=.")
        choose = type(self).reduced_precision
        self._precision = (choose(model) if choose and dtype == "auto" else None) or nullcontext

    def _sanitize_parameters(self, explain: bool | None = None, **unknown: Any) -> tuple[dict, dict, dict]:
        if unknown:
            raise ValueError(f"Unknown pipeline option {next(iter(unknown))!r}. Use batch_size or explain.")
        return {}, {}, {} if explain is None else {"explain": explain}

    def __call__(self, inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        if isinstance(inputs, str | bytes | os.PathLike | Mapping) or not isinstance(inputs, Iterable):
            return next(self.stream([inputs], **options, _alone=True))
        results = self.stream(inputs, **options)
        return list(results) if hasattr(inputs, "__len__") else results

    def stream(
        self, inputs: Iterable[Any], batch_size: int | None = None, _alone: bool = False, **options: Any
    ) -> Iterator[dict]:
        """Yield one result for each clip, in order, in memory that does not grow with the input."""
        explain = (self._postprocess_params | self._sanitize_parameters(**options)[2]).get("explain", False)
        batch_size, places = self._choose_batch_size(batch_size), itertools.count(1)
        for items in self._chunks(inputs, batch_size):
            if items[0].get("media") is not None:
                next(places)
                yield _named(items[0]) | self._score_media(items[0], batch_size, explain)
                continue
            clips = self.tokenize([self.preprocess(item) for item in items])
            errors = [clip.error or _too_long_to_explain(clip, explain) for clip in clips]
            used = [[] if error else clip.modalities for clip, error in zip(clips, errors, strict=True)]
            scorable = list(itertools.compress(clips, used))
            rows = iter(self.run_clips(scorable, batch_size) if scorable else ())
            for item, clip, error, modalities, place in zip(items, clips, errors, used, places, strict=False):
                logits = next(rows) if modalities else None
                result = _named(item) | self.postprocess(logits) | {"modalities": modalities}
                if error and _alone:
                    raise ValueError(_about(item, error))
                if error:
                    logger.warning("Clip %r has no score. %s", result.get("id", place), error)
                    result["error"] = error
                yield result | explain_clip(self, clip, logits, batch_size) if explain else result

    def stream_logits(self, inputs: Iterable[Any]) -> Iterator[tuple[np.ndarray, list[str]]]:
        """Each clip's (num_labels,) logits and its modalities, for evaluation, in which every clip counts:
        an empty one gets what the model gives for nothing, and a text past the limit is cut there."""
        for items in self._chunks(inputs, self._choose_batch_size(None)):
            clips = self.tokenize([self.preprocess(item) for item in items])
            yield from zip(self.run_clips(clips), (clip.modalities for clip in clips), strict=True)

    def _choose_batch_size(self, given: int | None) -> int:
        size = next(size for size in (given, self._batch_size, _BATCH_SIZE) if size is not None)
        if size < 1:
            raise ValueError(f"batch_size must be 1 or more, not {size}.")
        return size

    def _chunks(self, inputs: Any, batch_size: int) -> Iterator[list[Mapping[str, Any]]]:
        """The clips as dicts, several batches at a time. A media file takes long, so it comes alone."""
        if hasattr(inputs, "columns") and hasattr(inputs, "to_dict"):  # iterating would score the headers
            inputs = inputs.to_dict("records")
        usable = self.usable_modalities(describe_dataset(inputs).get("feature_set"))
        ignored = (*_IGNORED_KEYS, *(target["name"] for target in self.model.config.targets))
        items = (_as_dict(item, ignored) for item in iterate_clips(inputs, ("id", "text", "media", *usable)))
        ahead = batch_size * _BATCHES_TO_SORT if batch_size > 1 else 1
        for is_media, run in itertools.groupby(items, key=lambda item: item.get("media") is not None):
            while chunk := list(itertools.islice(run, 1 if is_media else ahead)):
                yield chunk

    def usable_modalities(self, feature_set: Mapping[str, Any] | None) -> list[str]:
        """Those to read of such features. A model of other features scores a recording by its words, and
        refuses any other known mismatch."""
        usable = []
        for name in filter(self.processor.statistics.__contains__, self.model.config.modalities):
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
            used = self.usable_modalities(item.get("feature_set"))
            features = {name: self.processor.standardize(item.get(name), name) for name in used}
        except ValueError as error:
            raise ValueError(_about(item, error)) from None
        return Clip((), {name: steps for name, steps in features.items() if steps is not None}, item["text"])

    def tokenize(self, clips: list[Clip]) -> list[Clip]:
        """Fill in the ids, for many clips at once."""
        tokens = self.processor.tokenize(clip.text for clip in clips)
        return [
            replace(
                clip,
                ids=np.array(cut_to_limit(ids)),
                has_words=self.processor.has_words(clip.text, ids),
                error=past_limit(clip.text, ids),
            )
            for clip, ids in zip(clips, tokens, strict=True)
        ]

    def run_clips(
        self, clips: Sequence[Clip], batch_size: int | None = None, output: str = "logits"
    ) -> np.ndarray:
        """One of the model's outputs, (clips, ...), computed in batches of like length."""
        batch_size = self._choose_batch_size(batch_size)
        order = sorted(range(len(clips)), key=lambda index: -clips[index].rows)
        parts, done = [], 0
        if self.model.training:
            self.model.eval()
        with torch.no_grad(), self._precision():
            while done < len(order):
                size = min(batch_size, max(1, batch_size * _ROWS_PER_CLIP // clips[order[done]].rows))
                batch, done = [clips[index] for index in order[done : done + size]], done + size
                features = {name: [clip.features.get(name) for clip in batch] for name in MODALITIES}
                arrays = self.processor.pad([clip.ids for clip in batch], **features)
                parts.append(self._forward(arrays)[output])
        values = torch.cat(parts).float().cpu().numpy()[np.argsort(order)]
        if not np.isfinite(values).all():
            raise ValueError("The model's output is not finite: its weights are damaged or overflow.")
        return values

    def _forward(self, arrays: dict[str, np.ndarray]) -> Any:  # type: ignore[override]
        # Only CUDA stages a host array before the call returns; elsewhere it could be freed during the copy.
        inputs = {
            name: torch.from_numpy(array).to(self.device, non_blocking=self.device.type == "cuda")
            for name, array in arrays.items()
        }
        return self.model(**inputs, return_dict=True)

    def postprocess(self, logits: np.ndarray | None) -> dict[str, Any]:  # type: ignore[override]
        """One clip's (num_labels,) logits as a result: the first target's, and any others under `targets`.
        Without logits, every value is None."""
        described = {
            target.name: dict.fromkeys(target.describe(np.zeros(len(target.outputs))))
            if logits is None
            else target.describe(logits[columns])
            for target, columns in output_slices(self.model.config.get_targets())
        }
        first = described.pop(next(iter(described)))
        return first | {"targets": described} if described else first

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
        if kwargs.get("push_to_hub"):  # it takes the repository's name from the folder
            self.processor.save_pretrained(save_directory)
            self.model.save_pretrained(save_directory, **kwargs)
            return
        with saving(self.model, Path(save_directory)), staged(save_directory) as folder:
            self.model.save_pretrained(folder, **kwargs)
            self.processor.save_pretrained(folder)

    def _upload_modified_files(self, working_dir: Any, repo_id: str, *args: Any, **kwargs: Any) -> Any:
        complete_upload(self.model, Path(working_dir), repo_id)
        return super()._upload_modified_files(working_dir, repo_id, *args, **kwargs)


def _too_long_to_explain(clip: Clip, explain: bool) -> str | None:
    if explain and (words := len(clip.text.split())) > MAX_EXPLAINED_WORDS:
        return f"explain takes up to {MAX_EXPLAINED_WORDS} words, not {words}. Split the text."
    return None


def _about(item: Mapping[str, Any], problem: object) -> str:
    return f"Clip {str(item['id'])!r}: {problem}" if "id" in item else str(problem)


def _as_dict(item: Any, ignored: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(item, str):
        name = item.strip()
        if name.lower().endswith(MEDIA_SUFFIXES) and os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113 (never raise)
            raise ValueError(
                f"{name!r} names a recording, but a string is text. Pass Path({name!r}) to score the file, "
                f"or {{'text': {name!r}}} to score its name."
            )
        return {"text": item}
    if isinstance(item, os.PathLike):
        return {"media": item}
    if not isinstance(item, Mapping):
        raise ValueError(f"A clip is a string, a dict or a Path, not {type(item).__name__}.")
    if unknown := [key for key in item if key not in _READ_KEYS and key not in ignored]:
        raise ValueError(f"Unknown key {unknown[0]!r} in a clip. Use {', '.join(_READ_KEYS)}.")
    return item


def _named(item: Mapping[str, Any]) -> dict[str, Any]:
    if "id" not in item:
        return {}
    return {"id": item["id"].item() if isinstance(item["id"], np.generic) else item["id"]}


guard_private_pushes(SpefePipeline)
# A checkpoint's copy of this file leaves an installed package's pipeline in place.
if TASK not in PIPELINE_REGISTRY.supported_tasks or __package__ == "spefe_hf":
    PIPELINE_REGISTRY.supported_tasks.pop(TASK, None)
    PIPELINE_REGISTRY.register_pipeline(TASK, SpefePipeline, pt_model=AutoModel, type="multimodal")
