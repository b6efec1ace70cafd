"""`spefe demo`"""

from argparse import ArgumentParser, Namespace

from .shared import add_model_flags, import_extra, open_pipeline

SUMMARY = "Serve a page, on this computer only, that scores a clip or a sentence."


def add_flags(parser: ArgumentParser) -> None:
    add_model_flags(parser, dtype="auto")
    parser.add_argument("--port", type=int, default=7860, help="(default: 7860)")


def run(args: Namespace) -> None:
    import_extra(".demo_page", "demo").serve(open_pipeline(args), port=args.port)
