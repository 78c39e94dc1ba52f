"""The brush, the eraser, the polygon and the region picker.

napari cannot paint on a multiscale layer, so a stroke is shown on a clear widget over the canvas
until it is done.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from qtpy.QtCore import QCoreApplication, QEvent, QPointF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_evseg.app.qt.input import CLICK_PIXELS, MOUSE_EVENTS, Pointer
from napari_evseg.app.qt.layers.geometry import to_screen, to_world
from napari_evseg.app.qt.session import Session

PAN, REGION, BRUSH, POLYGON, ERASER = "Pan", "Region", "Brush", "Polygon", "Eraser"
_NOT_PLAIN = "Marks can only be drawn in the plain 2D view. Turn off the grid, 3D or transposing."
_MERGES_MOVES = Qt.ApplicationAttribute.AA_CompressHighFrequencyEvents


class Drawing(QWidget):
    """Takes the mouse while a tool is chosen, and shows the stroke that is being drawn.

    `done` gets each finished shape, as x and y in level-0 pixels, and the tool that drew it.
    """

    def __init__(
        self, session: Session, pointer: Pointer, done: Callable[[shapely.Geometry, str], None]
    ) -> None:
        super().__init__(pointer.canvas)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent;")
        self._session, self._viewer = session, session.viewer
        self._pointer, self._done = pointer, done
        self.tool, self.colour, self.brush_microns = PAN, QColor("white"), 60.0
        self._corners: list[np.ndarray] = []
        self._stroke: list[np.ndarray] = []
        """Both are in napari's world, since the user may zoom while drawing."""
        self._mouse: np.ndarray | None = None
        self._merged_moves = QCoreApplication.testAttribute(_MERGES_MOVES)
        session.workspace.switched.connect(self.abandon)
        self.hide()

    def take(self, tool: str) -> None:
        """Choose a tool. PAN gives the mouse back to napari."""
        self.abandon()
        self.tool, self._pointer.tool = tool, None if tool == PAN else self
        self.setVisible(tool != PAN)
        cursor = Qt.CursorShape.ArrowCursor if tool == PAN else Qt.CursorShape.CrossCursor
        self._pointer.canvas.setCursor(cursor)

    def abandon(self) -> None:
        """Discard the stroke or the polygon that is being drawn."""
        self._corners = []
        self._end_stroke()

    def takes(self, event: Any) -> bool:
        """Handle an event of the canvas, and say whether napari should be kept from it."""
        kind = event.type()
        if kind == QEvent.Type.KeyPress:
            return self._takes_key(event.key())
        last, self._mouse = self._mouse, None
        if kind in MOUSE_EVENTS:
            self._mouse = np.array([event.position().x(), event.position().y()])
            self._follow_mouse(event, last)
        self.setGeometry(self._pointer.canvas.rect())
        self.update()
        return kind in MOUSE_EVENTS

    def paintEvent(self, _: Any) -> None:
        if self._session.layers.mask is None:
            return
        path = [*to_screen(self._viewer, np.reshape(self._corners + self._stroke, (-1, 2)))]
        path += [] if self._mouse is None or not path else [self._mouse]
        is_round = self.tool in (BRUSH, ERASER)
        width = self.brush_microns / self._session.microns_a_screen_pixel() if is_round else 2
        colour = QColor(self.colour)
        colour.setAlpha(130 if is_round else 255)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            pen = QPen(colour, width, c=Qt.PenCapStyle.RoundCap, j=Qt.PenJoinStyle.RoundJoin)
            painter.setPen(pen)
            painter.drawPolyline(QPolygonF([QPointF(*point) for point in path]))
            for ring, extra in (("black", 1), ("white", 0)) if is_round else ():
                if self._mouse is not None:
                    painter.setPen(QColor(ring))
                    radius = width / 2 + extra
                    painter.drawEllipse(QPointF(*self._mouse), radius, radius)

    def _takes_key(self, key: int) -> bool:
        if not (self._corners or self._stroke):
            return False
        if key == Qt.Key.Key_Escape:
            self.abandon()
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._close_polygon()
        return key in (Qt.Key.Key_Escape, Qt.Key.Key_Return, Qt.Key.Key_Enter)

    def _follow_mouse(self, event: Any, last: np.ndarray | None) -> None:
        kind, world = event.type(), to_world(self._viewer, self._mouse)
        is_left = event.button() == Qt.MouseButton.LeftButton
        if kind == QEvent.Type.MouseMove and self._stroke:
            self._stroke.append(world)
        elif kind == QEvent.Type.MouseMove and last is not None:
            if event.buttons() & ~Qt.MouseButton.LeftButton:
                camera = self._viewer.scene.camera
                camera.center = tuple(camera.center[-2:] + to_world(self._viewer, last) - world)
        elif is_left and kind == QEvent.Type.MouseButtonRelease:
            if self._stroke:
                self._finish([*self._end_stroke(), world])
        elif is_left and kind == QEvent.Type.MouseButtonDblClick and self.tool == POLYGON:
            self._close_polygon()
        elif is_left and self._pointer.is_on_mask:
            self._stroke, self._session.layers.is_held = [world], True
            QCoreApplication.setAttribute(_MERGES_MOVES, False)  # Or a bend is cut short.
        elif is_left and self._session.layers.mask is not None:
            self._session.workspace.alert(_NOT_PLAIN)

    def _end_stroke(self) -> list[np.ndarray]:
        stroke, self._stroke = self._stroke, []
        if stroke:
            QCoreApplication.setAttribute(_MERGES_MOVES, self._merged_moves)
            self._session.layers.release()
        self.update()
        return stroke

    def _finish(self, stroke: list[np.ndarray]) -> None:
        result, zoom = self._session.workspace.result, self._viewer.scene.camera.zoom
        if not result or not self._pointer.is_on_mask:
            return
        is_drag = bool(np.ptp(stroke, axis=0).max() * zoom > CLICK_PIXELS)
        if self.tool == POLYGON:
            self._extend_polygon(stroke if is_drag else stroke[:1], is_drag)
        elif self.tool != REGION:
            # In microns, so that the brush is round where the slide's pixels are not square.
            size, radius = result.provenance.slide.pixel_size[::-1], self.brush_microns / 2
            line = shapely.LineString(self._session.layers.to_slide(stroke) * size)
            painted = line.simplify(radius / 20).buffer(radius)
            self._done(shapely.transform(painted, lambda points: points / size), self.tool)
        elif not is_drag:
            self._done(shapely.Point(self._session.layers.to_slide(stroke[:1])[0]), REGION)

    def _extend_polygon(self, points: list[np.ndarray], is_drag: bool) -> None:
        is_lasso = is_drag and not self._corners
        gap = np.abs(points[-1] - (self._corners or points)[0]).max()
        is_near = gap * self._viewer.scene.camera.zoom <= 2 * CLICK_PIXELS
        is_closing = len(self._corners) > 2 and is_near
        self._corners += [] if is_closing and not is_drag else points
        if is_lasso or is_closing:
            self._close_polygon()

    def _close_polygon(self) -> None:
        if len(self._corners) > 2 and self._pointer.is_on_mask:
            self._done(shapely.Polygon(self._session.layers.to_slide(self._corners)), POLYGON)
            self.abandon()
