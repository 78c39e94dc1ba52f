"""How a slide and the maps of its result look as layers."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from napari.utils.colormaps import Colormap, DirectLabelColormap
from numpy.typing import NDArray

from napari_evseg.app.qt.layers.geometry import MICRONS, ROLE, LayerData
from napari_evseg.app.qt.layers.marks import classes_layer, lazy_pyramid, marks_layer
from napari_evseg.app.workspace.opening import name_of
from napari_evseg.evidence.review import SmallRegions
from napari_evseg.result import pyramids
from napari_evseg.result.result import Result
from napari_evseg.result.views import HATCH_RGB, hatched
from napari_evseg.slides.slide import Slide
from src_models.windows import Box, Pixels

PROBABILITY_COLOURS = {
    0.0: (0, 1, 1, 0),
    0.25: (0, 1, 1, 0.35),
    0.6: (1, 1, 0, 0.5),
    1.0: (1, 0.5, 0, 0.6),
}
"""Bright colours that fade out towards 0, so that the slide is not darkened."""
LEFT_OUT = 2
"""On screen only, the mask's value in a region that is too small to export."""
_PYRAMID = {"multiscale": True, "cache": False}


def slide_layer(slide: Slide) -> LayerData:
    look: dict[str, Any] = {"name": name_of(slide), "rgb": True, "contrast_limits": (0, 255)}
    if slide.pixel_size:
        look |= {"scale": slide.pixel_size, "units": MICRONS}
    levels = slide.display_levels
    is_pyramid = len(levels) > 1
    look |= {"multiscale": is_pyramid, "cache": False, "interpolation2d": "linear"}
    return list(levels) if is_pyramid else levels[0], look | {"metadata": {ROLE: "slide"}}, "image"


def result_layers(result: Result) -> list[LayerData]:
    """All that a result has to show, in microns from the slide's origin."""
    layers = [coverage_layer(result), probability_layer(result), mask_layer(result)]
    if result.classes:
        layers.insert(-1, classes_layer(result))
    if (scores := result.unfamiliarity) and scores.unfamiliar.any():
        layers.append(unfamiliar_layer(result, scores.unfamiliar))
    if result.read_log().revision:
        layers.append(marks_layer(result))
    return [(data, look | in_microns(result), kind) for data, look, kind in layers]


def in_microns(result: Result) -> dict[str, Any]:
    """Where a result's layers lie if there is no slide layer to lay them on."""
    offset = (result.mpp - np.array(result.provenance.slide.pixel_size)) / 2
    return {"scale": (result.mpp, result.mpp), "translate": offset, "units": MICRONS}


def coverage_layer(result: Result) -> LayerData:
    """A dark veil where nothing is segmented yet, and an orange one on what is unreadable."""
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
    colours = {None: (0, 0, 0, 0), 1: np.r_[pyramids.TUMOR_RGB, 255] / 255, LEFT_OUT: (0, 0, 0, 1)}
    look = {"name": "tumor", "colormap": DirectLabelColormap(color_dict=colours)}
    look |= {"opacity": pyramids.TUMOR_OPACITY, "metadata": {ROLE: "mask"}}
    return mask_levels(result, small), look | _PYRAMID, "labels"


def mask_levels(result: Result, small: SmallRegions | None) -> list[da.Array]:
    levels = result.mask
    if not small or not small.count:
        return levels

    def draw(small: SmallRegions, level: int, box: Box) -> Pixels:
        mask = levels[level][box.slices].compute(scheduler="synchronous")
        return np.where(small.read(level, box), mask * LEFT_OUT, mask)

    return lazy_pyramid(result, partial(draw, small))


def unfamiliar_layer(result: Result, cells: NDArray[np.bool_]) -> LayerData:
    """Each level is hatched anew, so the stripes keep their width on screen at any zoom."""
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
