"""Building from a backbone, saving and loading, and the ways that transformers lets those fail quietly."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny import build_model, random_clips, write_backbone
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, AutoProcessor

from spefe_hf import SpefeConfig, SpefeForSentimentRegression

from_backbone = SpefeForSentimentRegression.from_backbone


def damaged_copy(folder, target, key):
    shutil.copytree(folder, target)
    weights = load_file(target / "model.safetensors")
    kept = {name: weight.clone() for name, weight in weights.items() if key not in name}
    assert len(kept) < len(weights)
    save_file(kept, target / "model.safetensors", {"format": "pt"})
    return target


@pytest.mark.parametrize(
    "model_type", ["bert", "roberta", "distilbert", "modernbert", "electra", "mpnet", "albert"]
)
def test_pretrained_encoder_and_token_head_arrive(tmp_path, model_type):
    stock = AutoModelForMaskedLM.from_pretrained(write_backbone(tmp_path / "a", model_type))
    with torch.no_grad():
        for weight in stock.parameters():  # so that no bias or norm is at its initial value
            weight.add_(torch.randn_like(weight) * 0.1)
    stock.save_pretrained(tmp_path / "a")
    model, ids = from_backbone(tmp_path / "a"), torch.tensor([[2, 9, 4, 11, 3]])
    hidden = model(ids, output_hidden_states=True).hidden_states[-1][:, 0]
    torch.testing.assert_close(
        model.token_head(hidden, model.get_input_embeddings().weight), stock(ids).logits
    )


def test_a_real_encoder_gives_its_own_hidden_states():
    name, ids = "sentence-transformers/all-MiniLM-L6-v2", torch.tensor([[101, 1045, 3866, 2009, 102]])
    try:
        stock = AutoModel.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    model = from_backbone(name, fusion_layer=4)
    hidden = model(ids, output_hidden_states=True).hidden_states[-1][:, 0]
    torch.testing.assert_close(hidden, stock(ids).last_hidden_state, atol=1e-4, rtol=1e-4)
    assert (model.config.backbone_name, model.config.masked_token_loss) == (name, False)


def test_a_backbone_without_a_head_has_no_token_loss(tmp_path, processor):
    backbone = write_backbone(tmp_path, head=False)
    model = from_backbone(backbone, audio_dim=5).train()
    assert not model.config.masked_token_loss
    assert list(model(**processor.collate(random_clips(0))).loss_terms) == ["task", "audio_alignment"]
    with pytest.raises(ValueError, match="has none"):
        from_backbone(backbone, masked_token_loss=True)


def test_a_half_precision_backbone_is_widened_and_in_one_mode(tmp_path):
    model = from_backbone(write_backbone(tmp_path, dtype=torch.float16), audio_dim=5)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert {module.training for module in model.modules()} == {False}
    model.save_pretrained(tmp_path / "saved")
    assert {weight.dtype for weight in AutoModel.from_pretrained(tmp_path / "saved").parameters()} == {
        torch.float32
    }


def test_a_model_from_a_config_is_initialised(tiny_backbone):
    config = SpefeConfig(
        text_config=AutoConfig.from_pretrained(tiny_backbone), audio_dim=3, joint_streams=False
    )
    assert all(weight.abs().max() <= 1 for weight in AutoModel.from_config(config).parameters())


@pytest.mark.parametrize("options", [{}, {"fusion_layer": -1, "joint_streams": False, "num_labels": 6}])
def test_save_and_reload_give_the_same_scores(tiny_backbone, processor, tmp_path, options):
    model, columns = build_model(tiny_backbone, **options), ("text", "audio", "video")
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    clips = {name: [clip[name] for clip in random_clips(0)] for name in columns}
    loaded = AutoModel.from_pretrained(tmp_path)
    scores = loaded(**AutoProcessor.from_pretrained(tmp_path)(**clips)).logits
    torch.testing.assert_close(scores, model(**processor(**clips)).logits, atol=1e-6, rtol=0)
    assert not any(
        str(Path(tiny_backbone).parent) in file.read_text("utf-8") for file in tmp_path.glob("*.json")
    )


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"dtype": torch.bfloat16}, 0.1),
        ({"dtype": torch.float64}, 1e-5),
        ({"device_map": "auto"}, 0),
        ({"device_map": {"backbone": "disk", "gates": "cpu", "poolers": "cpu", "head": "cpu", "score": "cpu",
                         "token_head": "cpu", "alignment_heads": "cpu"}}, 0),
        ({"attn_implementation": "eager"}, 1e-5),
    ],
)  # fmt: skip
def test_the_usual_loading_options(saved_model, processor, tmp_path, options, tolerance):
    batch = processor.collate(random_clips(0))
    model = AutoModel.from_pretrained(saved_model, offload_folder=tmp_path, **options)
    if model.device.type == "cuda":
        batch, tolerance = {name: value.to("cuda") for name, value in batch.items()}, max(tolerance, 1e-4)
    expected = AutoModel.from_pretrained(saved_model)(**processor.collate(random_clips(0))).logits
    torch.testing.assert_close(model(**batch).logits.cpu(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("key", ["gates.audio.projection.weight", "layer.1.output.dense", "token_head.bias"])
def test_a_checkpoint_with_missing_weights_is_an_error(saved_model, tmp_path, key):
    with pytest.raises(ValueError, match=f"lacks.*{key}"):
        AutoModel.from_pretrained(damaged_copy(saved_model, tmp_path / "model", key))


@pytest.mark.parametrize("key", ["layer.1.output.dense", "transform.dense.weight"])
def test_an_encoder_with_missing_weights_is_an_error(tiny_backbone, tmp_path, key):
    with pytest.raises(ValueError, match=f"lacks.*{key}"):
        from_backbone(damaged_copy(tiny_backbone, tmp_path / "encoder", key))


def test_checkpoints_and_encoders_are_not_confused(tiny_backbone, saved_model):
    with pytest.raises(ValueError, match="is a SPEFE checkpoint"):
        from_backbone(saved_model)
    with pytest.raises(ValueError, match="from_backbone"):
        SpefeForSentimentRegression.from_pretrained(tiny_backbone)


@pytest.mark.parametrize("model_type", ["gpt2", "t5", "bart", "vit"])
def test_an_unsupported_backbone_is_refused_by_name(tmp_path, model_type):
    AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=rf"\({model_type}\) is not supported"):
        from_backbone(tmp_path)


@pytest.mark.parametrize(
    "setting",
    [
        {"alpha": 1}, {"alpha": -0.1}, {"alpha": float("nan")}, {"alpha": "high"}, {"fusion_layer": 3},
        {"fusion_layer": 1.5}, {"task_loss": "huber"}, {"audio_dim": 0}, {"max_text_length": 513},
        {"joint_streams": "no"}, {"fusion_loss_weight": -1}, {"head_attention_heads": 5},
    ],
)  # fmt: skip
def test_a_bad_setting_is_an_error_when_building_and_when_loading(tiny_backbone, saved_model, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        from_backbone(tiny_backbone, **setting)
    with pytest.raises(ValueError, match=next(iter(setting))):
        AutoModel.from_pretrained(saved_model, **setting)


def test_a_misspelt_setting_is_an_error(saved_model):
    with pytest.raises(ValueError, match="Did you mean 'alpha'"):
        SpefeConfig(alhpa=0.5)
    with pytest.raises(TypeError, match="alhpa"):
        AutoModel.from_pretrained(saved_model, alhpa=0.5)


@pytest.mark.parametrize(
    ("file", "auto"), [("config.json", AutoModel), ("processor_config.json", AutoProcessor)]
)
def test_a_later_format_is_refused(saved_model, tmp_path, file, auto):
    path = shutil.copytree(saved_model, tmp_path / "model") / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 3}))
    with pytest.raises(ValueError, match="Upgrade"):
        auto.from_pretrained(path.parent)


def test_a_lost_processor_config_is_an_error(saved_model, tmp_path):
    (shutil.copytree(saved_model, tmp_path / "model") / "processor_config.json").unlink()
    with pytest.raises((TypeError, OSError), match=r"statistics|processor_config"):
        AutoProcessor.from_pretrained(tmp_path / "model")
