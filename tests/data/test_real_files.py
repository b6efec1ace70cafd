"""The readers on real files, which are not part of the repository."""

import numpy as np

from spefe_hf.data import load_sentiment_dataset, source_info

STANDARD = {"train": 1284, "validation": 229, "test": 686}


def rows(data):
    return [row for split in data.with_format("numpy").values() for row in split]


def mmsa_id(sdk_id):
    video, number = sdk_id.rstrip("]").split("[")
    return f"{video}$_${int(number) + 1}"


def test_mmsa_aligned_goes_back_to_the_words_it_was_made_from(real_data):
    words = load_sentiment_dataset(real_data / "mosi")
    pieces = load_sentiment_dataset(real_data / "formats/mmsa/aligned_50.pkl")
    assert pieces.num_rows == words.num_rows == STANDARD
    compared = 0
    for ours, theirs in zip(rows(pieces), rows(words), strict=True):
        assert all(ours[name] == theirs[name] for name in ("id", "group", "text", "label"))
        both = ~np.isnan(ours["audio"] + theirs["audio"]).any(axis=1)
        assert np.array_equal(ours["audio"][both], theirs["audio"][both])
        assert np.array_equal(ours["video"][both], theirs["video"][both])
        compared += both.sum()
    assert compared == 24_410


def test_misa(real_data):
    data = load_sentiment_dataset(real_data / "formats/misa/dev.pkl")
    assert data.num_rows == {"validation": 229}
    assert [data["validation"].features[name].shape[1] for name in ("audio", "video")] == [74, 47]
    known = {"extractor": "FACET", "alignment": "word", "normalization": "clip"}
    assert source_info(data)["feature_set"]["video"] == known


def test_label_files(real_data):
    mosi = load_sentiment_dataset(real_data / "formats/mmsa/label.csv")
    mosei = load_sentiment_dataset(real_data / "mosei/label.csv")
    assert (source_info(mosi)["name"], mosi.num_rows) == ("mosi", STANDARD)
    assert (source_info(mosei)["name"], mosei.num_rows) == ("mosei", {"train": 16326, "validation": 1871})


def test_meld(real_data):
    data = load_sentiment_dataset(real_data / "meld", columns={"label": "Sentiment,Emotion"})
    assert data.num_rows == {"train": 9989, "validation": 1109}
    assert [len(target["names"]) for target in source_info(data)["targets"]] == [3, 7]
    assert data["validation"][0]["text"].startswith("Oh my God, he\u2019s lost it.")


def test_every_copy_of_mosi_takes_its_name_and_a_changed_one_does_not(real_data, tmp_path):
    for copy in ("mosi", "formats/mmsa/aligned_50.pkl", "formats/misa/dev.pkl", "formats/csd"):
        assert source_info(load_sentiment_dataset(real_data / copy))["name"] == "mosi"
    labels = (real_data / "formats/mmsa/label.csv").read_text()
    (tmp_path / "changed.csv").write_text(labels.replace(",-0.5,", ",0.5,", 1))
    assert source_info(load_sentiment_dataset(tmp_path / "changed.csv"))["name"] == "changed.csv"


def test_csd_labels_and_the_shifted_words(real_data):
    reference = {row["id"]: row for row in rows(load_sentiment_dataset(real_data / "formats/mmsa/label.csv"))}
    labels = load_sentiment_dataset(real_data / "formats/csd/CMU_MOSI_Opinion_Labels.csd")
    assert labels.num_rows == STANDARD
    assert all(abs(row["label"] - reference[mmsa_id(row["id"])]["label"]) < 1e-5 for row in rows(labels))

    data = load_sentiment_dataset(real_data / "formats/csd")
    assert "shifted by one" in str(source_info(data)["notes"])
    assert sum(row["text"].upper() == reference[mmsa_id(row["id"])]["text"] for row in rows(data)) == 1906


def test_openface_through_a_table(real_data, tmp_path):
    files = sorted((real_data / "formats/openface").glob("*.csv"))
    (tmp_path / "clips.csv").write_text("text,video\n" + "".join(f"words,{file}\n" for file in files))
    data = load_sentiment_dataset(tmp_path / "clips.csv", require_labels=False)
    first = rows(data)[0]["video"]
    assert (first.shape, np.isnan(first).all(axis=1).sum()) == ((664, 35), 12)
    assert source_info(data)["feature_set"]["video"]["extractor"] == "OpenFace"
