"""Run by test_distributed.py, as one process and as two. Each rank writes what it saw."""

import sys
from contextlib import nullcontext
from pathlib import Path

import torch
from datasets import Dataset
from tiny import build_model, without_dropout
from transformers import TrainerCallback

from spefe_hf import (
    SpefeProcessor,
    SpefeTrainer,
    SpefeTrainingArguments,
    load_sentiment_dataset,
    run_training,
)
from spefe_hf.output import exclusive


def observe(backbone, folder):
    demo = load_sentiment_dataset("demo")
    train, validation = demo["train"].select(range(8)), demo["validation"].select(range(21))
    processor, seen = SpefeProcessor.from_backbone(backbone, train), {}

    class KeepGradients(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
            seen["gradients"] = {name: weight.grad.clone() for name, weight in model.named_parameters()}

    def trainer(model, train, **options):
        args = SpefeTrainingArguments(
            str(folder / "scratch"), use_cpu=True, bf16=False, max_grad_norm=0, per_device_eval_batch_size=4,
            train_sampling_strategy="sequential", disable_tqdm=True, **options,
        )  # fmt: skip
        args.per_device_train_batch_size = 8 // args.world_size
        return SpefeTrainer(
            model, args, processing_class=processor, train_dataset=train, eval_dataset=validation
        )

    plain = trainer(
        without_dropout(build_model(backbone, fusion_loss_weight=0)), train, max_steps=1, learning_rate=0
    )
    plain.add_callback(KeepGradients())
    plain.train()
    seen |= {
        "world_size": plain.args.world_size,
        "scores": torch.tensor(plain.predict(validation).predictions),
    }

    # The second rank's half of the batch has no video and no word to mask.
    rows = [row if index < 4 else row | {"video": [], "text": ""} for index, row in enumerate(train)]
    uneven = trainer(build_model(backbone), Dataset.from_list(rows), num_train_epochs=3, learning_rate=1e-2)
    uneven.train()
    seen["weights"] = uneven.model.state_dict()

    writes = []
    sys.addaudithook(
        lambda event, args: event == "open" and "w" in str(args[1]) and writes.append(str(args[0]))
    )
    seen["results"] = run_training(
        "demo", "paper", folder / "run", backbone=backbone, max_steps=2, use_cpu=True
    )
    seen["writes"] = [Path(path).name for path in writes if path.startswith(str(folder / "run"))]
    plain.accelerator.wait_for_everyone()
    with exclusive(folder / "taken") if plain.args.process_index == 0 else nullcontext():
        try:
            run_training("demo", "paper", folder / "taken", backbone=backbone, use_cpu=True)
        except OSError as error:
            seen["refusal"] = str(error)
    torch.save(seen, folder / f"rank-{plain.args.process_index}.pt")


if __name__ == "__main__":
    observe(sys.argv[1], Path(sys.argv[2]))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
