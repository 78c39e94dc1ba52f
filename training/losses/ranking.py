"""Tumor-query matching and the evidence ranking loss: Eqs. 13 to 18."""

import torch
import torch.nn.functional as F
from torch import Tensor

from src_models.config import TUMOR
from src_models.network.decoder import Prediction
from training.losses.segmentation import Targets
from training.recipe import Losses

EPSILON = 1e-6


def soft_iou(masks: Tensor, targets: Targets) -> Tensor:
    """Eq. 13: how well each query's mask overlaps the labelled tumor, as (batch, queries)."""
    predicted, truth = masks.float().sigmoid(), targets.masks[:, TUMOR, None]
    both = (predicted * truth * targets.valid).sum((2, 3))
    either = ((predicted + truth) * targets.valid).sum((2, 3)) - both
    return both / (either + EPSILON)


@torch.no_grad()
def match_tumor_queries(
    prediction: Prediction, targets: Targets, least_overlap: float
) -> tuple[Tensor, Tensor]:
    """Eq. 14: each image's tumor query and its weight, which is 0 if the match is discarded."""
    overlap = soft_iou(prediction.masks, targets)
    weight, query = (prediction.classes.float().softmax(-1)[..., TUMOR] * overlap).max(1)
    return query, weight * (overlap.gather(1, query[:, None])[:, 0] >= least_overlap)


def ranking_loss(positive: Tensor, negative: Tensor, weight: Tensor, settings: Losses) -> Tensor:
    """Eqs. 17 and 18, from h+ and h- of the matched queries."""
    shortfall = settings.margin + negative - (positive if settings.positive_evidence else 0)
    penalty = F.softplus(shortfall, beta=settings.sharpness)
    return (weight * penalty).sum() / weight.sum().clamp(min=EPSILON)
