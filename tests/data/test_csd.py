import h5py
import numpy as np
import pytest
from data_samples import assert_holds, make_clips, write_csd, write_sequence
from hypothesis import given, settings
from hypothesis import strategies as st

from spefe_hf.alignment import average_over_intervals
from spefe_hf.data import load_sentiment_dataset, source_info
from spefe_hf.data.splits import standard_folds

times = st.integers(0, 12).map(lambda tick: tick / 4) | st.sampled_from([1.000001, 0.9999])
intervals = st.tuples(times, times)
values = st.integers(-9, 9).map(float) | st.sampled_from([np.nan, -np.inf])


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.tuples(values, values), intervals), max_size=12), st.lists(intervals, max_size=5)
)
def test_averaging_equals_the_definition(timed_frames, words):
    expected = np.full((len(words), 2), np.nan, np.float32)
    for word, (start, end) in enumerate(words):
        inside = [frame for frame, (a, b) in timed_frames if min(b, end) - max(a, start) > 1e-5]
        for column in range(2):
            if finite := [frame[column] for frame in inside if np.isfinite(frame[column])]:
                expected[word, column] = np.mean(finite)
    frames = np.array([frame for frame, _ in timed_frames]).reshape(-1, 2)
    means = average_over_intervals(frames, [interval for _, interval in timed_frames], words)
    np.testing.assert_array_equal(means, expected, strict=True)


def test_emotions_and_clips_without_a_modality_are_kept(tmp_path):
    clips = make_clips("mosei")
    for clip in [*clips["train"][:3], clips["test"][1]]:  # a whole video, and one segment of another
        clip["video"] = np.empty((0, 35))
    data = load_sentiment_dataset(write_csd(clips, tmp_path))
    assert_holds(data, clips, ("text", "audio", "video", "label", "emotions"))
    assert data["train"][1]["id"] == f"{clips['train'][0]['group']}[1]"
    assert source_info(data)["notes"] == {"clips kept without video": 4}


def test_videos_outside_the_standard_folds_are_counted(tmp_path):
    videos = [*list(standard_folds("mosei"))[:20], "in-no-fold"]
    labels = write_sequence(
        tmp_path / "labels.csd", dict.fromkeys(videos, ([[-1.0], [2.0]], [[0, 1], [1, 2]]))
    )
    data = load_sentiment_dataset(labels)
    assert data.num_rows == {"train": 40}
    assert source_info(data)["notes"]["clips dropped because their video is in no standard fold"] == 2


def test_the_papers_features_are_chosen_unless_others_are_named(clips, tmp_path):
    write_csd(clips, tmp_path)
    for name, width in (("Visual_Facet_41", 47), ("Visual_OpenFace_2", 713), ("TimestampedWordVectors", 300)):
        videos = {clip["group"]: (np.ones((1, width)), [[0, 2000]]) for clip in clips["train"]}
        write_sequence(tmp_path / f"CMU_MOSI_{name}.csd", videos)
    assert load_sentiment_dataset(tmp_path)["train"].features["video"].shape == (None, 47)
    data = load_sentiment_dataset(tmp_path, columns={"video": "CMU_MOSI_Visual_OpenFace_2.csd", "audio": ""})
    assert data["train"].features["video"].shape == (None, 713)
    assert data["train"][0]["audio"] == []
    assert source_info(data)["feature_set"]["video"]["extractor"] == "OpenFace"
    with pytest.raises(ValueError, match="has no file 'absent'"):
        load_sentiment_dataset(tmp_path, columns={"video": "absent"})


@pytest.mark.parametrize("shifted", [False, True])
def test_words_are_shifted_back_only_where_they_are_shifted(shifted, tmp_path):
    rng = np.random.default_rng(0)
    words = ["w" * letters for letters in rng.integers(1, 10, 300)]
    edges = np.cumsum([0, *(0.1 + 0.04 * len(word) + rng.uniform(0, 0.2) for word in words)])
    stored = ["sp", *words[:-1]] if shifted else words
    timed = (np.array(stored, "S")[:, None], np.stack([edges[:-1], edges[1:]], axis=1))
    write_sequence(tmp_path / "a.csd", {"talk": timed})
    write_sequence(tmp_path / "b.csd", {"talk": ([[-1.0]], [[edges[10], edges[15]]])})
    data = load_sentiment_dataset(tmp_path)
    assert data["train"]["text"] == [" ".join(words[10:15])]
    assert ("shifted by one" in str(source_info(data)["notes"])) == shifted


def test_files_that_the_sdk_has_aligned(tmp_path):
    spans = [[0, 1], [1, 2], [2, 3]]
    write_sequence(tmp_path / "labels.csd", {"talk[3]": ([[-2.0]], [[0, 3]])})
    write_sequence(tmp_path / "words.csd", {"talk[3]": ([[b"not"], [b"sp"], [b"good"]], spans)})
    write_sequence(tmp_path / "COVAREP.csd", {"talk[3]": ([[1.0], [2.0], [3.0]], spans)})
    expected = {"id": "talk[3]", "group": "talk", "text": "not good", "audio": [[1.0], [3.0]], "video": []}
    assert load_sentiment_dataset(tmp_path)["train"][0] == expected | {"label": -2.0}


@pytest.mark.parametrize("name", ["Labels", "TimestampedWords"])
def test_a_missing_sequence_is_named(name, clips, tmp_path):
    (write_csd(clips, tmp_path) / f"CMU_{name}.csd").unlink()
    with pytest.raises(ValueError, match=f"has no {name} sequence"):
        load_sentiment_dataset(tmp_path)


def test_wrong_files_in_the_folder_are_named(clips, tmp_path):
    audio = write_csd(clips, tmp_path) / "CMU_COVAREP.csd"
    audio.write_bytes(audio.read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"CMU_COVAREP\.csd is cut short"):
        load_sentiment_dataset(tmp_path)
    write_sequence(audio, {"another-video": (np.ones((1, 74)), [[0, 1]])})
    with pytest.raises(ValueError, match="no video in common"):
        load_sentiment_dataset(tmp_path)
    with h5py.File(audio, "w") as file:
        file.create_group("words")
    with pytest.raises(ValueError, match=r"not a \.csd sequence"):
        load_sentiment_dataset(tmp_path)
