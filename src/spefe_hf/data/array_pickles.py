"""The pickles that hold one padded array for each field: MMSA's, and MulT's and MultiBench's."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .schema import Clip, Source, as_text, check_shape, label_fields
from .splits import CLIP_ID, video_of
from .tables import open_table
from .word_pieces import first_pieces

_FIELDS = {"audio": "audio", "video": "vision"}
LABEL_FILES = ("label.csv", "label.xlsx", "MOSI-label.csv", "MOSEI-label.csv")


def _fields(part: dict[str, Any], names: list[str], where: str) -> list[Any]:
    """These fields, which must be there and have one entry for each clip."""
    if missing := [name for name in names if name not in part]:
        raise ValueError(
            f"{where} lacks the field {missing[0]!r}; it has {', '.join(map(str, part))}. "
            "Get the complete file from its publisher, or add the field."
        )
    if len({len(part[name]) for name in names}) > 1:
        counts = ", ".join(f"{len(part[name]):,} of {name}" for name in names)
        raise ValueError(f"{where} has {counts}. Each field needs one entry for each clip: build it again.")
    for name in _FIELDS.values():
        if name in names and len(part[name]):
            check_shape(np.shape(part[name][0]), f"{where}: a clip's {name}")
    return [part[name] for name in names]


def _leading_zeros(rows: np.ndarray) -> int:
    return int(np.append(np.any(rows, axis=1), True).argmax())


def read_mmsa(part: dict[str, Any], where: str, source: Source) -> Iterator[Clip]:
    labelled = source.require_labels or "regression_labels" in part
    names = ["id", "raw_text", *_FIELDS.values(), *["regression_labels"] * labelled]
    ids, texts, *_ = _fields(part, names, where)
    if not len(ids):
        return
    aligned = _is_aligned(part, where)
    source.format = "mmsa-aligned" if aligned else "mmsa-unaligned"
    source.describe_features(alignment="word" if aligned else "frame", normalization="none")

    if aligned:
        features = _word_rows(part, source)
    else:
        frames = [_frames(part, field, where) for field in _FIELDS.values()]
        features = (dict(zip(_FIELDS, pair, strict=True)) for pair in zip(*frames, strict=True))
    for index, rows in enumerate(features):
        clip_id = as_text(ids[index])
        clip = {"id": clip_id, "group": video_of(clip_id), "text": as_text(texts[index]).strip(), **rows}
        if labelled:
            clip |= label_fields(part["regression_labels"][index], f"{where}: clip {clip_id!r}")
        yield clip


def _is_aligned(part: dict[str, Any], where: str) -> bool:
    """Whether a row is a BERT position. MMSA-FET's files have lengths even then: the numbers of tokens."""
    lengths = [part[name] for name in ("audio_lengths", "vision_lengths") if name in part]
    steps = {len(part[field][0]) for field in _FIELDS.values()}
    if (lengths and "text_bert" not in part) or len(steps) > 1:
        return False
    _, tokens = _fields(part, ["id", "text_bert"], where)
    if np.ndim(tokens) != 3 or np.shape(tokens)[1] < 2:
        raise ValueError(
            f"{where}: text_bert has shape {np.shape(tokens)}, not (clips, 3, steps). Build it again."
        )
    counts = np.asarray(tokens)[:, 1].sum(axis=1)
    return steps == {np.shape(tokens)[2]} and all(np.array_equal(given, counts) for given in lengths)


def _word_rows(part: dict[str, Any], source: Source) -> Iterator[dict[str, np.ndarray]]:
    for index, tokens in enumerate(np.asarray(part["text_bert"])):
        words = as_text(part["raw_text"][index]).split()
        positions = np.flatnonzero(tokens[1])[1:-1]  # without [CLS] and [SEP]
        pieces = first_pieces(words, tokens[0, positions].astype(np.int64), truncated=bool(tokens[1].all()))
        if pieces is None:
            source.note("clips left with a row for each token, because the tokens do not fit the text")
            pieces = np.arange(len(positions))
        missing = pieces < 0
        source.note("words without features in the file, kept as missing steps", missing.sum())
        taken = np.append(positions, 0)[pieces]
        rows = {modality: np.asarray(part[field][index])[taken] for modality, field in _FIELDS.items()}
        if missing.any():
            rows = {modality: np.where(missing[:, None], np.nan, kept) for modality, kept in rows.items()}
        yield rows


def _frames(part: dict[str, Any], field: str, where: str) -> Iterator[np.ndarray]:
    """Each clip's frames by its stated length, since real files have zero frames and padding that is not."""
    padded, lengths = _fields(part, [field, f"{field}_lengths"], where)
    lengths = np.ravel(lengths).astype(np.int64)
    if lengths.min() < 0:
        raise ValueError(f"{where} has a negative length in {field}_lengths. Build the file again.")
    # MMSA-FET can put the padding first.
    short = [(padded[i], n) for i, n in enumerate(lengths[:200]) if 0 < n < len(padded[i])]
    at_front = not any(np.any(rows[:-n]) for rows, n in short) and any(np.any(rows[n:]) for rows, n in short)
    for rows, length in zip(padded, lengths, strict=True):
        yield rows[max(len(rows) - length, 0) :] if at_front else rows[:length]


def read_mult(part: dict[str, Any], folder: Path, where: str, source: Source) -> Iterator[Clip]:
    source.format = "mult"
    if "id" not in part:
        raise ValueError(
            f"{where} holds word vectors in place of words, and no ids by which to find the words elsewhere. "
            "Use a file that has words, such as MMSA's."
        )
    ids, labels, vectors, audio, vision = _fields(part, ["id", "labels", "text", "audio", "vision"], where)
    if not len(ids):
        return
    ids = [as_text(np.ravel(clip_id)[0]) for clip_id in ids]
    scores = [label_fields(label, f"{where}: clip {i!r}") for i, label in zip(ids, labels, strict=True)]
    transcripts = _join(ids, [score["label"] for score in scores], folder, where, source)
    aligned = len(vectors[0]) == len(audio[0]) == len(vision[0])
    source.describe_features(alignment="word" if aligned else "frame", normalization="none")

    for index, row in enumerate(transcripts):
        if row is None:
            source.note("clips dropped because the label CSV has no row with their id and label")
            continue
        # Padding is at the front. A real word can have zero features, so aligned rows start together.
        starts = [_leading_zeros(rows[index]) for rows in (audio, vision, *[vectors] * aligned)]
        if aligned:
            starts = [min(starts)] * 2
        yield {
            "id": ids[index],
            "group": row["group"],
            "text": row["text"],
            "audio": audio[index][starts[0] :],
            "video": vision[index][starts[1] :],
            **scores[index],
        }


def _join(
    ids: list[str], labels: list[float], folder: Path, where: str, source: Source
) -> list[dict[str, Any] | None]:
    """Each clip's row of the label CSV. The labels, which both files have, confirm every match."""
    beside = [folder / name for name in LABEL_FILES if (folder / name).is_file()]
    paths = [source.transcripts] if source.transcripts else beside
    if not paths:
        raise ValueError(
            f"{where} is a MulT or MultiBench file, which holds word vectors in place of words. Put MMSA's "
            "label.csv beside it, or name that file with the transcripts option."
        )
    rows: dict[tuple[str, float], dict[str, Any]] = {}
    for path in paths:
        source.depends_on(path)
        table = open_table(path, source.columns)
        rows |= {_clip_key(row["id"]): row for row in table.rows()}
        source.notes |= table.notes  # once, although each split reads the file

    def matched(offset: int) -> list[dict[str, Any] | None]:
        found = [rows.get((video, number + offset)) for video, number in map(_clip_key, ids)]
        return [
            row if row and isinstance(row["label"], float) and abs(row["label"] - label) < 0.01 else None
            for row, label in zip(found, labels, strict=True)
        ]

    # The SDK counts a video's clips from 0, and the label files from 0 or from 1.
    best = min(matched(0), matched(1), key=lambda found: found.count(None))
    if best.count(None) > 0.1 * len(ids):
        raise ValueError(
            f"{where}: {best.count(None):,} of {len(ids):,} clips, such as {ids[best.index(None)]!r}, have "
            f"no row with their video, clip number and label in {', '.join(map(str, paths))}. If the ids "
            "lack a clip number, as in MulT's MOSEI, use MMSA's file; otherwise give the right label.csv."
        )
    return best


def _clip_key(clip_id: str) -> tuple[str, float]:
    """(video, clip number), the number being NaN, which equals nothing, where the id has none."""
    match = re.match(CLIP_ID, clip_id) or re.fullmatch(r"(.+)_(\d+)", clip_id)
    return (match[1], int(match[match.lastindex or 2])) if match else (clip_id, float("nan"))
