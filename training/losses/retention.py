"""Keeping a parent model's evidence, with none of its patches or marks. Not in the paper."""

import torch
from torch import Tensor, nn

from src_models.network.segmenter import NetworkOutput, Segmenter
from training.losses.grounding import TEMPERATURE, centred_scores, drawing_queries
from training.losses.segmentation import Targets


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
