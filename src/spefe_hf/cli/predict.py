"""`spefe predict`"""

import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..flags import SOURCE_HELP, add_source_flags
from .shared import add_model_flags, add_output_flags, open_pipeline, print_rows, source_options

logger = logging.getLogger(__name__)

SUMMARY = "Print a score for each clip."
_MEDIA_SUFFIXES = (
    "mp4", "m4v", "mov", "3gp", "mkv", "webm", "avi", "mpg", "mpeg", "ts", "mts", "m2ts", "flv", "wmv", "ogv",
    "wav", "w64", "mp3", "m4a", "aac", "flac", "ogg", "oga", "opus", "wma", "aif", "aiff", "caf", "amr",
)  # fmt: skip


def add_flags(parser: ArgumentParser) -> None:
    add_model_flags(parser, dtype="auto")
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help=f"a video or audio file, - for lines of text, or {SOURCE_HELP}",
    )
    parser.add_argument(
        "--transcript", metavar="FILE", help="the words of one media file: .txt, .srt or .vtt"
    )
    parser.add_argument("--text", action="append", default=[], help="a sentence to score; repeat for more")
    parser.add_argument("--split", help="score only this split (default: all)")
    parser.add_argument("--explain", action="store_true", help="add what each modality and word contributed")
    add_output_flags(parser)
    add_source_flags(parser)


def _is_media(source: str) -> bool:
    return Path(source).suffix.lower().lstrip(".") in _MEDIA_SUFFIXES and not Path(source).is_dir()


def _predictions(pipe: Any, args: Namespace) -> Iterator[dict[str, Any]]:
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
            from ..configuration_spefe import refuse_unknown
            from ..data import load_sentiment_dataset

            data = load_sentiment_dataset(source, require_labels=False, **source_options(args))
            refuse_unknown([args.split] if args.split else [], data, "split")
            for split in [args.split] if args.split else data:
                yield from pipe.stream(data[split], explain=args.explain)
    if failed:
        raise ValueError(f"{failed} of {len(args.inputs)} inputs could not be scored, for the causes above.")


def run(args: Namespace) -> None:
    from tqdm.auto import tqdm

    if not args.inputs and not args.text:
        raise ValueError("There is nothing to score. Give a file, or --text 'a sentence'.")
    media = sum(map(_is_media, args.inputs))
    if args.transcript and media != 1:
        raise ValueError(f"--transcript goes with one video or audio file, not {media}.")
    pipe = open_pipeline(args)
    columns = ["id", "score", "label", *["scores"] * (pipe.model.config.num_labels > 1), "modalities"]
    columns += ["effects", "words"] * args.explain + ["timeline"] * (media > 0)
    quiet = sys.stdout.isatty() or None  # results on the terminal are their own progress
    print_rows(tqdm(_predictions(pipe, args), unit=" clips", disable=quiet, leave=False), args, columns)
