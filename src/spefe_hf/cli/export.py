"""`spefe export`"""

import logging
from argparse import ArgumentParser, Namespace

from .shared import MODEL_HELP, import_extra

logger = logging.getLogger(__name__)

SUMMARY = "Write a model as ONNX, for any batch size and any lengths."


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("out", metavar="FILE.onnx", help="a new file")
    parser.add_argument("--int8", action="store_true", help="quantise the encoder's weights")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def run(args: Namespace) -> None:
    from ..scoring.loading import load_pipeline

    export = import_extra("..scoring.export", "export")
    export.check_export_path(args.out, args.overwrite)
    model = load_pipeline(args.model, dtype="float32", device="cpu").model
    export.export_onnx(model, args.out, int8=args.int8, overwrite=args.overwrite)
    logger.info("Wrote %s", args.out)
