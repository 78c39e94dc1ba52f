"""The user's shapes layers, as outlines to measure in."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from napari.layers import Shapes
from psygnal import Signal
from qtpy.QtCore import QObject, QTimer

from napari_evseg.plugin.layers import geometry
from napari_evseg.plugin.layers.sources import role_of
from napari_evseg.plugin.session import Session
from napari_evseg.shapes.raster import area_of

_LINE_SCREEN_PIXELS, _ELLIPSE_POINTS = 2, 128


class OwnShapes(QObject):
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
        points = np.array([layer.world_to_data(mask.data_to_world(one)) for one in pixels])
        width = _LINE_SCREEN_PIXELS / self._viewer.scene.camera.zoom / abs(layer.scale[-1])
        layer.add_polygons([points], edge_width=width, edge_color="black", face_color="transparent")

    def own(self) -> dict[str, shapely.Geometry]:
        """The closed shapes of the user's visible layers, by name."""
        found: dict[str, shapely.Geometry] = {}
        for layer in self._own_layers():
            names = layer.features.get("name", [None] * layer.nshapes)
            for number, (area, name) in enumerate(zip(self._areas(layer), names, strict=True), 1):
                is_named = isinstance(name, str) and name.strip() and name not in found
                if not area.is_empty:
                    found[name if is_named else f"{layer.name} {number}"] = area
        return found

    def _own_layers(self) -> Iterator[Any]:
        layers = (one for one in self._viewer.layers if isinstance(one, Shapes))
        return (one for one in layers if one.visible and not role_of(one))

    def _areas(self, layer: Any) -> Iterator[shapely.Geometry]:
        for kind, vertices in zip(layer.shape_type, layer.data, strict=True):
            if kind in ("line", "path") or len(vertices) < 3:
                yield shapely.Polygon()
                continue
            world = [layer.data_to_world(point) for point in vertices]
            points = self._session.layers.to_slide(world)
            outline = shapely.Polygon(_ellipse(points) if kind == "ellipse" else points)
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


def _ellipse(corners: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)[:, None]
    along, across = corners[1] - corners[0], corners[3] - corners[0]
    return np.asarray(corners.mean(0) + (np.cos(angles) * along + np.sin(angles) * across) / 2)
