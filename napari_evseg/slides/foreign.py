"""What lies on the glass and is no tissue: pen, a coverslip's edge, bubbles and fiducial frames."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from napari_evseg.slides.cell_flags import (
    Flags,
    cells_by_part,
    mostly,
    near,
    parts_of,
    without_specks,
)
from src_models.windows import Floats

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
