"""Faster forms of the network and its encoder, for inference.

The forward pass is `Segmenter.forward`, as in training. The lean classes override single steps of
it with arithmetic that gives the same result in less time once the weights are fixed. The fused
classes are the vision encoder for one window size, with its adapters merged.
"""

import copy
import math
from collections.abc import Mapping
from typing import Self, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import NO_OBJECT
from src_models.evseg.encoders.structure import (
    blocks_of,
    layer_scales_of,
    linears_of,
    norms_of,
    stem_of,
)
from src_models.evseg.encoders.vision import VisionEncoder, enlarged
from src_models.evseg.network.decoder import MaskedDecoder
from src_models.evseg.network.evidence import EvidenceRecalibration, SemanticQueryBooster
from src_models.evseg.network.segmenter import Segmenter
from src_models.outputs import TOP_QUERIES

LEAST_CLAIM = 1e-3
"""A query gets no mask if it finds both background and tumor less likely than this."""
_NO_MASK = -1e4
EMBEDDING = ("projection", "mean", "constant")
"""The tensors with which a `FusedEncoder` turns pixels into tokens."""

Part = TypeVar("Part", bound=nn.Module)


class LeanNetwork(Segmenter):
    """A faster `Segmenter` that shares the weights of `plain`, which it leaves as it is.

    Its last prediction, its vectors and its dense logits are those of `plain`. It gives no
    attention, its earlier predictions are coarser, and its mask features are not yet projected.
    """

    always_gives_tokens = True  # The feature map is made from them.

    @torch.no_grad()
    def __init__(self, plain: Segmenter) -> None:
        _share_state(self, plain)
        self.head = head = _shallow_copy(plain.head)
        if head.booster is not None:
            head.booster = _LeanBooster(head.booster, plain.templates)
        if head.recalibration is not None:
            head.recalibration = _LeanRecalibration(head.recalibration, plain.positive)
        head.decoder = _LeanDecoder(head.decoder, head.pixel_decoder.mask_projection)
        head.pixel_decoder = _shallow_copy(head.pixel_decoder)
        head.pixel_decoder.mask_projection = nn.Identity()


class _LeanBooster(SemanticQueryBooster):
    """Multiplies the templates into the layers beside them once, and not for each window."""

    def __init__(self, plain: SemanticQueryBooster, templates: Tensor) -> None:
        _share_state(self, plain)
        self.to_affinity = templates @ plain.to_text.weight, templates @ plain.to_text.bias
        self.aggregated = plain.aggregate(templates)

    def match_templates(self, tokens: Tensor, templates: Tensor) -> tuple[Tensor, Tensor]:
        affinity = F.linear(tokens.contiguous(), *self.to_affinity)
        return affinity, self.aggregated[affinity.topk(self.top_k).indices].mean(-2)


class _LeanRecalibration(EvidenceRecalibration):
    """Computes the statements' keys and values once, and not for each window."""

    def __init__(self, plain: EvidenceRecalibration, positive: Tensor) -> None:
        _share_state(self, plain)
        attention, memory = plain.attention, plain.from_text(positive)
        weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
        self.to_query = weights[0], biases[0]
        self.keys_and_values = [F.linear(memory, weights[part], biases[part]) for part in (1, 2)]

    def read_statements(self, queries: Tensor, positive: Tensor) -> tuple[Tensor, None]:
        attention = self.attention
        # All windows read the same statements, so their queries form one sequence.
        query, key, value = (
            part.reshape(1, -1, attention.num_heads, attention.head_dim).transpose(1, 2)
            for part in (F.linear(queries, *self.to_query), *self.keys_and_values)
        )
        context = F.scaled_dot_product_attention(query, key, value)
        return attention.out_proj(context.transpose(1, 2).reshape(queries.shape)), None


class _LeanDecoder(MaskedDecoder):
    """Draws each mask no finer than it is needed, and only for the queries that matter.

    It takes over the pixel decoder's last layer, `mask_projection`, and applies it to the few
    queries in place of the many pixels.
    """

    def __init__(self, plain: MaskedDecoder, mask_projection: nn.Module) -> None:
        _share_state(self, plain)
        self.projection_weight = mask_projection.get_parameter("weight")
        self.projection_bias = mask_projection.get_parameter("bias")

    def features_by_level(self, mask_features: Tensor, maps: list[Tensor]) -> list[Tensor]:
        # Resampling the features gives the same as resampling the masks that are drawn from them.
        return [F.interpolate(mask_features, level.shape[2:], mode="bilinear") for level in maps]

    def draw_masks(self, queries: Tensor, mask_features: Tensor) -> Tensor:
        embedded = self.embed_mask(queries)
        masks = embedded @ self.projection_weight.flatten(1) @ mask_features.flatten(2)
        masks = masks + (embedded @ self.projection_bias)[..., None]
        return masks.unflatten(2, mask_features.shape[2:])

    def draw_last_masks(self, queries: Tensor, classes: Tensor, mask_features: Tensor) -> Tensor:
        claims = classes.float().softmax(-1)[..., :NO_OBJECT].amax(-1)
        matters = claims >= claims.topk(TOP_QUERIES).values[:, -1:].clamp(max=LEAST_CLAIM)
        if mask_features.device.type == "cpu":
            needed = matters.any(0)
            drawn = self.draw_masks(queries[:, needed], mask_features)
            masks = drawn.new_empty(*matters.shape, *drawn.shape[2:])
            masks[:, needed] = drawn
        else:  # Asking which are needed would stall the device for longer than they take.
            masks = self.draw_masks(queries, mask_features)
        return masks.masked_fill(~matters[..., None, None], _NO_MASK)


def _share_state(module: nn.Module, source: nn.Module) -> None:
    """Give `module` the layers and weights of `source`. Replacing one leaves `source` alone."""
    vars(module).update({name: copy.copy(value) for name, value in vars(source).items()})


def _shallow_copy(source: Part) -> Part:
    twin = copy.copy(source)
    _share_state(twin, source)
    return twin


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
        self, embedding: Mapping[str, Tensor], zoom: float, blocks: nn.Module, first_norm: nn.Module
    ) -> None:
        super().__init__()
        for name in EMBEDDING:
            self.register_buffer(name, embedding[name])
        self.patch, self.width = math.isqrt(len(self.projection) // 3), self.projection.shape[1]
        self.zoom, self.blocks, self.first_norm = zoom, blocks, first_norm

    @classmethod
    @torch.no_grad()
    def of(cls, encoder: VisionEncoder, window: int) -> Self:
        """Fuse an encoder for square images with `window` pixels a side."""
        embeddings, first_norm = stem_of(encoder.vit)
        convolution = next(m for m in embeddings.modules() if isinstance(m, nn.Conv2d))
        weight = (convolution.weight / encoder.std).permute(0, 2, 3, 1).flatten(1)
        # The class token, registers, positions and bias are what an image of zeros gives.
        zeros = enlarged(weight.new_zeros(1, 3, window, window), encoder.zoom, encoder.patch)
        embedding = {
            "projection": weight.T.contiguous(),
            "mean": encoder.mean.flatten(),
            "constant": embeddings(zeros, **encoder.options),
        }
        return cls(embedding, encoder.zoom, FusedBlocks(encoder), first_norm)

    def forward(self, images: Tensor) -> list[Tensor]:
        """uint8 (batch, y, x, 3) -> four maps (batch, width, rows, columns) of tokens."""
        pixels = enlarged((images - self.mean).permute(0, 3, 1, 2), self.zoom, self.patch)
        side, patch = pixels.shape[2] // self.patch, self.patch
        pixels = pixels.permute(0, 2, 3, 1)[:, : side * patch, : side * patch]
        patches = pixels.reshape(-1, side, patch, side, patch * 3).transpose(2, 3)
        tokens = self.constant.repeat(len(images), 1, 1)
        tokens[:, -(side**2) :] += patches.reshape(len(images), side**2, -1) @ self.projection
        tapped = self.blocks(self.first_norm(tokens))
        return [tokens[:, -(side**2) :].mT.unflatten(2, (side, side)) for tokens in tapped]


def _joined(linears: list[nn.Linear], scale: Tensor | None = None) -> nn.Linear:
    """One layer that gives the outputs of `linears` side by side, times `scale`."""
    weight = torch.cat([layer.weight for layer in linears])
    bias = torch.cat(
        [
            weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
            for layer in linears
        ]
    )
    if scale is not None:
        weight, bias = weight * scale[:, None], bias * scale
    joined = nn.Linear(weight.shape[1], len(weight), device="meta")
    joined.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return joined.requires_grad_(False)
