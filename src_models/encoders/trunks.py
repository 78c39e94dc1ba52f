"""The vision trunks of CONCH and KEEP, which are stored under timm's names."""

import math
from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor, cat
from transformers import Dinov2Config, Dinov2Model, ViTConfig, ViTModel

from src_models.encoders.checkpoint import Checkpoint, fill_module
from src_models.encoders.structure import blocks_of, count_blocks, fill_block, layer_scales_of

HEAD_WIDTH = 64
_BLOCK_NAMES = {
    "qkv": "attn.qkv",
    "output": "attn.proj",
    "expand": "mlp.fc1",
    "contract": "mlp.fc2",
    "norm1": "norm1",
    "norm2": "norm2",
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
        names = {role: f"blocks.{index}.{name}.{{}}" for role, name in _BLOCK_NAMES.items()}
        fill_block(block, state, names)


def _resized_positions(positions: Tensor, side: int) -> Tensor:
    stored = math.isqrt(positions.shape[1] - 1)
    grid = positions[:, 1:].float().mT.unflatten(2, (stored, stored))
    grid = F.interpolate(grid, (side, side), mode="bicubic", antialias=True)
    return cat([positions[:, :1].float(), grid.flatten(2).mT], dim=1)
