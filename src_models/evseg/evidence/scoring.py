"""Scoring query vectors (Eq. 15) against the statements, and pooling them over a region.

Slides and patches share this. Importing it needs no torch.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logsumexp

from src_models.config import TUMOR
from src_models.evseg.evidence.bank import Bank, Statement
from src_models.evseg.evidence.readings import Fit, Reader
from src_models.outputs import Outputs, as_fractions
from src_models.windows import Box, Floats, WindowGrid, interpolation

STANDS_OUT = 0.1
"""Training pushes an artifact's statement above this score only where the artifact is there."""
UNCALIBRATED_SHOWN = 3
"""A model without readings shows its best statements of each side, as many as this."""
LEAST_AREA_MM2 = 0.002
"""Smaller regions are specks: they are listed, but not counted in the figures."""
WEIGHT, MARGIN, SCORES = 0, 1, slice(2, None)
"""The columns of the sums that `pool_evidence` returns."""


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
        """What judges the statements within predicted tumor, or None if the bank has no probes."""
        return Reader(self.bank) if self.bank.readings else None

    @cached_property
    def open_reader(self) -> Reader | None:
        """The same for open tissue, which is all tissue, whatever the mask says of it."""
        return Reader(self.bank, is_tumor=False) if self.bank.readings else None

    @cached_property
    def directions(self) -> Floats:
        """Each statement's embedding, less the mean embedding of its side of the bank."""
        # All statements of a bank share one direction, which says nothing about any of them.
        return np.concatenate([bank - bank.mean(0) for bank in (self.positive, self.negative)])

    @cached_property
    def artifacts(self) -> list[str | None]:
        """The artifact that each negative statement names, if any."""
        return [statement.artifact for statement in self.bank.negative]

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
        is_artifact = np.array([artifact is not None for artifact in self.artifacts])
        return np.asarray(is_artifact[negative.argmax(-1)] & (negative.max(-1) > STANDS_OUT))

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
        if fit and (reader := self.reader if is_tumor else self.open_reader):
            shown = reader.shown(fit, is_tumor=is_tumor)
            warning = next(filter(None, (reader.artifacts[at] for at in shown)), None)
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


def pool_evidence(
    grid: WindowGrid,
    box: Box,
    parts: NDArray[np.integer],
    outputs: Iterable[tuple[tuple[int, int], Outputs]],
    scorer: Scorer,
) -> Floats:
    """Sum the evidence of the windows' `outputs` over each part of `box`.

    `parts` numbers the pixels of `box` from 1, and the result has a row for each number. A query
    weighs as much as it drew of the part: its tumor probability times its mask there. The rows of a
    region that spans several boxes can be added, and `means` turns them into scores.
    """
    places, weights = [], []
    vectors: list[Floats] = []
    for cell, output in outputs:
        extent = grid.extent(Box.cell(*cell))
        shared = extent & box
        inside = parts[shared.within(box)]
        if not inside.any():
            continue
        part, y, start, stop = _runs(inside)
        top, left = shared.top - extent.top, shared.left - extent.left
        # Upsampling is linear, so a run's sum needs no mask at the window's size.
        matrix = interpolation(output["masks"].shape[-1], grid.window)
        before = np.vstack([0 * matrix[:1], matrix.cumsum(0)])
        rows = matrix[y + top] @ as_fractions(output["masks"])
        drawn = np.einsum("qrx,rx->rq", rows, before[stop + left] - before[start + left])
        present, which = np.unique(part, return_inverse=True)
        totals = np.zeros((len(present), drawn.shape[1]), np.float32)
        np.add.at(totals, which, drawn)
        queries = len(vectors) + np.arange(drawn.shape[1])
        places.append(np.broadcast_arrays(present[:, None] - 1, queries))
        weights.append((totals * output["classes"][:, TUMOR]).ravel())
        vectors.extend(output["vectors"])
    if not vectors:
        return np.zeros((parts.max(), 2 + len(scorer.statements)), np.float32)
    stacked = np.array(vectors, np.float32)
    values = np.c_[np.ones(len(stacked)), scorer.margins(stacked), scorer.scores(stacked)]
    indices = np.hstack([np.reshape(place, (2, -1)) for place in places])
    drew = sparse.csr_array((np.concatenate(weights), tuple(indices)), (parts.max(), len(stacked)))
    return np.asarray(drew @ values, np.float32)


def _runs(parts: NDArray[np.integer]) -> tuple[NDArray[np.integer], ...]:
    """Each horizontal run's part, row, start and stop."""
    framed = np.zeros((len(parts), parts.shape[1] + 2), parts.dtype)
    framed[:, 1:-1] = parts
    flat = framed.ravel()
    edges = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    starts = np.flatnonzero(flat[edges])
    y, x = np.divmod(edges[starts], framed.shape[1])
    return flat[edges[starts]], y, x - 1, x - 1 + edges[starts + 1] - edges[starts]


def means(sums: Floats) -> tuple[Floats, Floats]:
    """Each part's margin and statement scores, from the sums of `pool_evidence`.

    They are NaN for a part that no stored query drew.
    """
    with np.errstate(invalid="ignore"):
        return sums[:, MARGIN] / sums[:, WEIGHT], sums[:, SCORES] / sums[:, WEIGHT, None]
