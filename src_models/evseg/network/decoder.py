"""Mask2Former's masked-attention decoder: Eq. 12."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import CLASS_NAMES, Architecture
from src_models.evseg.network.layers import Attention, FeedForward, as_tokens, sine_positions
from src_models.evseg.network.pixel_decoder import LEVELS


class Prediction(NamedTuple):
    """The class and the mask of each query."""

    classes: Tensor  # logits (batch, queries, 3): background, tumor, no object
    masks: Tensor  # logits (batch, queries, y / 4, x / 4)


class DecoderLayer(nn.Module):
    """The queries attend to the image, then to each other."""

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
    """Refines the queries in layers. In each, a query sees only what its last mask covers."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        width = sizes.width
        self.heads = sizes.heads
        self.query_positions = nn.Parameter(torch.randn(sizes.queries, width))
        self.level_embeddings = nn.Parameter(torch.zeros(LEVELS, width))
        self.layers = nn.ModuleList(DecoderLayer(sizes) for _ in range(sizes.decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.classify = nn.Linear(width, len(CLASS_NAMES))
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
        values = [as_tokens(level) + self.level_embeddings[i] for i, level in enumerate(maps)]
        keys = [value + sine_positions(level) for value, level in zip(values, maps, strict=True)]
        features = self.features_by_level(mask_features, maps)
        predictions = []
        for index, layer in enumerate(self.layers):
            level = index % LEVELS
            predictions.append(self._predict(queries, features[level], is_last=False))
            hidden = _hidden_cells(predictions[-1].masks.detach(), maps[level], self.heads)
            queries = layer(queries, self.query_positions, keys[level], values[level], hidden)
        predictions.append(self._predict(queries, mask_features, is_last=True))
        return predictions, self.norm(queries)

    def features_by_level(self, mask_features: Tensor, maps: list[Tensor]) -> list[Tensor]:
        """The features from which the masks are drawn that limit the attention to each map."""
        return [mask_features] * len(maps)

    def draw_masks(self, queries: Tensor, mask_features: Tensor) -> Tensor:
        """Each query's mask logits, on the grid of `mask_features`."""
        return torch.einsum("bqc,bcyx->bqyx", self.embed_mask(queries), mask_features)

    def draw_last_masks(self, queries: Tensor, classes: Tensor, mask_features: Tensor) -> Tensor:
        """The masks of the last prediction. Inference skips some of them, by their `classes`."""
        return self.draw_masks(queries, mask_features)

    def _predict(self, queries: Tensor, mask_features: Tensor, *, is_last: bool) -> Prediction:
        queries = self.norm(queries)
        classes = self.classify(queries)
        if is_last:
            return Prediction(classes, self.draw_last_masks(queries, classes, mask_features))
        return Prediction(classes, self.draw_masks(queries, mask_features))


def _hidden_cells(masks: Tensor, level: Tensor, heads: int) -> Tensor:
    """The cells of the map `level` that lie outside each query's mask, which it may not attend to.

    A query with an empty mask sees them all.
    """
    if masks.shape[2:] != level.shape[2:]:
        masks = F.interpolate(masks, level.shape[2:], mode="bilinear")
    hidden = masks.flatten(2) < 0
    hidden = hidden & ~hidden.all(-1, keepdim=True)
    return hidden.repeat_interleave(heads, dim=0)
