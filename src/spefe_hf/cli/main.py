"""Reads the command line, runs a subcommand, and turns its error into one line."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from . import convert, demo, evaluate, export, extract, inspect, predict, push, study, train

COMMANDS = (train, evaluate, predict, inspect, convert, extract, study, demo, export, push)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="spefe", description="Sentiment from a speaker's words, voice and face.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=module.SUMMARY,
            description=module.SUMMARY,
            epilog=getattr(module, "EPILOG", None),
            allow_abbrev=False,
        )
        module.add_flags(command)
        command.set_defaults(run=module.run)
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    if args.command == "train":
        args.flags = list(argv[1:])
    elif args.command == "study":
        args.flags = rest
    elif args.command == "predict" and not any(word.startswith("--") for word in rest):
        args.inputs += rest  # argparse takes no positional arguments after an option
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return args


def run(args: argparse.Namespace) -> int:
    """The exit status."""
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    notices, handler = logging.getLogger("spefe_hf"), logging.StreamHandler()
    notices.setLevel(logging.INFO)
    notices.addHandler(handler)
    try:
        args.run(args)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError) as error:
        if os.environ.get("SPEFE_TRACEBACK"):
            raise
        print(f"spefe {args.command}: error:", *str(error).split(), file=sys.stderr)
        return 1
    finally:
        notices.removeHandler(handler)
    return 0
