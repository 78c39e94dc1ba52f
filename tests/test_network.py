"""Eqs. 6 to 12, 15 and 16, against NumPy and against the Mask2Former of transformers."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.special import softmax
from transformers import Mask2FormerConfig
from transformers.models.mask2former import modeling_mask2former as stock

from src_models.config import Architecture
from src_models.evseg.evidence.bank import templates_for
from src_models.evseg.network.decoder import MaskedDecoder, Prediction
from src_models.evseg.network.evidence import (
    EvidenceRecalibration,
    SemanticQueryBooster,
    bank_score,
)
from src_models.evseg.network.pixel_decoder import PixelDecoder
from src_models.evseg.network.segmenter import tumor_logit

SIZES = Architecture(
    width=64,
    heads=4,
    queries=5,
    pixel_layers=2,
    pixel_feedforward=48,
    decoder_layers=4,
    decoder_feedforward=40,
)
STOCK = Mask2FormerConfig(
    feature_size=64,
    mask_feature_size=64,
    hidden_dim=64,
    num_attention_heads=4,
    num_queries=5,
    encoder_layers=2,
    encoder_feedforward_dim=48,
    decoder_layers=5,
    dim_feedforward=40,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def shuffled(module):
    for parameter in module.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    return module.eval()


def linear(layer, x):
    return x @ layer.weight.numpy().T + layer.bias.numpy()


def layer_norm(layer, x):
    centred = x - x.mean(-1, keepdims=True)
    return (
        centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * layer.weight.numpy()
        + layer.bias.numpy()
    )


def attention(layer, queries, memory):
    weights, biases = (
        np.split(layer.in_proj_weight.numpy(), 3),
        np.split(layer.in_proj_bias.numpy(), 3),
    )
    q, k, v = (
        np.split(x @ w.T + b, 4, -1)
        for x, w, b in zip((queries, memory, memory), weights, biases, strict=True)
    )
    shares = [softmax(one @ other.T / 4, -1) for one, other in zip(q, k, strict=True)]
    mixed = np.hstack([share @ value for share, value in zip(shares, v, strict=True)])
    return linear(layer.out_proj, mixed), np.mean(shares, 0)


def test_eq_6_three_organs_give_48_different_templates():
    assert len({one.text for one in templates_for(["colorectum", "pancreas", "stomach"])}) == 48


@pytest.mark.parametrize("top_k", [1, 3])
def test_eqs_7_to_10(top_k):
    booster = shuffled(
        SemanticQueryBooster(12, 10, 7, SIZES.model_copy(update={"booster_top_k": top_k}))
    )
    queries, feature, texts = (
        torch.randn(5, 64),
        torch.randn(12, 2, 3),
        F.normalize(torch.randn(7, 10)),
    )
    affinity = linear(booster.to_text, feature.numpy().reshape(12, 6).T) @ texts.numpy().T
    gathered = texts.numpy()[np.argsort(-affinity)[:, :top_k]].mean(1)
    expected = queries.numpy()
    for step, memory in (
        (booster.attend_similarity, linear(booster.similarity, affinity)),
        (booster.attend_aggregate, linear(booster.aggregate, gathered)),
    ):
        expected = layer_norm(step.norm, expected + attention(step.attention, expected, memory)[0])
    np.testing.assert_allclose(booster(queries[None], feature[None], texts)[0], expected, atol=1e-4)


def test_eq_11():
    layer = shuffled(EvidenceRecalibration(10, SIZES))
    queries, bank = torch.randn(5, 64), F.normalize(torch.randn(7, 10))
    context, shares = attention(
        layer.attention, queries.numpy(), linear(layer.from_text, bank.numpy())
    )
    recalibrated, attended = layer(queries[None], bank)
    np.testing.assert_allclose(
        recalibrated[0], layer_norm(layer.norm, queries.numpy() + 0.8 * context), atol=1e-4
    )
    np.testing.assert_allclose(attended[0], shares, atol=1e-5)


def renamed(module, rules):
    state = {}
    for key, value in module.state_dict().items():
        for old, new in rules:
            key = re.sub(old, new, key)
        state[key] = value
    return state


def test_the_pixel_decoder_is_mask2formers():
    ours, theirs = (
        shuffled(PixelDecoder(12, SIZES)),
        stock.Mask2FormerPixelDecoder(STOCK, [12] * 4).eval(),
    )
    ours.projections[0].bias.zero_()
    rules = [
        (r"^projections.0", "adapter_1.0"), (r"^norms.0", "adapter_1.1"),
        (r"^projections.(\d)", lambda found: f"input_projections.{3 - int(found[1])}.0"),
        (r"^norms.(\d)", lambda found: f"input_projections.{3 - int(found[1])}.1"),
        ("level_embeddings", "level_embed"), ("fuse_norm", "layer_1.1"), ("fuse", "layer_1.0"),
        (r"attentions.(\d).norm", r"encoder.layers.\1.self_attn_layer_norm"),
        (r"attentions.(\d)", r"encoder.layers.\1.self_attn"),
        (r"\.offsets", ".sampling_offsets"), (r"\.weights", ".attention_weights"),
        (r"\.(value|output)", r".\1_proj"),
        (r"feedforwards.(\d).norm", r"encoder.layers.\1.final_layer_norm"),
        ("feedforwards", "encoder.layers"), ("expand", "fc1"), ("contract", "fc2"),
    ]  # fmt: skip
    state = renamed(ours, rules)
    del state["adapter_1.0.bias"]
    theirs.load_state_dict(state)
    features = [torch.randn(2, 12, 4, 6) for _ in range(4)]
    expected = theirs(
        [F.interpolate(f, (16 >> n, 24 >> n), mode="bilinear") for n, f in enumerate(features)]
    )
    mask_features, maps = ours(features, (64, 96))
    torch.testing.assert_close(mask_features, expected.mask_features, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(maps, list(expected.multi_scale_features), atol=1e-3, rtol=1e-3)


def test_eq_12_is_mask2formers_decoder():
    ours, theirs = (
        shuffled(MaskedDecoder(SIZES)),
        stock.Mask2FormerTransformerModule(64, STOCK).eval(),
    )
    rules = [
        ("query_positions", "queries_embedder.weight"), ("level_embeddings", "level_embed.weight"),
        ("^layers", "decoder.layers"), ("^norm", "decoder.layernorm"),
        (r"embed_mask.(\d)", lambda found: f"embed_mask.{int(found[1]) // 2}.0"),
        ("embed_mask", "decoder.mask_predictor.mask_embedder"),
        ("cross.attention", "cross_attn"), ("cross.norm", "cross_attn_layer_norm"),
        ("mutual.attention", "self_attn"), ("mutual.norm", "self_attn_layer_norm"),
        ("feedforward.expand", "fc1"), ("feedforward.contract", "fc2"),
        ("feedforward.norm", "final_layer_norm"),
    ]  # fmt: skip
    state = {key: value for key, value in renamed(ours, rules).items() if "classify" not in key}
    for key in [key for key in state if "self_attn.in_proj" in key]:
        for letter, part in zip("qkv", state.pop(key).chunk(3), strict=True):
            state[key.replace("in_proj_", f"{letter}_proj.")] = part
    queries = torch.randn(5, 64)
    theirs.load_state_dict(state | {"queries_features.weight": queries})
    mask_features, maps = torch.randn(2, 64, 16, 16), [torch.randn(2, 64, n, n) for n in (2, 4, 8)]
    expected = theirs(maps, mask_features)
    predictions, decoded = ours(queries.expand(2, -1, -1), mask_features, maps)
    masks = [prediction.masks for prediction in predictions]
    torch.testing.assert_close(masks, list(expected.masks_queries_logits), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(
        decoded, expected.intermediate_hidden_states[-1].transpose(0, 1), atol=1e-3, rtol=1e-3
    )


def test_deformable_attention_starts_by_looking_around():
    offsets = PixelDecoder(12, SIZES).attentions[0].offsets
    assert not offsets.weight.any()
    assert offsets.bias.max() == pytest.approx(4)


def test_eq_15_projects_the_final_queries(model):
    head, seen = model.network.head, []
    hook = head.decoder.register_forward_hook(lambda _, __, output: seen.append(output[1]))
    vectors = model.network(torch.randint(256, (1, 64, 64, 3)).byte()).vectors
    hook.remove()
    projected = seen[0].numpy() @ head.to_text.weight.numpy().T
    np.testing.assert_allclose(
        vectors, projected / np.linalg.norm(projected, axis=-1, keepdims=True), atol=1e-5
    )


def test_eq_16_does_not_favour_the_larger_bank():
    vector, bank = torch.tensor([0.6, 0.8]), torch.eye(2)
    expected = 0.1 * np.log((np.exp(6) + np.exp(8)) / 2)
    assert bank_score(vector, bank, 0.1) == pytest.approx(expected)
    assert bank_score(vector, bank.repeat(4, 1), 0.1) == pytest.approx(expected)


def test_probability_is_tumors_share_of_the_class_scores_even_where_they_underflow():
    classes = torch.tensor([[[0.1, 0.8, 0.1], [0.6, 0.2, 0.2]]]).log()
    masks = torch.tensor([[[[0.0, -200]], [[np.log(3), -200]]]]).float()
    tumor, background = 0.8 * 0.5 + 0.2 * 0.75, 0.1 * 0.5 + 0.6 * 0.75
    probability = tumor_logit(Prediction(classes, masks)).sigmoid().flatten().tolist()
    assert probability == pytest.approx([tumor / (tumor + background), 1 / 1.7], abs=1e-4)
