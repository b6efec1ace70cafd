"""Scales, classes and several targets."""

import numpy as np
import pytest
from data_samples import WRITERS, dump, mmsa_unaligned
from datasets import ClassLabel, Dataset

from spefe_hf.common_spefe import MOSEI_EMOTIONS, SENTIMENT, Target, dataset_targets
from spefe_hf.data import (
    EMOTIONS,
    check_label_scale,
    convert_source,
    dataset_hash,
    format_report,
    inspect_source,
    load_sentiment_dataset,
    source_info,
)


def table(labels):
    return "text,split,label\n" + "".join(f"text {n},train,{label}\n" for n, label in enumerate(labels))


@pytest.mark.parametrize("labels", [[1, 5], [0, 1] * 2, [0, 100], [0, 1, 2] * 4, [0.2, 0.9] * 6, [-4, 1]])
def test_another_scale_is_refused_only_where_labels_are_used(load, tmp_path, labels):
    with pytest.raises(ValueError, match=r"clips\.csv: the label values run from.*--label_range"):
        load(table(labels))
    unchecked = load(table(labels), require_labels=False)
    with pytest.raises(ValueError, match="--label_range"):
        check_label_scale(unchecked)
    assert "--label_range" in format_report(inspect_source(tmp_path / "clips.csv"))

    low, high = min(labels), max(labels)
    data = load(table(labels), label_range=(low, high))
    assert dataset_targets(data["train"]) == [Target(low=low, high=high, neutral=(low + high) / 2)]
    assert data["train"]["label"][:] == pytest.approx(labels)
    assert source_info(data)["version"] == 2


@pytest.mark.parametrize("labels", [[1], [0, 1], [2, 3, 1, 0, 2], [1.4, 2.6] * 20, [-1, 0, 1] * 9, [-3, 3]])
def test_an_honest_table_is_not_refused(load, labels):
    assert dataset_targets(load(table(labels))["train"]) == [SENTIMENT]


def test_a_stated_range_is_held_to(load):
    assert source_info(load(table([0, 1] * 9), label_range=(-3, 3)))["version"] == 1
    with pytest.raises(ValueError, match="clip '2' has 0, outside 1 to 5"):
        load(table([3, 0]), label_range=(1, 5))
    with pytest.raises(ValueError, match="classes, which have no range"):
        load(table("ab"), label_range=(1, 5))
    for wrong in [(5, 1), (1, 1), (0, np.inf), 5, (1, 2, 3)]:
        with pytest.raises(ValueError, match="label_range is"):
            load(table([1]), label_range=wrong)


def test_labels_are_checked_against_a_models_targets(load):
    stars, words = (load(table(labels), require_labels=False) for labels in ([1, 5], "ab"))
    check_label_scale(stars, targets=[Target(low=1, high=5), MOSEI_EMOTIONS])
    for data, target, cause in [
        (stars, Target(low=0, high=4), "has 5, outside 0 to 4"),
        (load(table([0, 1]), label_range=(0, 1)), SENTIMENT, "from 0 to 1, but the model's is .* -3 to 3"),
        (words, SENTIMENT, "one of 2 classes, but the model's is a number.*--column label="),
    ]:
        with pytest.raises(ValueError, match=cause):
            check_label_scale(data, targets=[target])


def test_words_are_classes(load):
    data = load(table(["Sad", " very  happy ", "SAD", "Very happy", "none"]))["train"]
    assert data["label"] == ["sad", "very happy", "sad", "very happy", "none"]
    assert dataset_targets(data) == [Target("label", "classes", ("none", "sad", "very happy"))]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([*np.linspace(-3, 3, 40), "1..5"], "line 42: the label of clip '41' is '1..5'.*--column label="),
        (["good", "bad", "2"], "line 4: .* is '2'"),
        (["good", "bad", "N/A"], "line 4: .* is 'N/A'"),
        (["good", "Good"], "every label is 'good'"),
        ([f"remark {n}" for n in range(40)], "too many different texts"),
    ],
)
def test_labels_that_are_neither_stop_training_but_not_scoring(load, labels, cause):
    with pytest.raises(ValueError, match=cause):
        load(table(labels))
    assert len(load(table(labels), require_labels=False)["train"]) == len(labels)


def test_a_class_label_feature_gives_its_names(tmp_path):
    clips = Dataset.from_dict({"text": ["a", "b", "c"], "label": [0, 2, -1]})
    clips = clips.cast_column("label", ClassLabel(names=["Pos", "mixed", "neg"]))
    clips.to_parquet(tmp_path / "a.parquet")
    for source in (clips, tmp_path / "a.parquet"):
        data = load_sentiment_dataset(source, require_labels=False)["test"]
        assert (data["label"], dataset_targets(data)[0].names) == (
            ["pos", "neg", None],
            ("mixed", "neg", "pos"),
        )


SEVERAL = "text,split,Stars,Mood,Pace\na,train,5,Glad,\nb,train,,sad,2\nc,test,1,,\n"
OPTIONS = {"columns": {"label": "Stars, Mood,Pace"}, "label_range": (1, 5)}


def test_several_targets_survive_conversion(load, tmp_path):
    data = load(SEVERAL, **OPTIONS)
    targets = [
        Target(low=1, high=5),
        Target("mood", "classes", ("glad", "sad")),
        Target("pace", low=1, high=5),
    ]
    np.testing.assert_array_equal(data["train"]["label"], [5, np.nan])
    assert (data["train"]["mood"], data["test"]["mood"]) == (["glad", "sad"], [None])
    assert dataset_hash(data) != dataset_hash(load(SEVERAL.replace("sad", "mad"), **OPTIONS))

    convert_source(data, tmp_path / "out")
    for source in (data, tmp_path / "out", tmp_path / "out" / "test.parquet"):
        assert dataset_targets(load_sentiment_dataset(source)["test"]) == targets
    assert dataset_hash(load_sentiment_dataset(tmp_path / "out")) == dataset_hash(data)
    lines = {" ".join(line.split()) for line in format_report(inspect_source(tmp_path / "out")).splitlines()}
    assert {"label nearest 5 1 0", "mood glad 1 0", "clips without mood 0 1"} <= lines


def test_a_clip_needs_one_of_its_targets(load):
    with pytest.raises(ValueError, match="line 5"):
        load(SEVERAL + "d,test,,,\n", **OPTIONS)
    with pytest.raises(ValueError, match="cannot be called 'text'"):
        load(SEVERAL, columns={"label": "Mood,text"})
    data = load(f"text,split,label,{','.join(EMOTIONS)}\na,train,,0,1,0,0,0,0\nb,train,-1,,,,,,\n")["train"]
    assert np.isnan([data[0]["label"], *data[1]["emotions"]]).all()


def test_a_split_may_have_no_labels_for_a_class_target(tmp_path):
    (tmp_path / "test.csv").write_text("text,label\nc,\n")
    (tmp_path / "train.csv").write_text("text,label\na,good\nb,bad\n")
    data = load_sentiment_dataset(tmp_path, require_labels=False)
    assert (data["test"]["label"], data["test"].features) == ([None], data["train"].features)


def test_moseis_layouts_give_sentiment_and_emotions(clips, tmp_path):
    data = load_sentiment_dataset(WRITERS["csd"](clips, tmp_path))
    assert source_info(data)["targets"] == [SENTIMENT.to_dict(), MOSEI_EMOTIONS.to_dict()]


def test_melds_layout(tmp_path):
    header = "Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID\n"
    rows = "1,It\x92s late\x85,Ann,anger,negative,0,0\n2,Fine,Bo,joy,positive,0,1\n"
    for name in ("train_sent_emo.csv", "dev_sent_emo.csv"):
        (tmp_path / name).write_text(header + rows, "utf-8")
    data = load_sentiment_dataset(tmp_path)
    assert (data["train"][0]["text"], data["train"][0]["label"]) == ("It\u2019s late…", "negative")
    report = inspect_source(tmp_path, columns={"label": "Emotion"})
    assert report["splits"]["train"]["groups"] == 1
    assert report["groups_in_several_splits"]["count"] == report["duplicate_ids"]["count"] == 0
    assert report["targets"][0]["names"] == ["anger", "joy"]


@pytest.mark.parametrize("layout", ["pickle", "csv", "headerless", "gb18030"])
def test_ch_sims_in_mmsas_layout(clips, tmp_path, layout):
    source = tmp_path / "label.csv"
    if layout == "pickle":
        content = mmsa_unaligned(clips)
        for part in content.values():
            part["id"] = np.array([f"video_0001$_${n:04}" for n in range(6)])
            part["raw_text"], part["regression_labels"] = np.array(["这部电影真好看"] * 6), np.full(6, 0.8)
        source = dump(content, tmp_path / "unaligned_39.pkl")
    else:
        header = "video_id,clip_id,text,label,label_T,label_A,label_V,annotation,mode\n" * (layout == "csv")
        rows = "".join(f"video_0001,000{n},这部电影真好看,0.8,1.0,0.6,0.8,Positive,train\n" for n in range(6))
        source.write_text(header + rows, "gb18030" if layout == "gb18030" else "utf-8")
    data = load_sentiment_dataset(source)
    assert (source_info(data)["name"], dataset_targets(data["train"])) == ("sims", [Target(low=-1, high=1)])
    assert (len(data["train"]), data["train"][0]["text"]) == (6, "这部电影真好看")
