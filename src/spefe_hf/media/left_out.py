"""What a recording holds that was not scored."""

from typing import Any, Literal, NamedTuple

Reason = Literal["not_english", "unclear_speech", "not_speech", "not_in_transcript", "other_track", "no_face"]

_CAUSES = {
    "not_english": "the speech is {language}, and only English is scored",
    "unclear_speech": "it is not clear English speech",
    "not_speech": "it is music or noise, not speech",
    "not_in_transcript": "the transcript does not have this speech",
    "other_track": "only one audio track is read",
    "no_face": "no face was found",
}


class LeftOut(NamedTuple):
    """A stretch or a track that was not scored, in seconds from the start. `str` gives it as a sentence."""

    start: float
    end: float
    reason: Reason
    language: str | None = None  # its English name, for "not_english"
    track: int | None = None  # the file's first audio track is 1; given where it has several

    def __str__(self) -> str:
        what = (
            f"Audio track {self.track}"
            if self.track
            else "The video"
            if self.reason == "no_face"
            else "Sound"
        )
        cause = _CAUSES[self.reason].format(language=self.language)
        return f"{what} from {self.start:.1f} to {self.end:.1f} s is left out: {cause}."

    def as_dict(self) -> dict[str, Any]:
        times = {"start": round(self.start, 3), "end": round(self.end, 3)}
        return {key: value for key, value in self._asdict().items() if value is not None} | times
