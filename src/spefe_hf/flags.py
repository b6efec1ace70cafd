"""Flags that name data and describe a run. Like `cli`, this module loads no torch."""

import argparse

SOURCE_HELP = "'demo', 'mosi', 'mosei', a file, a folder or a Hub id"


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def add_column_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--column", dest="columns", action="append", type=_pair, metavar="NAME=HEADER",
        help="where a table keeps a column, as in text=Review or label=Sentiment,Emotion; repeat for others",
    )  # fmt: skip


def add_label_range_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--label_range", nargs=2, type=float, metavar=("LOW", "HIGH"),
        help="the labels' scale, as in 1 5; its middle is neutral (default: -3 3)",
    )  # fmt: skip


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    add_column_flag(parser)
    add_label_range_flag(parser)
    parser.add_argument("--transcripts", metavar="CSV", help="the words for a MulT or MultiBench pickle")


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", help=f"{SOURCE_HELP} (default: the synthetic demo)")
    parser.add_argument(
        "--preset", help="paper, base, accurate or fast (default: base; fast without --dataset)"
    )
    parser.add_argument("--backbone", help="a text encoder such as BERT: a Hub id or a folder")
    parser.add_argument("--output_dir", "--output-dir", help="(default: runs/DATASET-PRESET)")
    parser.add_argument("--from_checkpoint", metavar="MODEL", help="fine-tune this SPEFE model")
    parser.add_argument(
        "--replace_features", action="store_true", help="let it take features of another width or extractor"
    )
    parser.add_argument(
        "--targets", nargs="+", metavar="NAME",
        help="the data's targets to train, as in label emotions (default: all but emotions)",
    )  # fmt: skip
    parser.add_argument("--overwrite_output_dir", action="store_true", help="replace a finished run")
    add_source_flags(parser)
