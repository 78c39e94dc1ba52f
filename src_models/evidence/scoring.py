"""From query vectors (Eq. 15) to what users read. Importing this needs no torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from src_models.evidence.artifacts import artifact_named
from src_models.evidence.bank import Bank, Statement
from src_models.windows import Floats

STANDS_OUT = 0.1
"""Grounding puts an artifact's statement above this score if it is there, and below if not."""


@dataclass(frozen=True)
class Scorer:
    """Scores are linear in the vectors, so a mean of vectors gives the mean of their scores."""

    bank: Bank
    positive: Floats
    negative: Floats
    temperature: float

    @cached_property
    def statements(self) -> tuple[Statement, ...]:
        return self.bank.positive + self.bank.negative

    @cached_property
    def directions(self) -> Floats:
        # All statements of a bank share one direction, which says nothing about any of them.
        return np.concatenate([bank - bank.mean(0) for bank in (self.positive, self.negative)])

    @cached_property
    def artifacts(self) -> list[str | None]:
        return [artifact_named(statement.text) for statement in self.bank.negative]

    def scores(self, vectors: Floats) -> Floats:
        """(..., statements), positive first: each cosine less the mean cosine of its bank."""
        return np.asarray(vectors, np.float32) @ self.directions.T

    def margins(self, vectors: Floats) -> Floats:
        """h+ less h- (Eq. 16)."""
        positive, negative = (
            logsumexp(np.asarray(vectors, np.float32) @ bank.T / self.temperature, axis=-1)
            - np.log(len(bank))
            for bank in (self.positive, self.negative)
        )
        return np.asarray(self.temperature * (positive - negative), np.float32)

    def top_statements(self, scores: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The best positive and the best negative statement, as places in their own banks."""
        count = len(self.positive)
        return scores[..., :count].argmax(-1), scores[..., count:].argmax(-1)

    def warns(self, scores: Floats) -> NDArray[np.bool_]:
        """Whether the top negative statement names an artifact, and stands out."""
        negative = scores[..., len(self.positive) :]
        names_one = np.array([artifact is not None for artifact in self.artifacts])
        return np.asarray(names_one[negative.argmax(-1)] & (negative.max(-1) > STANDS_OUT))

    def explain(self, scores: Floats, top: int | None = None) -> dict[str, Any]:
        """One row of scores as statements, best first, with the artifact to warn of."""

        def listed(places: NDArray[np.intp]) -> list[dict[str, Any]]:
            return [
                {"text": self.statements[place].text, "score": round(float(scores[place]), 4)}
                for place in places[:top].tolist()
            ]

        count = len(self.positive)
        order = np.argsort(-scores, kind="stable")
        artifact = self.artifacts[self.top_statements(scores)[1]]
        return {
            "positive": listed(order[order < count]),
            "negative": listed(order[order >= count]),
            "warning": artifact if self.warns(scores) else None,
        }
