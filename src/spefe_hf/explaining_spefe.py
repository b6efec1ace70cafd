"""How far each word and modality moves a clip's score: the score, less the score with that part left out."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from .clip_spefe import Clip
from .rows_spefe import split_windows

MAX_EXPLAINED_WORDS = 500  # each word costs one more pass


def explain_clip(pipe: Any, clip: Clip, logits: np.ndarray | None, batch_size: int) -> dict[str, Any]:
    """The `effects` and `words` of a result. They are about its `score`: for classes, the probability of
    the one that was chosen."""
    if logits is None:
        return {"effects": {}, "words": []}
    words = clip.text.split()
    variants = [
        replace(clip, features={other: steps for other, steps in clip.features.items() if other != name})
        for name in clip.features
    ]
    is_long = len(clip.ids) > pipe.model.config.max_text_length
    if words and not is_long:
        texts = (" ".join(words[:at] + words[at + 1 :]) for at in range(len(words)))
        variants += pipe.tokenize([replace(clip, text=text) for text in texts])
    outputs = pipe.run_clips([clip, *variants], batch_size)
    if is_long:
        outputs = np.vstack([outputs, outputs[0] + _changes_in_windows(pipe, clip, words, batch_size)])

    target = pipe.model.config.get_targets()[0]
    own = len(target.outputs)
    whole, *without = target.scores(outputs[:, :own])[:, logits[:own].argmax()].tolist()
    effects = [whole - score for score in without]
    of_words = effects[len(clip.features) :]
    total = sum(map(abs, of_words)) or 1.0
    return {
        "effects": dict(zip(clip.features, effects, strict=False)),
        "words": [
            {"word": word, "effect": effect, "share": abs(effect) / total}
            for word, effect in zip(words, of_words, strict=True)
        ],
    }


def _changes_in_windows(pipe: Any, clip: Clip, words: list[str], batch_size: int) -> np.ndarray:
    """(words, num_labels) how the logits of a long text move without each word.

    The windows keep their borders. Divided anew, they would trade other words, which can move the score
    further than the missing one does.
    """
    batch, _ = split_windows(clip.as_batch(), pipe.model.config.max_text_length, cut=False)
    windows = [Clip.from_batch(batch, at) for at in range(len(batch.text.mask))]
    starts = np.cumsum([0] + [len(window.ids) - 2 for window in windows])  # among the inner tokens
    prefixes = pipe.processor.tokenize(" ".join(words[:count]) for count in range(len(words) + 1))
    variants, owners = [], []
    for word, (first, stop) in enumerate(pairwise(len(ids) - 2 for ids in prefixes)):
        for at, window in enumerate(windows):
            inside = range(max(first, starts[at]), min(stop, starts[at + 1]))
            if inside:
                variants.append(replace(window, ids=np.delete(window.ids, np.array(inside) - starts[at] + 1)))
                owners.append((word, at))
    outputs = pipe.run_clips([*windows, *variants], batch_size)
    changes = np.zeros((len(words), outputs.shape[1]))
    for (word, at), output in zip(owners, outputs[len(windows) :], strict=True):
        changes[word] += (output - outputs[at]) / len(windows)
    return changes
