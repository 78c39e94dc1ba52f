"""The separate pieces of tissue on a slide. A crack of 64 microns parts no piece."""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.shapes.outlines import outline
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE
from napari_evseg.store.store import Store
from src_models.windows import Box

SMALLEST_PIECE_MM2 = 0.05


def piece_cells(store: Store) -> NDArray[np.bool_]:
    """The tissue map's cells, grown by one so that they hold all their tumor, and with no holes."""
    grown = ndimage.maximum_filter(store.cells == TISSUE, 3)
    glass = ndimage.label(np.pad(~grown, 1, constant_values=True))[0]
    return np.asarray(glass[1:-1, 1:-1] != glass[0, 0])


def piece_outlines(store: Store) -> NDArray[np.object_]:
    """A polygon in microns for each piece, however small."""
    cells = piece_cells(store)
    return shapely.get_parts(outline(cells, Box(0, 0, *cells.shape), (CELL_MICRONS, CELL_MICRONS)))
