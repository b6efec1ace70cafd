"""`spefe evaluate`"""

import contextlib
import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

from ..flags import SOURCE_HELP, add_source_flags
from .shared import add_model_flags, add_output_flags, open_pipeline, print_rows, source_options

logger = logging.getLogger(__name__)

SUMMARY = "Print a model's metrics on a labelled split."


def add_flags(parser: ArgumentParser) -> None:
    add_model_flags(parser, dtype="float32")
    parser.add_argument("source", help=SOURCE_HELP)
    parser.add_argument("--split", help="(default: validation, or all of a new table that names no splits)")
    parser.add_argument("--report", metavar="FILE.html", help="also write a page with intervals and charts")
    parser.add_argument("--robustness", action="store_true", help="print the metrics under damaged input")
    add_output_flags(parser)
    add_source_flags(parser)


def _splits_to_evaluate(args: Namespace, trained_on: str | None) -> Mapping[str, Any]:
    """A source that names no splits is scored whole, unless a split is asked for or the model was trained
    on it. Then it is divided as training divides it, so that training clips do not flatter the figures."""
    from ..data import dataset_hash, load_sentiment_dataset, source_info

    whole = load_sentiment_dataset(args.source, require_labels=False, **source_options(args))
    if source_info(whole)["split"] != "none":
        return whole
    if args.split != "all":
        with contextlib.suppress(ValueError):  # such as too few groups to divide
            divided = load_sentiment_dataset(args.source, **source_options(args))
            if args.split or dataset_hash(divided) == trained_on:
                return divided
    return {"all": whole["test"]}


def run(args: Namespace) -> None:
    from ..configuration_spefe import refuse_unknown
    from ..data import source_info
    from ..evaluation.report import check_report, write_report
    from ..evaluation.robustness import measure_robustness
    from ..evaluation.scoring import score_split

    if args.report:
        check_report(args.report)
    pipe = open_pipeline(args)
    data = _splits_to_evaluate(args, pipe.model.config.data_sha256)
    split = args.split or (next(iter(data)) if len(data) == 1 else "validation")
    refuse_unknown([split], data, "split")
    source = source_info(data[split])
    described = {"dataset": source["name"], "synthetic": source["synthetic"], "split": split}
    scored = score_split(pipe, data[split], split)
    curves = measure_robustness(pipe, data[split]) if args.robustness else None
    print_rows([described | row for row in curves or [{"clips": len(data[split])} | scored.metrics]], args)
    if args.report:
        write_report(pipe, data[split], scored, args.report, robustness=curves)
        logger.info("Wrote %s", args.report)
