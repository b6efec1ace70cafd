import gc
import json
import random

import numpy as np
import pytest
from media_files import say, silence, write_media

from spefe_command import main
from spefe_hf.common_spefe import EMOTIONS
from spefe_hf.evaluation.scoring import load_pipeline
from spefe_hf.media import FEATURE_SET, Segment, Word, extract_dataset, speaker, speech
from spefe_hf.scoring import recordings as scoring

pytestmark = pytest.mark.usefixtures("coded_speech")
WORDS = "I loved it. It was very dull."


@pytest.fixture(scope="module")
def pipe(media_model):
    return load_pipeline(media_model(), dtype="float32")


def test_a_file_gets_one_result_with_a_timeline(pipe, review):
    result = pipe(review)
    assert list(result) == ["score", "label", "modalities", "timeline", "left_out"]
    assert result["modalities"] == ["text", "audio", "video"]
    first, second = result["timeline"]
    assert (first["text"], second["text"]) == ("I loved it.", "It was very dull.")
    assert (first["start"], second["start"]) == pytest.approx((0.2, 1.86), abs=0.1)
    assert first["end"] < second["start"] < second["end"]
    assert first["score"] != second["score"]
    review.with_suffix(".txt").write_text(WORDS)
    for transcript in (WORDS, review.with_suffix(".txt")):
        assert pipe({"id": "a", "media": str(review), "text": transcript}) == {"id": "a"} | result


def test_a_short_file_scores_as_training_saw_it(pipe, review, tmp_path):
    (tmp_path / "clips.csv").write_text(f"path,label\n{review.name},-1\n", "utf-8")
    clips = extract_dataset(tmp_path / "clips.csv", tmp_path / "out").data["train"]
    result = pipe(review)
    assert result["score"] == pytest.approx(pipe(clips)[0]["score"], abs=1e-6)
    assert result["score"] != pytest.approx(pipe(WORDS)["score"], abs=1e-3)


@pytest.mark.parametrize("sentences", [18, 19, 60])
def test_a_long_file_scores_as_its_words_do(media_model, tmp_path, sentences):
    pipe = load_pipeline(media_model({}), dtype="float32")
    text = " ".join(random.Random(0).choices(["I loved it, it was very good.", WORDS], k=sentences))
    result = pipe({"media": write_media(tmp_path / "a.wav", say(text)[0]), "text": text})
    assert result["score"] == pytest.approx(pipe(text)["score"], abs=1e-6)


def test_six_emotions(media_model, review, tmp_path):
    pipe = load_pipeline(media_model(num_labels=6, id2label=dict(enumerate(EMOTIONS))))
    result = pipe(review, explain=True)
    for scored in (result, *result["timeline"]):
        assert list(scored["scores"]) == list(EMOTIONS)
        assert scored["scores"][scored["label"]] == scored["score"] == max(scored["scores"].values())
    assert pipe(write_media(tmp_path / "a.wav", silence(1)))["scores"] is None


def test_explain_covers_each_segment(pipe, review):
    result = pipe(review, explain=True, batch_size=1)
    assert result["score"] == pytest.approx(pipe(review)["score"], abs=1e-5)
    for entry in result["timeline"]:
        assert list(entry["effects"]) == ["audio", "video"]
        assert [word["word"] for word in entry["words"]] == entry["text"].split()
        assert sum(word["share"] for word in entry["words"]) == pytest.approx(1)


@pytest.mark.parametrize(
    "feature_set",
    [
        {},
        {"audio": {"extractor": "COVAREP"}, "video": {"extractor": "FACET"}},
        {name: {"alignment": "word"} for name in FEATURE_SET},
        {name: known | {"version": "0"} for name, known in FEATURE_SET.items()},
    ],
)
def test_other_features_of_equal_width_mean_the_transcript_alone(
    media_model, review, monkeypatch, feature_set
):
    monkeypatch.delattr(speech, "measure_voice")
    monkeypatch.delattr(speaker, "iter_pictures")
    pipe = load_pipeline(media_model(feature_set), dtype="float32")
    result = pipe(review)
    assert result["modalities"] == ["text"]
    assert result["score"] == pytest.approx(pipe(WORDS)["score"], abs=1e-6)


def test_a_model_without_a_face_stream_opens_no_picture(media_model, review, monkeypatch):
    monkeypatch.delattr(speaker, "iter_pictures")
    assert load_pipeline(media_model(video_dim=None))(review)["modalities"] == ["text", "audio"]


def test_only_what_was_used_is_named(pipe, review, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(speaker, "find_faces", lambda image: [])
    result = pipe(review)
    assert result["modalities"] == ["text", "audio"]
    first, last = result["timeline"]
    assert result["left_out"] == [{"start": first["start"], "end": last["end"], "reason": "no_face"}]
    assert "no face was found" in caplog.text
    sound = write_media(tmp_path / "a.wav", say("good")[0])
    assert pipe({"media": sound, "text": "good"})["modalities"] == ["text", "audio"]


def test_silence_has_no_score(pipe, tmp_path):
    silent = write_media(tmp_path / "a.wav", silence(2))
    assert pipe(silent) == {"score": None, "label": None, "modalities": [], "timeline": [], "left_out": []}
    with pytest.raises(ValueError, match="no audible speech"):
        pipe({"media": silent, "text": "i loved it"})


@pytest.mark.parametrize("clip", [{"media": b"RIFF"}, {"media": "a.wav", "text": ["good"]}])
def test_wrong_types_are_named(pipe, clip):
    with pytest.raises(ValueError, match=r"not (bytes|list)"):
        pipe(clip)


def test_past_a_clips_limit_the_score_comes_from_all_through_the_recording(pipe, monkeypatch):
    held, joined, join = [], [], scoring.join_segments

    def segments(*_, **__):
        for k in range(200):
            yield Segment((Word("good", k, k + 1),) * 10, np.zeros((10, 21)), None)
        held.append(sum(type(thing) is Segment for thing in gc.get_objects()))

    monkeypatch.setattr(scoring, "iter_segments", segments)
    monkeypatch.setattr(scoring, "join_segments", lambda parts: joined.extend(parts) or join(parts))
    monkeypatch.setattr(scoring, "MAX_TOKENS", 205)
    result = pipe({"media": "long.wav"})
    assert len(result["timeline"]) == 200
    assert result["score"] is not None
    assert len(joined) == 20 and held[0] < 25
    assert 0 < np.diff([-1, *(segment.start for segment in joined), 200]).max() < 25


def test_the_predict_command(media_model, review, tmp_path, capsys):
    model = str(media_model())
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:03,000\nI loved it! It was very dull\n")
    assert main(["predict", model, str(review), "--transcript", str(tmp_path / "a.srt")]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["id"], result["timeline"][0]["text"]) == (str(review), "I loved it!")

    (tmp_path / "corrupt.mp4").write_bytes(b"no video")
    files = [tmp_path / "corrupt.mp4", write_media(tmp_path / "silent.wav", silence(1)), review]
    assert main(["predict", model, *map(str, files)]) == 1
    out, err = capsys.readouterr()
    assert [len(json.loads(line)["timeline"]) for line in out.splitlines()] == [0, 2]
    assert "corrupt.mp4 is corrupt" in err
