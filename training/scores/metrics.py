"""Scores in percent from confusion matrices (..., truth, prediction), and their intervals."""

import numpy as np
from numpy.typing import NDArray

from src_models.config import TUMOR
from src_models.windows import Pixels

Counts = NDArray[np.int64]
RESAMPLES, LEAST_CASES = 2000, 5


def confusion(labels: Pixels, predicted: NDArray[np.bool_]) -> Counts:
    """Count pixels by label and prediction. Only those labelled background or tumor count."""
    valid = labels <= TUMOR
    return np.bincount(2 * labels[valid] + predicted[valid], minlength=4).reshape(2, 2)


def scores(counts: Counts) -> dict[str, NDArray[np.float64]]:
    """mIoU, tumor IoU and both kinds of Dice.

    A class that is neither present nor predicted has no IoU, and is left out of the mean.
    """
    hits = np.diagonal(counts, axis1=-2, axis2=-1)
    unions = counts.sum(-1) + counts.sum(-2) - hits
    with np.errstate(invalid="ignore"):
        iou = hits / unions
        mean = np.nansum(iou, axis=-1) / (unions > 0).sum(-1)  # Eq. 26
    tumor = iou[..., TUMOR]
    return {
        "miou": 100 * mean,
        "tumor_iou": 100 * tumor,
        "dice": 200 * tumor / (1 + tumor),
        "paper_dice": 200 * mean / (1 + mean),  # Eq. 27
    }


def intervals(counts_by_case: Counts) -> dict[str, list[float] | None]:
    """95% percentile intervals, from resampling whole cases. A few cases give none."""
    cases = len(counts_by_case)
    if cases < LEAST_CASES:
        return dict.fromkeys(scores(np.ones((2, 2), np.int64)))
    rng = np.random.default_rng(0)
    draws = [counts_by_case[rng.integers(cases, size=cases)].sum(0) for _ in range(RESAMPLES)]
    return {
        name: None if np.isnan(values).all() else np.nanpercentile(values, [2.5, 97.5]).tolist()
        for name, values in scores(np.stack(draws)).items()
    }
