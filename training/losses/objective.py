"""The loss of each kind of stage. Eq. 25 is `Objective`."""

import torch
from torch import Tensor, nn

from src_models.config import MASK_STRIDE
from src_models.evseg.network.segmenter import NetworkOutput, Segmenter, tumor_logit
from src_models.evseg.weights import trained_tensors
from training.data.crops import Batch
from training.losses.dense import (
    Rehearsal,
    cut_anew,
    disagreement,
    mixed_with,
    restained,
    targets_cut_anew,
)
from training.losses.evidence import Grounding, match_tumor_queries, ranking_loss
from training.losses.segmentation import Targets, pixel_loss, segmentation_loss, weak_targets
from training.losses.style import StyleBranch
from training.recipe import Losses


class StageObjective(nn.Module):
    """The network with the parts that only training has.

    Called on a `Batch`, it returns the weighted terms by name. Their sum is the loss.
    """

    def __init__(self, network: Segmenter, weights: Losses) -> None:
        super().__init__()
        self.network = network
        self.weights = weights

    def trained(self) -> dict[str, Tensor]:
        """Return the parameters that the optimiser updates, by their names in a checkpoint."""
        own = {n: p for n, p in self.named_parameters() if not n.startswith("network.")}
        return {n: p for n, p in (trained_tensors(self.network) | own).items() if p.requires_grad}

    def _targets(self, batch: Batch, logits: Tensor) -> Targets:
        return weak_targets(batch.labels, batch.areas, logits, self.weights.somewhere)


class DenseObjective(StageObjective):
    """The loss of a stage that trains the dense head, and runs no queries."""

    def __init__(self, network: Segmenter, weights: Losses, rehearsal: Rehearsal | None) -> None:
        super().__init__(network, weights)
        self.rehearsal = rehearsal

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if batch.features:
            return self._replayed_terms(batch)
        if self.weights.steadiness:
            return self._steady_terms(batch)
        logits = self.network.dense_logit(batch.images)
        return {"dense": self.weights.dense * pixel_loss(logits, self._targets(batch, logits))}

    def _replayed_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Score the logit that slides get, so that the head learns to mend the queries' errors."""
        head, share, weights = self.network.head.dense, self.network.sizes.dense_share, self.weights
        assert head is not None
        tokens, from_queries = (part.float() for part in batch.features)
        logits = mixed_with(from_queries, head(tokens, batch.labels.shape[1:]), share)
        terms = {"dense": weights.dense * pixel_loss(logits, self._targets(batch, logits))}
        if self.rehearsal is not None:
            terms["rehearsal"] = weights.rehearsal * self.rehearsal(head, share)
        return terms

    def _steady_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Learn on crops that are cut anew, and agree with a mirrored view of the uncut ones."""
        axis, mirrored = torch.randint(1, 3, (2,)).tolist()
        with torch.no_grad():
            wanted = self.network.dense_logit(batch.images.flip(mirrored)).flip(mirrored)
        torch.clear_autocast_cache()  # It would hold casts of the weights that have no gradient.
        offset = int(torch.randint(wanted.shape[axis], ()))
        images = restained(batch.images, self.weights.steady_stain)
        logits = self.network.dense_logit(cut_anew(images, offset * MASK_STRIDE, axis))
        targets = targets_cut_anew(self._targets(batch, wanted), offset, axis)
        apart = disagreement(logits, cut_anew(wanted, offset, axis))
        return {
            "dense": self.weights.dense * pixel_loss(logits, targets),
            "steadiness": self.weights.steadiness * apart,
        }


class Objective(StageObjective):
    """The loss of a stage that runs the whole network."""

    def __init__(
        self,
        network: Segmenter,
        weights: Losses,
        organ_templates: Tensor,
        grounding: Grounding | None,
    ) -> None:
        super().__init__(network, weights)
        self.grounding = grounding
        self.style = (
            StyleBranch(organ_templates, network.encoder.width, weights.style_probability)
            if weights.style
            else None
        )
        self.pixel_head = nn.Conv2d(network.sizes.width, 1, 1) if weights.pixel else None
        if self.pixel_head is not None:
            # From zero, it does not disturb a parent model's features.
            nn.init.zeros_(self.pixel_head.weight)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        style_terms: dict[str, Tensor] = {}

        def restyle(features: list[Tensor]) -> list[Tensor]:
            if self.style is not None:
                features, terms = self.style(features, batch.labels, batch.organs)
                style_terms.update({name: self.weights.style * terms[name] for name in terms})
            return features

        cached = [feature.float().permute(0, 3, 1, 2) for feature in batch.features]
        features = cached or self.network.encoder(batch.images)
        size = batch.labels.shape[1], batch.labels.shape[2]
        output = self.network.decode(features, size, restyle)
        # Sums over thousands of pixels overflow in half precision.
        with torch.autocast(batch.labels.device.type, enabled=False):
            return self._terms(output, batch) | style_terms

    def _terms(self, output: NetworkOutput, batch: Batch) -> dict[str, Tensor]:
        weights, final, dense = self.weights, output.prediction, output.dense
        from_queries = tumor_logit(final)
        targets = self._targets(batch, from_queries if dense is None else dense)
        layers = [segmentation_loss(layer, targets, weights) for layer in output.predictions]
        terms = {name: torch.stack([layer[name] for layer in layers]).sum() for name in layers[0]}
        if dense is not None and dense.requires_grad:
            terms["dense"] = weights.dense * pixel_loss(dense, targets)
        if weights.match and weights.negative_evidence:
            query, weight = match_tumor_queries(final, targets, weights.least_overlap)
            crops = torch.arange(len(query), device=query.device)
            positive, negative = self.network.bank_scores(output.vectors[crops, query])
            terms["match"] = weights.match * ranking_loss(positive, negative, weight, weights)
        if self.pixel_head is not None:
            direct = self.pixel_head(output.mask_features.float())[:, 0]
            both = pixel_loss(direct, targets) + pixel_loss(from_queries, targets)
            terms["pixel"] = weights.pixel * both
        if self.grounding is not None:
            terms |= self.grounding(self.network, output, targets, batch)
        return terms
