"""The layers of teaching: the classes, what a lesson changed, and similar tissue."""

from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np
from napari.utils.colormaps import Colormap, DirectLabelColormap

from napari_evseg.maps.comparing import changes, untaught
from napari_evseg.maps.spreading import spread
from napari_evseg.plugin.layers.marks import lazy_pyramid, look_of
from napari_evseg.plugin.layers.sources import ROLE, LayerData
from napari_evseg.results.result import Result
from napari_evseg.store.legend import OTHER_CLASS, Legend
from napari_evseg.teaching.preview import Preview, View
from napari_evseg.teaching.similar import SIMILAR_FROM, Similar
from src_models.windows import Box, Pixels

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
    return lazy_pyramid(result, partial(untaught, result.store))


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
        changed = changes(untaught(result.store, level, box), after(level, box), level)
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
