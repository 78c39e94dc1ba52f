"""The stored tissue map, on the grid of a result's levels."""

import numpy as np

from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE
from napari_evseg.store import ngff
from napari_evseg.store.classes import IGNORE
from napari_evseg.store.store import Store
from src_models.windows import Box, Pixels

_MEASURING_SIDE = 4096


def kinds_in(store: Store, box: Box, level: int = 0) -> Pixels:
    """Whether each pixel of a box of one level is GLASS, TISSUE or INK."""
    return sample_cells(store.cells, box, store.frame.at_level(level).mpp)


def sample_cells(cells: Pixels, box: Box, mpp: float) -> Pixels:
    """Enlarge a map of the tissue map's cells to a box of pixels of `mpp` microns."""
    step = mpp / CELL_MICRONS
    rows, columns = (
        np.minimum(((np.arange(span.start, span.stop) + 0.5) * step).astype(int), limit - 1)
        for span, limit in zip(box.slices, cells.shape, strict=True)
    )
    return cells[rows][:, columns]


def tissue_area_mm2(store: Store) -> float:
    """The area of the tissue that has been segmented, less the areas marked to ignore."""
    level = next(n for n, shape in enumerate(store.shapes) if max(shape) <= _MEASURING_SIDE)
    box, frame = Box(0, 0, *store.shapes[level]), store.frame.at_level(level)
    counted = kinds_in(store, box, level) == TISSUE
    counted &= store.read(store.pyramids[ngff.COVERAGE][level]) == ngff.SEGMENTED
    # The lumen of a gland is glass to the tissue map, and tumor to the mask.
    counted |= store.read(store.pyramids[ngff.TUMOR][level]) > 0
    corrections = store.log.read()
    if corrections.has_ignored:
        counted &= corrections.draw(box, frame.downsample) != IGNORE
    return float(counted.sum() * frame.pixel_area_mm2)
