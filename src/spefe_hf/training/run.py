"""One training run, from a data source to a model folder with its results."""

import functools
import itertools
import json
import logging
import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from datasets import DatasetDict
from transformers import TrainerState, set_seed

from ..common_spefe import SENTIMENT
from ..data import dataset_hash, load_sentiment_dataset, source_info
from ..data.splits import split_by_group
from ..evaluation.metrics import selection_metric
from ..evaluation.scoring import load_pipeline, score_split
from ..evaluation.training_clips import TrainingClips
from ..figures_spefe import PREDICTIONS, RESULTS, read_object
from ..output import write_csv, write_json
from . import folder
from .arguments import SpefeTrainingArguments
from .building import build
from .card import write_model_card
from .checkpoints import checkpoint_folders
from .hub import push_model
from .presets import choose_preset, run_settings
from .settings import TRAINER_FIELDS, check_names, recipe, select, with_model_settings
from .targets import check_targets
from .trainer import SpefeTrainer

logger = logging.getLogger(__name__)

_LIBRARIES = ("spefe-hf", "torch", "transformers", "accelerate", "datasets")


def load_splits(dataset: Any, scored: list[str], **options: Any) -> DatasetDict:
    """A source that can be trained on and has the `scored` splits. None is the demo."""
    data = load_sentiment_dataset("demo" if dataset is None else dataset, **options)
    if missing := [split for split in ("train", *scored) if split not in data]:
        raise ValueError(
            f"{source_info(data)['name']} has no {missing[0]} split, only {', '.join(data)}. Add one, or "
            "remove the split names so that a seeded split is made."
        )
    return data


def as_stored(data: DatasetDict, hashes: Collection[Any], dataset: Any, **options: Any) -> DatasetDict:
    """The source divided as the stored runs with these data hashes had it, so that they can go on."""
    if not hashes or source_info(data)["split"] != "seeded" or dataset_hash(data) in hashes:
        return data
    whole = load_sentiment_dataset(dataset, require_labels=False, **options)
    stored = split_by_group(whole["test"]) if list(whole) == ["test"] else data
    return stored if dataset_hash(stored) in hashes else data


def _recorded(settings: Mapping[str, Any], output: Path) -> dict[str, Any]:
    """The recipe as JSON values, with a local model under its name alone: a model folder carries no path."""
    recorded = recipe(settings)
    for key in ("backbone", "from_checkpoint"):
        if key in recorded and (start := Path(recorded[key]).resolve()).exists():
            if start in (output.resolve(), *checkpoint_folders(output.resolve())):
                raise ValueError(f"Training into {output} would destroy the model that it starts from.")
            recorded[key] = start.name
    return json.loads(json.dumps(recorded, default=str))


def _hardware(args: SpefeTrainingArguments) -> dict[str, Any]:
    precision = args.mixed_precision if args.mixed_precision != "no" else "float32"
    threads = {"threads": torch.get_num_threads()} if args.device.type == "cpu" else {}
    return {"device": args.device.type, "precision": precision, "processes": args.world_size} | threads


def _history(state: TrainerState, metric: str) -> dict[str, Any]:
    entries = [entry for entry in state.log_history if f"eval_{metric}" in entry]
    return {
        "best_epoch": next((e["epoch"] for e in entries if e["step"] == state.best_global_step), None),
        "history": [{"epoch": entry["epoch"], metric: entry[f"eval_{metric}"]} for entry in entries],
    }


@contextmanager
def scoring_alone(model: Path, device: torch.device) -> Iterator[Any]:
    """The pipeline on the training device, with the threads of this machine's other processes, now idle."""
    pipe, threads = load_pipeline(model, dtype=torch.float32, device=device), torch.get_num_threads()
    pipe.model, pipe.device = pipe.model.to(device), device  # in a distributed run, it ignores `device`
    if torch.distributed.is_initialized():
        torch.set_num_threads(threads * int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    try:
        yield pipe
    finally:
        torch.set_num_threads(threads)


def _save_and_score(
    trainer: SpefeTrainer, draft: Path, splits: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, int]]:
    """Each split's metrics, and the number of training clips that they leave out.

    They come from the saved folder and in float32: what a user who loads it will get.
    """
    with folder.writing(draft.parent):
        trainer.model.save_pretrained(draft)
        trainer.processing_class.save_pretrained(draft)
    trainer.accelerator.free_memory()
    trainer.optimizer = trainer.lr_scheduler = None
    scored, metrics, left_out, progress = [], {}, {}, not trainer.args.disable_tqdm
    with scoring_alone(draft, trainer.args.device) as pipe:
        known = TrainingClips.of(pipe.model)
        for name, split in splits.items():
            seen = known.find(split)
            scored.append(score_split(pipe, split, name, progress, with_training_clips=bool(seen.all())))
            metrics[name] = dict.fromkeys(scored[-1].metrics) if seen.all() else scored[-1].metrics
            left_out[name] = int(seen.sum())
    with folder.writing(draft.parent), (draft / PREDICTIONS).open("w", encoding="utf-8", newline="") as file:
        write_csv(itertools.chain.from_iterable(split.rows() for split in scored), file)
    return metrics, left_out


def run_training(
    dataset: Any = None,
    preset: str | None = None,
    output_dir: str | os.PathLike | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    transcripts: str | None = None,
    label_range: tuple[float, float] | None = None,
    from_checkpoint: str | os.PathLike | None = None,
    replace_features: bool = False,
    overwrite_output_dir: bool = False,
    **overrides: Any,
) -> dict[str, Any] | None:
    """Train, keep the best checkpoint, and write the model folder. An unfinished run is resumed.

    Args:
        dataset, columns, transcripts, label_range: As for `load_sentiment_dataset`. None is the demo.
        preset: "paper", "base", "accurate" or "fast". None is "base", or "fast" without a dataset.
        output_dir: None is runs/<dataset>-<preset>.
        from_checkpoint: A SPEFE model to fine-tune. It keeps its own architecture.
        replace_features: Lets that model take features of another width or extractor.
        overrides: `backbone`, any field of `SpefeConfig` or `SpefeTrainingArguments`, `normalization` or
            `max_feature_steps`. `targets` may name the data's, as in ["label", "emotions"]. The test split
            is scored only with `do_predict=True`.

    Returns:
        The content of results.json, with `output_dir` added. None on all but the main process.
    """
    began = time.perf_counter()
    preset = choose_preset(preset, dataset)
    check_names(overrides)
    overrides |= {"from_checkpoint": from_checkpoint} if from_checkpoint else {}
    overrides |= {"replace_features": True} if replace_features else {}
    scored = ["validation", "test"] if overrides.get("do_predict") else ["validation"]
    options: dict[str, Any] = {"columns": columns, "transcripts": transcripts, "label_range": label_range}
    data = load_splits(dataset, scored, **options)
    source = source_info(data)
    settings = run_settings(preset, source["name"], overrides)
    output = Path(output_dir or f"runs/{Path(source['name']).stem}-{preset}").expanduser()
    if started := read_object(output / folder.STARTED):
        data = as_stored(data, [started.get("data")], dataset, **options)
    data_hash = dataset_hash(data)
    args = SpefeTrainingArguments(output_dir=str(output), **select(settings, TRAINER_FIELDS))
    recorded = _recorded(settings, output)
    identity = recorded | {"data": data_hash, "processes": args.world_size}
    # The hash covers the rows, and not their scale.
    if source.get("label_range") not in (
        None,
        [SENTIMENT.low, SENTIMENT.high],
    ):
        identity["label_range"] = source["label_range"]
    is_main = args.process_index == 0

    with folder.claim(output, identity, overwrite_output_dir, is_main) as resume:
        set_seed(args.seed)
        model, processor = build(data["train"], settings)
        check_targets(data, model.config)
        model.training_clips = TrainingClips.of(model).to_bytes()  # while the config names the earlier data
        model.config.data_sha256 = data_hash
        trainer = SpefeTrainer(
            model,
            args,
            processing_class=processor,
            train_dataset=data["train"],
            eval_dataset=data["validation"],
        )
        if is_main:
            what = f"{len(data['train'])} {'synthetic ' * source['synthetic']}clips of {source['name']}"
            logger.info("Training %s on %s (%s, %s)", preset, what, args.device, _hardware(args)["precision"])
        if is_main and not resume:
            folder.start(output, identity, at_any_cost=False)
            trainer.before_checkpoint = functools.partial(folder.start, output, identity, at_any_cost=True)
        trainer.accelerator.wait_for_everyone()
        trainer.train(resume_from_checkpoint=resume)
        trainer.accelerator.wait_for_everyone()
        if not is_main:
            return None

        with folder.draft(output) as draft:
            metrics, left_out = _save_and_score(trainer, draft, {name: data[name] for name in scored})
            results = metrics | {
                "preset": preset,
                "seed": args.seed,
                "settings": with_model_settings(recorded, model.config)
                | {"per_device_train_batch_size": args.per_device_train_batch_size},
                "data": {key: source[key] for key in ("name", "synthetic", "feature_set")}
                | {"sha256": data_hash, "clips": data.num_rows, "cut_training_texts": trainer.cut_texts}
                | {"training_clips_left_out": left_out},
                **_history(trainer.state, selection_metric(model.config.get_targets())[0]),
                "hardware": _hardware(args),
                "seconds": round(time.perf_counter() - began, 1),
                "versions": {name: version(name) for name in _LIBRARIES},
            }
            with folder.writing(output):
                write_model_card(draft, output.absolute().name, model.config, results, trainer.hub_model_id)
                write_json(results, draft / RESULTS)
            if trainer.before_checkpoint:  # the run may have saved none
                trainer.before_checkpoint()
            folder.finish(output)
        if args.push_to_hub:
            hub: dict[str, Any] = {
                "token": args.hub_token,
                "private": args.hub_private_repo,
                "revision": args.hub_revision,
            }
            logger.info("Pushed to %s", push_model(output, trainer.hub_model_id, **hub).repo_url)
    return results | {"output_dir": str(output)}
