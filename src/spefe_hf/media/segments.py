"""A recording as segments of speech, each with a row of voice and face features for each word."""

import logging
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from .decoding import probe
from .face_model import BLENDSHAPES
from .left_out import LeftOut
from .speaker import SpeakerReader
from .speech import Word, iter_words
from .thoughts import split_words
from .transcripts import read_transcript
from .voice import VOICE_FEATURES

logger = logging.getLogger(__name__)

AUDIO_WIDTH, VIDEO_WIDTH = len(VOICE_FEATURES), len(BLENDSHAPES)
# Raise a version with any change that moves its values: checkpoints rely on it to refuse other features.
FEATURE_SET = {
    "audio": {"extractor": "spefe-voice", "version": "1", "alignment": "word", "normalization": "none"},
    "video": {"extractor": "spefe-blendshapes", "version": "1", "alignment": "word", "normalization": "none"},
}


@dataclass(frozen=True, eq=False)
class Segment:
    """A whole thought, as a rule one sentence. Times are seconds from the start of the recording."""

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
    """Cut a video or audio file into whole thoughts, holding about a minute of its sound at a time.

    `transcript` is a string of words or the Path of a .txt, .srt or .vtt file; without one, Whisper writes
    the words. `features=False` skips voice and face, and `features=["audio"]` the face. Silence yields
    nothing. Bad input raises ValueError or OSError during iteration, and in a long recording that may be
    after some segments.

    `on_left_out` is called with each stretch or track that gives no segment, such as music or speech in
    another language, by the end of the iteration. Without it, each is logged as a warning.

    >>> for segment in iter_segments("review.mp4"):
    ...     print(segment.start, segment.text, segment.audio.shape, segment.video.shape)
    """
    wanted = set(FEATURE_SET if features is True else features or ())
    recording = probe(Path(path))
    cues = read_transcript(transcript) if transcript and str(transcript).strip() else None
    report = on_left_out or (lambda part: logger.warning("%s: %s", path, part))

    with ExitStack() as stack:
        speaker, any_face = None, False
        spoken: list[float] = []  # from the first word to the latest
        if "video" in wanted and recording.has_video:
            speaker = stack.enter_context(closing(SpeakerReader(recording.path)))
        for run in split_words(iter_words(recording, cues, "audio" in wanted, report)):
            words = tuple(word for word, _ in run)
            voice = [row for _, row in run if row is not None]
            video = speaker.read(np.array([(word.start, word.end) for word in words])) if speaker else None
            spoken = [spoken[0] if spoken else words[0].start, words[-1].end]
            any_face = any_face or (video is not None and not np.isnan(video).all())
            yield Segment(words, np.stack(voice) if voice else None, video)
        if speaker and spoken and not any_face:
            report(LeftOut(spoken[0], spoken[1], "no_face"))


def join_segments(segments: Sequence[Segment]) -> Segment:
    """One recording's segments as a single clip."""
    audio, video = (
        None if getattr(segments[0], name) is None else np.concatenate([getattr(s, name) for s in segments])
        for name in ("audio", "video")
    )
    return Segment(tuple(word for segment in segments for word in segment.words), audio, video)
