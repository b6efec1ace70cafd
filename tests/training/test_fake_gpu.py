"""A GPU's code path without one. Fake tensors have a device and no values, so an operation fails if it
mixes devices, or if it would make the host wait to read a result."""

import pytest
import torch
from tiny import build_model, random_clips, write_backbone
from torch._subclasses import FakeTensorMode

from spefe_hf import SpefeTrainingArguments, Target, packing_spefe

# A build of torch without CUDA cannot index even a fake CUDA tensor. Any device but the CPU takes its path.
DEVICES = ["meta", *["cuda"] * torch.backends.cuda.is_built()]
EVERYTHING = {"hardening": 0.5, "modality_dropout": 0.2, "max_text_length": 8}


def fake_step(model, batch, device):
    with FakeTensorMode():

        def fake(tensor):
            return torch.empty(
                tensor.shape, dtype=tensor.dtype, device=device, requires_grad=tensor.requires_grad
            )

        state = {name: fake(tensor) for name, tensor in (*model.named_parameters(), *model.named_buffers())}
        output = torch.func.functional_call(model, state, (), {name: fake(x) for name, x in batch.items()})
        if model.training and device == "meta":  # autograd would start a thread for the real device
            output.loss.backward()
            assert all(state[name].grad is not None for name, _ in model.named_parameters())
        return output


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", EVERYTHING),
        (
            "bert",
            {"fusion_layer": 1, "joint_streams": False, "targets": [Target(kind="classes", names="abc")]},
        ),
        ("modernbert", EVERYTHING),
    ],
)
def test_training_and_scoring_stay_on_the_device_and_never_wait(
    tmp_path, processor, device, family, settings
):
    model = build_model(write_backbone(tmp_path, family), **settings)
    assert fake_step(model.train(), processor.collate(random_clips(0)), device).loss.device.type == device
    short = processor.collate(random_clips(0, longest=6))
    assert fake_step(model.eval(), short, device).logits.device.type == device


def test_the_fake_step_does_catch_a_wait(tiny_backbone, processor):
    model = build_model(tiny_backbone)
    model.head.register_forward_hook(lambda module, inputs, output: output * output.sum().item())
    with pytest.raises(RuntimeError, match="_local_scalar_dense"):
        fake_step(model, processor.collate(random_clips(0)), "meta")


def test_bf16_weights_bear_a_head_that_autocast_widens(tiny_backbone, processor):
    """CUDA's autocast returns float32 from norms and softmax, whatever the weights are."""
    model = build_model(tiny_backbone).bfloat16()
    model.head.register_forward_hook(lambda module, inputs, output: output.float())
    assert model(**processor.collate(random_clips(0))).logits.isfinite().all()


def test_only_cuda_gets_dropout_in_fused_attention(tiny_backbone, processor, monkeypatch):
    """Apple's kernel, which frozen layers get, has none."""
    model = build_model(tiny_backbone).train()
    monkeypatch.delattr(packing_spefe.functional, "scaled_dot_product_attention")
    output = fake_step(model, processor.collate(random_clips(0)), "meta")
    assert output.logits.shape == (7, 1)


@pytest.mark.parametrize(
    ("has_bf16", "flags", "expected"),
    [
        (False, {}, "fp16"), (False, {"fp16": False}, None), (False, {"bf16": False}, None),
        (True, {}, "bf16"), (True, {"fp16": False}, "bf16"), (True, {"fp16": True}, "fp16"),
    ],
)  # fmt: skip
def test_a_gpus_precision(monkeypatch, has_bf16, flags, expected):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bf16)
    monkeypatch.setattr("transformers.TrainingArguments.__post_init__", lambda self: None)
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION", raising=False)
    args = SpefeTrainingArguments(**flags)
    assert (args.bf16, args.fp16) == (expected == "bf16", expected == "fp16")


@pytest.mark.parametrize(
    ("name", "flags"), [("FSDP", {"fsdp": True}), ("DeepSpeed", {"deepspeed": "z.json"})]
)
def test_sharding_is_refused_by_name(monkeypatch, name, flags):
    with pytest.raises(ValueError, match=f"{name} is not supported"):
        SpefeTrainingArguments(**flags)
    monkeypatch.setenv(f"ACCELERATE_USE_{name.upper()}", "true")
    with pytest.raises(ValueError, match=f"{name} is not supported"):
        SpefeTrainingArguments()
