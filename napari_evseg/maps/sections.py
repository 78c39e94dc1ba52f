"""Which pixels are tissue: the tissue map's cells, with a smooth outline."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.maps.spreading import spread, strips
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE, UNSEEN
from napari_evseg.store.store import Store
from src_models.windows import Box

Flags = NDArray[np.bool_]
_SIGMA, _REACH = 0.9, 3  # In cells. Any more smoothing would cut the corner off a square.
_THIN = 0.3  # So far from the edge's level, a strand one cell wide keeps its width.


def tissue_in(store: Store, box: Box, level: int = 0) -> Flags:
    """The pixels of a box of one level that lie on the tissue that was found on the slide."""
    return _outlined(store, box, level, TISSUE)


def open_to_tumor(store: Store, box: Box, level: int = 0) -> Flags:
    """The pixels that a model or a lesson may call tumor."""
    if not store.provenance.keeps_to_tissue:
        return np.ones(box.shape, bool)
    return _outlined(store, box, level, TISSUE, UNSEEN)


def _outlined(store: Store, box: Box, level: int, *kinds: int) -> Flags:
    """Each cell's centre stays on its own side of the outline."""
    cell_pixels = CELL_MICRONS / store.frame.at_level(level).mpp
    around = box.divided(cell_pixels, cell_pixels).grown(_REACH + 2) & Box(0, 0, *store.cells.shape)
    is_inside = np.isin(store.cells[around.slices], kinds)
    if is_inside.all() or not is_inside.any():
        return np.full(box.shape, is_inside.any())
    heights = ndimage.gaussian_filter(is_inside - np.float32(0.5), _SIGMA, radius=_REACH)
    is_lost = (heights > 0) != is_inside
    heights[is_lost] = np.where(is_inside[is_lost], _THIN, -_THIN)
    flags = np.empty(box.shape, bool)
    for strip in strips(box):
        values = spread(
            lambda cells: heights[cells.within(around)], store.cells.shape, cell_pixels, strip
        )
        np.greater(values, 0, out=flags[strip.within(box)])
    return flags
