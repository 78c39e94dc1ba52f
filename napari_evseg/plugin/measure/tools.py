"""The buttons that outline an area on the slide. At most one is down."""

from collections.abc import Callable, Mapping
from functools import partial

import shapely
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QPushButton

from napari_evseg.plugin.correct.drawing import PAN, POLYGON, Drawing
from napari_evseg.plugin.pointer import Pointer
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.controls import Aside

_HOW = "Drag around it, or click its corners. The right button moves the slide."


class OutlineTools:
    def __init__(
        self,
        session: Session,
        buttons: Mapping[str, QPushButton],
        done: Callable[[str, shapely.Geometry], None],
    ) -> None:
        """`done` gets the button's key, and what was drawn as x and y in level-0 pixels."""
        self._buttons, self._done, self.hint = buttons, done, Aside()
        self.chosen: str | None = None
        self._drawing = Drawing(session, session.findChild(Pointer), self._finish)
        self._drawing.colour = QColor("black")
        for key, button in buttons.items():
            button.clicked.connect(partial(self._toggle, key))

    def choose(self, chosen: str | None) -> None:
        for key, button in self._buttons.items():
            button.setChecked(key == chosen)
        self.hint.say(f"{self._buttons[chosen].toolTip()}. {_HOW}" if chosen else "")
        if chosen or self.chosen:  # Or the pointer would be taken from another step's tool.
            self._drawing.take(POLYGON if chosen else PAN)
        self.chosen = chosen

    def _toggle(self, key: str, *_: object) -> None:
        self.choose(None if key == self.chosen else key)

    def _finish(self, area: shapely.Geometry, _: str) -> None:
        if self.chosen:
            self._done(self.chosen, area)
