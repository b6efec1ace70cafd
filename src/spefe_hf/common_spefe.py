"""The names, limits and checks that all parts share, and what a model can predict."""

import difflib
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np

FORMAT_VERSION = 2  # of checkpoints
MODALITIES = ("audio", "video")
EMOTIONS = ("happy", "sad", "anger", "surprise", "disgust", "fear")
MAX_DEVIATIONS = 10.0  # of a standardised feature: one wild frame must not swamp the others
MEDIA_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".flv",
    ".wmv", ".ogv", ".wav", ".w64", ".mp3", ".m4a", ".aac", ".flac", ".ogg", ".oga", ".opus", ".wma", ".aif",
    ".aiff", ".caf", ".amr",
)  # fmt: skip


def refuse_unknown(names: Iterable[str], known: Iterable[str], kind: str) -> None:
    """Raise on the first name that is not known, suggesting the nearest one."""
    known = sorted(known)
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."
            raise ValueError(f"Unknown {kind} {name!r}. {advice}")


def check_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This checkpoint has format version {version}, and this spefe_hf reads up to {FORMAT_VERSION}. "
            "Upgrade spefe_hf."
        )


def check_width(modality: str, found: int, expected: int) -> None:
    if found != expected:
        raise ValueError(
            f"The {modality} features have width {found}, but the model takes width {expected}. "
            "Use the features that it was trained on, or leave that modality out."
        )


@dataclass(frozen=True)
class Target:
    """Something that a model predicts. It decides the loss, the metrics and the form of a result.

    Args:
        name: The dataset's column that holds it.
        kind: "scale" is one number, "intensities" is a number for each of `names`, and "classes" is one
            of `names`.
        low, high: The ends of the scale, or of each intensity.
        neutral: The point of a scale that is neither negative nor positive. None is its middle.

    Example:
        >>> Target("stars", low=1, high=5).describe([4.5])
        {'score': 4.5, 'label': 'positive'}
    """

    name: str = "label"
    kind: Literal["scale", "intensities", "classes"] = "scale"
    names: tuple[str, ...] = ()
    low: float = -3.0
    high: float = 3.0
    neutral: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))  # JSON gives a list
        refuse_unknown([self.kind], ("scale", "intensities", "classes"), "kind of target")
        if self.kind != "scale" and not 1 < len({name.casefold() for name in self.names}) == len(self.names):
            raise ValueError(f"The target {self.name!r} needs two or more different names, not {self.names}.")
        if not -math.inf < self.low < self.origin < self.high < math.inf and self.kind == "scale":
            raise ValueError(
                f"The scale of {self.name!r} must rise from its low end through its neutral point to its "
                f"high end, unlike {self.low:g}, {self.origin:g}, {self.high:g}."
            )
        if self.kind == "scale":
            object.__setattr__(self, "neutral", self.origin)

    def to_dict(self) -> dict[str, Any]:
        """JSON values, from which `Target(**values)` makes it again."""
        unused = {"scale": ["names"], "intensities": ["neutral"], "classes": ["low", "high", "neutral"]}
        values = asdict(self) | {"names": list(self.names)}
        return {key: value for key, value in values.items() if key not in unused[self.kind]}

    @classmethod
    def of(cls, target: "Self | Mapping[str, Any]") -> Self:
        return cls(**target) if isinstance(target, Mapping) else target

    @property
    def outputs(self) -> tuple[str, ...]:
        """A name for each of the model's outputs that belong to this target."""
        return self.names or ("sentiment" if self.name == "label" else self.name,)

    @property
    def origin(self) -> float:
        """The output of a score layer that gives 0."""
        if self.kind != "scale":
            return 0.0
        return (self.low + self.high) / 2 if self.neutral is None else self.neutral

    @property
    def unit(self) -> float:
        """What one step from -3 to 3 is on this scale. The model works in such steps, so that one learning
        rate suits every scale."""
        return (self.high - self.low) / 6 if self.kind == "scale" else 1.0

    def encode(self, values: Sequence[Any]) -> np.ndarray:
        """A dataset's column as (clips, outputs) labels: one-hot for classes, NaN where a clip has none."""
        if self.kind == "classes":
            index = {
                name.casefold(): at for at, name in enumerate(self.names)
            }  # loading folds a class's case
            given = [str(value).casefold() if value else None for value in values]
            refuse_unknown(set(filter(None, given)), index, f"class of {self.name}")
            values = [np.arange(len(self.names)) == index[name] if name else None for name in given]
        width = len(self.outputs)
        rows = [np.full(width, np.nan) if value is None else np.ravel(value) for value in values]
        if found := next((len(row) for row in rows if len(row) != width), None):
            raise ValueError(f"The model has {width} outputs for {self.name!r}, but a clip has {found}.")
        return np.array(rows, dtype=np.float32).reshape(len(rows), width)

    def scores(self, logits: Any) -> np.ndarray:
        """(..., outputs) as results give them: probabilities for classes, and otherwise unchanged."""
        logits = np.asarray(logits)
        if self.kind != "classes":
            return logits
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def describe(self, logits: Any) -> dict[str, Any]:
        """One clip's (outputs,) as `score` and `label`. With several, those are the strongest's."""
        scores = self.scores(logits).tolist()
        if self.kind == "scale":
            steps = (scores[0] - self.origin) / self.unit
            label = "neutral" if abs(steps) <= 0.5 else "positive" if steps > 0 else "negative"
            return {"score": scores[0], "label": label}
        named = dict(zip(self.names, scores, strict=True))
        return {"score": max(scores), "label": max(named, key=named.__getitem__), "scores": named}


SENTIMENT = Target()
MOSEI_EMOTIONS = Target("emotions", "intensities", EMOTIONS, 0.0, 3.0)


def output_slices(targets: Iterable[Target]) -> Iterator[tuple[Target, slice]]:
    """Each target with its columns among the logits, which are also its columns among the labels."""
    start = 0
    for target in targets:
        yield target, slice(start, start + len(target.outputs))
        start += len(target.outputs)


def parse_description(description: str | bytes | None) -> dict[str, Any]:
    """A description as a dict; empty where it is someone else's prose."""
    try:
        parsed = json.loads(description or "")
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def describe_dataset(dataset: Any) -> dict[str, Any]:
    """What `load_sentiment_dataset` recorded about a split; empty for data from elsewhere."""
    description = getattr(getattr(dataset, "info", None), "description", None)
    return parse_description(description)


def dataset_targets(split: Any) -> list[Target]:
    """What a split has labels for. One that does not say has sentiment from -3 to 3, or MOSEI's emotions."""
    stated = describe_dataset(split).get("targets")
    targets = map(Target.of, stated) if stated else (SENTIMENT, MOSEI_EMOTIONS)
    return [target for target in targets if target.name in split.column_names]


def is_from_media(features: Mapping[str, Any] | None) -> bool:
    """Whether one modality of a feature set comes from this package's own extractor."""
    return str((features or {}).get("extractor")).startswith("spefe-")
