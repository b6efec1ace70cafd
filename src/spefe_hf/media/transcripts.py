"""A user's transcript (a string, or a .txt, .srt or .vtt file) as words, and where its sentences end."""

import re
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from ..text_encoding import encoding_of
from .captions import is_name, spoken_lines
from .spelling import spell

TRANSCRIPT_SUFFIXES = (".txt", ".srt", ".vtt")
MAX_TRANSCRIPT_BYTES = 10_000_000
FLASH_SECONDS = 0.1  # a cue this brief only holds the screen between two others
ROLLING_GAP = 0.5  # after this many seconds of empty screen, a line that comes again is said again
MAX_CUE_LINES = 4  # that rolling captions keep on the screen

_TIME = r"(?:\d+:)?\d+:\d+(?:[.,]\d+)?"
# SRT's and WebVTT's line of times, the same in brackets as Whisper prints it, and YouTube's SBV.
_CUE_TIMES = re.compile(
    rf"^[ \t]*\[?({_TIME})(?:[ \t]*-->[ \t]*|(?<=\.\d{{3}}),)({_TIME})(?:\]|.*$)", re.MULTILINE
)
_VTT_BLOCK = re.compile(r"\n[ \t]*\n(?:NOTE|STYLE|REGION)\s.*?(?=\n[ \t]*\n|\Z)", re.DOTALL)
_CONTROL_CODES = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\ufeff]")  # Whisper's tools print in colour
_ABBREVIATION = re.compile(r"\W*(?:mrs?|ms|dr|st|jr|sr|prof|vs|(?:[a-z]\.)+[a-z])\.", re.IGNORECASE)

_Shown = tuple[tuple[float, float], list[str]]  # a cue's times and its lines


class TranscriptError(ValueError):
    """A transcript cannot be used, whatever the recording."""


class Cue(NamedTuple):
    """Words, with the seconds for which a subtitle file shows them. Plain text is one cue without times."""

    words: list[str]
    times: tuple[float, float] | None = None


def read_transcript(transcript: str | Path) -> list[Cue]:
    text = transcript if isinstance(transcript, str) else _read_text(transcript)
    name = "The transcript" if isinstance(transcript, str) else transcript
    text = "\n".join(_CONTROL_CODES.sub("", text).splitlines())
    suffix = ".txt" if isinstance(transcript, str) else transcript.suffix.lower()
    subtitles = suffix != ".txt"
    if subtitles or _CUE_TIMES.search(text):
        cues = _parse_subtitles(text, suffix == ".vtt" or text.lstrip().startswith("WEBVTT"))
    else:
        cues = [Cue(" ".join(spoken_lines(text.splitlines(), subtitles=False)).split())]
    if not any(spell(word) for cue in cues for word in cue.words):
        raise TranscriptError(
            f"{name} holds no {'subtitles with ' * subtitles}English words. "
            "Give the words that are spoken, or no transcript."
        )
    return cues


def ends_sentence(word: str) -> bool:
    return bool(re.search(r"[.!?…]\W*$", word)) and not _ABBREVIATION.fullmatch(word)


def _read_text(path: Path) -> str:
    if path.suffix.lower() not in TRANSCRIPT_SUFFIXES:
        raise TranscriptError(
            f"{path} is not a .txt, .srt or .vtt file. Save the transcript as one of these."
        )
    if path.stat().st_size > MAX_TRANSCRIPT_BYTES:
        raise TranscriptError(f"{path} is past the limit of 10 MB for a transcript. Cut it into parts.")
    content = path.read_bytes()
    try:
        return content.decode(encoding_of([content]))
    except UnicodeError:
        raise TranscriptError(f"{path} is not text. Save the transcript as UTF-8.") from None


def _parse_subtitles(text: str, webvtt: bool) -> list[Cue]:
    """SRT and WebVTT alike: a cue's text runs from its line of times to the next cue, over empty lines.

    pysubs2, srt and webvtt-py each drop words, or take a comment for words, in files that this reads.
    """
    head, *parts = _CUE_TIMES.split(_VTT_BLOCK.sub("", text) if webvtt else text)
    times = [(_seconds(start), _seconds(end)) for start, end in zip(parts[::3], parts[1::3], strict=True)]
    bodies = [body.split("\n") for body in parts[2::3]]
    numbered = head.rstrip().rpartition("\n")[2].strip().isdigit()
    for body in bodies[:-1]:  # each ends with the line above the next cue's times, which may name that cue
        while len(body) > 2 and numbered and not body[-2].strip():
            del body[-2]
        apart, number = len(body) > 3 and not body[-3].strip(), len(body) > 2 and body[-2].strip().isdigit()
        if (number and (numbered or apart)) or (webvtt and apart):
            del body[-2]
    spoken = iter(spoken_lines([line for body in bodies for line in body], subtitles=True))
    lines = [list(filter(None, islice(spoken, len(body)))) for body in bodies]
    if len(lines) > 1 and all(len(cue) > 1 and is_name(cue[0]) for cue in lines):
        lines = [cue[1:] for cue in lines]  # Teams puts the speaker on a line above the words
    shown = sorted(zip(times, lines, strict=True), key=lambda cue: cue[0][0])
    if _is_rolling(shown):
        shown = shown[:1] + [(b[0], b[1][_carried(a, b) :]) for a, b in pairwise(shown)]
    return [Cue(" ".join(lines).split(), times) for times, lines in shown if lines]


def _carried(earlier: _Shown, later: _Shown) -> int:
    """How many of a cue's first lines have stayed on the screen from the cue before."""
    ((_, gone), old), ((start, end), new) = earlier, later
    if start - gone > ROLLING_GAP:
        return 0
    # A cue that is up for long enough to be spoken has a line of its own, even if that is said twice.
    most = min(len(old), len(new) - (end - start > FLASH_SECONDS and len(new) > 1), MAX_CUE_LINES)
    return next((count for count in range(most, 0, -1) if old[-count:] == new[:count]), 0)


def _is_rolling(cues: list[_Shown]) -> bool:
    """Whether lines scroll up through the cues, as in automatic captions, and are not just said again."""
    scrolled = sum(
        bool(count := _carried(a, b)) and (count < len(b[1]) or b[0][1] - b[0][0] <= FLASH_SECONDS)
        for a, b in pairwise(cues)
    )
    return scrolled > 0 and 3 * scrolled >= sum(bool(lines) for _, lines in cues) - 1


def _seconds(time: str) -> float:
    return sum(float(part) * 60**k for k, part in enumerate(reversed(time.replace(",", ".").split(":"))))
