"""Slides and results as napari layers."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import dask.array as da
import numpy as np
from napari.layers import Image, Labels
from napari.utils.colormaps import Colormap, DirectLabelColormap
from numpy.typing import NDArray

from napari_evseg.example.mark import titled
from napari_evseg.maps.hatching import HATCH_RGB, hatched
from napari_evseg.results.result import Result
from napari_evseg.slides.slide import Slide
from napari_evseg.store import ngff
from napari_evseg.tiles import TiledArray, owner_of
from src_models.windows import Box, Pixels

LayerData = tuple[Any, dict[str, Any], str]
ROLE = "evseg"
"""The metadata key of the layers that we add on top of a slide."""
MICRONS = ("um", "um")


@cache
def prepare_for_layers() -> None:
    """A first layer costs napari a second of imports. This pays it on the caller's thread."""
    Labels(da.zeros((2, 2), dtype=np.uint8), cache=False)


def slide_layer(slide: Slide) -> LayerData:
    name = titled(
        slide.path.stem + f" (scene {slide.series})" * bool(slide.series), slide.is_example
    )
    options: dict[str, Any] = {"name": name, "rgb": True, "contrast_limits": (0, 255)}
    if slide.pixel_size:
        options |= {"scale": slide.pixel_size, "units": MICRONS}
    levels = slide.display_levels
    is_pyramid = len(levels) > 1
    options |= {"multiscale": is_pyramid, "cache": False, "interpolation2d": "linear"}
    return list(levels) if is_pyramid else levels[0], options, "image"


def result_layers(result: Result, slide: Image | None = None) -> list[LayerData]:
    """Laid over a slide's layer, or else in microns from the slide's origin."""
    identity = result.store.provenance.slide
    downsample = result.store.provenance.downsample
    if slide is None:
        size = np.array([identity.mpp_y, identity.mpp_x])
        place = {"scale": size * downsample, "translate": (result.mpp - size) / 2, "units": MICRONS}
    else:
        place = placed_on(slide, downsample)
    veil = Colormap(
        [(0.1, 0.1, 0.15, 0.55), (0, 0, 0, 0), (1, 0.55, 0, 0.75)],
        name="evseg coverage",
        controls=[0, 0.25, 0.75, 1],
        interpolation="zero",
    )
    tumor = DirectLabelColormap(
        color_dict={None: (0, 0, 0, 0), 1: np.r_[ngff.TUMOR_RGB, 255] / 255}
    )
    looks: dict[str, dict[str, Any]] = {
        "coverage": {"name": "not segmented", "colormap": veil, "contrast_limits": (0, 2)},
        "probability": {
            "name": "probability",
            "colormap": "inferno",
            "contrast_limits": (0, 255),
            "opacity": 0.6,
            "visible": False,
        },
        "mask": {"name": "tumor", "colormap": tumor, "opacity": ngff.TUMOR_OPACITY},
    }
    shared = place | {"multiscale": True, "cache": False}
    layers: list[LayerData] = [
        (
            getattr(result, role),
            shared | look | {"metadata": {ROLE: role}},
            "labels" if role == "mask" else "image",
        )
        for role, look in looks.items()
    ]
    if (scores := result.unfamiliarity) and scores.unfamiliar.any():
        layers.append(unfamiliar_layer(result, scores.unfamiliar, place))
    return layers + [corrections_layer(result, place)] * bool(result.store.log.read().revision)


def unfamiliar_layer(result: Result, cells: NDArray[np.bool_], place: dict[str, Any]) -> LayerData:
    """Each level is hatched anew, so the stripes keep their width on screen at any zoom."""

    def tile(level: int, row: int, column: int) -> Pixels:
        box = Box.cell(row, column).scaled(ngff.CHUNK) & Box(0, 0, *result.store.shapes[level])
        return hatched(cells, box, result.mpp * 2**level).view(np.uint8)

    levels = [
        TiledArray(shape, ngff.CHUNK, partial(tile, level), result).as_dask()
        for level, shape in enumerate(result.store.shapes)
    ]
    colour = np.divide(HATCH_RGB, 255)
    look = {
        "name": "unfamiliar tissue",
        "colormap": Colormap([(*colour, 0), (*colour, 0.8)], name="evseg unfamiliar"),
        "contrast_limits": (0, 1),
        "metadata": {ROLE: "unfamiliar"},
    }
    return levels, look | place | {"multiscale": True, "cache": False}, "image"


def corrections_layer(result: Result, place: dict[str, Any]) -> LayerData:
    colours = (0, 0.4, 0.15, 0.4), (0.1, 0.45, 1, 0.3), (0.25, 0.25, 0.25, 0.65)
    look = labelled_look("corrections", colours) | {"metadata": {ROLE: "corrections"}}
    return result.corrections, look | place, "image"


def labelled_look(name: str, colours: Sequence[Sequence[float]]) -> dict[str, Any]:
    """For tumor, not tumor and ignored."""
    steps = [0, 1 / 6, 1 / 2, 5 / 6, 1]
    colormap = Colormap([(0, 0, 0, 0), *colours], name=name, controls=steps, interpolation="zero")
    look = {"name": name, "colormap": colormap, "contrast_limits": (0, 3)}
    return look | {"multiscale": True, "cache": False}


def placed_on(layer: Any, downsample: Any, origin: Any = (0, 0)) -> dict[str, Any]:
    """For an array that starts at `layer`'s pixel `origin`, and is `downsample` times coarser."""
    downsample = np.broadcast_to(downsample, 2)
    # Layers scale about the centres of their pixels.
    offset = layer.scale * (np.add(origin, (downsample - 1) / 2))
    return {
        "scale": layer.scale * downsample,
        "translate": layer.translate + layer.rotate @ offset,
        "rotate": layer.rotate,
        "affine": layer.affine.affine_matrix,
        "units": layer.units,
    }


def source_of(layer: Any) -> object:
    """The slide or result that a layer shows, if its data is ours."""
    if not isinstance(layer, Image | Labels):
        return None
    return owner_of(layer.data[0] if layer.multiscale else layer.data)


def layers_of(viewer: Any, result: Result) -> list[Any]:
    return [
        layer
        for layer in viewer.layers
        if isinstance(source := source_of(layer), Result) and source.path == result.path
    ]


def redraw(viewer: Any, result: Result, roles: Sequence[str] | None = None) -> None:
    for layer in layers_of(viewer, result):
        if roles is None or layer.metadata.get(ROLE) in roles:
            # refresh() would leave the coarsest level stale.
            layer.data = list(layer.data)


def is_slide(layer: Any) -> bool:
    return isinstance(layer, Image) and layer.rgb and layer.ndim == 2 and ROLE not in layer.metadata


def show_overlay(viewer: Any, role: str, data: LayerData | None) -> None:
    """Replace or remove one of our passing layers. The user's choice of layer stays."""
    selected = list(viewer.layers.selection)
    for layer in [layer for layer in viewer.layers if layer.metadata.get(ROLE) == role]:
        viewer.layers.remove(layer)
    if data is not None:
        getattr(viewer, f"add_{data[2]}")(data[0], metadata={ROLE: role}, **data[1])
    viewer.layers.selection = [layer for layer in selected if layer in viewer.layers]
