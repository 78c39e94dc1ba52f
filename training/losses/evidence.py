"""The losses on evidence: the paper's ranking loss (Eqs. 13 to 18), and grounding.

Grounding is not in the paper. It makes statements differ between regions, and be true.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import NO_OBJECT, TUMOR
from src_models.evseg.evidence.bank import ARTIFACTS, Bank
from src_models.evseg.evidence.scoring import STANDS_OUT
from src_models.evseg.network.decoder import Prediction
from src_models.evseg.network.segmenter import NetworkOutput, Segmenter
from training.data.crops import CLEAN, Batch
from training.data.patch import Marks
from training.losses.segmentation import Targets
from training.recipe import Losses

EPSILON = 1e-6
TEMPERATURE = 0.03
MARGIN_TEMPERATURE = 0.1
PRIOR_SHARE = 0.75
_USUAL_SCORE = 0.015
_CROWDING, _FIRST_PLACE_TEMPERATURE = 0.4, 0.01
_LEAST_CALL = 0.05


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


class Grounding(nn.Module):
    """The loss terms that teach true statements, named artifacts and an honest margin."""

    answers: Tensor
    prior_logits: Tensor
    known: Tensor

    def __init__(self, bank: Bank, marks: Marks, weights: Losses) -> None:
        super().__init__()
        self.weights = weights
        # A row for each artifact, and an empty one for clean crops.
        named = [statement.artifact for statement in bank.negative]
        answers = [[name == kind for name in named] for kind in ARTIFACTS] + [[False] * len(named)]
        truth = np.reshape(list(marks.truth.values()), (-1, len(marks.known)))
        priors = torch.tensor((truth.sum(0) + 2) / (len(truth) + 4), dtype=torch.float32)
        self.register_buffer("answers", torch.tensor(answers), persistent=False)
        self.register_buffer("prior_logits", priors.logit(), persistent=False)
        self.register_buffer("known", torch.from_numpy(marks.known), persistent=False)

    def forward(
        self, network: Segmenter, output: NetworkOutput, targets: Targets, batch: Batch
    ) -> dict[str, Tensor]:
        final, weights = output.prediction, self.weights
        images = torch.arange(len(batch.labels), device=batch.labels.device)
        query, weight = match_tumor_queries(final, targets, weights.least_overlap)
        scores = centred_scores(output.vectors[images, query], network.positive)
        # With the priors given, a statement does not come first merely for being common.
        logits = scores / TEMPERATURE + PRIOR_SHARE * self.prior_logits
        true = batch.marks & self.known
        statements = statement_loss(logits, true, ~batch.marks & self.known, weight)
        # Without marks the patches may be of one slide, whose tumor is all alike.
        sameness = favourite_loss(scores, weight) + _CROWDING * crowding_loss(scores, weight)
        statements = statements + sameness * self.known.any()

        drawing, confidence, precision = drawing_queries(final, targets)
        vectors = output.vectors[images[:, None], drawing]
        artifacts = artifact_loss(
            centred_scores(vectors, network.negative),
            self.answers[batch.artifacts.clamp(min=0, max=CLEAN)],
            confidence * (batch.artifacts >= 0)[:, None],
        )
        positive, negative = network.bank_scores(vectors[:, TUMOR])
        calls = false_call_loss(positive, negative, precision, confidence[:, TUMOR], weights.margin)
        return {
            "statements": weights.statements * statements,
            "artifacts": weights.artifacts * artifacts,
            "false_calls": weights.false_calls * calls,
        }


@torch.no_grad()
def drawing_queries(prediction: Prediction, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
    """Return the query that draws most of each class, as (batch, 2), and its confidence in it.

    The third value is the share of the tumor query's mask that really is tumor.
    """
    classes = prediction.classes.float().softmax(-1)[..., :NO_OBJECT]
    masks = prediction.masks.float().sigmoid() * targets.valid
    queries = (classes * masks.sum((2, 3))[..., None]).argmax(1)
    drawn = masks[torch.arange(len(masks), device=masks.device), queries[:, TUMOR]]
    precision = (drawn * targets.masks[:, TUMOR]).sum((1, 2)) / drawn.sum((1, 2)).clamp(min=EPSILON)
    confidence = classes.gather(1, queries[:, None])[:, 0].clamp(min=_LEAST_CALL)
    return queries, confidence * targets.present.any(1, keepdim=True), precision.clamp(0, 1)


def statement_loss(logits: Tensor, true: Tensor, false: Tensor, weight: Tensor) -> Tensor:
    """Penalise each true statement of an image that does not rank above each false one."""
    pairs = true[:, :, None] & false[:, None]
    losses = (F.softplus(logits[:, None] - logits[:, :, None]) * pairs).sum((1, 2))
    return (weight * losses / pairs.sum((1, 2)).clamp(min=1)).mean()


def favourite_loss(scores: Tensor, weight: Tensor) -> Tensor:
    """Penalise a statement that scores high on all tumor alike, the easy way to raise h+."""
    usual = weight @ scores / weight.sum().clamp(min=EPSILON)
    # A few tumors may well share a statement, so a small batch says little.
    return (F.relu(usual - _USUAL_SCORE) / TEMPERATURE).square().mean() * weight.mean()


def crowding_loss(scores: Tensor, weight: Tensor) -> Tensor:
    """Return the chance that two tumors have the same top statement."""
    firsts = weight[:, None] * (scores / _FIRST_PLACE_TEMPERATURE).softmax(-1)
    agreeing = firsts.sum(0).square().sum() - firsts.square().sum()
    return agreeing / (weight.sum().square() - weight.square().sum()).clamp(min=1)


def artifact_loss(scores: Tensor, answers: Tensor, weight: Tensor) -> Tensor:
    """Ask that a statement of the added artifact stands out, and on a clean crop that none does.

    `scores` is (batch, queries, negative statements), and `answers` (batch, negative statements).
    """
    logits = (scores - STANDS_OUT) / TEMPERATURE
    has_answer = answers.any(-1, keepdim=True)
    right = logits.masked_fill(~(answers | ~has_answer)[:, None], -torch.inf).logsumexp(-1)
    anything = logits.logsumexp(-1)
    standing_out = F.softplus(torch.where(has_answer, -right, anything))
    return (weight * (anything - right + standing_out)).sum() / weight.sum().clamp(min=1)


def false_call_loss(
    positive: Tensor, negative: Tensor, precision: Tensor, weight: Tensor, margin: float
) -> Tensor:
    """Ask that the positive score h+ clears the margin only where tumor was called rightly.

    The negative score h- gets no gradient, since raising it would name artifacts that are not
    there.
    """
    logits = (positive - negative.detach() - margin) / MARGIN_TEMPERATURE
    return F.binary_cross_entropy_with_logits(logits, precision, weight)


def centred_scores(vectors: Tensor, bank: Tensor) -> Tensor:
    """Return each statement's cosine less the bank's mean, as `Scorer.scores` does."""
    return vectors @ (bank - bank.mean(0)).T
