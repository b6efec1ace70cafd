import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import build_model, random_clips, without_dropout

from spefe_hf import SpefeConfig, damage_spefe
from spefe_hf.damage_spefe import choose_donors, choose_masked, harden, inner_tokens, swap
from spefe_hf.rows_spefe import Batch, Rows

quick = settings(max_examples=40, deadline=None, derandomize=True)


def uneven(seed, clips=400):
    """Text and feature rows of uneven lengths. A feature's value names its clip and step, and is never 0."""
    torch.manual_seed(seed)
    text = Rows(torch.ones(clips, 20, dtype=torch.long), torch.arange(20) < torch.randint(2, 21, (clips, 1)))
    mask = (torch.arange(12) < torch.randint(0, 13, (clips, 1))) & (torch.rand(clips, 12) < 0.9)
    values = (torch.arange(clips * 12, dtype=torch.float64).view(clips, 12, 1) + 1) / 1024
    return Batch(text, {"audio": Rows(values, mask)})


def origins(rows):
    return rows.values[..., 0] * 1024 - 1


@quick
@given(st.integers(0, 1000), st.integers(1, 8))
def test_the_number_of_masked_tokens_follows_from_the_lengths(seed, clips):
    text = uneven(seed, clips).text
    masked = choose_masked(text, 0.15)
    assert abs(masked.sum() - 0.15 * (text.mask.sum(1) - 2).sum()) < 0.501
    assert not (masked & ~inner_tokens(text)).any()


@quick
@given(st.integers(0, 1000), st.integers(1, 8))
def test_a_swap_keeps_the_recipients_steps(seed, clips):
    rows = uneven(seed, clips).features["audio"]
    donors, having = choose_donors(rows, 1.0), rows.mask.any(1)
    swapped = swap(rows, donors)
    sources = origins(swapped)[rows.mask].long()

    assert torch.equal(donors != torch.arange(clips), having & (having.sum() > 1))
    assert torch.equal(swapped.mask, rows.mask)
    assert torch.equal(sources // 12, donors.repeat_interleave(rows.mask.sum(1)))
    assert rows.mask.flatten()[sources].all()


def test_the_swap_rate():
    rows = Rows(torch.ones(2000, 1, 1), torch.ones(2000, 1, dtype=torch.bool))
    assert 0.22 < (choose_donors(rows, 0.25) != torch.arange(2000)).float().mean() < 0.28


@pytest.mark.parametrize("seed", range(3))
def test_only_the_chosen_share_is_touched_and_never_a_first_or_last_token(seed):
    batch = uneven(seed)
    state, rows = torch.get_rng_state(), batch.features["audio"]
    chosen = torch.rand(400) < 0.5  # its first draw
    torch.set_rng_state(state)
    text, features = harden(batch, 0.5, 7, with_swaps=True)
    erased, changed = text.values == 7, (features["audio"].values != rows.values)[..., 0] & rows.mask

    assert not erased[~chosen].any()
    assert not changed[~chosen].any()
    assert not (erased & ~inner_tokens(text)).any()
    assert erased.sum() / inner_tokens(text)[chosen].sum() == pytest.approx(0.45, abs=0.06)


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_kind_of_damage_reaches_a_quarter_of_the_clips(monkeypatch, shuffle):
    monkeypatch.setattr(damage_spefe, "MAX_ERASED", 0)
    batch, kinds = uneven(0, clips=800), []
    rows = batch.features["audio"]
    before, after = origins(rows), origins(harden(batch, 1, 7, shuffle).features["audio"])
    for clip in np.flatnonzero(rows.mask.sum(1) > 1):
        own, found = before[clip, rows.mask[clip]].numpy(), after[clip, rows.mask[clip]].numpy()
        delays = [n for n in range(len(own)) if np.array_equal(np.roll(own, n), found)]
        if delays:
            assert delays[0] <= np.ceil(len(own) / 2)
            kinds.append("delayed" if delays[0] else "whole")
        elif np.isin(found, before[rows.mask]).all():
            assert len(set(found // 12) - {clip}) == 1
            kinds.append("shuffled")
        else:
            kinds.append("noisy")
    expected = {"noisy": 0.25, "delayed": 0.25, "shuffled": 0.25 * shuffle, "whole": 0.5 - 0.25 * shuffle}
    assert {kind: kinds.count(kind) / len(kinds) for kind in expected} == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("options", [{}, {"fusion_loss_weight": 0}, {"audio_dim": None, "video_dim": None}])
def test_it_acts_in_training_alone_and_follows_the_seed(tiny_backbone, processor, options):
    plain, hardened = (without_dropout(build_model(tiny_backbone, **options, hardening=h)) for h in (0, 1))
    batch = processor.collate(random_clips(0, count=12))
    before = {name: value.clone() for name, value in batch.items() if torch.is_tensor(value)}
    assert hardened.config.unknown_token_id == processor.tokenizer.unk_token_id
    assert torch.equal(hardened(**batch).logits, plain(**batch).logits)

    def trained(model):
        torch.manual_seed(1)
        return model.train()(**batch)

    assert torch.equal(trained(hardened).logits, trained(hardened).logits)
    assert not torch.allclose(trained(hardened).logits, trained(plain).logits)
    torch.testing.assert_close({name: batch[name] for name in before}, before)
    hardened(input_ids=torch.tensor([[2, 3]]), labels=torch.ones(1)).loss.backward()  # nothing to damage
    assert all(weight.grad.isfinite().all() for weight in hardened.parameters())


def test_a_share_out_of_range_or_without_an_unknown_token_is_refused():
    with pytest.raises(ValueError, match=r"hardening must be in \[0, 1\]"):
        SpefeConfig(hardening=1.5, unknown_token_id=100)
    with pytest.raises(ValueError, match="hardening needs unknown_token_id"):
        SpefeConfig(hardening=0.5)
