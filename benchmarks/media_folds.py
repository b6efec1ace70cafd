"""Train on extracted clips in folds that leave whole videos out, and score those straight from their files.

    spefe extract labels.csv clips
    python benchmarks/media_folds.py labels.csv clips runs/folds

The table has `path`, `text`, `label` and `video_id`. Each fold trains two models from the backbone: one with
voice and face, and a text-only control. Two of the fold's other videos choose the epoch. Repeat the command
to resume; `--max_seconds` stops it between two steps.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset, DatasetDict, concatenate_datasets

from spefe_hf import load_sentiment_dataset, run_training, sentiment_metrics
from spefe_hf.data.tables import open_table
from spefe_hf.evaluation.scoring import load_pipeline
from spefe_hf.output import write_json

MODELS = {"media": {}, "text_only": {"audio_dim": None, "video_dim": None}}
VALIDATION_VIDEOS = 2


def make_folds(videos: list[str], count: int) -> list[dict[str, list[str]]]:
    """Each video is left out once. The next fold's first videos are for validation."""
    parts = [part.tolist() for part in np.array_split(np.random.default_rng(0).permutation(videos), count)]
    folds = []
    for index, left_out in enumerate(parts):
        rest = [video for part in parts[index + 1 :] + parts[:index] for video in part]
        validation, train = rest[:VALIDATION_VIDEOS], rest[VALIDATION_VIDEOS:]
        folds.append({"train": train, "validation": validation, "left_out": left_out})
    return folds


def of_videos(clips: Dataset, videos: list[str]) -> Dataset:
    return clips.select(np.flatnonzero(np.isin(clips["group"][:], videos)), keep_in_memory=True)


def score_video(pipes: Any, clips: Dataset, files: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    rows = []
    for clip in clips:
        result = pipes("media")(files[clip["id"]])
        rows.append(
            {name: clip[name] for name in ("id", "group", "label")}
            | {"media": result["score"], "modalities": "+".join(result["modalities"])}
            | {
                "stored": pipes("media")(clip)["score"],
                "text_only": pipes("text_only")(clip["text"])["score"],
            }
        )
    return rows


def run_steps(args: argparse.Namespace, clips: Dataset, folds: list[dict[str, list[str]]]) -> Iterator[None]:
    """Yields before each piece of work that is still to do."""
    files = {
        row["id"]: {"media": args.table.parent / row["path"], "text": row["text"]}
        for row in open_table(args.table).rows()
    }
    for index, fold in enumerate(folds):
        folder = args.out / f"fold-{index}"
        data = DatasetDict({split: of_videos(clips, fold[split]) for split in ("train", "validation")})
        for name, settings in MODELS.items():
            if not (folder / name / "results.json").exists():
                yield
                run_training(data, "fast", folder / name, disable_tqdm=True, seed=0, **settings)
        pipes = cache(partial(lambda folder, name: load_pipeline(folder / name, dtype="float32"), folder))
        for video in fold["left_out"]:
            if not (scores := folder / f"scores-{video}.json").exists():
                yield
                write_json(score_video(pipes, of_videos(clips, [video]), files), scores)


def summarize(out: Path, clips: Dataset, folds: list[dict[str, list[str]]]) -> dict[str, Any]:
    def figures(rows: pd.DataFrame) -> dict[str, Any]:
        metrics = {name: sentiment_metrics(rows[name].tolist(), rows["label"].tolist()) for name in MODELS}
        return (
            {"clips": len(rows)}
            | {name: {key: round(metrics[name][key], 3) for key in ("mae", "corr")} for name in MODELS}
            | {"training_median": {"mae": round((rows["median"] - rows["label"]).abs().mean(), 3)}}
        )

    parts = []
    for index, fold in enumerate(folds):
        part = pd.concat(
            pd.DataFrame(json.loads((out / f"fold-{index}" / f"scores-{video}.json").read_bytes()))
            for video in fold["left_out"]
        )
        parts.append(part.assign(median=np.median(of_videos(clips, fold["train"])["label"][:])))
    rows = pd.concat(parts, ignore_index=True)

    # Clips of one video are alike, so the interval resamples whole videos.
    gap = (rows["media"] - rows["label"]).abs() - (rows["text_only"] - rows["label"]).abs()
    sums, counts = gap.groupby(rows["group"]).agg(["sum", "count"]).to_numpy().T
    draws = np.random.default_rng(0).integers(len(sums), size=(10_000, len(sums)))
    interval = np.percentile(sums[draws].sum(1) / counts[draws].sum(1), [2.5, 97.5])
    return figures(rows) | {
        "videos": len(sums),
        "mae_less_text_only": {"mean": round(gap.mean(), 3), "interval_95": interval.round(3).tolist()},
        "modalities": rows["modalities"].value_counts().to_dict(),
        "largest_gap_to_stored_features": float((rows["media"] - rows["stored"]).abs().max()),
        "folds": [
            figures(part) | {"training_clips": len(of_videos(clips, fold["train"]))}
            for part, fold in zip(parts, folds, strict=True)
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("clips", type=Path, help="what `spefe extract` made of the table")
    parser.add_argument("out", type=Path, help="a folder for the models and their scores")
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--max_seconds", type=float, default=float("inf"))
    args = parser.parse_args()
    args.out /= f"{args.folds}-folds"

    began = time.perf_counter()
    clips = concatenate_datasets(list(load_sentiment_dataset(args.clips).values()))
    folds = make_folds(sorted(clips.unique("group")), args.folds)
    with redirect_stdout(sys.stderr):  # the Trainer prints its logs
        for _ in run_steps(args, clips, folds):
            if time.perf_counter() - began > args.max_seconds:
                raise SystemExit("Stopped. Repeat the command to resume.")
    print(json.dumps(summarize(args.out, clips, folds), indent=2))


if __name__ == "__main__":
    main()
