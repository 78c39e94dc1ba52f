"""The network with cheaper forms of a few of its steps, for inference.

The forward pass is `Segmenter.forward`, as in training. Each class here overrides single steps of
one part with arithmetic that gives the same result in less time once the weights are fixed.
"""

import copy
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import NO_OBJECT
from src_models.network.decoder import MaskedDecoder
from src_models.network.evidence import EvidenceRecalibration, SemanticQueryBooster
from src_models.network.segmenter import Segmenter
from src_models.outputs import TOP_QUERIES

LEAST_CLAIM = 1e-3
"""A query gets no mask if it finds both background and tumor less likely than this."""
_NO_MASK = -1e4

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
