"""The Mask2Former loss (Eq. 24), with ignored pixels and weakly labelled areas."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from src_models.config import BACKGROUND, NO_OBJECT, TUMOR
from src_models.evseg.network.decoder import Prediction
from training.data.labels import IGNORED, SOMEWHERE
from training.recipe import Losses

# The Mask2Former loss, Eq. 24, with ignored pixels.

_OVERSAMPLING, _UNCERTAIN_SHARE = 3, 0.75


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
    """The class, mask and Dice terms of one decoder output, weighted."""
    classes, masks = prediction.classes.float(), prediction.masks.float()
    image, label = targets.present.nonzero(as_tuple=True)
    query = assign_queries(Prediction(classes, masks), targets, weights)[image, label]

    wanted = torch.full(classes.shape[:2], NO_OBJECT, device=classes.device)
    wanted[image, query] = label
    # A crop with no labelled pixel says nothing about its queries.
    counts = torch.where(wanted == NO_OBJECT, weights.no_object, 1.0)
    counts = counts * targets.present.any(1, keepdim=True)
    entropy = F.cross_entropy(classes.mT, wanted, reduction="none")

    maps = torch.stack(
        [masks[image, query], targets.masks[image, label], targets.valid[image, 0]], 1
    )
    sampled = _at_points(maps, weights.points) if weights.points and len(maps) else maps.flatten(2)
    logits, truth, valid = sampled.split(1, dim=1)
    matched = max(1, len(image))
    return {
        "class": weights.classes * (entropy * counts).sum() / counts.sum().clamp(min=1e-6),
        "mask": weights.mask * _cross_entropies(logits, truth, valid).sum() / matched,
        "dice": weights.dice * _dice_losses(logits, truth, valid).sum() / matched,
    }


@torch.no_grad()
def assign_queries(prediction: Prediction, targets: Targets, weights: Losses) -> Tensor:
    """The Hungarian match: (batch, 2) queries. With two targets every pair can be tried."""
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
    """Plain cross-entropy of tumor logits (batch, y, x). It speeds up short runs."""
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


# Learning from areas that are only known to hold tumor somewhere. It is not in the paper.

_MOST_SHARE = 0.6
# As shares of a crop: the least of an area that is taken for tumor, and its least total weight.
_LEAST_TUMOR, _LEAST_SAY = 0.015, 0.1
_LEAST_WEIGHT, _MOST_WEIGHT = 2, 8


@torch.no_grad()
def weak_targets(labels: Tensor, logits: Tensor, share: float) -> Targets:
    """Targets in which each such area's likeliest `share` is tumor, and the rest of it ignored.

    `labels` is (batch, y, x), and `logits` the model's tumor logits on the grid of the targets.
    Every pixel of a benign field counts, so the few pixels of a tumor field get more weight.
    """
    is_somewhere = (labels >= SOMEWHERE) & (labels != IGNORED)
    images = is_somewhere.flatten(1).any(1).nonzero()[:, 0].tolist()
    if not images:
        return Targets.from_labels(labels, logits.shape[1:])
    fine = F.interpolate(logits[:, None].float(), labels.shape[1:], mode="bilinear")[:, 0]
    settled, weights = labels.masked_fill(is_somewhere, IGNORED), torch.ones_like(fine)
    pixels = labels[0].numel()
    for image in images:
        for number in labels[image][is_somewhere[image]].unique():
            area = labels[image] == number
            values = fine[image][area]
            count = max(
                1, share * len(values), min(_MOST_SHARE * len(values), _LEAST_TUMOR * pixels)
            )
            least = values.kthvalue(len(values) + 1 - int(count)).values
            chosen = area & (fine[image] >= least)
            settled[image][chosen] = TUMOR
            weight = _LEAST_SAY * pixels / count
            weights[image][chosen] = min(_MOST_WEIGHT, max(_LEAST_WEIGHT, weight))
    return Targets.from_labels(settled, logits.shape[1:], weights)
