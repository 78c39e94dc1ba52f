"""Mask2Former's masked-attention decoder: Eq. 12."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import NO_OBJECT, Architecture
from src_models.network.layers import Attention, FeedForward, as_tokens, sine_positions
from src_models.network.pixel_decoder import LEVELS


class Prediction(NamedTuple):
    classes: Tensor  # logits (batch, queries, 3): background, tumor, no object
    masks: Tensor  # logits (batch, queries, y / 4, x / 4)


class DecoderLayer(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.cross = Attention(sizes.width, sizes.heads)
        self.mutual = Attention(sizes.width, sizes.heads)
        self.feedforward = FeedForward(sizes.width, sizes.decoder_feedforward)

    def forward(
        self, queries: Tensor, positions: Tensor, keys: Tensor, values: Tensor, hidden: Tensor
    ) -> Tensor:
        queries = self.cross(queries, queries + positions, keys, values, hidden)
        placed = queries + positions
        output: Tensor = self.feedforward(self.mutual(queries, placed, placed, queries))
        return output


class MaskedDecoder(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        width = sizes.width
        self.heads = sizes.heads
        self.query_positions = nn.Parameter(torch.randn(sizes.queries, width))
        self.level_embeddings = nn.Parameter(torch.zeros(LEVELS, width))
        self.layers = nn.ModuleList(DecoderLayer(sizes) for _ in range(sizes.decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.classify = nn.Linear(width, NO_OBJECT + 1)
        self.embed_mask = nn.Sequential(
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, width),
        )

    def forward(
        self, queries: Tensor, mask_features: Tensor, maps: list[Tensor]
    ) -> tuple[list[Prediction], Tensor]:
        """A prediction before the first layer and after each, and the final queries q^d."""
        keys, values = self.memories(maps)
        predictions = [self._predict(queries, mask_features)]
        for index, layer in enumerate(self.layers):
            level = index % LEVELS
            masks = predictions[-1].masks.detach()
            hidden = outside(
                F.interpolate(masks, maps[level].shape[2:], mode="bilinear"), self.heads
            )
            queries = layer(queries, self.query_positions, keys[level], values[level], hidden)
            predictions.append(self._predict(queries, mask_features))
        return predictions, self.norm(queries)

    def memories(self, maps: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Each level's keys and values."""
        values = [as_tokens(level) + self.level_embeddings[i] for i, level in enumerate(maps)]
        keys = [value + sine_positions(level) for value, level in zip(values, maps, strict=True)]
        return keys, values

    def _predict(self, queries: Tensor, mask_features: Tensor) -> Prediction:
        queries = self.norm(queries)
        masks = torch.einsum("bqc,bcyx->bqyx", self.embed_mask(queries), mask_features)
        return Prediction(self.classify(queries), masks)


def outside(masks: Tensor, heads: int) -> Tensor:
    """The cells that each query may not attend to. A query with no mask sees them all."""
    hidden = masks.flatten(2) < 0
    hidden = hidden & ~hidden.all(-1, keepdim=True)
    return hidden.repeat_interleave(heads, dim=0)
