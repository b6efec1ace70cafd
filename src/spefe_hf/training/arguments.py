"""`TrainingArguments` with defaults that suit SPEFE and the hardware."""

import os
from dataclasses import dataclass, field

import torch
from transformers import TrainingArguments

from ..precision import has_fast_bf16


def refuse_sharding(args: TrainingArguments) -> None:
    """Saving, resuming and the final scoring all need the whole model in each process."""
    for name, flag in (("FSDP", args.fsdp), ("DeepSpeed", args.deepspeed)):
        if flag or os.environ.get(f"ACCELERATE_USE_{name.upper()}", "").lower() in ("1", "true"):
            raise ValueError(
                f"{name} is not supported. For several GPUs, use examples/accelerate/gpus.yaml; to save "
                "memory, use activation checkpointing or --frozen_layers."
            )


@dataclass
class SpefeTrainingArguments(TrainingArguments):
    """Adds the fields below. By default each epoch is validated and saved, and the best is kept.

    Args:
        learning_rate: For the pretrained encoder.
        head_learning_rate: For the new layers. None uses `learning_rate`.
        early_stopping_patience: Stop after this many evaluations without a better one. 0 never stops early.
        freeze_embeddings: Leave the encoder's embeddings as they are.
        frozen_layers: Leave this many of the encoder's lowest layers as they are.
        frozen_share: Or this share of them, from 0 to 1.
        bf16, fp16: None chooses bf16 where the hardware has it, fp16 on an older GPU, and otherwise float32.
        metric_for_best_model: For a model of classes, `SpefeTrainer` takes `f1_macro` in place of `mae`.
    """

    head_learning_rate: float | None = None
    early_stopping_patience: int = 0
    freeze_embeddings: bool = False
    frozen_layers: int = 0
    frozen_share: float = 0.0

    learning_rate: float = 3e-5
    bf16: bool | None = None  # type: ignore[assignment]
    fp16: bool | None = None  # type: ignore[assignment]
    per_device_train_batch_size: int = 16
    per_device_eval_batch_size: int = 64
    eval_strategy: str = "epoch"
    save_strategy: str = "epoch"
    logging_strategy: str = "epoch"
    save_total_limit: int | None = 2  # the best and the latest
    load_best_model_at_end: bool = True
    metric_for_best_model: str | None = "mae"
    remove_unused_columns: bool = False
    ddp_find_unused_parameters: bool | None = False
    label_names: list[str] | None = field(default_factory=lambda: ["labels"])

    def __post_init__(self) -> None:
        refuse_sharding(self)
        for name in ("learning_rate", "head_learning_rate", "early_stopping_patience"):
            if not (getattr(self, name) or 0) >= 0:
                raise ValueError(f"{name} must be 0 or more, not {getattr(self, name)}.")
        if not isinstance(self.frozen_layers, int) or self.frozen_layers < 0:
            raise ValueError(
                f"frozen_layers is a count, such as 6, not {self.frozen_layers}. "
                "For a share of the layers, give frozen_share."
            )
        if not 0 <= self.frozen_share <= 1:
            raise ValueError(
                f"frozen_share must be in [0, 1], not {self.frozen_share}. Or give frozen_layers."
            )
        if self.frozen_layers and self.frozen_share:
            raise ValueError("Give frozen_layers or frozen_share, not both.")
        for name in ("per_device_train_batch_size", "per_device_eval_batch_size", "num_train_epochs"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}.")
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator is None or os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true"):
            self.use_cpu = True  # without it, bf16 is refused and several CPU processes never meet
        device = torch.device("cpu") if self.use_cpu or accelerator is None else accelerator
        chosen = (
            self.fp16 or self.bf16 is not None or os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no"
        )
        self.bf16 = bool(self.bf16) or (not chosen and has_fast_bf16(device))
        if self.fp16 is None:
            self.fp16 = not chosen and not self.bf16 and device.type == "cuda"
        copies_ahead = device.type == "cuda" and self.dataloader_pin_memory
        # Otherwise the host would wait for the GPU at each batch.
        if copies_ahead and self.accelerator_config is None:
            self.accelerator_config = {"non_blocking": True}
        super().__post_init__()
