"""`spefe extract`"""

import sys
from argparse import ArgumentParser, Namespace

from ..flags import add_column_flag, add_label_range_flag
from ..output import write_jsonl
from .shared import import_extra

SUMMARY = "Turn a table of video or audio files into a dataset. It resumes."


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("table", help="with columns path, label and optionally text")
    parser.add_argument("out", help="a new folder")
    parser.add_argument("--overwrite", action="store_true", help="replace SPEFE's dataset of another source")
    parser.add_argument("--workers", type=int, help="files at once (default: one for each core)")
    add_column_flag(parser)
    add_label_range_flag(parser)


def run(args: Namespace) -> None:
    options = {"columns": dict(args.columns or ()), "overwrite": args.overwrite, "workers": args.workers}
    data, failures, _ = import_extra("..data.extraction", "media").extract_dataset(
        args.table, args.out, label_range=args.label_range, **options
    )
    write_jsonl([{"out": args.out, "clips": data.num_rows, "failed": len(failures)}], sys.stdout)
