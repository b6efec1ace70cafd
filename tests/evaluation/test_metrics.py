import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spefe_hf import SentimentMetric, sentiment_metrics

SCORES, LABELS = [2.4, -1.0, 0.4, -0.2, 3.8, 0.0], [2.0, -2.0, -1.0, 0.0, 2.6, 1.0]


def test_a_worked_example():
    # Without the label 0: two hits and one miss of three positives, one hit and one miss of two negatives.
    assert sentiment_metrics(SCORES, LABELS) == pytest.approx(
        {
            "mae": 5.2 / 6, "corr": np.corrcoef(SCORES, LABELS)[0, 1], "acc2_non0": 3 / 5,
            "f1_non0": 3 / 5 * 2 / 3 + 2 / 5 * 1 / 2, "acc2_has0": 4 / 6,
            "f1_has0": 4 / 6 * 3 / 4 + 2 / 6 * 1 / 2,
            "acc5": 3 / 6, "acc7": 3 / 6, "f1_positive": 2 / 3,
        }
    )  # fmt: skip


def test_metrics_equal_mmsa(real_data):
    reference = json.loads((real_data / "mosi" / "metrics-reference.json").read_text())
    metrics = sentiment_metrics(reference["predictions"], reference["references"])
    assert {name: round(metrics[name], 4) for name in reference["expected"]} == reference["expected"]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.permutations(range(6)))
def test_order_and_column_shape_do_not_matter(order):
    shuffled = sentiment_metrics(np.array(SCORES)[order, None], np.array(LABELS)[order])
    assert shuffled == pytest.approx(sentiment_metrics(SCORES, LABELS))


def test_undefined_metrics_are_nan():
    def undefined(labels):
        return {name for name, value in sentiment_metrics([1, 2], labels).items() if math.isnan(value)}

    non0, has0 = {"acc2_non0", "f1_non0", "f1_positive"}, {"acc2_has0", "f1_has0"}
    assert undefined([0, 0]) == non0 | has0 | {"corr"}
    assert undefined([1, 3]) == undefined([0, 1]) == undefined([-1, -2]) == non0 | has0
    assert undefined([-1, 0]) == non0
    assert undefined([-1, 1]) == set()


@pytest.mark.parametrize(("scores", "labels"), [([1], [1, 2]), ([], []), ([np.nan], [1]), ([1], [np.inf])])
def test_bad_input_is_an_error(scores, labels):
    with pytest.raises(ValueError, match=r"shapes|not finite"):
        sentiment_metrics(scores, labels)


def test_each_emotion_gets_mae_and_f1():
    labels, scores = np.zeros((4, 6)), np.full((4, 6), 0.1)
    labels[:2, 1], scores[0, 1] = 1, 1
    metrics = sentiment_metrics(scores, labels)
    assert (metrics["mae_happy"], metrics["f1_happy"]) == pytest.approx((0.1, np.nan), nan_ok=True)
    assert (metrics["mae_sad"], metrics["f1_sad"]) == pytest.approx((1.1 / 4, (2 / 3 + 4 / 5) / 2))


def test_the_evaluate_metric_works_offline(monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("went online"))
    metric = SentimentMetric()
    metric.add_batch(predictions=np.array(SCORES[:5])[:, None], references=LABELS[:5])
    metric.add(prediction=SCORES[5], reference=LABELS[5])
    assert (
        metric.compute()
        == metric.compute(predictions=SCORES, references=LABELS)
        == sentiment_metrics(SCORES, LABELS)
    )
