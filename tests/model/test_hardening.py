import numpy as np
import pytest
import torch
from tiny import build_model, random_clips, without_dropout

from spefe_hf import SpefeConfig, hardening_spefe
from spefe_hf.hardening_spefe import Damage
from spefe_hf.packing_spefe import pack_features, pack_text, spread


def packed(seed, clips=400):
    """Text and feature rows of uneven lengths. A feature's value names its clip and step, and is never 0."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    text, windows = pack_text(np.arange(20) < rng.integers(2, 21, (clips, 1)), 20, cut=True)
    rows = pack_features((np.arange(12) < rng.integers(0, 13, (clips, 1))) & (rng.random(12) < 0.9), windows)
    return text, rows, (torch.arange(clips * 12, dtype=torch.float64)[:, None] + 1) / 1024


@pytest.mark.parametrize("seed", range(3))
def test_only_the_chosen_share_is_touched_and_never_a_first_or_last_token(seed):
    text, rows, values = packed(seed)
    damage, tokens = Damage(len(text.lengths), 0.5), torch.ones(len(text.source), dtype=torch.long)
    erased = (damage.erase_tokens(tokens, text, 7) == 7).numpy()
    changed = (damage.read_features(values, rows, shuffle=True) != values[rows.source])[:, 0].numpy()

    assert damage.chosen.mean() == pytest.approx(0.5, abs=0.08)
    assert not erased[~np.repeat(damage.chosen, text.lengths)].any()
    assert not changed[~np.repeat(damage.chosen, rows.lengths)].any()
    ends = np.cumsum(text.lengths)
    assert not erased[np.r_[ends - text.lengths, ends - 1]].any()
    assert erased.sum() / (text.lengths - 2)[damage.chosen].sum() == pytest.approx(0.45, abs=0.06)
    assert (tokens == 1).all()


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_kind_of_damage_reaches_a_quarter_of_the_clips(monkeypatch, shuffle):
    monkeypatch.setattr(hardening_spefe, "MAX_ERASED", 0)
    _, rows, values = packed(0, clips=800)
    read = Damage(len(rows.lengths), 1).read_features(values, rows, shuffle)[:, 0].numpy() * 1024 - 1
    window, kinds = spread(rows.lengths)[0], []
    for clip in np.flatnonzero(rows.lengths > 1):
        own, found = rows.source[window == clip], read[window == clip]
        delays = [n for n in range(len(own)) if np.array_equal(np.roll(own, n), found)]
        if delays:
            assert delays[0] <= np.ceil(len(own) / 2)
            kinds.append("delayed" if delays[0] else "whole")
        elif np.isin(found, rows.source).all():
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
