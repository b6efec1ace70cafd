"""Checks a GPU within five minutes, with no network and no data: the GPU tests, a tiny task, and timings.

    pip install ".[test]"
    python benchmarks/gpu_check.py [--device cpu] [--output runs/gpu-check.json]

The weights are random and the clips synthetic. The exit status is 1 if a test or the task fails.
"""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"
ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from tiny import write_backbone  # noqa: E402

from spefe_hf import SpefeConfig, SpefeForSentimentRegression, run_training  # noqa: E402
from spefe_hf.precision import has_fast_bf16  # noqa: E402
from spefe_hf.training import PRESETS  # noqa: E402
from spefe_hf.training.settings import MODEL_FIELDS, select  # noqa: E402

LEARNT_BELOW = 0.7  # validation MAE on the demo
WIDTHS = {"audio": 74, "video": 35}
# MOSEI's training texts: the logarithm of their words is about normal, and a word is 1.23 tokens.
LOG_WORDS, TOKENS_PER_WORD = (2.78, 0.65), 1.23


def run_tests(device: str) -> bool:
    files = ["test_fake_gpu.py", *["test_gpu.py"] * (device == "cuda")]
    command = [sys.executable, "-m", "pytest", "-q", *(f"tests/training/{file}" for file in files)]
    return subprocess.run([*command, "-k", "not learns"], cwd=ROOT, stdout=sys.stderr).returncode == 0


def learn(device: str, precision: str) -> float:
    """A tiny BERT's validation MAE on the synthetic demo."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        results: Any = run_training(
            "demo", "base", f"{folder}/run", backbone=write_backbone(f"{folder}/tiny"), learning_rate=3e-3,
            head_learning_rate=3e-3, freeze_embeddings=False, use_cpu=device == "cpu", disable_tqdm=True,
            bf16=precision == "bf16", fp16=precision == "fp16",
        )  # fmt: skip
    if results["hardware"]["precision"] != precision:
        raise RuntimeError(f"Asked for {precision}, the run used {results['hardware']['precision']}.")
    return results["validation"]["mae"]


def make_batches(batch_size: int, device: str) -> list[dict[str, torch.Tensor]]:
    """Each padded to its longest clip, so that shapes vary as they do in an epoch."""
    rng, batches = np.random.default_rng(0), []
    for _ in range(64):
        words = torch.from_numpy(rng.lognormal(*LOG_WORDS, batch_size).clip(1, 100)).long()[:, None]
        tokens = (words * TOKENS_PER_WORD).long() + 2
        mask = torch.arange(int(tokens.max())) < tokens
        batch = {"input_ids": torch.randint(1000, 30000, mask.shape) * mask, "attention_mask": mask.long()}
        for name, width in WIDTHS.items():
            batch[f"{name}_mask"] = torch.arange(int(words.max())) < words
            batch[f"{name}_values"] = torch.randn(batch_size, int(words.max()), width)
        batches.append(
            {name: value.to(device) for name, value in (batch | {"labels": torch.randn(batch_size)}).items()}
        )
    return batches


def make_model(name: str) -> tuple[Any, Callable[[dict], Any]]:
    """On BERT-base, with its pass over a batch. `stock` reads the padded text alone."""
    if name == "stock":
        model: Any = transformers.BertForSequenceClassification(transformers.BertConfig(num_labels=1))
        return model, lambda batch: model(
            **{key: batch[key] for key in ("input_ids", "attention_mask", "labels")}
        )
    widths = {f"{modality}_dim": width for modality, width in WIDTHS.items()}
    model = SpefeForSentimentRegression(SpefeConfig(**select(PRESETS[name], MODEL_FIELDS), **widths))
    model.backbone.embeddings.requires_grad_(not PRESETS[name].get("freeze_embeddings"))
    return model, lambda batch: model(**batch)


def clips_per_second(step: Callable[[dict], Any], batches: list[dict], device: str, seconds: float) -> float:
    """After a third as long to warm up."""
    remaining = itertools.cycle(batches)
    for limit in (seconds / 3, seconds):
        began, clips = time.perf_counter(), 0
        while time.perf_counter() - began < limit:
            step(batch := next(remaining))
            clips += len(batch["labels"])
        if device == "cuda":
            torch.cuda.synchronize()
    return round(clips / (time.perf_counter() - began), 1)


def time_model(name: str, batches: list[dict], device: str, seconds: float) -> dict[str, float]:
    model, run = make_model(name)
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-6, fused=True)
    autocast = torch.autocast(device, torch.bfloat16, enabled=has_fast_bf16(torch.device(device)))

    def train(batch: dict) -> None:
        autocast(run)(batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    model.train()
    rates = {"train": clips_per_second(train, batches, device, seconds)}
    model.eval()
    with torch.no_grad():
        return rates | {"predict": clips_per_second(autocast(run), batches, device, seconds)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--seconds", type=float, default=4, help="the length of each timing")
    parser.add_argument("--output", type=Path, help="also write the results here")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA GPU here; --device cpu runs what a CPU can")
    transformers.logging.disable_progress_bar()

    began, on_gpu = time.perf_counter(), args.device == "cuda"
    results: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "versions": {name: version(name) for name in ("torch", "transformers")},
        "tests_passed": run_tests(args.device),
    }
    fast_bf16 = has_fast_bf16(torch.device(args.device))
    precisions = ["bf16" if fast_bf16 else "float32", "fp16" if on_gpu else "float32"]  # a CPU trains no fp16
    results["demo_mae"] = {
        precision: learn(args.device, precision) for precision in dict.fromkeys(precisions)
    }
    results["timed_in"], results["clips_per_second"] = precisions[0], {}
    for batch_size in (16, 128) if on_gpu else (16,):
        batches = make_batches(batch_size, args.device)
        for name in ("paper", "base", "stock"):
            results["clips_per_second"][f"{name}/{batch_size}"] = time_model(
                name, batches, args.device, args.seconds
            )
    results["seconds"] = round(time.perf_counter() - began)

    print(text := json.dumps(results, indent=2))
    if args.output:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        args.output.write_text(f"{text}\n")
    return int(not results["tests_passed"] or max(results["demo_mae"].values()) >= LEARNT_BELOW)


if __name__ == "__main__":
    sys.exit(main())
