"""The model as a graph: traced, exported, compiled and in ONNX Runtime, on shapes that it was not shown."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from tiny import build_model, random_clips, without_dropout, write_backbone
from transformers import AutoModel

from spefe_command import main
from spefe_hf import Target
from spefe_hf.scoring.export import export_onnx


@pytest.fixture(scope="module")
def model(tiny_backbone):
    return build_model(tiny_backbone, fusion_layer=1, max_text_length=10)


@pytest.fixture(scope="module")
def batches(processor):
    def batch(clips):
        return dict(processor(*([clip.get(name) for clip in clips] for name in ("text", "audio", "video"))))

    alone = [[{"text": "good"}], [{"text": "", "video": np.ones((1, 20))}]]
    return [batch(clips) for clips in (random_clips(0, 5, 7), random_clips(1, 9, 40), *alone)]


def assert_same(run, model, batches, tolerance=1e-4):
    for batch in batches:
        torch.testing.assert_close(run(batch), model(**batch).logits, atol=tolerance, rtol=0)


def in_onnx_runtime(path):
    session = onnxruntime.InferenceSession(path)
    return lambda batch: torch.from_numpy(session.run(None, {k: v.numpy() for k, v in batch.items()})[0])


@pytest.mark.filterwarnings("ignore")
def test_a_trace_holds_for_other_shapes(model, batches):
    traced = torch.jit.trace(model, example_kwarg_inputs=batches[0], strict=False)
    assert_same(lambda batch: traced(**batch)["logits"], model, batches)


def test_torch_export(model, batches):
    free = {name: dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC) for name in batches[0]}
    program = torch.export.export(model, (), batches[0], dynamic_shapes=free).module()
    assert_same(lambda batch: program(**batch).logits, model, batches)


def test_torch_compile_makes_one_graph(tiny_backbone, model, processor, batches):
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_same(lambda batch: compiled(**batch).logits, model, batches[:2])

    training = without_dropout(
        build_model(tiny_backbone, hardening=0.5, modality_dropout=0.2, max_text_length=8)
    ).train()
    losses = []
    for run in (training, torch.compile(training, fullgraph=True, backend="eager")):
        torch.manual_seed(0)
        losses.append(run(**processor.collate(random_clips(0))).loss_terms)
    torch.testing.assert_close(*losses)


def test_the_command_writes_onnx_and_replaces_nothing_unasked(saved_model, batches, tmp_path, capsys):
    model, path = AutoModel.from_pretrained(saved_model), tmp_path / "out" / "model.onnx"
    assert main(["export", str(saved_model), str(path)]) == 0
    assert_same(in_onnx_runtime(path), model, batches)
    axes = {each.name: each.shape[:2] for each in onnxruntime.InferenceSession(path).get_inputs()}
    assert [axes[name] for name in ("input_ids", "audio_mask", "video_values")] == [
        ["batch", "tokens"], ["batch", "audio_steps"], ["batch", "video_steps"],
    ]  # fmt: skip
    assert list(path.parent.iterdir()) == [path]
    assert str(Path(torch.__file__).parent).encode() not in (content := path.read_bytes())
    assert b"modeling_spefe.py" not in content

    assert main(["export", str(saved_model), str(path), "--int8"]) == 1
    assert "already exists" in capsys.readouterr().err
    assert main(["export", str(saved_model), str(path), "--int8", "--overwrite"]) == 0
    assert_same(in_onnx_runtime(path), model, batches, tolerance=0.05)
    assert path.read_bytes() != content


def test_another_encoder_and_other_targets_in_onnx(batches, tmp_path):
    targets = [Target(low=1, high=5), Target("mood", "classes", ("calm", "glad"))]
    model = build_model(write_backbone(tmp_path, "modernbert"), fusion_layer=1, targets=targets)
    export_onnx(model, tmp_path / "model.onnx")
    assert_same(in_onnx_runtime(tmp_path / "model.onnx"), model, batches)
