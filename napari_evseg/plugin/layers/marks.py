"""Marks and the selection as outlines and hatching, which leave the cells in view.

They are drawn anew on each level of the mask's pyramid, so the lines stay thin at any zoom.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import shapely
from napari.utils.colormaps import Colormap
from numpy.typing import NDArray

from napari_evseg.maps.drawn import MARGIN, TILE, marks_tile
from napari_evseg.plugin.layers.sources import ROLE, LayerData
from napari_evseg.results.result import Result
from napari_evseg.shapes.raster import extent_of, rasterise
from napari_evseg.store.classes import BACKGROUND, FIRST_TISSUE, IGNORE, TUMOR
from napari_evseg.store.log import Corrections
from napari_evseg.tiles import TiledArray
from src_models.windows import Box, Pixels

MARK_COLOURS = {TUMOR: (255, 130, 0), BACKGROUND: (0, 235, 255), IGNORE: (0, 0, 0)}
"""No stain has them, and each has a hatching of its own for those who cannot tell them apart."""
_SELECTION_COLOURS = (255, 255, 0), (0, 0, 0)
_LINE, _PERIOD = MARGIN, 16


def lazy_pyramid(result: Result, draw: Callable[[int, Box], Pixels]) -> list[da.Array]:
    """Levels like the mask's, whose pixels `draw` makes for a level and a box when they show."""

    def tile(level: int, row: int, column: int) -> Pixels:
        box = Box.cell(row, column).scaled(TILE) & Box(0, 0, *result.store.shapes[level])
        return draw(level, box)

    return [
        TiledArray(shape, TILE, partial(tile, level), result).as_dask()
        for level, shape in enumerate(result.store.shapes)
    ]


def marks_layer(result: Result, pending: Corrections | None = None) -> LayerData:
    """The result's marks, or else some that are about to be imported."""

    def draw(level: int, box: Box) -> Pixels:
        marks, scale = pending or result.store.log.read(), result.frame.at_level(level).downsample
        if not marks.touches(box, scale):
            return np.broadcast_to(np.uint8(0), box.shape)
        labels = marks_tile(result.store, marks, level, box)
        inner = labels[_LINE:-_LINE, _LINE:-_LINE]
        inner = np.where(inner >= FIRST_TISSUE, np.uint8(BACKGROUND), inner)
        return inner * (_edges(labels, _LINE) | _hatching(inner, box))

    name, role = ("edits to import", "import") if pending else ("marks", "marks")
    return lazy_pyramid(result, draw), look_of(name, role, MARK_COLOURS.values()), "image"


def selection_layer(result: Result, outline: shapely.Geometry | None) -> LayerData:
    """A yellow line with a black one outside it, so that it shows on glass and on nuclei."""

    def draw(level: int, box: Box) -> Pixels:
        lines, reach = np.zeros(box.shape, np.uint8), 2 * _LINE
        scale = result.frame.at_level(level).downsample
        if outline and all((near := extent_of(outline, scale).grown(reach) & box).shape):
            inside = rasterise(outline, near.grown(reach), scale)
            is_outside = ~inside[reach:-reach, reach:-reach]
            lines[near.within(box)][_edges(inside, reach) & is_outside] = 2
            lines[near.within(box)][_edges(inside[_LINE:-_LINE, _LINE:-_LINE], _LINE)] = 1
            lines[near.within(box)] *= is_outside
        return lines

    look = look_of("selected region", "selection", _SELECTION_COLOURS)
    return lazy_pyramid(result, draw), look, "image"


def _edges(padded: NDArray[Any], width: int) -> NDArray[np.bool_]:
    """Where a pixel differs from one `width` away. The array has that much margin all round."""
    inner, ahead, behind = slice(width, -width), slice(2 * width, None), slice(None, -2 * width)
    around = (
        padded[ahead, inner],
        padded[behind, inner],
        padded[inner, ahead],
        padded[inner, behind],
    )
    return np.logical_or.reduce([padded[inner, inner] != other for other in around])


def _hatching(labels: Pixels, box: Box) -> NDArray[np.bool_]:
    """Slanted lines on tumor, level lines on what is not, and a grid on what is ignored."""
    y, x = ((np.arange(span.start, span.stop) % _PERIOD).astype(np.uint8) for span in box.slices)
    slanted, level = y[:, None] == x, (y == 0)[:, None]
    return np.where(labels == TUMOR, slanted, level | ((labels == IGNORE) & (x == 0)))


def look_of(name: str, role: str, colours: Iterable[tuple[int, int, int]]) -> dict[str, Any]:
    """For an image whose values 1, 2 and so on have these colours, and whose 0 is clear."""
    table = [(0, 0, 0, 0), *((*np.divide(rgb, 255), 1) for rgb in colours)]
    top = len(table) - 1
    steps = [0, *((np.arange(top) + 0.5) / top), 1]
    colormap = Colormap(table, name=f"evseg {name}", controls=steps, interpolation="zero")
    look = {"name": name, "colormap": colormap, "contrast_limits": (0, top)}
    return look | {"multiscale": True, "cache": False, "metadata": {ROLE: role}}
