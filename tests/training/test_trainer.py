import logging
import os

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from tiny import build_model, without_dropout
from transformers import AutoModel, Trainer, TrainerCallback, TrainingArguments

from spefe_hf import (
    SpefeForSentimentRegression,
    SpefeProcessor,
    SpefeTrainer,
    SpefeTrainingArguments,
    sentiment_metrics,
)


@pytest.fixture
def make_trainer(tiny_backbone, processor, small_demo, tmp_path):
    def make(model=None, train=None, callbacks=None, kind=SpefeTrainingArguments, **options):
        options = {"num_train_epochs": 1, "bf16": False, "use_cpu": True, "disable_tqdm": True} | options
        return SpefeTrainer(
            model or build_model(tiny_backbone),
            kind(output_dir=str(tmp_path), **options),
            processing_class=processor,
            train_dataset=train or small_demo["train"],
            eval_dataset=small_demo["validation"],
            callbacks=callbacks,
        )

    return make


def moved(trainer):
    """The largest change that training makes to each parameter."""
    before = {name: weight.detach().clone() for name, weight in trainer.model.named_parameters()}
    trainer.train()
    return {
        name: (weight - before[name]).abs().max().item() for name, weight in trainer.model.named_parameters()
    }


def test_the_encoder_and_the_new_layers_have_their_own_rates(make_trainer):
    # Adam's first step moves a weight by its learning rate.
    steps = moved(make_trainer(max_steps=1, learning_rate=1e-4, head_learning_rate=1e-2))
    for name in (
        "backbone.encoder.layer.0.output.dense.weight",
        "backbone.embeddings.LayerNorm.bias",
        "token_head.bias",
    ):
        assert steps[name] == pytest.approx(1e-4, rel=0.01)
    for name in ("gates.audio.projection.weight", "poolers.text.bias", "score.weight"):
        assert steps[name] == pytest.approx(1e-2, rel=0.01)


def test_frozen_layers_stay(make_trainer):
    steps = moved(make_trainer(max_steps=1, frozen_layers=1, freeze_embeddings=True))
    still = {name for name, step in steps.items() if step == 0 and "key.bias" not in name}
    assert still == {
        name for name in steps if ("embeddings." in name or "layer.0." in name) and "key.bias" not in name
    }


def test_a_share_of_the_layers_can_be_frozen(make_trainer, caplog):
    caplog.set_level(logging.INFO, "spefe_hf")
    for share in (0.1, 0.33, 0.99, 1):
        layers = make_trainer(frozen_share=share).model.backbone.encoder.layer
        frozen = [not layer.output.dense.weight.requires_grad for layer in layers]
        assert frozen == sorted(frozen, reverse=True)
        assert abs(sum(frozen) - share * len(layers)) <= 0.5
        assert f"lowest {sum(frozen)} of the encoder's 3 layers" in caplog.messages[-1]
    for value in (0.99, 1.0, 1.5):
        with pytest.raises(ValueError, match=r"is a count.*give frozen_share"):
            make_trainer(frozen_layers=value)


def test_each_loss_term_is_logged_and_they_add_up(make_trainer):
    trainer = make_trainer()
    trainer.train()
    log, evaluation = trainer.state.log_history[:2]
    streams = ["text_token", "audio_token", "video_token", "audio_alignment", "video_alignment"]
    assert log["loss"] == pytest.approx(log["loss_task"] + sum(log[f"loss_{name}"] for name in streams) / 3)
    assert {"eval_loss", "eval_mae", "eval_acc7"} <= evaluation.keys()


@pytest.mark.parametrize("max_grad_norm", [0, 0.01])
def test_accumulation_equals_one_large_batch(make_trainer, tiny_backbone, max_grad_norm):
    steps = []
    for size, count in ((16, 1), (4, 4)):
        model = without_dropout(build_model(tiny_backbone, fusion_loss_weight=0))
        options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": count}
        trainer = make_trainer(
            model, max_steps=1, optim="sgd", learning_rate=0.1, max_grad_norm=max_grad_norm, **options
        )
        steps.append(moved(trainer))
    assert steps[0] == pytest.approx(steps[1], abs=1e-5)


@pytest.mark.parametrize("max_grad_norm", [0, 0.05, 1000])
def test_training_equals_the_stock_trainer(
    make_trainer, tiny_backbone, processor, small_demo, tmp_path, max_grad_norm
):
    # A large epsilon makes Adam's step depend on the gradient's scale, and so on the clipping.
    options = {"max_steps": 3, "learning_rate": 1e-2, "adam_epsilon": 1e-2, "max_grad_norm": max_grad_norm}
    ours = make_trainer(kind=TrainingArguments, logging_steps=1, **options)
    ours.train()
    args = TrainingArguments(
        str(tmp_path), remove_unused_columns=False, use_cpu=True, logging_steps=1, **options
    )
    stock = Trainer(
        build_model(tiny_backbone), args, processor.collate, small_demo["train"], processing_class=processor
    )
    stock.train()
    torch.testing.assert_close(ours.model.state_dict(), stock.model.state_dict())
    assert ours.state.log_history[1]["grad_norm"] == pytest.approx(
        stock.state.log_history[1]["grad_norm"], rel=1e-4
    )
    assert stock.predict(small_demo["validation"]).predictions.shape == (21, 1)


@pytest.mark.parametrize("kind", [SpefeTrainingArguments, TrainingArguments])
def test_the_checkpoint_with_the_least_mae_is_kept(make_trainer, kind):
    class Spoil(TrainerCallback):
        def on_epoch_begin(self, args, state, control, model, **kwargs):
            model.score.bias.data.fill_([9, 0, 5][round(state.epoch)])

    options = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    trainer = make_trainer(
        callbacks=[Spoil()], kind=kind, num_train_epochs=3, metric_for_best_model="mae", **options
    )
    trainer.train()
    assert trainer.model.score.bias.item() == pytest.approx(0, abs=0.01)


def test_early_stopping(make_trainer):
    trainer = make_trainer(num_train_epochs=9, learning_rate=0, early_stopping_patience=2)
    trainer.train()
    assert trainer.state.epoch == 3


def test_predictions_keep_the_order_of_the_data(make_trainer, processor, small_demo):
    trainer, split = (
        make_trainer(train_sampling_strategy="group_by_length", per_device_eval_batch_size=4),
        small_demo["validation"],
    )
    output = trainer.predict(split)
    expected = trainer.model(**processor.collate(list(split))).logits.detach().numpy()
    np.testing.assert_allclose(output.predictions, expected, atol=1e-5)
    assert output.metrics["test_mae"] == pytest.approx(sentiment_metrics(expected, split["label"][:])["mae"])


def test_grouping_by_length_trains(make_trainer):
    assert make_trainer(train_sampling_strategy="group_by_length").train().global_step == 3


def test_a_diverged_loss_stops_the_run(make_trainer, tmp_path):
    with pytest.raises(ValueError, match=r"loss is not finite by step 2.*learning rates"):
        make_trainer(learning_rate=1e30).train()
    assert not list(tmp_path.glob("checkpoint-*"))


def test_a_nan_label_is_named_before_training(make_trainer, small_demo):
    train = small_demo["train"].map(
        lambda _, index: {"label": np.nan if index == 40 else 0.0}, with_indices=True
    )
    with pytest.raises(ValueError, match=f"{train[40]['id']}.*nan"):
        make_trainer(train=train)


def test_cut_texts_are_counted(make_trainer, tiny_backbone, small_demo, caplog):
    long = sum(len(text.split()) > 6 for text in small_demo["train"]["text"])
    with caplog.at_level(logging.WARNING):
        make_trainer(build_model(tiny_backbone, max_text_length=8), max_steps=1).train()
    assert long > 0
    assert f"{long} of 48 training texts" in caplog.text


def test_precision_follows_the_hardware(tmp_path, monkeypatch):
    for native in (True, False):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda native=native: native)
        args = SpefeTrainingArguments(str(tmp_path), use_cpu=True)
        assert (args.bf16, args.fp16) == (native, False)


@pytest.mark.parametrize("fusion_layer", [0, -2])
def test_voice_and_face_are_learnt(tiny_backbone, demo, tmp_path, fusion_layer):
    processor = SpefeProcessor.from_backbone(tiny_backbone, demo["train"])
    settings = {"fusion_layer": fusion_layer, "dropout": 0.0, "alpha": 0.3, "fusion_loss_weight": 0}
    model = SpefeForSentimentRegression.from_backbone(tiny_backbone, audio_dim=5, video_dim=20, **settings)
    args = SpefeTrainingArguments(
        str(tmp_path), learning_rate=3e-3, num_train_epochs=7, warmup_steps=0.1, bf16=False
    )
    trainer = SpefeTrainer(
        model, args, processing_class=processor, train_dataset=demo["train"], eval_dataset=demo["validation"]
    )
    trainer.train()

    # No model of the words can beat each opinion word's median label, taken from this very split.
    from spefe_hf.data.demo import OPINIONS, VERDICTS

    labels = np.array(demo["validation"]["label"])
    words = np.array(
        [next(w for w in text.split() if w in OPINIONS | VERDICTS) for text in demo["validation"]["text"]]
    )
    words_alone = np.mean(
        [abs(label - np.median(labels[words == word])) for label, word in zip(labels, words, strict=True)]
    )
    mae = trainer.evaluate()["eval_mae"]
    assert mae < words_alone / 2
    for modality in ("audio", "video"):
        assert trainer.evaluate(demo["validation"].remove_columns(modality))["eval_mae"] > 1.3 * mae


@pytest.mark.parametrize("task_type", [None, "FEATURE_EXTRACTION", "SEQ_CLS"])
def test_lora_trains_saves_and_merges(make_trainer, saved_model, processor, small_demo, tmp_path, task_type):
    from peft import LoraConfig, PeftModel, get_peft_model

    config = LoraConfig(task_type=task_type, target_modules=["query", "value"], modules_to_save=["score"])
    trainer = make_trainer(get_peft_model(AutoModel.from_pretrained(saved_model), config), learning_rate=1e-2)
    steps = moved(trainer)
    assert all(("lora_" in name or "modules_to_save" in name) == (step > 0) for name, step in steps.items())

    trainer.model.save_pretrained(tmp_path / "adapter")
    merged = PeftModel.from_pretrained(
        AutoModel.from_pretrained(saved_model), tmp_path / "adapter"
    ).merge_and_unload()
    batch = processor.collate(list(small_demo["test"]))
    torch.testing.assert_close(
        merged(**batch).logits, trainer.model.eval()(**batch).logits, atol=1e-5, rtol=1e-4
    )


def test_after_bf16_training_the_model_scores_like_its_saved_copy(
    make_trainer, processor, small_demo, tmp_path
):
    trainer, batch = make_trainer(bf16=True), processor.collate(list(small_demo["test"]))
    trainer.train()
    trainer.save_model()
    saved = AutoModel.from_pretrained(tmp_path)
    torch.testing.assert_close(trainer.model.eval()(**batch).logits, saved(**batch).logits)


def test_a_hyperparameter_search_trains_a_new_model_for_each_trial(
    tiny_backbone, processor, small_demo, tmp_path
):
    models = []

    def model_init(trial):
        models.append(build_model(tiny_backbone, alpha=trial.suggest_float("alpha", 0, 0.9) if trial else 0))
        return models[-1]

    def space(trial):
        return {"frozen_layers": trial.number, "learning_rate": [1e-7, 1e-3][trial.number]}

    args = SpefeTrainingArguments(
        str(tmp_path), num_train_epochs=1, use_cpu=True, bf16=False, disable_tqdm=True
    )
    splits = {"train_dataset": small_demo["train"], "eval_dataset": small_demo["validation"]}
    trainer = SpefeTrainer(args=args, model_init=model_init, processing_class=processor, **splits)
    best = trainer.hyperparameter_search(space, n_trials=2, backend="optuna")

    batch = processor.collate(list(small_demo["validation"]))
    errors = [
        (model.eval()(**batch).logits[:, 0] - batch["labels"].flatten()).abs().mean().item()
        for model in models[1:]
    ]
    assert best.objective == pytest.approx(min(errors), abs=1e-5)
    assert best.hyperparameters["alpha"] == models[1 + int(best.run_id)].config.alpha
    assert [model.backbone.encoder.layer[0].output.dense.weight.requires_grad for model in models[1:]] == [
        True,
        False,
    ]
    assert all(model.training_clips and model.config.feature_set for model in models[1:])


def test_a_compiled_model_trains_and_saves(make_trainer, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(
        os, "environ", os.environ.copy()
    )  # some releases of transformers note the backend there
    model = build_model(tiny_backbone, fusion_layer=-1, fusion_loss_weight=0)
    trainer = make_trainer(
        model, max_steps=1, torch_compile_backend="eager", eval_strategy="no", load_best_model_at_end=False
    )
    try:
        assert moved(trainer)["score.weight"] > 0
        trainer.save_model()
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path).state_dict(), model.state_dict())
