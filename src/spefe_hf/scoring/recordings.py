"""A recording's sentiment, overall and segment by segment: what the pipeline does with a media file."""

import logging
from collections.abc import Iterator
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..media.left_out import LeftOut
from ..media.segments import FEATURE_SET, Segment, iter_segments, join_segments
from ..pipeline_spefe import SpefePipeline, result_scores

logger = logging.getLogger(__name__)

MAX_CLIP_WORDS = 128  # up to here a recording is one clip, of a length that models are trained on


def usable_modalities(pipe: SpefePipeline) -> list[str]:
    """Those that the model learnt from this very extractor and version. Equal widths prove nothing."""
    trained = pipe.processor.feature_set
    return [name for name in pipe.model.config.modalities if trained.get(name) == FEATURE_SET[name]]


def score_media(
    pipe: SpefePipeline,
    path: str | PathLike[str],
    transcript: str | Path | None = None,
    *,
    batch_size: int | None = None,
    explain: bool = False,
) -> dict[str, Any]:
    """`score`, `label`, the `modalities` that were used, and a `timeline` with a result for each segment.

    A recording of up to MAX_CLIP_WORDS words is scored as one clip, as `extract_dataset` stores it for
    training. A longer one gets the mean of its segments' scores, weighted by their words. Without speech,
    `score` and `label` are None and the timeline is empty.

    >>> pipe(Path("review.mp4"))["timeline"][0]["text"]
    'I loved it.'
    """
    if not isinstance(path, str | PathLike):
        raise ValueError(f"A clip's media must be the path of a file, not {type(path).__name__}.")
    if not isinstance(transcript, str | Path | None):
        raise ValueError(
            f"The text for {path} must be its words or a transcript's Path, not {type(transcript).__name__}."
        )
    timeline: list[dict[str, Any]] = []
    opening: list[Segment] = []  # the only features that outlive their batch
    words: list[int] = []
    left_out: list[dict[str, Any]] = []

    def note(part: LeftOut) -> None:
        logger.warning("%s: %s", path, part)
        left_out.append(part.as_dict())

    def clips(segments: Iterator[Segment]) -> Iterator[dict[str, Any]]:
        room = MAX_CLIP_WORDS
        for segment in segments:
            timeline.append({"start": segment.start, "end": segment.end, "text": segment.text})
            words.append(len(segment.words))
            if (room := room - words[-1]) >= 0:
                opening.append(segment)
            yield _as_clip(segment)

    with closing(iter_segments(path, transcript, usable_modalities(pipe), on_left_out=note)) as segments:
        for index, result in enumerate(pipe.stream(clips(segments), batch_size, explain=explain)):
            timeline[index] |= result

    if not timeline:
        overall = dict.fromkeys(pipe.postprocess(np.zeros(pipe.model.config.num_labels)))
    elif 1 < len(timeline) == len(opening):
        overall = pipe(_as_clip(join_segments(opening)), explain=False)
    else:
        overall = pipe.postprocess(np.average([result_scores(entry) for entry in timeline], 0, words))
    used = {name for entry in timeline for name in entry["modalities"]}
    modalities = [name for name in ("text", *FEATURE_SET) if name in used]
    return overall | {"modalities": modalities, "timeline": timeline, "left_out": left_out}


def _as_clip(segment: Segment) -> dict[str, Any]:
    return {"text": segment.text, "audio": segment.audio, "video": segment.video}
