"""What a study compares: the built-in studies, and a user's own from a JSON file."""

import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common_spefe import refuse_unknown

SEEDS = (0, 1, 2, 3, 4)  # five, as in the paper

# A name means the same in every study, so studies in one folder share their runs.
_VARIANTS: dict[str, dict[str, Any]] = {
    "full": {},
    "no-position": {"alpha": 0.0},
    "no-fusion": {"joint_streams": False},
    "no-stream-losses": {"fusion_loss_weight": 0.0},
    "no-audio": {"audio_dim": None},
    "no-video": {"video_dim": None},
    "text-only": {"audio_dim": None, "video_dim": None},
}


def _against_full(*names: str) -> dict[str, Any]:
    return {"variants": {name: _VARIANTS[name] for name in ("full", *names)}}


STUDIES: dict[str, dict[str, Any]] = {
    "main": _against_full(),
    "position": _against_full("no-position"),
    "fusion": _against_full("no-fusion"),
    "alpha": {
        "variants": {"no-position": _VARIANTS["no-position"]}
        | {f"alpha={tenths / 10}": {"alpha": tenths / 10} for tenths in range(1, 10)}
    },
    "text-only": _against_full("text-only"),
    "modalities": _against_full("no-audio", "no-video", "text-only"),
    "stream-losses": _against_full("no-stream-losses"),
    "ablations": {"variants": _VARIANTS},
    "hardening": {"variants": {"full": {}, "hardened": {"hardening": 0.5}}},
}


@dataclass
class Study:
    name: str
    settings: dict[str, Any]  # shared by the variants
    variants: dict[str, dict[str, Any]]
    control: str
    seeds: list[int]


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is given twice")
    return dict(pairs)


def _read(study: str | os.PathLike | Mapping[str, Any]) -> tuple[str, Any]:
    if isinstance(study, Mapping):
        return "study", study
    if isinstance(study, str) and study in STUDIES:
        return study, STUDIES[study]
    path = Path(study).expanduser()
    if not path.is_file():
        if not path.suffix and path.name == str(study):
            refuse_unknown([path.name], STUDIES, "study")
        raise FileNotFoundError(f"{path} is not a file. Give a JSON file, or one of: {', '.join(STUDIES)}.")
    try:
        return path.stem, json.loads(path.read_bytes(), object_pairs_hook=_unique_keys)
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON ({error}). Correct it.") from None


def _object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{what} must be a JSON object, not {type(value).__name__}.")
    return dict(value)


def _expand(variants: dict[str, Any], grid: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Cross the named variants with every point of the grid."""
    for key, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise ValueError(f"The grid's {key} must be a list of values, not {values!r}.")
    expanded: dict[str, dict[str, Any]] = {}
    for (name, settings), *values in itertools.product((variants or {"": {}}).items(), *grid.values()):
        settings, point = _object(settings, f"The variant {name!r}"), dict(zip(grid, values, strict=True))
        if both := settings.keys() & grid.keys():
            raise ValueError(f"{min(both)} is set by the variant {name!r} and by the grid. Keep one.")
        # Of a Hub id or a path, the last part names the variant.
        parts = [re.sub(r"[^\w.=+-]", "_", f"{key}={Path(str(value)).name}") for key, value in point.items()]
        name = ",".join(filter(None, [name, *parts]))
        if not re.fullmatch(r"[^\W_][\w.,=+-]{0,199}", name):
            raise ValueError(f"{name!r} cannot name a variant's folder. Use letters, digits and . , = + - _")
        if name.casefold() in map(str.casefold, expanded):
            raise ValueError(f"Two variants would share the folder {name}. Rename or remove one.")
        expanded[name] = settings | point
    return expanded


def load_study(study: str | os.PathLike | Mapping[str, Any], seeds: Any = None, control: Any = None) -> Study:
    """`seeds` and `control`, where given, replace the study's own."""
    name, content = _read(study)
    try:
        content = _object(content, "A study")
        refuse_unknown(content, ("settings", "variants", "grid", "control", "seeds"), "key")
        settings, named, grid = (
            _object(content.get(key, {}), key) for key in ("settings", "variants", "grid")
        )
        if not named and not grid:
            raise ValueError('There is nothing to run. Add "variants" or a "grid".')
        variants = _expand(named, grid)
        control = str(content.get("control", next(iter(variants))) if control is None else control)
        refuse_unknown([control], variants, "control")
        seeds = content.get("seeds", SEEDS) if seeds is None else seeds
        whole = isinstance(seeds, list | tuple | range) and all(
            type(s) is int and 0 <= s < 2**32 for s in seeds
        )
        if not whole or not seeds or len(set(seeds)) < len(seeds):
            raise ValueError(f"The seeds must be a list of different whole numbers from 0 up, not {seeds!r}.")
    except ValueError as error:
        raise ValueError(f"{name if isinstance(study, Mapping) else study}: {error}") from None
    return Study(name, settings, variants, control, sorted(seeds))
