"""Scoring query vectors (Eq. 15) against the statements. Importing this needs no torch."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from src_models.evidence.bank import Bank, Statement
from src_models.evidence.readings import Fit, Reader
from src_models.windows import Floats

STANDS_OUT = 0.1
"""Training pushes an artifact's statement above this score only where the artifact is there."""
UNCALIBRATED_SHOWN = 3
"""A model without readings shows its best statements of each side, as many as this."""


@dataclass(frozen=True)
class Scorer:
    """A bank with the embeddings of its `positive` and `negative` statements.

    Scores are linear in the vectors, so a mean of vectors gives the mean of their scores.
    """

    bank: Bank
    positive: Floats
    negative: Floats
    temperature: float

    @cached_property
    def statements(self) -> tuple[Statement, ...]:
        return self.bank.statements

    @cached_property
    def reader(self) -> Reader | None:
        """It judges the statements on the feature map. None if the bank has no readings."""
        return Reader(self.bank) if self.bank.readings else None

    @cached_property
    def directions(self) -> Floats:
        """Each statement's embedding, less the mean embedding of its side of the bank."""
        # All statements of a bank share one direction, which says nothing about any of them.
        return np.concatenate([bank - bank.mean(0) for bank in (self.positive, self.negative)])

    @cached_property
    def artifacts(self) -> list[str | None]:
        """The artifact that each negative statement names, if any."""
        return [one.artifact for one in self.bank.negative]

    def scores(self, vectors: Floats) -> Floats:
        """Each statement's cosine less the mean of its side: (..., statements), positive first."""
        return np.asarray(vectors, np.float32) @ self.directions.T

    def margins(self, vectors: Floats) -> Floats:
        """How much better each vector fits the positive side than the negative (Eq. 16)."""
        positive, negative = (
            logsumexp(np.asarray(vectors, np.float32) @ bank.T / self.temperature, axis=-1)
            - np.log(len(bank))
            for bank in (self.positive, self.negative)
        )
        return np.asarray(self.temperature * (positive - negative), np.float32)

    def top_statements(self, scores: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The indices of the best positive and the best negative statement, each in its side."""
        count = len(self.positive)
        return scores[..., :count].argmax(-1), scores[..., count:].argmax(-1)

    def warns(self, scores: Floats) -> NDArray[np.bool_]:
        """Whether the top negative statement names an artifact, and stands out."""
        negative = scores[..., len(self.positive) :]
        names_one = np.array([artifact is not None for artifact in self.artifacts])
        return np.asarray(names_one[negative.argmax(-1)] & (negative.max(-1) > STANDS_OUT))

    def explain(
        self,
        scores: Floats,
        top: int | None = None,
        fit: Fit | None = None,
        *,
        is_tumor: bool = True,
    ) -> dict[str, Any]:
        """List the `top` statements of one row of scores, and name any artifact to warn of.

        With the `fit` of the same area, those that it shows come first, and the rest by score.
        """
        count = len(self.positive)
        order = np.argsort(-scores, kind="stable").tolist()
        sides = [at for at in order if at < count], [at for at in order if at >= count]
        if fit and self.reader:
            shown = self.reader.shown(fit, is_tumor=is_tumor)
            warning = next(filter(None, (self.reader.artifacts[at] for at in shown)), None)
        else:
            shown = [at for side in sides for at in side[:UNCALIBRATED_SHOWN]]
            warning = self.artifacts[sides[1][0] - count] if self.warns(scores) else None

        def listed(side: list[int]) -> list[dict[str, Any]]:
            places = [at for at in shown if at in side] + [at for at in side if at not in shown]
            return [
                {
                    "text": self.statements[at].text,
                    "score": round(float(scores[at]), 4),
                    "confidence": _rounded(fit.confidence[at]) if fit else None,
                    "share": _rounded(fit.share[at]) if fit else None,
                    "shown": at in shown,
                }
                for at in places[:top]
            ]

        return {"positive": listed(sides[0]), "negative": listed(sides[1]), "warning": warning}


def _rounded(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 3)
