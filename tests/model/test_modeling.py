import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import WORDS, build_model, random_clips, without_dropout

from spefe_hf.dropout_spefe import dropout
from spefe_hf.layers_spefe import encode_positions


@pytest.fixture(scope="module", params=[0, 1], ids=["paper", "late"])
def model(request, tiny_backbone):
    return build_model(tiny_backbone, fusion_layer=request.param, max_text_length=10)


def test_position_encoding_matches_the_formula():
    # code(1) = cos(1); code(2) = sin(2 / 10000^(2/512)); code(3) = cos(3 / 10000^(2/512))
    one, two, three = 0.5403023, 0.9364147, -0.9695015
    assert two == pytest.approx(math.sin(2 / 1.0366329))
    expected = 0.3 * 2 + 0.7 * torch.tensor(
        [[one * one, one * two, one * three], [three * one, three * two, three**2]]
    )
    encoded = encode_positions(torch.full((1, 3, 3), 2.0), alpha=0.7)[0, [0, 2]]
    torch.testing.assert_close(encoded, expected)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), padding=st.integers(0, 5))
def test_score_ignores_batch_and_padding(model, processor, seed, padding):
    clips = random_clips(seed, longest=20)
    batch = processor.collate(clips)
    for name in ("input_ids", "attention_mask", "audio_values", "audio_mask", "video_values", "video_mask"):
        filler = batch[name].new_full(
            (len(clips), padding, *batch[name].shape[2:]), 0 if "mask" in name else 7
        )
        batch[name] = torch.cat(
            [filler, batch[name]] if name.startswith(("in", "at")) else [batch[name], filler], 1
        )
    alone = torch.cat([model(**processor.collate([clip])).logits for clip in clips])
    torch.testing.assert_close(model(**batch).logits, alone, atol=1e-5, rtol=1e-4)


def test_long_text_is_the_mean_of_its_windows(model, processor):
    audio = np.random.default_rng(0).normal(size=(14, 5))
    whole = model(**processor(" ".join(WORDS[:14]), audio)).logits
    halves = model(**processor([" ".join(WORDS[:7]), " ".join(WORDS[7:14])], [audio[:7], audio[7:]])).logits
    torch.testing.assert_close(whole[0], halves.mean(0))


def test_training_cuts_long_text(tiny_backbone, processor):
    model = without_dropout(build_model(tiny_backbone, max_text_length=10)).train()
    long, cut = model(**processor([" ".join(WORDS[:14]), " ".join(WORDS[:8])])).logits
    torch.testing.assert_close(long, cut)


def test_every_form_of_a_missing_modality_is_alike(model, processor):
    scores = model(
        **processor(["i loved it"] * 4, [None, [], np.full((3, 5), np.nan), np.ones((3, 5))])
    ).logits
    bare = model(input_ids=processor("i loved it")["input_ids"]).logits
    torch.testing.assert_close(scores[:3], bare.expand(3, 1))
    assert (scores[3] - bare).abs() > 1e-3


def test_evaluation_is_deterministic_and_has_no_stream_losses(model, processor):
    batch, state = processor.collate(random_clips(0)), torch.get_rng_state()
    first, second = model(**batch), model(**batch)
    assert torch.equal(first.logits, second.logits)
    assert list(first.loss_terms) == ["task"]
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "options", [{}, {"fusion_layer": -1}, {"joint_streams": False}, {"fusion_loss_weight": 0}]
)
def test_every_parameter_gets_a_gradient(tiny_backbone, processor, options):
    model = build_model(tiny_backbone, **options).train()
    model(**processor.collate(random_clips(0, count=16))).loss.backward()
    # Softmax cancels the key bias, so its gradient is zero.
    idle = [name for name, weight in model.named_parameters() if not weight.grad.any()]
    assert all(name.endswith("key.bias") for name in idle)


def test_a_batch_with_nothing_to_mask_or_swap_still_reaches_every_parameter(tiny_backbone):
    model = build_model(tiny_backbone).train()
    output = model(input_ids=torch.tensor([[2, 3]]), labels=torch.ones(1))
    output.loss.backward()
    assert output.loss == output.loss_terms["task"]
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("option", ["swap_probability", "modality_dropout"])
def test_a_swapped_or_dropped_stream_is_hidden_from_the_score(tiny_backbone, processor, small_demo, option):
    model = without_dropout(build_model(tiny_backbone, mask_probability=0, **{option: 1 - 1e-9}))
    batch = processor.collate(list(small_demo["test"]))
    text_alone = model(batch["input_ids"], batch["attention_mask"]).logits
    torch.testing.assert_close(model.train()(**batch).logits, text_alone)


def test_wrong_width_names_the_modality_and_both_widths(model):
    with pytest.raises(ValueError, match=r"video features have width 35.*width 20"):
        model(input_ids=torch.tensor([[2, 3]]), video_values=torch.zeros(1, 4, 35))


def test_hidden_states_and_attentions(model, processor):
    batch = processor(["i loved it", "awful"], [np.ones((2, 5)), None], [None, np.ones((1, 20))])
    output = model(**batch, output_hidden_states=True, output_attentions=True)
    stock = model.backbone(batch["input_ids"][:1], output_hidden_states=True).hidden_states

    torch.testing.assert_close(output.logits, model(**batch).logits)
    assert len(output.attentions) == 3
    for ours, theirs in zip(output.hidden_states, stock, strict=True):
        torch.testing.assert_close(ours[0, 0, :5], theirs[0])
    rows = torch.tensor([[5, 7, 0], [3, 0, 4]])
    assert torch.equal(output.hidden_states[-1].any(-1).sum(-1), rows)
    torch.testing.assert_close(output.attentions[-1].sum((-1, -2)).mean(-1), rows.float())
    assert torch.equal(model(**batch, return_dict=False)[0], model(**batch).logits)


def test_activation_checkpointing_recomputes_the_same_gradients(tiny_backbone, processor):
    batch, results = processor.collate(random_clips(0)), []
    for recompute in (False, True):
        model, calls = build_model(tiny_backbone, fusion_layer=1).train(), []
        if recompute:
            getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()
        model.backbone.encoder.layer[0].intermediate.register_forward_hook(
            lambda *_, calls=calls: calls.append(1)
        )
        model(**batch).loss.backward()
        results.append([weight.grad for weight in model.parameters()])
        assert len(calls) == 1 + recompute
    torch.testing.assert_close(*results)


def test_an_edited_mask_counts(model, processor):
    batch = processor.collate(random_clips(0))
    batch["audio_mask"][:] = False
    without = {name: value for name, value in batch.items() if not name.startswith("audio")}
    assert all(torch.is_tensor(value) for value in batch.values())
    torch.testing.assert_close(model(**batch).logits, model(**without).logits)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rate", [0.0001, 0.1, 0.38, 0.99])
def test_dropout_has_the_right_rate_and_keeps_the_mean(dtype, rate):
    dropped = dropout(torch.ones(999, 1001, dtype=dtype), rate, training=True).double()
    assert (dropped == 0).double().mean() == pytest.approx(rate, abs=0.004)
    assert dropped.mean() == pytest.approx(1, abs=0.004 / (1 - rate) ** 0.5)
