import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spefe_hf.media.spelling import spell
from spefe_hf.media.transcripts import Cue, ends_sentence, read_transcript

SRT = """1
00:00:01,000 --> 00:00:02,500
<i>I loved</i> the café.

2
00:01:03,250 --> 00:01:04,000
[music]
{\\an8}Ten out of
10
"""
VTT = """WEBVTT

NOTE not spoken

intro
00:01.000 --> 00:02.500 align:start
<v Ann>I loved the caf&eacute;.

NOTE nor this

01:03.250 --> 01:04.000
&gt;&gt; Ten out of 10
"""
CUES = [Cue(["I", "loved", "the", "café."], (1, 2.5)), Cue(["Ten", "out", "of", "10"], (63.25, 64))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("name", "text"), [("a.SRT", SRT), ("a.vtt", VTT), ("a.txt", SRT)], ids=range(3))
def test_subtitles_as_they_are_saved(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    assert read_transcript(tmp_path / name) == CUES


@pytest.mark.parametrize("between", ["\n", "\n \n", "\n\n\n"])
def test_cue_numbers_are_never_words(between):
    assert read_transcript(SRT.replace("\n\n", between)) == CUES


def test_control_codes_are_not_words():
    assert read_transcript("\x1b[32mso\x1b[0m good\0") == [Cue(["so", "good"])]


def test_rolling_captions_give_each_line_once():
    captions = (
        "WEBVTT\n\n00:00.000 --> 00:01.000\n \nit<00:00:00.500><c> was</c>\n\n"
        "00:01.000 --> 00:01.010\nit was\n \n\n"
        "00:01.010 --> 00:02.000\nit was\nvery<00:00:01.500><c> good</c>\n"
    )
    assert [cue.words for cue in read_transcript(captions)] == [["it", "was"], ["very", "good"]]


def words_of(transcript):
    return " ".join(word for cue in read_transcript(transcript) for word in cue.words)


def srt(*cues):
    """Each cue is (start, end, text)."""
    block = "{}\n00:00:{:06.3f} --> 00:00:{:06.3f}\n{}\n"
    return "\n".join(block.format(number, *cue) for number, cue in enumerate(cues, 1))


A, B, C = "Soup came cold,", "and nobody said sorry.", "Never again."
EXPORTS = {
    "empty lines in a cue": srt((0, 2, f"{A}\n\n{B}"), (2, 3, "\nNever\n\n\nagain.")),
    "every line doubled": srt((0, 2, f"{A}\n{B}"), (2, 3, C)).replace("\n", "\n\n"),
    "empty lines in WebVTT": f"WEBVTT\n\n0:00.0 --> 0:02.0\n{A}\n\n{B}\n\n0:02.0 --> 0:03.0\n{C}",
    "Teams, names above": f"0:0:0.0 --> 0:0:2.5\nAnn Lee\n{A} {B}\n0:0:2.5 --> 0:0:3.0\nBo Wu\n{C}",
    "names in cues": srt(
        (0, 1, f"DINER: {A}"), (1, 2, f"{B}\n(door slams)"), (2, 3, f"- MAN 2: (SHOUTS) {C}")
    ),
    "Zoom": "WEBVTT\n\n" + srt((0, 1, f"Ann Lee: {A}"), (1, 2, f"Ann Lee: {B}"), (2, 3, f"José de Sá: {C}")),
    "Zoom captions": f"[Ann Lee] 14:03:22\n{A}\n\n[Ann Lee] 14:03:25\n{B} {C}",
    "Zoom text": f"14:03:22 {A}\n14:03:25 {B} {C}",
    "Teams": f"WEBVTT\n\n3f-a1/9-0\n0:0:0.0 --> 0:0:2.5\n<v Lee, Ann>{A}\n{B}</v>\n\n"
    f"3f-a1/12-0\n0:0:2.5 --> 0:0:3.0\n<v Bo>{C}</v>",
    "Teams document": "Lunch\nMay 3, 2025, 2:01PM\n\nAnn Lee started transcription\n\n"
    f"Lee, Ann   0:03\n{A} {B}"
    f"\n\nBo Wu (Guest)   0:09\n{C}\n\nAnn Lee stopped transcription",
    "Otter": f"Ann Lee  0:00  \n{A} {B}\n\nUnknown Speaker  1:07  \n{C}\n\nTranscribed by https://otter.ai\n",
    "Rev": f"Ann Lee (00:01):\n{A} {B}\n\nSpeaker 2 (00:05): {C}",
    "YouTube's panel": f"0:00\n{A}\n0:02\n[Music]\n0:04\n{B}\n1:10\n{C}",
    "YouTube's SBV": f"0:00:00.000,0:00:02.000\n>> {A}\n{B}\n\n0:00:02.000,0:00:03.000\n{C}\n",
    "Whisper": f"[00:00.000 --> 00:02.000]  {A} {B}\n[00:02.000 --> 00:03.000]  {C}",
    "diarised": f"[SPEAKER_00]: {A}\nSPEAKER_00: {B}\nspeaker 1: {C}",
    "stamps and names": f"[00:00:01] Ann: {A}\n(00:03) Ann: {B} (00:00:04)\n00:05 - Dr. Wu: {C}",
    "names above": f"Ann:\n{A} {B}\n\nBo:\n{C}",
    "one line": f"Speaker 1: {A} {B} Speaker 2: {C}",
    "notes": f"{A} (Laughter) {B} *sighs* (clears throat) [door] {C} (audience laughs) (inaudible 0:07)",
    "rolling": srt((0, 1, A), (1, 1.01, A), (1.01, 2, f"{A}\n{B}"), (2, 2.01, B), (2.01, 3, f"{B}\n{C}")),
    "rolling, three lines": srt((0, 1, A), (1, 2, f"{A}\n{B}"), (2, 3, f"{A}\n{B}\n{C}")),
    "rolling, with a last hold": srt((0, 1, A), (1, 2, f"{A}\n{B}"), (2, 3, f"{B}\n{C}"), (3, 5, C)),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_the_spoken_words_alone(tmp_path, name):
    (tmp_path / "a.txt").write_text(EXPORTS[name], "utf-8", newline="\r\n")
    assert words_of(EXPORTS[name]) == words_of(tmp_path / "a.txt") == f"{A} {B} {C}"


@pytest.mark.parametrize(
    "text",
    [
        "My verdict: awful",
        "Verdict: I hated it",
        "MY VERDICT: AWFUL (AND I MEAN IT)",
        "WARNING: this is dull",
        "Pros: Great cast\nCons: Far too long",
        "Alien: Covenant was dull",
        "Star Wars: The Last Jedi was long",
        "We met at 10:30",
        "10:30 was too late\n11:00 was worse",
        "It starts on\nFriday 10:30",
        "The late show (10:30) was empty",
        "It was long (the music was great) but dull (no laughs) and *so* loud",
        "-3 is my score, as 2 < 3 and 5 > 4",
        "I tried R&D&notes",
    ],
)
def test_spoken_words_that_look_like_markup_stay(text):
    assert words_of(text) == words_of(srt((0, 1, text))) == " ".join(text.split())


def test_a_lone_name_goes_where_a_turn_follows():
    assert words_of("Ann Lee: I liked it. My verdict: good") == "I liked it. My verdict: good"


def test_a_line_that_is_said_twice_stays_twice():
    assert words_of(srt((0, 1, "No."), (1, 2, "No."), (2, 3, "Stop."))) == "No. No. Stop."
    assert words_of(srt((0, 1, "no"), (1, 2, "no way"), (2, 3, "stop"))) == "no no way stop"
    assert words_of(srt((0, 1, "No."), (5, 6, "No.\nStop."))) == "No. No. Stop."


@given(st.lists(st.sampled_from([A, B, C, "10"]), min_size=2, max_size=8), st.booleans())
@settings(derandomize=True, max_examples=60, deadline=None)
def test_rolling_captions_give_back_any_run_of_lines(lines, flashes):
    cues = []
    for k, line in enumerate(lines):
        cues.append((k, k + 0.99, "\n".join(lines[max(0, k - 1) : k + 1])))
        cues += [(k + 0.99, k + 1, line)] * flashes
    assert words_of(srt(*cues)) == " ".join(lines)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", " \n", "no English words"),
        ("a.txt", "很好看", "no English words"),
        ("a.srt", "no times here", "no subtitles"),
        ("a.docx", "words", r"not a \.txt, \.srt or \.vtt"),
    ],
)
def test_unusable_transcripts(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(ValueError, match=message):
        read_transcript(tmp_path / name)


def test_spelling():
    words = ["didn't,", "Café", "3D", "$5", "100%", "1999", "2.5", "1,200", "—", "R&B"]
    assert " ".join(map(spell, words)) == (
        "DIDNT CAFE THREED FIVEDOLLARS ONEHUNDREDPERCENT NINETEENNINETYNINE TWOPOINTFIVE TWELVEHUNDRED  RANDB"
    )


def test_sentence_ends():
    assert all(map(ends_sentence, ["good.", 'great!"', "why?", "so…", "10."]))
    assert not any(map(ends_sentence, ["good", "well,", "Mr.", "U.S.", "2.5"]))
