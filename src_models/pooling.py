"""A region's evidence, pooled from the queries that drew it. Shared by slides and patches."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from src_models.config import TUMOR
from src_models.outputs import Outputs, as_fractions
from src_models.scoring import Scorer
from src_models.windows import Box, Floats, WindowGrid, upsample

LEAST_AREA_MM2 = 0.002
"""Smaller regions are specks: they are listed, but not counted in the figures."""
WEIGHT, MARGIN, SCORES = 0, 1, slice(2, None)


def pool_evidence(
    grid: WindowGrid,
    box: Box,
    parts: NDArray[np.integer],
    outputs: Iterable[tuple[tuple[int, int], Outputs]],
    scorer: Scorer,
) -> Floats:
    """Weighted sums for each of the `parts` (numbered from 1) of `box`, which add up across boxes.

    A query weighs as much as it drew of the part: its tumor probability times its mask there.
    """
    sums = np.zeros((parts.max(), 2 + len(scorer.statements)), np.float32)
    for cell, output in outputs:
        extent = grid.extent(Box.cell(*cell))
        shared = extent & box
        inside = parts[shared.within(box)]
        is_tumor = inside > 0
        if not is_tumor.any():
            continue
        present, places = np.unique(inside[is_tumor], return_inverse=True)
        masks = upsample(as_fractions(output["masks"]), grid.window)
        drawn = [np.bincount(places, mask[shared.within(extent)][is_tumor]) for mask in masks]
        vectors = output["vectors"]
        values = np.c_[np.ones(len(vectors)), scorer.margins(vectors), scorer.scores(vectors)]
        sums[present - 1] += (np.transpose(drawn) * output["classes"][:, TUMOR]) @ values
    return sums


def means(sums: Floats) -> tuple[Floats, Floats]:
    """Margins and statement scores. They are NaN for a part that no stored query drew."""
    with np.errstate(invalid="ignore"):
        return sums[:, MARGIN] / sums[:, WEIGHT], sums[:, SCORES] / sums[:, WEIGHT, None]
