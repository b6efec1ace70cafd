"""The model, packed and plain, against one written from the paper's equations."""

import pytest
import torch
from oracle import padded_spefe, total_loss
from tiny import build_model, random_clips, without_dropout, write_backbone

from spefe_hf import damage_spefe, packing_spefe

VARIANTS = {
    "paper": {},
    "late": {"fusion_layer": 1, "task_loss": "l1", "fusion_loss_weight": 0.3},
    "last": {"fusion_layer": -1},
    "no-encoding": {"alpha": 0},
    "no-fusion": {"joint_streams": False},
    "late-no-fusion": {"joint_streams": False, "fusion_layer": 1},
    "no-audio": {"audio_dim": None},
    "text-only": {"audio_dim": None, "video_dim": None},
    "no-stream-losses": {"fusion_loss_weight": 0},
}


def record(monkeypatch, name):
    """Keep the random choices of the packed pass, so that the oracle can be given the same."""
    choose, results = getattr(damage_spefe, name), []
    monkeypatch.setattr(damage_spefe, name, lambda *args: results.append(choose(*args)) or results[-1])
    return results


def gradients(model, loss):
    return dict(
        zip(dict(model.named_parameters()), torch.autograd.grad(loss, model.parameters()), strict=True)
    )


@pytest.mark.parametrize(
    ("attention", "pairs_for_a_group"), [("sdpa", 10), ("sdpa", 10**9), ("sdpa", 0), ("eager", 0)]
)
@pytest.mark.parametrize("variant", VARIANTS)
def test_training_pass_equals_oracle(
    tiny_backbone, processor, monkeypatch, variant, attention, pairs_for_a_group
):
    monkeypatch.setattr(packing_spefe, "_PAIRS_FOR_A_GROUP", pairs_for_a_group)
    monkeypatch.setattr(packing_spefe, "_PAIRS_FOR_ONE_MASK", 10**9 * (pairs_for_a_group == 0))
    settings = {"swap_probability": 0.5, "attn_implementation": attention} | VARIANTS[variant]
    model = without_dropout(build_model(tiny_backbone, **settings)).train()
    batch = processor.collate(random_clips(1, count=9))
    masks, donors = record(monkeypatch, "choose_masked"), record(monkeypatch, "choose_donors")
    output = model(**batch)

    masked, donors = masks[0] if masks else None, [donor.tolist() for donor in donors]
    assert masked is None or masked.any()
    assert list(range(9)) not in donors
    logits, terms = padded_spefe(
        model, batch, masked, dict(zip(model.config.modalities, donors, strict=False))
    )
    loss = total_loss(model.config, terms)

    torch.testing.assert_close(output.logits, logits, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(output.loss_terms, terms, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(gradients(model, output.loss), gradients(model, loss), atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta", "camembert"])
def test_scores_equal_oracle_for_each_family(tmp_path, processor, model_type, attention):
    model = build_model(write_backbone(tmp_path, model_type), attn_implementation=attention)
    assert model.backbone.config._attn_implementation == {"sdpa": packing_spefe.ATTENTION}.get(
        attention, attention
    )
    batch = processor.collate(random_clips(2, count=20, longest=30))
    torch.testing.assert_close(model(**batch).logits, padded_spefe(model, batch)[0], atol=1e-5, rtol=1e-4)


def test_six_outputs_equal_oracle(tiny_backbone, processor):
    model = build_model(tiny_backbone, num_labels=6)
    batch = processor.collate(random_clips(3)) | {"labels": torch.rand(7, 6)}
    torch.testing.assert_close(model(**batch).loss, padded_spefe(model, batch)[1]["task"])
    assert model.config.id2label[0] == "happy"
