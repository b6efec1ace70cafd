"""Cells as numbers or as classes, and whether numbers are on the scale that they are taken for."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from ..common_spefe import SENTIMENT, Target, dataset_targets
from .schema import source_info

MAX_CLASSES = 256
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null"])


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def class_name(written: str) -> str:
    return " ".join(unicodedata.normalize("NFC", written).lower().split())


def match_classes(values: list[Any], target: Target, where: str) -> list[Any]:
    """A column with its classes spelt as a model's target spells them. Numbers stay as they are."""
    if target.kind != "classes":
        return values
    known = {class_name(name): name for name in target.names}
    spelt = {value: known.get(class_name(str(value))) for value in set(values) - {None, ""}}
    if unknown := sorted(str(value) for value, name in spelt.items() if name is None):
        raise ValueError(
            f"{where}: the model has no class {unknown[0]!r} for its {target.name}, only "
            f"{', '.join(target.names)}. Rename or remove such clips, or name another column with "
            "--column label=HEADER."
        )
    return [spelt.get(value) for value in values]


def as_classes(written: pa.Array) -> pa.Array:
    """Trimmed cells as the names of classes, with "" for a missing one."""
    distinct = written.dictionary_encode()
    names = pa.array(map(class_name, distinct.dictionary.to_pylist()), pa.string())
    return pc.if_else(pc.is_in(names, _MISSING), "", names).take(distinct.indices)


def as_numbers(written: pa.Array) -> pa.Array:
    """Trimmed cells as numbers, with null for any other."""
    # A score is never in the thousands, so a comma in it is a decimal comma.
    text = pc.replace_substring(pc.replace_substring(written, ",", "."), "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64())


def label_kind(written: pa.Array) -> str | None:
    """What most of these cells are: "numbers", "classes", or "prose" if too few agree. None if all blank."""
    names = as_classes(written)
    names = names.filter(pc.not_equal(names, ""))
    if not len(names):
        return None
    if as_numbers(names).null_count <= len(names) / 2:
        return "numbers"
    distinct = len(names.unique())
    return "prose" if distinct > MAX_CLASSES or distinct == len(names) > 30 else "classes"


def check_label_scale(
    data: Mapping[str, Dataset] | Dataset, where: str | None = None, targets: Iterable[Target] | None = None
) -> None:
    """Refuse labels that are not on their scale. Loading does this itself, unless `require_labels=False`.

    Args:
        where: how the message refers to the data.
        targets: a model's. Labels must then be of their kind, and on their scale where the data states none.
    """
    splits = list(data.values()) if isinstance(data, Mapping) else [data]
    info, found = source_info(splits[0]), {target.name: target for target in dataset_targets(splits[0])}
    where, stated = where or str(info.get("name", "The dataset")), info.get("label_range")
    for target in (target for target in targets or found.values() if target.name in found):
        scale, own = (target.low, target.high), found[target.name]
        if own.kind != target.kind or (own.kind == "scale" and tuple(stated or scale) != scale):
            raise ValueError(
                f"{where}: each {target.name} is {target_in_words(own)}, but the model's is "
                f"{target_in_words(target)}. Name another column with --column label=HEADER."
            )
        if target.kind == "scale":
            parts = [split.with_format("arrow", columns=["id", target.name])[:] for split in splits]
            known = stated or (scale if scale != (SENTIMENT.low, SENTIMENT.high) else None)
            about = f", for a model of {target.low:g} to {target.high:g}" if known and not stated else ""
            check_scale(pa.concat_tables(parts), target.name, known, where + about)


def target_in_words(target: Target) -> str:
    return {
        "scale": f"a number from {target.low:g} to {target.high:g}",
        "intensities": f"{len(target.names)} scores",
        "classes": f"one of {len(target.names)} classes",
    }[target.kind]


def check_scale(clips: pa.Table, name: str, stated: tuple[float, float] | None, where: str) -> None:
    """Labels must lie within the scale. Where none is stated, they must also look like -3 to 3."""
    low, high = stated or (SENTIMENT.low, SENTIMENT.high)
    labels = clips[name].cast(pa.float32(), safe=False).to_numpy()
    known = labels[np.isfinite(labels)]
    if not len(known):
        return
    slack = 1e-6 * (abs(low) + abs(high))  # float32's rounding
    outside = (labels < low - slack) | (labels > high + slack)
    if outside.any():
        row = int(outside.argmax())
        problem = f"clip {clips['id'][row].as_py()!r} has {labels[row]:g}, outside {low:g} to {high:g}"
    elif not stated and _has_no_negative_side(known):
        problem = "on the scale of -3 to 3 none of them would be negative"
    else:
        return
    raise ValueError(
        f"{where}: the {name} values run from {known.min():g} to {known.max():g}, and {problem}. State their "
        "scale with --label_range LOW HIGH (label_range in Python), correct them, or name another column "
        "with --column label=HEADER."
    )


def _has_no_negative_side(labels: np.ndarray) -> bool:
    """Whether these are rather class numbers, stars or probabilities. A few clips may all be praise."""
    if labels.min() < 0 or labels.min() == labels.max():
        return False
    whole, fractions = bool((labels == labels.round()).all()), bool(labels.max() <= 1)
    return len(labels) >= 4 if whole and fractions else len(labels) >= 12 and (whole or fractions)
