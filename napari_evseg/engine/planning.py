"""Which windows to run, and in what order."""

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.result.records.windows import BLOCK
from napari_evseg.slides.survey import CELL_MICRONS
from src_models.windows import Box, Pixels, WindowGrid

WindowFlags = NDArray[np.bool_]
"""A yes or no for each window, by row and column."""


def tissue_by_window(cells: Pixels, grid: WindowGrid, mpp: float) -> Pixels:
    """Return each window's mean density, rounded up: 0 only if it touches no tissue."""
    sums = np.pad(cells.cumsum(0, dtype=np.int64).cumsum(1), ((1, 0), (1, 0)))
    edges = []
    for count, limit in zip(grid.windows.shape, cells.shape, strict=True):
        starts = np.arange(count) * grid.stride * mpp / CELL_MICRONS
        stops = np.ceil(starts + grid.window * mpp / CELL_MICRONS)
        edges.append(
            (np.minimum(starts, limit - 1).astype(int), np.minimum(stops, limit).astype(int))
        )
    (top, bottom), (left, right) = edges
    strips = sums[bottom] - sums[top]
    totals = strips[:, right] - strips[:, left]
    return np.asarray(np.ceil(totals / np.outer(bottom - top, right - left)), np.uint8)


def windows_in(
    region: shapely.Geometry | None, grid: WindowGrid, downsample: tuple[float, float]
) -> WindowFlags:
    """Flag the windows that touch a region given as x and y in level-0 pixels."""
    if region is None:
        return np.ones(grid.windows.shape, bool)
    top, left = np.indices(grid.windows.shape) * grid.stride
    bottom = np.minimum(top + grid.window, grid.height)
    right = np.minimum(left + grid.window, grid.width)
    y, x = downsample
    region = shapely.make_valid(region)
    shapely.prepare(region)
    return np.asarray(
        shapely.intersects(region, shapely.box(left * x, top * y, right * x, bottom * y))
    )


class BlockQueue:
    """The blocks that are still to be run, in the order in which to run them.

    Blocks in view come first. Work spreads from the densest tissue, which is the likeliest tumor.
    """

    def __init__(self, grid: WindowGrid, to_run: WindowFlags, tissue: Pixels) -> None:
        self._grid = grid
        self._blocks = np.unique(np.argwhere(to_run) // BLOCK, axis=0)
        density = tissue * to_run
        self._density = np.array([density[self._box(b).slices].sum() for b in self._blocks], float)
        self._waiting = np.ones(len(self._blocks), bool)
        self._view: Box | None = None
        self._centre: NDArray[np.intp] | None = None

    def __bool__(self) -> bool:
        return bool(self._waiting.any())

    def pop(self, view: Box | None) -> Box:
        """Take the next block, and return its windows. `view` is in pixels of the mask."""
        candidates = self._waiting
        if view is not None:
            seen = self._grid.touching(view).coarsened(BLOCK)
            inside = (self._blocks >= (seen.top, seen.left)) & (
                self._blocks < (seen.bottom, seen.right)
            )
            if (visible := self._waiting & inside.all(1)).any():
                candidates = visible
        if self._centre is None or view != self._view:
            self._view = view
            self._centre = self._blocks[np.where(candidates, self._density, -1).argmax()]
        distances = ((self._blocks - self._centre) ** 2).sum(1)
        nearest = np.where(candidates, distances, np.inf).argmin()
        self._waiting[nearest] = False
        if view is None:  # With no one watching, neighbours follow each other and share tiles.
            self._centre = self._blocks[nearest]
        return self._box(self._blocks[nearest])

    def _box(self, block: NDArray[np.intp]) -> Box:
        return Box.cell(*block.tolist()).scaled(BLOCK) & self._grid.windows
