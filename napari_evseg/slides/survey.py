"""A slide's colour and texture in cells of 32 microns, from which its tissue is found."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from napari_evseg.slides.slide import ResampledSlide, Slide
from src_models.support.progress import Fractions
from src_models.windows import Box, Pixels

OVERVIEW_MPP = 8.0
CELL = 4
CELL_MICRONS = OVERVIEW_MPP * CELL
_CELLS_A_READ, _READERS = 64, 2
_GRAIN_RANK = 6  # Of a cell's 16 pixels: low enough to miss a single edge
_SHADE_RANK = 5


@dataclass(frozen=True)
class CellMeasures:
    """What was measured in each cell, as maps (y, x)."""

    colour: Pixels  # (y, x, 3)
    texture: Pixels
    """The range of green."""
    shade: Pixels
    """The green of its darker part. It is that of glass if under a third is covered."""
    grain: Pixels
    """Fine detail in whichever colour gets through, in percent of the brightness."""
    detail: NDArray[np.float32]
    """The slope of green along the direction in which it is least. A mere edge has none."""
    unreadable: NDArray[np.bool_]

    def within(self, box: Box) -> "CellMeasures":
        return CellMeasures(*(getattr(self, field.name)[box.slices] for field in fields(self)))


def survey(slide: Slide) -> Fractions[CellMeasures]:
    """Measure every cell of a slide on a coarse level. What was not scanned is white."""
    overview = ResampledSlide(slide, OVERVIEW_MPP)
    image = Box(0, 0, overview.height, overview.width)
    shape = image.coarsened(CELL).shape
    texture, grain = np.zeros((2, *shape), np.uint8)
    colour, shade = np.full((*shape, 3), 255, np.uint8), np.full(shape, 255, np.uint8)
    detail, is_lost = np.zeros(shape, np.float32), np.zeros(shape, bool)
    cells = CellMeasures(colour, texture, shade, grain, detail, is_lost)
    side = CELL * _CELLS_A_READ
    scanned = overview.from_level0(slide.reader.bounds).coarsened(side).cells()
    reads = [cell for cell in scanned if not overview.is_blank(Box.cell(*cell).scaled(side))]

    def look_at(cell: tuple[int, int]) -> None:
        box = Box.cell(*cell).scaled(side) & image
        target = box.coarsened(CELL).slices
        pixels, unreadable = overview.read(box)
        cells.colour[target] = np.asarray(Image.fromarray(pixels).reduce(CELL))
        if pixels.min() == 255 and not unreadable.any():
            return
        greens = np.sort(_members(pixels[..., 1]), axis=0)
        cells.texture[target], cells.shade[target] = greens[-1] - greens[0], greens[_SHADE_RANK]
        cells.unreadable[target] = _members(unreadable).any(0)
        brightest = np.maximum.reduce([pixels[..., c] for c in range(3)]).astype(np.float32)
        grains = 100 * np.abs(ndimage.laplace(brightest)) / (brightest + 50)
        cells.grain[target] = np.sort(_members(grains), axis=0)[_GRAIN_RANK].clip(0, 255)
        cells.detail[target] = _detail(pixels[..., 1].astype(np.float32))

    pool = ThreadPoolExecutor(_READERS)
    try:
        for done, _ in enumerate(pool.map(look_at, reads), 1):
            yield done / len(reads)
    finally:
        pool.shutdown(cancel_futures=True)
    return cells


def _detail(green: NDArray[np.float32]) -> NDArray[np.float32]:
    """Compute `CellMeasures.detail` from the eigenvalues of each cell's structure tensor."""
    y, x = (ndimage.correlate1d(green, [-0.5, 0, 0.5], axis) for axis in (0, 1))
    yy, xx, xy = (np.asarray(Image.fromarray(term).reduce(CELL)) for term in (y * y, x * x, x * y))
    mean, spread = (yy + xx) / 2, np.hypot((yy - xx) / 2, xy)
    # A tenth of the steepest slope is allowed for curved edges.
    return np.asarray(np.sqrt((mean - spread).clip(0)) - 0.1 * np.sqrt(mean + spread))


def _members(values: np.ndarray) -> np.ndarray:
    """Return the 16 pixels of each cell, as (16, y, x)."""
    values = np.pad(values, [(0, -size % CELL) for size in values.shape], mode="edge")
    return np.stack([values[y::CELL, x::CELL] for y in range(CELL) for x in range(CELL)])
