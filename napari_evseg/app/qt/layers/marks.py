"""The layers of marks and of teaching."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import shapely
from napari.utils.colormaps import Colormap, DirectLabelColormap
from numpy.typing import NDArray

from napari_evseg.annotations.geometry import extent_of, rasterise
from napari_evseg.app.qt.layers.geometry import ROLE, LayerData
from napari_evseg.result.pyramids import spread
from napari_evseg.result.records.classes import (
    BACKGROUND,
    FIRST_TISSUE,
    IGNORE,
    OTHER_CLASS,
    TUMOR,
    Legend,
)
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.result import MARKS_TILE, Result
from napari_evseg.result.views import MARGIN, changes, marks_tile, untaught
from napari_evseg.teaching.aids import SIMILAR_FROM, Preview, Similar, View
from src_models.windows import Box, Pixels

# Marks and the selection as outlines and hatching, which leave the cells in view.
#
# They are drawn anew on each level of the mask's pyramid, so the lines stay thin at any zoom.

MARK_COLOURS = {TUMOR: (255, 130, 0), BACKGROUND: (0, 235, 255), IGNORE: (0, 0, 0)}
"""No stain has them, and each has a hatching of its own for those who cannot tell them apart."""
_SELECTION_COLOURS = (255, 255, 0), (0, 0, 0)
_LINE, _PERIOD = MARGIN, 16


def lazy_pyramid(result: Result, draw: Callable[[int, Box], Pixels]) -> list[da.Array]:
    """Levels like the mask's, whose pixels `draw` makes for a level and a box when they show."""
    return result.lazy_pyramid(draw, MARKS_TILE)


def marks_layer(result: Result, pending: Corrections | None = None) -> LayerData:
    """The result's marks, or else some that are about to be imported."""

    def draw(level: int, box: Box) -> Pixels:
        marks, scale = pending or result.read_log(), result.frame.at_level(level).downsample
        if not marks.touches(box, scale):
            return np.broadcast_to(np.uint8(0), box.shape)
        labels = marks_tile(result, marks, level, box)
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


# The layers of teaching: the classes, what a lesson changed, and similar tissue.

_CHANGE_COLOURS = (255, 255, 255), (0, 40, 255)
_DOT, _DOT_PERIOD = 3, 7
_CLASS_OPACITY = 0.4
_PYRAMID = {"multiscale": True, "cache": False}
Draw = Callable[[int, Box], Pixels]


def ahead(levels: list[da.Array] | None, preview: Preview | None, of_classes: bool = False) -> Draw:
    """Reads stored labels, with the preview in their place where there is one."""

    def draw(level: int, box: Box) -> Pixels:
        stored = np.zeros(box.shape, np.uint8)
        if levels:
            stored = levels[level][box.slices].compute(scheduler="synchronous")
        if not preview:
            return stored
        return preview.laid_over(stored, View(level, box), of_classes=of_classes)

    return draw


def before_levels(result: Result) -> list[da.Array]:
    return lazy_pyramid(result, partial(untaught, result))


def classes_layer(result: Result, preview: Preview | None = None) -> LayerData:
    """Tumor is left to the mask's layer, and Other stays clear."""
    classes = result.classes
    levels, legend = (classes.levels, classes.legend) if classes else (None, ())
    if preview or not levels:
        levels = lazy_pyramid(result, ahead(levels, preview, of_classes=True))
    look = {"name": "classes", "colormap": class_colours(preview.legend if preview else legend)}
    return (
        levels,
        look | {"opacity": _CLASS_OPACITY, "metadata": {ROLE: "classes"}} | _PYRAMID,
        "labels",
    )


def class_colours(legend: Legend) -> DirectLabelColormap:
    named = {one.code: np.r_[one.rgb, 255] / 255 for one in legend if one.code > OTHER_CLASS.code}
    return DirectLabelColormap(color_dict=dict.fromkeys((None, 0), np.zeros(4)) | named)


def changes_layer(result: Result, preview: Preview | None) -> LayerData:
    """Dots, which keep their size on screen and leave the cells in view."""
    after = ahead(result.mask, preview)

    def draw(level: int, box: Box) -> Pixels:
        y, x = (np.arange(span.start, span.stop) % _DOT_PERIOD < _DOT for span in box.slices)
        changed = changes(untaught(result, level, box), after(level, box), level)
        return changed * np.outer(y, x)

    look = look_of("changed by teaching", "changes", _CHANGE_COLOURS)
    return lazy_pyramid(result, draw), look, "image"


def similar_layer(result: Result, similar: Similar) -> LayerData:
    """Similar tissue is yellow, and the rest lies under a veil."""
    cells = (similar.likeness * 255).clip(0, 255)

    def draw(level: int, box: Box) -> Pixels:
        side = similar.cell_pixels / 2**level
        return spread(lambda part: cells[part.slices], cells.shape, side, box).astype(np.uint8)

    veil, yellow = (0.1, 0.1, 0.15, 0.5), (1, 0.9, 0)
    colours = Colormap(
        [veil, veil, (*yellow, 0.3), (*yellow, 0.7)],
        name="evseg similar",
        controls=[0, SIMILAR_FROM - 0.02, SIMILAR_FROM + 0.02, 1],
    )
    look = {"name": "similar tissue", "colormap": colours, "contrast_limits": (0, 255)}
    return lazy_pyramid(result, draw), look | _PYRAMID, "image"
