"""How a slide, the maps of its result, the marks and the aids to teaching look as layers.

Outlines and stripes leave the cells in view, and look like none. They are drawn anew on each level
of the mask's pyramid, so they keep their width on screen at any zoom.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import shapely
from napari.utils.colormaps import Colormap, DirectLabelColormap
from numpy.typing import NDArray

from napari_evseg.annotations.geometry import extent_of, rasterise
from napari_evseg.app.qt.layers.geometry import MICRONS, ROLE, LayerData
from napari_evseg.app.workspace.opening import name_of
from napari_evseg.evidence.review import SmallRegions
from napari_evseg.result import pyramids
from napari_evseg.result.pyramids import spread
from napari_evseg.result.records.classes import (
    BACKGROUND,
    FIRST_TISSUE,
    IGNORE,
    OTHER_CLASS,
    TUMOR,
    Colour,
    Legend,
)
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.result import MARKS_TILE, Result
from napari_evseg.result.views import HATCH_RGB, MARGIN, changes, hatched, marks_tile, untaught
from napari_evseg.slides.slide import Slide
from napari_evseg.teaching.aids import SIMILAR_FROM, Preview, Similar, View
from src_models.windows import Box, Pixels

PROBABILITY_COLOURS = {
    0.0: (0, 1, 1, 0),
    0.25: (0, 1, 1, 0.35),
    0.6: (1, 1, 0, 0.5),
    1.0: (1, 0.5, 0, 0.6),
}
"""Bright colours that fade out towards 0, so that the slide is not darkened."""
LEFT_OUT, LEFT_OUT_RGB = 2, (255, 0, 0)
"""On screen only, the mask's value and colour in a region that is too small to export."""
_PYRAMID = {"multiscale": True, "cache": False}
MARK_COLOURS = {TUMOR: (255, 130, 0), BACKGROUND: (0, 235, 255), IGNORE: (0, 0, 0)}
"""No stain has them, and each has a hatching of its own for those who cannot tell them apart."""
_SELECTION_COLOURS = (255, 255, 0), (0, 0, 0)
_CHANGE_COLOURS = (255, 255, 255), (225, 0, 0)
_LINE, _PERIOD = MARGIN, 16
_STRIPE, _STRIPE_PERIOD = 2, 10
Draw = Callable[[int, Box], Pixels]
"""Draws a box of one level of the mask's pyramid."""


def slide_layer(slide: Slide) -> LayerData:
    look: dict[str, Any] = {"name": name_of(slide), "rgb": True, "contrast_limits": (0, 255)}
    if slide.pixel_size:
        look |= {"scale": slide.pixel_size, "units": MICRONS}
    levels = slide.display_levels
    is_pyramid = len(levels) > 1
    look |= {"multiscale": is_pyramid, "cache": False, "interpolation2d": "linear"}
    return list(levels) if is_pyramid else levels[0], look | {"metadata": {ROLE: "slide"}}, "image"


def result_layers(result: Result) -> list[LayerData]:
    """Return all layers that a result has, placed in microns from the slide's origin."""
    layers = [coverage_layer(result), probability_layer(result), mask_layer(result)]
    if result.classes:
        layers.insert(-1, classes_layer(result))
    if (scores := result.unfamiliarity) and scores.unfamiliar.any():
        layers.append(unfamiliar_layer(result, scores.unfamiliar))
    if result.read_log().revision:
        layers.append(marks_layer(result))
    return [(data, look | in_microns(result), kind) for data, look, kind in layers]


def in_microns(result: Result) -> dict[str, Any]:
    """Return the transform of a result's layers for when there is no slide layer to lay them on."""
    offset = (result.mpp - np.array(result.provenance.slide.pixel_size)) / 2
    return {"scale": (result.mpp, result.mpp), "translate": offset, "units": MICRONS}


def coverage_layer(result: Result) -> LayerData:
    """Put a dark veil on what is not segmented yet, and an orange one on what is unreadable."""
    veil = Colormap(
        [(0.1, 0.1, 0.15, 0.55), (0, 0, 0, 0), (1, 0.55, 0, 0.75)],
        name="evseg coverage",
        controls=[0, 0.25, 0.75, 1],
        interpolation="zero",
    )
    look = {"name": "not segmented", "colormap": veil, "contrast_limits": (0, 2)}
    return result.coverage, look | _PYRAMID | {"metadata": {ROLE: "coverage"}}, "image"


def probability_layer(result: Result) -> LayerData:
    colours = Colormap(
        list(PROBABILITY_COLOURS.values()),
        name="evseg probability",
        controls=list(PROBABILITY_COLOURS),
    )
    look = {"name": "probability", "colormap": colours, "contrast_limits": (0, 255)}
    look |= {"visible": False, "metadata": {ROLE: "probability"}}
    return result.probability, look | _PYRAMID, "image"


def mask_layer(result: Result, small: SmallRegions | None = None) -> LayerData:
    """Colour the tumor green, and any `small` regions, which an export leaves out, red."""
    colours = _label_colours({1: pyramids.TUMOR_RGB, LEFT_OUT: LEFT_OUT_RGB})
    look = {"name": "tumor", "colormap": colours}
    look |= {"opacity": pyramids.TUMOR_OPACITY, "metadata": {ROLE: "mask"}}
    return _mask_levels(result, small), look | _PYRAMID, "labels"


def _mask_levels(result: Result, small: SmallRegions | None) -> list[da.Array]:
    levels = result.mask
    if not small or not small.count:
        return levels

    def draw(small: SmallRegions, level: int, box: Box) -> Pixels:
        mask = levels[level][box.slices].compute(scheduler="synchronous")
        return np.where(small.read(level, box), mask * LEFT_OUT, mask)

    return lazy_pyramid(result, partial(draw, small))


def frame_layer(box: Box, name: str) -> LayerData:
    """Frame a box of the mask's pixels, with vectors: a shape would count as the user's drawing."""
    corners = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) * box.shape + (box.top, box.left) - 0.5
    sides = np.stack([corners, np.roll(corners, -1, axis=0) - corners], axis=1)
    look = {"name": name, "edge_color": "cyan", "edge_width": 2, "vector_style": "line"}
    return sides, look | {"opacity": 1}, "vectors"


def unfamiliar_layer(result: Result, cells: NDArray[np.bool_]) -> LayerData:
    """Hatch the flagged cells of the tissue map in yellow."""
    levels = lazy_pyramid(
        result, lambda level, box: hatched(cells, box, result.mpp * 2**level).view(np.uint8)
    )
    colour = np.divide(HATCH_RGB, 255)
    look = {
        "name": "unfamiliar tissue",
        "colormap": Colormap([(*colour, 0), (*colour, 0.8)], name="evseg unfamiliar"),
        "contrast_limits": (0, 1),
        "metadata": {ROLE: "unfamiliar"},
    }
    return levels, look | _PYRAMID, "image"


def lazy_pyramid(result: Result, draw: Draw) -> list[da.Array]:
    """Return levels like the mask's, whose tiles `draw` makes when they come into view."""
    return result.lazy_pyramid(draw, MARKS_TILE)


def marks_layer(result: Result, pending: Corrections | None = None) -> LayerData:
    """Outline and hatch the result's marks, or else `pending` ones that are yet to be imported."""

    def draw(level: int, box: Box) -> Pixels:
        marks, scale = pending or result.read_log(), result.frame.at_level(level).downsample
        if not marks.touches(box, scale):
            return np.broadcast_to(np.uint8(0), box.shape)
        labels = marks_tile(result, marks, level, box)
        inner = labels[_LINE:-_LINE, _LINE:-_LINE]
        inner = np.where(inner >= FIRST_TISSUE, np.uint8(BACKGROUND), inner)
        return inner * (_edges(labels, _LINE) | _hatching(inner, box))

    name, role = ("edits to import", "import") if pending else ("marks", "marks")
    return lazy_pyramid(result, draw), _look_of(name, role, MARK_COLOURS.values()), "image"


def selection_layer(result: Result, outline: shapely.Geometry | None) -> LayerData:
    """Outline a shape in yellow, with black outside that, so that it shows on glass and nuclei."""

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

    look = _look_of("selected region", "selection", _SELECTION_COLOURS)
    return lazy_pyramid(result, draw), look, "image"


def _edges(padded: NDArray[Any], width: int) -> NDArray[np.bool_]:
    """Flag the pixels that differ from one `width` away. The array has that margin all round."""
    inner, ahead, behind = slice(width, -width), slice(2 * width, None), slice(None, -2 * width)
    around = (
        padded[ahead, inner],
        padded[behind, inner],
        padded[inner, ahead],
        padded[inner, behind],
    )
    return np.logical_or.reduce([padded[inner, inner] != other for other in around])


def _hatching(labels: Pixels, box: Box) -> NDArray[np.bool_]:
    """Draw slanted lines on tumor, level lines on what is not, and a grid on what is ignored."""
    y, x = ((np.arange(span.start, span.stop) % _PERIOD).astype(np.uint8) for span in box.slices)
    slanted, level = y[:, None] == x, (y == 0)[:, None]
    return np.where(labels == TUMOR, slanted, level | ((labels == IGNORE) & (x == 0)))


def _look_of(name: str, role: str, colours: Iterable[Colour]) -> dict[str, Any]:
    """Return the look of an image whose values 1, 2 and so on have these colours. 0 is clear."""
    table = [(0, 0, 0, 0), *((*np.divide(rgb, 255), 1) for rgb in colours)]
    top = len(table) - 1
    steps = [0, *((np.arange(top) + 0.5) / top), 1]
    colormap = Colormap(table, name=f"evseg {name}", controls=steps, interpolation="zero")
    look = {"name": name, "colormap": colormap, "contrast_limits": (0, top)}
    return look | _PYRAMID | {"metadata": {ROLE: role}}


def with_preview(
    levels: list[da.Array] | None, preview: Preview | None, of_classes: bool = False
) -> Draw:
    """Return a function that reads stored labels, and the preview in their place where it lies."""

    def draw(level: int, box: Box) -> Pixels:
        stored = np.zeros(box.shape, np.uint8)
        if levels:
            stored = levels[level][box.slices].compute(scheduler="synchronous")
        if not preview:
            return stored
        return preview.laid_over(stored, View(level, box), of_classes=of_classes)

    return draw


def before_levels(result: Result) -> list[da.Array]:
    """Return the mask as it is without the lesson."""
    return lazy_pyramid(result, partial(untaught, result))


def classes_layer(result: Result, preview: Preview | None = None) -> LayerData:
    """Colour the tissue classes. Tumor is left to the mask's layer, and Other stays clear."""
    classes = result.classes
    levels, legend = (classes.levels, classes.legend) if classes else (None, ())
    if preview or not levels:
        levels = lazy_pyramid(result, with_preview(levels, preview, of_classes=True))
    look = {"name": "classes", "colormap": class_colours(preview.legend if preview else legend)}
    look |= {"opacity": pyramids.TUMOR_OPACITY, "metadata": {ROLE: "classes"}}
    return levels, look | _PYRAMID, "labels"


def class_colours(legend: Legend) -> DirectLabelColormap:
    return _label_colours({kind.code: kind.rgb for kind in legend if kind.code > OTHER_CLASS.code})


def _label_colours(colours: dict[int, Colour]) -> DirectLabelColormap:
    """Return a colour map in which all other labels are clear."""
    solid = {value: np.r_[rgb, 255] / 255 for value, rgb in colours.items()}
    return DirectLabelColormap(color_dict=dict.fromkeys((None, 0), np.zeros(4)) | solid)


def changes_layer(result: Result, preview: Preview | None) -> LayerData:
    """Put upright stripes on what the lesson changed: white if it added tumor, red if not."""
    after = with_preview(result.mask, preview)

    def draw(level: int, box: Box) -> Pixels:
        changed = changes(untaught(result, level, box), after(level, box), level)
        return changed * (np.arange(box.left, box.right) % _STRIPE_PERIOD < _STRIPE)

    look = _look_of("changed by teaching", "changes", _CHANGE_COLOURS)
    return lazy_pyramid(result, draw), look, "image"


def similar_layer(result: Result, similar: Similar) -> LayerData:
    """Colour similar tissue yellow, and put the rest under a veil."""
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
