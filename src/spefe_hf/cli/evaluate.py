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
    parser.add_argument(
        "--with_training_clips", action="store_true", help="do not leave them out (implied by --split train)"
    )
    parser.add_argument("--report", metavar="FILE.html", help="also write a page with intervals and charts")
    parser.add_argument("--robustness", action="store_true", help="print the metrics under damaged input")
    add_output_flags(parser)
    add_source_flags(parser)


def _read(args: Namespace, model: Any) -> tuple[Mapping[str, Any], Any]:
    """The splits to choose from, and the model's training clips.

    A source that names no splits is one split, `all`, unless another is asked for or it is the very data
    that the model was trained on. Then it is divided as training divides it, which spares its test clips.
    """
    from ..data import check_label_scale, dataset_hash, load_sentiment_dataset, source_info
    from ..data.splits import split_by_group
    from ..evaluation.training_clips import TrainingClips

    known, options = TrainingClips.of(model), source_options(args) | {"label_range": args.label_range}
    data = load_sentiment_dataset(args.source, require_labels=False, **options)
    targets = model.config.get_targets()
    check_label_scale(data, args.source, targets)
    for target in targets:  # which the labels are now known to be on
        if target.kind == "scale" and any(target.name in split.column_names for split in data.values()):
            options["label_range"] = target.low, target.high
    divisions: list[Mapping[str, Any]] = [data]
    chosen: Mapping[str, Any] = data
    if source_info(data)["split"] == "none":
        divisions, chosen = [], {"all": data["test"]}
        notices = logging.getLogger(load_sentiment_dataset.__module__)
        notices.disabled = True  # they would be repeated, and tell of a split that may not be used
        try:
            with contextlib.suppress(ValueError):  # such as too few groups to divide
                divisions.append(load_sentiment_dataset(args.source, **options))
        finally:
            notices.disabled = False
        if known.missing_data:
            divisions.append(split_by_group(data["test"]))
        by_hash = {dataset_hash(division): division for division in divisions}
        if divisions and args.split != "all":
            chosen = by_hash.get(model.config.data_sha256, divisions[0] if args.split else chosen)
    for division in divisions if known.missing_data else ():
        if dataset_hash(division) == known.missing_data:
            known.add(division["train"]).complete = True
            break
    return chosen, known


def run(args: Namespace) -> None:
    from ..common_spefe import refuse_unknown
    from ..data import source_info
    from ..evaluation.report import check_report, write_report
    from ..evaluation.robustness import measure_robustness
    from ..evaluation.scoring import score_split

    if args.report:
        check_report(args.report)
    pipe = open_pipeline(args)
    data, known = _read(args, pipe.model)
    split = args.split or (next(iter(data)) if len(data) == 1 else "validation")
    refuse_unknown([split], data, "split")
    source = source_info(data[split])
    on_purpose = args.with_training_clips or args.split == "train"
    scored = score_split(pipe, data[split], split, with_training_clips=on_purpose, known=known)
    described = {"dataset": source["name"], "synthetic": source["synthetic"], "split": split} | {
        "modalities": list(scored.modalities),
        "training_clips_left_out": scored.training_clips_left_out,
        "training_clips_scored": scored.training_clips_scored,
    }
    curves = measure_robustness(pipe, scored.dataset) if args.robustness else None
    print_rows([described | row for row in curves or [{"clips": len(scored.ids)} | scored.metrics]], args)
    if args.report:
        write_report(pipe, scored.dataset, scored, args.report, robustness=curves)
        logger.info("Wrote %s", args.report)
