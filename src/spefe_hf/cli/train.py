"""`spefe train`"""

import contextlib
import logging
import sys
from argparse import ArgumentParser, Namespace

from ..flags import add_training_flags
from ..output import write_jsonl

logger = logging.getLogger(__name__)

SUMMARY = "Train a model. Repeat the command to resume it."
EPILOG = (
    "Any field of SpefeConfig or TrainingArguments is a flag too, such as --alpha 0.5, --audio_dim none, "
    "--num_train_epochs 3, --seed 1 or --push_to_hub. The test split is scored only with --do_predict."
)


def add_flags(parser: ArgumentParser) -> None:
    add_training_flags(parser)


def run(args: Namespace) -> None:
    import torch

    from ..training import parse_flags, run_training

    with contextlib.redirect_stdout(sys.stderr):  # the Trainer prints its logs
        results = run_training(**parse_flags(args.flags))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if results is not None:
        summary = {"output_dir": results["output_dir"], "dataset": results["data"]["name"]}
        summary["synthetic"] = results["data"]["synthetic"]
        summary["training_clips_left_out"] = results["data"]["training_clips_left_out"]
        write_jsonl(
            [summary | {key: results[key] for key in ("validation", "test") if key in results}], sys.stdout
        )
        logger.info(
            "Saved, reloaded and scored. Try: spefe predict %s --text 'i loved it'", results["output_dir"]
        )
