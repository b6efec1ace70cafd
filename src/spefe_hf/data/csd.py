"""A folder of the CMU Multimodal SDK's computational sequences (`.csd`), read with h5py."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
from datasets.utils import tqdm

from ..alignment import MIN_OVERLAP, average_over_intervals, overlapping_pairs
from .schema import MODALITIES, Batches, Clip, Source, as_text, batch_clips, check_shape, label_fields
from .splits import benchmark_of, standard_folds, video_of

PAUSE = "sp"

# Patterns in a sequence's names, its role and its extractor. Of several files, the earlier wins.
_NAMED_ROLES = [
    ("phone|glove|vector|bert", None, None),
    ("label", "label", None),
    ("covarep", "audio", "COVAREP"),
    ("opensmile", "audio", "openSMILE"),
    ("facet.?4.?1", "video", "FACET"),
    ("facet", "video", "FACET"),
    ("openface", "video", "OpenFace"),
]
_ROLES_BY_WIDTH = {1: "label", 7: "label", 74: "audio", 47: "video", 35: "video"}


class Sequence:
    """One file: timed rows for each video, or for each segment if the SDK has aligned it."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path = path
        with self._reading():
            file = stack.enter_context(h5py.File(path, "r", locking=False))
            root = next(iter(file), "")
            if not root or not isinstance(file[root], h5py.Group) or "data" not in file[root]:
                raise ValueError(
                    f"{path} is an HDF5 file, but not a .csd sequence: it has no /<name>/data group. "
                    "For MultiBench, give its pickle and MMSA's label.csv."
                )
            self._data = file[root]["data"]
            self.keys = dict.fromkeys(self._data)
            if not self.keys:
                raise ValueError(f"{path} holds no videos. Download it again.")
            first = self._data[next(iter(self.keys))]["features"]
            self.is_text, width = first.dtype.kind in "SO", first.shape[-1]
            check_shape((1, width), str(path))

        names = f"{root} {path.stem}".lower()
        ranked = [rank for rank, (pattern, *_) in enumerate(_NAMED_ROLES) if re.search(pattern, names)]
        self.rank = ranked[0] if ranked else len(_NAMED_ROLES)
        by_structure = "text" if self.is_text else _ROLES_BY_WIDTH.get(width), None
        self.role, self.extractor = _NAMED_ROLES[self.rank][1:] if ranked else by_structure

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError) as error:
            raise ValueError(
                f"{self.path} is cut short, damaged or lacks a field ({error}). Download it again."
            ) from None

    def read(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """Rows (T, d) and their intervals (T, 2); T is 0 for a video that the file lacks."""
        if key not in self.keys:
            return np.empty((0, 1)), np.empty((0, 2))
        with self._reading():
            entry = self._data[key]
            rows, intervals = entry["features"][()], entry["intervals"][()]
        if not intervals.size:
            return np.empty((0, 1)), np.empty((0, 2))
        if intervals.shape != (len(rows), 2):
            raise ValueError(
                f"{self.path}: video {key!r} has {len(rows):,} rows but {intervals.shape} intervals. "
                "Download the file again."
            )
        return rows.reshape(len(rows), -1), intervals

    def words(self, key: str, late: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Words (W,) and intervals (W, 2) without pauses. If `late`, interval i belongs to word i + 1."""
        rows, intervals = self.read(key)
        words = np.array([as_text(word).strip() for word in rows[:, 0]], dtype=str)
        if late:
            words, intervals = words[1:], intervals[:-1]
        spoken = (words != PAUSE) & (words != "")
        return words[spoken], intervals[spoken]


def read_csd(paths: list[Path], source: Source) -> Batches:
    source.format = "csd"
    with ExitStack() as stack:
        chosen = _choose([Sequence(path, stack) for path in paths], source)
        for modality in MODALITIES:
            if modality in chosen and (extractor := chosen[modality].extractor):
                source.feature_set[modality] |= {"extractor": extractor, "normalization": "none"}
        source.describe_features(alignment="word")
        late = "text" in chosen and _words_are_late(chosen["text"])
        if late:
            what = f"videos corrected because {chosen['text'].path.name} has its words shifted by one"
            source.note(what, len(chosen["text"].keys))

        labels = chosen["label"]
        for sequence in chosen.values():
            if labels.keys.keys().isdisjoint(sequence.keys):
                raise ValueError(
                    f"{sequence.path} and {labels.path.name} have no video in common. Keep one dataset's "
                    "files in the folder, either all as downloaded or all aligned by the SDK."
                )
        benchmark = benchmark_of(map(video_of, labels.keys))
        by_split: dict[str | None, list[str]] = {}
        for key in labels.keys:
            split = standard_folds(benchmark).get(video_of(key)) if benchmark else None
            if benchmark and not split:
                source.note(
                    "clips dropped because their video is in no standard fold", len(labels.read(key)[0])
                )
            else:
                by_split.setdefault(split, []).append(key)

        for split, keys in by_split.items():
            videos = tqdm(keys, f"Aligning {split or 'videos'}", delay=2, leave=False)
            clips = (clip for key in videos for clip in _clips(key, chosen, late, source))
            yield from batch_clips(split, clips, source.where)


def _choose(sequences: list[Sequence], source: Source) -> dict[str, Sequence]:
    """The sequence for each role: the one that the caller names, or else the paper's."""
    chosen = {}
    for role in ("label", "text", *MODALITIES):
        if role in source.columns:
            fits = [s for s in sequences if source.columns[role] in (s.path.name, s.path.stem)]
            if source.columns[role] and (not fits or fits[0].is_text != (role == "text")):
                raise ValueError(
                    f"{source.where} has no file {source.columns[role]!r} that could hold the {role}. "
                    f"Name one of {', '.join(s.path.name for s in sequences)}."
                )
        else:
            fits = sorted((s for s in sequences if s.role == role), key=lambda s: s.rank)
            if len(fits) > 1 and fits[0].rank == fits[1].rank:
                raise ValueError(
                    f"{source.where}: {fits[0].path.name} and {fits[1].path.name} both fit the {role}. "
                    f"Name one with the columns option ({role}=FILE)."
                )
        if fits:
            chosen[role] = fits[0]

    # The labels alone can be looked at, but features cannot be aligned without words.
    for role, name in (("label", "Labels"), ("text", "TimestampedWords")):
        if role not in chosen and (role == "label" or len(chosen) > 1):
            raise ValueError(
                f"{source.where} has no {name} sequence, which gives a clip its {role}. Put the labels, "
                "words, audio and video .csd files in one folder, and give that folder."
            )
    if unused := [s.path.name for s in sequences if s not in chosen.values()]:
        source.note(f".csd files not used ({', '.join(unused)})", len(unused))
    return chosen


def _words_are_late(words: Sequence) -> bool:
    """Whether interval i belongs to word i + 1, as in the MOSI file that the paper's code asks for.

    Long words take long to say. In that file, letters and duration correlate at 0.00 as stored and at 0.54
    when shifted. Judging by content also finds a copy that was renamed or saved again.
    """
    keys = list(islice(words.keys, 30))
    correlations = []
    for late in (False, True):
        spoken, intervals = map(np.concatenate, zip(*(words.words(key, late) for key in keys), strict=True))
        letters = np.strings.str_len(spoken)
        durations = np.log(np.maximum(intervals[:, 1] - intervals[:, 0], 0.01))
        if len(spoken) < 100 or not np.ptp(letters) or np.ptp(durations) < 0.01:
            return False
        correlations.append(np.corrcoef(letters, durations)[0, 1])
    return bool(correlations[1] > max(correlations[0], 0) + 0.3)


def _clips(key: str, chosen: dict[str, Sequence], late: bool, source: Source) -> Iterator[Clip]:
    labels, segments = chosen["label"].read(key)
    words, intervals = (
        chosen["text"].words(key, late) if "text" in chosen else (np.array([]), np.empty((0, 2)))
    )
    segment_of, word_of = overlapping_pairs(intervals, segments)
    source.note("words dropped because they have no duration", (np.diff(intervals) <= MIN_OVERLAP).sum())

    features = {}
    for modality in chosen.keys() & MODALITIES:
        frames, frame_intervals = chosen[modality].read(key)
        unusable = frames.size - np.count_nonzero(np.isfinite(frames))
        source.note(f"NaN or infinite {modality} values left out of the words' means", unusable)
        features[modality] = average_over_intervals(frames, frame_intervals, intervals[word_of])

    video = video_of(key)
    for number, label in enumerate(labels):
        own = segment_of == number
        clip_id = key if key != video and len(labels) == 1 else f"{key}[{number}]"
        clip = {"id": clip_id, "group": video, "text": " ".join(words[word_of[own]])} | dict.fromkeys(
            MODALITIES
        )
        for modality, rows in features.items():
            if np.isnan(rows[own]).all():
                source.note(f"clips kept without {modality}")
            else:
                clip[modality] = rows[own]
        yield clip | label_fields(label, f"{chosen['label'].path}: clip {clip_id!r}")
