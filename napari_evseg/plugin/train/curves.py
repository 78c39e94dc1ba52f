"""A training run's curves."""

from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

_FEW_POINTS = 12


class Curve(QWidget):
    def __init__(self, title: str, colour: str) -> None:
        super().__init__()
        self._title, self._colour = title, QColor(colour)
        self.points: list[tuple[int, float]] = []
        self.setFixedHeight(80)

    def set(self, points: list[tuple[int, float]]) -> None:
        """Each point is a step and a value."""
        self.points = points
        self.update()

    def paintEvent(self, _: Any) -> None:
        frame = QRectF(self.rect()).adjusted(2, 18, -2, -2)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            latest = f": {self.points[-1][1]:.1f}" if self.points else ""
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignTop, self._title + latest)
            painter.setPen(QColor(128, 128, 128, 120))
            painter.drawRect(frame)
            if not self.points:
                return
            steps, values = np.array(self.points).T
            inner = frame.adjusted(4, 4, -4, -4)
            x = inner.left() + inner.width() * steps / steps.max()
            middle, span = (values.min() + values.max()) / 2, max(np.ptp(values), 1)
            y = inner.center().y() - inner.height() * (values - middle) / span
            line = [QPointF(*point) for point in zip(x, y, strict=True)]
            painter.setPen(QPen(self._colour, 1.5))
            painter.drawPolyline(QPolygonF(line))
            for point in line if len(line) < _FEW_POINTS else ():
                painter.drawEllipse(point, 2, 2)
