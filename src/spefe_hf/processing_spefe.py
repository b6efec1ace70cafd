"""Turns text and feature matrices into model input, treating new clips as the training clips were."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from transformers import AutoTokenizer, BatchFeature, ProcessorMixin

from .common_spefe import (
    FORMAT_VERSION,
    MAX_DEVIATIONS,
    MODALITIES,
    Target,
    check_format_version,
    check_width,
    describe_dataset,
    is_from_media,
)
from .files_spefe import naming_damage, staged
from .privacy_spefe import guard_private_pushes

MAX_TOKENS = 20_000  # in one clip: about two hours of speech
MAX_CHARACTERS = 10 * MAX_TOKENS  # no more of a text is tokenized
_APOSTROPHES = "'\u2018\u2019\u02bc\x92"  # the last is Windows-1252's, read as Latin-1
_RARE = 0.01  # a trait in fewer training texts than this is a stray, not the corpus's form
_MINUS_SIGN = re.compile(r"(?<!\S)[-\N{MINUS SIGN}](?=\d)")
# `pipeline` hands the model's options, such as `dtype`, to the processor too. The tokenizer would keep them,
# and then save them or fail to.
_LOADING_OPTIONS = (
    "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token",
    "trust_remote_code", "use_fast", "normalization", "text_form", "max_feature_steps",
)  # fmt: skip


def check_text(text: Any) -> None:
    if not isinstance(text, str):
        raise ValueError(f"A clip's text must be a string, not {type(text).__name__}.")


def past_limit(text: str, ids: Sequence[int]) -> str | None:
    """Why a text with these tokens is too long to be one clip, or None."""
    for count, limit, unit in ((len(text), MAX_CHARACTERS, "characters"), (len(ids), MAX_TOKENS, "tokens")):
        if count > limit:
            return f"The text has {count:,} {unit}; the limit is {limit:,}. Split it."
    return None


def cut_to_limit(ids: Sequence[int]) -> Sequence[int]:
    return ids if len(ids) <= MAX_TOKENS else [*ids[: MAX_TOKENS - 1], ids[-1]]


def iterate_clips(dataset: Any, columns: Iterable[str]) -> Iterator[Mapping[str, Any]]:
    """The rows of a `datasets.Dataset`, read in batches as arrays, or of any iterable of dicts."""
    if not hasattr(dataset, "select_columns"):
        yield from dataset
        return
    columns = [name for name in dataset.column_names or columns if name in columns]
    for batch in dataset.select_columns(columns).with_format("numpy").iter(256):
        for values in zip(*batch.values(), strict=True):
            yield dict(zip(batch, values, strict=True))


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" and character not in _APOSTROPHES


def _as_matrix(features: Any, modality: str) -> np.ndarray | None:
    """(steps, width) float64 with NaN for every non-finite value, or None if there are no steps."""
    if features is None:
        return None
    if isinstance(features, torch.Tensor):
        features = features.detach().cpu().double().numpy()
    elif isinstance(features, np.ndarray) and features.dtype == object:
        features = features.tolist()
    try:
        matrix = np.asarray(features, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The {modality} features must be numbers of shape (steps, width): {error}"
        ) from None
    if matrix.size == 0:
        return None
    if matrix.ndim != 2:
        raise ValueError(f"A clip's {modality} features must have shape (steps, width), not {matrix.shape}.")
    return np.where(np.abs(matrix) <= np.finfo(np.float32).max, matrix, np.nan)


def _pool(matrix: np.ndarray, steps: int) -> np.ndarray:
    """Average over `steps` equal spans of time, ignoring NaN."""
    edges = np.arange(steps) * len(matrix) // steps
    known = ~np.isnan(matrix)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.where(known, matrix, 0), edges) / np.add.reduceat(known, edges, dtype=int)


class _Moments:
    """Each column's running mean and deviation, ignoring NaN (Chan's update)."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self.squares = np.zeros((3, width))

    def add(self, matrix: np.ndarray) -> Self:
        known = ~np.isnan(matrix)
        count = known.sum(0)
        mean = np.where(known, matrix, 0).sum(0) / np.maximum(count, 1)
        shift, share = mean - self.mean, count / np.maximum(self.count + count, 1)
        self.squares += (np.where(known, matrix - mean, 0) ** 2).sum(0) + shift**2 * self.count * share
        self.mean += shift * share
        self.count += count
        return self

    @property
    def std(self) -> np.ndarray:
        std = np.sqrt(self.squares / np.maximum(self.count, 1))
        return np.where(std > 1e-9 * np.abs(self.mean), std, 0)  # below this, it is rounding error


class SpefeProcessor(ProcessorMixin):
    """Tokenizes text and standardises features. Build one with `from_backbone`.

    Args:
        tokenizer: The backbone's.
        statistics: For each modality that training had, the `mean` and `std` of its columns.
        normalization: "dataset" uses those statistics; "clip" uses each clip's own, as the authors did.
        text_form: Which of `case`, `punctuation` and `apostrophes` the training text had. New text loses
            the others.
        max_feature_steps: Longer features are averaged over time down to this many steps.
        feature_set: For each modality, what is known of its `extractor`, `alignment` and `normalization`.

    Example:
        >>> processor = SpefeProcessor.from_backbone("google-bert/bert-base-uncased", data["train"])
        >>> inputs = processor(text=["i loved it"], audio=[frames], video=[None])
    """

    tokenizer: Any

    # No option has a default: without processor_config.json, AutoProcessor would silently use them.
    def __init__(
        self,
        tokenizer: Any,
        statistics: dict[str, dict[str, Any]],
        normalization: str,
        text_form: dict[str, bool],
        max_feature_steps: int,
        feature_set: dict[str, dict[str, Any]],
        format_version: int,
    ) -> None:
        check_format_version(format_version)
        if normalization not in ("dataset", "clip"):
            raise ValueError(f"normalization must be 'dataset' or 'clip', not {normalization!r}.")
        if not isinstance(max_feature_steps, int) or max_feature_steps < 1:
            raise ValueError(f"max_feature_steps must be a whole number above 0, not {max_feature_steps!r}.")
        self.statistics = {
            name: {key: np.asarray(values, dtype=np.float64) for key, values in moments.items()}
            for name, moments in statistics.items()
        }
        self.normalization = normalization
        self.text_form = text_form
        self.max_feature_steps = max_feature_steps
        self.feature_set = feature_set
        self.format_version = format_version
        super().__init__(tokenizer)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # what transformers builds without its files
            raise OSError(f"{tokenizer.name_or_path} has no tokenizer.json. Copy or download it again.")

    @classmethod
    def from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        own = {key: value for key, value in kwargs.items() if key in _LOADING_OPTIONS or key.startswith("_")}
        with naming_damage(name):
            return super().from_pretrained(name, *args, **own)

    def save_pretrained(self, save_directory: Any, push_to_hub: bool = False, **kwargs: Any) -> Any:
        if push_to_hub:  # it takes the repository's name from the folder
            return super().save_pretrained(save_directory, True, **kwargs)
        with staged(save_directory) as folder:
            files = super().save_pretrained(folder, **kwargs)
        return [str(Path(save_directory, Path(file).name)) for file in files]

    @classmethod
    def from_backbone(
        cls,
        backbone: str | os.PathLike,
        train: Any,
        *,
        normalization: str = "dataset",
        max_feature_steps: int = 128,
        **hub: Any,
    ) -> Self:
        """Take the backbone's tokenizer, and learn the text's form and the statistics from `train`."""
        with naming_damage(backbone):
            tokenizer = AutoTokenizer.from_pretrained(backbone, **hub)
        if isinstance(train, Mapping):
            raise ValueError("The processor learns from the training split alone: pass data['train'].")
        moments: dict[str, _Moments] = {}
        clips, traits = 0, np.zeros(3)
        for clip in iterate_clips(train, ("text", *MODALITIES)):
            text = clip["text"]
            clips += 1
            traits += (
                text not in (text.upper(), text.lower()),
                any(map(_is_punctuation, set(text))),
                not set(text).isdisjoint(_APOSTROPHES),
            )
            for name in MODALITIES:
                if (matrix := _as_matrix(clip.get(name), name)) is not None:
                    if name not in moments:
                        moments[name] = _Moments(matrix.shape[1])
                    check_width(name, matrix.shape[1], len(moments[name].mean))
                    moments[name].add(matrix)
        if not clips:
            raise ValueError("The training split has no clips.")
        statistics = {name: {"mean": m.mean, "std": m.std} for name, m in moments.items() if m.count.any()}
        text_form = dict(
            zip(("case", "punctuation", "apostrophes"), (traits > _RARE * clips).tolist(), strict=True)
        )
        known = describe_dataset(train).get("feature_set") or {}
        feature_set = {name: known[name] for name in statistics if name in known}
        return cls(
            tokenizer, statistics, normalization, text_form, max_feature_steps, feature_set, FORMAT_VERSION
        )

    @property
    def audio_dim(self) -> int | None:
        return len(self.statistics["audio"]["mean"]) if "audio" in self.statistics else None

    @property
    def video_dim(self) -> int | None:
        return len(self.statistics["video"]["mean"]) if "video" in self.statistics else None

    @property
    def model_input_names(self) -> list[str]:
        features = [f"{name}_{part}" for name in self.statistics for part in ("values", "mask")]
        return ["input_ids", "attention_mask", *features]

    def check_feature_set(
        self, feature_set: Mapping[str, Mapping[str, Any]] | None, modalities: Iterable[str] = MODALITIES
    ) -> None:
        """Refuse features that are known to differ from the training features, whatever their width."""
        for name in (name for name in modalities if name in self.statistics):
            given, trained = (feature_set or {}).get(name) or {}, self.feature_set.get(name, {})
            if is_from_media(given):  # training on these would have been recorded
                trained = {"extractor": "unknown", **trained}
            for key, value in given.items():
                if trained.get(key, value) != value:
                    raise ValueError(
                        f"These {name} features have {key} {value!r}, but the model was trained on {key} "
                        f"{trained[key]!r}. Use matching features, or train a model on these."
                    )

    def normalize_text(self, text: str) -> str:
        """Give text the form of the training text: "I didn't." -> "i didnt", after training on MOSI."""
        check_text(text)
        text = unicodedata.normalize("NFC", text[:MAX_CHARACTERS])
        table = dict.fromkeys(map(ord, _APOSTROPHES), "'" if self.text_form["apostrophes"] else "")
        if not self.text_form["punctuation"]:
            text = _MINUS_SIGN.sub("minus ", text)  # as it is spoken, or "-3" would be "3"
            table |= {ord(character): " " for character in set(text) if _is_punctuation(character)}
        text = " ".join(text.translate(table).split())
        return text if self.text_form["case"] else text.lower()

    def tokenize(self, texts: Iterable[str]) -> list[list[int]]:
        """Token ids, uncut: the model deals with its own limit. A typed "[SEP]" stays text."""
        return self.tokenizer(
            [self.normalize_text(text) for text in texts],
            split_special_tokens=True,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )["input_ids"]

    def has_words(self, text: str, ids: Sequence[int]) -> bool:
        """Whether the model gets any letter or digit of this text, and not just symbols or unknown tokens."""
        if self.tokenizer.unk_token_id in ids:
            text = self.tokenizer.decode(ids, skip_special_tokens=True)
        return len(ids) > 2 and any(map(str.isalnum, text))

    def standardize(self, features: Any, modality: str) -> np.ndarray | None:
        """One clip's (steps, width) as the model sees it, NaN still in place. None if nothing is known."""
        if modality not in self.statistics or (matrix := _as_matrix(features, modality)) is None:
            return None
        mean, std = self.statistics[modality]["mean"], self.statistics[modality]["std"]
        check_width(modality, matrix.shape[1], len(mean))
        if self.normalization == "clip":
            own = _Moments(len(mean)).add(matrix)
            mean, std = own.mean, own.std
        # A column that never varied taught the model nothing, so it stays 0.
        matrix = ((matrix - mean) / np.where(std > 0, std, np.inf)).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        if len(matrix) > self.max_feature_steps:
            matrix = _pool(matrix, self.max_feature_steps)
        return None if np.isnan(matrix).all() else matrix

    def pad(
        self, ids: Sequence[Sequence[int]], **features: Sequence[np.ndarray | None]
    ) -> dict[str, np.ndarray]:
        """Stack the results of `tokenize` and `standardize` into padded arrays with masks."""
        mask = np.arange(max(map(len, ids))) < np.array([len(row) for row in ids])[:, None]
        input_ids = np.full(mask.shape, self.tokenizer.pad_token_id, dtype=np.int64)
        input_ids[mask] = np.concatenate(ids)
        batch: dict[str, Any] = {"input_ids": input_ids, "attention_mask": mask.astype(np.int64)}
        for name, moments in self.statistics.items():
            matrices = [(row, matrix) for row, matrix in enumerate(features[name]) if matrix is not None]
            steps = max((len(matrix) for _, matrix in matrices), default=0)
            values = np.full((len(ids), steps, len(moments["mean"])), np.nan, dtype=np.float32)
            for row, matrix in matrices:
                values[row, : len(matrix)] = matrix
            unknown = np.isnan(values)
            values[unknown] = 0  # the column's mean
            batch[f"{name}_values"], batch[f"{name}_mask"] = values, ~unknown.all(-1)
        return batch

    def __call__(  # type: ignore[override]
        self,
        text: str | Sequence[str],
        audio: Any = None,
        video: Any = None,
        return_tensors: str | None = "pt",
        truncation: bool = False,
    ) -> BatchFeature:
        """Prepare one clip, or a list of them. Each clip's audio and video is (steps, width) or None.

        A row of NaN is a missing step. Any other value that is not finite becomes its column's mean.
        A text past MAX_TOKENS is an error, unless `truncation` cuts it there.
        """
        if isinstance(text, str):
            text, audio, video = [text], [audio], [video]
        if len(text) == 0:
            raise ValueError("There is no text to process.")
        features = {}
        for name, clips in {"audio": audio, "video": video}.items():
            clips = [None] * len(text) if clips is None else clips
            if len(clips) != len(text):
                raise ValueError(
                    f"There are {len(text)} texts but {len(clips)} {name} matrices. Give one for each."
                )
            features[name] = [self.standardize(clip, name) for clip in clips]
        ids = self.tokenize(text)
        if not truncation and (problem := next(filter(None, map(past_limit, text, ids)), None)):
            raise ValueError(problem)
        return BatchFeature(self.pad(list(map(cut_to_limit, ids)), **features), tensor_type=return_tensors)

    def collate(
        self,
        clips: Sequence[Mapping[str, Any]],
        label_column: str = "label",
        targets: Sequence[Target | Mapping[str, Any]] | None = None,
    ) -> dict[str, Any]:
        """A Trainer's `data_collator`, for dataset rows.

        The labels are the numbers in `label_column`. For classes or several targets, pass the model's
        `config.targets`.
        """
        if "text" not in clips[0]:
            raise ValueError("The rows have no text. With a stock Trainer, set remove_unused_columns=False.")
        columns = {name: [clip.get(name) for clip in clips] for name in ("text", *MODALITIES)}
        batch: dict[str, Any] = dict(self(**columns, truncation=True))  # type: ignore[arg-type]
        stated = [Target.of(target) for target in targets or ()]
        if names := [
            name for name in [target.name for target in stated] or [label_column] if name in clips[0]
        ]:
            if stated:
                labels = np.hstack([each.encode([clip.get(each.name) for clip in clips]) for each in stated])
            elif isinstance(clips[0][label_column], str):
                raise ValueError("The labels are classes. Collate with targets=model.config.targets.")
            else:
                labels = np.array([clip[label_column] for clip in clips], dtype=np.float32)
            check_labels(labels, [clip.get("id", clip["text"]) for clip in clips], " and ".join(names))
            batch["labels"] = torch.from_numpy(labels)
        return batch


def check_labels(labels: np.ndarray, ids: Sequence[Any], column: str) -> None:
    """Name the first clip that has no label at all, or an infinite one."""
    rows = labels.reshape(len(labels), -1)
    if (bad := np.isnan(rows).all(1) | np.isinf(rows).any(1)).any():
        index = int(bad.argmax())
        raise ValueError(
            f"Clip {str(ids[index])!r} has {labels[index]} as its {column}. Correct or remove it."
        )


SpefeProcessor.register_for_auto_class()
guard_private_pushes(SpefeProcessor)
