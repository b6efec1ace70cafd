"""The two speech models: wav2vec 2.0 scores the letters in each 20 ms, and Whisper writes the words down."""

import threading
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from ..errors import ModelUnavailableError
from ..precision import has_fast_bf16
from .sound import SAMPLE_RATE

# Pinned, because a new revision would move word times under an unchanged feature set.
LETTER_MODEL = "facebook/wav2vec2-base-960h", "22aad52d435eb6dbaf354bdad9b0da84ce7d6156"
WORD_MODEL = "openai/whisper-base", "e37978b90ca9030d5170a5c07aadb050351a65bb"

HOP = 320  # samples in one of wav2vec 2.0's frames
FRAME_RATE = SAMPLE_RATE // HOP
LETTERS = "ETAONIHSRDLUMWCFGYPBVKXJQZ"
BLANK = len(LETTERS)  # the column for "no letter": CTC's blank, the space and the apostrophe
NO_LETTER = np.array([-20] * BLANK + [0], np.float32)  # the scores of a silent frame

_loading_lock = threading.Lock()


@torch.inference_mode()
def score_letters(samples: np.ndarray) -> np.ndarray:
    """(len(samples) // HOP, 27) log-probabilities of LETTERS and BLANK, less the frame's highest."""
    frames = len(samples) // HOP
    if not frames or samples.std() < 1e-5:
        return np.tile(NO_LETTER, (frames, 1))
    with _loading_lock:  # the checkpoint has no embedding for masking, which only training uses
        model, processor = _load("Wav2Vec2ForCTC", *LETTER_MODEL, mask_time_prob=0.0)
    # A frame reads 400 samples, so 40 more at each end centre it. Whole half seconds keep the number of
    # shapes small: the CPU backend builds and keeps kernels for each one.
    padding = (40, 40 + -len(samples) % (SAMPLE_RATE // 2))
    inputs = np.pad((samples - samples.mean()) / samples.std(), padding)
    logits = model(torch.from_numpy(inputs).to(model.dtype)[None]).logits[0, :frames].float().numpy()
    columns = processor.tokenizer.convert_tokens_to_ids(list(LETTERS))
    scores = np.column_stack([logits[:, columns], np.delete(logits, columns, 1).max(1)])
    return scores - scores.max(1, keepdims=True)


class Identity(NamedTuple):
    """What Whisper takes a sound for."""

    language: str  # the likeliest, by its English name
    english: float  # the probability of that, among the languages
    no_speech: float  # a probability


@torch.inference_mode()
def identify(samples: np.ndarray) -> Identity:
    """Whisper's first token for at most 30 s, which names their language or says that nobody speaks."""
    model, processor = _whisper()
    ids = model.generation_config.lang_to_id
    start, no_speech = processor.tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|nocaptions|>"])
    output = model(encoder_outputs=_encode(samples.tobytes()), decoder_input_ids=torch.tensor([[start]]))
    logits = output.logits[0, 0].float()
    odds = dict(zip(ids, logits[list(ids.values())].softmax(0).tolist(), strict=True))
    language = LANGUAGES[max(odds, key=odds.__getitem__).strip("<|>")].title()
    return Identity(language, odds["<|en|>"], float(logits.softmax(0)[no_speech]))


@torch.inference_mode()
def transcribe(samples: np.ndarray, max_tokens: int) -> str:
    """Whisper's English text for at most 30 s. It writes something even for silence, so callers check it."""
    model, processor = _whisper()
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    # Plain greedy decoding. One window doesn't need the long-form loop of Whisper's own `generate`.
    tokens = transformers.GenerationMixin.generate(
        model,
        encoder_outputs=_encode(samples.tobytes()),
        decoder_input_ids=torch.tensor([processor.tokenizer.convert_tokens_to_ids(prompt)]),
        max_length=len(prompt) + min(max_tokens, 400),
    )
    return processor.decode(tokens[0], skip_special_tokens=True, clean_up_tokenization_spaces=False)


@lru_cache(8)  # a sound is identified and then transcribed, in several threads at once
def _encode(samples: bytes) -> Any:
    model, processor = _whisper()
    inputs = processor(
        np.frombuffer(samples, np.float32).copy(), sampling_rate=SAMPLE_RATE, return_tensors="pt"
    )
    return model.get_encoder()(inputs.input_features.to(model.dtype))


def _whisper() -> tuple[Any, Any]:
    with _loading_lock:
        return _load("WhisperForConditionalGeneration", *WORD_MODEL)


@cache
def _load(architecture: str, name: str, revision: str, **config: float) -> tuple[Any, Any]:
    dtype = torch.bfloat16 if has_fast_bf16(torch.device("cpu")) else torch.float32
    files = ["*.json", "*.txt", "model.safetensors"]

    def load(cached: bool) -> tuple[Any, Any]:
        folder = snapshot_download(name, revision=revision, allow_patterns=files, local_files_only=cached)
        model = getattr(transformers, architecture).from_pretrained(folder, dtype=dtype, **config)
        return model, transformers.AutoProcessor.from_pretrained(folder)

    with suppress(OSError):  # once the files are here, no run calls the Hub
        return load(cached=True)
    try:
        return load(cached=False)
    except OSError as error:
        raise ModelUnavailableError(
            f"The speech model {name} could not be loaded ({str(error).splitlines()[0]}). "
            "It is downloaded once, so check the connection to the Hugging Face Hub."
        ) from error
