"""Whether data is a public benchmark, and so may take its name."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .splits import BENCHMARKS, standard_folds

SIMS_RANGE = (-1.0, 1.0)
SIMS_HEADER = ["video_id", "clip_id", "text", "label", "label_T", "label_A", "label_V", "annotation", "mode"]


@cache
def _published() -> dict[str, Any]:
    return json.loads((files(__package__) / "benchmark_checks.json").read_text("utf-8"))


def label_checksums(clips: pa.Table) -> dict[str, str]:
    """Two hex digits for each video's labels, whatever their order and rounding."""
    labels = defaultdict(list)
    for video, label in zip(clips["group"].to_pylist(), clips["label"].to_numpy().tolist(), strict=True):
        labels[video].append(f"{label * 60 + 1000:.0f}")  # labels are means of 3, 4 or 5 whole numbers
    return {video: f"{zlib.crc32(' '.join(sorted(own)).encode()) % 256:02x}" for video, own in labels.items()}


def is_benchmark(name: str, splits: Mapping[str, pa.Table]) -> bool:
    """Whether each of these splits is the benchmark's own: its videos, its size and its labels.

    Published copies differ by a few clips, and each such clip excuses the labels of one video.
    """
    for split, clips in splits.items():
        if "label" not in clips.column_names or clips["label"].type != pa.float32():
            return False
        published, found = _published()[name][split], label_checksums(clips)
        videos = [video for video, fold in standard_folds(name).items() if fold == split]
        expected = dict(zip(videos, published["checksums"].split(), strict=False))
        changed = sum(expected.get(video, "--") not in ("--", found[video]) for video in found)
        odd = abs(len(clips) - published["clips"])
        foreign = found.keys() - {*videos, *published["videos_in_no_fold"]}
        # Where the labels are not on record, neither are the videos that MMSA has and the folds lack.
        unknown = set() if expected else foreign - standard_folds(name).keys()
        if foreign - unknown or max(odd, len(unknown)) > 0.005 * published["clips"] or changed > odd:
            return False
    return True


def claims_benchmark(name: str) -> bool:
    """Whether a reader would take this name for a benchmark's."""
    return re.sub(r"^(cmu|ch)|[\W_]", "", name.lower()) in (*BENCHMARKS, "sims")


def is_sims_row(cells: list[str]) -> bool:
    """Whether this is a row of CH-SIMS's label.csv, of which there are copies without a header."""
    return len(cells) == len(SIMS_HEADER) and re.fullmatch(r"video_\d{4}", cells[0]) is not None


def looks_like_sims(clips: pa.Table) -> bool:
    """CH-SIMS's ids, Chinese text and labels from -1 to 1."""
    if "label" not in clips.column_names or clips["label"].type != pa.float32():
        return False
    return (
        pc.all(pc.match_substring_regex(clips["id"], r"^video_\d{4}\$_\$\d+$")).as_py()
        and pc.any(pc.match_substring_regex(clips["text"], r"\p{Han}")).as_py()
        and pc.all(pc.less_equal(pc.abs(clips["label"]), SIMS_RANGE[1])).as_py()
    )
