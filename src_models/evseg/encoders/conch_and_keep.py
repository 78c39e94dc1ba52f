"""CONCH's and KEEP's weights, run on the stock models of transformers.

Both store their vision trunks under timm's names. CONCH's text tower runs on the layers of a stock
CLIP text model.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pooch
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, cat, nn
from transformers import (
    CLIPTextConfig,
    CLIPTextModel,
    Dinov2Config,
    Dinov2Model,
    ViTConfig,
    ViTModel,
)

from src_models.errors import EvsegError, cause_of
from src_models.evseg.encoders.checkpoint import Checkpoint, fill_module
from src_models.evseg.encoders.structure import blocks_of, count_blocks, fill_block, layer_scales_of

HEAD_WIDTH = 64
_VISION_BLOCK_NAMES = {
    "qkv": "attn.qkv",
    "output": "attn.proj",
    "expand": "mlp.fc1",
    "contract": "mlp.fc2",
    "norm1": "norm1",
    "norm2": "norm2",
}
TOKENIZER_NAME = "conch_byte_level_bpe_uncased.json"
TOKENIZER_URL = (
    "https://raw.githubusercontent.com/mahmoodlab/CONCH/141cc09c7d4ff33d8eda562bd75169b457f71a62"
    f"/conch/open_clip_custom/tokenizers/{TOKENIZER_NAME}"
)
TOKENIZER_SHA256 = "a3861e67c64d32670eb6725a8e52d7dbdd2a06646a4a3c7463052ae7110760fb"
CONTEXT = 127
_TEXT_BLOCK_NAMES = {
    "qkv": "attn.in_proj_{}",
    "output": "attn.out_proj.{}",
    "expand": "mlp.c_fc.{}",
    "contract": "mlp.c_proj.{}",
    "norm1": "ln_1.{}",
    "norm2": "ln_2.{}",
}


def conch_trunk(checkpoint: Checkpoint) -> Any:
    """CONCH's vision weights in a stock `ViTModel`."""
    state = checkpoint.tensors("visual.trunk.")
    hidden = len(state["blocks.0.mlp.fc1.weight"])
    model = ViTModel(ViTConfig(**_sizes(state), intermediate_size=hidden), add_pooling_layer=False)
    _fill_trunk(model, state)
    return model


def keep_trunk(checkpoint: Checkpoint, window: int) -> Any:
    """KEEP's vision weights in a stock `Dinov2Model`, with its positions resized to `window`."""
    state = checkpoint.tensors("visual.")
    patch = state["patch_embed.proj.weight"].shape[-1]
    state["pos_embed"] = _resized_positions(state["pos_embed"], window // patch)
    hidden, width = state["blocks.0.mlp.fc1.weight"].shape
    config = Dinov2Config(**_sizes(state), mlp_ratio=hidden // width, use_mask_token=False)
    model = Dinov2Model(config)
    _fill_trunk(model, state)
    for index, block in enumerate(blocks_of(model)):
        for number, parameter in zip((1, 2), layer_scales_of(block), strict=True):
            name = f"blocks.{index}.ls{number}"
            scale = state[f"{name}.gamma" if f"{name}.gamma" in state else f"{name}.weight"]
            parameter.data.copy_(scale.view_as(parameter))
    return model


def _sizes(state: Mapping[str, Tensor]) -> dict[str, Any]:
    width, _, patch, _ = state["patch_embed.proj.weight"].shape
    return {
        "hidden_size": width,
        "num_hidden_layers": count_blocks(state, "blocks."),
        "num_attention_heads": width // HEAD_WIDTH,
        "patch_size": patch,
        "image_size": patch * math.isqrt(state["pos_embed"].shape[1] - 1),
        "layer_norm_eps": 1e-6,
    }


def _fill_trunk(model: Any, state: Mapping[str, Tensor]) -> None:
    model.embeddings.cls_token.data.copy_(state["cls_token"])
    model.embeddings.position_embeddings.data.copy_(state["pos_embed"])
    fill_module(model.embeddings.patch_embeddings.projection, state, "patch_embed.proj")
    fill_module(model.layernorm, state, "norm")
    for index, block in enumerate(blocks_of(model)):
        names = {role: f"blocks.{index}.{name}.{{}}" for role, name in _VISION_BLOCK_NAMES.items()}
        fill_block(block, state, names)


def _resized_positions(positions: Tensor, side: int) -> Tensor:
    stored = math.isqrt(positions.shape[1] - 1)
    grid = positions[:, 1:].float().mT.unflatten(2, (stored, stored))
    grid = F.interpolate(grid, (side, side), mode="bicubic", antialias=True)
    return cat([positions[:, :1].float(), grid.flatten(2).mT], dim=1)


class ConchText:
    """Turns a list of texts into CONCH's embeddings, which are not yet normalised."""

    def __init__(self, checkpoint: Checkpoint, tokenizer: Path | None) -> None:
        self.state = {key: value.float() for key, value in checkpoint.tensors("text.").items()}
        hidden, width = self.state["transformer.resblocks.0.mlp.c_fc.weight"].shape
        config = CLIPTextConfig(
            hidden_size=width,
            intermediate_size=hidden,
            num_hidden_layers=count_blocks(self.state, "transformer.resblocks."),
            num_attention_heads=width // HEAD_WIDTH,
            hidden_act="gelu",
            layer_norm_eps=1e-5,
        )
        self.blocks = blocks_of(CLIPTextModel(config).eval())
        for index, block in enumerate(self.blocks):
            prefix = f"transformer.resblocks.{index}."
            fill_block(
                block, self.state, {role: prefix + n for role, n in _TEXT_BLOCK_NAMES.items()}
            )
        self.norm = nn.LayerNorm(width)
        fill_module(self.norm, self.state, "ln_final")
        self.tokenizer = _read_tokenizer(tokenizer or _find_tokenizer(checkpoint.folder))

    def __call__(self, texts: list[str]) -> Tensor:
        ids = torch.tensor([encoding.ids for encoding in self.tokenizer.encode_batch(texts)])
        summary = self.state["cls_emb"].expand(len(ids), 1, -1)
        states = torch.cat([self.state["token_embedding.weight"][ids], summary], dim=1)
        states = states + self.state["positional_embedding"]
        visible = torch.ones(len(ids), 1, CONTEXT + 1, CONTEXT + 1, dtype=torch.bool).tril()
        # As CONCH was trained: the summary token sees the text and the first pad, and not itself.
        visible[:, 0, -1] = torch.arange(CONTEXT + 1) <= (ids != 0).sum(1, keepdim=True)
        mask = torch.zeros(visible.shape).masked_fill(~visible, -torch.inf)
        for block in self.blocks:
            states = block(states, attention_mask=mask)
        pooled: Tensor = self.norm(states[:, -1])
        return pooled @ self.state["text_projection"]


def _find_tokenizer(folder: Path) -> Path:
    if (folder / TOKENIZER_NAME).exists():
        return folder / TOKENIZER_NAME
    try:
        cache = pooch.os_cache("napari-evseg")
        return Path(pooch.retrieve(TOKENIZER_URL, TOKENIZER_SHA256, TOKENIZER_NAME, cache))
    except (OSError, ValueError) as error:
        raise EvsegError(
            f"{TOKENIZER_URL}: CONCH's tokenizer could not be downloaded ({cause_of(error)}). "
            f"Fetch it another way and put it in {folder}, or name it as `tokenizer` in the recipe."
        ) from error


def _read_tokenizer(path: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises the base class.
        raise EvsegError(
            f"{path}: is not a tokenizer ({cause_of(error)}). Give CONCH's {TOKENIZER_NAME}."
        ) from error
    tokenizer.enable_truncation(CONTEXT)
    tokenizer.enable_padding(length=CONTEXT, pad_id=0)
    return tokenizer
