"""Unfamiliar tissue as stripes, which no stain has and which leave the cells in view."""

import numpy as np
from numpy.typing import NDArray

from napari_evseg.maps.tissue_map import sample_cells
from src_models.windows import Box

HATCH_RGB = (255, 225, 0)
_PERIOD, _WIDTH = 32, 2


def hatched(unfamiliar: NDArray[np.bool_], box: Box, mpp: float) -> NDArray[np.bool_]:
    """The stripes in a box of pixels of `mpp` microns. `unfamiliar` has the tissue map's cells."""
    rows, columns = (np.arange(span.start, span.stop) % _PERIOD for span in box.slices)
    stripes = (rows[:, None].astype(np.uint8) + columns.astype(np.uint8)) % _PERIOD < _WIDTH
    return stripes & sample_cells(unfamiliar.view(np.uint8), box, mpp).view(bool)
