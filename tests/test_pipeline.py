import itertools
import json
import re
import shutil

import numpy as np
import pandas
import peft
import pytest
import torch
from tiny import WORDS, build_model, random_clips, write_backbone
from transformers import AutoModel, pipeline

from spefe_hf import SpefeTrainer, SpefeTrainingArguments, Target, precision
from spefe_hf.evaluation.scoring import load_pipeline, score_split

TASK = "multimodal-sentiment"


@pytest.fixture(scope="module")
def pipe(saved_model):
    return pipeline(TASK, model=str(saved_model), device="cpu")


def scores(results):
    return [result["score"] for result in results]


@pytest.mark.parametrize("batch_size", [1, 2, 64])
@pytest.mark.parametrize("container", [list, tuple, iter])
def test_scores_equal_the_models_in_the_inputs_order(pipe, processor, container, batch_size):
    clips = [clip | {"id": index} for index, clip in enumerate(random_clips(0, count=40, longest=30))]
    clips = [clip | {"text": clip["text"] or "good"} for clip in clips]
    results = list(pipe(container(clips), batch_size=batch_size))
    assert [result["id"] for result in results] == list(range(40))
    np.testing.assert_allclose(
        scores(results), pipe.model(**processor.collate(clips)).logits[:, 0].detach(), atol=1e-5
    )


def test_a_dataset_gives_a_result_for_each_row(pipe, small_demo):
    results = pipe(small_demo["test"].add_column("extra", list(range(10))))
    assert results == pipe(list(small_demo["test"]))
    assert [result["id"] for result in results] == small_demo["test"]["id"]
    assert pipe(small_demo["test"]["text"]) == pipe(small_demo["test"]["text"][:])
    assert pipe(pandas.DataFrame({"text": ["good", "bad"]})) == pipe(["good", "bad"])
    assert pipe([]) == []


def test_a_string_that_names_a_recording_is_refused(pipe, tmp_path):
    name = str(tmp_path / "clip.MP4")
    as_text = pipe(name)
    (tmp_path / "clip.MP4").touch()
    for inputs in (name, ["good", name]):
        with pytest.raises(ValueError, match=r"Pass Path\("):
            pipe(inputs)
    assert pipe({"text": name}) == as_text
    assert pipe("x" * 5000 + " a.mp4")["modalities"] == ["text"]


@pytest.mark.parametrize("text", ["", " \t", "😡😡", "?!…", "-", "😍 !!", "\u200b", "好"])
def test_nothing_to_score_gets_no_score(pipe, text):
    empty = {"score": None, "label": None, "modalities": []}
    assert pipe(text) == empty
    assert pipe(["good", text, "bad"]) == [*pipe(["good", "bad"])[:1], empty, *pipe(["good", "bad"])[1:]]
    assert pipe(text, explain=True) == empty | {"effects": {}, "words": []}
    seen = pipe({"text": text, "video": np.ones((1, 20)), "audio": np.full((1, 5), np.nan)}, explain=True)
    assert seen["modalities"] == ["video"]
    assert isinstance(seen["score"], float)


def test_a_minus_sign_is_not_lost_with_the_punctuation(pipe):
    assert pipe("-3")["score"] == pipe("minus 3")["score"] != pipe("3")["score"]


@pytest.mark.parametrize("long", ["a " * 21_000, "a" * 300_000], ids=["tokens", "characters"])
def test_a_text_past_the_limit_is_named_and_costs_no_other_clip(pipe, processor, caplog, long):
    first, middle, last = pipe(["good", {"id": "x7", "text": long}, "bad"])
    assert [first, last] == pipe(["good", "bad"])
    assert middle["score"] is None
    assert "the limit is" in middle["error"]
    assert "'x7'" in caplog.text
    with pytest.raises(ValueError, match=r"'x7'.*the limit is"):
        pipe({"id": "x7", "text": long})
    assert processor.collate([{"text": long}])["input_ids"].shape[1] <= 20_000


def test_a_long_texts_explanation_keeps_each_word_in_its_window(pipe):
    words, audio = [*WORDS[:20], "zq7", *WORDS[20:25]], np.random.default_rng(0).normal(size=(8, 5))
    halves = [(words[:14], audio[:4]), (words[14:], audio[4:])]  # of 14 tokens each; "zq7" has three
    results = pipe([{"text": " ".join(text), "audio": steps} for text, steps in halves], explain=True)
    whole = pipe({"text": " ".join(words), "audio": audio}, explain=True)
    expected = [word["effect"] / 2 for result in results for word in result["words"]]
    assert [word["effect"] for word in whole["words"]] == pytest.approx(expected, abs=1e-5)


def test_an_endless_generator_streams(pipe):
    assert len(list(itertools.islice(pipe(itertools.repeat("good")), 3))) == 3


def test_labels():
    expected = ["negative", "neutral", "neutral", "neutral", "positive"]
    assert [Target().describe([score])["label"] for score in (-0.51, -0.5, 0, 0.5, 0.51)] == expected


def test_the_end_of_a_long_text_counts(pipe):
    text = " ".join(WORDS[:40])
    assert abs(pipe(f"{text} awful")["score"] - pipe(f"{text} great")["score"]) > 1e-4


def test_an_explanation_is_what_leaving_each_part_out_does(pipe, small_demo):
    clip = small_demo["test"][0] | {"text": "I loved it!"}
    result = pipe(clip, explain=True)
    for name in ("audio", "video"):
        assert result["effects"][name] == pytest.approx(
            result["score"] - pipe(clip | {name: None})["score"], abs=1e-5
        )
    assert [word["word"] for word in result["words"]] == ["I", "loved", "it!"]
    assert result["words"][1]["effect"] == pytest.approx(
        result["score"] - pipe(clip | {"text": "i it"})["score"], abs=1e-5
    )
    assert sum(word["share"] for word in result["words"]) == pytest.approx(1)
    assert pipe("", explain=True)["words"] == []


def test_emotions_are_named(tiny_backbone, processor):
    result = pipeline(TASK, model=build_model(tiny_backbone, num_labels=6), processor=processor)("good")
    assert list(result["scores"]) == ["happy", "sad", "anger", "surprise", "disgust", "fear"]
    assert result["score"] == result["scores"][result["label"]] == max(result["scores"].values())


@pytest.mark.parametrize(
    ("clip", "options", "message"),
    [
        ({"text": "a", "vision": None}, {}, "Unknown key 'vision'"),
        ({"id": "x1", "audio": np.ones((1, 5))}, {}, "'x1'.*text must be a string"),
        ({"id": "x2", "text": "a", "audio": np.ones((1, 74))}, {}, "'x2'.*width 74"),
        ({"text": "a", "feature_set": {"audio": {"extractor": "COVAREP"}}}, {}, "extractor 'COVAREP'"),
        (3, {}, "not int"),
        ("a", {"explian": True}, "Unknown pipeline option"),
        ("a", {"batch_size": 0}, "batch_size"),
        ("a " * 501, {"explain": True}, "up to 500 words"),
    ],
)
def test_bad_input_names_its_cause(pipe, clip, options, message):
    with pytest.raises(ValueError, match=message):
        pipe(clip, **options)


def test_a_dataset_of_other_features_is_refused_at_an_equal_width(pipe, small_demo):
    other = small_demo["test"].select(range(2))
    other.info.description = other.info.description.replace('"synthetic",', '"FACET",').replace(
        '"word"', '"frame"'
    )
    with pytest.raises(ValueError, match="trained on"):
        pipe(other)


def test_a_saved_pipeline_loads_without_the_trust_flag(pipe, tmp_path):
    pipe.save_pretrained(tmp_path)
    assert pipeline(TASK, model=str(tmp_path))("good")["score"] == pytest.approx(
        pipe("good")["score"], abs=1e-5
    )


@pytest.mark.parametrize("options", [{"dtype": "float32"}, {"dtype": torch.bfloat16, "device_map": "cpu"}])
def test_a_pipeline_is_saved_over_its_folder_whole_or_not_at_all(saved_model, tmp_path, monkeypatch, options):
    folder = shutil.copytree(saved_model, tmp_path / "model")
    pipe = pipeline(TASK, model=str(folder), **options)
    pipe.save_pretrained(folder)
    assert pipeline(TASK, model=str(folder), **options)("good") == pipe("good")

    before = {file: file.read_bytes() for file in folder.iterdir()}
    pipe.model.score.bias.data += 1
    pipe.processor.tokenizer.init_kwargs["unwritable"] = object()
    for part in (pipe, pipe.processor):
        with pytest.raises(TypeError):
            part.save_pretrained(folder)
        assert {file: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize("content", [b"", b"<html>", b"[1]"])
@pytest.mark.parametrize(
    "name",
    ["tokenizer.json", "tokenizer_config.json", "processor_config.json", "config.json", "model.safetensors"],
)
def test_a_damaged_file_is_named(saved_model, tmp_path, name, content):
    file = shutil.copytree(saved_model, tmp_path / "model") / name
    file.write_bytes(content)
    with pytest.raises(OSError, match=f"^{re.escape(str(file))} is damaged"):
        load_pipeline(file.parent)


def test_a_lost_tokenizer_is_an_error(saved_model, tmp_path):
    (shutil.copytree(saved_model, tmp_path / "model") / "tokenizer.json").unlink()
    with pytest.raises(OSError, match=r"no tokenizer\.json"):
        load_pipeline(tmp_path / "model")


def merge_lora(model):
    config = peft.LoraConfig(target_modules=["query", "value"], init_lora_weights=False)
    peft.get_peft_model(model, config).merge_and_unload()


def dense(model):
    return model.backbone.encoder.layer[0].output.dense


CHANGES = {
    "merged": merge_lora,
    "adapter": lambda model: peft.get_peft_model(
        model, peft.LoraConfig(target_modules=["dense"], init_lora_weights=False)
    ),
    "row": lambda model: dense(model).weight.data[77].fill_(1),
    "column": lambda model: dense(model).weight.data[:, 201].mul_(50),
    "value": lambda model: dense(model).weight.detach()[3, 9].fill_(100),
    "bias": lambda model: dense(model).bias.data.normal_(),
    "replaced": lambda model: setattr(
        dense(model), "weight", torch.nn.Parameter(dense(model).weight.T.contiguous())
    ),
    "setting": lambda model: setattr(model.config, "alpha", 0.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_bf16_follows_every_change_of_the_model(tmp_path, processor, small_demo, monkeypatch, change):
    monkeypatch.setattr(precision, "has_fast_bf16", lambda device: True)
    model = build_model(write_backbone(tmp_path, hidden_size=256, intermediate_size=256, num_hidden_layers=2))
    pipe, clip = pipeline(TASK, model, processor=processor, device="cpu"), small_demo["test"][0]
    before = pipe(clip)
    CHANGES[change](model)
    assert pipe(clip) == pipeline(TASK, model, processor=processor, device="cpu")(clip) != before


def test_bf16_is_close_leaves_the_model_alone_and_follows_its_training(
    tmp_path, processor, small_demo, monkeypatch
):
    monkeypatch.setattr(precision, "has_fast_bf16", lambda device: True)
    model = build_model(
        write_backbone(tmp_path / "wide", hidden_size=256, intermediate_size=256, num_hidden_layers=2)
    )
    fast, exact = (
        pipeline(TASK, model, processor=processor, device="cpu", dtype=dtype) for dtype in ("auto", "float32")
    )

    def error():
        return np.abs(np.subtract(scores(fast(small_demo["test"])), scores(exact(small_demo["test"])))).max()

    assert 1e-6 < error() < 0.03
    before = exact("good")["score"]
    args = SpefeTrainingArguments(str(tmp_path), max_steps=2, learning_rate=1e-3, use_cpu=True, bf16=False)
    SpefeTrainer(
        model,
        args,
        processing_class=processor,
        train_dataset=small_demo["train"],
        eval_dataset=small_demo["test"],
    ).train()
    assert abs(exact("good")["score"] - before) > 0.1
    assert 1e-6 < error() < 0.03
    fast.save_pretrained(tmp_path / "saved")
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path / "saved").state_dict(), model.state_dict())


@pytest.mark.parametrize(
    "trained_on", [{}, {"audio": {"extractor": "COVAREP"}, "video": {"extractor": "FACET"}}]
)
def test_features_from_recordings_never_reach_another_model(pipe, small_demo, monkeypatch, trained_on):
    monkeypatch.setattr(pipe.processor, "feature_set", trained_on)
    clips = small_demo["test"].select(range(3))
    ours = {"audio": {"extractor": "spefe-voice"}, "video": {"extractor": "spefe-blendshapes"}}
    clips.info.description = json.dumps({"feature_set": ours})
    assert scores(pipe(clips)) == scores(pipe(clips["text"][:]))
    assert pipe(clips[0] | {"feature_set": ours})["modalities"] == ["text"]
    with pytest.raises(ValueError, match="spefe-voice"):  # metrics of the words alone would mislead
        score_split(pipe, clips, "test")
