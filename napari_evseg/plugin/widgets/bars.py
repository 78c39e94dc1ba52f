"""Statements with their scores as bars."""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QFrame, QScrollArea, QWidget

from napari_evseg.evidence.wording import warning_text
from napari_evseg.plugin.widgets.controls import Note, stack

FULL_SCORE = 0.2
_BLUE, _ORANGE, _GREY = (
    QColor(*rgb, 120) for rgb in ((0, 130, 230), (235, 125, 0), (140, 140, 140))
)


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
    def __init__(self, title: str, count: int, colour: QColor) -> None:
        super().__init__()
        heading = Note(title)
        heading.setStyleSheet("font-weight: bold;")
        self.bars = [Bar(colour) for _ in range(count)]
        stack(self, heading, *self.bars, margin=0).setSpacing(2)

    def set(self, statements: Sequence[dict[str, Any]], full: float) -> None:
        self.setVisible(bool(statements))
        for place, bar in enumerate(self.bars):
            bar.setVisible(place < len(statements))
            if place < len(statements):
                bar.set(statements[place]["text"], statements[place]["score"], full)


class Details(QScrollArea):
    """The evidence of one region or query."""

    def __init__(self, hint: str) -> None:
        super().__init__()
        self.heading, self.warning = Note(), Note()
        self.positive = Bars("Positive evidence", 4, _BLUE)
        self.negative = Bars("Negative evidence", 3, _ORANGE)
        self.attention = Bars("Positive statements that it attends to", 3, _GREY)
        content = QWidget()
        parts = self.heading, self.warning, self.positive, self.negative, self.attention
        stack(content, *parts, margin=0).addStretch()
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.set(hint)

    def set(
        self,
        heading: str,
        positive: Sequence[dict[str, Any]] = (),
        negative: Sequence[dict[str, Any]] = (),
        warning: str | None = None,
        attention: Sequence[dict[str, Any]] = (),
    ) -> None:
        self.heading.say(heading)
        self.warning.alert(warning_text(warning) if warning else "")
        self.warning.setVisible(bool(warning))
        full = max([FULL_SCORE] + [one["score"] for one in (*positive, *negative)])
        self.positive.set(positive, full)
        self.negative.set(negative, full)
        self.attention.set(attention, attention[0]["score"] if attention else 1)
