"""The `spefe` command's arguments and error handling. The commands themselves are in `spefe_hf.cli`.

This module stands outside the package because importing `spefe_hf` loads torch, and `--help` must not wait.
"""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

SOURCE_HELP = "'demo', 'mosi', 'mosei', a file, a folder or a Hub id"
MODEL_HELP = "a model folder or a Hub id"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def _add_column_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--column", dest="columns", action="append", type=_pair, metavar="NAME=HEADER",
        help="where a table keeps a column, as in text=Review; repeat for others",
    )  # fmt: skip


def _add_source_flags(parser: argparse.ArgumentParser) -> None:
    _add_column_flag(parser)
    parser.add_argument("--transcripts", metavar="CSV", help="the words for a MulT or MultiBench pickle")


def _add_model_flags(parser: argparse.ArgumentParser, dtype: str) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("--batch_size", type=int, default=32, help="clips in one pass (default: 32)")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument(
        "--dtype", choices=["auto", "float32", "bfloat16", "float16"], default=dtype,
        help="auto uses bf16 products where the hardware has them (default: %(default)s)",
    )  # fmt: skip


def _add_output_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=["jsonl", "csv"], default="jsonl", help="(default: jsonl)")


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", help=f"{SOURCE_HELP} (default: the synthetic demo)")
    parser.add_argument(
        "--preset", help="paper, base, accurate or fast (default: base; fast without --dataset)"
    )
    parser.add_argument("--backbone", help="a BERT or RoBERTa encoder: a Hub id or a folder")
    parser.add_argument("--output_dir", "--output-dir", help="(default: runs/DATASET-PRESET)")
    parser.add_argument("--from_checkpoint", metavar="MODEL", help="fine-tune this SPEFE model")
    parser.add_argument(
        "--replace_features", action="store_true", help="let it take features of another width or extractor"
    )
    parser.add_argument("--overwrite_output_dir", action="store_true", help="replace a finished run")
    _add_source_flags(parser)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="spefe", description="Sentiment from -3 to +3 from a speaker's words, voice and face."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)

    train = command(
        "train",
        "Train a model. Repeat the command to resume it.",
        "Any field of SpefeConfig or TrainingArguments is a flag too, such as --alpha 0.5, --audio_dim none, "
        "--num_train_epochs 3, --seed 1 or --push_to_hub. The test split is scored only with --do_predict.",
    )
    add_training_flags(train)

    evaluate = command("evaluate", "Print a model's metrics on a labelled split.")
    _add_model_flags(evaluate, dtype="float32")
    evaluate.add_argument("source", help=SOURCE_HELP)
    evaluate.add_argument("--split", help="(default: validation, or all of a new table that names no splits)")
    evaluate.add_argument("--report", metavar="FILE.html", help="also write a page with intervals and charts")
    evaluate.add_argument("--robustness", action="store_true", help="print the metrics under damaged input")
    _add_output_flags(evaluate)
    _add_source_flags(evaluate)

    predict = command("predict", "Print a score for each clip.")
    _add_model_flags(predict, dtype="auto")
    predict.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help=f"a video or audio file, - for lines of text, or {SOURCE_HELP}",
    )
    predict.add_argument(
        "--transcript", metavar="FILE", help="the words of one media file: .txt, .srt or .vtt"
    )
    predict.add_argument("--text", action="append", default=[], help="a sentence to score; repeat for more")
    predict.add_argument("--split", help="score only this split (default: all)")
    predict.add_argument("--explain", action="store_true", help="add what each modality and word contributed")
    _add_output_flags(predict)
    _add_source_flags(predict)

    inspect = command("inspect", "Describe a data source and what is wrong with it.")
    inspect.add_argument("source", help=SOURCE_HELP)
    inspect.add_argument("--json", action="store_true", help="print the report as JSON")
    _add_source_flags(inspect)

    convert = command("convert", "Write a data source as Parquet.")
    convert.add_argument("source", help=SOURCE_HELP)
    convert.add_argument("out", help="a new folder")
    convert.add_argument("--overwrite", action="store_true", help="replace an earlier conversion")
    _add_source_flags(convert)

    extract = command("extract", "Turn a table of video or audio files into a dataset. It resumes.")
    extract.add_argument("table", help="with columns path, label and optionally text")
    extract.add_argument("out", help="a new folder")
    extract.add_argument("--overwrite", action="store_true", help="replace a dataset from another table")
    extract.add_argument("--workers", type=int, help="files at once (default: one for each core)")
    _add_column_flag(extract)

    study = command(
        "study",
        "Compare settings over several seeds. Finished runs are skipped.",
        "Any other flag of `spefe train` applies to all variants. See docs/studies.md.",
    )
    study.add_argument("study", help="a built-in study, such as main or ablations, or a JSON file")
    study.add_argument("--seeds", type=int, nargs="+", help="(default: 0 to 4)")
    study.add_argument("--control", help="the variant that the others are compared with")
    study.add_argument("--missing_input", action="store_true", help="also score under LNLN's protocol")

    demo = command("demo", "Serve a page, on this computer only, that scores a clip or a sentence.")
    _add_model_flags(demo, dtype="auto")
    demo.add_argument("--port", type=int, default=7860, help="(default: 7860)")

    push = command("push", "Publish a trained model on the Hugging Face Hub.")
    push.add_argument("folder", help="the output folder of a run")
    push.add_argument("repo", help="owner/name")
    push.add_argument("--private", action="store_true", default=None, help="if the repository is new")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    if args.command == "train":
        args.flags = argv[1:]
    elif args.command == "study":
        args.flags = rest
    elif args.command == "predict" and not any(word.startswith("--") for word in rest):
        args.inputs += rest  # argparse takes no positional arguments after an option
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")

    notices, handler = logging.getLogger("spefe_hf"), logging.StreamHandler()
    notices.setLevel(logging.INFO)
    notices.addHandler(handler)
    try:
        from spefe_hf import cli

        getattr(cli, args.command)(args)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError) as error:
        if os.environ.get("SPEFE_TRACEBACK"):
            raise
        print(f"spefe {args.command}: error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        notices.removeHandler(handler)
    return 0


if __name__ == "__main__":
    sys.exit(main())
