"""Maps that say yes or no for each cell of 32 microns."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Flags = NDArray[np.bool_]
SPECK_CELLS = 4


def near(flags: Flags, reach: int) -> Flags:
    return ndimage.maximum_filter(flags, 2 * reach + 1)


def mostly(flags: Flags, reach: int) -> Flags:
    """The cells around which more than half are flagged."""
    return ndimage.uniform_filter(flags.astype(np.float32), 2 * reach + 1) > 0.5


def parts_of(flags: Flags) -> NDArray[np.int32]:
    """Number the connected parts from 1. Cells that share a corner are connected."""
    return ndimage.label(flags, np.ones((3, 3)))[0]


def cells_by_part(parts: NDArray[np.int32], flags: Flags) -> NDArray[np.intp]:
    """How many cells of each part are flagged, by its number. It is 0 for what is no part."""
    return np.bincount(parts[flags & (parts > 0)], minlength=parts.max() + 1)


def without_specks(flags: Flags) -> Flags:
    parts = parts_of(flags)
    return (cells_by_part(parts, flags) >= min(SPECK_CELLS, flags.size))[parts]
