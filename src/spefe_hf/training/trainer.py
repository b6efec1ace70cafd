"""The Hugging Face Trainer, set up for SPEFE."""

import logging
import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch.utils.data import DataLoader, SequentialSampler
from transformers import EvalPrediction, Trainer, TrainerState, TrainingArguments
from transformers.trainer_utils import HubStrategy, TrainOutput

from ..common_spefe import check_width, describe_dataset
from ..evaluation.metrics import selection_metric, target_metrics
from ..evaluation.scoring import read_labels
from ..evaluation.training_clips import TrainingClips, has_rows, without
from ..figures_spefe import CARD, is_generated, read_card, tensors_digest
from ..output import writing
from ..processing_spefe import SpefeProcessor
from .arguments import SpefeTrainingArguments, refuse_sharding
from .callbacks import EarlyStopping, LossTerms
from .card import data_name, write_model_card
from .checkpoints import checkpoint_folders, last_checkpoint, remove_checkpoint, rotate_checkpoints
from .cpu import reuse_freed_memory, use_all_cores
from .freezing import freeze
from .hub import open_repository, push_model

logger = logging.getLogger(__name__)

_NOT_METRICS = ("loss", "runtime", "_per_second", "_time")  # the rest of what an evaluation logs


class SpefeTrainer(Trainer):
    """Trains SPEFE straight from the splits of `load_sentiment_dataset`.

    Beyond the stock Trainer: the processor collates, the targets' metrics are computed, each term of the
    loss is logged, a loss that is not finite stops the run, and `train(resume_from_checkpoint=True)` takes
    the last whole checkpoint, or starts anew if there is none. The model keeps hashes of its training clips,
    and `evaluate` leaves those out. `SpefeTrainingArguments` adds a learning rate for the new layers, frozen
    layers and early stopping.

    Example:
        >>> trainer = SpefeTrainer(model, SpefeTrainingArguments("runs/mine"), processing_class=processor,
        ...                        train_dataset=data["train"], eval_dataset=data["validation"])
        >>> trainer.train()
    """

    args: Any
    model: Any
    processing_class: Any
    train_dataset: Any
    eval_dataset: Any
    hub_model_id: Any
    before_checkpoint: Callable[[], None] | None = None  # called by the process that saves

    def __init__(self, model: Any = None, args: TrainingArguments | None = None, **kwargs: Any) -> None:
        processor = kwargs.get("processing_class")
        if not isinstance(processor, SpefeProcessor):
            raise ValueError("SpefeTrainer needs the model's SpefeProcessor as processing_class=.")
        if args is None and kwargs.get("eval_dataset") is None:
            args = SpefeTrainingArguments(eval_strategy="no", load_best_model_at_end=False)
        args = args or SpefeTrainingArguments()
        args.remove_unused_columns = False  # the collator reads text, audio and video
        args.logging_nan_inf_filter = False  # it would hide a diverged loss
        args.hub_strategy = HubStrategy.END  # only the final model goes up
        refuse_sharding(args)
        if "mae" in (args.metric_for_best_model or ""):
            args.greater_is_better = False  # transformers assumes the opposite
        if args.n_gpu > 1:
            logger.warning("Training on one GPU. To use all %d, start with `accelerate launch`.", args.n_gpu)
            args._n_gpu = 1

        self._own_collator = kwargs.get("data_collator") is None
        kwargs.setdefault("compute_metrics", self._compute_metrics)
        super().__init__(model, args, **kwargs)
        self._loss_terms = LossTerms()
        self.add_callback(self._loss_terms)
        self.add_callback(EarlyStopping())
        self.cut_texts = 0
        self._checkpoint_limit: int | None = None
        self._notices: set[str] = set()
        self._measured: tuple[str, dict[str, Any]] = ("", {})  # the weights' digest, and their metrics
        self._adopt_model()

    def _adopt_model(self) -> None:
        """Check the model against the processor and the data, and freeze what is not to be trained."""
        config, processor = self.model.config, self.processing_class
        for name in config.modalities:
            if (width := getattr(processor, f"{name}_dim")) is not None:
                check_width(name, width, getattr(config, f"{name}_dim"))
        config.feature_set = {k: v for k, v in processor.feature_set.items() if k in config.modalities}
        for dataset in (self.train_dataset, self.eval_dataset):
            if isinstance(dataset, Dataset):
                read_labels(dataset, config)
        if self._own_collator:
            self.data_collator = partial(processor.collate, targets=config.targets)
        if self.args.metric_for_best_model == "mae":
            self.args.metric_for_best_model, self.args.greater_is_better = selection_metric(
                config.get_targets()
            )
        frozen, layers = freeze(self.model.backbone, self.args)
        if (frozen or getattr(self.args, "frozen_share", 0)) and self.is_world_process_zero():
            logger.info("Frozen: the lowest %d of the encoder's %d layers", frozen, layers)

    def _begin_training(self) -> None:
        self._remember_training_clips()
        self.cut_texts = self._count_cut_texts()
        if self.cut_texts:
            self._warn_once(
                f"{self.cut_texts} of {len(self.train_dataset)} training texts are longer than "
                f"max_text_length ({self.model.config.max_text_length} tokens) and are cut."
            )

    def get_train_dataloader(self) -> DataLoader:
        # The first call after `model_init` has made a trial's model and the trial has set its arguments.
        if self.model_init is not None and self.is_in_train:
            self._adopt_model()
            self._begin_training()
        return super().get_train_dataloader()

    def _compute_metrics(self, prediction: EvalPrediction) -> dict[str, float]:
        return target_metrics(prediction.predictions, prediction.label_ids, self.model.config.get_targets())

    def hyperparameter_search(  # type: ignore[override]
        self,
        hp_space: Any = None,
        compute_objective: Any = None,
        n_trials: int = 20,
        direction: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """By default it seeks the best `metric_for_best_model`. The stock objective adds up all metrics."""
        if compute_objective is None:
            compute_objective = itemgetter(self._metric_key)
            direction = direction or ("maximize" if self.args.greater_is_better else "minimize")
        return super().hyperparameter_search(
            hp_space, compute_objective, n_trials, direction or "minimize", *args, **kwargs
        )

    @property
    def _metric_key(self) -> str:
        return f"eval_{(self.args.metric_for_best_model or 'mae').removeprefix('eval_')}"

    def _count_cut_texts(self) -> int:
        if not isinstance(self.train_dataset, Dataset):
            return 0
        batches = self.train_dataset.with_format(None, columns=["text"]).iter(1024)
        lengths = (len(ids) for batch in batches for ids in self.processing_class.tokenize(batch["text"]))
        return sum(length > self.model.config.max_text_length for length in lengths)

    @property
    def _spefe(self) -> Any:
        """The model itself, also under PEFT's wrapper."""
        return self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model

    def _remember_training_clips(self) -> None:
        known = TrainingClips.of(self._spefe)
        if has_rows(self.train_dataset):
            known.add(self.train_dataset)
        else:  # a stream may have no end
            known.complete, known.missing_data = False, None
        self._spefe.training_clips = known.to_bytes()

    def _find_training_clips(self, dataset: Any) -> np.ndarray:
        return TrainingClips.of(self._spefe).find(dataset if has_rows(dataset) else [])

    def _warn_once(self, notice: str) -> None:
        if notice not in self._notices and self.is_world_process_zero():
            logger.warning(notice)
        self._notices.add(notice)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        """Without the training clips, unless there are no others: that is taken to be on purpose."""
        dataset: Any = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        if not (seen := self._find_training_clips(dataset)).any():
            return super().get_eval_dataloader(eval_dataset)
        fate = "These are no held-out figures" if seen.all() else "They are left out"
        self._warn_once(f"The model is trained on {seen.sum()} of the {len(seen)} clips to evaluate. {fate}.")
        return super().get_eval_dataloader(dataset if seen.all() else without(dataset, seen))

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        if (seen := self._find_training_clips(test_dataset)).any():  # each clip needs its prediction
            self._warn_once(
                f"The model is trained on {seen.sum()} of these clips, which flatter the metrics."
            )
        return super().get_test_dataloader(test_dataset)

    def evaluate(self, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        metrics = super().evaluate(eval_dataset, *args, **kwargs)
        if eval_dataset is None and not self.is_in_train:
            self._measured = (tensors_digest(self.model.named_parameters()), metrics)
        return metrics

    def train(
        self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any
    ) -> TrainOutput:
        if self.args.device.type == "cpu":
            reuse_freed_memory()
            use_all_cores()
        if self.model_init is None:
            self._begin_training()
        if resume_from_checkpoint is True:
            resume_from_checkpoint = self._find_checkpoint()
        if isinstance(resume_from_checkpoint, str):
            state = TrainerState.load_from_json(f"{resume_from_checkpoint}/trainer_state.json")
            if state.global_step >= state.max_steps == self.args.max_steps:
                # The stock loop only looks at max_steps after a step, and would take one too many.
                self.state = state
                best = state.best_model_checkpoint if self.args.load_best_model_at_end else None
                self._load_from_checkpoint(best or resume_from_checkpoint)
                self._note_validation()
                return TrainOutput(state.global_step, math.nan, {})
        # The stock rotation deletes whole folders, a user's copy such as checkpoint-5-best among them.
        self._checkpoint_limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            output = super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self.args.save_total_limit = self._checkpoint_limit
        # Accelerate leaves autocast on the model, which would then score unlike its saved copy.
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        self._note_validation()
        return output

    def _note_validation(self) -> None:
        state = self.state
        step = state.best_global_step if self.args.load_best_model_at_end else state.global_step
        logged = next((e for e in reversed(state.log_history) if e["step"] == step and "eval_loss" in e), {})
        self._measured = (tensors_digest(self.model.named_parameters()), logged)

    def _find_checkpoint(self) -> str | None:
        run = Path(self.args.output_dir)
        last = last_checkpoint(run)
        self.accelerator.wait_for_everyone()
        for folder in checkpoint_folders(run) if self.args.should_save else ():
            if folder == last:
                logger.info("Resuming from %s", last)
                break
            if not (folder / "trainer_state.json").exists() or last is not None:
                remove_checkpoint(folder)  # broken; left in place, it could displace a whole one
        return str(last) if last else None

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()  # the state file, written next, marks the checkpoint as whole

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> DataLoader:
        known = describe_dataset(dataset).get("feature_set", {})
        self.processing_class.check_feature_set(known, self.model.config.modalities)
        if isinstance(dataset, Dataset) and dataset.format["type"] is None:
            dataset = dataset.with_format("numpy")  # as lists, features take ten times as long to read
        return super()._get_dataloader(dataset, *args, **kwargs)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        dataset, column = train_dataset or self.train_dataset, self.args.length_column_name
        by_length = self.args.train_sampling_strategy in ("group_by_length", "batch_rebalance")
        if by_length and isinstance(dataset, Dataset) and column not in dataset.column_names:
            dataset = Dataset.from_dict({column: [len(text.split()) + 2 for text in dataset["text"]]})
        return super()._get_train_sampler(dataset)

    def _get_eval_sampler(self, eval_dataset: Any) -> SequentialSampler:
        return SequentialSampler(eval_dataset)  # group_by_length would shuffle the predictions

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        rate = getattr(self.args, "head_learning_rate", None)
        if self.optimizer is not None or rate is None:
            return super().create_optimizer(*args, **kwargs)
        optimizer = super().create_optimizer(*args, **kwargs)
        pretrained = {
            weight
            for name, weight in self.model.named_parameters()
            if "backbone." in name or "token_head." in name
        }
        for group in list(optimizer.param_groups):
            new = [weight for weight in group["params"] if weight not in pretrained]
            group["params"] = [weight for weight in group["params"] if weight in pretrained]
            optimizer.add_param_group(group | {"params": new, "lr": rate})
        return optimizer

    def _clip_grad_norm(self, model: Any) -> Any:
        """On a CPU, fused Adam divides the gradients as it reads them, which saves a pass over them all."""
        optimizer: Any = getattr(self.optimizer, "optimizer", None)
        fused = isinstance(optimizer, torch.optim.AdamW) and optimizer.defaults["fused"]
        if not fused or self.args.device.type != "cpu" or self.model.dtype != torch.float32:
            return super()._clip_grad_norm(model)
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        gradients = [weight.grad.flatten() for weight in weights if weight.grad is not None]
        norm = torch.stack([gradient.dot(gradient) for gradient in gradients]).sum().sqrt()
        optimizer.grad_scale = (norm / self.args.max_grad_norm).clamp(min=1)
        return norm

    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **kwargs: Any) -> Any:  # type: ignore[override]
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        if model.training:
            self._loss_terms.add(outputs.loss_terms)
        return (loss, outputs) if return_outputs else loss

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        run, state = Path(self._get_output_dir(trial)), self.state
        if self.before_checkpoint and self.args.should_save:
            self.before_checkpoint()
        self.accelerator.wait_for_everyone()
        with writing(run):
            super()._save_checkpoint(model, trial)
        if self._checkpoint_limit and self.args.should_save:
            rotate_checkpoints(run, self._checkpoint_limit, state.global_step, state.best_model_checkpoint)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs:
            logs |= self._loss_terms.take_means(self.accelerator)
        super().log(logs, *args, **kwargs)

    def floating_point_ops(self, inputs: Any) -> int:
        return 0  # not counted: the stock estimate assumes one padded stream, and walks the model each step

    # The stock Trainer uploads its whole output folder, pickles and checkpoints included.

    def init_hf_repo(self, token: str | None = None, **kwargs: Any) -> None:  # type: ignore[override]
        self.push_in_progress = None
        if self.is_world_process_zero():
            name = self.args.hub_model_id or Path(self.args.output_dir).absolute().name
            self.hub_model_id = open_repository(
                name, token or self.args.hub_token, self.args.hub_private_repo
            )

    def summary(self) -> dict[str, Any]:
        """What the Trainer knows of its run, in the form of results.json."""
        digest, logged = self._measured
        seen = self._find_training_clips(self.eval_dataset)
        if digest != tensors_digest(self.model.named_parameters()) or (seen.any() and seen.all()):
            logged = {}
        metrics = {
            k.removeprefix("eval_"): v
            for k, v in logged.items()
            if k.startswith("eval_") and math.isfinite(v)
        }
        names = ("learning_rate", "head_learning_rate", "num_train_epochs", "per_device_train_batch_size")
        return {
            "validation": {k: v for k, v in metrics.items() if not k.endswith(_NOT_METRICS)},
            "settings": {name: getattr(self.args, name, None) for name in names},
            "seed": self.args.seed,
            "data": {
                "name": data_name(self.train_dataset, self.eval_dataset),
                "synthetic": describe_dataset(self.train_dataset).get("synthetic", False),
                "training_clips_left_out": {"validation": int(seen.sum())},
            },
        }

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """Save the model to `output_dir` with its card. A card that a user wrote or edited stays."""
        folder, summary = Path(self.args.output_dir), self.summary()
        card = read_card(folder / CARD)
        self.save_model(_internal_call=True)
        if self.is_world_process_zero() and (not card or is_generated(card)):
            write_model_card(folder, folder.absolute().name, self.model.config, summary, self.hub_model_id)

    def push_to_hub(  # type: ignore[override]
        self, commit_message: str | None = None, token: str | None = None, revision: str | None = None
    ) -> Any:
        """Save the model to `output_dir`, then publish it with its processor, its code and a model card."""
        if self.hub_model_id is None:
            self.init_hf_repo(token)
        self.create_model_card()
        if not self.is_world_process_zero():
            return None
        return push_model(
            self.args.output_dir,
            self.hub_model_id,
            token=token or self.args.hub_token,
            private=self.args.hub_private_repo,
            revision=revision or self.args.hub_revision,
            commit_message=commit_message,
        )
