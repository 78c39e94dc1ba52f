"""What is kept of each window. The layout is part of the result format."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from src_models.config import CLASS_NAMES, MASK_STRIDE

TUMOR_QUERIES = 3
TOP_QUERIES = TUMOR_QUERIES + 1
QUERY_MASK_STRIDE = 8
FEATURE_WIDTH = 64
FEATURE_CELL_MICRONS = 20
FEATURE_SCALE = 24
"""A stored feature is the feature times this, as a signed byte."""
ZOOM_TOLERANCE = 0.8
"""A `zoom` further from 0 than this suggests that the slide's resolution is wrong."""

Outputs = NDArray[Any]
"""An array with one record of `output_type` for each window."""


def output_type(
    window: int,
    text_width: int,
    feature_side: int = 0,
    familiarity: bool = False,
    *,
    side: int | None = None,
    tissues: int = 0,
) -> np.dtype[np.void]:
    """The NumPy type of one window's record. Probabilities in a byte run from 0 to 255.

    `probability` is that of tumor, on a grid of `side`, which by default is that of our masks.
    `tissues` are those of the other classes. There are queries only with a `text_width`.
    `unfamiliarity` is above 1 for tissue that is unlike the training data. `zoom` is the base 2
    logarithm of how much too large the nuclei look. Both are NaN where there is too little tissue.
    """
    side, query_side = side or window // MASK_STRIDE, window // QUERY_MASK_STRIDE
    fields: list[Any] = [("probability", "u1", (side, side))]
    if tissues:
        fields.append(("tissues", "u1", (tissues, side, side)))
    if text_width:
        fields += [
            ("query", "<u2", (TOP_QUERIES,)),
            ("classes", "<f2", (TOP_QUERIES, len(CLASS_NAMES))),
            ("masks", "u1", (TOP_QUERIES, query_side, query_side)),
            ("vectors", "<f2", (TOP_QUERIES, text_width)),
        ]
    if feature_side:
        fields.append(("features", "i1", (feature_side, feature_side, FEATURE_WIDTH)))
    if familiarity:
        fields += [("unfamiliarity", "<f2"), ("zoom", "<f2")]
    return np.dtype(fields)


def coarse_probability(outputs: Outputs) -> NDArray[np.float32]:
    """Each window's tumor probability from 0 to 1, on the grid of the masks."""
    return as_fractions(outputs["probability"])


def as_fractions(stored: NDArray[np.uint8]) -> NDArray[np.float32]:
    return np.divide(stored, 255, dtype=np.float32)


def as_bytes(fractions: NDArray[np.float32]) -> NDArray[np.uint8]:
    return np.rint(fractions * 255).astype(np.uint8)
