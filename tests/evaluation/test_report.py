import re
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from datasets import Dataset
from tiny import build_model

from spefe_hf import SpefePipeline, Target
from spefe_hf.evaluation import figures, intervals, report
from spefe_hf.evaluation.charts import Axis
from spefe_hf.evaluation.scoring import ScoredSplit, load_pipeline, score_split

pytest.importorskip("sklearn")

MARKUP = '<b class="x">bold</b> & {{ 7 * 7 }} </table> café'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def pipe(saved_model):
    return load_pipeline(saved_model)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 100)

    def write(pipe, dataset):
        scored = score_split(pipe, dataset, "validation")
        report.write_report(pipe, dataset, scored, tmp_path / "new" / "report.html")
        return Page(tmp_path / "new" / "report.html"), scored

    return write


def test_the_page_stands_alone_and_says_what_it_shows(write, pipe, demo, saved_model, monkeypatch):
    monkeypatch.setattr(report, "MAX_DRAWN", 12)
    monkeypatch.setattr(report, "MAX_DAMAGED", 10)
    split = demo["validation"].select(range(0, 200, 10))
    page, scored = write(pipe, split)
    worst = int(np.abs(scored.scores - scored.labels).argmax())

    assert "saved on demo (synthetic)" in page.text
    assert f"MAE{scored.metrics['mae']:.3f}[" in page.text
    assert f"Score {split['id'][worst]}{split['text'][worst]}" in page.text  # the first row
    assert "sample of 12 of the 20 clips" in page.text
    assert "sample of 10 of the 20 clips" in page.text
    assert (page.tags.count("svg"), page.source.count('class="dot')) == (7, 24)
    assert not {"script", "link", "img"} & set(page.tags)
    assert not re.search(r"url\(|@import|http:|https:|\b(nan|None)\b", page.source)
    assert str(saved_model.parent) not in page.source


def test_users_text_stays_text_even_in_a_split_of_one_clip(write, pipe):
    page, _ = write(pipe, Dataset.from_list([{"id": MARKUP, "text": MARKUP, "label": 0.0}]))
    assert page.text.count(MARKUP) == 3  # a tooltip, and the id and text among the worst errors
    assert "b" not in page.tags
    assert "synthetic" not in page.text
    for notice in ("There are no intervals", "There is no t-SNE map", "No audio or video was found"):
        assert notice in page.text


def test_six_emotions_get_a_matrix_and_a_plot_each(write, tiny_backbone, processor, demo):
    emotions = np.random.default_rng(0).integers(0, 3, (10, 6)) / 3
    split = demo["validation"].select(range(0, 200, 20)).add_column("emotions", emotions.tolist())
    model = build_model(tiny_backbone, num_labels=6, audio_dim=None, video_dim=None)
    page, scored = write(SpefePipeline(model, processor=processor), split)
    assert page.attributes.count(("class", "confusion")) == 6
    assert page.tags.count("svg") == 6 + 1 + 1
    assert f"F1 (fear){100 * scored.metrics['f1_fear']:.1f}" in page.text
    assert "Acc-2" not in page.text


def test_the_confusion_matrices_agree_with_the_metrics():
    labels, scores = np.array([[-3, -1, 0, 0.4, 2, 2.6], [-3.8, 1, 1, 0, 2.5, 3]])[..., None]
    scored = ScoredSplit("validation", list("abcdef"), [Target()], labels, scores)
    two, seven = figures.Judged.each(scored)[0].confusions().values()
    assert two.counts.tolist() == [[1, 1], [1, 2]]
    assert seven.counts[2][4] == 1  # labelled -1, scored +1
    assert np.trace(two.counts) / 5 == scored.metrics["acc2_non0"]
    assert np.trace(seven.counts) / 6 == scored.metrics["acc7"]


def test_a_matrix_of_very_many_classes_still_counts_every_clip():
    target, rng = Target(kind="classes", names=tuple(map(str, range(30)))), np.random.default_rng(0)
    labels, scores = np.eye(30)[rng.integers(30, size=(2, 200))]
    (judged,) = figures.Judged.each(ScoredSplit("validation", ["a"] * 200, [target], labels, scores))
    (table,) = judged.confusions().values()
    assert (table.counts.shape, table.counts.sum(), table.classes[-1]) == ((21, 21), 200, "all others")


@pytest.mark.parametrize("values", [[-3, 3], [0, 100], [0, 0.9], [2, 2], [0.7, 0.71], [-1e4, 3]])
def test_an_axis_covers_its_values_and_has_ticks(values):
    axis = Axis.around("", values)
    assert all(0 <= axis.share(value) <= 1 for value in [*values, *axis.ticks])
    assert 1 <= len(axis.ticks) <= 9


def test_only_an_earlier_report_is_replaced(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    (tmp_path / "earlier.html").write_text(report._TEMPLATE.read_text())
    assert report.check_report(tmp_path / "earlier.html")
    with pytest.raises(FileExistsError, match="not an earlier report"):
        report.check_report(tmp_path / "index.html")
    with pytest.raises(ValueError, match=r"must end in \.html"):
        report.check_report(tmp_path / "labels.csv")
    with pytest.raises(OSError, match="not a writable folder"):
        report.check_report(tmp_path / "index.html" / "report.html")


def test_other_clips_scores_and_a_missing_extra_are_named(pipe, small_demo, tmp_path, monkeypatch):
    scored = score_split(pipe, small_demo["test"], "test")
    with pytest.raises(ValueError, match="not of these clips"):
        report.write_report(pipe, small_demo["validation"], scored, tmp_path / "report.html")
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ValueError, match=r"scikit-learn.*\[report\]"):
        report.write_report(pipe, small_demo["test"], scored, tmp_path / "report.html")
