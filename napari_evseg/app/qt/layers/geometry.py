"""Which layer shows what, and converting between the screen, napari's world and its pixels."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import dask.array as da
import numpy as np
import shapely
from napari.layers import Image, Labels, Shapes

from napari_evseg.annotations.geometry import area_of
from napari_evseg.slides.readers.reader import PixelSize
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tiles import owner_of
from src_models.errors import EvsegError
from src_models.windows import Box

LayerData = tuple[Any, dict[str, Any], str]
"""A layer as napari's readers give it: its data, its attributes and its type."""
ROLE = "evseg"
"""The metadata key that says which of our layers one is, such as "slide" or "mask"."""
MIN_AREA = "evseg_min_area_mm2"
"""The metadata key of the smallest region to export. File > Save sees only the layers."""
MICRONS = ("um", "um")
_ELLIPSE_POINTS = 128


@cache
def prepare_for_layers() -> None:
    """Do now, on the caller's thread, the second of imports that napari needs for a first layer."""
    Labels(da.zeros((2, 2), dtype=np.uint8), cache=False)


def role_of(layer: Any) -> str | None:
    """Say which of our layers this is. None for the user's layers, and for duplicates of ours."""
    return layer.metadata.get(ROLE) if layer.source.parent is None else None


def source_of(layer: Any) -> object:
    """Return the slide or result that a layer shows, or None if its data is not ours."""
    if not isinstance(layer, Image | Labels):
        return None
    return owner_of(finest_level(layer))


def finest_level(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def is_slide(layer: Any) -> bool:
    """Whether a layer is a flat colour picture that could be segmented."""
    is_picture = isinstance(layer, Image) and layer.rgb and layer.ndim == 2
    return is_picture and layer.metadata.get(ROLE) in (None, "slide")


def to_world(viewer: Any, screen: Any) -> np.ndarray:
    """Convert x and y from the canvas's top left corner to y and x in napari's world."""
    camera = viewer.scene.camera
    offsets = np.asarray(screen, float)[..., ::-1] - np.array(viewer.canvas.size) / 2
    return np.array(camera.center[-2:]) + offsets * _directions(camera) / camera.zoom


def to_screen(viewer: Any, world: Any) -> np.ndarray:
    """Convert y and x in napari's world to x and y from the canvas's top left corner."""
    camera = viewer.scene.camera
    offsets = (np.asarray(world, float) - camera.center[-2:]) * _directions(camera) * camera.zoom
    return (offsets + np.array(viewer.canvas.size) / 2)[..., ::-1]


def _directions(camera: Any) -> tuple[int, int]:
    vertical, horizontal = map(str, camera.orientation2d)
    return 1 if vertical == "down" else -1, 1 if horizontal == "right" else -1


def is_plain_view(viewer: Any) -> bool:
    """Whether a point on the screen is one place on the slide, which `to_world` relies on."""
    is_flat = tuple(viewer.dims.displayed) == (viewer.dims.ndim - 2, viewer.dims.ndim - 1)
    return is_flat and not viewer.canvas.grid.enabled


def to_pixels(layer: Any, world: Any) -> np.ndarray:
    """Convert world points (n, 2) to y and x from the corner of a layer's first pixel."""
    return np.array([layer.world_to_data(point)[-2:] for point in world]) + 0.5


def visible_corners(viewer: Any) -> np.ndarray:
    """Return the canvas's corners in the world, in order round it."""
    height, width = viewer.canvas.size
    return to_world(viewer, [(0, 0), (width, 0), (width, height), (0, height)])


def visible_box(viewer: Any, layer: Image) -> Box:
    """Return the box of a layer's finest pixels that holds all of the canvas."""
    corners = to_pixels(layer, visible_corners(viewer))
    return Box(*np.floor([corners.min(0), corners.max(0)]).astype(int).ravel().tolist())


def scanned_box(layer: Image, slide: Slide | None) -> Box:
    """Return the part of a slide's layer that was scanned, which for most formats is all of it."""
    return slide.reader.bounds if slide else Box(0, 0, *finest_level(layer).shape[:2])


def placed_on(layer: Any, downsample: Any, origin: Any = (0, 0)) -> dict[str, Any]:
    """Return the transform that lays an array on a layer.

    The array starts at the layer's pixel `origin`, and is `downsample` times coarser.
    """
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


def show_box(viewer: Any, layer: Any, box: Box, share: float) -> None:
    """Move the camera so that a box of a layer's pixels fills `share` of the canvas."""
    corners = [(y - 0.5, x - 0.5) for y in (box.top, box.bottom) for x in (box.left, box.right)]
    world = np.array([layer.data_to_world(corner) for corner in corners])
    camera = viewer.scene.camera
    camera.center = tuple(world.mean(0))
    camera.zoom = share * float(min(np.array(viewer.canvas.size) / np.ptp(world, axis=0)))


def drawn_region(viewer: Any, slide: Image) -> shapely.Geometry:
    """Unite the closed shapes of all visible shapes layers, as x and y in level-0 pixels."""
    polygons = []
    for layer in viewer.layers:
        if isinstance(layer, Shapes) and layer.visible:
            for kind, vertices in zip(layer.shape_type, layer.data, strict=True):
                if kind not in ("line", "path") and len(vertices) > 2:
                    outline = ellipse_outline(vertices) if kind == "ellipse" else vertices
                    points = to_pixels(slide, [layer.data_to_world(point) for point in outline])
                    # Even-odd, as napari draws the holes of a polygon.
                    polygons.append(area_of(shapely.make_valid(shapely.Polygon(points[:, ::-1]))))
    if not polygons:
        raise EvsegError("No shape is drawn. Add a shapes layer and outline the area to segment.")
    return shapely.union_all(polygons)


def stated_size(layer: Image) -> PixelSize | None:
    """Return the microns per pixel that a layer was given, or None if it has no unit of length."""
    if not all(unit.is_compatible_with("um") for unit in layer.units):
        return None
    y, x = (
        abs(float((s * unit).m_as("um"))) for s, unit in zip(layer.scale, layer.units, strict=True)
    )
    return y, x


def calibrate(viewer: Any, slide: Image, size: PixelSize, drawings: Iterable[Any]) -> None:
    """Put a slide in microns. What was drawn on it moves with it, and so does the camera."""
    if (stated := stated_size(slide)) and np.allclose(stated, size):
        return
    factor, camera = np.array(size) / np.abs(slide.scale), viewer.scene.camera
    center, zoom = np.array(camera.center[-2:]) * factor, camera.zoom / factor.mean()
    alike = [layer for layer in drawings if layer.ndim == 2 and layer.units == slide.units]
    for layer in [slide, *alike]:
        layer.scale, layer.translate = layer.scale * factor, layer.translate * factor
        layer.units = MICRONS
    camera.center, camera.zoom = tuple(center), zoom


def ellipse_outline(corners: np.ndarray) -> np.ndarray:
    """Return points along an ellipse, which napari stores as the four corners of its box."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)[:, None]
    along, across = corners[1] - corners[0], corners[3] - corners[0]
    return np.asarray(corners.mean(0) + (np.cos(angles) * along + np.sin(angles) * across) / 2)
