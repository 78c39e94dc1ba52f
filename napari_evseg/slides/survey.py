"""A slide's colour and texture in cells of 32 microns, and the ink and dirt among them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from napari_evseg.slides.slide import ResampledSlide, Slide
from src_models.support.progress import Fractions
from src_models.windows import Box, Floats, Pixels

# A slide's colour and texture, in cells of 32 microns.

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
        return CellMeasures(*(getattr(self, one.name)[box.slices] for one in fields(self)))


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
    """From the eigenvalues of each cell's structure tensor. A tenth is allowed for curved edges."""
    y, x = (ndimage.correlate1d(green, [-0.5, 0, 0.5], axis) for axis in (0, 1))
    yy, xx, xy = (np.asarray(Image.fromarray(one).reduce(CELL)) for one in (y * y, x * x, x * y))
    mean, spread = (yy + xx) / 2, np.hypot((yy - xx) / 2, xy)
    return np.asarray(np.sqrt((mean - spread).clip(0)) - 0.1 * np.sqrt(mean + spread))


def _members(values: np.ndarray) -> np.ndarray:
    """The 16 pixels of each cell, as (16, y, x)."""
    values = np.pad(values, [(0, -size % CELL) for size in values.shape], mode="edge")
    return np.stack([values[y::CELL, x::CELL] for y in range(CELL) for x in range(CELL)])


# Maps that say yes or no for each cell of 32 microns.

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


# What lies on the glass and is no tissue: pen, a coverslip's edge, bubbles and fiducial frames.

_VISIBLE, _STRONG = 0.06, 0.3  # Optical densities
_FLAT, _NEARLY_FLAT, _DETAILED = 0.8, 1.5, 2  # As `CellMeasures.detail`
_GREY = 0.3  # The colourfulness of real H&E is hardly ever under 0.35.
_RIM, _STROKE_CELLS, _DOT_CELLS, _LEAST_DOTS = 3, 24, 40, 12


class Densities(NamedTuple):
    """Each cell's optical densities above those of the glass."""

    red: Floats
    green: Floats
    blue: Floats

    @property
    def stain(self) -> Floats:
        """Both dyes absorb green most. Shadows and dust absorb all colours alike."""
        return self.green - (self.red + self.blue) / 2

    @property
    def deepest(self) -> Floats:
        return np.maximum(np.maximum(self.red, self.green), self.blue)

    @property
    def is_brown(self) -> Flags:
        return (self.blue > 1.35 * self.red) & (self.blue > _STRONG)


def inked(densities: Densities) -> Flags:
    """The cells whose optical densities no mixture of the two dyes has."""
    red, green, blue = densities
    is_green_or_blue = (red > 1.3 * green + 0.05) & (red > 0.2)
    is_deep_blue = (green > 1) & (red > 0.9 * green) & (blue < 0.33 * green)
    is_red = (green > 1.3) & (blue > 0.75 * green) & (red < 0.3 * green)
    is_black = (green > 0.9) & (densities.stain < 0.1 * green) & ~densities.is_brown
    return without_specks(is_green_or_blue | is_deep_blue | is_red | is_black)


def pen_on_glass(densities: Densities, detail: Floats) -> Flags:
    """Strokes of any colour, known by having none of the detail that tissue has.

    Colloid and bone have little either, but they lie within tissue and not on bare glass.
    """
    deepest = densities.deepest
    is_glass = near(deepest < _VISIBLE, _RIM)
    by_tissue = near(mostly((detail > _DETAILED) & (deepest > _VISIBLE), 2), _RIM + 2)
    _, green, blue = densities

    def strokes(is_even: Flags, least_glass: float) -> Flags:
        parts = parts_of(is_stroke := mostly(is_even, 1) & (deepest > _STRONG))
        is_pen = cells_by_part(parts, is_glass) > least_glass * cells_by_part(parts, by_tissue)
        return (is_pen & (cells_by_part(parts, is_stroke) >= _STROKE_CELLS))[parts]

    pen = strokes((detail < _NEARLY_FLAT) & ((blue > 0.68 * green) | (densities.stain < 0)), 0.3)
    if by_tissue.any():  # Where nothing has detail, the lack of it says nothing.
        pen |= strokes(detail < _FLAT, 1.5)
    return pen


def grey_on_glass(densities: Densities, stained: Flags) -> Flags:
    """Thin things that are much greyer than the slide's tissue, which is mostly `stained`."""
    deepest = densities.deepest
    colour = deepest - np.minimum(np.minimum(densities.red, densities.green), densities.blue)
    is_thick = ~near(~stained, 2)
    usual = colour[is_thick].sum() / max(deepest[is_thick].sum(), _VISIBLE)
    is_grey = ndimage.uniform_filter(colour - min(_GREY, 0.6 * usual) * deepest, 3) < 0
    is_grey &= deepest > _VISIBLE
    by_glass, parts = is_grey & near(mostly(deepest < _VISIBLE, 1), _RIM), parts_of(is_grey)
    # What is grey and lies mainly far from the glass is tissue under a thin ink.
    return by_glass | (2 * cells_by_part(parts, by_glass) > cells_by_part(parts, is_grey))[parts]


def printed_dots(tissue: Flags) -> Flags:
    """Many tiny pieces at even steps. A fiducial frame may take up the dyes, as tissue does."""
    parts = parts_of(tissue)
    sizes = cells_by_part(parts, tissue)
    is_dot = (sizes > 0) & (sizes <= _DOT_CELLS)
    if is_dot.sum() < _LEAST_DOTS:
        return np.zeros_like(tissue)
    places = np.nonzero(is_dot[parts])
    sums = [np.bincount(parts[places], axis, len(sizes))[is_dot] for axis in places]
    centres = np.transpose(sums / sizes[is_dot])
    steps = KDTree(centres).query(centres, [2, 3])[0]
    is_even = (np.abs(steps / np.median(steps) - 1) < 0.2).all(1)
    is_dot[is_dot] = is_even & (is_even.sum() >= max(_LEAST_DOTS, 0.6 * len(is_even)))
    return is_dot[parts]
