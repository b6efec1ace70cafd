"""Flags and steps that several commands have."""

import argparse
import importlib
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from typing import Any

from ..output import write_csv, write_jsonl

MODEL_HELP = "a model folder or a Hub id"


def add_model_flags(parser: argparse.ArgumentParser, dtype: str) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("--batch_size", type=int, default=32, help="clips in one pass (default: 32)")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument(
        "--dtype", choices=["auto", "float32", "bfloat16", "float16"], default=dtype,
        help="auto uses bf16 products where the hardware has them (default: %(default)s)",
    )  # fmt: skip


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=["jsonl", "csv"], default="jsonl", help="(default: jsonl)")


def source_options(args: Namespace) -> dict[str, Any]:
    return {"columns": dict(args.columns or ()), "transcripts": args.transcripts}


def open_pipeline(args: Namespace) -> Any:
    import torch

    from ..scoring.loading import load_pipeline

    if args.device is not None:
        try:
            torch.empty(0, device=args.device)
        except (RuntimeError, AssertionError):
            raise ValueError(
                f"There is no device {args.device!r} here. Use cpu, or leave --device out."
            ) from None
    return load_pipeline(args.model, dtype=args.dtype, device=args.device, batch_size=args.batch_size)


def print_rows(rows: Iterable[Mapping[str, Any]], args: Namespace, columns: list[str] | None = None) -> None:
    if args.format == "csv":
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
        write_csv(rows, sys.stdout, columns)
    else:
        write_jsonl(rows, sys.stdout)


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module, __package__)
    except ModuleNotFoundError as error:
        raise ValueError(f'{error}. Install the {extra} extra: pip install ".[{extra}]"') from error
