"""What the speed benchmark times. Each contender works without end, and tells its clock after each batch.

The peers get their batches ready as tensors, so only ours pay for reading, tokenizing and padding.
"""

import importlib
import importlib.util
import itertools
import json
import subprocess
import sys
import tempfile
import time
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, load_from_disk
from torch.nn import functional
from transformers import TrainerCallback, pipeline
from transformers.trainer_callback import PrinterCallback

from spefe_hf import SpefeProcessor, SpefeTrainer, SpefeTrainingArguments
from spefe_hf.precision import has_fast_bf16
from spefe_hf.training import PRESETS, building
from spefe_hf.training.settings import TRAINER_FIELDS, select

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from oracle import padded_spefe, total_loss

PIPELINE_CLIPS = 256  # in one call of the pipeline, unless the batch size is 1
SELF_MM_TOKENS = 50
PAPER_LENGTH = 40


@dataclass
class Job:
    preset: str
    task: str  # "train" or "predict"
    batch_size: int
    data: str  # a saved Dataset
    backbone: str
    device: str

    @property
    def clips(self) -> Dataset:
        return load_from_disk(self.data)

    @property
    def bf16(self) -> bool:
        return has_fast_bf16(torch.device(self.device))

    @property
    def settings(self) -> dict[str, Any]:
        return PRESETS[self.preset] | {"backbone": self.backbone}

    def batches(self) -> list[list[dict]]:
        clips = list(self.clips.with_format("numpy").select(range(max(256, 2 * self.batch_size))))
        return [clips[start : start + self.batch_size] for start in range(0, len(clips), self.batch_size)]


def ours(job: Job, clock: Any) -> None:
    model, processor = building.build(job.clips, job.settings)
    if job.task == "predict":
        pipe = pipeline("multimodal-sentiment", model, processor=processor, device=job.device)
        clips, size = job.clips, PIPELINE_CLIPS
        calls = (
            list(clips.with_format("numpy"))
            if job.batch_size == 1
            else [clips.select(range(start, start + size)) for start in range(0, len(clips), size)]
        )
        for inputs in itertools.cycle(calls):
            pipe(inputs, batch_size=job.batch_size)
            clock.tick(1 if job.batch_size == 1 else size)

    class Tick(TrainerCallback):
        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            clock.tick(job.batch_size)

    class Trainer(SpefeTrainer):
        def get_batch_samples(self, *args: Any) -> Any:
            began = time.perf_counter()
            samples = super().get_batch_samples(*args)
            clock.loading += time.perf_counter() - began
            return samples

    options = select(job.settings, TRAINER_FIELDS) | {
        "per_device_train_batch_size": job.batch_size, "max_steps": 10**6, "use_cpu": job.device == "cpu",
        "eval_strategy": "no", "save_strategy": "no", "load_best_model_at_end": False, "disable_tqdm": True,
    }  # fmt: skip
    args = SpefeTrainingArguments(str(Path(job.data).parent / "run"), **options)
    trainer = Trainer(model, args, processing_class=processor, train_dataset=job.clips, callbacks=[Tick()])
    trainer.remove_callback(PrinterCallback)
    trainer.train()


def command(job: Job, clock: Any) -> None:
    """`spefe predict`, from the start of its process to the end: every clip, or one sentence at batch 1."""
    folder = tempfile.mkdtemp(dir=Path(job.data).parent)
    for part in building.build(job.clips, job.settings):
        part.save_pretrained(folder)
    inputs = ["--text", job.clips[0]["text"]] if job.batch_size == 1 else [job.data]
    flags = ["--batch_size", str(job.batch_size), "--device", job.device]
    while True:
        arguments = [sys.executable, "-m", "spefe_command", "predict", folder, *inputs, *flags]
        clock.tick(len(subprocess.run(arguments, check=True, capture_output=True).stdout.splitlines()))


def _run_peer(
    job: Job, clock: Any, model: Any, batches: list, step: Any, bf16: bool, optimize: Any, every: int
) -> None:
    """`step` gives a batch's loss, or its scores; `optimize` is called after `every` training batches."""
    training = job.task == "train"
    model.train(training).to(job.device)
    if bf16 and not training:  # cast once, as our pipeline does
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                module.bfloat16()
    for count, batch in enumerate(itertools.cycle(batches), start=1):
        with torch.set_grad_enabled(training), torch.autocast(job.device, torch.bfloat16, enabled=bf16):
            result = step({name: value.to(job.device) for name, value in batch.items()})
        if not training:
            result.cpu()
            clock.tick(job.batch_size)
            continue
        result.backward()
        if count % every == 0:
            optimize()
            clock.tick(every * job.batch_size)


def _fit(tensor: torch.Tensor, length: int) -> torch.Tensor:
    """Pad or cut axis 1."""
    return functional.pad(tensor, [0, 0] * (tensor.ndim - 2) + [0, length - tensor.shape[1]])


def padded(job: Job, clock: Any, to_longest: bool = False) -> None:
    """The tests' plain SPEFE, with the same losses, optimizer and clipping as ours."""
    model, processor = building.build(job.clips, job.settings)
    config, batches = model.config, []
    for clips in job.batches():
        batch = processor.collate(clips)
        for name in batch.keys() - {"labels"}:
            batch[name] = _fit(
                batch[name], min(batch[name].shape[1], PAPER_LENGTH) if to_longest else PAPER_LENGTH
            )
        batches.append(batch)
    optimizer = torch.optim.AdamW(model.to(job.device).parameters(), lr=1e-6, fused=True)

    def step(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        if job.task == "predict":
            return padded_spefe(model, batch)[0]
        words = batch["attention_mask"].bool().roll(-1, 1)  # not the first or last token
        words[:, [0, -1]] = False
        masked = words & (torch.rand(words.shape, device=job.device) < config.mask_probability)
        donors = {}
        for name in config.modalities:
            own, having = torch.arange(len(words)), batch[f"{name}_mask"].any(1).cpu()
            swap = (torch.rand(len(own)) < config.swap_probability) & having.roll(1)
            donors[name] = torch.where(swap, own.roll(1), own).tolist()
        return total_loss(config, padded_spefe(model, batch, masked, donors)[1])

    def optimize() -> None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    _run_peer(job, clock, model, batches, step, job.bf16, optimize, every=1)


def _import_self_mm() -> tuple[Any, dict[str, Any]]:
    """MMSA's model and its MOSI settings, without the package's other models and their dependencies."""
    spec = importlib.util.find_spec("MMSA")
    if spec is None or spec.origin is None:
        raise SystemExit("Install the peer first: pip install --no-deps MMSA==2.2.1")
    root = Path(spec.origin).parent
    for name in ("MMSA", "MMSA.models", "MMSA.models.multiTask"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(root.joinpath(*name.split(".")[1:]))]
    settings = json.loads((root / "config" / "config_regression.json").read_bytes())["self_mm"]
    model = importlib.import_module("MMSA.models.multiTask.SELF_MM").SELF_MM
    return model, settings["commonParams"] | settings["datasetParams"]["mosi"]


def self_mm(job: Job, clock: Any, shipped: bool = False) -> None:
    """As MMSA runs it: 50 tokens, and Adam after every fourth batch. Its updates of labels are left out."""
    processor = SpefeProcessor.from_backbone(job.backbone, job.clips, max_feature_steps=500)
    build, settings = _import_self_mm()
    dims = (768, processor.audio_dim, processor.video_dim)
    model = build(types.SimpleNamespace(**settings | {"pretrained": job.backbone, "feature_dims": dims}))
    optimizer = torch.optim.Adam(model.to(job.device).parameters(), lr=1e-6)
    batches = []
    for clips in job.batches():
        batch = processor.collate(clips)
        text = torch.stack([batch["input_ids"], batch["attention_mask"], 0 * batch["input_ids"]], dim=2)
        lengths = {
            f"{name}_lengths": torch.tensor([len(clip[name]) for clip in clips])
            for name in ("audio", "video")
        }
        batches.append({"text": _fit(text, SELF_MM_TOKENS).mT.float(), **lengths, **batch})

    def step(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        features = [(batch[f"{name}_values"], batch[f"{name}_lengths"].cpu()) for name in ("audio", "video")]
        outputs = model(batch["text"], *features)
        if job.task == "predict":
            return outputs["M"]
        return sum((outputs[head].float()[:, 0] - batch["labels"]).abs().mean() for head in "MTAV")

    def optimize() -> None:
        optimizer.step()
        optimizer.zero_grad()

    # At 128, one batch is already more than the 64 clips that MMSA gathers for an update.
    every = settings["update_epochs"] if job.batch_size < 128 else 1
    _run_peer(job, clock, model, batches, step, job.bf16 and not shipped, optimize, every)
