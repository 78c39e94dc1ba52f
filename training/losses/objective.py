"""Eq. 25: the network with the parts that only training has."""

import torch
from torch import Tensor, nn

from src_models.network.segmenter import Output, Seen, Segmenter, tumor_logit
from src_models.weights import trained_tensors
from training.data.crops import Batch
from training.losses.grounding import Grounding
from training.losses.ranking import match_tumor_queries, ranking_loss
from training.losses.retention import Retention
from training.losses.segmentation import Targets, pixel_loss, segmentation_loss
from training.losses.style import StyleBranch
from training.recipe import Losses


class Objective(nn.Module):
    def __init__(
        self,
        network: Segmenter,
        weights: Losses,
        organ_templates: Tensor,
        grounding: Grounding | None,
        retention: Retention | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.weights = weights
        self.grounding = grounding
        self.retention = retention
        self.style = (
            StyleBranch(organ_templates, network.encoder.width, weights.style_probability)
            if weights.style
            else None
        )
        self.pixel_head = nn.Conv2d(network.sizes.width, 1, 1) if weights.pixel else None
        if self.pixel_head is not None:
            # From zero, it does not disturb a parent model's features.
            nn.init.zeros_(self.pixel_head.weight)

    def trained(self) -> dict[str, Tensor]:
        own = {n: p for n, p in self.named_parameters() if not n.startswith("network.")}
        return {n: p for n, p in (trained_tensors(self.network) | own).items() if p.requires_grad}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms, whose sum is the loss."""
        style_terms: dict[str, Tensor] = {}

        def restyle(features: list[Tensor]) -> list[Tensor]:
            if self.style is not None:
                features, terms = self.style(features, batch.labels, batch.organs)
                style_terms.update({name: self.weights.style * terms[name] for name in terms})
            return features

        if batch.seen:
            last, mask_features, *maps = batch.seen
            output = self.network.decode(Seen(last, mask_features, maps))
        else:
            output = self.network(batch.images, restyle)
        # Sums over thousands of pixels overflow in half precision.
        with torch.autocast(batch.labels.device.type, enabled=False):
            return self._terms(output, batch) | style_terms

    def _terms(self, output: Output, batch: Batch) -> dict[str, Tensor]:
        weights, final = self.weights, output.predictions[-1]
        targets = Targets.from_labels(batch.labels, final.masks.shape[2:])
        layers = [segmentation_loss(layer, targets, weights) for layer in output.predictions]
        terms = {name: torch.stack([layer[name] for layer in layers]).sum() for name in layers[0]}
        if weights.match and weights.negative_evidence:
            query, weight = match_tumor_queries(final, targets, weights.least_overlap)
            positive, negative = self.network.bank_scores(output.vectors[range(len(query)), query])
            terms["match"] = weights.match * ranking_loss(positive, negative, weight, weights)
        if self.pixel_head is not None:
            direct = self.pixel_head(output.mask_features.float())[:, 0]
            both = pixel_loss(direct, targets) + pixel_loss(tumor_logit(final), targets)
            terms["pixel"] = weights.pixel * both
        if self.grounding is not None:
            terms |= self.grounding(self.network, output, targets, batch)
        if self.retention is not None:
            drift = self.retention(batch.images, output, targets)
            terms["parent_evidence"] = weights.parent_evidence * drift
        return terms
