import json
import math

import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given, settings
from hypothesis import strategies as st

from spefe_hf import SentimentMetric, Target, sentiment_metrics
from spefe_hf.evaluation.metrics import selection_metric, target_metrics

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


STARS, SIMS = Target(low=1, high=5), Target(low=-1, high=1)
MOOD = Target("mood", "classes", ("calm", "cross", "glad", "rare"))


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(5))
def test_class_metrics_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    logits, true = rng.normal(size=(12, 4)) - [0, 0, 0, seed], rng.integers(3, size=12)
    predicted = logits.argmax(1)
    expected = {
        "accuracy": sklearn.metrics.accuracy_score(true, predicted),
        "balanced_accuracy": sklearn.metrics.balanced_accuracy_score(true, predicted),
        "f1_macro": sklearn.metrics.f1_score(true, predicted, average="macro"),
        "f1_weighted": sklearn.metrics.f1_score(true, predicted, average="weighted"),
    }
    assert target_metrics(logits, np.eye(4)[true], [MOOD]) == pytest.approx(expected)
    assert target_metrics(logits, true, [MOOD]) == pytest.approx(expected)


def test_a_scale_is_judged_about_its_neutral_point():
    metrics = target_metrics([4.4, 4.4, 4.4, 4.4, 5.7], [1, 2, 3, 4, 5], [STARS])
    assert list(metrics) == ["mae", "corr", "acc2_non0", "f1_non0", "acc2_has0", "f1_has0", "acc5"]
    assert (metrics["acc2_non0"], metrics["acc2_has0"], metrics["acc5"]) == pytest.approx((0.5, 0.6, 0.4))
    assert np.isnan(target_metrics([4, 5], [4, 5], [STARS])["acc2_non0"])
    assert "acc101" not in target_metrics([10, 60], [20, 90], [Target(low=0, high=100)])


def test_ch_sims_has_mmsas_classes_and_clipped_scores():
    scores, labels = [-1.6, 0.0, 0.1, 0.7, 0.71, -0.1], [-1.0, 0.0, 0.0, 0.8, 0.8, 0.0]
    metrics = target_metrics(scores, labels, [SIMS])
    assert metrics.pop("corr") == pytest.approx(np.corrcoef(np.clip(scores, -1, 1), labels)[0, 1])
    f1 = 4 / 6 * 6 / 7 + 2 / 6 * 4 / 5
    assert metrics == pytest.approx({"mae": 0.39 / 6, "acc2": 5 / 6, "f1": f1, "acc3": 5 / 6, "acc5": 4 / 6})


def test_several_targets_are_each_judged_on_the_clips_that_have_them():
    labels = np.hstack([STARS.encode([1, None, 5]), MOOD.encode([None, "calm", "glad"])])
    logits = np.hstack([[[2], [9], [5]], np.eye(4)[[3, 0, 1]]])
    metrics = target_metrics(logits, labels, [STARS, MOOD])
    assert (metrics["mae"], metrics["mood/accuracy"]) == (0.5, 0.5)
    for clip, absent in ((0, "mood/f1_macro"), (1, "mae")):
        alone = target_metrics(logits[[clip]], labels[[clip]], [STARS, MOOD])
        assert list(alone) == list(metrics)
        assert np.isnan(alone[absent])
    assert selection_metric([STARS, MOOD]) == ("mae", False)
    assert selection_metric([MOOD, STARS]) == ("f1_macro", True)
