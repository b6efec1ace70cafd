"""`spefe predict`"""

import codecs
import io
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..errors import ModelUnavailableError
from ..flags import SOURCE_HELP, add_source_flags
from .shared import add_model_flags, add_output_flags, open_pipeline, print_rows, source_options

logger = logging.getLogger(__name__)

SUMMARY = "Print a score for each clip."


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
    from ..common_spefe import MEDIA_SUFFIXES

    return Path(source).suffix.lower() in MEDIA_SUFFIXES and not Path(source).is_dir()


def _standard_input() -> Iterator[str]:
    """Its lines as they come. Python would decode them by the locale, which on Windows is seldom theirs."""
    from ..text_encoding import encoding_of

    raw: Any = sys.stdin.buffer
    if raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # its lines do not end with a byte
        return io.TextIOWrapper(raw, "utf-16", "replace")
    return (line.decode(encoding_of([line]), "replace") for line in raw)


def _predictions(pipe: Any, args: Namespace) -> Iterator[dict[str, Any]]:
    from ..common_spefe import refuse_unknown

    def numbered(texts: Iterable[str], prefix: str) -> Iterator[dict[str, str]]:
        return ({"id": f"{prefix}-{number}", "text": text} for number, text in enumerate(texts, start=1))

    yield from pipe.stream(numbered(args.text, "text"), explain=args.explain)
    failed = 0
    for source in args.inputs:
        if source == "-":
            yield from pipe.stream(numbered(_standard_input(), "line"), explain=args.explain)
        elif _is_media(source):
            transcript = Path(args.transcript) if args.transcript else None
            try:
                yield pipe({"id": source, "media": Path(source), "text": transcript}, explain=args.explain)
            except (ValueError, OSError) as error:  # one bad file must not cost the rest
                if len(args.inputs) == 1 or isinstance(error, ModelUnavailableError):
                    raise
                failed += 1
                logger.error("%s", error)
        else:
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
    columns = ["id", *pipe.postprocess(None), "modalities"]
    columns += ["effects", "words"] * args.explain + ["timeline", "left_out"] * (media > 0)
    refused: list[str] = []

    def rows() -> Iterator[dict[str, Any]]:
        for result in _predictions(pipe, args):
            if "error" in result:
                refused.append(f"clip {result['id']!r}: {result['error']}")
            yield {key: value for key, value in result.items() if key in columns or args.format != "csv"}

    quiet = sys.stdout.isatty() or None  # results on the terminal are their own progress
    print_rows(tqdm(rows(), unit=" clips", disable=quiet, leave=False), args, columns)
    if refused:
        which = refused[0] if len(refused) == 1 else f"{len(refused):,} clips, such as {refused[0]}"
        raise ValueError(f"{', '.join(args.inputs) or '--text'}: there is no score for {which}")
