"""Keeping what a parent model knew, with none of its patches or marks. Not in the paper."""

import torch
from torch import Tensor, nn

from src_models.config import MASK_STRIDE
from src_models.evseg.network.dense import DenseHead
from src_models.evseg.network.segmenter import NetworkOutput, Segmenter
from training.losses.evidence import TEMPERATURE, centred_scores, drawing_queries
from training.losses.segmentation import Targets

_TILES, _TILE_SIDE = 16, 4  # in tokens
_COMMON_VARIANCE = 0.36  # the share that neighbouring tokens have in common


class Retention(nn.Module):
    """Penalises a change from the parent in how the queries that draw the mask score its bank."""

    def __init__(self, parent: Segmenter) -> None:
        super().__init__()
        self.parent = parent.requires_grad_(False)

    def forward(self, images: Tensor, output: NetworkOutput, targets: Targets) -> Tensor:
        queries, confidence, _ = drawing_queries(output.prediction, targets)
        # Half of the crops tell much the same, for half the time.
        count = -(-len(images) // 2)
        with torch.no_grad():
            wanted = self.parent(images[:count]).vectors
        drift = (output.vectors[:count] - wanted)[torch.arange(count)[:, None], queries[:count]]
        banks = self.parent.positive, self.parent.negative
        errors = sum(
            (centred_scores(drift, bank) / TEMPERATURE).square().mean(-1) for bank in banks
        )
        return (confidence[:count] * errors).sum() / confidence[:count].sum().clamp(min=1)


class Rehearsal(nn.Module):
    """Penalises a change in the dense head's answers on tokens like those that the parent knows.

    The parent's patches are not at hand. So tokens are drawn at random, with the mean and the
    principal components of its training tokens, which its feature map's `projection` records.
    """

    centre: Tensor
    axes: Tensor

    def __init__(self, parent: DenseHead | None, centre: Tensor, axes: Tensor) -> None:
        """`axes` is (components, token width), each as long as its standard deviation.

        A parent without a dense head stands for one that always answers 0.
        """
        super().__init__()
        self.parent = parent
        self.register_buffer("centre", centre, persistent=False)
        self.register_buffer("axes", axes, persistent=False)

    def forward(self, head: DenseHead, share: float) -> Tensor:
        """The mean squared change in the tumor logit, of which the head has `share`."""
        common, own = (
            torch.randn(_TILES, side, side, len(self.axes), device=self.axes.device)
            for side in (1, _TILE_SIDE)
        )
        mixed = _COMMON_VARIANCE**0.5 * common + (1 - _COMMON_VARIANCE) ** 0.5 * own
        change = change_from(self.parent, head, self.centre + mixed @ self.axes)
        return (share * change).square().mean()


def change_from(parent: DenseHead | None, head: DenseHead, tokens: Tensor) -> Tensor:
    """How far the logits of `head` lie from those of `parent`, at one cell for each token."""
    size = MASK_STRIDE * tokens.shape[1], MASK_STRIDE * tokens.shape[2]
    logits: Tensor = head(tokens, size)
    return logits if parent is None else logits - parent(tokens, size)
