"""What bf16, ONNX and int8 do to a model's scores on a validation split, against torch in float32.

python benchmarks/precision.py MODEL MOSI
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from spefe_hf import load_sentiment_dataset
from spefe_hf.evaluation.scoring import load_pipeline, score_split
from spefe_hf.scoring.export import export_onnx

model, source = sys.argv[1:]
split, pipe = (
    load_sentiment_dataset(source)["validation"],
    load_pipeline(model, dtype="float32", device="cpu"),
)
exact = score_split(pipe, split, "validation")
scores = {"float32": exact.scores, "bf16": score_split(load_pipeline(model), split, "validation").scores}
for name, int8 in {"ONNX": False, "ONNX, int8": True}.items():
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(pipe.model, path := Path(folder, "model.onnx"), int8=int8)
        runtime = onnxruntime.InferenceSession(path)
    batches = exact.dataset.with_format(None, columns=["text", "audio", "video"]).iter(16)
    inputs = (dict(pipe.processor(**batch, return_tensors="np")) for batch in batches)
    scores[name] = np.concatenate([runtime.run(None, batch)[0] for batch in inputs])

print("| Run as | MAE | A score's mean change | Its largest |\n|---|---|---|---|")
for name, found in scores.items():
    change = np.abs(found - exact.scores)
    print(
        f"| {name} | {np.abs(found - exact.labels).mean():.4f} | {change.mean():.1g} | {change.max():.1g} |"
    )
