"""The Mask2Former loss (Eq. 24), with ignored pixels and weakly labelled areas.

No shape here depends on a tensor's values, so nothing waits for the device.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from src_models.config import BACKGROUND, NO_OBJECT, TUMOR
from src_models.evseg.network.decoder import Prediction
from training.data.crops import WeakArea
from training.recipe import Losses

_OVERSAMPLING, _UNCERTAIN_SHARE = 3, 0.75
_MOST_SHARE = 0.6  # of a weakly labelled area, that is taken for tumor
# As shares of a crop: the least of an area that is taken for tumor, and its least total weight.
_LEAST_TUMOR, _LEAST_SAY = 0.015, 0.1
_LEAST_WEIGHT, _MOST_WEIGHT = 2, 8


class Targets(NamedTuple):
    """The labels of a batch, averaged onto the grid of the mask logits."""

    masks: Tensor  # (batch, 2, y, x): each class's share of a cell's labelled pixels
    valid: Tensor  # (batch, 1, y, x): the share of a cell that is labelled, times its weight
    present: Tensor  # (batch, 2), bool

    @classmethod
    def from_labels(
        cls, labels: Tensor, shape: tuple[int, ...], weights: Tensor | None = None
    ) -> "Targets":
        classes = torch.stack([labels == BACKGROUND, labels == TUMOR], dim=1)
        weighted = classes.float() if weights is None else classes * weights[:, None]
        shares = F.avg_pool2d(weighted, labels.shape[-1] // shape[-1])
        valid = shares.sum(1, keepdim=True)
        return cls(shares / valid.clamp(min=1e-6), valid, classes.flatten(2).any(-1))


def segmentation_loss(
    prediction: Prediction, targets: Targets, weights: Losses
) -> dict[str, Tensor]:
    """Return the weighted class, mask and Dice terms of one decoder output."""
    classes, masks = prediction.classes.float(), prediction.masks.float()
    queries = assign_queries(Prediction(classes, masks), targets, weights)

    labels = torch.arange(NO_OBJECT, device=classes.device).where(targets.present, NO_OBJECT)
    wanted = torch.full(classes.shape[:2], NO_OBJECT, device=classes.device)
    wanted.scatter_(1, queries, labels)
    # A crop with no labelled pixel says nothing about its queries.
    counts = torch.where(wanted == NO_OBJECT, weights.no_object, 1.0)
    counts = counts * targets.present.any(1, keepdim=True)
    entropy = F.cross_entropy(classes.mT, wanted, reduction="none")

    # Both classes of every crop are scored, and those that are absent get no weight.
    drawn = masks[torch.arange(len(masks), device=masks.device)[:, None], queries]
    maps = torch.stack([drawn, targets.masks, targets.valid.expand_as(drawn)], 2).flatten(0, 1)
    sampled = _at_points(maps, weights.points) if weights.points else maps.flatten(2)
    logits, truth, valid = sampled.split(1, dim=1)
    shares = targets.present.view(-1, 1, 1) / targets.present.sum().clamp(min=1)
    return {
        "class": weights.classes * (entropy * counts).sum() / counts.sum().clamp(min=1e-6),
        "mask": weights.mask * (shares * _cross_entropies(logits, truth, valid)).sum(),
        "dice": weights.dice * (shares * _dice_losses(logits, truth, valid)).sum(),
    }


@torch.no_grad()
def assign_queries(prediction: Prediction, targets: Targets, weights: Losses) -> Tensor:
    """Return the Hungarian match, as (batch, 2) queries. With two targets, all pairs are tried."""
    maps = prediction.masks.flatten(2), targets.masks.flatten(2), targets.valid.flatten(2)
    costs = (
        -weights.classes * prediction.classes.softmax(-1)[..., :NO_OBJECT]
        + weights.mask * _cross_entropies(*maps)
        + weights.dice * _dice_losses(*maps)
    ) * targets.present[:, None]
    pairs = costs[:, :, None, BACKGROUND] + costs[:, None, :, TUMOR]
    pairs.diagonal(dim1=1, dim2=2).fill_(torch.inf)
    best, queries = pairs.flatten(1).argmin(1), pairs.shape[1]
    return torch.stack([best // queries, best % queries], dim=1)


def pixel_loss(logits: Tensor, targets: Targets) -> Tensor:
    """Return the plain cross-entropy of tumor logits (batch, y, x). It speeds up short runs."""
    valid = targets.valid[:, 0]
    total = F.binary_cross_entropy_with_logits(
        logits.float(), targets.masks[:, TUMOR], valid, reduction="sum"
    )
    return total / valid.sum().clamp(min=1e-6)


def _cross_entropies(logits: Tensor, truth: Tensor, valid: Tensor) -> Tensor:
    """(batch, queries, points) against (batch, targets, points) -> (batch, queries, targets)."""
    total = F.softplus(logits) @ valid.mT - logits @ (truth * valid).mT
    return total / valid.sum(-1, keepdim=True).clamp(min=1e-6)


def _dice_losses(logits: Tensor, truth: Tensor, valid: Tensor) -> Tensor:
    predicted = logits.sigmoid() * valid
    sizes = predicted.sum(-1)[:, :, None] + (truth * valid).sum(-1)[:, None]
    return 1 - (2 * predicted @ truth.mT + 1) / (sizes + 1)


def _at_points(maps: Tensor, count: int) -> Tensor:
    """Sample (masks, channels, y, x), mostly where the logits in channel 0 are least certain."""

    def sample(values: Tensor, points: Tensor) -> Tensor:
        grid = 2 * points[:, None] - 1
        return F.grid_sample(values, grid, padding_mode="border", align_corners=False)[:, :, 0]

    uncertain = int(count * _UNCERTAIN_SHARE)
    candidates = torch.rand(len(maps), count * _OVERSAMPLING, 2, device=maps.device)
    certainty = sample(maps[:, :1].detach(), candidates)[:, 0].abs()
    chosen = certainty.topk(uncertain, largest=False).indices[..., None]
    anywhere = torch.rand(len(maps), count - uncertain, 2, device=maps.device)
    return sample(maps, torch.cat([candidates.take_along_dim(chosen, dim=1), anywhere], dim=1))


@torch.no_grad()
def weak_targets(
    labels: Tensor, areas: Sequence[WeakArea], logits: Tensor, share: float
) -> Targets:
    """Return targets in which the likeliest `share` of each area is tumor, and its rest ignored.

    This is not in the paper. `labels` is (batch, y, x), and `logits` are the model's tumor logits
    on the grid of the targets. Every pixel of a benign field counts, so the few pixels that are
    taken from a tumor field get more weight.
    """
    if not areas:
        return Targets.from_labels(labels, logits.shape[1:])
    fine = F.interpolate(logits[:, None].float(), labels.shape[1:], mode="bilinear")[:, 0]
    settled, weights, crop_pixels = labels.clone(), torch.ones_like(fine), labels[0].numel()
    for crop, label, pixels in areas:
        count = max(1, share * pixels, min(_MOST_SHARE * pixels, _LEAST_TUMOR * crop_pixels))
        values = fine[crop].where(labels[crop] == label, -torch.inf)
        chosen = values >= values.flatten().kthvalue(crop_pixels + 1 - int(count)).values
        weight = min(_MOST_WEIGHT, max(_LEAST_WEIGHT, _LEAST_SAY * crop_pixels / count))
        settled[crop].masked_fill_(chosen, TUMOR)
        weights[crop].masked_fill_(chosen, weight)
    return Targets.from_labels(settled, logits.shape[1:], weights)
