"""The Measure step on the canvas: its lines, the disagreement, and the user's own shapes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import shapely
from napari.layers import Shapes
from napari.utils.colormaps import Colormap
from PIL import Image, ImageDraw
from psygnal import Signal
from qtpy.QtCore import QObject, QTimer
from scipy import ndimage

from napari_evseg.annotations.contents import plain_name
from napari_evseg.annotations.geometry import area_of
from napari_evseg.app.qt.layers import geometry
from napari_evseg.app.qt.layers.geometry import LayerData, role_of
from napari_evseg.app.qt.layers.looks import lazy_pyramid
from napari_evseg.app.qt.session import Session
from napari_evseg.measurements.agreement import EXTRA_RGB, MISSED_RGB
from napari_evseg.measurements.bed import BED_RGB
from napari_evseg.measurements.front import FRONT_RGB, MARGIN_RGB
from napari_evseg.measurements.record import Measurements
from napari_evseg.measurements.scoring import as_layer
from napari_evseg.result import pyramids
from napari_evseg.result.records.classes import BACKGROUND, IGNORE, TUMOR, Colour
from napari_evseg.result.result import Result
from src_models.windows import Box, Pixels

_OUTLINE_RGB = (150, 0, 255)
_COLOURS = MARGIN_RGB, _OUTLINE_RGB, BED_RGB, BED_RGB, FRONT_RGB
"""Of the margin, the outlines, the diameter, the bed and the front."""
_WIDTHS = 4, 4, 3, 6, 8
_MOST_NAMES = 1000
_LINE_SCREEN_PIXELS = 2


def lines_layer(result: Result, measured: Measurements, mask_layer: Any) -> LayerData:
    """Return a layer of the bed, its front and the measured outlines, thin at any zoom."""
    bed, front = measured.bed, measured.front
    outlines = [outline.area for outline, _ in measured.within]
    kinds = _rings([front.margin]), _rings(outlines), [bed.diameter], _rings([bed.outline])
    trees = [
        shapely.STRtree(shapely.transform(lines, lambda at: result.frame.to_mask(at)[:, ::-1]))
        for lines in (*kinds, shapely.get_parts(front.line))
    ]

    def draw(level: int, box: Box) -> Pixels:
        tile, near = Image.new("L", box.shape[::-1]), box.grown(max(_WIDTHS)).scaled(2**level)
        pen, bounds = ImageDraw.Draw(tile), (near.left, near.top, near.right, near.bottom)
        for value, (tree, width) in enumerate(zip(trees, _WIDTHS, strict=True), 1):
            lines = tree.geometries[tree.query(shapely.box(*bounds))]
            for line in shapely.get_parts(shapely.clip_by_rect(lines, *bounds)):
                points = shapely.get_coordinates(line) / 2**level - (box.left, box.top)
                pen.line(points.ravel().tolist(), value, width, joint="curve")
        return np.asarray(tile)

    return _coded_layer("tumor bed", _COLOURS, lazy_pyramid(result, draw), mask_layer)


def disagreement_layer(result: Result, measured: Measurements, mask_layer: Any) -> LayerData | None:
    """Return a layer of the tumor that the mask misses or adds, with the scored outlines' edges."""
    if not measured.score:
        return None
    outlines, marks = as_layer(measured.reference), measured.mask.corrections

    def draw(level: int, box: Box) -> Pixels:
        scale = result.frame.at_level(level).downsample
        if not outlines.touches(box, scale):
            return np.broadcast_to(np.uint8(0), box.shape)
        around = outlines.draw(box.grown(1), scale)
        labels, found = around[1:-1, 1:-1], result.read(pyramids.TUMOR, box, level) > 0
        is_seen = result.read(pyramids.COVERAGE, box, level) == pyramids.SEGMENTED
        is_seen &= result.tissue.flags(box, level) & (marks.draw(box, scale) != IGNORE)
        is_edge = ndimage.morphological_gradient(around, 3)[1:-1, 1:-1] > 0
        kinds = is_edge, (labels == TUMOR) & is_seen & ~found, (labels == BACKGROUND) & found
        return np.select(kinds, [3, 1, 2]).astype(np.uint8)

    colours = MISSED_RGB, EXTRA_RGB, (0, 0, 0)
    data, look, kind = _coded_layer("disagreement", colours, lazy_pyramid(result, draw), mask_layer)
    return data, look | {"opacity": 0.7}, kind


def _coded_layer(name: str, colours: Sequence[Colour], levels: Any, mask_layer: Any) -> LayerData:
    """Show the values from 1 on in these colours, and 0 as clear."""
    table = [(0, 0, 0, 0), *((*np.divide(rgb, 255), 1) for rgb in colours)]
    steps = [0, *((np.arange(len(colours)) + 0.5) / len(colours)), 1]
    look = {
        "name": name,
        "colormap": Colormap(table, name=f"evseg {name}", controls=steps, interpolation="zero"),
        "contrast_limits": (0, len(colours)),
        "multiscale": True,
        "cache": False,
    }
    return levels, look | geometry.placed_on(mask_layer, 1), "image"


def names_layer(result: Result, measured: Measurements, mask_layer: Any) -> LayerData | None:
    """Return a layer of each outline's name, so that its row can be found."""
    outlines = [outline for outline, _ in measured.within]
    if not 0 < len(outlines) <= _MOST_NAMES:
        return None
    places = shapely.get_coordinates(shapely.point_on_surface([shape.area for shape in outlines]))
    look = {
        "name": "outline names",
        "features": {"name": [plain_name(shape.name) for shape in outlines]},
        "text": {"string": "name", "color": "black", "size": 12},
        "face_color": "transparent",
        "border_color": "transparent",
    }
    return result.frame.to_mask(places) - 0.5, look | geometry.placed_on(mask_layer, 1), "points"


def _rings(areas: list[shapely.Geometry]) -> Any:
    return shapely.get_rings(shapely.get_parts(np.array(areas, object)))


class OwnShapes(QObject):
    """The user's shapes layers, as outlines to measure in."""

    changed = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session, self._viewer = session, session.viewer
        # napari is still at work on a shape when it tells of it.
        self._soon = QTimer(self, singleShot=True, interval=50)
        self._soon.timeout.connect(self._look)
        self._viewer.layers.events.inserted.connect(self._follow)
        self._viewer.layers.events.removed.connect(self._look_soon)
        for layer in self._viewer.layers:
            self._listen_to(layer)

    def add(self, area: shapely.Polygon) -> None:
        """Put an outline, as x and y in level-0 pixels, into a layer of the user's own."""
        mask, result = self._session.layers.mask, self._session.workspace.result
        assert result
        if (layer := next(self._own_layers(), None)) is None or layer.ndim != 2:
            look = {"name": "Shape", "ndim": 2} | geometry.placed_on(mask, 1)
            layer = self._viewer.add_shapes(**look)
        pixels = result.frame.to_mask(shapely.get_coordinates(area)[:-1]) - 0.5
        points = np.array([layer.world_to_data(mask.data_to_world(pixel)) for pixel in pixels])
        width = _LINE_SCREEN_PIXELS / self._viewer.scene.camera.zoom / abs(layer.scale[-1])
        edge = [np.divide(_OUTLINE_RGB, 255)]
        layer.add_polygons([points], edge_width=width, edge_color=edge, face_color="transparent")

    def own(self) -> dict[str, shapely.Geometry]:
        """Return the closed shapes of the user's visible layers, by name."""
        found: dict[str, shapely.Geometry] = {}
        for layer in self._own_layers():
            names = layer.features.get("name", [None] * layer.nshapes)
            for number, (area, name) in enumerate(zip(self._areas(layer), names, strict=True), 1):
                is_named = isinstance(name, str) and name.strip() and name not in found
                if not area.is_empty:
                    found[name if is_named else f"{layer.name} {number}"] = area
        return found

    def _own_layers(self) -> Iterator[Any]:
        layers = (layer for layer in self._viewer.layers if isinstance(layer, Shapes))
        return (layer for layer in layers if layer.visible and not role_of(layer))

    def _areas(self, layer: Any) -> Iterator[shapely.Geometry]:
        for kind, vertices in zip(layer.shape_type, layer.data, strict=True):
            if kind in ("line", "path") or len(vertices) < 3:
                yield shapely.Polygon()
                continue
            world = [layer.data_to_world(point) for point in vertices]
            points = self._session.layers.to_slide(world)
            outline = shapely.Polygon(
                geometry.ellipse_outline(points) if kind == "ellipse" else points
            )
            yield area_of(shapely.make_valid(outline))  # Even-odd, as napari draws holes.

    def _follow(self, event: Any) -> None:
        self._listen_to(event.value)
        self._look_soon(event)

    def _listen_to(self, layer: Any) -> None:
        if isinstance(layer, Shapes):
            layer.events.data.connect(self._follow_data)
            for event in (layer.events.visible, layer.events.name):
                event.connect(self._look_soon)

    def _follow_data(self, event: Any) -> None:
        if str(event.action) in ("added", "changed", "removed"):
            self._soon.start()

    def _look_soon(self, event: Any) -> None:
        layer = event.source if isinstance(event.source, Shapes) else event.value
        if isinstance(layer, Shapes):
            self._soon.start()

    def _look(self) -> None:
        self.changed.emit()
