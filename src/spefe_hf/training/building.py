"""The model and processor that a run starts from."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..common_spefe import MODALITIES, Target, check_width, describe_dataset
from ..configuration_spefe import SpefeConfig
from ..modeling_spefe import SpefeForSentimentRegression
from ..processing_spefe import SpefeProcessor
from .settings import MODEL_FIELDS, PROCESSOR_FIELDS, select
from .targets import choose_targets, count_outputs

Parts = tuple[SpefeForSentimentRegression, SpefeProcessor]


def _model_fields(
    processor: SpefeProcessor, train: Any, settings: Mapping[str, Any], stored: Sequence[Target] = ()
) -> dict[str, Any]:
    """The model's settings, with all that the data and the tokenizer decide.

    A stream that is turned off leaves the processor too.
    """
    targets = choose_targets(train, settings, stored)
    fields = select(settings, MODEL_FIELDS)
    fields.update(targets=targets, num_labels=count_outputs(targets))
    tokenizer = processor.tokenizer
    fields |= {"mask_token_id": tokenizer.mask_token_id, "unknown_token_id": tokenizer.unk_token_id}
    for name in MODALITIES:
        found = getattr(processor, f"{name}_dim")
        if (wanted := fields.setdefault(f"{name}_dim", found)) is None:
            processor.statistics.pop(name, None)
            processor.feature_set.pop(name, None)
        elif found is None:
            raise ValueError(f"{name}_dim is {wanted}, but the training split has no {name} features.")
        else:
            check_width(name, found, wanted)
    return fields


def _from_backbone(train: Any, settings: Mapping[str, Any]) -> Parts:
    backbone = settings["backbone"]
    processor = SpefeProcessor.from_backbone(backbone, train, **select(settings, PROCESSOR_FIELDS))
    fields = _model_fields(processor, train, settings)
    return SpefeForSentimentRegression.from_backbone(backbone, **fields), processor


def _from_checkpoint(
    checkpoint: str, train: Any, settings: Mapping[str, Any], replace_features: bool
) -> Parts:
    """Fine-tuning. With `replace_features`, the statistics and the gates' projections start anew, and with
    other targets the score layer does."""
    stored = SpefeProcessor.from_pretrained(checkpoint)
    options = {name: getattr(stored, name) for name in PROCESSOR_FIELDS} | select(settings, PROCESSOR_FIELDS)
    processor = SpefeProcessor.from_backbone(checkpoint, train, **options)
    if not replace_features:
        try:
            stored.check_feature_set(describe_dataset(train).get("feature_set"))
            for name in stored.statistics.keys() & processor.statistics.keys():
                check_width(name, getattr(processor, f"{name}_dim"), getattr(stored, f"{name}_dim"))
        except ValueError as error:
            raise ValueError(f"{error} To fine-tune on these, pass --replace_features.") from None
        processor.statistics, processor.feature_set = stored.statistics, stored.feature_set
        processor.text_form = stored.text_form
    targets = SpefeConfig.from_pretrained(checkpoint).get_targets()
    fields = _model_fields(processor, train, settings, targets)
    retargeted = fields["targets"] != targets
    resized = replace_features or retargeted or not {"audio_dim", "video_dim"}.isdisjoint(settings)
    model = SpefeForSentimentRegression.from_pretrained(
        checkpoint, dtype="float32", ignore_mismatched_sizes=resized, **fields
    )
    if replace_features:  # also at an equal width: the columns mean something else
        for gate in model.gates.values():
            gate.projection.reset_parameters()
    if retargeted:
        model.score.reset_parameters()
    return model, processor


def build(train: Any, settings: Mapping[str, Any]) -> Parts:
    if checkpoint := settings.get("from_checkpoint"):
        return _from_checkpoint(
            os.fspath(checkpoint), train, settings, settings.get("replace_features", False)
        )
    return _from_backbone(train, settings)
