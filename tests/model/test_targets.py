import numpy as np
import pytest
import torch
from tiny import build_model, random_clips
from torch.nn import functional
from transformers import AutoModel, pipeline

from spefe_hf import Target
from spefe_hf.common_spefe import MOSEI_EMOTIONS, SENTIMENT

STARS = Target(low=1, high=5)
MOOD = Target("mood", "classes", ("calm", "cross", "glad"))


def test_another_scale_is_the_same_model_in_other_units(tiny_backbone, processor):
    plain, stars = (build_model(tiny_backbone, targets=[target]) for target in (SENTIMENT, STARS))
    batch = processor.collate(random_clips(0))
    expected, found = plain(**batch), stars(**batch | {"labels": 3 + batch["labels"] * 2 / 3})
    torch.testing.assert_close(found.logits, 3 + expected.logits * 2 / 3)
    torch.testing.assert_close(found.loss, expected.loss)
    assert [STARS.describe([score])["label"] for score in (2.6, 3, 3.4)] == [
        "negative",
        "neutral",
        "positive",
    ]


def test_classes_have_cross_entropy_and_probabilities(tiny_backbone, processor):
    model, indices = build_model(tiny_backbone, targets=[MOOD]), torch.arange(7) % 3
    clips = [clip | {"mood": MOOD.names[at]} for clip, at in zip(random_clips(0), indices, strict=True)]
    batch = processor.collate(clips, targets=model.config.targets)
    output = model(**batch)
    torch.testing.assert_close(output.loss, functional.cross_entropy(output.logits, indices))
    torch.testing.assert_close(model(**batch | {"labels": indices}).loss, output.loss)

    pipe = pipeline("multimodal-sentiment", model, processor=processor, device="cpu")
    result = pipe(clips[0] | {"text": "loved it"}, explain=True)
    assert sum(result["scores"].values()) == pytest.approx(1)
    assert result["score"] == result["scores"][result["label"]] == max(result["scores"].values())
    without = pipe(clips[0] | {"text": "it"})["scores"][result["label"]]
    assert result["words"][0]["effect"] == pytest.approx(result["score"] - without, abs=1e-5)
    with pytest.raises(ValueError, match="Unknown class of mood 'gald'"):
        processor.collate([{"text": "a", "mood": "gald"}], targets=[MOOD])


def test_several_targets_skip_the_clips_that_lack_them(tiny_backbone, processor, tmp_path):
    build_model(tiny_backbone, targets=[SENTIMENT, MOSEI_EMOTIONS, MOOD]).save_pretrained(tmp_path)
    model = AutoModel.from_pretrained(tmp_path)
    clips = [{"text": "good", "label": 2.0, "mood": None}, {"text": "bad", "label": np.nan, "mood": "cross"}]
    output = model(**processor.collate(clips, targets=model.config.targets))
    expected = (output.logits[0, 0] - 2) ** 2 - output.logits[1, 7:].log_softmax(0)[1]
    torch.testing.assert_close(output.loss, expected)
    output.loss.backward()
    assert not model.score.weight.grad[1:7].any()

    pipe = pipeline("multimodal-sentiment", model, processor=processor, device="cpu")
    result = pipe("good")
    assert result["score"] == pytest.approx(output.logits[0, 0].item(), abs=1e-5)
    assert {name: tuple(own["scores"]) for name, own in result["targets"].items()} == {
        "emotions": MOSEI_EMOTIONS.names,
        "mood": MOOD.names,
    }
    assert pipe("")["targets"]["mood"] == {"score": None, "label": None, "scores": None}


def test_a_loaded_model_takes_other_targets(saved_model):
    for override, expected in (({"num_labels": 6}, MOSEI_EMOTIONS), ({"targets": [MOOD]}, MOOD)):
        model = AutoModel.from_pretrained(saved_model, ignore_mismatched_sizes=True, **override)
        assert model.config.get_targets() == [expected]
        assert model.score.out_features == len(expected.names)


@pytest.mark.parametrize(
    "fields",
    [{"low": 5, "high": 1}, {"neutral": 4}, {"kind": "class"}, {"kind": "classes", "names": ["a", "a"]}],
)
def test_a_bad_target_is_an_error(fields):
    with pytest.raises(ValueError, match=r"target|scale"):
        Target(**fields)
