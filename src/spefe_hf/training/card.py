"""Model cards. One template gives each run's card and the project's own, `model_card.md`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from ..common_spefe import SENTIMENT, Target, describe_dataset
from ..configuration_spefe import SpefeConfig
from ..data.splits import BENCHMARKS, standard_folds
from ..figures_spefe import CARD, model_digest, stamp

_TEMPLATE = str(Path(__file__).with_name("card_template.md"))
_TAGS = ["multimodal-sentiment", "sentiment-analysis", "spefe", "custom_code"]
_BENCHMARKS = {"mosi": "CMU-MOSI", "mosei": "CMU-MOSEI"}


def _plain(value: Any) -> str:
    """Users' names for things, made safe for a Markdown table, a heading or a string in the snippet."""
    return re.sub(r"[^\w .,/+-]", "_", str(value))


def _task(target: Target) -> str:
    """What the model does, to follow "SPEFE"."""
    names = ", ".join(map(_plain, target.names))
    if target.kind == "classes":
        return f"picks one of {len(target.names)} classes ({names})"
    subject = names or ("sentiment" if target.name == SENTIMENT.name else _plain(target.name))
    return f"scores {subject} from {target.low:g} to {target.high:{'+' if target.low < 0 else ''}g}"


def data_name(train: Any, validation: Any) -> str | None:
    """A Trainer's data. A description outlives edits to a dataset, so a benchmark's name is checked."""
    name = describe_dataset(train).get("name")
    for split, dataset in {"train": train, "validation": validation}.items():
        if dataset is None:
            continue
        if describe_dataset(dataset).get("name") != name:
            return None
        if name in BENCHMARKS:
            groups = dataset["group"][:] if "group" in dataset.column_names else [""]
            if any(standard_folds(name).get(group) != split for group in groups):
                return None
    return name


def project_card() -> str:
    """The text of `model_card.md`."""
    data = ModelCardData(language="en", library_name="transformers", license="apache-2.0", tags=_TAGS)
    card = ModelCard.from_template(data, _TEMPLATE, run=None, tasks=[_task(SENTIMENT)], repo="runs/demo-fast")
    return f"{card}\n"


def write_model_card(
    folder: Path, name: str, config: SpefeConfig, results: Mapping[str, Any], repo_id: str | None
) -> None:
    """Write README.md for the model that is saved in `folder`, from results in the form of results.json."""
    source = results["data"]
    dataset = _BENCHMARKS.get(source["name"], _plain(source["name"] or "a private dataset"))
    dataset += " (synthetic)" if source["synthetic"] else ""
    splits = {
        split: {_plain(metric): value for metric, value in results[split].items()}
        for split in ("validation", "test")
        if results.get(split)
    }
    name = _plain(name)
    data = ModelCardData(
        model_name=name,
        library_name="transformers",
        language="en" if source["name"] in ("demo", *_BENCHMARKS) else None,
        tags=_TAGS,
        base_model=config.backbone_name,
        datasets=[dataset.lower()] if source["name"] in _BENCHMARKS else None,
        eval_results=[
            EvalResult(
                task_type="multimodal-sentiment",
                dataset_type=re.sub(r"[^a-z0-9]+", "-", dataset.lower()).strip("-") or "private",
                dataset_name=dataset,
                dataset_split=split,
                metric_type=metric,
                metric_value=round(value, 4),
            )
            for split, metrics in splits.items()
            for metric, value in metrics.items()
            if value is not None
        ]
        or None,
    )
    run = {
        "name": name,
        "dataset": dataset,
        "benchmark": source["name"] if source["name"] in _BENCHMARKS else None,
        "left_out": sum(source.get("training_clips_left_out", {}).values()),
        "synthetic": source["synthetic"],
        "backbone": config.backbone_name,
        "splits": splits,
        "features": {
            modality: {"width": getattr(config, f"{modality}_dim")}
            | {key: _plain(value) for key, value in (config.feature_set or {}).get(modality, {}).items()}
            for modality in config.modalities
        },
        "recipe": {
            key: _plain(value)
            for key, value in (
                {"preset": results.get("preset"), "seed": results["seed"]} | results["settings"]
            ).items()
            if value is not None and key != "targets"
        },
    }
    tasks = list(map(_task, config.get_targets()))
    card = ModelCard.from_template(data, _TEMPLATE, run=run, tasks=tasks, repo=repo_id or name)
    (folder / CARD).write_bytes(stamp(f"{card}\n", model_digest(folder)).encode())
