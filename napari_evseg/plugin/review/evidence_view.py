"""The evidence of a region, a spot or a query: what can be said, with the raw scores behind it."""

from collections.abc import Mapping, Sequence
from typing import Any

from psygnal import Signal
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QFrame, QPushButton, QScrollArea, QToolButton, QWidget

from napari_evseg.evidence import wording
from napari_evseg.plugin.review.bars import BLUE, GREY, ORANGE, Bars
from napari_evseg.plugin.widgets.controls import Aside, Note, side_by_side, stack
from src_models.evidence.bank import Reading
from src_models.evidence.readings import MOST_SHOWN, track_record
from src_models.windows import Pixels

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
