"""How a model's metrics fall as its input is damaged."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..damage_spefe import MAX_NOISE, MAX_SHIFT
from ..pipeline_spefe import Clip, SpefePipeline
from . import damage
from .intervals import bootstrap, read_groups
from .metrics import by_target, clip_errors, target_metrics
from .prepared import prepare, sample_indices
from .scoring import read_labels

logger = logging.getLogger(__name__)

MAX_CLIPS = 1000  # every level is one more pass; MOSI's test split, where LNLN's figures are from, fits whole
LEVELS = {
    "missing": tuple(rate / 10 for rate in range(10)),
    "noise": (0.0, 0.5, 1.0, MAX_NOISE),
    "shift": (0.0, 0.1, 0.25, MAX_SHIFT),
    "shuffle": (0.0, 0.5, 1.0),
}


def _conditions(modalities: Sequence[str], clips: list[Clip]) -> list[tuple[str, str, float]]:
    """Damage that cannot reach the model is left out: its flat curve would read as robustness."""
    curves = [("missing", "all")]
    for name in modalities:
        if sum(name in clip.features for clip in clips) > 1:
            curves += [(kind, name) for kind in LEVELS if kind != "missing"]
        else:
            logger.warning("No curves for %s: fewer than two of the clips have it.", name)
    return [(kind, name, level) for kind, name in curves for level in LEVELS[kind]]


def _damaged(processor: Any, clips: list[Clip], kind: str, name: str, level: float, seed: int) -> list[Clip]:
    rng = np.random.default_rng([seed, *f"{kind} {name}".encode()])
    if kind == "missing":
        return damage.erase_positions(clips, level, processor.tokenizer.unk_token_id, rng)
    if kind == "noise":  # the processor holds a column that never varied at 0, whatever comes in
        return damage.add_noise(clips, name, level * (processor.statistics[name]["std"] > 0), rng)
    if kind == "shift":
        return damage.shift_steps(clips, name, level)
    return damage.shuffle_clips(clips, name, level, rng)


def followed_metric(row: Mapping[str, Any]) -> str:
    """The metric whose change a row of `measure_robustness` gives."""
    return next(key for key in reversed(list(row)) if key.endswith("_change")).removesuffix("_change")


def measure_robustness(
    pipe: SpefePipeline,
    dataset: Any,
    *,
    max_clips: int | None = MAX_CLIPS,
    seed: int = 0,
    missing_only: bool = False,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Score a labelled split at each level of each kind of damage.

    Args:
        max_clips: A larger split is sampled down to this many clips. None takes them all.
        seed: Of the sample and of the damage.
        missing_only: Leave out all but LNLN's protocol.

    Returns:
        A row for each level, with `damage`, `modality`, `level`, `clips`, the metrics, and `mae_change`
        from the undamaged clips with its 95% interval, `mae_change_low` and `mae_change_high`. The last row,
        `missing_mean`, is LNLN's figure: the mean over the ten rates. What is undefined is None.
        The change is the first target's that the clips have; for classes it is `accuracy_change`.

    Example:
        >>> measure_robustness(load_pipeline("runs/demo-fast"), data["validation"])[-1]["damage"]
        'missing_mean'
    """
    if (max_clips is not None and max_clips < 1) or seed < 0:
        raise ValueError(f"max_clips must be 1 or more and seed 0 or more, not {max_clips} and {seed}.")
    if not len(dataset):
        raise ValueError("The split has no clips to damage.")
    sample = dataset.select(sample_indices(len(dataset), max_clips, seed), keep_in_memory=True)
    if len(sample) < len(dataset):
        logger.info("Robustness is measured on a seeded sample of %d of %d clips.", len(sample), len(dataset))
    labels, clips = read_labels(sample, pipe.model.config), prepare(pipe, sample)
    conditions = _conditions(() if missing_only else pipe.model.config.modalities, clips)
    clean = pipe.run_clips(clips)
    shown = tqdm(conditions, "robustness", leave=False, disable=None if progress else True)
    scores = [
        pipe.run_clips(_damaged(pipe.processor, clips, kind, name, level, seed)) if level else clean
        for kind, name, level in shown
    ]

    targets = pipe.model.config.get_targets()
    metrics = [target_metrics(values, labels, targets) for values in scores]
    prefix, target, having, columns = next(found for found in by_target(labels, targets) if len(found[2]))
    errors = clip_errors(np.array(scores, np.float64)[:, having, columns], labels[having, columns], target)
    # (conditions, clips), whose mean is the metric
    metric, of_clips = (
        ("accuracy", 1 - errors.sum(-1)) if target.kind == "classes" else ("mae", errors.mean(-1))
    )
    rates = len(LEVELS["missing"])  # they come first
    metrics.append({key: float(np.mean([row[key] for row in metrics[:rates]])) for key in metrics[0]})
    changes = np.vstack([of_clips, of_clips[:rates].mean(0)]) - of_clips[0]
    intervals = bootstrap(lambda at: changes[:, at].mean(1), np.array(read_groups(sample))[having].tolist())
    keys = [f"{prefix}{metric}_change{end}" for end in ("", "_low", "_high")]
    return [
        dict(zip(("damage", "modality", "level"), condition, strict=True), clips=len(clips))
        | {key: None if np.isnan(value) else value for key, value in values.items()}
        | dict(zip(keys, (float(change.mean()), *(interval or (None, None))), strict=True))
        for condition, values, change, interval in zip(
            [*conditions, ("missing_mean", "all", None)], metrics, changes, intervals, strict=True
        )
    ]
