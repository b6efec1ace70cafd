"""Which of a table's headers stands for which of our columns."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from .schema import EMOTIONS
from .table_files import Cells

# Our name for a column, and the headers taken for it, best first, without case, spaces or punctuation.
HEADERS = {
    "id": ("id", "uid", "segmentid", "sampleid"),
    "video_id": ("videoid",),
    "clip_id": ("clipid",),
    "group": ("group", "groupid", "speaker", "speakerid"),
    "text": ("text", "rawtext", "transcript", "transcription", "sentence", "utterance"),
    "label": ("label", "labels", "regressionlabels", "sentiment", "sentimentscore", "score"),
    "split": ("split", "mode", "partition"),
    "audio": ("audio", "audiofeatures", "audiopath", "acoustic", "opensmile"),
    "video": ("video", "videofeatures", "videopath", "vision", "visual", "openface"),
    "path": ("path",),
    "emotions": ("emotions",),
    **{emotion: (emotion,) for emotion in EMOTIONS},
}
# MELD's few speakers are in every split, and the lines that depend on one another are a dialogue's.
_MELD = {"srno", "dialogueid", "utteranceid"}
_MELD_COLUMNS = {"video_id": "Dialogue_ID", "clip_id": "Utterance_ID", "group": ""}


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "", header).casefold()


def match_headers(header: Sequence[str], columns: Mapping[str, str]) -> dict[str, list[str]]:
    """Our names to the headers that fit them. What the caller named is taken for nothing else."""
    by_plain: dict[str, list[str]] = {}
    for name in header:
        by_plain.setdefault(_plain(name), []).append(name)
    found = {
        ours: [name for name in header if name == theirs] or by_plain.get(_plain(theirs), [])
        for ours, theirs in columns.items()
        if theirs
    }
    taken = {name for names in found.values() for name in names}
    for ours, aliases in HEADERS.items():
        if ours not in columns:
            fits = (by_plain[alias] for alias in aliases if alias in by_plain)
            found[ours] = next((names for names in fits if taken.isdisjoint(names)), [])
    return {ours: names for ours, names in found.items() if names}


def label_headers(cells: Cells, columns: Mapping[str, str]) -> dict[str, str]:
    """Each target's name to its header, where the caller lists several or a converted dataset stores them."""
    if "label" not in columns:
        stored = [target["name"] for target in stored_targets(cells) if target["name"] in cells.header]
        return {name: name for name in stored if name not in HEADERS}
    if "," not in columns["label"] or match_headers(cells.header, {"label": columns["label"]}).get("label"):
        return {}
    first, *others = (header.strip() for header in columns["label"].split(","))
    names = [header.lower() for header in others]
    if clash := [
        name for name in names if name in HEADERS.keys() - EMOTIONS or names.count(name) > 1 or not name
    ]:
        raise ValueError(
            f"{cells.where}: a further target cannot be called {clash[0]!r}. List it first, or rename it."
        )
    return {"label": first} | dict(zip(names, others, strict=True))


def stored_targets(cells: Cells) -> list[dict[str, Any]]:
    return cells.description.get("targets", []) if "feature_set" in cells.description else []


def find_columns(cells: Cells, named: Mapping[str, str], require_labels: bool) -> dict[str, str]:
    """Our names, and those of further targets, to their headers; or an error that says what to name."""
    if unknown := [name for name in named if name not in HEADERS]:
        raise ValueError(f"{unknown[0]!r} is not a column that can be named. Use {', '.join(HEADERS)}.")
    columns = {**(_MELD_COLUMNS if is_meld(cells) else {}), **named, **label_headers(cells, named)}
    found = match_headers(cells.header, columns)
    required = [ours for ours, theirs in columns.items() if theirs]
    required += ["text"] * ("path" not in found) + ["label"] * require_labels
    for ours in required:
        if ours not in found:
            listed = ", ".join(repr(name[:40]) for name in cells.header[:20])
            flag = f"--column {ours if ours in HEADERS else 'label'}=HEADER"
            raise ValueError(
                f"{cells.where} has no {columns.get(ours) or ours!r} column; its columns are {listed}. "
                f"Add it, or name the right one with {flag} (columns in Python)."
            )
    for ours, names in found.items():
        if len(names) > 1:
            raise ValueError(f"{cells.where} has {len(names)} columns for the {ours}: {names}. Keep one.")
    return {ours: names[0] for ours, names in found.items()}


def is_meld(cells: Cells) -> bool:
    return set(map(_plain, cells.header)) >= _MELD


def says_label(header: str) -> bool:
    return _plain(header) in ("label", "labels")
