"""The mouse on the canvas, heard from Qt directly: napari skips moves when it is busy."""

from typing import Any, Protocol

import numpy as np
from napari.layers import Labels, Points, Shapes
from psygnal import Signal
from qtpy.QtCore import QEvent, QObject, Qt

from napari_evseg.plugin.layers.geometry import is_plain_view, to_world
from napari_evseg.plugin.layers.sources import role_of
from napari_evseg.plugin.napari_private import canvas_widget
from napari_evseg.plugin.session import Session
from napari_evseg.store.frames import Point

CLICK_PIXELS = 5
MOUSE_EVENTS = (
    QEvent.Type.MouseButtonPress,
    QEvent.Type.MouseButtonDblClick,
    QEvent.Type.MouseMove,
    QEvent.Type.MouseButtonRelease,
)


class Tool(Protocol):
    def takes(self, event: Any) -> bool:
        """Handle an event of the canvas, and say whether napari should be kept from it."""


class Pointer(QObject):
    clicked = Signal(Point)
    """The left button was clicked on the slide, and no tool wanted that."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session, self._viewer = session, session.viewer
        self.tool: Tool | None = None
        self._position: np.ndarray | None = None
        self._pressed: np.ndarray | None = None
        self.canvas = canvas_widget(session.viewer)
        self.canvas.installEventFilter(self)

    @property
    def is_lent(self) -> bool:
        """Whether the selected layer is one that the user edits with napari's own tools."""
        active = self._viewer.layers.selection.active
        is_editable = isinstance(active, Labels | Points | Shapes) and not role_of(active)
        return is_editable and active.visible

    @property
    def is_on_mask(self) -> bool:
        """Whether a point of the canvas can be turned into a place in the result on screen."""
        return self._session.layers.mask is not None and is_plain_view(self._viewer)

    @property
    def place(self) -> Point | None:
        """Where on the slide the mouse is."""
        if self._position is None or not self.is_on_mask:
            return None
        world = to_world(self._viewer, [self._position])
        return Point(*self._session.layers.to_slide(world)[0].tolist())

    def eventFilter(self, _: QObject, event: Any) -> bool:
        kind = event.type()
        if kind in MOUSE_EVENTS:
            self._position = np.array([event.position().x(), event.position().y()])
        elif kind == QEvent.Type.Leave:
            self._position = None
        elif kind != QEvent.Type.KeyPress:
            return False
        if self.tool and self.tool.takes(event):
            return True
        if kind == QEvent.Type.MouseButtonPress and event.button() == Qt.MouseButton.LeftButton:
            self._pressed = self._position
        elif kind == QEvent.Type.MouseButtonRelease and self._pressed is not None:
            is_click = np.abs(self._position - self._pressed).max() <= CLICK_PIXELS
            self._pressed = None
            is_drawing = not getattr(self._viewer.layers.selection.active, "mouse_pan", True)
            if is_click and not is_drawing and (place := self.place):
                self.clicked.emit(place)
        return False
