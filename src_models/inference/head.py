"""The head with only its final masks, and with what the texts contribute computed once."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import NO_OBJECT
from src_models.network.decoder import Prediction, outside
from src_models.network.dense import joined_tokens
from src_models.network.layers import as_tokens
from src_models.network.pixel_decoder import LEVELS
from src_models.network.segmenter import Segmenter
from src_models.outputs import TOP_QUERIES

LEAST_CLAIM = 1e-3
"""A query whose classes are both less likely than this gets no mask."""
_NO_MASK = -1e4


class Final(NamedTuple):
    prediction: Prediction
    vectors: Tensor  # Eq. 15
    dense: Tensor | None = None  # the dense head's logits
    tokens: Tensor | None = None  # `joined_tokens` of the encoder's maps


class LeanNetwork(nn.Module):
    """Gives what `Segmenter` gives last, with the same weights."""

    @torch.no_grad()
    def __init__(self, network: Segmenter) -> None:
        super().__init__()
        self.encoder, self.head = network.encoder, network.head
        if (booster := self.head.booster) is not None:
            self.affinity_weight = network.templates @ booster.to_text.weight
            self.affinity_bias = network.templates @ booster.to_text.bias
            self.aggregated = booster.aggregate(network.templates)
        if (recalibration := self.head.recalibration) is not None:
            attention = recalibration.attention
            weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
            memory = recalibration.from_text(network.positive)
            self.to_query = weights[0], biases[0]
            self.memory = [F.linear(memory, weights[part], biases[part]) for part in (1, 2)]

    def forward(self, images: Tensor) -> Final:
        head, decoder = self.head, self.head.decoder
        features, size = self.encoder(images), (images.shape[1], images.shape[2])
        pixels, maps = head.pixel_decoder.fused(features, size)
        queries = self._recalibrate(self._boost(features[-1]))
        keys, values = decoder.memories(maps)
        # Resampling commutes with the product, so attention masks are drawn on their own grids.
        coarse = [F.interpolate(pixels, level.shape[2:], mode="bilinear") for level in maps]
        for index, layer in enumerate(decoder.layers):
            level = index % LEVELS
            hidden = outside(self._masks(decoder.norm(queries), coarse[level]), decoder.heads)
            queries = layer(queries, decoder.query_positions, keys[level], values[level], hidden)
        queries = decoder.norm(queries)
        classes = decoder.classify(queries)
        prediction = Prediction(classes, self._final_masks(queries, classes, pixels))
        vectors = F.normalize(head.to_text(queries).float(), dim=-1)
        tokens = joined_tokens(features)
        dense = None if head.dense is None else head.dense(tokens, size)
        return Final(prediction, vectors, dense, tokens)

    def _boost(self, feature: Tensor) -> Tensor:
        queries = self.head.queries.expand(len(feature), -1, -1)
        if (booster := self.head.booster) is None:
            return queries
        tokens = as_tokens(feature).contiguous()
        affinity = F.linear(tokens, self.affinity_weight, self.affinity_bias)  # Eqs. 7 and 8
        gathered = self.aggregated[affinity.topk(booster.top_k).indices].mean(-2)
        return booster.attend(queries, affinity, gathered)

    def _recalibrate(self, queries: Tensor) -> Tensor:
        if (recalibration := self.head.recalibration) is None:
            return queries
        attention, asked = recalibration.attention, F.linear(queries, *self.to_query)
        # All windows ask the same memory, so their queries form one sequence.
        query, key, value = (
            part.reshape(1, -1, attention.num_heads, attention.head_dim).transpose(1, 2)
            for part in (asked, *self.memory)
        )
        context = F.scaled_dot_product_attention(query, key, value)
        context = context.transpose(1, 2).reshape(queries.shape)
        return recalibration.norm(queries + recalibration.strength * attention.out_proj(context))

    def _masks(self, queries: Tensor, pixels: Tensor) -> Tensor:
        """The mask projection is applied to the few queries, and not to the many pixels."""
        projection = self.head.pixel_decoder.mask_projection
        embedded = self.head.decoder.embed_mask(queries)
        masks = embedded @ projection.weight.flatten(1) @ pixels.flatten(2)
        return (masks + (embedded @ projection.bias)[..., None]).unflatten(2, pixels.shape[2:])

    def _final_masks(self, queries: Tensor, classes: Tensor, pixels: Tensor) -> Tensor:
        claims = classes.float().softmax(-1)[..., :NO_OBJECT].amax(-1)
        matters = claims >= claims.topk(TOP_QUERIES).values[:, -1:].clamp(max=LEAST_CLAIM)
        if pixels.device.type == "cpu":
            needed = matters.any(0)
            drawn = self._masks(queries[:, needed], pixels)
            masks = drawn.new_empty(*matters.shape, *drawn.shape[2:])
            masks[:, needed] = drawn
        else:  # Asking which are needed would stall the device for longer than they take.
            masks = self._masks(queries, pixels)
        return masks.masked_fill(~matters[..., None, None], _NO_MASK)
