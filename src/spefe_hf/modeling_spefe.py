"""SPEFE: sentiment from words, voice and face.

Paper: "Enhanced Multimodal Sentiment Analysis via Integrated Spatial Position Encoding and Fusion
Embedding". Equation numbers are the paper's. Written from its text, not from the authors' code.

Departures, each explained in docs/model.md: only real rows are encoded, where the paper pads; a swapped
stream is hidden from the head; a clip may lack a modality; the streams may part above the first layer.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer, PreTrainedModel, initialization
from transformers.utils import ModelOutput

from .backbone_spefe import load_backbone
from .configuration_spefe import SpefeConfig
from .encoder_spefe import Trace, dropout, run_layers
from .hardening_spefe import Damage
from .hub_spefe import complete_upload, guard_private_pushes, load_training_clips, saving
from .layers_spefe import SpefeFusionGate, SpefeHead, SpefeTokenHead, encode_positions
from .packing_spefe import (
    Rows,
    Stream,
    Windows,
    choose_donors,
    choose_masked,
    join,
    pack_features,
    pack_text,
    starts,
    swap_features,
    upload,
)
from .processing_spefe import HostMasks, check_width


@dataclass
class SpefeOutput(ModelOutput):
    """
    Args:
        loss: Eq. 11 in training mode; the task loss alone in evaluation mode.
        logits: (batch, num_labels) scores.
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


@dataclass
class _EncodedStream:
    layout: Stream
    hidden: torch.Tensor  # (rows, hidden) as they enter the fusion layer
    token: np.ndarray  # (rows,) the text row that each row is, or -1
    swapped: np.ndarray  # (sequences,)


class SpefeForSentimentRegression(PreTrainedModel):
    """Text, text+audio and text+video pass through one pretrained encoder; a head joins the three.

    Example:
        >>> model = SpefeForSentimentRegression.from_backbone("google-bert/bert-base-uncased", audio_dim=5)
        >>> model(**processor(text=["i loved it"], audio=[frames])).logits.shape
        torch.Size([1, 1])
    """

    config: SpefeConfig
    config_class = SpefeConfig
    training_clips: bytes | None = None  # hashes, by which an evaluation leaves those clips out
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False  # the loss is a mean, so the Trainer must scale it for accumulation
    _supports_sdpa = True
    # Layers are run piece by piece, past the hooks that would move rows between devices.
    _no_split_modules: ClassVar = ["SpefeForSentimentRegression"]  # type: ignore[misc]

    def __init__(self, config: SpefeConfig, backbone: PreTrainedModel | None = None) -> None:
        config.settle()
        super().__init__(config)
        hidden_size, streams = config.text_config.hidden_size, ("text", *config.modalities)
        self.backbone: Any = backbone or AutoModel.from_config(config.text_config, add_pooling_layer=False)
        self.gates: Any = nn.ModuleDict(
            {name: SpefeFusionGate(config, getattr(config, f"{name}_dim")) for name in config.modalities}
        )
        self.poolers = nn.ModuleDict({name: nn.Linear(hidden_size, hidden_size) for name in streams})
        self.head = SpefeHead(config)
        self.score = nn.Linear(len(streams) * hidden_size, config.num_labels or 1)
        self.token_head = SpefeTokenHead(config) if config.masked_token_loss else None
        aligned = config.modalities if config.alignment_loss else ()
        self.alignment_heads = nn.ModuleDict({name: nn.Linear(hidden_size, 1) for name in aligned})
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, SpefeTokenHead):
            initialization.zeros_(module.bias)

    def get_input_embeddings(self) -> nn.Module:
        return self.backbone.embeddings.word_embeddings

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.backbone.embeddings.word_embeddings = value

    @classmethod
    def from_backbone(cls, backbone: str | os.PathLike, **settings: Any) -> Self:
        """A new model on a pretrained encoder, in evaluation mode like any loaded model.

        `settings` are `SpefeConfig` fields, or `revision`, `token`, `cache_dir` and `local_files_only`.
        """
        hub_keys = {"revision", "token", "cache_dir", "local_files_only"} & settings.keys()
        hub = {key: settings.pop(key) for key in hub_keys}
        encoder, head = load_backbone(backbone, **hub)
        if head is None and settings.get("masked_token_loss"):
            raise ValueError(f"masked_token_loss needs a pretrained masked-token head; {backbone} has none.")
        text, tokenizer = encoder.config, AutoTokenizer.from_pretrained(backbone, **hub)
        defaults: dict[str, Any] = {
            "backbone_name": None if Path(backbone).exists() else str(backbone),
            "masked_token_loss": head is not None,
            "mask_token_id": tokenizer.mask_token_id,
            "unknown_token_id": tokenizer.unk_token_id,
            "max_text_length": min(SpefeConfig.max_text_length, text.max_position_embeddings - 2),
        }
        model = cls(SpefeConfig(text_config=text, **defaults | settings), encoder)
        if model.token_head is not None and head is not None:
            model.token_head.load_state_dict(head)
        return model.eval()

    @classmethod
    def from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """As in transformers, except that a missing weight is an error and never filled at random.

        With `ignore_mismatched_sizes=True`, layers outside the encoder may start anew.
        """
        with_report = kwargs.pop("output_loading_info", False)
        loaded: Any = super().from_pretrained(name, *args, output_loading_info=True, **kwargs)
        model, report = loaded
        guarded = ("backbone.", "token_head.") if kwargs.get("ignore_mismatched_sizes") else ("",)
        if missing := sorted(key for key in report["missing_keys"] if key.startswith(guarded)):
            raise ValueError(
                f"The checkpoint {name} lacks {len(missing)} weights that this model needs, such as "
                f"{missing[0]}. It is damaged, or was saved with other settings. "
                "To start from a text encoder, use from_backbone."
            )
        model.training_clips = load_training_clips(name, kwargs)
        return (model, report) if with_report else model

    def save_pretrained(self, save_directory: str | os.PathLike, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        with saving(self, Path(save_directory)):
            super().save_pretrained(save_directory, *args, **kwargs)

    def _upload_modified_files(self, working_dir: Any, repo_id: str, *args: Any, **kwargs: Any) -> Any:
        complete_upload(self, Path(working_dir), repo_id)
        return super()._upload_modified_files(working_dir, repo_id, *args, **kwargs)

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        audio_values: torch.Tensor | None = None,
        audio_mask: torch.Tensor | None = None,
        video_values: torch.Tensor | None = None,
        video_mask: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        host_masks: HostMasks | None = None,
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
            labels: (batch,) or (batch, num_labels)
            host_masks: The collator's copy of the masks, which saves fetching them from a GPU.
            inputs_embeds: Not supported. It is named because PEFT's wrappers always pass it.
        """
        if inputs_embeds is not None:
            raise ValueError("SPEFE takes input_ids, not inputs_embeds.")
        config, device = self.config, input_ids.device
        host_masks = host_masks or HostMasks({})
        text_mask = host_masks.get("attention_mask", attention_mask, input_ids)
        text, windows = pack_text(text_mask, config.max_text_length, cut=self.training)
        count = len(text.lengths)
        with_stream_losses = self.training and labels is not None

        # The text passes the lower layers once, alone.
        seen = tokens = input_ids.flatten()[upload(text.source, device)]
        damage = Damage(count, config.hardening) if self.training and config.hardening else None
        if damage is not None:
            seen = damage.erase_tokens(tokens, text, cast(int, config.unknown_token_id))
        masked = np.zeros(len(tokens), dtype=bool)
        if with_stream_losses and self.token_head is not None:
            masked = choose_masked(text, config.mask_probability)
        hidden = self.backbone.embeddings(
            input_ids=seen.masked_fill(upload(masked, device), config.mask_token_id)[None],
            token_type_ids=torch.zeros_like(tokens)[None],
            position_ids=upload(text.position + config.position_offset, device)[None],
        )[0]
        with_states = config.output_hidden_states if output_hidden_states is None else output_hidden_states
        with_weights = config.output_attentions if output_attentions is None else output_attentions
        trace = Trace((count, len(self.poolers))) if with_states or with_weights else None
        options: dict[str, Any] = {"eager": config._attn_implementation == "eager", "trace": trace}
        layers, owners = list(self.backbone.encoder.layer), (np.arange(count), np.zeros(count, dtype=int))
        if trace is not None and config.fusion_layer > 0:
            trace.add(hidden, None, text.lengths, owners)
        hidden = run_layers(layers[: config.fusion_layer], hidden, text.lengths, owners, **options)

        # The streams part, and pass the upper layers in one call.
        rows = np.arange(len(tokens))
        streams = [_EncodedStream(Stream(owners[0], text.lengths, rows), hidden, rows, np.zeros(count, bool))]
        features = {"audio": (audio_values, audio_mask), "video": (video_values, video_mask)}
        for name in config.modalities:
            values, mask = features[name]
            if values is None:  # the gate still runs, on no rows, so that every rank has its gradients
                values, mask = hidden.new_zeros(len(input_ids), 0, getattr(config, f"{name}_dim")), None
            if values.ndim != 3 or len(values) != len(input_ids):
                raise ValueError(
                    f"{name}_values must be ({len(input_ids)}, steps, width), not {values.shape}."
                )
            check_width(name, values.shape[2], getattr(config, f"{name}_dim"))
            steps = host_masks.get(f"{name}_mask", mask, values)
            streams.append(self._fuse(name, hidden, text, windows, values, steps, with_stream_losses, damage))
        hidden = torch.cat([stream.hidden for stream in streams])
        lengths = np.concatenate([stream.layout.lengths for stream in streams])
        sizes = [len(stream.layout.lengths) for stream in streams]
        owners = (
            np.concatenate([stream.layout.windows for stream in streams]),
            np.repeat(np.arange(len(streams)), sizes),
        )
        # Only first rows and masked tokens are read, so only they pass the last layer.
        token = np.concatenate([stream.token for stream in streams])
        first, predicted = starts(lengths), np.flatnonzero(masked[token] & (token >= 0))
        read = np.union1d(first, predicted)
        if trace is not None and config.fusion_layer == 0:
            trace.add(hidden, None, lengths, owners)
        hidden = run_layers(layers[config.fusion_layer :], hidden, lengths, owners, read=read, **options)

        firsts = hidden[upload(np.searchsorted(read, first), device)].split(sizes)
        pooled = [pooler(rows).tanh() for pooler, rows in zip(self.poolers.values(), firsts, strict=True)]
        joined = self._join_streams(streams, pooled).to(hidden.dtype)
        if count > len(input_ids):  # the score is linear in this vector, so this averages the windows' scores
            shares = joined / upload(windows.count, device)[:, None]
            joined = joined.new_zeros(len(input_ids), joined.shape[1])
            joined = joined.index_add(0, upload(windows.clip, device), shares)
        with torch.autocast(device.type, enabled=False):  # bf16 would round scores to steps of 1/64
            logits = self.score(dropout(joined, config.dropout, self.training)).float()

        loss = terms = None
        if labels is not None:
            terms = {"task": self._task_loss(logits, labels)}
            if with_stream_losses:
                stream_of_row = np.repeat(owners[1], lengths)
                terms |= self._alignment_losses(streams, pooled) | self._token_losses(
                    hidden[upload(np.searchsorted(read, predicted), device)],
                    tokens[upload(token[predicted], device)],
                    np.bincount(stream_of_row[predicted], minlength=len(streams)),
                )
            task, *others = terms.values()
            loss = task + config.fusion_loss_weight * sum(others) / len(streams)  # Eq. 11
            terms = {name: term.detach() for name, term in terms.items()}
        output = SpefeOutput(
            loss=loss,
            logits=logits,
            loss_terms=terms,
            pooler_output=joined,
            hidden_states=tuple(trace.hidden_states) if trace and with_states else None,
            attentions=tuple(trace.attentions) if trace and with_weights else None,
        )
        return output if (config.return_dict if return_dict is None else return_dict) else output.to_tuple()

    def _fuse(
        self,
        name: str,
        hidden: torch.Tensor,
        text: Rows,
        windows: Windows,
        values: torch.Tensor,
        mask: np.ndarray,
        swap: bool,
        damage: Damage | None,
    ) -> _EncodedStream:
        """One modality's stream, for the windows that have it."""
        config, gate, device = self.config, self.gates[name], hidden.device
        rows = pack_features(mask, windows, config.modality_dropout if self.training else 0.0)
        donors = own = np.arange(len(rows.lengths))
        if swap and config.alignment_loss:
            donors = choose_donors(rows.lengths, config.swap_probability)
            rows = swap_features(rows, donors)
        if damage is None:
            features = values.flatten(0, 1)[upload(rows.source, device)]
        else:  # a swap that the alignment loss is not told of would teach it the wrong answer
            features = damage.read_features(values.flatten(0, 1), rows, shuffle=not config.alignment_loss)
        features = encode_positions(features, rows.position, config.alpha)
        if gate.start is None:
            layout = join(text.lengths, rows.lengths)
            token = np.where(layout.order < len(hidden), layout.order, -1)
        else:
            hidden = gate.start(upload(np.zeros_like(own), device))
            layout = join(np.ones_like(own), rows.lengths)
            token = np.full_like(layout.order, -1)
        fused = gate(hidden, features, upload(layout.order, device))
        return _EncodedStream(layout, fused, token, (donors != own)[layout.windows])

    def _join_streams(self, streams: list[_EncodedStream], pooled: list[torch.Tensor]) -> torch.Tensor:
        """The head. A stream that is missing or swapped is no key, and the text's vector takes its place."""
        count, device = len(pooled[0]), pooled[0].device
        source = np.tile(np.arange(count)[:, None], len(streams))  # (windows, streams) into all of `pooled`
        present = np.zeros(source.shape, dtype=bool)
        offset = 0
        for index, stream in enumerate(streams):
            genuine = np.flatnonzero(~stream.swapped)
            source[stream.layout.windows[genuine], index] = offset + genuine
            present[stream.layout.windows[genuine], index] = True
            offset += len(stream.swapped)
        return self.head(torch.cat(pooled)[upload(source, device)], upload(present, device))

    def _task_loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if labels.numel() != logits.numel():
            raise ValueError(f"The model gives scores of shape {logits.shape}; labels are {labels.shape}.")
        distance = functional.l1_loss if self.config.task_loss == "l1" else functional.mse_loss
        return distance(logits, labels.to(logits).view_as(logits))

    def _token_losses(
        self, hidden: torch.Tensor, targets: torch.Tensor, counts: np.ndarray
    ) -> dict[str, torch.Tensor]:
        """`hidden` and `targets` hold the masked positions only, `counts` of them for each stream."""
        if self.token_head is None:
            return {}
        logits = self.token_head(hidden, self.backbone.embeddings.word_embeddings.weight)
        losses = functional.cross_entropy(logits.float(), targets, reduction="none").split(counts.tolist())
        names = list(self.poolers) if self.config.joint_streams else ["text"]
        return {f"{name}_token": _mean(loss) for name, loss in zip(names, losses, strict=False)}

    def _alignment_losses(
        self, streams: list[_EncodedStream], pooled: list[torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        terms = {}
        for index, (name, head) in enumerate(self.alignment_heads.items(), start=1):
            logits = head(pooled[index])[:, 0].float()
            swapped = upload(streams[index].swapped, logits.device).float()
            losses = functional.binary_cross_entropy_with_logits(logits, swapped, reduction="none")
            terms[f"{name}_alignment"] = _mean(losses)
        return terms


def _mean(losses: torch.Tensor) -> torch.Tensor:
    """Zero for no losses, yet still part of the graph: other ranks wait for these gradients."""
    return losses.sum() / max(len(losses), 1)


SpefeForSentimentRegression.register_for_auto_class("AutoModel")
guard_private_pushes(SpefeForSentimentRegression)
