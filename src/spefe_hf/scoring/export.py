"""A model as an ONNX graph, for any batch size and any lengths. Needs the `export` extra."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import nn

from ..files_spefe import staged

TOLERANCE = 1e-4  # between ONNX Runtime's float32 scores and torch's, in steps of the -3 to 3 scale


class _Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.model(
            **inputs, output_hidden_states=False, output_attentions=False, return_dict=True
        ).logits


def _made_up_batch(config: Any, clips: int, tokens: int, steps: int) -> dict[str, torch.Tensor]:
    """Clips of uneven lengths. The last has no features."""
    random = torch.Generator().manual_seed(0)
    ids = torch.randint(5, config.text_config.vocab_size, (clips, tokens), generator=random)
    batch = {
        "input_ids": ids,
        "attention_mask": (torch.arange(tokens) < tokens - torch.arange(clips)[:, None]).long(),
    }
    for extra, name in enumerate(config.modalities):
        width = getattr(config, f"{name}_dim")
        batch[f"{name}_values"] = torch.randn(clips, steps + extra, width, generator=random)
        batch[f"{name}_mask"] = torch.rand(clips, steps + extra, generator=random) < 0.8
        batch[f"{name}_mask"][-1] = False
    return batch


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser report on their own workings, which no user can act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _convert(model: Any) -> onnx.ModelProto:
    batch = _made_up_batch(model.config, clips=3, tokens=11, steps=6)
    lengths = {name: f"{name.split('_')[0]}_steps" for name in batch} | dict.fromkeys(
        ("input_ids", "attention_mask"), "tokens"
    )
    program: Any = torch.onnx.export(
        _Logits(model).eval(),
        kwargs={"inputs": batch},
        input_names=list(batch),
        output_names=["logits"],
        dynamic_shapes={"inputs": {name: {0: "batch", 1: length} for name, length in lengths.items()}},
        dynamo=True,
        verbose=False,
    )
    graph = program.model_proto
    for part in (
        graph.graph,
        *graph.graph.node,
        *graph.graph.input,
        *graph.graph.output,
        *graph.graph.value_info,
    ):
        part.ClearField("metadata_props")  # stack traces, with this computer's paths
    onnx.helper.set_model_props(graph, {"spefe_targets": json.dumps(model.config.targets)})
    return graph


def _quantize(graph: onnx.ModelProto, model: Any, path: Path) -> None:
    """The encoder's products and word embeddings in int8. The narrow layers around it save nothing."""
    shapes = {weight.name: weight.dims for weight in graph.graph.initializer}
    least = model.config.text_config.hidden_size
    wide = {name for name, shape in shapes.items() if len(shape) == 2 and min(shape) >= least}
    nodes = [node.name for node in graph.graph.node if node.op_type == "MatMul" and node.input[1] in wide]
    graph.graph.ClearField("value_info")  # the quantiser infers shapes anew, and refuses any that differ
    quantize_dynamic(graph, path, ["MatMul"], per_channel=True, nodes_to_quantize=nodes)


def _largest_difference(model: Any, path: Path) -> float:
    """Between the file's scores and the model's, on other shapes than it was exported with."""
    batch = _made_up_batch(model.config, clips=2, tokens=model.config.max_text_length + 5, steps=9)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {name: value.numpy() for name, value in batch.items()})
    with torch.no_grad():
        difference = np.abs(found - _Logits(model)(batch).numpy()).max()
    return float(difference / max(target.unit for target in model.config.get_targets()))


def check_export_path(path: str | os.PathLike, overwrite: bool) -> Path:
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise ValueError(f"The export is one file, whose name must end in .onnx, unlike {path}.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists. Choose another name, or ask to overwrite it.")
    return path


def export_onnx(model: Any, path: str | os.PathLike, *, int8: bool = False, overwrite: bool = False) -> None:
    """Write a float32 model on a CPU as one ONNX file, after checking that it gives the model's scores.

    Its inputs are those of `processor(..., return_tensors="np")`, and its output is `logits`.
    """
    path = check_export_path(path, overwrite)
    if model.dtype != torch.float32 or model.device.type != "cpu":
        raise ValueError("Export needs the model in float32 on a CPU: call model.float().cpu() first.")
    if 4 * model.num_parameters() >= onnx.checker.MAXIMUM_PROTOBUF:
        raise ValueError("The model's weights are past the limit of 2 GB for one ONNX file.")
    with _quietly(), staged(path.parent) as folder, TemporaryDirectory(dir=folder) as scratch:
        graph, exact = _convert(model), Path(scratch, path.name)
        onnx.save(graph, exact)
        if (difference := _largest_difference(model, exact)) > TOLERANCE:
            raise ValueError(
                f"The exported graph's scores are up to {difference:.2g} from the model's, so it was not "
                "written. This is a fault of spefe_hf or of the exporter, not of the model."
            )
        if int8:
            _quantize(graph, model, folder / path.name)
        else:
            exact.rename(folder / path.name)
