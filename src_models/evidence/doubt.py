"""How much a region that the model called tumor is to be doubted."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from src_models.evidence.readings import Fit, Reader

# They were chosen on validation cases and on fields of other labs.
MIMIC_WEIGHT, PATTERN_WEIGHT = 2.0, 3.0
_USUAL_PATTERN = 0.5


def doubt(probability: NDArray[np.floating], reader: Reader, fit: Fit) -> NDArray[np.float64]:
    """From 0 to 1 for each region. A mimic raises it, and a pattern of tumor lowers it.

    Without evidence, it is 1 less the region's probability.
    """
    mimic, pattern = strongest(reader, fit)
    evidence = np.nan_to_num(MIMIC_WEIGHT * mimic - PATTERN_WEIGHT * (pattern - _USUAL_PATTERN))
    return np.asarray(special.expit(evidence - special.logit(np.clip(probability, 1e-3, 1 - 1e-3))))


def strongest(reader: Reader, fit: Fit) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """The highest confidence of any mimic, and that of any positive statement."""
    mimics, patterns = fit.confidence[..., reader.is_mimic], fit.confidence[..., : reader.positives]
    return np.fmax.reduce(mimics, -1, initial=0), np.fmax.reduce(patterns, -1)
