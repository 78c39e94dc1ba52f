"""The keys and the mouse on the canvas."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np
from napari.layers import Labels, Points, Shapes
from psygnal import Signal
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QApplication, QWidget

from napari_evseg.app.qt.layers.geometry import is_plain_view, is_slide, role_of, to_world
from napari_evseg.app.qt.napari_private import canvas_widget, main_window
from napari_evseg.app.qt.session import Session
from napari_evseg.result.records.classes import Label
from napari_evseg.result.records.frames import Point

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
    """Follows the mouse on the canvas, and passes its events to the drawing tool, if any.

    It listens to Qt directly, since napari skips moves when it is busy.
    """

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
        """Whether napari's own tools have the mouse, to edit the user's selected layer."""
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


def _shortcut(session: Session, key: str, action: Callable[[], object]) -> QShortcut:
    shortcut = QShortcut(QKeySequence(key), main_window(session.viewer))
    shortcut.setAutoRepeat(False)  # A held key would judge regions and slides that nobody has seen.
    shortcut.activated.connect(action)
    return shortcut


class OverlayHider(QObject):
    """Hides every layer but the slide while H is held down.

    The layers are made clear. Making them invisible would read them again, and change what is
    measured.
    """

    toggled = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._viewer, self._opacities = session.viewer, dict[Any, float]()
        self._watched: list[QObject] = []
        self.shortcut = _shortcut(session, "H", self._hide)
        self._viewer.layers.events.inserted.connect(self._clear_layers)

    @property
    def is_hiding(self) -> bool:
        return bool(self._watched)

    def eventFilter(self, _: QObject, event: Any) -> bool:
        kind = event.type()
        is_release = kind == QEvent.Type.KeyRelease and not event.isAutoRepeat()
        # Once another window is active, the release goes there.
        if kind == QEvent.Type.WindowDeactivate or (is_release and event.key() == Qt.Key.Key_H):
            self._restore()
        return False

    def _hide(self) -> None:
        window = QApplication.activeWindow()
        self._watched = [window.windowHandle(), window, canvas_widget(self._viewer)]
        for watched in self._watched:
            watched.installEventFilter(self)
        self._clear_layers()
        self.toggled.emit()

    def _clear_layers(self, _: Any = None) -> None:
        for layer in self._viewer.layers if self.is_hiding else ():
            if layer.opacity and not is_slide(layer):
                self._opacities[layer], layer.opacity = layer.opacity, 0

    def _restore(self) -> None:
        while self._watched:
            self._watched.pop().removeEventFilter(self)
        while self._opacities:
            layer, opacity = self._opacities.popitem()
            layer.opacity = layer.opacity or opacity
        self.toggled.emit()


class StepKeys(QObject):
    """Shortcuts that work only while one of the given steps of the panel shows.

    A field that is being typed in gets the keys first.
    """

    def __init__(
        self,
        session: Session,
        pointer: Pointer,
        actions: Mapping[str, Callable[[], object]],
        *steps: QWidget,
    ) -> None:
        super().__init__(session)
        self._pointer, self._steps = pointer, steps
        self._shortcuts = [_shortcut(session, key, action) for key, action in actions.items()]
        for step in steps:
            step.installEventFilter(self)
        session.viewer.layers.selection.events.active.connect(self._offer)
        self._offer()

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Show, QEvent.Type.Hide):
            self._offer()
        return False

    def _offer(self, _: Any = None) -> None:
        """Switch the keys on or off. A layer that the user is editing has its own use for them."""
        is_on = any(step.isVisible() for step in self._steps) and not self._pointer.is_lent
        for shortcut in self._shortcuts:
            shortcut.setEnabled(is_on)


class EditKeys(StepKeys):
    """The shortcuts of Review and Correct: accept, reject, undo and redo."""

    def __init__(self, session: Session, pointer: Pointer, *steps: QWidget) -> None:
        actions: dict[str, Callable[[], object]] = {
            "A": partial(self._judge, "tumor"),
            "R": partial(self._judge, "background"),
            "Ctrl+Z": session.workspace.editing.undo,
            "Ctrl+Shift+Z": session.workspace.editing.redo,
        }
        super().__init__(session, pointer, actions, *steps)
        self._workspace = session.workspace

    def _judge(self, label: Label) -> None:
        if self._workspace.selection:
            self._workspace.review.judge(label)
        elif point := self._pointer.place:
            self._workspace.editing.judge(point, label)
        else:
            self._workspace.alert("Point at a region, or select one, and press the key again.")
