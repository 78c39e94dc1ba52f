"""A faster form of the vision encoder, for one window size and with its adapters merged."""

import math
from collections.abc import Mapping
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.encoders.structure import blocks_of, layer_scales_of, linears_of, norms_of, stem_of
from src_models.encoders.vision import VisionEncoder

EMBEDDING = ("projection", "mean", "constant")


class FusedBlock(nn.Module):
    """A ViT block with query, key and value in one product, and its layer scales folded in."""

    def __init__(self, block: nn.Module, heads: int, activation: str) -> None:
        from transformers.activations import get_activation

        super().__init__()
        own = linears_of(block)
        self.heads, self.activation = heads, get_activation(activation)
        self.norm1, self.norm2 = norms_of(block)
        first, second = layer_scales_of(block) or (None, None)
        self.qkv: nn.Module = _joined([own["query"], own["key"], own["value"]])
        self.output: nn.Module = _joined([own["output"]], first)
        self.expand: nn.Module = own["expand"]
        self.contract: nn.Module = _joined([own["contract"]], second)

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.heads, -1))
        attended = F.scaled_dot_product_attention(*parts.permute(2, 0, 3, 1, 4))
        tokens = tokens + self.output(attended.transpose(1, 2).flatten(2))
        return tokens + self.contract(self.activation(self.expand(self.norm2(tokens))))


class FusedBlocks(nn.ModuleList):
    """All of an encoder's blocks, each as a `FusedBlock`."""

    def __init__(self, encoder: VisionEncoder) -> None:
        config = encoder.vit.config
        super().__init__(
            FusedBlock(block, config.num_attention_heads, config.hidden_act)
            for block in blocks_of(encoder.vit)
        )
        self.taps, self.activation = encoder.taps, config.hidden_act

    def forward(self, tokens: Tensor) -> list[Tensor]:
        """The tokens after each tapped block."""
        tapped = {}
        for index, block in enumerate(self):
            tokens = block(tokens)
            if index in self.taps:
                tapped[index] = tokens
        return [tapped[tap] for tap in self.taps]


class FusedEncoder(nn.Module):
    """Gives what a `VisionEncoder` gives, with all that is constant folded into its weights."""

    mean: Tensor
    projection: Tensor
    constant: Tensor

    def __init__(
        self, embedding: Mapping[str, Tensor], window: int, blocks: nn.Module, first_norm: nn.Module
    ) -> None:
        """`embedding` holds the three tensors that turn pixels into tokens."""
        super().__init__()
        for name in EMBEDDING:
            self.register_buffer(name, embedding[name])
        self.patch, self.width = math.isqrt(len(self.projection) // 3), self.projection.shape[1]
        self.side, self.blocks, self.first_norm = window // self.patch, blocks, first_norm

    @classmethod
    @torch.no_grad()
    def of(cls, encoder: VisionEncoder, window: int) -> Self:
        """Fuse an encoder for square images with `window` pixels a side."""
        embeddings, first_norm = stem_of(encoder.vit)
        convolution = next(m for m in embeddings.modules() if isinstance(m, nn.Conv2d))
        weight = (convolution.weight / encoder.std).permute(0, 2, 3, 1).flatten(1)
        # The class token, registers, positions and bias are what an image of zeros gives.
        zeros = weight.new_zeros(1, 3, window, window)
        embedding = {
            "projection": weight.T.contiguous(),
            "mean": encoder.mean.flatten(),
            "constant": embeddings(zeros, **encoder.options),
        }
        return cls(embedding, window, FusedBlocks(encoder), first_norm)

    def forward(self, images: Tensor) -> list[Tensor]:
        """uint8 (batch, y, x, 3) -> four maps (batch, width, y / patch, x / patch)."""
        side, patch = self.side, self.patch
        pixels = images[:, : side * patch, : side * patch] - self.mean
        patches = pixels.reshape(-1, side, patch, side, patch * 3).transpose(2, 3)
        tokens = self.constant.repeat(len(images), 1, 1)
        tokens[:, -(side**2) :] += patches.reshape(len(images), side**2, -1) @ self.projection
        tapped = self.blocks(self.first_norm(tokens))
        return [tokens[:, -(side**2) :].mT.unflatten(2, (side, side)) for tokens in tapped]


def _joined(linears: list[nn.Linear], scale: Tensor | None = None) -> nn.Linear:
    """One layer that gives the outputs of `linears` side by side, times `scale`."""
    weight = torch.cat([one.weight for one in linears])
    bias = torch.cat(
        [weight.new_zeros(one.out_features) if one.bias is None else one.bias for one in linears]
    )
    if scale is not None:
        weight, bias = weight * scale[:, None], bias * scale
    joined = nn.Linear(weight.shape[1], len(weight), device="meta")
    joined.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return joined.requires_grad_(False)
