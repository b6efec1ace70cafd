"""Index arithmetic that lays a padded batch end to end, so that the encoder sees real rows only.

All of it runs on the host, in NumPy, from the batch's masks. The device only gathers with the results,
so a forward pass never waits for a value to come back from a GPU. Random choices use torch's host
generator, which the Trainer saves and restores.

A *window* is one pass of a clip: the whole clip, unless its text is past the limit.
A *sequence* is one stream of one window. A *row* is one token or one feature step.
"""

from dataclasses import dataclass

import numpy as np
import torch

# Attention pads each group of sequences to its longest. Another group costs a few more calls, which on
# a CPU is worth it once it saves this many query-key pairs.
_PAIRS_FOR_A_GROUP = 8000
# A CPU compiles a kernel for each shape that it has not met lately, so its shapes are rounded up to these.
_ROW_MULTIPLE, _LENGTH_MULTIPLE = 16, 8


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    # Only CUDA stages a host array before the call returns; elsewhere it could be freed during the copy.
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def starts(lengths: np.ndarray) -> np.ndarray:
    """[2, 3, 1] -> [0, 2, 5]"""
    return np.cumsum(lengths) - lengths


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def spread(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's owner and its place there: [2, 3] -> [0, 0, 1, 1, 1], [0, 1, 0, 1, 2]"""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) - starts(lengths)[owner]


@dataclass
class Rows:
    """The rows of one modality, window after window."""

    source: np.ndarray  # (rows,) index into the padded input, flattened over batch and length
    position: np.ndarray  # (rows,) counted from 0 within the window
    lengths: np.ndarray  # (windows,)


@dataclass
class Windows:
    clip: np.ndarray  # (windows,) the clip that each belongs to
    place: np.ndarray  # (windows,) its number within that clip
    count: np.ndarray  # (windows,) how many that clip has


def pack_text(mask: np.ndarray, limit: int, cut: bool) -> tuple[Rows, Windows]:
    """Cut text past `limit` tokens, or divide it evenly. Every window gets the first and last token."""
    total = mask.sum(1)
    if not total.all():
        raise ValueError(f"Clip {int(total.argmin())} of the batch has no token in its attention_mask.")
    counts = np.ones_like(total) if cut else np.maximum(-(-(total - 2) // (limit - 2)), 1)
    clip, place = spread(counts)
    inner, count = total[clip] - 2, counts[clip]
    first = inner * place // count
    lengths = np.minimum(inner * (place + 1) // count - first + 2, limit)

    window, position = spread(lengths)
    token = np.where(position == 0, 0, first[window] + position)
    token = np.where(position == lengths[window] - 1, inner[window] + 1, token)
    source = np.flatnonzero(mask)[starts(total)[clip][window] + token]
    return Rows(source, position, lengths), Windows(clip, place, count)


def pack_features(mask: np.ndarray, windows: Windows, drop_probability: float = 0.0) -> Rows:
    """Give each window its share of the clip's present steps. Positions count the missing steps too."""
    total = mask.sum(1)
    steps = total[windows.clip]
    first = steps * windows.place // windows.count
    lengths = -(-steps * (windows.place + 1) // windows.count) - first
    if drop_probability:
        lengths = lengths * (torch.rand(len(lengths)).numpy() >= drop_probability)

    window, place = spread(lengths)
    present, begin = np.flatnonzero(mask), (starts(total)[windows.clip] + first)[window]
    source = present[begin + place]
    origin = np.where(windows.place[window] == 0, windows.clip[window] * mask.shape[1], present[begin])
    return Rows(source, source - origin, lengths)


def inner_tokens(text: Rows) -> np.ndarray:
    """(rows,) True for all but each window's first and last token."""
    return (text.position > 0) & (text.position < np.repeat(text.lengths - 1, text.lengths))


def choose_masked(text: Rows, probability: float) -> np.ndarray:
    """(rows,) True for a fixed share of the inner tokens."""
    candidates = np.flatnonzero(inner_tokens(text))
    masked = np.zeros(len(text.source), dtype=bool)
    masked[candidates[torch.randperm(len(candidates)).numpy()[: round(probability * len(candidates))]]] = True
    return masked


def choose_donors(lengths: np.ndarray, probability: float) -> np.ndarray:
    """(windows,) whose features each window gets: its own, or those of another that has some."""
    donors = np.arange(len(lengths))
    having = np.flatnonzero(lengths)
    if len(having) > 1:
        shift = torch.randint(1, len(having), (len(having),)) * (torch.rand(len(having)) < probability)
        donors[having] = having[(np.arange(len(having)) + shift.numpy()) % len(having)]
    return donors


def swap_features(rows: Rows, donors: np.ndarray) -> Rows:
    """Resample each donor to its recipient's steps, or the number of rows would give the swap away."""
    window, place = spread(rows.lengths)
    donor = donors[window]
    nearest = (2 * place + 1) * rows.lengths[donor] // (2 * rows.lengths[window])
    return Rows(rows.source[starts(rows.lengths)[donor] + nearest], rows.position, rows.lengths)


@dataclass
class Stream:
    """The sequences of one stream: for each window that has it, the leading rows and then the features."""

    windows: np.ndarray  # (sequences,)
    lengths: np.ndarray  # (sequences,)
    order: np.ndarray  # (rows,) index into all leading rows followed by all feature rows


def join(leading: np.ndarray, features: np.ndarray) -> Stream:
    """Eq. 7, from each window's number of leading (text) rows and of feature rows."""
    windows = np.flatnonzero(features)
    lengths = (leading + features)[windows]
    sequence, place = spread(lengths)
    window = windows[sequence]
    feature = leading.sum() + starts(features)[window] + place - leading[window]
    return Stream(
        windows, lengths, np.where(place < leading[window], starts(leading)[window] + place, feature)
    )


@dataclass
class AttentionPlan:
    """How packed rows are regrouped for attention: sequences of like length, padded to one another."""

    queries: torch.Tensor  # (query slots,) the row in each slot, group after group
    keys: torch.Tensor  # (key slots,)
    query_slots: list[int]  # for each group
    key_slots: list[int]
    masks: list[torch.Tensor]  # for each group (sequences, 1, 1, keys): True for a real key
    restore: torch.Tensor  # (query rows,) the slot of each row


def _group_sizes(queries: np.ndarray, keys: np.ndarray) -> list[int]:
    """Split sequences, sorted by keys, wherever that saves enough padding."""
    saved = np.arange(1, len(keys) + 1) * (queries.max() * keys[-1] - np.maximum.accumulate(queries) * keys)
    at = int(saved.argmax()) + 1
    if saved[at - 1] < _PAIRS_FOR_A_GROUP:
        return [len(keys)]
    return _group_sizes(queries[:at], keys[:at]) + _group_sizes(queries[at:], keys[at:])


def plan_attention(
    queries: np.ndarray, keys: np.ndarray, device: torch.device, for_cpu: bool
) -> AttentionPlan:
    """`queries` and `keys` are each sequence's row counts.

    `for_cpu` groups the sequences and rounds the shapes; the spare rows that `restore` then yields are never
    read. Otherwise there is one group, in order.
    """
    groups = [np.arange(len(keys))]
    if for_cpu:
        order = np.argsort(keys, kind="stable")
        groups = np.split(order, np.cumsum(_group_sizes(queries[order], keys[order]))[:-1])

    def slots(lengths: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        multiple = _LENGTH_MULTIPLE if for_cpu and lengths.max() > 1 else 1
        real = [
            np.arange(round_up(lengths[group].max(), multiple)) < lengths[group, None] for group in groups
        ]
        first = starts(lengths)
        # A padding slot repeats its sequence's last row.
        rows = [first[group, None] + mask.cumsum(1) - 1 for group, mask in zip(groups, real, strict=True)]
        return np.concatenate(rows, axis=None), real

    query_rows, real_queries = slots(queries)
    key_rows, real_keys = slots(keys)
    filled = np.flatnonzero(np.concatenate(real_queries, axis=None))
    restore = np.zeros(round_up(len(filled), _ROW_MULTIPLE if for_cpu else 1), dtype=np.int64)
    restore[query_rows[filled]] = filled
    return AttentionPlan(
        queries=upload(query_rows, device),
        keys=upload(key_rows, device),
        query_slots=[mask.size for mask in real_queries],
        key_slots=[mask.size for mask in real_keys],
        masks=[upload(mask[:, None, None, :], device) for mask in real_keys],
        restore=upload(restore, device),
    )
