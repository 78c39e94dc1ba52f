"""Scoring found nuclei against people's dots."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from src_models.windows import Floats

RADIUS = 6.0
"""A nucleus matches one dot within so many pixels (3 microns)."""


class Scores(NamedTuple):
    nuclei_f1: float
    mean_class_f1: float
    class_f1: list[float]
    share_error_points: float
    """The mean over fields of the absolute error in the percentage of epithelial cells."""
    pooled_share_error_points: float
    """The error in that percentage over all fields together."""


def score(found: Sequence[Floats], true: Sequence[Floats]) -> Scores:
    """Score each field's rows of x, y and kind. Matches are pooled over the fields."""
    by_kind = [
        _f1(*([dots[dots[:, 2] == kind] for dots in side] for side in (found, true)))
        for kind in range(3)
    ]
    shares = [[(x[:, 2] == 1).sum() / max(len(x), 1) for x in side] for side in (found, true)]
    error = 100 * np.abs(np.diff(shares, axis=0)).mean()
    ours, theirs = (100 * float((np.vstack(side)[:, 2] == 1).mean()) for side in (found, true))
    return Scores(_f1(found, true), float(np.mean(by_kind)), by_kind, float(error), ours - theirs)


def _f1(found: Sequence[Floats], true: Sequence[Floats]) -> float:
    matches = 0
    for ours, theirs in zip(found, true, strict=True):
        is_near = cdist(ours[:, :2], theirs[:, :2]) <= RADIUS
        matches += int(is_near[linear_sum_assignment(is_near, maximize=True)].sum())
    return 2 * matches / max(1, sum(map(len, [*found, *true])))
