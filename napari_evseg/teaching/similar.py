"""All tissue that looks like one spot."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_evseg.maps.cell_table import ABSENT, cell_table, unit_vectors
from napari_evseg.store.frames import Point
from napari_evseg.store.store import Store
from napari_evseg.teaching.steps import check_teachable
from src_models.errors import EvsegError
from src_models.windows import Box, Floats

SIMILAR_FROM = 0.5
"""The cosine from which tissue is shown, and counted, as similar."""
_ROWS_AT_ONCE = 2**14


@dataclass(frozen=True, eq=False)
class Similar:
    likeness: Floats
    """(y, x): the cosine of each cell of the feature map to the spot, and 0 where it is absent."""
    cell_pixels: float
    """A cell's side in pixels of the mask."""
    area_mm2: float
    percent: float


def find_similar(store: Store, point: Point) -> Similar:
    """Compare all tissue with the cell at a point in level-0 pixels, and the cells around it."""
    check_teachable(store)
    table = cell_table(store)
    cell = Box.cell(int(point.y // table.downsample[0]), int(point.x // table.downsample[1]))
    whole = Box(0, 0, *table.index.shape)
    if not (table.index[(cell & whole).slices] != ABSENT).any():
        raise EvsegError("There is no segmented tissue at that spot. Point at tissue.")
    rows = table.index[(cell.grown(1) & whole).slices]
    wanted = unit_vectors(table.features[rows[rows != ABSENT]]).sum(0)
    wanted /= np.linalg.norm(wanted) + 1e-6
    cosines = [
        unit_vectors(table.features[start : start + _ROWS_AT_ONCE]) @ wanted
        for start in range(0, len(table.features), _ROWS_AT_ONCE)
    ]
    is_present = table.index != ABSENT
    likeness = ndimage.gaussian_filter(np.concatenate(cosines)[table.index] * is_present, 0.7)
    likeness *= is_present / ndimage.gaussian_filter(is_present.astype(np.float32), 0.7).clip(0.01)
    count = int(np.count_nonzero(likeness > SIMILAR_FROM))
    area_mm2 = count * table.cell_pixels**2 * store.frame.pixel_area_mm2
    return Similar(likeness, table.cell_pixels, area_mm2, 100 * count / len(table.logits))
