"""Trains variants of a recipe over several seeds, and compares each with a control."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..data import dataset_hash, source_info
from ..figures_spefe import read_object
from ..training.presets import choose_preset
from ..training.run import as_stored, load_splits
from .definition import Study, load_study
from .runs import StudyRun
from .table import format_study
from .variants import Variant, resolve, why_same

logger = logging.getLogger(__name__)

_SOURCE = ("dataset", "columns", "transcripts", "label_range")
_MARK = "<!-- Written by spefe study from the seed-*.json files in this folder. -->\n"
_NOT_IN_A_STUDY = {
    "seed": "give --seeds instead",
    "output_dir": "give --output_dir on the command line",
    "push_to_hub": "it keeps no weights",
    "resume_from_checkpoint": "it resumes by itself",
}


def _check_settings(study: Study, flags: Mapping[str, Any]) -> None:
    for settings in (flags, study.settings, *study.variants.values()):
        for key in sorted(settings.keys() & _NOT_IN_A_STUDY.keys()):
            raise ValueError(f"A study does not take {key}: {_NOT_IN_A_STUDY[key]}.")
    for name, settings in study.variants.items():
        for key in sorted(settings.keys() & {*_SOURCE, "do_predict", "overwrite_output_dir"}):
            raise ValueError(f"The variant {name} sets {key}, which all must share. Give it as a flag.")
    for key in sorted(study.settings.keys() & {"do_predict", "overwrite_output_dir"}):
        raise ValueError(f"The study's settings hold {key}. Give it as a flag, each time that it is meant.")
    for key in flags:
        if all(key in settings for settings in study.variants.values()):
            raise ValueError(
                f"Every variant of {study.name} sets {key}, so --{key} would do nothing. Remove it."
            )


def _distinct(variants: list[Variant], control: Variant) -> tuple[list[Variant], dict[str, str]]:
    """The variants that are worth training, the control first, and why the others are not."""
    kept, left_out = [control], {}
    for variant in (variant for variant in variants if variant is not control):
        if variant.config.targets != control.config.targets:
            raise ValueError(
                f"{variant.name} and {control.name} differ in their targets. Run them separately."
            )
        reasons = (
            f"cannot differ from {other.name}: {why}" for other in kept if (why := why_same(variant, other))
        )
        if reason := next(reasons, None):
            left_out[variant.name] = reason
        else:
            kept.append(variant)
    notices = [f"{name} {reason}." for name, reason in left_out.items()]
    if notices and len(kept) == 1:
        raise ValueError(f"There is nothing to compare. {notices[0]} Choose another preset or dataset.")
    for notice in notices:
        logger.warning("Left out: %s", notice)
    return kept, left_out


def run_study(
    study: str | os.PathLike | Mapping[str, Any],
    *,
    seeds: Sequence[int] | None = None,
    control: str | None = None,
    output_dir: str | os.PathLike | None = None,
    missing_input: bool = False,
    **keywords: Any,
) -> str:
    """Train what is not finished yet, and return the Markdown table, which is also written to `output_dir`.

    Args:
        study: A name in `STUDIES`, a JSON file, or such a file's content. See docs/studies.md.
        seeds: None is the study's own, or 0 to 4.
        control: The variant that the others are compared with. None is the study's own, or its first.
        output_dir: None is runs/study-<dataset>-<preset>. Studies in one folder share their runs.
        missing_input: Also score each run under LNLN's protocol.
        keywords: As for `run_training`. They replace the study's shared settings, and a variant's replace
            them. `overwrite_output_dir=True` trains again the runs whose settings or data differ.

    Example:
        >>> print(run_study("position", dataset="mosi", preset="paper", seeds=[0, 1, 2]))
    """
    plan = load_study(study, seeds, control)
    _check_settings(plan, keywords)
    shared = plan.settings | keywords
    source = {key: shared.pop(key, None) for key in _SOURCE}
    shared["preset"] = choose_preset(shared.get("preset"), source["dataset"])
    splits = ["validation", "test"] if shared.pop("do_predict", False) else ["validation"]
    overwrite = shared.pop("overwrite_output_dir", False)

    data = load_splits(scored=splits, **source)
    name = source_info(data)["name"]
    output = Path(output_dir or f"runs/study-{Path(name).stem}-{shared['preset']}").expanduser()
    table_file = output / f"{plan.name}.md"
    if output.exists() and not output.is_dir():
        raise NotADirectoryError(f"The output_dir {output} is a file. Choose a folder.")
    if table_file.exists() and _MARK.strip().encode() not in table_file.read_bytes():
        raise FileExistsError(
            f"{table_file} is not a study's table. Move it, or choose another --output_dir."
        )

    identities = (read_object(path).get("identity") for path in output.glob("*/seed-*.json"))
    stored = as_stored(data, [each.get("data") for each in identities if isinstance(each, dict)], **source)
    if stored is not data:
        data, source = stored, {"dataset": stored, "label_range": source["label_range"]}

    resolved = {key: resolve(key, shared | own, data["train"], name) for key, own in plan.variants.items()}
    variants, left_out = _distinct(list(resolved.values()), resolved[plan.control])
    data_hash, scored = dataset_hash(data), {split: data[split] for split in splits}
    # Seed by seed, so that a study that is cut short already holds whole comparisons.
    runs = [
        StudyRun(each, seed, output, data_hash, scored, missing_input, overwrite)
        for seed in plan.seeds
        for each in variants
    ]
    pending = [run.finished() is None for run in runs]  # every conflict is raised before the first run
    logger.info("%s: %d of %d runs are finished.", plan.name, pending.count(False), len(runs))
    records: dict[str, list[dict[str, Any]]] = {variant.name: [] for variant in variants}
    for number, (run, is_pending) in enumerate(zip(runs, pending, strict=True), start=1):
        if is_pending:
            logger.info("Run %d of %d: %s, seed %d", number, len(runs), run.variant.name, run.seed)
        records[run.variant.name].append(run.complete(source))

    # Settings alone cannot show every case, such as a length limit that no clip reaches.
    scores = {key: [run["scores"][split] for run in own for split in splits] for key, own in records.items()}
    for variant in variants[1:]:
        if scores[variant.name] == scores[plan.control]:
            left_out[variant.name] = (
                f"gave exactly the scores of {plan.control}: its settings changed nothing"
            )
            del records[variant.name]

    table = format_study(plan, scored, data["train"], variants[0], records, left_out, missing_input)
    table_file.write_text(f"{_MARK}\n{table}", encoding="utf-8")
    logger.info("Wrote %s", table_file)
    return table
