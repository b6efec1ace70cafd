"""`spefe convert`"""

import logging
from argparse import ArgumentParser, Namespace

from ..flags import SOURCE_HELP, add_source_flags
from .shared import source_options

logger = logging.getLogger(__name__)

SUMMARY = "Write a data source as Parquet."


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("source", help=SOURCE_HELP)
    parser.add_argument("out", help="a new folder")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier conversion")
    add_source_flags(parser)


def run(args: Namespace) -> None:
    from ..data import convert_source

    options = source_options(args) | {"label_range": args.label_range}
    convert_source(args.source, args.out, overwrite=args.overwrite, **options)
    logger.info("Wrote %s", args.out)
