"""Showing the evidence of a region, a spot or a query."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from psygnal import Signal
from qtpy.QtCore import QRectF, QSize, Qt
from qtpy.QtGui import QColor, QIcon, QImage, QPainter, QPixmap
from qtpy.QtWidgets import QFrame, QPushButton, QScrollArea, QToolButton, QWidget

from napari_evseg.app.qt.layers.geometry import placed_on
from napari_evseg.app.qt.widgets import Aside, Note, side_by_side, stack
from napari_evseg.evidence import wording
from src_models.evseg.evidence.bank import Reading
from src_models.evseg.evidence.readings import MOST_SHOWN, track_record
from src_models.windows import Box, Pixels

# Statements with their raw scores as bars.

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


# The evidence of a region, a spot or a query: what can be said, with the raw scores behind it.

Statements = Sequence[dict[str, Any]]
THUMBNAIL_PIXELS = 52


class StatementRow(QWidget):
    """A shown statement, beside a picture of the spot that fits it best."""

    def __init__(self) -> None:
        super().__init__()
        self.statement, self.note = "", Note()
        self.picture = QToolButton(toolTip="The spot that fits best. Click to go there")
        self.picture.setIconSize(QSize(THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
        self.picture.setStyleSheet("padding: 0;")
        stack(self, side_by_side(self.picture, self.note, stretched=self.note), margin=0)

    def set(self, statement: dict[str, Any], reading: Reading | None, has_area: bool) -> None:
        share = f"Fits {statement['share']:.0%} of the region. " * has_area
        self.statement = statement["text"]
        self.note.say(f"{self.statement}\n{share}Confidence {statement['confidence']:.2f}.")
        self.note.setToolTip(track_record(reading))
        self.picture.hide()

    def show_picture(self, pixels: Pixels | None) -> None:
        """Without the slide's pixels, the button still leads there."""
        self.picture.setText("Go")
        self.picture.setIcon(QIcon())
        if pixels is not None:
            height, width = pixels.shape[:2]
            image = QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888)
            self.picture.setIcon(QIcon(QPixmap.fromImage(image.copy())))
        self.picture.show()


class Shown(QWidget):
    """The shown statements of one side of the bank, under a heading."""

    def __init__(self) -> None:
        super().__init__()
        self.heading, self.rows = Note(), [StatementRow() for _ in range(MOST_SHOWN)]
        self.heading.setStyleSheet("font-weight: bold;")
        stack(self, self.heading, *self.rows, margin=0).setSpacing(2)

    def set(
        self, heading: str, shown: Statements, readings: Mapping[str, Reading], has_area: bool
    ) -> None:
        self.setVisible(bool(shown))
        self.heading.setText(heading)
        for place, row in enumerate(self.rows):
            row.setVisible(place < len(shown))
            row.statement = ""
            if place < len(shown):
                row.set(shown[place], readings.get(shown[place]["text"]), has_area)


class EvidenceView(QScrollArea):
    spot_asked = Signal(str)
    """The picture of the statement with this text was clicked."""

    def __init__(self) -> None:
        super().__init__()
        self.readings: Mapping[str, Reading] = {}
        self.heading, self.unfamiliar, self.warning, self.nothing = (
            Note(),
            Aside(),
            Aside(),
            Aside(),
        )
        self.for_tumor, self.against_tumor = Shown(), Shown()
        self.raw = QPushButton("All raw scores", checkable=True)
        self.raw.setToolTip("Every statement's similarity to the model's queries, uncalibrated")
        self.positive, self.negative = Bars("Positive", BLUE), Bars("Negative", ORANGE)
        self.attention = Bars("Positive statements that it attends to", GREY)
        self._sides: tuple[Statements, Statements, Statements] = (), (), ()
        self._is_calibrated = False
        content = QWidget()
        said = self.unfamiliar, self.heading, self.warning, self.nothing
        raw = self.raw, self.positive, self.negative, self.attention
        stack(content, *said, self.for_tumor, self.against_tumor, *raw, margin=0).addStretch()
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.raw.toggled.connect(self._fill_bars)
        for row in self.rows:
            row.picture.clicked.connect(lambda *_, row=row: self.spot_asked.emit(row.statement))
        self.set("")

    @property
    def rows(self) -> list[StatementRow]:
        return self.for_tumor.rows + self.against_tumor.rows

    def set(
        self,
        heading: str,
        positive: Statements = (),
        negative: Statements = (),
        warning: str | None = None,
        *,
        attention: Statements = (),
        is_unfamiliar: bool = False,
        is_tumor: bool = True,
        has_area: bool = False,
    ) -> None:
        """Calibrated statements are said in words. Without any, the best raw scores stand in."""
        self._sides = positive, negative, attention
        self._is_calibrated = any(one["confidence"] is not None for one in (*positive, *negative))
        said = [wording.only_shown(side) * self._is_calibrated for side in (positive, negative)]
        self.heading.say(heading)
        self.unfamiliar.alert(wording.UNFAMILIAR * is_unfamiliar)
        self.warning.alert(wording.warning_text(warning) if warning else "")
        self.nothing.say(wording.NOTHING_FITS * (self._is_calibrated and not any(said)))
        against = "Why it might not be tumor" if is_tumor else "What it resembles"
        self.for_tumor.set("Why it looks like tumor", said[0], self.readings, has_area)
        self.against_tumor.set(against, said[1], self.readings, has_area)
        self.raw.setVisible(bool(positive or negative))
        self._fill_bars()

    def _fill_bars(self, *_: object) -> None:
        positive, negative, attention = self._sides
        for bars, side in ((self.positive, positive), (self.negative, negative)):
            if self.raw.isChecked():
                bars.set(sorted(side, key=lambda one: -one["score"]))
            else:
                bars.set(() if self._is_calibrated else wording.only_shown(side))
        is_open = self.raw.isChecked() or not self._is_calibrated
        self.attention.set(attention[:3] if is_open else (), is_relative=True)


# A frame around a part of the slide.


def frame_around(mask: Any, box: Box, name: str) -> tuple[Any, dict[str, Any], str]:
    """A layer that frames a box of the `mask` layer's pixels.

    It is made of vectors, since a shape would count as an area that the user has drawn.
    """
    corners = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) * box.shape + (box.top, box.left) - 0.5
    sides = np.stack([corners, np.roll(corners, -1, axis=0) - corners], axis=1)
    look = {"name": name, "edge_color": "cyan", "edge_width": 2, "vector_style": "line"}
    return sides, look | {"opacity": 1} | placed_on(mask, 1), "vectors"
