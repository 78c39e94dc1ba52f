"""The loss of a stage that trains a parent model's dense head alone."""

import torch
from torch import Tensor

from src_models.config import TUMOR
from src_models.evseg.network.decoder import Prediction
from src_models.evseg.network.dense import DenseHead
from src_models.evseg.network.segmenter import Segmenter, mixed_logit
from training.data.crops import Batch
from training.losses.objective import DenseObjective
from training.losses.retention import Rehearsal, change_from
from training.losses.segmentation import pixel_loss
from training.recipe import Losses

_SPARING = 0.4  # of the rehearsal's weight


class HeadObjective(DenseObjective):
    """Scores the logit that slides get, so the head learns to mend the queries' errors.

    `remembered` is the centre and the axes of the parent's training tokens, if they are on record.
    """

    def __init__(
        self,
        network: Segmenter,
        weights: Losses,
        parent: DenseHead | None,
        remembered: tuple[Tensor, Tensor] | None,
    ) -> None:
        super().__init__(network, weights)
        self.parent = parent
        self.rehearsal = Rehearsal(parent, *remembered) if remembered else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        head, share, weights = self.network.head.dense, self.network.sizes.dense_share, self.weights
        assert head is not None
        tokens, queries = (part.float() for part in batch.features)
        logits = mixed_logit(_drawing(queries), head(tokens, batch.labels.shape[1:]), share)
        terms = {"dense": weights.dense * pixel_loss(logits, self._targets(batch, logits))}
        if weights.rehearsal and self.rehearsal is not None:
            terms["rehearsal"] = weights.rehearsal * self.rehearsal(head, share)
        elif weights.rehearsal:  # With nothing to rehearse, the least change forgets least.
            change = share * change_from(self.parent, head, tokens[:2]).abs().mean()
            terms["rehearsal"] = _SPARING * weights.rehearsal * change
        return terms


def _drawing(logits: Tensor) -> Prediction:
    """A prediction whose tumor logit is `logits`: one sure query for each class."""
    classes = 100 * torch.eye(TUMOR + 1, TUMOR + 2, device=logits.device)
    return Prediction(classes.expand(len(logits), -1, -1), torch.stack([-logits, logits], dim=1))
