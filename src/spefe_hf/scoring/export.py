"""A model as an ONNX graph, for any batch size and any lengths. Needs the `export` extra."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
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
    """The exporter and the quantiser report on their own workings, which no user can act on. Importing
    the quantiser even sets up the root logger, unless that has a handler."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        logging.root.removeHandler(placeholder)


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


def _quantize(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Weights and inputs of the products in int8, with a scale for each block of 128 values. With one scale
    for a whole input, BERT's few huge activations would leave the rest almost no precision."""
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits  # see `_quietly`

    in_int8 = nbits.DefaultWeightOnlyQuantConfig(block_size=128, is_symmetric=True, accuracy_level=4, bits=8)
    quantizer = nbits.MatMulNBitsQuantizer(graph, algo_config=in_int8)
    quantizer.process()
    return quantizer.model.model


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
    with _quietly(), staged(path.parent) as folder:
        onnx.save(graph := _convert(model), draft := folder / path.name)
        if (difference := _largest_difference(model, draft)) > TOLERANCE:
            raise ValueError(
                f"The exported graph's scores are up to {difference:.2g} from the model's, so it was not "
                "written. This is a fault of spefe_hf or of the exporter, not of the model."
            )
        if int8:
            onnx.save(_quantize(graph), draft)
