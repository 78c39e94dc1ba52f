"""How much a region that the model called tumor is to be doubted."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from src_models.evidence.readings import Fit, Reader

_USUAL_CONFIDENCE = 0.5


def doubt(probability: NDArray[np.floating], reader: Reader, fit: Fit) -> NDArray[np.float64]:
    """From 0 to 1 for each region: 1 less its probability, shifted by its best positive statement.

    The mimics have no say, since they did not help to find false regions on validation cases.
    """
    pattern = np.fmax.reduce(fit.confidence[..., : reader.positives], -1)
    support = special.logit(np.clip(probability, 1e-3, 1 - 1e-3))
    return np.asarray(special.expit(np.nan_to_num(_USUAL_CONFIDENCE - pattern) - support))
