"""A lesson's scores on one slide, smoothed over the cells and spread over the pixels."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from napari_evseg.maps.cell_table import ABSENT, CellTable, cell_table
from napari_evseg.maps.examples import slide_key
from napari_evseg.maps.kernel import SHIFT, Fit
from napari_evseg.maps.spreading import spread
from napari_evseg.store.lesson import Lesson
from napari_evseg.store.store import Store
from src_models.windows import Box, Floats

_SHIFT_SIGMA, _CLASS_SIGMA, _REACH = 1, 1.5, 3  # in cells
_TILE = 32
"""Cells are scored in fixed tiles, since rounding depends on which are scored together."""


class TaughtMap:
    """Each tile of cells is scored when it is first needed.

    With a `step` above 1, only every so many cells are, which gives a quick, coarse picture.
    """

    def __init__(self, table: CellTable, fit: Fit, step: int = 1) -> None:
        self.table, self.fit, self._step = table, fit, step
        self._first = first = min(step // 2, min(table.index.shape) - 1)
        self._index = table.index[first::step, first::step]
        self._tiles: dict[tuple[int, int], Floats] = {}

    def shift(self, box: Box, pixel_size: int = 1) -> Floats:
        """What to add to the model's logit, in a box of pixels `pixel_size` times the mask's."""
        return self._spread(self.shift_of_cells, box, pixel_size)

    def class_scores(self, box: Box, pixel_size: int) -> Floats:
        """(1 + classes, y, x): the likeness to the nearest example, and each class's score."""
        return self._spread(self._classes_of_cells, box, pixel_size)

    def shift_of_cells(self, cells: Box) -> Floats:
        """Glass, ink and what was not segmented are never shifted."""
        smooth = self._smoothed(cells, slice(SHIFT, SHIFT + 1), _SHIFT_SIGMA)[0]
        return smooth * (self._index[cells.slices] != ABSENT)

    def _classes_of_cells(self, cells: Box) -> Floats:
        return self._smoothed(cells, slice(SHIFT + 1, self.fit.width), _CLASS_SIGMA)

    def _spread(self, read: Callable[[Box], Floats], box: Box, pixel_size: int) -> Floats:
        cell_pixels = self.table.cell_pixels * self._step / pixel_size
        return spread(read, self._index.shape, cell_pixels, box)

    def _smoothed(self, cells: Box, columns: slice, sigma: float) -> Floats:
        """The weighted mean of the scores of the cells around that are present."""
        around = cells.grown(_REACH) & Box(0, 0, *self._index.shape)
        planes = np.zeros((1 + columns.stop - columns.start, *around.shape), np.float32)
        planes[0] = self._index[around.slices] != ABSENT
        for part in around.cut(_TILE, _TILE):
            if planes[0][part.within(around)].any():
                cell = part.top // _TILE, part.left // _TILE
                inside = part.within(Box.cell(*cell).scaled(_TILE))
                planes[(slice(1, None), *part.within(around))] = self._tile(cell)[columns, *inside]
        planes = ndimage.gaussian_filter(
            planes, sigma / self._step, mode="constant", radius=_REACH, axes=(1, 2)
        )[(slice(None), *cells.within(around))]
        return planes[1:] / planes[0].clip(1e-6)

    def _tile(self, cell: tuple[int, int]) -> Floats:
        if cell not in self._tiles:
            rows = self._index[Box.cell(*cell).scaled(_TILE).slices]
            scores, is_present = np.zeros((self.fit.width, *rows.shape), np.float32), rows != ABSENT
            places = self._first + self._step * (np.argwhere(is_present) + np.multiply(cell, _TILE))
            scores[:, is_present] = self.fit.scores(self.table.features[rows[is_present]], places).T
            self._tiles[cell] = scores
        return self._tiles[cell]


def taught_map(store: Store, lesson: Lesson) -> TaughtMap:
    table = cell_table(store)
    key = table, lesson.fingerprint
    return store.memo.get("taught", key, lambda: TaughtMap(table, Fit(lesson, slide_key(store))))
