"""Drawing the fields whose cells are counted.

Fields are sorted into tumor, its surroundings and the rest. Each group is cut into runs of
neighbours, and one field of each run is drawn, which then stands for the run. Those weights are
stored, so they stay true whatever becomes of the mask.
"""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.result import pyramids
from napari_evseg.result.nuclei import FIELD_MICRONS, NOT_DRAWN, Weights
from napari_evseg.result.result import Result
from napari_evseg.result.tissue import Flags
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE
from src_models.windows import Pixels

FIELDS = 1200
"""The usual size of a sample: about 20 mm2."""
_SQUARES = round(FIELD_MICRONS / CELL_MICRONS)
_NEAR_FIELDS, _STRIP_FIELDS = 4, 4


def tissue_squares(result: Result) -> NDArray[np.intp]:
    """Count each field's squares of 32 microns, of 16, that are segmented tissue."""
    tissue = result.tissue.cells
    rows, columns = pyramids.cells_under(result.nuclei.grid.scaled(_SQUARES), 1, 1, tissue.shape)
    segmented = ndimage.maximum_filter(_coarse(result, pyramids.COVERAGE) == pyramids.SEGMENTED, 3)
    return _by_field((tissue[rows][:, columns] == TISSUE) & segmented)


def tumor_fields(result: Result) -> Flags:
    return _by_field(_coarse(result, pyramids.TUMOR)) > 0


def draw(among: Flags, tumor: Flags, size: int, seed: int) -> Weights:
    """Draw `size` of the flagged fields, or all if there are no more, and return their weights."""
    rng, weights = np.random.default_rng(seed), np.zeros(among.shape, np.int32)
    near = ndimage.maximum_filter(tumor, 2 * _NEAR_FIELDS + 1)
    groups = [among & group for group in (tumor, near & ~tumor, ~near)]
    groups = sorted(filter(np.any, groups), key=np.count_nonzero)
    # Shares by the root of the size favour a small tumor, and still serve the whole slide.
    roots = [math.sqrt(group.sum()) for group in groups]
    for at, group in enumerate(groups):
        rows, columns = group.nonzero()
        drawn = min(len(rows), max(1, round(size * roots[at] / sum(roots[at:]))))
        size -= drawn
        order = np.lexsort((rows, columns, rows // _STRIP_FIELDS))
        bounds = np.arange(drawn + 1) * len(rows) // drawn
        chosen = order[rng.integers(bounds[:-1], bounds[1:])]
        weights[group] = NOT_DRAWN
        weights[rows[chosen], columns[chosen]] = np.diff(bounds)
    return weights


def _coarse(result: Result, pyramid: str) -> Pixels:
    """Read a pyramid at the centre of each square."""
    level = int(np.clip(math.log2(CELL_MICRONS / result.mpp), 0, len(result.shapes) - 1))
    squares, mpp = result.nuclei.grid.scaled(_SQUARES), result.mpp * 2**level
    places = pyramids.cells_under(squares, CELL_MICRONS, mpp, result.shapes[level])
    return pyramids.pick(partial(result.read, pyramid, level=level), *places)


def _by_field(squares: NDArray[np.uint8 | np.bool_]) -> NDArray[np.intp]:
    return squares.reshape(-1, _SQUARES, squares.shape[1] // _SQUARES, _SQUARES).sum((1, 3))
