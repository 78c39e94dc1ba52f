"""The brush, the polygon and the region picker. napari cannot paint on a multiscale layer."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import shapely

from napari_evseg.plugin.geometry import to_level0, to_pixels
from napari_evseg.plugin.layers import ROLE, placed_on

PAN, REGION, BRUSH, POLYGON = "Pan", "Region", "Brush", "Polygon"
_CLICK_PIXELS, _LINE_PIXELS, _MOST_DOTS = 5, 4, 1500


class Drawing:
    """Takes the mouse while its layer, which shows the stroke as dots, is the selected one."""

    def __init__(self, viewer: Any, done: Callable[[shapely.Geometry, str], None]) -> None:
        """`done` gets x and y in level-0 pixels, and the tool."""
        self._viewer, self._done = viewer, done
        self.tool, self.colour, self.brush_pixels = PAN, "white", 30
        self.layer: Any = None
        self._mask: Any = None
        self._path: list[Any] = []  # in the world
        self._zooming: list[Any] = []

    @property
    def is_in_use(self) -> bool:
        layers = self._viewer.layers
        return (
            self.layer is not None
            and layers.selection.active is self.layer
            and self._mask in layers
        )

    def take(self, tool: str, mask: Any) -> None:
        self.put_down()
        self.tool, self._mask = tool, mask
        if tool == PAN:
            return
        look = {"name": "stroke", "metadata": {ROLE: "stroke"}, "border_width": 0, "opacity": 0.7}
        layer = self.layer = self._viewer.add_points(ndim=2, **look, **placed_on(mask, 1))
        layer.mouse_pan, layer.cursor = False, "cross"
        layer.mouse_drag_callbacks.append(self._press)
        layer.mouse_move_callbacks.append(self._hover)
        layer.mouse_double_click_callbacks.append(lambda *_: self.close_polygon())
        layer.bind_key("Enter", lambda _: self.close_polygon(), overwrite=True)
        layer.bind_key("Escape", lambda _: self.abandon(), overwrite=True)
        # A double click closes the polygon, and must not zoom.
        self._zooming = list(self._viewer.mouse_double_click_callbacks)
        self._viewer.mouse_double_click_callbacks.clear()

    def put_down(self) -> None:
        layer, self.layer, self.tool, self._path = self.layer, None, PAN, []
        self._viewer.mouse_double_click_callbacks.extend(self._zooming)
        self._zooming = []
        if layer is not None and layer in self._viewer.layers:
            self._viewer.layers.remove(layer)

    def abandon(self) -> None:
        self._path = []
        self._show([])

    def close_polygon(self) -> None:
        if self.tool == POLYGON and len(self._path) > 2:
            self._done(shapely.Polygon(to_level0(self._mask, self._path)), "polygon")
            self.abandon()

    def _press(self, _: Any, event: Any) -> Iterator[None]:
        if event.button != 1:
            yield from self._pan(event)
            return
        pressed, drawn = np.array(event.pos), [event.position[-2:]]
        is_drag = False
        yield
        while event.type == "mouse_move":
            is_drag |= bool(np.abs(np.array(event.pos) - pressed).max() > _CLICK_PIXELS)
            if self.tool != REGION:
                drawn.append(event.position[-2:])
                self._show(self._path + drawn)
            yield
        if self.layer is None:
            return
        if self.tool == REGION:
            if not is_drag:
                self._done(shapely.Point(to_level0(self._mask, drawn)[0]), "region")
        elif self.tool == BRUSH:
            points = to_level0(self._mask, [*drawn, event.position[-2:]])
            radius = self._in_mask(self.brush_pixels / 2, to_level0)
            line = shapely.LineString(points).simplify(radius / 20)
            self._done(line.buffer(radius), "brush")
            self._show([])
        else:
            self._extend_polygon(drawn if is_drag else drawn[:1], is_drag)

    def _extend_polygon(self, points: list[Any], is_drag: bool) -> None:
        is_lasso = is_drag and not self._path
        gap = np.abs(np.subtract(points[-1], (self._path or points)[0])).max()
        is_closing = (
            len(self._path) > 2 and gap * self._viewer.scene.camera.zoom <= 2 * _CLICK_PIXELS
        )
        self._path += [] if is_closing and not is_drag else points
        if is_lasso or is_closing:
            self.close_polygon()
        else:
            self._show(self._path)

    def _pan(self, event: Any) -> Iterator[None]:
        camera, last = self._viewer.scene.camera, np.array(event.pos)
        yield
        while event.type == "mouse_move":
            moved, last = np.array(event.pos) - last, np.array(event.pos)
            camera.center = tuple(np.array(camera.center[-2:]) - moved[::-1] / camera.zoom)
            yield

    def _hover(self, _: Any, event: Any) -> None:
        if not event.buttons and (self.tool == BRUSH or self._path):
            self._show([*self._path, event.position[-2:]])

    def _in_mask(self, screen_pixels: float, convert: Callable[..., np.ndarray]) -> float:
        ends = convert(self._mask, [(0, 0), (0, screen_pixels / self._viewer.scene.camera.zoom)])
        return float(np.linalg.norm(ends[1] - ends[0]))

    def _show(self, path: list[Any]) -> None:
        if self.layer is None:
            return
        size = self._in_mask(self.brush_pixels if self.tool == BRUSH else _LINE_PIXELS, to_pixels)
        dots = to_pixels(self._mask, path) - 0.5 if path else np.empty((0, 2))
        if len(dots) > 1 and (line := shapely.LineString(dots)).length:
            spacing = max(size / 4, line.length / _MOST_DOTS)
            dots = shapely.get_coordinates(line.segmentize(spacing))
        self.layer.data = dots
        self.layer.selected_data = set()
        if len(dots):
            self.layer.size, self.layer.face_color = size, self.colour
