"""Between the screen, the world and a slide's pixels."""

from typing import Any

import numpy as np
import shapely
from napari.layers import Image, Shapes

from napari_evseg.plugin.layers import MICRONS, ROLE, is_slide, source_of
from napari_evseg.results.result import Result
from napari_evseg.shapes.raster import area_of
from napari_evseg.slides.readers.reader import PixelSize
from src_models.errors import EvsegError
from src_models.windows import Box

_ELLIPSE_POINTS = 64


def to_pixels(layer: Any, world: Any) -> np.ndarray:
    """World points (n, 2) as y and x from the corner of a layer's first pixel."""
    return np.array([layer.world_to_data(point)[-2:] for point in world]) + 0.5


def to_level0(mask: Any, world: Any) -> np.ndarray:
    """World points as x and y in level-0 pixels, by way of a result's layer."""
    result = source_of(mask)
    assert isinstance(result, Result)
    return (to_pixels(mask, world) * result.store.provenance.downsample)[:, ::-1]


def visible_box(viewer: Any, layer: Image) -> Box:
    corners = to_pixels(layer, _canvas_corners(viewer))
    return Box(*np.floor([corners.min(0), corners.max(0)]).astype(int).ravel().tolist())


def visible_area(viewer: Any, mask: Any) -> shapely.Polygon:
    return shapely.Polygon(to_level0(mask, _canvas_corners(viewer)))


def _canvas_corners(viewer: Any) -> np.ndarray:
    camera = viewer.scene.camera
    reach = np.array(viewer.canvas.size) / camera.zoom / 2
    return np.array(camera.center[-2:]) + np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) * reach


def show_box(viewer: Any, layer: Any, box: Box, share: float) -> None:
    """Move the camera so that a box of a layer's pixels fills `share` of the canvas."""
    corners = [(y - 0.5, x - 0.5) for y in (box.top, box.bottom) for x in (box.left, box.right)]
    world = np.array([layer.data_to_world(corner) for corner in corners])
    camera = viewer.scene.camera
    camera.center = tuple(world.mean(0))
    camera.zoom = share * float(min(np.array(viewer.canvas.size) / np.ptp(world, axis=0)))


def drawn_region(viewer: Any, slide: Image) -> shapely.Geometry:
    """The closed shapes of all visible shapes layers, as x and y in level-0 pixels."""
    polygons = []
    for layer in viewer.layers:
        if isinstance(layer, Shapes) and layer.visible:
            for kind, vertices in zip(layer.shape_type, layer.data, strict=True):
                if kind not in ("line", "path") and len(vertices) > 2:
                    outline = _ellipse(vertices) if kind == "ellipse" else vertices
                    points = to_pixels(slide, [layer.data_to_world(point) for point in outline])
                    # Even-odd, as napari draws the holes of a polygon.
                    polygons.append(area_of(shapely.make_valid(shapely.Polygon(points[:, ::-1]))))
    if not polygons:
        raise EvsegError("No shape is drawn. Add a shapes layer and outline the area to segment.")
    return shapely.union_all(polygons)


def stated_size(layer: Image) -> PixelSize | None:
    """The microns per pixel that a layer was given, if it has units of length."""
    if not all(unit.is_compatible_with("um") for unit in layer.units):
        return None
    y, x = (
        abs(float((s * unit).m_as("um"))) for s, unit in zip(layer.scale, layer.units, strict=True)
    )
    return y, x


def calibrate(viewer: Any, slide: Image, size: PixelSize) -> None:
    """Put a slide in microns. What was drawn on it moves with it, and so does the camera."""
    viewer.canvas.overlays.scale_bar.visible = True
    if (stated := stated_size(slide)) and np.allclose(stated, size):
        return
    factor, camera, units = np.array(size) / np.abs(slide.scale), viewer.scene.camera, slide.units
    center, zoom = np.array(camera.center[-2:]) * factor, camera.zoom / factor.mean()
    for layer in viewer.layers:
        is_drawing = not is_slide(layer) and ROLE not in layer.metadata
        if layer is slide or (is_drawing and layer.ndim == 2 and layer.units == units):
            layer.scale, layer.translate = layer.scale * factor, layer.translate * factor
            layer.units = MICRONS
    camera.center, camera.zoom = tuple(center), zoom


def _ellipse(corners: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)[:, None]
    along, across = corners[1] - corners[0], corners[3] - corners[0]
    return np.asarray(corners.mean(0) + (np.cos(angles) * along + np.sin(angles) * across) / 2)
