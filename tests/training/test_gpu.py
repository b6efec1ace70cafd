"""Run these on a machine with a GPU: pytest tests/training/test_gpu.py"""

import pytest
import torch
from tiny import build_model, random_clips, without_dropout, write_backbone

from spefe_hf import run_training

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2"])
def test_cuda_equals_cpu(tmp_path, processor, family, training):
    backbone = write_backbone(tmp_path, family)
    results = []
    for device in ("cpu", "cuda"):  # without the stream losses, whose draws differ between devices
        model = (
            without_dropout(build_model(backbone, fusion_loss_weight=0, max_text_length=8))
            .train(training)
            .to(device)
        )
        output = model(
            **{name: value.to(device) for name, value in processor.collate(random_clips(0)).items()}
        )
        output.loss.backward()
        results.append(
            [output.logits, *(weight.grad for weight in model.parameters() if weight.grad is not None)]
        )
    torch.testing.assert_close(*results, check_device=False, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("hardening", [0, 1])
def test_a_training_step_does_not_wait_for_the_gpu(tiny_backbone, processor, hardening):
    model = build_model(tiny_backbone, hardening=hardening).train().cuda()
    batch = {name: value.to("cuda") for name, value in processor.collate(random_clips(0)).items()}
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = model(**batch).loss
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("weights", [torch.float32, torch.bfloat16])
def test_autocast_is_close(tiny_backbone, processor, weights):
    model, batch = build_model(tiny_backbone), processor.collate(random_clips(0))
    expected = model(**batch).logits
    with torch.autocast("cuda", torch.bfloat16):
        found = model.to("cuda", weights)(**{name: value.cuda() for name, value in batch.items()}).logits
    torch.testing.assert_close(found.cpu(), expected, atol=0.15, rtol=0)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_short_run_learns(tiny_backbone, tmp_path, precision):
    rates = {"learning_rate": 3e-3, "head_learning_rate": 3e-3, "freeze_embeddings": False}
    results = run_training(
        "demo", "base", tmp_path, backbone=tiny_backbone, num_train_epochs=8, **rates, **{precision: True}
    )
    assert results["hardware"] == {"device": "cuda", "precision": precision, "processes": 1}
    assert results["validation"]["mae"] < 0.7
