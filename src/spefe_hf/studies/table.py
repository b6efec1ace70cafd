"""A study's Markdown table, computed from its runs' records and the labels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..data import source_info
from ..evaluation.intervals import MIN_GROUPS, difference_intervals, read_groups
from ..evaluation.metrics import target_metrics
from ..evaluation.scoring import read_labels
from ..evaluation.training_clips import TrainingClips
from ..evaluation.wording import (
    describe_features,
    excludes_zero,
    format_interval,
    format_value,
    main_metrics,
    metric_title,
)
from ..training.settings import recipe
from .definition import Study
from .variants import Variant

Records = Mapping[str, Sequence[Mapping[str, Any]]]  # for each variant, one for each seed

_NAMED_APART = ("preset", "backbone", "from_checkpoint")


def _text(value: Any) -> str:
    """Users' names for things stay text in Markdown."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _table(corner: str, columns: Sequence[str], rows: Mapping[str, Iterable[str]]) -> str:
    header = [corner, *(_text(metric_title(key)) for key in columns)]
    return markdown_table(header, ([_text(name), *cells] for name, cells in rows.items()))


def format_spread(metric: str, runs: Sequence[float | None]) -> str:
    values = np.array(runs, dtype=float)
    mean = format_value(metric, float(np.mean(values)))
    if len(values) == 1 or np.isnan(values).any():
        return mean
    return f"{mean} ± {format_value(metric, float(np.std(values, ddof=1)))}"


def _missing_input(split: str, records: Records) -> list[str]:
    found = {name: [run["missing_input"][split] for run in runs] for name, runs in records.items()}
    first = next(iter(found.values()))[0]
    columns = main_metrics(next(iter(records.values()))[0][split])
    rows = {
        name: [format_spread(key, [run[key] for run in runs]) for key in columns]
        for name, runs in found.items()
    }
    return [
        f"With missing input, by LNLN's protocol: the mean over ten rates, on {first['clips']:,} clips.",
        _table("Missing input", columns, rows),
    ]


def _section(
    split: str, dataset: Any, seen: np.ndarray, config: Any, records: Records, control: str
) -> list[str]:
    labels, groups, targets = read_labels(dataset, config), read_groups(dataset), config.get_targets()
    scores = {
        name: np.array([run["scores"][split] for run in runs], dtype=np.float32).reshape(-1, *labels.shape)
        for name, runs in records.items()
    }  # each (seeds, clips, outputs)
    # A variant that starts from a checkpoint may have further training clips. All are compared on the same.
    seen = seen | np.isnan(list(scores.values())).any((0, 1, 3))
    if seen.all():
        raise ValueError(f"Every {split} clip is also a training clip. Give that split other clips.")
    labels, groups = labels[~seen], np.array(groups)[~seen].tolist()
    scores = {name: runs[:, ~seen] for name, runs in scores.items()}
    metrics = {name: [target_metrics(run, labels, targets) for run in runs] for name, runs in scores.items()}
    columns = main_metrics(metrics[control][0])
    values = {name: {key: [run[key] for run in runs] for key in columns} for name, runs in metrics.items()}
    parts = [
        f"## {split.capitalize()}",
        f"Clips: {len(labels):,}. Videos or speakers: {len(set(groups)):,}."
        + f" Training clips left out: {seen.sum():,}." * bool(seen.any())
        + " Each run's epoch was chosen on this split." * (split == "validation"),
        _table(
            "Variant",
            columns,
            {name: [format_spread(key, by[key]) for key in by] for name, by in values.items()},
        ),
    ]
    if not (others := [name for name in records if name != control]):
        return parts

    def difference(name: str, key: str, interval: Any) -> str:
        cell = format_value(
            key, float(np.mean(values[name][key]) - np.mean(values[control][key])), signed=True
        )
        cell += f" {format_interval(key, interval, signed=True)}" if interval else ""
        return f"**{cell}**" if excludes_zero(interval) and len(scores[control]) > 1 else cell

    intervals = difference_intervals(
        np.array([scores[name] for name in others]), scores[control], labels, groups, targets
    )
    rows = {
        name: [difference(name, key, found[key]) for key in columns]
        for name, found in zip(others, intervals, strict=True)
    }
    if len(set(groups)) < MIN_GROUPS:
        method = f"There are no intervals: they need at least {MIN_GROUPS} videos or speakers."
    elif len(scores[control]) == 1:
        method = (
            "In brackets are paired 95% bootstrap intervals over videos. "
            "With one seed they leave out the luck of training, so they cannot show an effect."
        )
    else:
        method = "In brackets are paired 95% bootstrap intervals over videos and seeds; bold ones exclude 0."
    return [*parts, f"Each variant less {_text(control)}. {method}", _table("Difference", columns, rows)]


def format_study(
    study: Study,
    data: Mapping[str, Any],
    train: Any,
    control: Variant,
    records: Records,
    left_out: Mapping[str, str],
    missing_input: bool,
) -> str:
    """`data` holds the splits to show."""
    source, first = source_info(data), records[study.control][0]
    machines = {
        "{device} in {precision}".format(**run["hardware"]) for runs in records.values() for run in runs
    }
    encoder = first["settings"].get("backbone") or first["settings"]["from_checkpoint"]
    own = recipe({key: value for key, value in control.keywords.items() if key not in _NAMED_APART})
    changes = ", ".join(f"{key}={value}" for key, value in own.items())
    parts = [
        f"# {_text(study.name)} on {_text(source['name'])}{' (synthetic)' * source['synthetic']}",
        _text(
            f"Control: {study.control}, which is the preset {first['preset']} on {encoder}"
            f"{changes and f' with {changes}'}, and reads "
            f"{describe_features(control.config, source['feature_set'])}. "
            f"Seeds: {', '.join(map(str, study.seeds))}. Trained on {' and '.join(sorted(machines))}."
        ),
        "Cells are the mean ± the standard deviation over seeds. " * (len(study.seeds) > 1)
        + "Accuracy and F1 are in percent.",
    ]
    known = TrainingClips().add(train)
    for split, dataset in data.items():
        parts += _section(split, dataset, known.find(dataset), control.config, records, study.control)
        parts += _missing_input(split, records) if missing_input else []
    if left_out:
        parts += ["## Left out", "\n".join(f"- {_text(f'{name} {why}')}." for name, why in left_out.items())]
    return "\n\n".join(parts) + "\n"
