"""A region's evidence, pooled from the queries that drew it. Shared by slides and patches."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from src_models.config import TUMOR
from src_models.evidence.scoring import Scorer
from src_models.outputs import Outputs, as_fractions
from src_models.windows import Box, Floats, WindowGrid, interpolation

LEAST_AREA_MM2 = 0.002
"""Smaller regions are specks: they are listed, but not counted in the figures."""
WEIGHT, MARGIN, SCORES = 0, 1, slice(2, None)
"""The columns of the sums that `pool_evidence` returns."""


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
