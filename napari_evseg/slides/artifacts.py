"""Finding what lies on the glass and is no tissue: pen, bubbles, a coverslip's edge and frames.

All of it works on maps that say yes or no for each cell of 32 microns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from src_models.windows import Floats

Flags = NDArray[np.bool_]
SPECK_CELLS = 4
_VISIBLE, _STRONG = 0.06, 0.3  # Optical densities
_FLAT, _NEARLY_FLAT, _DETAILED = 0.8, 1.5, 2  # As `CellMeasures.detail`
_GREY = 0.3  # The colourfulness of real H&E is hardly ever under 0.35.
_RIM, _STROKE_CELLS, _DOT_CELLS, _LEAST_DOTS = 3, 24, 40, 12


def near(flags: Flags, reach: int) -> Flags:
    """Flag the cells within `reach` cells of a flagged one."""
    return ndimage.maximum_filter(flags, 2 * reach + 1)


def mostly(flags: Flags, reach: int) -> Flags:
    """Flag the cells around which more than half are flagged."""
    return ndimage.uniform_filter(flags.astype(np.float32), 2 * reach + 1) > 0.5


def parts_of(flags: Flags) -> NDArray[np.int32]:
    """Number the connected parts from 1. Cells that share a corner are connected."""
    return ndimage.label(flags, np.ones((3, 3)))[0]


def cells_by_part(parts: NDArray[np.int32], flags: Flags) -> NDArray[np.intp]:
    """Count the flagged cells of each part, by its number. The count of number 0 is 0."""
    return np.bincount(parts[flags & (parts > 0)], minlength=parts.max() + 1)


def without_specks(flags: Flags) -> Flags:
    """Drop the parts of fewer than `SPECK_CELLS` cells."""
    parts = parts_of(flags)
    return (cells_by_part(parts, flags) >= min(SPECK_CELLS, flags.size))[parts]


class Densities(NamedTuple):
    """Each cell's optical densities above those of the glass."""

    red: Floats
    green: Floats
    blue: Floats

    @property
    def stain(self) -> Floats:
        """The excess of green, which both dyes absorb most. Shadows and dust have none."""
        return self.green - (self.red + self.blue) / 2

    @property
    def deepest(self) -> Floats:
        return np.maximum(np.maximum(self.red, self.green), self.blue)

    @property
    def is_brown(self) -> Flags:
        return (self.blue > 1.35 * self.red) & (self.blue > _STRONG)


def inked(densities: Densities) -> Flags:
    """Flag the cells whose optical densities no mixture of the two dyes has."""
    red, green, blue = densities
    is_green_or_blue = (red > 1.3 * green + 0.05) & (red > 0.2)
    is_deep_blue = (green > 1) & (red > 0.9 * green) & (blue < 0.33 * green)
    is_red = (green > 1.3) & (blue > 0.75 * green) & (red < 0.3 * green)
    is_black = (green > 0.9) & (densities.stain < 0.1 * green) & ~densities.is_brown
    return without_specks(is_green_or_blue | is_deep_blue | is_red | is_black)


def pen_on_glass(densities: Densities, detail: Floats) -> Flags:
    """Flag pen strokes of any colour, known by having none of the detail that tissue has.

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
    """Flag thin things that are much greyer than the slide's tissue, which is mostly `stained`."""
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
    """Flag a fiducial frame: many tiny pieces at even steps, which may take up the dyes."""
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
