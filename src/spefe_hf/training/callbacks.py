"""What `SpefeTrainer` watches during a run."""

from typing import Any

import torch
from transformers import TrainerCallback, TrainerState

_STEPS_BETWEEN_WAITS = 50  # on a GPU, reading the loss makes the host wait for it


class NonFiniteLossError(ValueError):
    """Training diverged."""


class EarlyStopping(TrainerCallback):
    """Reads the run's history and keeps no count, so a resumed run stops where a whole one would."""

    def on_evaluate(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if not (patience := getattr(args, "early_stopping_patience", 0)):
            return
        key = f"eval_{args.metric_for_best_model.removeprefix('eval_')}"
        values = [entry[key] for entry in state.log_history if key in entry]
        best = max if args.greater_is_better else min
        if values and len(values) - 1 - values.index(best(values)) >= patience:
            control.should_training_stop = True
            control.should_save = False  # a run resumed from here would train on


class LossTerms(TrainerCallback):
    """Sums each term of the loss on its device, and stops a run whose loss is not finite before it saves."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.sums: torch.Tensor | None = None
        self.count = 0

    def add(self, terms: dict[str, torch.Tensor]) -> None:
        values = torch.stack(list(terms.values()))
        self.names, self.count = list(terms), self.count + 1
        self.sums = values if self.sums is None else self.sums + values

    def take_means(self, accelerator: Any) -> dict[str, float]:
        """Over all processes, since the last call."""
        if self.sums is None:
            return {}
        means = accelerator.reduce(self.sums / self.count, "mean").tolist()
        self.sums, self.count = None, 0
        return {f"loss_{name}": mean for name, mean in zip(self.names, means, strict=True)}

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.sums, self.count = None, 0

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        due = control.should_log or control.should_save or control.should_evaluate
        if due or args.device.type == "cpu" or state.global_step % _STEPS_BETWEEN_WAITS == 0:
            self.on_epoch_end(args, state, control)

    def on_epoch_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if self.sums is not None and not (finite := self.sums.isfinite()).all():
            name = self.names[int(finite.int().argmin())]
            raise NonFiniteLossError(
                f"The {name} loss is not finite by step {state.global_step}: training has diverged. "
                "Lower the learning rates, and check the scale of the labels."
            )
