"""What each `spefe` command does. Results go to standard output, and all else to standard error.

Each command imports only the folders that it needs.
"""

import contextlib
import importlib
import json
import logging
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm
from transformers.utils.logging import disable_progress_bar

from .configuration_spefe import refuse_unknown
from .evaluation.scoring import load_pipeline, score_split
from .output import write_csv, write_jsonl
from .pipeline_spefe import SpefePipeline

logger = logging.getLogger(__name__)

_MEDIA_SUFFIXES = (
    "mp4", "m4v", "mov", "3gp", "mkv", "webm", "avi", "mpg", "mpeg", "ts", "mts", "m2ts", "flv", "wmv", "ogv",
    "wav", "w64", "mp3", "m4a", "aac", "flac", "ogg", "oga", "opus", "wma", "aif", "aiff", "caf", "amr",
)  # fmt: skip


def _source_options(args: Namespace) -> dict[str, Any]:
    return {"columns": dict(args.columns or ()), "transcripts": args.transcripts}


def _pipeline(args: Namespace) -> SpefePipeline:
    disable_progress_bar()
    if args.device is not None:
        try:
            torch.empty(0, device=args.device)
        except (RuntimeError, AssertionError):
            raise ValueError(
                f"There is no device {args.device!r} here. Use cpu, or leave --device out."
            ) from None
    return load_pipeline(args.model, dtype=args.dtype, device=args.device, batch_size=args.batch_size)


def _print(rows: Iterable[Mapping[str, Any]], args: Namespace, columns: list[str] | None = None) -> None:
    if args.format == "csv":
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
        write_csv(rows, sys.stdout, columns)
    else:
        write_jsonl(rows, sys.stdout)


def train(args: Namespace) -> None:
    from .training import parse_flags, run_training

    disable_progress_bar()
    with contextlib.redirect_stdout(sys.stderr):  # the Trainer prints its logs
        results = run_training(**parse_flags(args.flags))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if results is not None:
        summary = {"output_dir": results["output_dir"], "dataset": results["data"]["name"]}
        summary["synthetic"] = results["data"]["synthetic"]
        write_jsonl(
            [summary | {key: results[key] for key in ("validation", "test") if key in results}], sys.stdout
        )
        logger.info(
            "Saved, reloaded and scored. Try: spefe predict %s --text 'i loved it'", results["output_dir"]
        )


def _splits_to_evaluate(args: Namespace, trained_on: str | None) -> Mapping[str, Any]:
    """A source that names no splits is scored whole, unless a split is asked for or the model was trained
    on it. Then it is divided as training divides it, so that training clips do not flatter the figures."""
    from .data import dataset_hash, load_sentiment_dataset, source_info

    whole = load_sentiment_dataset(args.source, require_labels=False, **_source_options(args))
    if source_info(whole)["split"] != "none":
        return whole
    if args.split != "all":
        with contextlib.suppress(ValueError):  # such as too few groups to divide
            divided = load_sentiment_dataset(args.source, **_source_options(args))
            if args.split or dataset_hash(divided) == trained_on:
                return divided
    return {"all": whole["test"]}


def evaluate(args: Namespace) -> None:
    from .data import source_info
    from .evaluation.report import check_report, write_report
    from .evaluation.robustness import measure_robustness

    if args.report:
        check_report(args.report)
    pipe = _pipeline(args)
    data = _splits_to_evaluate(args, pipe.model.config.data_sha256)
    split = args.split or (next(iter(data)) if len(data) == 1 else "validation")
    refuse_unknown([split], data, "split")
    source = source_info(data[split])
    described = {"dataset": source["name"], "synthetic": source["synthetic"], "split": split}
    scored = score_split(pipe, data[split], split)
    curves = measure_robustness(pipe, data[split]) if args.robustness else None
    _print([described | row for row in curves or [{"clips": len(data[split])} | scored.metrics]], args)
    if args.report:
        write_report(pipe, data[split], scored, args.report, robustness=curves)
        logger.info("Wrote %s", args.report)


def _is_media(source: str) -> bool:
    return Path(source).suffix.lower().lstrip(".") in _MEDIA_SUFFIXES and not Path(source).is_dir()


def _predictions(pipe: SpefePipeline, args: Namespace) -> Iterator[dict[str, Any]]:
    def numbered(texts: Iterable[str], prefix: str) -> Iterator[dict[str, str]]:
        return ({"id": f"{prefix}-{number}", "text": text} for number, text in enumerate(texts, start=1))

    yield from pipe.stream(numbered(args.text, "text"), explain=args.explain)
    failed = 0
    for source in args.inputs:
        if source == "-":
            yield from pipe.stream(numbered(sys.stdin, "line"), explain=args.explain)
        elif _is_media(source):
            transcript = Path(args.transcript) if args.transcript else None
            try:
                yield pipe({"id": source, "media": Path(source), "text": transcript}, explain=args.explain)
            except (ValueError, OSError) as error:  # one bad file must not cost the rest
                if len(args.inputs) == 1:
                    raise
                failed += 1
                logger.error("%s", error)
        else:
            from .data import load_sentiment_dataset

            data = load_sentiment_dataset(source, require_labels=False, **_source_options(args))
            refuse_unknown([args.split] if args.split else [], data, "split")
            for split in [args.split] if args.split else data:
                yield from pipe.stream(data[split], explain=args.explain)
    if failed:
        raise ValueError(f"{failed} of {len(args.inputs)} inputs could not be scored, for the causes above.")


def predict(args: Namespace) -> None:
    if not args.inputs and not args.text:
        raise ValueError("There is nothing to score. Give a file, or --text 'a sentence'.")
    media = sum(map(_is_media, args.inputs))
    if args.transcript and media != 1:
        raise ValueError(f"--transcript goes with one video or audio file, not {media}.")
    pipe = _pipeline(args)
    columns = ["id", "score", "label", *["scores"] * (pipe.model.config.num_labels > 1), "modalities"]
    columns += ["effects", "words"] * args.explain + ["timeline"] * (media > 0)
    quiet = sys.stdout.isatty() or None  # results on the terminal are their own progress
    _print(tqdm(_predictions(pipe, args), unit=" clips", disable=quiet, leave=False), args, columns)


def _import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module, __package__)
    except ModuleNotFoundError as error:
        raise ValueError(f'{error}. Install the {extra} extra: pip install ".[{extra}]"') from error


def extract(args: Namespace) -> None:
    options = {"columns": dict(args.columns or ()), "overwrite": args.overwrite, "workers": args.workers}
    disable_progress_bar()
    data, failures, _ = _import_extra(".media", "media").extract_dataset(args.table, args.out, **options)
    write_jsonl([{"out": args.out, "clips": data.num_rows, "failed": len(failures)}], sys.stdout)


def demo(args: Namespace) -> None:
    _import_extra(".media.demo", "demo").serve(_pipeline(args), port=args.port)


def study(args: Namespace) -> None:
    from .training import parse_flags
    from .training.study import run_study

    disable_progress_bar()
    with contextlib.redirect_stdout(sys.stderr):
        own = {name: getattr(args, name) for name in ("seeds", "control", "missing_input")}
        table = run_study(args.study, **own, **parse_flags(args.flags))
    print(table)


def inspect(args: Namespace) -> None:
    from .data import format_report, inspect_source

    report = inspect_source(args.source, **_source_options(args))
    print(json.dumps(report, indent=2) if args.json else format_report(report))


def convert(args: Namespace) -> None:
    from .data import convert_source

    convert_source(args.source, args.out, overwrite=args.overwrite, **_source_options(args))
    logger.info("Wrote %s", args.out)


def push(args: Namespace) -> None:
    from .training import push_model

    print(push_model(args.folder, args.repo, private=args.private).repo_url)
