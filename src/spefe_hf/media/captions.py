"""What people and captioning tools write around the spoken words: time stamps, speakers' names and notes.

A spoken word can look like any of these ("Verdict: awful", "10:30 was too late", "(the music was great)"),
so a doubtful one goes only on further evidence: the transcript's other lines, or a list of words.
"""

import html
import re
from collections import Counter
from collections.abc import Sequence

_STAMP = r"\d{1,3}:\d\d(?::\d\d)?(?:[.,]\d{1,3})?"
_NAME_WORD = r"(?:(?i:mrs?|ms|dr|prof|[js]r)\.|(?:[A-Z]\.){1,3}|[^\W\d_a-z][\w'\u2019-]{0,30})"
_NAME_PART = rf"{_NAME_WORD}|#?\d{{1,2}}|d[aeiu]|v[ao]n|de[lnr]"
_NAME = (
    rf"(?:(?i:speaker|spk)[ _]?\w{{1,2}}|{_NAME_WORD}(?:,? (?:{_NAME_PART})){{0,3}})"
    r"(?: \([^()]{1,30}\))?"  # (Guest), (she/her)
)

# Styling, [notes] and stamps in square brackets, and the marks of song or of a new speaker.
_MARKUP = re.compile(
    rf"</?[a-zA-Z][^<>]*>|<{_STAMP}>|\{{\\[^{{}}]*\}}|^\[[^][]*\]:|\[[^][]*\]|[♪♫]|>>|&gt;&gt;"
)
_ENTITY = re.compile(r"&#?\w{1,30};")
_DASH = re.compile(r"^[-\u2013\u2014](?!\d)[- ]*")
_LEADING_STAMP = re.compile(rf"\(?({_STAMP})(?: ?[-\u2013] ?{_STAMP})?\)?:?(?: [-\u2013|])?(?: |$)")
_LONG_STAMP = re.compile(r"[(#]\d\d?:\d\d:\d\d(?:[.,-]\d+)?[)#]|\(0\d?:\d\d\)")
_HEADER = re.compile(rf"({_NAME}) (?:[-\u2013|] )?\(?({_STAMP})\)?(?:$|: ?)")  # Otter, Teams, Rev
_LABEL = re.compile(rf"({_NAME}) ?:(?: |$)")
_FOOTER = re.compile(rf"Transcribed by \S+\.\w+|{_NAME} (?:started|stopped) transcription")
_ASIDE = re.compile(r"\(([^()]*)\)|\*([^*]*)\*")

_ROLE = re.compile(
    r"(?:unknown |unidentified |male |female )?(?:speaker|spk|interviewe[er]|host|guest|narrator|moderator|"
    r"participant|respondent|presenter|announcer|reporter|caller|agent|customer|man|woman)(?:[ _#]*\w\d?)?|"
    r"[qa]|[sp]\d+",
    re.IGNORECASE,
)
# A word that makes a phrase before a colon a part of the speech.
_HEADING = re.compile(
    r"\b(?:my|our|the|one|i|verdict|pros?|cons?|note|warning|spoilers?|alert|rating|score|grade|summary|"
    r"conclusion|overall|update|edit|review|plot|story|acting|question|answer|problem|result|reason|example|"
    r"tip|step|part|number|point|fact|line|first|second|third|last|next|finally|honestly|seriously|frankly|"
    r"also|plus|again|so|well|look|listen|remember|yes|no|okay|ok|good|bad|ps|"
    r"or|and|but|now|then|topic)\b(?![.'])",
    re.IGNORECASE,
)
# How a turn tends to open, and a film's subtitle does not ("Alien: Covenant").
_OPENER = re.compile(
    r"(?:I|We|You|It|So|Well|Yes|Yeah|No|Okay|Hi|Hello|This|That|And|But|Um|Oh|Thanks?)\b|"
    r"(?:The|A|My|Our|They|He|She|There|What|How|When|If|In|At|After) [a-z]"
)
_SOUND = (
    r"(?:laugh|chuckl|giggl|sigh|cough|gasp|groan|grunt|scoff|sniff|sob|cheer|clap|applau[ds]|scream|whisper|"
    r"snort|sneez|exhal|inhal|paus|mumbl|beep)(?:e|e?s|[bp]?ing|ter)?|crying|cries|music|silence|noise|"
    r"inaudible|unintelligible|indistinct|cross-?talk|chatter|static|clears throat|phone ring(?:s|ing)"
)
_MANNER = (
    r"audience|crowd|all|both|and|background|long|short|soft|upbeat|dramatic|gentle|nervous|plays|playing|"
    rf"continues|softly|loudly|nervously|quietly|deeply|heavily|{_STAMP}"
)
_NOTE = re.compile(
    rf"(?:(?:{_MANNER}) ){{0,3}}(?:{_SOUND})(?:,? (?:{_MANNER}|{_SOUND})){{0,3}}\.?", re.IGNORECASE
)


def spoken_lines(lines: Sequence[str], *, subtitles: bool) -> list[str]:
    """Each of a whole transcript's lines with only what is spoken, which may be nothing."""
    lines = [" ".join(_ENTITY.sub(_character, _MARKUP.sub(_gap, line.strip())).split()) for line in lines]
    if not subtitles:
        lines = _without_stamps(_without_headers(lines))
    lines = [_without_notes(line, subtitles) for line in lines]
    return _without_labels([_DASH.sub("", line) for line in lines])


def is_name(line: str) -> bool:
    return bool(re.fullmatch(_NAME, line)) and not _HEADING.search(line)


def _character(entity: re.Match[str]) -> str:
    return html.unescape(entity[0])


def _gap(markup: re.Match[str]) -> str:
    return " " if markup[0].startswith(("[", "<br")) else ""  # styling can start within a word


def _are_stamps(times: Sequence[str]) -> bool:
    """Whether these count from a recording's start, and are not times of day that someone says."""
    if any(re.match(r"00?:|\d+:\d+[:.,]", time) for time in times):
        return True
    ordered = [tuple(map(int, time.split(":"))) for time in times]
    return len(times) > 2 and ordered == sorted(ordered)


def _without_headers(lines: list[str]) -> list[str]:
    """Meeting tools put a name and a time above each turn, and a title above the first."""
    headers = {k: match for k, line in enumerate(lines) if (match := _HEADER.match(line))}
    names = [match[1] for match in headers.values()]
    if not (_are_stamps([match[2] for match in headers.values()]) or any(map(_ROLE.fullmatch, names))):
        return lines
    first = min(headers)
    early = re.match(r"(?:00?:)+\d\d(?!:)", headers[first][2])  # within the first minute
    start = first if early and not any(line.endswith((".", "!", "?")) for line in lines[:first]) else 0
    rest = [line[headers[k].end() :] if k in headers else line for k, line in enumerate(lines)]
    return ["" if k < start or _FOOTER.fullmatch(line) else line for k, line in enumerate(rest)]


def _without_stamps(lines: list[str]) -> list[str]:
    stamps = {k: match for k, line in enumerate(lines) if (match := _LEADING_STAMP.match(line))}
    alone = sum(match.end() == len(lines[k]) for k, match in stamps.items())
    if alone > 1 or _are_stamps([match[1] for match in stamps.values()]):
        lines = [line[stamps[k].end() :] if k in stamps else line for k, line in enumerate(lines)]
    return [_LONG_STAMP.sub(" ", line) for line in lines]


def _without_notes(line: str, subtitles: bool) -> str:
    shouted = line.isupper()

    def keep(aside: re.Match[str]) -> str:
        inside = (aside[1] or aside[2] or "").strip()
        # Subtitles set a note apart, in capitals or on a line of its own.
        apart = (inside.isupper() and not shouted) or (aside[0] == line and len(inside.split()) <= 4)
        return "" if _NOTE.fullmatch(inside) or (subtitles and aside[1] and apart) else aside[0]

    return " ".join(_ASIDE.sub(keep, line).split())


def _without_labels(lines: list[str]) -> list[str]:
    labels = {k: match for k, line in enumerate(lines) if (match := _LABEL.match(line))}
    labels = {k: m for k, m in labels.items() if _ROLE.fullmatch(m[1]) or not _HEADING.search(m[1])}
    counts = Counter(match[1] for match in labels.values())
    opening = next((k for k, line in enumerate(lines) if line), 0)

    def is_sure(label: re.Match[str]) -> bool:
        name, speech = label[1], label.string[label.end() : label.end() + 200]
        capitals = name.isupper() and not speech.isupper()
        return bool(_ROLE.fullmatch(name) or capitals or counts[name] > 1 or _OPENER.match(speech))

    # A transcript that opens with a name, and has more of them, names its speakers throughout.
    named = opening in labels and (len(labels) > 1 or is_sure(labels[opening]))
    gone = {k: match for k, match in labels.items() if named or is_sure(match)}
    lines = [line[gone[k].end() :] if k in gone else line for k, line in enumerate(lines)]
    # A table's cell, or a cue, can hold several turns on one line.
    names = {match[1] for match in gone.values()}

    def later(label: re.Match[str]) -> str:
        sure = label[1] in names or (names and is_sure(label) and not _HEADING.search(label[1]))
        return "" if sure else label[0]

    return [re.sub(rf"(?<=[.!?…] )(?:- ?)?{_LABEL.pattern}", later, line) for line in lines]
