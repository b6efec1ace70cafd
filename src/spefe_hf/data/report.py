"""What is in a dataset, for `spefe inspect`."""

from collections import Counter
from typing import Any

import numpy as np
from datasets import Dataset

from ..common_spefe import Target, dataset_targets
from .hashing import dataset_hash
from .labels import check_label_scale, target_in_words
from .loading import DataSource, load_sentiment_dataset
from .schema import BATCH_CLIPS, MODALITIES, source_info, unpack_matrices
from .splits import text_key

_EXAMPLES = 5


def inspect_source(source: DataSource, **options: Any) -> dict[str, Any]:
    """Load `source` with `load_sentiment_dataset`'s options, and describe it in JSON values.

    Labels are not required here, so missing ones are counted and no split is made up. The media files
    that a table lists are not extracted.
    """
    data = load_sentiment_dataset(source, **{"require_labels": False, "extract": False, **options})
    info = source_info(data)
    ids: Counter[str] = Counter()
    groups: Counter[str] = Counter()  # the number of splits that each is in
    texts: Counter[bytes] = Counter()
    text_splits: Counter[bytes] = Counter()
    wording: dict[bytes, str] = {}
    splits = {}
    for name, split in data.items():
        own_groups = split.unique("group")
        ids.update(split.data["id"].to_pylist())
        groups.update(own_groups)
        written = [text for text in split.data["text"].to_pylist() if text]
        keys = list(map(text_key, written))
        texts.update(keys)
        text_splits.update(set(keys))
        wording |= {key: text[:60] for key, text in zip(keys, written, strict=True) if texts[key] > 1}
        splits["all" if info["split"] == "none" else name] = _describe(split) | {"groups": len(own_groups)}

    def repeated(counts: Counter[Any]) -> dict[str, Any]:
        found = [wording.get(key, key) for key, count in counts.items() if count > 1]
        return {"count": len(found), "examples": found[:_EXAMPLES]}

    problem = None
    try:
        check_label_scale(data)
    except ValueError as error:
        problem = str(error)
    features = next(iter(data.values())).features
    return info | {
        "hash": dataset_hash(data),
        "columns": list(features),
        "widths": {m: getattr(features[m], "shape", (None, None))[1] for m in MODALITIES},
        "splits": splits,
        "duplicate_ids": repeated(ids),
        "groups_in_several_splits": repeated(groups),
        "repeated_texts": repeated(texts),
        "texts_in_several_splits": repeated(text_splits),
        "label_problem": problem,
    }


def _describe(split: Dataset) -> dict[str, Any]:
    lengths: dict[str, Counter[int]] = {name: Counter() for name in ("text", *MODALITIES)}
    gaps = {modality: {"missing_steps": 0, "non_finite_values": 0} for modality in MODALITIES}
    for batch in split.with_format("arrow").iter(BATCH_CLIPS):
        lengths["text"].update(len(text.split()) for text in batch["text"].to_pylist())
        for modality in MODALITIES:
            steps, widths, values = unpack_matrices(batch[modality])
            lengths[modality].update(steps.tolist())
            if len(widths):
                nans = np.isnan(values).reshape(len(widths), -1).sum(axis=1)
                gaps[modality]["missing_steps"] += int((nans == widths).sum())
                gaps[modality]["non_finite_values"] += int(nans[nans < widths].sum())

    described: dict[str, Any] = {"clips": len(split)}
    for name, counts in lengths.items():
        mean = sum(length * count for length, count in counts.items()) / len(split)
        spread = {"min": min(counts), "mean": round(mean, 1), "max": max(counts)}
        described[name] = {"length": spread, "missing_clips": counts[0], **gaps.get(name, {})}
    targets = {t.name: _count_labels(split, t) for t in dataset_targets(split) if t.kind != "intensities"}
    return described | {
        "label": targets.get("label", {"missing_clips": len(split), "histogram": {}}),
        "targets": targets,
    }


def _count_labels(split: Dataset, target: Target) -> dict[str, Any]:
    """How many clips have each class, or lie nearest to each of a few points on the scale."""
    column = split.data[target.name]
    if target.kind == "classes":
        counts = Counter(column.to_pylist())
        histogram = {name: counts[name] for name in target.names}
    else:
        span = target.high - target.low
        points = np.linspace(target.low, target.high, int(span) + 1 if span in range(3, 11) else 5)
        labels = column.to_numpy()
        # From the neutral point, so that a label halfway goes the same way on both sides.
        step = points[1] - points[0]
        nearest = np.round((labels[~np.isnan(labels)] - points[len(points) // 2]) / step) + len(points) // 2
        found = np.bincount(np.clip(nearest, 0, len(points) - 1).astype(int), minlength=len(points))
        histogram = {f"{point:g}": int(count) for point, count in zip(points, found, strict=True)}
    return {"missing_clips": len(split) - sum(histogram.values()), "histogram": histogram}


def format_report(report: dict[str, Any]) -> str:
    """`inspect_source`'s result as plain text, with a column for each split."""
    splits = report["splits"].values()
    rows: list[list[Any]] = [["", *report["splits"]]]

    def add(title: str, values: list[Any]) -> None:
        rows.append([title, *(f"{value:,}" if isinstance(value, int) else value for value in values)])

    add("clips", [split["clips"] for split in splits])
    add("videos or speakers", [split["groups"] for split in splits])
    present = [modality for modality in MODALITIES if report["widths"][modality]]
    for name in ("text", *present):
        unit = "words" if name == "text" else f"{name} steps"
        add(
            f"{unit}: min/mean/max",
            ["{min}/{mean}/{max}".format(**split[name]["length"]) for split in splits],
        )
        add(f"  clips without {name}", [split[name]["missing_clips"] for split in splits])
        if name in present:
            add("  missing steps", [split[name]["missing_steps"] for split in splits])
            add("  other non-finite values", [split[name]["non_finite_values"] for split in splits])
    for target in (target for target in report["targets"] if target["kind"] != "intensities"):
        name, counted = _printable(target["name"]), [split["targets"][target["name"]] for split in splits]
        for key in counted[0]["histogram"]:
            title = f"{name} nearest {key:>2}" if target["kind"] == "scale" else f"{name} {_printable(key)}"
            add(title, [counts["histogram"][key] for counts in counted])
        add(f"clips without {name}", [counts["missing_clips"] for counts in counted])
    if "label" not in report["columns"]:
        add("clips without label", [split["clips"] for split in splits])

    synthetic = " (synthetic)" if report["synthetic"] else ""
    lines = [f"{_printable(report['name'])}{synthetic}, format {report['format']}"]
    for modality in MODALITIES:
        facts = [f"{key} {value}" for key, value in report["feature_set"].get(modality, {}).items()]
        found = ", ".join([f"width {report['widths'][modality]}", *facts]) if modality in present else "none"
        lines.append(f"{modality}: {_printable(found)}")
    for target in map(Target.of, report["targets"]):
        lines.append(f"{_printable(target.name)}: {target_in_words(target)}")
    if report["split"] == "none":
        lines.append("split: none is named; training splits the clips by video, speaker or text")

    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    lines.append("")
    for title, *cells in rows:
        lines.append("  ".join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
    lines.append("")
    for title, key in [
        ("duplicate ids", "duplicate_ids"),
        ("videos or speakers in several splits", "groups_in_several_splits"),
        ("repeated texts", "repeated_texts"),
        ("texts in several splits", "texts_in_several_splits"),
    ]:
        examples = ", ".join(map(repr, report[key]["examples"]))
        lines.append(f"{title}: {report[key]['count']:,}" + (f", such as {examples}" if examples else ""))
    lines += [f"{_printable(what)}: {count:,}" for what, count in report["notes"].items()]
    if report["label_problem"]:
        lines.append(f"labels that training and evaluation refuse: {_printable(report['label_problem'])}")
    return "\n".join(lines)


def _printable(text: str) -> str:
    """Keep control characters in a file's own strings away from the terminal."""
    return text if text.isprintable() else repr(text)
