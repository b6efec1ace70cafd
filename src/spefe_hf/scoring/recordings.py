"""A recording's sentiment, overall and segment by segment: what the pipeline does with a media file."""

import heapq
import logging
from collections.abc import Iterator
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..media.left_out import LeftOut
from ..media.segments import FEATURE_SET, Segment, iter_segments, join_segments
from ..pipeline_spefe import SpefePipeline
from ..processing_spefe import MAX_CHARACTERS, MAX_TOKENS

logger = logging.getLogger(__name__)

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples, modulo 1, fall evenly however many are taken


def score_media(
    pipe: SpefePipeline,
    path: str | PathLike[str],
    transcript: str | Path | None = None,
    *,
    batch_size: int | None = None,
    explain: bool = False,
) -> dict[str, Any]:
    """`score`, `label`, the `modalities` that were used, a `timeline` of segments, and what was `left_out`.

    The recording is scored as one clip, as its words would be as text, and as `extract_dataset` stores it
    for training. Past a clip's limit, about two hours of speech, that clip holds segments from all through
    the recording. Without English speech, `score` and `label` are None and the timeline is empty.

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
    left_out: list[dict[str, Any]] = []
    whole = _WholeClip(pipe)

    def note(part: LeftOut) -> None:
        logger.warning("%s: %s", path, part)
        left_out.append(part.as_dict())

    def clips(segments: Iterator[Segment]) -> Iterator[dict[str, Any]]:
        for index, segment in enumerate(segments):
            timeline.append({"start": segment.start, "end": segment.end, "text": segment.text})
            whole.add(index, segment)
            yield _as_clip(segment)

    with closing(
        iter_segments(path, transcript, pipe.usable_modalities(FEATURE_SET), on_left_out=note)
    ) as segments:
        for index, result in enumerate(pipe.stream(clips(segments), batch_size, explain=explain)):
            timeline[index] |= result

    if timeline:
        overall = pipe(_as_clip(whole.join()), explain=False)
    else:
        overall = pipe.postprocess(None) | {"modalities": []}
    return overall | {"timeline": timeline, "left_out": left_out}


class _WholeClip:
    """As many segments as one clip may hold. Past that, segments are dropped evenly from all through it."""

    def __init__(self, pipe: SpefePipeline) -> None:
        self._tokenize = pipe.processor.tokenize
        self._marks = len(self._tokenize(["a"])[0])  # with [CLS] and [SEP], which the clip has only once
        self._room = np.array([MAX_TOKENS - self._marks, MAX_CHARACTERS])
        self._heap: list[tuple[float, int, np.ndarray, Segment]] = []

    def add(self, index: int, segment: Segment) -> None:
        # After a word, as it will be in the clip: byte-level tokenizers split a text's first word otherwise.
        size = np.array([len(self._tokenize([f"a {segment.text}"])[0]) - self._marks, len(segment.text) + 1])
        heapq.heappush(self._heap, (-(index * _GOLDEN_RATIO % 1), index, size, segment))
        self._room -= size
        while self._room.min() < 0 and len(self._heap) > 1:
            self._room += heapq.heappop(self._heap)[2]

    def join(self) -> Segment:
        return join_segments([entry[3] for entry in sorted(self._heap, key=lambda entry: entry[1])])


def _as_clip(segment: Segment) -> dict[str, Any]:
    return {"text": segment.text, "audio": segment.audio, "video": segment.video}
