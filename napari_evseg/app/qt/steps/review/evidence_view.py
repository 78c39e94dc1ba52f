"""Showing the calibrated statements that fit a region, a spot or a query."""

from collections.abc import Callable, Mapping, Sequence

from psygnal import Signal
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QFrame, QScrollArea, QToolButton, QWidget

from napari_evseg.app.qt.widgets import Aside, Note, side_by_side, stack
from napari_evseg.evidence import wording
from napari_evseg.evidence.wording import Listed
from src_models.evseg.evidence.bank import Reading
from src_models.evseg.evidence.readings import MOST_SHOWN, track_record
from src_models.windows import Pixels

THUMBNAIL_PIXELS = 52
Figures = Callable[[Listed], str]
"""Words the numbers that stand under a statement."""


def confidence_text(statement: Listed) -> str:
    return f"Confidence {statement['confidence']:.2f}."


class StatementRow(QWidget):
    """A statement with its figures, beside a picture of the spot that it fits best."""

    def __init__(self) -> None:
        super().__init__()
        self.statement, self.note = "", Note()
        self.picture = QToolButton(toolTip="The spot that fits best. Click to go there")
        self.picture.setIconSize(QSize(THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
        self.picture.setStyleSheet("padding: 0;")
        stack(self, side_by_side(self.picture, self.note, stretched=self.note), margin=0)

    def set(self, text: str, figures: str, reading: Reading | None) -> None:
        self.statement = text
        self.note.say(f"{text}\n{figures}")
        self.note.setToolTip(track_record(reading))
        self.picture.hide()

    def show_picture(self, pixels: Pixels | None) -> None:
        """Show the button that leads to the best spot, with its picture if the slide is open."""
        self.picture.setText("Go")
        self.picture.setIcon(QIcon())
        if pixels is not None:
            height, width = pixels.shape[:2]
            image = QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888)
            self.picture.setIcon(QIcon(QPixmap.fromImage(image.copy())))
        self.picture.show()


class StatementList(QWidget):
    """The shown statements of one side of the bank, under a heading. It hides while empty."""

    def __init__(self) -> None:
        super().__init__()
        self.heading, self.rows = Note(), [StatementRow() for _ in range(MOST_SHOWN)]
        self.heading.setStyleSheet("font-weight: bold;")
        stack(self, self.heading, *self.rows, margin=0).setSpacing(2)

    def set(
        self, heading: str, shown: list[Listed], figures: Figures, readings: Mapping[str, Reading]
    ) -> None:
        self.setVisible(bool(shown))
        self.heading.setText(heading)
        for row in self.rows[len(shown) :]:
            row.statement = ""
            row.hide()
        for row, statement in zip(self.rows, shown, strict=False):
            row.set(statement["text"], figures(statement), readings.get(statement["text"]))
            row.show()


class EvidenceView(QScrollArea):
    """A heading, any warnings, and the statements for and against tumor. `footers` follow them."""

    spot_asked = Signal(str)
    """The picture of the statement with this text was clicked."""

    def __init__(self, *footers: QWidget) -> None:
        super().__init__()
        self.readings: Mapping[str, Reading] = {}
        """The bank's probes, by their statements' texts. Each tells how reliable it is."""
        self.heading, self.unfamiliar = Note(), Aside()
        self.warning, self.nothing = Aside(), Aside()
        self.for_tumor, self.against_tumor = StatementList(), StatementList()
        content = QWidget()
        notes = self.unfamiliar, self.heading, self.warning, self.nothing
        stack(content, *notes, self.for_tumor, self.against_tumor, *footers, margin=0).addStretch()
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        for row in self.rows:
            row.picture.clicked.connect(lambda *_, row=row: self.spot_asked.emit(row.statement))
        self.set("")

    @property
    def rows(self) -> list[StatementRow]:
        return self.for_tumor.rows + self.against_tumor.rows

    def set(
        self,
        heading: str,
        positive: Sequence[Listed] = (),
        negative: Sequence[Listed] = (),
        warning: str | None = None,
        *,
        figures: Figures = confidence_text,
        is_unfamiliar: bool = False,
        is_tumor: bool = True,
    ) -> None:
        """Show those of an area's statements that fit it, or say that none does."""
        reasons, doubts = wording.only_shown(positive), wording.only_shown(negative)
        was_judged = self.readings and (positive or negative)
        self.heading.say(heading)
        self.unfamiliar.alert(wording.UNFAMILIAR if is_unfamiliar else "")
        self.warning.alert(wording.warning_text(warning) if warning else "")
        self.nothing.say(wording.NOTHING_FITS if was_judged and not (reasons or doubts) else "")
        against = "Why it might not be tumor" if is_tumor else "What it resembles"
        self.for_tumor.set("Why it looks like tumor", reasons, figures, self.readings)
        self.against_tumor.set(against, doubts, figures, self.readings)
