"""The old and the new model side by side."""

import base64

from qtpy.QtCore import Qt
from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget

from napari_evseg.plugin.widgets.controls import Note

_SIDE = 150
_LEGEND = (
    "Where they differ most. Green is the model's tumor, yellow outlines yours, dark is unlabelled."
)


class ComparisonView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(3)
        self.pictures: list[QLabel] = []
        self._grid.addWidget(Note(_LEGEND), 0, 0, 1, 2)
        for place, title in enumerate(("Old model", "New model")):
            self._grid.addWidget(QLabel(title), 1, place)
        self.hide()

    def set(self, pairs: list[tuple[str, str]]) -> None:
        """Each pair is the old and the new model's picture of a patch, in base64."""
        while self.pictures:
            self.pictures.pop().deleteLater()
        for line, pair in enumerate(pairs, 2):
            for place, encoded in enumerate(pair):
                picture, label = QPixmap(), QLabel()
                picture.loadFromData(base64.b64decode(encoded))
                fit = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
                label.setPixmap(picture.scaled(_SIDE, _SIDE, *fit))
                self._grid.addWidget(label, line, place)
                self.pictures.append(label)
        self.setVisible(bool(pairs))
