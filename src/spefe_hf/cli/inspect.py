"""`spefe inspect`"""

import json
from argparse import ArgumentParser, Namespace

from ..flags import SOURCE_HELP, add_source_flags
from .shared import source_options

SUMMARY = "Describe a data source and what is wrong with it."


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("source", help=SOURCE_HELP)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    add_source_flags(parser)


def run(args: Namespace) -> None:
    from ..data import format_report, inspect_source

    report = inspect_source(args.source, **source_options(args) | {"label_range": args.label_range})
    print(json.dumps(report, indent=2) if args.json else format_report(report))
