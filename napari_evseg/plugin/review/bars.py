"""Statements with their raw scores as bars."""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import QRectF
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QWidget

from napari_evseg.plugin.widgets.controls import Note, stack

FULL_SCORE = 0.2
BLUE, ORANGE, GREY = (QColor(*rgb, 120) for rgb in ((0, 130, 230), (235, 125, 0), (140, 140, 140)))


class Bar(Note):
    """The statement is written over its bar, which saves the dock's width."""

    def __init__(self, colour: QColor) -> None:
        super().__init__()
        self._colour, self._share = colour, 0.0
        self.setStyleSheet("background: transparent;")

    def set(self, text: str, score: float, full: float) -> None:
        self._share = min(1, max(0, score / full))
        self.setText(f"{score:+.3f}  {text}")
        self.update()

    def paintEvent(self, event: Any) -> None:
        with QPainter(self) as painter:
            painter.fillRect(QRectF(0, 0, self.width() * self._share, self.height()), self._colour)
        super().paintEvent(event)


class Bars(QWidget):
    def __init__(self, title: str, colour: QColor) -> None:
        super().__init__()
        heading = Note(title)
        heading.setStyleSheet("font-weight: bold;")
        self.bars: list[Bar] = []
        self._colour, self._layout = colour, stack(self, heading, margin=0)
        self._layout.setSpacing(2)

    def set(self, statements: Sequence[dict[str, Any]], *, is_relative: bool = False) -> None:
        """A weak score gets a short bar, unless the bars are relative to the best one."""
        self.setVisible(bool(statements))
        full = max([1e-6 if is_relative else FULL_SCORE] + [one["score"] for one in statements])
        while len(self.bars) < len(statements):
            self.bars.append(Bar(self._colour))
            self._layout.addWidget(self.bars[-1])
        for place, bar in enumerate(self.bars):
            bar.setVisible(place < len(statements))
            if place < len(statements):
                bar.set(statements[place]["text"], statements[place]["score"], full)
