import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from spefe_hf.rows_spefe import Batch, Rows, split_windows


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 40), min_size=1, max_size=8), st.integers(3, 20), st.integers(0, 1000))
def test_windows_hold_every_token_once_and_every_step(counts, limit, seed):
    torch.manual_seed(seed)
    mask = torch.rand(len(counts), 45).argsort() < torch.tensor(counts)[:, None]  # padding anywhere
    text = Rows(torch.arange(mask.numel()).view_as(mask), mask)
    steps = Rows(torch.arange(6.0 * len(counts)).view(-1, 6, 1), torch.rand(len(counts), 6) < 0.4)
    windows, weights = split_windows(Batch(text, {"audio": steps}), limit, cut=False)

    torch.testing.assert_close(weights.sum(1), torch.ones(len(counts)))
    assert windows.text.mask.shape[1] <= limit
    for clip, own in enumerate(weights > 0):
        first, *inner, last = text.values[clip, mask[clip]].tolist()
        parts = [ids[real].tolist() for ids, real in zip(*(part[own] for part in windows.text), strict=True)]
        assert {(part[0], part[-1]) for part in parts} == {(first, last)}
        assert [token for part in parts for token in part[1:-1]] == inner
        values, real = (part[own] for part in windows.features["audio"])
        assert set(values[real].flatten().tolist()) == set(steps.values[clip, steps.mask[clip], 0].tolist())
        assert (real.any(1) == steps.mask[clip].any()).all()
