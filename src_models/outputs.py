"""What is kept of each window. The layout is part of the result format."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from src_models.config import MASK_STRIDE

TUMOR_QUERIES = 3
TOP_QUERIES = TUMOR_QUERIES + 1
QUERY_MASK_STRIDE = 8

Outputs = NDArray[Any]


def output_type(window: int, text_width: int) -> np.dtype[np.void]:
    """One window's record. Probabilities in a byte run from 0 to 255."""
    side, query_side = window // MASK_STRIDE, window // QUERY_MASK_STRIDE
    return np.dtype(
        [
            ("probability", "u1", (side, side)),
            ("query", "<u2", (TOP_QUERIES,)),
            ("classes", "<f2", (TOP_QUERIES, 3)),
            ("masks", "u1", (TOP_QUERIES, query_side, query_side)),
            ("vectors", "<f2", (TOP_QUERIES, text_width)),
        ]
    )


def coarse_probability(outputs: Outputs) -> NDArray[np.float32]:
    return as_fractions(outputs["probability"])


def as_fractions(stored: NDArray[np.uint8]) -> NDArray[np.float32]:
    return np.divide(stored, 255, dtype=np.float32)
