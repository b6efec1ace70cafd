"""Which of a dataset's targets a run trains."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..common_spefe import MOSEI_EMOTIONS, Target, dataset_targets, refuse_unknown
from ..evaluation.metrics import by_target
from ..evaluation.scoring import read_labels


def count_outputs(targets: Sequence[Target]) -> int:
    return sum(len(target.outputs) for target in targets)


def choose_targets(train: Any, settings: Mapping[str, Any], stored: Sequence[Target] = ()) -> list[Target]:
    """Those that `targets` names. By default all, but emotions only for `num_labels=6` or a model of them.

    `stored` are the targets of a checkpoint to start from. It keeps its classes if the data has no others.
    """
    found = {target.name: target for target in dataset_targets(train)}
    for target in stored:
        own = found.get(target.name)
        if own and own.kind == target.kind == "classes" and set(own.names) <= set(target.names):
            found[target.name] = target

    count, asked = settings.get("num_labels"), settings.get("targets")
    if asked:
        asked = [asked] if isinstance(asked, str) else asked
        refuse_unknown([name.lower() for name in asked if isinstance(name, str)], found, "target")
        chosen = [found[each.lower()] if isinstance(each, str) else Target.of(each) for each in asked]
    elif MOSEI_EMOTIONS in stored and MOSEI_EMOTIONS in found.values() and count is None:
        chosen = [found[target.name] for target in stored if target.name in found]
    else:
        chosen = [target for target in found.values() if target != MOSEI_EMOTIONS] or list(found.values())
        if count == len(MOSEI_EMOTIONS.names) != count_outputs(chosen):
            chosen = [MOSEI_EMOTIONS]
    if count not in (None, count_outputs(chosen)):
        raise ValueError(
            f"num_labels is {count!r}, but the data's {' and '.join(target.name for target in chosen)} needs "
            f"{count_outputs(chosen)}. Leave it out: the labels decide."
        )
    return chosen


def check_targets(data: Mapping[str, Any], config: Any) -> None:
    """Each target needs training clips, and the first needs validation clips, since it picks the epoch."""
    for split in ("train", "validation"):
        for prefix, target, clips, _ in by_target(read_labels(data[split], config), config.get_targets()):
            if not len(clips) and (split == "train" or not prefix):
                raise ValueError(
                    f"No clip of the {split} split has a value for {target.name}. Add some, or choose others "
                    "with --targets."
                )
