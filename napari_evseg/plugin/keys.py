"""Keys that work while some step of the panel shows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QEvent, QObject
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QWidget

from napari_evseg.plugin.napari_private import main_window
from napari_evseg.plugin.pointer import Pointer
from napari_evseg.plugin.session import Session
from napari_evseg.store.classes import Label


class StepKeys(QObject):
    def __init__(
        self,
        session: Session,
        pointer: Pointer,
        actions: dict[str, Callable[[], object]],
        *steps: QWidget,
    ) -> None:
        super().__init__(session)
        self._pointer, self._steps = pointer, steps
        self._shortcuts = []
        for key, action in actions.items():
            shortcut = QShortcut(QKeySequence(key), main_window(session.viewer))
            shortcut.setAutoRepeat(False)  # A held key would judge regions that nobody has seen.
            shortcut.activated.connect(action)
            self._shortcuts.append(shortcut)
        for step in steps:
            step.installEventFilter(self)
        session.viewer.layers.selection.events.active.connect(self._offer)
        self._offer()

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Show, QEvent.Type.Hide):
            self._offer()
        return False

    def _offer(self, _: Any = None) -> None:
        """A layer that the user is editing has its own use for these keys."""
        is_on = any(step.isVisible() for step in self._steps) and not self._pointer.is_lent
        for shortcut in self._shortcuts:
            shortcut.setEnabled(is_on)


class Keys(StepKeys):
    """Verdicts, Undo and Redo."""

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
