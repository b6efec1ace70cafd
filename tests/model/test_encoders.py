"""Every family of encoder, as a tiny random model."""

import pytest
import torch
from tiny import build_model, random_clips, without_dropout, write_backbone
from transformers import AutoModel

from spefe_hf.packing_spefe import ATTENTION, PACKABLE

FAMILIES = ["bert", "roberta", "distilbert", "electra", "modernbert", "deberta-v2", "mpnet", "albert"]


@pytest.fixture(scope="module", params=FAMILIES)
def backbone(request, tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp(request.param), request.param)


@pytest.mark.parametrize("fusion_layer", [0, 2])
def test_without_features_hidden_states_are_the_stock_encoders(backbone, processor, fusion_layer):
    options = {"attn_implementation": "eager"} if "albert" in backbone else {}  # for its attentions
    model, stock = (
        build_model(backbone, fusion_layer=fusion_layer, **options),
        AutoModel.from_pretrained(backbone),
    )
    stock.load_state_dict(model.backbone.state_dict(), strict=False)
    batch = processor([clip["text"] for clip in random_clips(0)])
    real = batch["attention_mask"].bool()
    output = model(**batch, output_hidden_states=True, output_attentions=True)
    expected = stock(batch["input_ids"], attention_mask=batch["attention_mask"], output_hidden_states=True)

    torch.testing.assert_close(output.logits, model(**batch).logits, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(output.attentions[-1][:, 0].sum(-1).mean(1), real.float())
    for ours, theirs in zip(output.hidden_states[:-1], expected.hidden_states[:-1], strict=True):
        torch.testing.assert_close(ours[:, 0][real], theirs[real], atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(output.hidden_states[-1][:, 0][real], expected[0][real], atol=1e-5, rtol=1e-4)


def test_scores_ignore_the_batch_and_survive_saving(backbone, processor, tmp_path):
    model, clips = build_model(backbone, fusion_layer=1, max_text_length=10), random_clips(1, longest=20)
    model.save_pretrained(tmp_path)
    alone = torch.cat([model(**processor.collate([clip])).logits for clip in clips])
    together = AutoModel.from_pretrained(tmp_path)(**processor.collate(clips)).logits
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("fusion_layer", "clips"), [(0, 12), (1, 3)])
def test_the_default_way_trains_as_the_plain_way_does(backbone, processor, fusion_layer, clips):
    results = []
    for options in ({}, {"attn_implementation": "eager"}):
        model = without_dropout(build_model(backbone, fusion_layer=fusion_layer, **options)).train()
        packs = not options and model.config.text_config.model_type in PACKABLE
        assert (model.backbone.config._attn_implementation == ATTENTION) == packs
        output = model(**processor.collate(random_clips(2, count=clips, longest=20)))
        results.append(
            [output.logits, output.loss_terms, torch.autograd.grad(output.loss, model.parameters())]
        )
    torch.testing.assert_close(*results, atol=5e-5, rtol=1e-3)


def test_an_encoder_that_spefe_would_run_wrongly_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\(longformer\) is not supported"):
        build_model(write_backbone(tmp_path, "longformer", attention_window=4))
