"""The settings of a SPEFE model."""

import dataclasses
from typing import Any, ClassVar, Literal

from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig, PreTrainedConfig

from .common_spefe import (
    FORMAT_VERSION,
    MODALITIES,
    MOSEI_EMOTIONS,
    SENTIMENT,
    Target,
    check_format_version,
    refuse_unknown,
)

# A checkpoint's config is loaded before its pipeline task is looked up. Importing the pipeline here
# registers the task in time where the package is absent, and makes every save carry that file.
from .pipeline_spefe import SpefePipeline  # noqa: F401
from .privacy_spefe import guard_private_pushes

# These count positions from their padding token's id, so that they have fewer than their table suggests.
_POSITIONS_AFTER_PADDING = ("roberta", "camembert", "mpnet", "data2vec-text", "esm")

# Keywords that PreTrainedConfig takes without declaring them as fields.
_BASE_KEYWORDS = ("num_labels", "attn_implementation", "output_attentions", "name_or_path", "torch_dtype")


def check_backbone(config: PreTrainedConfig, name: str) -> None:
    """Refuse an encoder that is not bidirectional, before its weights are read."""
    if config.model_type == SpefeConfig.model_type:
        raise ValueError(
            f"{name} is a SPEFE checkpoint, not a text encoder. Load it with from_pretrained, "
            "or fine-tune it with --from_checkpoint."
        )
    causal = getattr(config, "is_decoder", False) or config.is_encoder_decoder
    if causal or type(config) not in MODEL_FOR_MASKED_LM_MAPPING:
        raise ValueError(
            f"The backbone {name} ({config.model_type}) is not supported. Use a bidirectional text encoder, "
            "such as BERT, RoBERTa, DistilBERT, ModernBERT or DeBERTa."
        )


def _implied_target(num_labels: int) -> Target:
    """What a model predicts if it states only its number of outputs, as those of format version 1 do."""
    numbered = tuple(f"LABEL_{index}" for index in range(num_labels))
    known = {1: SENTIMENT, len(MOSEI_EMOTIONS.names): MOSEI_EMOTIONS}
    return known.get(num_labels) or Target("label", "intensities", numbered)


class SpefeConfig(PreTrainedConfig):
    """Settings of `SpefeForSentimentRegression`. The defaults are the paper's, but for the text limit.

    Args:
        text_config: The encoder's own config.
        backbone_name: The encoder's Hub id, for the model card. None for a local folder.
        audio_dim, video_dim: Feature widths. None leaves that stream out.
        alpha: Weight of the spatial position encoding (Eq. 5), in [0, 1). 0 turns it off.
        fusion_layer: The text passes this many layers alone before the streams part.
            A negative value counts from the top.
        joint_streams: False encodes audio and video without the text.
        max_text_length: Tokens in one pass. Longer text is cut in training, and otherwise scored in windows.
        dropout: In the fusion gates and the head. The encoder keeps its own.
        head_attention_heads: Heads of the cross-attention among the streams.
        task_loss: "mse" or "l1".
        fusion_loss_weight: Weight of the mean stream loss (Eq. 11). 0 also turns masking and swapping off.
        masked_token_loss: Whether the model has the encoder's pretrained masked-token head.
        mask_probability: Share of text tokens masked for that loss.
        swap_probability: Share of clips that get another clip's audio, or video, for the alignment loss.
        modality_dropout: Share of clips that lose their audio, or video, in training.
        hardening: Share of training clips that are damaged: erased positions, and noisy, delayed or
            another clip's features.
        feature_set: What is known of the training features; see `SpefeProcessor`.
        data_sha256: The hash of the data that `spefe train` used, by which `spefe evaluate` knows it again.
        targets: What the model predicts, as `Target`s or their dicts. None is sentiment from -3 to 3, or
            with `num_labels=6`, MOSEI's emotions.
    """

    model_type = "spefe"
    sub_configs: ClassVar = {"text_config": AutoConfig}
    keys_to_ignore_at_inference: ClassVar = ["loss_terms", "pooler_output", "hidden_states", "attentions"]

    text_config: Any = None
    backbone_name: str | None = None
    audio_dim: int | None = None
    video_dim: int | None = None
    alpha: float = 0.7
    fusion_layer: int = 0
    joint_streams: bool = True
    max_text_length: int = 128
    dropout: float = 0.38
    head_attention_heads: int = 4
    task_loss: Literal["mse", "l1"] = "mse"
    fusion_loss_weight: float = 1.0
    masked_token_loss: bool = True
    mask_probability: float = 0.15
    mask_token_id: int = 103
    swap_probability: float = 0.25
    modality_dropout: float = 0.0
    hardening: float = 0.0
    unknown_token_id: int | None = None
    targets: list[Any] | None = None
    feature_set: dict[str, dict[str, Any]] | None = None
    data_sha256: str | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        # A stored config may hold keys of another transformers release; typed keywords must be known.
        if self.transformers_version is None:
            fields = [field.name for field in dataclasses.fields(self)]
            refuse_unknown(kwargs, [*fields, *_BASE_KEYWORDS, "model_type", "auto_map"], "config field")
        check_format_version(self.format_version)
        self.format_version = FORMAT_VERSION  # `settle` fills in what an earlier version lacks
        if not isinstance(self.text_config, PreTrainedConfig):
            self.text_config = AutoConfig.for_model(**{"model_type": "bert", **(self.text_config or {})})
        self.text_config.name_or_path = ""  # may be a local path, which a checkpoint must not carry
        if self.id2label is None:
            kwargs.setdefault("num_labels", sum(len(target.outputs) for target in self.get_targets()) or 1)
        super().__post_init__(**kwargs)
        self.settle()

    def settle(self) -> None:
        """Check every field and resolve the derived ones.

        The model calls this again, because `from_pretrained` sets overrides after construction.
        """
        text = self.text_config
        check_backbone(text, self.backbone_name or "in text_config")
        for name in ("alpha", "dropout", "mask_probability", "swap_probability", "modality_dropout"):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 <= value < 1:
                raise ValueError(f"{name} must be in [0, 1), not {value!r}.")
        if not isinstance(self.hardening, int | float) or not 0 <= self.hardening <= 1:
            raise ValueError(f"hardening must be in [0, 1], not {self.hardening!r}.")
        if self.hardening and self.unknown_token_id is None:
            raise ValueError("hardening needs unknown_token_id. Give the tokenizer's unk_token_id.")
        if not isinstance(self.fusion_loss_weight, int | float) or not self.fusion_loss_weight >= 0:
            raise ValueError(f"fusion_loss_weight must be 0 or more, not {self.fusion_loss_weight!r}.")
        for name in ("joint_streams", "masked_token_loss"):
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} must be true or false, not {getattr(self, name)!r}.")
        refuse_unknown([str(self.task_loss)], ["mse", "l1"], "task_loss")

        ranges = {
            "fusion_layer": (-text.num_hidden_layers, text.num_hidden_layers - 1),
            "max_text_length": (3, self.max_positions),
            "head_attention_heads": (1, text.hidden_size),
            "num_labels": (1, 2**16),
            **{f"{modality}_dim": (1, 2**16) for modality in self.modalities},
        }
        for name, (low, high) in ranges.items():
            value = getattr(self, name)
            if not isinstance(value, int) or not low <= value <= high:
                raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
        if text.hidden_size % self.head_attention_heads:
            raise ValueError(f"head_attention_heads must divide the hidden size, {text.hidden_size}.")

        self.fusion_layer %= text.num_hidden_layers
        if self.fusion_loss_weight == 0 or self.mask_probability == 0:
            self.masked_token_loss = False
        self._settle_targets()

    def _settle_targets(self) -> None:
        targets, count = self.get_targets(), self.num_labels or 1
        outputs = [name for target in targets for name in target.outputs]
        if not targets or (len(outputs) != count and targets == [_implied_target(len(outputs))]):
            targets = [_implied_target(count)]
            own = tuple((self.id2label or {}).values())
            if len(set(own)) == count > 1 and own[0] != "LABEL_0":  # the caller named the outputs
                targets = [dataclasses.replace(targets[0], names=own)]
            outputs = list(targets[0].outputs)
        if len({target.name for target in targets}) < len(targets):
            raise ValueError(f"Two targets have one name: {[target.name for target in targets]}.")
        if len(set(outputs)) < len(outputs):
            outputs = [f"{target.name}_{name}" for target in targets for name in target.outputs]
        self.targets = list(targets)
        self.id2label = dict(enumerate(outputs))
        self.label2id = {name: index for index, name in enumerate(outputs)}

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "targets" and value:  # kept as JSON values, however they are given
            value = [Target.of(target).to_dict() for target in value]
        super().__setattr__(name, value)

    def get_targets(self) -> list[Target]:
        """In the order of their columns among the logits."""
        return [Target.of(target) for target in self.targets or ()]

    @property
    def modalities(self) -> tuple[str, ...]:
        """The feature streams that the model has, in order."""
        return tuple(name for name in MODALITIES if getattr(self, f"{name}_dim") is not None)

    @property
    def alignment_loss(self) -> bool:
        # Without the text, a stream has nothing to check its features against.
        return self.fusion_loss_weight > 0 and self.swap_probability > 0 and self.joint_streams

    @property
    def max_positions(self) -> int:
        """The most tokens that the encoder can embed."""
        text = self.text_config
        offset = any(family in text.model_type for family in _POSITIONS_AFTER_PADDING)
        return text.max_position_embeddings - (text.pad_token_id + 1 if offset else 0)


SpefeConfig.register_for_auto_class()
guard_private_pushes(SpefeConfig)
