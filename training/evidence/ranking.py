"""The two kinds of figure that evidence is measured by."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def auroc(scores: ArrayLike, is_true: ArrayLike) -> float | None:
    """The chance that a true case outscores a false one. Ties count half."""
    truth = np.asarray(is_true, bool)
    true, false = int(truth.sum()), int((~truth).sum())
    if not true or not false:
        return None
    return float((stats.rankdata(scores)[truth].sum() - true * (true + 1) / 2) / (true * false))


def percent(flags: ArrayLike = (), weights: ArrayLike | None = None) -> float | None:
    """The share of the flags that are set. None if there are no flags."""
    if not np.size(flags):
        return None
    own = np.ones(np.shape(flags)) if weights is None else np.asarray(weights, float)
    return 100 * float(own @ np.asarray(flags, float) / own.sum())
