"""A video or audio file as words, with voice and face features for each. Needs the `media` extra."""

from typing import Any

from .face_model import BLENDSHAPES
from .left_out import LeftOut
from .segments import AUDIO_WIDTH, FEATURE_SET, VIDEO_WIDTH, Segment, iter_segments
from .speech import Word
from .voice import VOICE_FEATURES

__all__ = [
    "AUDIO_WIDTH",
    "BLENDSHAPES",
    "FEATURE_SET",
    "VIDEO_WIDTH",
    "VOICE_FEATURES",
    "LeftOut",
    "Segment",
    "Word",
    "iter_segments",
]


def __getattr__(name: str) -> Any:
    if name != "extract_dataset":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ..data.extraction import extract_dataset  # on first use, since it builds on this package

    return extract_dataset
