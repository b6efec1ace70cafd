"""Tiny random models and clips for the tests."""

import string

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, BertTokenizer

from spefe_hf import SpefeForSentimentRegression
from spefe_hf.data import demo

WORDS = sorted(
    {*demo.OPINIONS, *demo.VERDICTS, "was", "i", "didnt", "like"}
    | set(" ".join(demo.SUBJECTS + demo.OPENERS + demo.CLOSERS).split())
)
_CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = dict.fromkeys(
    ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *_CHARACTERS, *string.punctuation]
    + [f"##{character}" for character in _CHARACTERS]
)

_SIZES = {
    "albert": {"embedding_size": 16},
    "deberta-v2": {  # as DeBERTa-v3 is set up
        "relative_attention": True,
        "position_buckets": 8,
        "norm_rel_ebd": "layer_norm",
        "share_att_key": True,
        "pos_att_type": ["p2c", "c2p"],
        "position_biased_input": False,
    },
    "distilbert": {"hidden_dim": 48},
    "electra": {"embedding_size": 16},
    "modernbert": {
        "local_attention": 6,
        "bos_token_id": 2,
        "cls_token_id": 2,
        "eos_token_id": 3,
        "sep_token_id": 3,
    },
}


def write_backbone(folder, model_type="bert", head=True, lower_case=True, dtype=torch.float32, **sizes):
    torch.manual_seed(0)
    sizes = (
        {"hidden_size": 32, "num_hidden_layers": 3, "intermediate_size": 48}
        | _SIZES.get(model_type, {})
        | sizes
    )
    config = AutoConfig.for_model(
        model_type, vocab_size=len(VOCABULARY), num_attention_heads=4, pad_token_id=0, **sizes
    )
    (AutoModelForMaskedLM if head else AutoModel).from_config(config).to(dtype).save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    BertTokenizer(vocab=vocabulary, do_lower_case=lower_case).save_pretrained(folder)
    return str(folder)


def build_model(backbone, **settings):
    """With weights spread wide: at their usual size, a wrong attention pattern would hardly show."""
    torch.manual_seed(0)
    model = SpefeForSentimentRegression.from_backbone(
        backbone, **{"audio_dim": 5, "video_dim": 20} | settings
    )
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.7 / model.config.text_config.hidden_size**0.5)
    return model


def without_dropout(model):
    model.config.dropout = 0.0
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return model


def random_clips(seed, count=7, longest=12):
    """Clips of uneven lengths, with missing steps and missing modalities."""
    rng = np.random.default_rng(seed)

    def features(width):
        if rng.random() < 0.2:
            return None
        matrix = rng.normal(size=(rng.integers(1, longest + 1), width)).astype(np.float32)
        matrix[rng.random(len(matrix)) < 0.2] = np.nan
        return matrix

    return [
        {
            "text": " ".join(rng.choice(WORDS, rng.integers(0, longest + 1))),
            "audio": features(5),
            "video": features(20),
            "label": rng.uniform(-3, 3),
        }
        for _ in range(count)
    ]
