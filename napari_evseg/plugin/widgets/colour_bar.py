"""The key to the probability's colours."""

from typing import Any

from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QLinearGradient, QPainter
from qtpy.QtWidgets import QWidget

from napari_evseg.plugin.layers.looks import PROBABILITY_COLOURS

_PALE_TISSUE = QColor(240, 220, 230)


class ColourBar(QWidget):
    def __init__(self) -> None:
        super().__init__(toolTip="The model's probability of tumor, as it is coloured on the slide")
        self.setFixedHeight(18)

    def paintEvent(self, _: Any) -> None:
        gradient = QLinearGradient(0, 0, self.width(), 0)
        for probability, colour in PROBABILITY_COLOURS.items():
            gradient.setColorAt(probability, QColor.fromRgbF(*colour))
        inner, align = QRectF(self.rect()).adjusted(3, 0, -3, 0), Qt.AlignmentFlag
        labels = {align.AlignLeft: "0", align.AlignHCenter: "0.5", align.AlignRight: "1"}
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), _PALE_TISSUE)
            painter.fillRect(self.rect(), gradient)
            painter.setPen(QColor("black"))
            for side, text in labels.items():
                painter.drawText(inner, side | align.AlignVCenter, text)
