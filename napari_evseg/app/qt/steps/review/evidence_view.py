"""The statements for and against tumor, side by side, for a region, a spot or a query."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from psygnal import Signal
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QSizePolicy, QToolButton, QVBoxLayout, QWidget

from napari_evseg.app.qt.widgets import Line, Note, Page, plain_tip, side_by_side, stack
from napari_evseg.app.workspace.review import Example
from napari_evseg.evidence import wording
from napari_evseg.evidence.wording import Listed
from napari_evseg.result.records.frames import Point
from src_models.evseg.evidence.bank import Statement
from src_models.evseg.evidence.readings import MOST_SHOWN, track_record
from src_models.evseg.evidence.scoring import Scorer

THUMBNAIL_PIXELS = 64
_CONFIDENCE = "Conf. is the model's confidence where it fits."
Figures = Callable[[Listed], str]
"""Words the numbers that stand beside a statement's picture."""


class _Lines(Note):
    """A note as high as so many lines, so that nothing under it moves with its text."""

    def __init__(self, lines: int) -> None:
        super().__init__()
        self._lines = lines
        self.setAlignment(Qt.AlignmentFlag.AlignTop)

    def showEvent(self, _: Any) -> None:  # Only now does it have napari's font.
        self.setFixedHeight(self._lines * (self.fontMetrics().lineSpacing() + 1))


def share_height(layout: QVBoxLayout, table: QWidget, details: QWidget) -> None:
    """Divide a tab's spare height between its table and its evidence, whatever they hold."""
    for widget, stretch in ((table, 1), (details, 3)):
        widget.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
        widget.setMinimumHeight(84)
        layout.setStretchFactor(widget, stretch)


def confidence_text(statement: Listed) -> str:
    return f"Conf. {statement['confidence']:.2f}"


def share_text(statement: Listed) -> str:
    return f"Fits {statement['share']:.0%} of it\n{confidence_text(statement)}"


class StatementRow(QWidget):
    """A statement under its figures, and a picture of the spot that it fits best."""

    def __init__(self) -> None:
        super().__init__()
        self.statement, self.figures, self.note = "", _Lines(4), _Lines(3)
        self.point: Point | None = None
        self.picture = QToolButton(toolTip="The spot that fits best. Click to go there")
        self.picture.setIconSize(QSize(THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
        self.picture.setStyleSheet("padding: 0; margin: 0;")
        self.picture.setFixedSize(THUMBNAIL_PIXELS, THUMBNAIL_PIXELS)
        top = side_by_side(self.picture, self.figures, stretched=self.figures)
        stack(self, top, self.note, margin=0).setSpacing(1)

    def set(self, statement: Statement, figures: str, record: str, example: Example | None) -> None:
        self.statement, self.point = statement.text, example.point if example else None
        self.note.say(statement.text)
        self.figures.say(figures)
        self.setToolTip("".join(map(plain_tip, (statement.text, record, _CONFIDENCE))))
        self.picture.setEnabled(example is not None)
        self.picture.setText("Go" if example else "")
        self.picture.setIcon(QIcon())
        if example and (pixels := example.pixels) is not None:
            height, width = pixels.shape[:2]
            image = QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888)
            self.picture.setIcon(QIcon(QPixmap.fromImage(image.copy())))


class StatementList(QWidget):
    """The shown statements of one side of the bank, under a heading."""

    def __init__(self) -> None:
        super().__init__()
        self.heading, self.nothing = Line(), Note(wording.NOTHING_FITS)
        self.rows = [StatementRow() for _ in range(MOST_SHOWN)]
        self.heading.setStyleSheet("font-weight: bold;")
        stack(self, self.heading, *self.rows, self.nothing, margin=0).addStretch()


class EvidenceView(QWidget):
    """A heading, a line for what the area resembles or for a warning, and the two sides."""

    spot_asked = Signal(Point)
    """The picture of this spot was clicked."""

    def __init__(self) -> None:
        super().__init__()
        self.statements: dict[str, Statement] = {}
        """The bank by its texts. It is empty if they are not calibrated."""
        self.heading, self.remark = Line(), Line()
        self.remark.setFixedHeight(self.fontMetrics().lineSpacing() + 10)  # As high as an alert.
        self.for_tumor, self.against_tumor = StatementList(), StatementList()
        self._sides = side_by_side(self.for_tumor, self.against_tumor)
        for place in range(2):
            self._sides.layout().setStretch(place, 1)
        self.body = Page(self._sides)
        stack(self, self.heading, self.remark, self.body, margin=0).setSpacing(1)
        for row in self.rows:
            row.picture.clicked.connect(lambda *_, row=row: self.spot_asked.emit(row.point))
        self.set("")

    @property
    def rows(self) -> list[StatementRow]:
        return self.for_tumor.rows + self.against_tumor.rows

    def set_scorer(self, scorer: Scorer | None) -> None:
        self.statements = {one.text: one for one in scorer.statements} if scorer else {}

    def set(
        self,
        heading: str,
        positive: Sequence[Listed] = (),
        negative: Sequence[Listed] = (),
        warning: str | None = None,
        *,
        remark: str = "",
        figures: Figures = confidence_text,
        examples: Mapping[str, Example] = {},
        is_unfamiliar: bool = False,
        is_tumor: bool = True,
    ) -> None:
        """Show those of an area's statements that fit it, or say that none does."""
        self.heading.say(heading)
        warnings = [wording.UNFAMILIAR] * is_unfamiliar
        warnings += [wording.warning_text(warning)] if warning else []
        self.remark.say(" ".join([*warnings, remark]).strip(), is_alert=bool(warnings))
        self._sides.setVisible(bool(self.statements and (positive or negative)))
        self.for_tumor.heading.setText("For tumor")
        self.for_tumor.nothing.say(wording.NOTHING_FITS if is_tumor else "Given only for tumor.")
        self.against_tumor.heading.setText("Against tumor" if is_tumor else "It resembles")
        for side, statements in ((self.for_tumor, positive), (self.against_tumor, negative)):
            shown = wording.only_shown(statements) if self.statements else []
            side.nothing.setVisible(not shown)
            for place, row in enumerate(side.rows):
                row.statement = ""
                row.setVisible(place < len(shown))
            for row, listed in zip(side.rows, shown, strict=False):
                statement = self.statements[listed["text"]]
                record = track_record(statement.reading, is_tumor=is_tumor)
                row.set(statement, figures(listed), record, examples.get(statement.text))
