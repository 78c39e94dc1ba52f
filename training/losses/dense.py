"""Two terms for the dense head, steadiness and rehearsal. Neither is in the paper.

Most training fields hold one tissue, so an encoder that sees a whole window learns to judge it as a
whole. On a slide that shows as squares, and as a mask that changes with a flip or a shift.
Steadiness asks for the same answer at a place, wherever the window's borders fall.

Rehearsal keeps what a parent model knew, with none of its patches at hand.
"""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import MASK_STRIDE, TUMOR
from src_models.evseg.network.decoder import Prediction
from src_models.evseg.network.dense import DenseHead
from src_models.evseg.network.segmenter import mixed_logit
from training.data.augmentation import restain
from training.losses.segmentation import Targets

_TILES, _TILE_SIDE = 16, 4  # in tokens
_COMMON_VARIANCE = 0.36  # the share that neighbouring tokens have in common


def cut_anew(maps: Tensor, offset: int, axis: int) -> Tensor:
    """Lay a batch's crops in a ring along `axis`, and cut it `offset` places further on."""
    head, tail = maps.split([offset, maps.shape[axis] - offset], dim=axis)
    return torch.cat([tail, head.roll(-1, 0)], dim=axis)


def targets_cut_anew(targets: Targets, offset: int, axis: int) -> Targets:
    """Apply `cut_anew` to targets. `axis` is 1 for y and 2 for x."""
    masks, valid = (cut_anew(maps, offset, axis + 1) for maps in targets[:2])
    return Targets(masks, valid, (masks * valid).flatten(2).any(-1))


def restained(images: Tensor, share: float) -> Tensor:
    """Give about `share` of a batch of uint8 crops another lab's stain."""
    if not share:
        return images
    rng = np.random.default_rng(int(torch.randint(2**31, ())))
    crops = [restain(crop, rng) if rng.random() < share else crop for crop in images.cpu().numpy()]
    return torch.from_numpy(np.stack(crops)).to(images.device)


def disagreement(logits: Tensor, wanted: Tensor) -> Tensor:
    """Return the mean Kullback-Leibler divergence between two maps of tumor logits."""
    share = wanted.float().sigmoid()
    cross_entropy = F.binary_cross_entropy_with_logits(logits.float(), share)
    return cross_entropy - F.binary_cross_entropy_with_logits(wanted.float(), share)


def mixed_with(from_queries: Tensor, dense: Tensor, dense_share: float) -> Tensor:
    """Mix the queries' cached tumor logits with the dense head's, as inference does."""
    # One sure query for each class makes a prediction whose tumor logit is `from_queries`.
    classes = 100 * torch.eye(TUMOR + 1, TUMOR + 2, device=dense.device)
    masks = torch.stack([-from_queries, from_queries], dim=1)
    return mixed_logit(Prediction(classes.expand(len(dense), -1, -1), masks), dense, dense_share)


class Rehearsal(nn.Module):
    """Penalises a change in the dense head's answers on tokens like those that the parent knows.

    The tokens are drawn from a Gaussian with the mean and the principal components of the parent's
    training tokens.
    """

    centre: Tensor
    axes: Tensor

    def __init__(self, parent: DenseHead, centre: Tensor, axes: Tensor) -> None:
        """`axes` is (components, token width), each as long as its standard deviation."""
        super().__init__()
        self.parent = copy.deepcopy(parent).requires_grad_(False)
        self.register_buffer("centre", centre, persistent=False)
        self.register_buffer("axes", axes, persistent=False)

    def forward(self, head: DenseHead, share: float) -> Tensor:
        """Return the mean squared change in the tumor logit, of which the head has `share`."""
        common, own = (
            torch.randn(_TILES, side, side, len(self.axes), device=self.axes.device)
            for side in (1, _TILE_SIDE)
        )
        mixed = _COMMON_VARIANCE**0.5 * common + (1 - _COMMON_VARIANCE) ** 0.5 * own
        tokens = self.centre + mixed @ self.axes
        size = (MASK_STRIDE * _TILE_SIDE,) * 2  # One logit for each token.
        return (share * (head(tokens, size) - self.parent(tokens, size))).square().mean()
