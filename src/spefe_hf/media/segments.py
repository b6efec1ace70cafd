"""A recording as segments of speech, each with a row of voice and face features for each word."""

import logging
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np

from .decoding import probe
from .face_model import BLENDSHAPES
from .left_out import LeftOut
from .speaker import SpeakerReader
from .speech import SpokenWord, Word, iter_words
from .transcripts import ends_sentence, read_transcript
from .voice import VOICE_FEATURES

logger = logging.getLogger(__name__)

AUDIO_WIDTH, VIDEO_WIDTH = len(VOICE_FEATURES), len(BLENDSHAPES)
# Raise a version with any change that moves its values: checkpoints rely on it to refuse other features.
FEATURE_SET = {
    "audio": {"extractor": "spefe-voice", "version": "1", "alignment": "word", "normalization": "none"},
    "video": {"extractor": "spefe-blendshapes", "version": "1", "alignment": "word", "normalization": "none"},
}

PAUSE_SECONDS = 0.7
MAX_WORDS = 50  # well inside a model's 128 tokens


@dataclass(frozen=True, eq=False)
class Segment:
    """A sentence, or the speech between two pauses. Times are seconds from the start of the recording."""

    words: tuple[Word, ...]
    audio: np.ndarray | None  # (words, AUDIO_WIDTH) float32; None without an audio track
    video: np.ndarray | None  # (words, VIDEO_WIDTH) float32, NaN where no face shows; None without video

    @property
    def start(self) -> float:
        return self.words[0].start

    @property
    def end(self) -> float:
        return self.words[-1].end

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


def iter_segments(
    path: str | PathLike[str],
    transcript: str | Path | None = None,
    features: bool | Collection[str] = True,
    *,
    on_left_out: Callable[[LeftOut], object] | None = None,
) -> Generator[Segment, None, None]:
    """Cut a video or audio file at pauses and sentence ends, in memory that does not grow with its length.

    `transcript` is a string of words or the Path of a .txt, .srt or .vtt file; without one, Whisper writes
    the words. `features=False` skips voice and face, and `features=["audio"]` the face. Silence yields
    nothing. Bad input raises ValueError or OSError during iteration, and in a long recording that may be
    after some segments.

    `on_left_out` is called with each stretch or track that gives no segment, such as music or speech in
    another language. Without it, each is logged as a warning.

    >>> for segment in iter_segments("review.mp4"):
    ...     print(segment.start, segment.text, segment.audio.shape, segment.video.shape)
    """
    wanted = set(FEATURE_SET if features is True else features or ())
    recording = probe(Path(path))
    cues = read_transcript(transcript) if transcript and str(transcript).strip() else None
    report = on_left_out or (lambda part: logger.warning("%s: %s", path, part))

    def words_alone() -> Iterator[SpokenWord]:
        for found in iter_words(recording, cues, "audio" in wanted):
            if isinstance(found, LeftOut):
                report(found)
            else:
                yield found

    with ExitStack() as stack:
        speaker = None
        if "video" in wanted and recording.has_video:
            speaker = stack.enter_context(closing(SpeakerReader(recording.path)))
        for run in split_words(words_alone()):
            words = tuple(word for word, _ in run)
            voice = [row for _, row in run if row is not None]
            video = speaker.read(np.array([(word.start, word.end) for word in words])) if speaker else None
            yield Segment(words, np.stack(voice) if voice else None, video)


def join_segments(segments: Sequence[Segment]) -> Segment:
    """One recording's segments as a single clip."""
    audio, video = (
        None if getattr(segments[0], name) is None else np.concatenate([getattr(s, name) for s in segments])
        for name in ("audio", "video")
    )
    return Segment(tuple(word for segment in segments for word in segment.words), audio, video)


def split_words(words: Iterable[SpokenWord]) -> Iterator[list[SpokenWord]]:
    """Runs that end with a sentence or a pause, or past MAX_WORDS at their longest late gap."""
    run: list[SpokenWord] = []
    for spoken in words:
        word, last = spoken[0], run[-1][0] if run else None
        closed = last and (ends_sentence(last.text) or word.start - last.end >= PAUSE_SECONDS)
        if closed and any(map(str.isalnum, word.text)):  # punctuation stays with the words before it
            yield run
            run = []
        run.append(spoken)
        if len(run) > MAX_WORDS:
            gaps = [later.start - earlier.end for (earlier, _), (later, _) in pairwise(run)]
            cut = 1 + max(range(MAX_WORDS // 3, MAX_WORDS), key=gaps.__getitem__)
            yield run[:cut]
            run = run[cut:]
    if run:
        yield run
