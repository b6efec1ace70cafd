"""Which video a clip belongs to, and which split a video belongs to."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.resources import files

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict

from .schema import MODALITIES, unpack_matrices

SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev", "development", "devel"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
BENCHMARKS = ("mosi", "mosei")
HELD_OUT_SHARE = 0.1  # of the clips, for validation and again for test
SCRIPT_SHARE = 0.05  # a sentence in more of the recordings than this is a script that speakers act

CLIP_ID = r"^(.+)(?:\$_\$(\d+)|\[(\d+)\])$"  # MMSA's video$_$3 and the SDK's video[3]


@cache
def standard_folds(benchmark: str) -> dict[str, str]:
    """Video id to split, as the CMU Multimodal SDK lists them."""
    folds = json.loads((files(__package__) / "standard_folds.json").read_text("utf-8"))[benchmark]
    return {video: split for split, videos in folds.items() for video in videos.split()}


def video_of(clip_id: str) -> str:
    """The video in `video$_$3`, `video[3]` or, for a benchmark's videos, `video_3`; otherwise the id."""
    if match := re.match(CLIP_ID, clip_id):
        return match[1]
    video, _, number = clip_id.rpartition("_")
    if number.isdigit() and any(video in standard_folds(benchmark) for benchmark in BENCHMARKS):
        return video
    return clip_id


def benchmark_of(groups: Iterable[str]) -> str | None:
    """The benchmark that nine in ten of these videos belong to, if there is one."""
    groups = list(groups)
    for benchmark in BENCHMARKS:
        if groups and sum(map(standard_folds(benchmark).__contains__, groups)) >= 0.9 * len(groups):
            return benchmark
    return None


def split_in_name(name: str) -> str | None:
    """The split that a name such as `dev` or `train-00000-of-00002` speaks of."""
    found = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


def seeded_split(groups: Iterable[str] | Mapping[str, int], seed: int = 0) -> dict[str, str]:
    """Group to split, with about 80%, 10% and 10% of the clips. The order of the clips plays no part.

    Args:
        groups: each clip's group, or each group's number of clips.

    One group gives only `train`, and two give no `test`.
    """
    sizes = Counter(groups)
    order = sorted(sizes, key=lambda group: hashlib.sha256(f"{seed} {group}".encode()).digest())
    target = HELD_OUT_SHARE * sizes.total()
    assigned = dict.fromkeys(order, "train")
    for split in ("validation", "test"):
        free = [group for group in order if assigned[group] == "train"]
        if len(free) < 2:
            break
        taken = 0
        for group in free:
            if taken + sizes[group] / 2 <= target:  # taking it brings the split nearer to its share
                assigned[group] = split
                taken += sizes[group]
        if not taken:
            assigned[min(free, key=sizes.__getitem__)] = split
    return assigned


def split_by_group(clips: Dataset, seed: int = 0) -> DatasetDict:
    """The split by `group` alone, which a version 1 checkpoint had if its table named none."""
    groups = clips["group"][:]
    assigned = seeded_split(groups, seed)
    rows = {split: [row for row, group in enumerate(groups) if assigned[group] == split] for split in SPLITS}
    return DatasetDict({split: clips.select(own, keep_in_memory=True) for split, own in rows.items() if own})


class _Letters(dict[int, int | None]):
    """A table for `str.translate` that drops spaces, punctuation and invisible characters."""

    def __missing__(self, code: int) -> int | None:
        return self.setdefault(code, None if unicodedata.category(chr(code))[0] in "ZPC" else code)


_LETTERS = _Letters(dict.fromkeys(map(ord, "`\u02bc")))  # apostrophes that Unicode counts as no punctuation


def text_key(text: str) -> bytes:
    """The same for texts that are equal up to case, spacing and punctuation."""
    letters = unicodedata.normalize("NFKC", text).casefold().translate(_LETTERS)
    return hashlib.blake2b(letters.encode(), digest_size=8).digest()


def choose_split(
    batches: Callable[[], Iterable[pa.RecordBatch]], seed: int = 0
) -> tuple[dict[str, str], str]:
    """Group to split for clips that name none, and how it was chosen: "standard" or "seeded".

    A benchmark's videos keep their standard split, whatever else is among them, so that its test videos
    are never trained on.
    """
    sizes: Counter[str] = Counter()
    named: set[str] = set()
    for batch in batches():
        groups = batch["group"].to_pylist()
        sizes.update(groups)
        named.update(g for g, clip_id in zip(groups, batch["id"].to_pylist(), strict=True) if g != clip_id)

    folds = standard_folds("mosei") | standard_folds("mosi")
    standard = {group: folds[group] for group in sizes if group in folds}
    if set(standard.values()) <= {"train"}:
        standard = {}
    unit_of = _units(batches, sizes.keys() - named - standard.keys(), sizes.total())
    units: Counter[str] = Counter()
    for group in sizes.keys() - standard.keys():
        units[unit_of.get(group, group)] += sizes[group]
    dealt = seeded_split(units, seed)
    assigned = {group: standard.get(group) or dealt[unit_of.get(group, group)] for group in sizes}
    return assigned, "standard" if standard else "seeded"


def _units(batches: Callable[[], Iterable[pa.RecordBatch]], ids: set[str], total: int) -> dict[str, str]:
    """For these clips, which have no group, what must stay in one split: those with equal texts or ids.

    A unit is named for its content, since an id may be only a row's number.
    """
    if not ids:
        return {}
    clips = []  # id, text, and what tells one recording from another
    for batch in batches():
        rows = zip(batch["id"].to_pylist(), batch["text"].to_pylist(), strict=True)
        recorded = np.add(*(batch[modality].value_lengths().to_numpy() for modality in MODALITIES))
        for row, (clip_id, text) in enumerate(rows):
            if clip_id in ids:
                clips.append((clip_id, text_key(text), _recording(batch, row) if recorded[row] else b""))

    spoken = Counter(text for _, text, recording in clips if recording)
    scripts = {text for text, count in spoken.items() if count > max(SCRIPT_SHARE * total, 2)} | {
        text_key("")
    }
    first: dict[str, bytes] = {}
    merged: dict[bytes, bytes] = {}  # one id under two texts joins them

    def root(key: bytes) -> bytes:
        while key in merged:
            key = merged[key]
        return key

    for clip_id, text, recording in clips:
        key = text + recording if text in scripts else text
        low, high = sorted([root(key), root(first.setdefault(clip_id, key))])
        if low != high:
            merged[high] = low
    return {clip_id: root(key).hex() for clip_id, key in first.items()}


def _recording(batch: pa.RecordBatch, row: int) -> bytes:
    """The clip's id, such as its file's path, or its features where the id could be a row's number."""
    clip_id = batch["id"][row].as_py()
    if not clip_id.isdigit():
        return clip_id.encode()
    values = (unpack_matrices(batch[modality].slice(row, 1))[2].tobytes() for modality in MODALITIES)
    return hashlib.blake2b(b"".join(values), digest_size=8).digest()
