"""The loaders, against forward passes written out from the checkpoints' own names."""

import pytest
import synthetic
import torch
import torch.nn.functional as F
import transformers
from checkpoints import write_conch, write_keep
from safetensors.torch import load_file, save_file

from src_models.errors import EvsegError
from src_models.evseg.encoders.checkpoint import CLIP, IMAGENET, Checkpoint, tensors_under
from src_models.evseg.encoders.text import embed_texts
from src_models.evseg.encoders.vision import load_vision_encoder
from src_models.evseg.inference.lean import FusedEncoder

IMAGES = torch.randint(256, (2, 64, 64, 3), generator=torch.Generator().manual_seed(0)).byte()
SMALL = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}


def load(folder, window=64):
    return load_vision_encoder(Checkpoint.find(str(folder)), window)


def linear(state, name, x):
    return F.linear(x, state[f"{name}.weight"], state[f"{name}.bias"])


def norm(state, name, x, eps):
    return F.layer_norm(x, x.shape[-1:], state[f"{name}.weight"], state[f"{name}.bias"], eps)


def attend(qkv, visible=None):
    query, key, value = qkv.unflatten(-1, (3, 2, 64)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(query, key, value, visible).transpose(1, 2).flatten(2)


def run_trunk(state, statistics, scale_name=None):
    mean, std = map(torch.tensor, statistics)
    pixels = ((IMAGES / 255 - mean) / std).permute(0, 3, 1, 2)
    x = F.conv2d(pixels, state["patch_embed.proj.weight"], state["patch_embed.proj.bias"], 16)
    x = torch.cat([state["cls_token"].expand(2, 1, -1), x.flatten(2).mT], 1) + state["pos_embed"]
    for number in range(4):
        block = tensors_under(f"blocks.{number}.", state)
        first, second = (block.get(f"ls{n}.{scale_name}", 1) for n in (1, 2))
        x = x + first * linear(
            block, "attn.proj", attend(linear(block, "attn.qkv", norm(block, "norm1", x, 1e-6)))
        )
        x = x + second * linear(
            block, "mlp.fc2", F.gelu(linear(block, "mlp.fc1", norm(block, "norm2", x, 1e-6)))
        )
    return x[:, 1:].mT.unflatten(2, (4, 4))


def run_conch_text(state, ids):
    x = state["token_embedding.weight"][ids + [0] * (127 - len(ids))]
    x = (torch.cat([x, state["cls_emb"][None]]) + state["positional_embedding"])[None]
    visible = torch.tensor(
        [[c <= (r if r < 127 else len(ids)) for c in range(128)] for r in range(128)]
    )
    for number in range(2):
        block = tensors_under(f"transformer.resblocks.{number}.", state)
        qkv = F.linear(
            norm(block, "ln_1", x, 1e-5), block["attn.in_proj_weight"], block["attn.in_proj_bias"]
        )
        x = x + linear(block, "attn.out_proj", attend(qkv, visible))
        x = x + linear(
            block, "mlp.c_proj", F.gelu(linear(block, "mlp.c_fc", norm(block, "ln_2", x, 1e-5)))
        )
    return F.normalize(norm(state, "ln_final", x[0, 127], 1e-5) @ state["text_projection"], dim=0)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_conch(tmp_path, is_wrapped):
    state = write_conch(folder := tmp_path / "conch")
    if is_wrapped:
        wrapped = {"state_dict": {f"module.{key}": value for key, value in state.items()}}
        torch.save(wrapped, folder / "pytorch_model.bin")
    expected = run_trunk(tensors_under("visual.trunk.", state), CLIP)
    torch.testing.assert_close(load(folder)(IMAGES)[-1], expected, atol=1e-4, rtol=1e-4)
    texts = torch.stack(
        [
            run_conch_text(tensors_under("text.", state), ids)
            for ids in ([1, 4, 5, 2], [1, *[6] * 125, 2])
        ]
    )
    torch.testing.assert_close(embed_texts(str(folder), ["ab", "c" * 300]), texts)


@pytest.mark.parametrize("scale_name", ["gamma", "weight"])
def test_keep(tmp_path, scale_name):
    state, bert = write_keep(folder := tmp_path / "keep", scale_name)
    expected = run_trunk(tensors_under("visual.", state), IMAGENET, scale_name)
    torch.testing.assert_close(load(folder)(IMAGES)[-1], expected, atol=1e-4, rtol=1e-4)
    assert load(folder, 128).vit.embeddings.position_embeddings.shape == (1, 65, 128)
    pooled = bert(torch.tensor([[2, 5, 6, 3]])).pooler_output
    torch.testing.assert_close(embed_texts(str(folder), ["a b"]), F.normalize(pooled))


def write_clip(folder):
    text = SMALL | {"vocab_size": synthetic.write_vocabulary(folder), "eos_token_id": 3}
    config = transformers.CLIPConfig(text_config=text, vision_config=SMALL | {"patch_size": 16})
    transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return transformers.CLIPModel(config)


STOCK = {
    "vit": lambda _: transformers.ViTModel(transformers.ViTConfig(**SMALL)),
    "registers": lambda _: transformers.Dinov2WithRegistersModel(
        transformers.Dinov2WithRegistersConfig(**SMALL)
    ),
    "clip": write_clip,
}


@pytest.mark.parametrize("kind", STOCK)
def test_stock_encoders_take_adapters_that_merge_exactly(tmp_path, kind):
    STOCK[kind](tmp_path).save_pretrained(tmp_path)
    live, merged = load(tmp_path), load(tmp_path)
    plain = live(IMAGES)
    assert [feature.shape for feature in plain] == [(2, 32, 4, 4)] * 4
    live.add_adapters(rank=2, alpha=6)
    assert len(live.adapters) == 4 * 6 * 2
    assert {id(p) for p in live.parameters() if p.requires_grad} == set(
        map(id, live.adapters.values())
    )
    for parameter in live.adapters.values():
        torch.nn.init.normal_(parameter, std=0.1)
    merged.merge_adapters(live.adapters, 3)
    assert not torch.allclose(live(IMAGES)[-1], plain[-1], atol=1e-2)
    torch.testing.assert_close(merged(IMAGES)[-1], live(IMAGES)[-1], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        FusedEncoder.of(merged, 64)(IMAGES), live(IMAGES), atol=1e-4, rtol=1e-4
    )
    if kind == "clip":
        assert embed_texts(str(tmp_path), ["a", "b c"]).shape == (2, 512)


def test_a_missing_tensor_is_an_error(tmp_path):
    state = write_conch(tmp_path / "conch")
    del state["visual.trunk.blocks.2.mlp.fc2.bias"]
    torch.save(state, tmp_path / "conch" / "pytorch_model.bin")
    with pytest.raises(EvsegError, match=r"lacks 'blocks\.2\.mlp\.fc2\.bias'"):
        load(tmp_path / "conch")

    STOCK["vit"](tmp_path).save_pretrained(tmp_path / "vit")
    state = load_file(tmp_path / "vit" / "model.safetensors")
    del state["embeddings.cls_token"]
    save_file(state, tmp_path / "vit" / "model.safetensors")
    with pytest.raises(EvsegError, match=r"lacks.*cls_token"):
        load(tmp_path / "vit")


def test_a_text_model_cannot_be_the_vision_encoder(encoders):
    with pytest.raises(EvsegError, match="is a bert model"):
        load(encoders["text"])


def test_a_sentences_embedding_does_not_depend_on_its_batch(encoders):
    together = embed_texts(str(encoders["text"]), ["a gland", "a much longer statement than that"])
    torch.testing.assert_close(together[:1], embed_texts(str(encoders["text"]), ["a gland"]))
