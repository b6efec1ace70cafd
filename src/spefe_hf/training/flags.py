"""Command-line flags for `run_training`, shared by `spefe train` and `examples/train.py`."""

import argparse
import json
from collections.abc import Sequence
from typing import Any, NoReturn

from transformers import HfArgumentParser

from ..common_spefe import refuse_unknown
from ..flags import add_training_flags
from .arguments import SpefeTrainingArguments
from .settings import MODEL_FIELDS, PROCESSOR_FIELDS


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def parse_value(text: str) -> Any:
    """A number, true, false or none where it is one; otherwise the text."""
    try:
        return None if text.lower() == "none" else json.loads(text.lower())
    except ValueError:
        return text


def parse_flags(flags: Sequence[str]) -> dict[str, Any]:
    """Keywords for `run_training`: only those that were given, so that the preset supplies the rest."""
    parser = _Parser(SpefeTrainingArguments, allow_abbrev=False, conflict_handler="resolve")  # type: ignore[arg-type]
    add_training_flags(parser)
    # Any value is taken here, since the config, the processor and the arguments check their own.
    for name in sorted(MODEL_FIELDS - {"targets"} | PROCESSOR_FIELDS | {"frozen_layers"}):
        parser.add_argument(*{f"--{name}", f"--{name.replace('_', '-')}"}, dest=name, type=parse_value)
    for action in parser._actions:
        action.default = argparse.SUPPRESS
    given, unknown = parser.parse_known_args(flags)
    known = [flag for flag in parser._option_string_actions if "-" not in flag[2:]]
    refuse_unknown([flag.split("=")[0] for flag in unknown if flag.startswith("-")], known, "flag")
    if unknown:
        raise ValueError(f"Unexpected argument {unknown[0]!r}. Name the data with --dataset.")
    settings = vars(given)
    if "columns" in settings:
        settings["columns"] = dict(settings["columns"])
    return settings
