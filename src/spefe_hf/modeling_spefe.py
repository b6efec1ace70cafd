"""SPEFE: sentiment from words, voice and face.

Paper: "Enhanced Multimodal Sentiment Analysis via Integrated Spatial Position Encoding and Fusion
Embedding". Equation numbers are the paper's. Written from its text, not from the authors' code.

Departures, each explained in docs/model.md: padding is masked; a swapped stream is hidden from the head; a
clip may lack a modality; the streams may part above the first layer; long text is scored in windows.
"""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import nn
from torch.nn import functional
from transformers import AutoTokenizer, PreTrainedModel, initialization
from transformers.utils import ModelOutput

from .backbone_spefe import load_backbone, prepare_backbone
from .common_spefe import check_width, output_slices
from .configuration_spefe import SpefeConfig
from .damage_spefe import Answers, damage_for_training
from .encoder_spefe import SpefeEncoder
from .files_spefe import naming_damage, staged
from .hub_spefe import complete_upload, load_training_clips, saving
from .layers_spefe import SpefeFusionGate, SpefeHead, SpefeTokenHead, encode_positions
from .losses_spefe import alignment_losses, task_loss, token_losses
from .privacy_spefe import guard_private_pushes
from .rows_spefe import Batch, Rows, is_recording, split_windows


@dataclass
class SpefeOutput(ModelOutput):
    """
    Args:
        loss: Eq. 11 in training mode; the task loss alone in evaluation mode.
        logits: (batch, num_labels), target after target: scores on their own scales, and classes' logits.
        loss_terms: Each term of the loss by name, detached.
        pooler_output: (batch, streams * hidden), the vector that the score is read from.
        hidden_states: For the embeddings and each layer, (batch, stream, row, hidden). A stream's rows are
            its real tokens, then its present steps, then zeros. Below `fusion_layer` only the text stream
            has rows. Text past the limit takes one place on the first axis for each of its windows.
        attentions: For each layer, (batch, stream, head, row, row), laid out in the same way.
    """

    loss: torch.Tensor | None = None
    logits: torch.Tensor | None = None
    loss_terms: dict[str, torch.Tensor] | None = None
    pooler_output: torch.Tensor | None = None
    hidden_states: tuple[torch.Tensor, ...] | None = None
    attentions: tuple[torch.Tensor, ...] | None = None


class SpefeForSentimentRegression(PreTrainedModel):
    """Text, text+audio and text+video pass through one pretrained encoder; a head joins the three.

    A subclass may replace `gate_class`, `head_class` or `encode_positions`: see docs/extending.md.

    Example:
        >>> model = SpefeForSentimentRegression.from_backbone("google-bert/bert-base-uncased", audio_dim=5)
        >>> model(**processor(text=["i loved it"], audio=[frames])).logits.shape
        torch.Size([1, 1])
    """

    config: SpefeConfig
    config_class = SpefeConfig
    gate_class: ClassVar[Any] = SpefeFusionGate
    head_class: ClassVar[Any] = SpefeHead
    training_clips: bytes | None = None  # hashes, by which an evaluation leaves those clips out
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False  # the loss is a mean, so the Trainer must scale it for accumulation
    _supports_sdpa = True
    # The streams' rows are joined between layers, past the hooks that would move them between devices.
    _no_split_modules: ClassVar = ["SpefeForSentimentRegression"]  # type: ignore[misc]

    def __init__(self, config: SpefeConfig, backbone: PreTrainedModel | None = None) -> None:
        config.settle()
        super().__init__(config)
        hidden_size, streams = config.text_config.hidden_size, ("text", *config.modalities)
        self.backbone: Any = prepare_backbone(config.text_config, backbone)
        self.gates: Any = nn.ModuleDict(
            {name: self.gate_class(config, getattr(config, f"{name}_dim")) for name in config.modalities}
        )
        self.poolers = nn.ModuleDict({name: nn.Linear(hidden_size, hidden_size) for name in streams})
        self.head = self.head_class(config)
        self.score = nn.Linear(len(streams) * hidden_size, config.num_labels or 1)
        self.token_head = SpefeTokenHead(config) if config.masked_token_loss else None
        aligned = config.modalities if config.alignment_loss else ()
        self.alignment_heads = nn.ModuleDict({name: nn.Linear(hidden_size, 1) for name in aligned})
        self.post_init()

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        audio_values: torch.Tensor | None = None,
        audio_mask: torch.Tensor | None = None,
        video_values: torch.Tensor | None = None,
        video_mask: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        inputs_embeds: None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = None,
    ) -> SpefeOutput | tuple:
        """Score a batch from `SpefeProcessor`.

        Args:
            input_ids, attention_mask: (batch, tokens)
            audio_values, video_values: (batch, steps, width), standardised.
            audio_mask, video_mask: (batch, steps), true where a step is present.
            labels: As the logits, one-hot for classes and NaN where a clip lacks a target. For a lone scale
                or a lone set of classes, also (batch,) scores or class indices.
            inputs_embeds: Not supported. It is named because PEFT's wrappers always pass it.
        """
        if inputs_embeds is not None:
            raise ValueError("SPEFE takes input_ids, not inputs_embeds.")
        config, with_stream_losses = self.config, self.training and labels is not None
        with_states = config.output_hidden_states if output_hidden_states is None else output_hidden_states
        with_weights = config.output_attentions if output_attentions is None else output_attentions
        encoder = SpefeEncoder(self.backbone, config.fusion_layer, bool(with_states), bool(with_weights))
        given = {"audio": (audio_values, audio_mask), "video": (video_values, video_mask)}
        batch = self._read_batch(input_ids, attention_mask, given)
        batch, window_weights = split_windows(batch, config.max_text_length, cut=self.training)
        answers = Answers(batch.text.values, None, {})
        if self.training:
            batch, answers = damage_for_training(batch, config, with_stream_losses)

        # Eq. 1-8: the text alone, and the text followed by each modality's steps.
        text = encoder.lower(batch.text)
        streams = [text] + [
            self.gates[name](text, Rows(self.encode_positions(features), mask))
            for name, (features, mask) in batch.features.items()
        ]
        present = torch.stack([rows.mask.any(1) for rows in (text, *batch.features.values())], 1)

        # Eq. 9: one encoder for all streams, and a pooler for each. (batch, streams, hidden)
        encoded = encoder.upper(streams, present, read=answers.masked)
        firsts = encoded[:, :, 0].unbind(1)
        pooled = torch.stack([self.poolers[name](firsts[at]) for at, name in enumerate(self.poolers)], 1)
        pooled = pooled.tanh()

        # Section 3.3. The text's vector stands in for a stream that is missing or is another clip's.
        genuine = answers.genuine(present)
        joined = self.head(torch.where(genuine[..., None], pooled, pooled[:, :1]), genuine)
        joined, logits = self._score(joined, window_weights)

        # Eq. 10-11
        loss = terms = None
        if labels is not None:
            task = task_loss(logits, labels, config.get_targets(), config.task_loss)
            terms = token_losses(self, encoded, present, answers)
            terms |= alignment_losses(self, pooled, present, answers)
            loss = task + config.fusion_loss_weight * sum(terms.values()) / len(streams)
            terms = {name: term.detach() for name, term in ({"task": task} | terms).items()}

        output = SpefeOutput(loss, logits, terms, joined, *encoder.collected(present))
        return output if (config.return_dict if return_dict is None else return_dict) else output.to_tuple()

    def encode_positions(self, features: torch.Tensor) -> torch.Tensor:
        """Eq. 1-5, the spatial position encoding of (batch, steps, width) features."""
        return encode_positions(features, self.config.alpha)

    def _score(
        self, joined: torch.Tensor, window_weights: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each clip's vector and its logits, without autocast: bf16 would round scores to steps of 1/64."""
        with nullcontext() if joined.is_meta else torch.autocast(joined.device.type, enabled=False):
            joined = joined.to(next(self.score.parameters(), joined).dtype)
            if window_weights is not None:  # the score is linear, so this averages the windows' scores
                joined = window_weights.to(joined.dtype) @ joined
            steps = self.score(functional.dropout(joined, self.config.dropout, self.training)).float()
        slices = output_slices(self.config.get_targets())
        return joined, torch.cat([target.origin + target.unit * steps[:, at] for target, at in slices], 1)

    def _read_batch(self, ids: torch.Tensor, attention_mask: Any, given: dict[str, tuple[Any, Any]]) -> Batch:
        def rows(name: str, values: torch.Tensor, mask: torch.Tensor | None) -> Rows:
            if mask is None:
                return Rows(values, values.new_ones(values.shape[:2], dtype=torch.bool))
            if not is_recording() and mask.shape != values.shape[:2]:
                raise ValueError(
                    f"{name} has shape {tuple(mask.shape)}, but its input needs {tuple(values.shape[:2])}."
                )
            mask = mask.to(values.device, torch.bool)
            return Rows(values.masked_fill(~mask[..., None], 0) if values.ndim == 3 else values, mask)

        text, features = rows("attention_mask", ids, attention_mask), {}
        if ids.is_cpu and not is_recording() and not (filled := text.mask.any(1)).all():
            raise ValueError(
                f"Clip {int(filled.int().argmin())} of the batch has no token in its attention_mask."
            )
        for name in self.config.modalities:
            (values, mask), width = given[name], getattr(self.config, f"{name}_dim")
            if values is None:  # the gate still runs, on no rows, so that every rank has its gradients
                values, mask = ids.new_zeros(ids.shape[0], 0, width, dtype=torch.float32), None
            if not is_recording():
                if values.ndim != 3 or len(values) != len(ids):
                    raise ValueError(f"{name}_values must be ({len(ids)}, steps, width), not {values.shape}.")
                check_width(name, values.shape[2], width)
            features[name] = rows(f"{name}_mask", values, mask)
        return Batch(text, features)

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, SpefeTokenHead):
            initialization.zeros_(module.bias)

    def get_input_embeddings(self) -> nn.Module:
        return self.backbone.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.backbone.set_input_embeddings(value)

    @classmethod
    def from_backbone(cls, backbone: str | os.PathLike, **settings: Any) -> Self:
        """A new model on a pretrained encoder, in evaluation mode like any loaded model.

        `settings` are `SpefeConfig` fields, or `revision`, `token`, `cache_dir` and `local_files_only`.
        """
        hub_keys = {"revision", "token", "cache_dir", "local_files_only"} & settings.keys()
        hub = {key: settings.pop(key) for key in hub_keys}
        with naming_damage(backbone):
            encoder, head = load_backbone(backbone, **hub)
            text, tokenizer = encoder.config, AutoTokenizer.from_pretrained(backbone, **hub)
        if head is None and settings.get("masked_token_loss"):
            raise ValueError(f"masked_token_loss needs a pretrained masked-token head; {backbone} has none.")
        defaults: dict[str, Any] = {
            "backbone_name": None if Path(backbone).exists() else str(backbone),
            "masked_token_loss": head is not None,
            "mask_token_id": tokenizer.mask_token_id,
            "unknown_token_id": tokenizer.unk_token_id,
            "max_text_length": min(SpefeConfig.max_text_length, text.max_position_embeddings - 2),
        }
        model = cls(cls.config_class(text_config=text, **defaults | settings), encoder)
        if model.token_head is not None and head is not None:
            model.token_head.load_state_dict(head)
        return model.eval()

    @classmethod
    def from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """As in transformers, except that a missing weight is an error and never filled at random.

        With `ignore_mismatched_sizes=True`, layers outside the encoder may start anew.
        """
        with_report = kwargs.pop("output_loading_info", False)
        with naming_damage(name or ""):
            loaded: Any = super().from_pretrained(name, *args, output_loading_info=True, **kwargs)
        model, report = loaded
        guarded = ("backbone.", "token_head.") if kwargs.get("ignore_mismatched_sizes") else ("",)
        if missing := sorted(key for key in report["missing_keys"] if key.startswith(guarded)):
            raise ValueError(
                f"The checkpoint {name} lacks {len(missing)} weights that this model needs, such as "
                f"{missing[0]}. It is damaged, or was saved with other settings. "
                "To start from a text encoder, use from_backbone."
            )
        saved_as = (model.config.architectures or [cls.__name__])[0]
        if cls.__name__ == "SpefeForSentimentRegression" and not saved_as.endswith(cls.__name__):
            raise ValueError(
                f"The checkpoint {name} was saved by the class {saved_as}, and plain SPEFE would give other "
                f"scores. Load it with {saved_as}.from_pretrained."
            )
        model.training_clips = load_training_clips(name, kwargs)
        return (model, report) if with_report else model

    def save_pretrained(self, save_directory: str | os.PathLike, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        # A push takes its repository's name from the folder.
        place = nullcontext(save_directory) if kwargs.get("push_to_hub") else staged(save_directory)
        with saving(self, Path(save_directory)), place as folder:
            super().save_pretrained(folder, *args, **kwargs)

    def _upload_modified_files(self, working_dir: Any, repo_id: str, *args: Any, **kwargs: Any) -> Any:
        complete_upload(self, Path(working_dir), repo_id)
        return super()._upload_modified_files(working_dir, repo_id, *args, **kwargs)


SpefeForSentimentRegression.register_for_auto_class("AutoModel")
guard_private_pushes(SpefeForSentimentRegression)
