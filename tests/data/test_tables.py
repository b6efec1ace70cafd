import json

import numpy as np
import openpyxl
import pytest
from data_samples import WRITERS, label_rows, write_csv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spefe_hf.data import EMOTIONS, load_sentiment_dataset, source_info
from spefe_hf.data.splits import seeded_split
from spefe_hf.data.tables import open_table

quick = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
CLEAN = 'video_id,clip_id,text,label,mode\n007,1,NA,-1.5,train\n-3g5,2,"null, really",0.25,train\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "My clips, January,,,\n,,,,\n" + CLEAN.replace("train\n", "train\n\n,,,,\n"),
        CLEAN.replace("video_id,clip_id,text,label,mode", "Video ID, CLIP_ID, Text ,Label,Split"),
        CLEAN.replace("\n", ",,\n").replace("train", " Train").replace("-1.5", "\N{MINUS SIGN}1.5"),
        "sep=;\nvideo_id;clip_id;text;label;mode\n007;1;NA;-1,5;train\n-3g5;2;null, really;0,25;train",
        "video_id\tclip_id\ttext\tlabel\tmode\n007\t1\tNA\t-1.5\ttrain\n-3g5\t2\tnull, really\t.25\ttrain\n",
        '{"video_id": "007", "clip_id": 1, "text": "NA", "label": -1.5, "mode": "train"}\n\n'
        '{"video_id": "-3g5", "clip_id": "2", "text": "null, really", "label": "0.25", "mode": "train"}',
    ],
)
def test_a_table_as_people_save_it(load, content):
    assert load(content)["train"].select_columns(["id", "group", "text", "label"]).to_dict() == {
        "id": ["007$_$1", "-3g5$_$2"],
        "group": ["007", "-3g5"],
        "text": ["NA", "null, really"],
        "label": [-1.5, 0.25],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("review,label\nfine,1\n", "no 'text' column; its columns are 'review', 'label'"),
        ("text\nfine\n", "no 'label' column"),
        ("text,label,Label\nfine,1,2\n", "2 columns for the label"),
        ("id,text,label\na,fine,1\n\nb,bad,negative\n", "line 4: the label of clip 'b' is 'negative'"),
        ("text,label\nfine,\n", "line 2: the label of clip '1' is ''"),
        ("label,text\n1,fine, really\n", "line 2: 3 cells under 2 headers"),
        ('label,text\n1,"fine\n2,good\n', "line 2: .* quote is left open"),
        ('text\tlabel\n"fine\t1\nbad\t-1\ngood"\t2\n', "line 2: a quoted cell runs over other rows"),
        ("text,label,split\nfine,1,holdout\n", "line 2: the split is 'holdout'"),
        ("video_id,text,label\n#NAME?,fine,1\n", "line 2: .*spreadsheet"),
        ("text,label,audio\nfine,1,absent.npy\n", "'absent.npy', and there is no such file"),
        ('{"text": "a", "label": 1}\n{"text": "b", "lab', "line 2 is not a whole JSON object"),
        ('{"text": "a", "label": 1, "audio": [[1, 2], [3]]}', "line 1.* not a matrix"),
        ('{"text": "a", "label": 1, "audio": [1, 2]}', r"shape \(steps, width\)"),
        ('{"text": "cut \\ud83d", "label": 1}', "surrogate"),
        ('{"text": ["a"], "label": 1}', "one value for its text"),
    ],
    ids=lambda value: value[:30],
)
def test_a_table_that_cannot_be_read_says_where_and_why(load, content, cause):
    with pytest.raises((ValueError, OSError), match=rf"clips\.csv.*{cause}"):
        load(content)


@quick
@given(
    st.lists(st.text(st.sampled_from('ab ,;"\n|é😀=#'), max_size=8), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_text_stays_text(tmp_path, texts, delimiter):
    path = write_csv([{"text": text, "label": 1} for text in texts], tmp_path / "texts.csv", delimiter)
    assert [row["text"] for row in open_table(path).rows()] == [text.strip() for text in texts]


def test_columns_can_be_named_and_ignored(load):
    content = "Review,text,Stars,video,mode\nloved it,x,-2,talk,online\n"
    data = load(content, columns={"text": "review", "label": "Stars", "group": "video", "split": ""})
    expected = {"id": "1", "group": "talk", "text": "loved it", "audio": [], "video": [], "label": -2.0}
    assert data["train"][0] == expected
    assert source_info(data)["name"] == "clips.csv"
    with pytest.raises(ValueError, match="no 'Nope' column"):
        load(content, columns={"label": "Nope"})
    with pytest.raises(ValueError, match="'lable' is not a column"):
        load(content, columns={"lable": "Stars"})


def test_texts_to_score_keep_their_order_and_get_no_split(load):
    texts = [f"text {number}" for number in range(9000)]
    data = load("text\n" + "\n".join(texts), require_labels=False)
    assert list(data) == ["test"]
    assert data["test"].column_names == ["id", "group", "text", "audio", "video"]
    assert data["test"].data["text"].to_pylist() == texts
    assert data["test"][-1]["id"] == "9000"
    partly = load("text,label\na,1\nb,\nc,good\n", require_labels=False)
    np.testing.assert_array_equal(partly["test"]["label"], [1, np.nan, np.nan])


def test_title_lines_and_a_guessed_label_column_are_counted(load, caplog):
    notes = source_info(load("Reviews\ntext,rating,Score\na,1,1\nb,2,-1\n"))["notes"]
    guessed = "labels read from the column 'Score' (--column label=HEADER names another)"
    assert notes == {"lines skipped above the header": 1, guessed: 2}
    assert guessed in caplog.text
    assert source_info(load("text,rating\na,-1\n", columns={"label": "rating"}))["notes"] == {}


@pytest.mark.parametrize(
    "content",
    [
        'Title\n\ntext,note\na,\n,\n"b\nb",\n\nc,\n',
        '{"text": "a"}\n\n{"text": "b"}\n\n{"text": "c"}\n',
    ],
)
def test_a_made_up_id_is_the_rows_place(load, content):
    assert load(content, require_labels=False)["test"]["id"] == ["1", "3", "5"]


@pytest.mark.parametrize("length", [200_000, 2_000_000])
def test_a_very_long_row_loads_whole(load, length):
    text = "so good " * (length // 8) + "café"
    data = load(f'text,label\n"{text}",1\nbad,-1\n', require_labels=False)["test"]
    assert (data["text"], data["id"]) == ([text, "bad"], ["1", "2"])


def test_a_line_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr("spefe_hf.data.table_files.MAX_TEXT", 1000)
    with pytest.raises(ValueError, match="past the limit"):
        load("a" * 2000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("text", ["€5", "naïve", "didn\u2019t “like” it…", "schön größer"])
def test_encodings_that_spreadsheets_write(tmp_path, encoding, text):
    (tmp_path / "f.csv").write_text("größe\tb\n1,5\t2\n", encoding)
    rows = "plain\t-1\t\r\n" * 300 + f"{text}\t2\tf.csv\r\n"
    (tmp_path / "clips.txt").write_bytes(f"text\tlabel\taudio\r\n{rows}".encode(encoding))
    data = load_sentiment_dataset(tmp_path / "clips.txt", require_labels=False)
    assert (data["test"][-1]["text"], data["test"][-1]["audio"]) == (text, [[1.5, 2]])
    assert source_info(data)["feature_set"]["audio"]["columns"].startswith("größe to b")
    assert list(source_info(data)["notes"].values()) == ([] if "8" in encoding else [2])


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_gives_the_sheet_that_holds_the_table(tmp_path):
    write_workbook(tmp_path / "f.xlsx", features=[["a", "b"], [1.5, 2]])
    rows = [
        ["Reviews"],
        ["text", "label", "audio"],
        ['a "café",\nreally', 0.1, "f.xlsx"],
        [],
        [1984, -2, None, "?"],
    ]
    book = write_workbook(tmp_path / "book.xlsx", about=[["Made in May"]], clips=rows)
    data = load_sentiment_dataset(book, require_labels=False)
    assert data["test"].select_columns(["id", "text", "label", "audio"]).to_dict() == {
        "id": ["1", "3"],
        "text": ['a "café",\nreally', "1984"],
        "label": [np.float32(0.1), -2],
        "audio": [[[1.5, 2]], []],
    }
    assert source_info(data)["notes"]["sheets left unread beside 'clips'"] == 1
    with pytest.raises(ValueError, match=r"book\.xlsx, row 6: .*'#REF!'"):
        load_sentiment_dataset(write_workbook(book, clips=[*rows, ["bad", "#REF!"]]))


def test_a_folders_workbook_counts_only_where_there_is_nothing_else(tmp_path):
    write_workbook(tmp_path / "clips.xlsx", clips=[["text", "label"], ["sheet", -1]])
    assert load_sentiment_dataset(tmp_path)["train"]["text"] == ["sheet"]
    (tmp_path / "clips.csv").write_text("text,label\nexport,-1\n")
    assert load_sentiment_dataset(tmp_path)["train"]["text"] == ["export"]


def test_the_label_file_beside_a_pickle_may_be_utf_16(clips, tmp_path):
    pickle = WRITERS["mult"](clips, tmp_path)
    (tmp_path / "label.csv").write_text((tmp_path / "label.csv").read_text(), "utf-16")
    data = load_sentiment_dataset(pickle)
    assert data["test"]["text"] == [clip["text"] for clip in clips["test"]]
    assert source_info(data)["notes"] == {"files whose encoding was taken to be UTF-16": 1}


def test_emotion_columns(load):
    data = load(f"text,label,{','.join(EMOTIONS[::-1])}\nfine,1,5,4,3,2,1,0\n")
    assert data["train"][0]["emotions"] == [0, 1, 2, 3, 4, 5]


def test_a_key_that_appears_late_is_read(load):
    rows = [{"text": "a"}] * 9000 + [{"text": "b", "audio": [[1, 2]]}]
    data = load("\n".join(map(json.dumps, rows)), require_labels=False)["test"]
    assert (data[0]["audio"], data[-1]["audio"]) == ([], [[1, 2]])


@pytest.mark.parametrize(("column", "cell"), [("speaker", "s{0}"), ("video_id", "v{0}"), ("id", "v{0}[{1}]")])
def test_a_made_split_keeps_groups_together(load, column, cell):
    content = f"{column},text,label\n" + "".join(f"{cell.format(n % 20, n)},t,-1\n" for n in range(200))
    data = load(content)
    groups = [set(split["group"]) for split in data.values()]
    assert data.num_rows == {"train": 160, "validation": 20, "test": 20}
    assert sum(map(len, groups)) == len(set.union(*groups)) == 20
    assert load(content)["test"]["id"] == data["test"]["id"] != load(content, seed=1)["test"]["id"]


def test_benchmark_clips_without_a_split_get_the_standard_one(clips, tmp_path):
    data = load_sentiment_dataset(write_csv(label_rows(clips), tmp_path / "a.csv"), columns={"split": ""})
    assert data["test"]["text"] == [clip["text"] for clip in clips["test"]]
    assert source_info(data)["split"] == "standard"


@quick
@given(st.dictionaries(st.text("abc", max_size=4), st.integers(1, 500), min_size=1), st.integers(0, 9))
def test_a_seeded_split_fills_every_split_it_can(sizes, seed):
    assigned = seeded_split(sizes, seed)
    assert assigned.keys() == sizes.keys()
    assert set(assigned.values()) == set(["train", "validation", "test"][: len(sizes)])
    assert assigned == seeded_split(dict(reversed(sizes.items())), seed)


@pytest.fixture
def features(load, tmp_path):
    """Loads a table whose clips have these feature files."""

    def features(*contents):
        for number, content in enumerate(contents):
            with (tmp_path / f"f{number}").open("wb") as file:
                file.write(content.encode()) if isinstance(content, str) else np.save(file, content)
        rows = "".join(f"a b c,f{number}\n" for number in range(len(contents)))
        return load(f"text,video\n{rows}no file,\n", require_labels=False)["test"]

    return features


@pytest.mark.parametrize(
    ("content", "extractor"),
    [
        (
            "frame, face_id, timestamp, success, a, b\n1, 0, 0.0, 1, 1.5, 2\n,,,,,\n2, 0, 0.1, 1, 3, 4\n",
            "OpenFace",
        ),
        ("frame,face_id,success,a,b\n1,0,1,9,9\n1,1,1,1.5,2\n2,1,1,3,4\n", "OpenFace"),
        ("name;frameTime;a;b\n'unknown';0.00;1.5e+00;2\n'unknown';0.01;3;4\n", "openSMILE"),
        (
            "file,start,end,a,b\nx.wav,0 days,0 days 00:00:01,1.5,2\nx.wav,0 days,0 days 00:00:02,3,4\n",
            "openSMILE",
        ),
        ("\ufeffa;b\r\n1,5;2\r\n\r\n3;4\r\n", None),
        ('"frame"," Face ID"," success"," a"," b"\n1,0,1,1.5,2\n  \n2,0,1,3,4\n', "OpenFace"),
        ("1.5,2\n3,4\n", None),
        ("0,1\n1.5,2\n3,4\n", None),
        (",0,1\n0,1.5,2\n1,3,4\n", None),
        (np.array([[1.5, 2], [3, 4]]), None),
    ],
)
def test_feature_files(features, content, extractor):
    data = features(content)
    assert data["video"] == [[[1.5, 2], [3, 4]], []]
    assert source_info(data)["feature_set"]["video"].get("extractor") == extractor


def test_the_feature_set_knows_the_order_of_named_columns(features):
    assert (
        source_info(features("a,b\n1,2\n"))["feature_set"]
        != source_info(features("b,a\n2,1\n"))["feature_set"]
    )


def test_frames_without_a_face_are_missing_and_columns_go_by_name(features):
    data = features(
        "frame,success,a,b\n1,0,0,0\n2,1,1,2\n",
        "frame,success,b,a\n1,1,2,1\n",
        "frame,success,a,b\n1,0,0,0\n",
    )
    np.testing.assert_array_equal(data[0]["video"], [[np.nan, np.nan], [1, 2]])
    assert data[1:3]["video"] == [[[1, 2]], []]
    assert source_info(data)["notes"]["OpenFace frames without a face, kept as missing steps"] == 2


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (["a,b\n1,2\n", "a,c\n1,2\n"], "differ in 2 columns"),
        (["a,b\n1,high\n"], "not a number"),
        (["a,b\n1,2,3\n"], "another length"),
        (["a,b\n1,2\n3"], "another length"),
        (["@relation features\n"], "ARFF"),
        ([np.zeros((2, 2, 2))], r"shape \(2, 2, 2\)"),
        ([np.zeros((1, 5000))], "past the limit"),
        ([np.array([{}])], "not a complete array of numbers"),
    ],
)
def test_a_bad_feature_file_is_named(features, contents, cause):
    with pytest.raises(ValueError, match=f"f0.*{cause}"):
        features(*contents)
