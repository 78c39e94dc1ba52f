"""The Score tab: how the mask agrees with a person's outlines, and where it does not."""

import math
from typing import Any

import numpy as np
from qtpy.QtWidgets import QCheckBox, QLabel, QLineEdit, QPushButton, QWidget

from napari_evseg.annotations.class_names import ClassChoice
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.measure.bed_controls import ask_for_outlines
from napari_evseg.app.qt.table import Column, Table
from napari_evseg.app.qt.widgets import Note, Room, scrolled, side_by_side
from napari_evseg.app.workspace.measuring import Measuring
from napari_evseg.measurements import wording
from napari_evseg.measurements.record import Measurements

_START = "Choose a pathologist's outlines of tumor and other tissue, to score the mask within them."
_KEY = "On the slide, missed tumor is magenta, and tumor that is not outlined as such is blue."
_ONLY_TUMOR = "If all tumor is outlined, tick All else is not tumor, and choose the file again."
_MARKS_HEIGHT, _LEAST_VIEW_UM = 90, 300


class ScoreTab(QWidget):
    """The step sets its `text` while there is nothing to show."""

    def __init__(self, session: Session, measuring: Measuring) -> None:
        super().__init__()
        self._session, self._measuring = session, measuring
        self._shown: Measurements | None = None
        self.load = QPushButton("Outlines…", toolTip="Choose an annotation file to score against")
        self.rest = QCheckBox(
            "All else is not tumor", toolTip="Score the tissue outside the next file's outlines too"
        )
        self.forget = QPushButton("Forget", toolTip="Stop scoring against these outlines")
        self.tumor, self.other = (
            QLineEdit(
                placeholderText="by name",
                toolTip=f"The next file's classes that are {role}, with commas between them, "
                "where their names do not tell",
            )
            for role in ("tumor", "not tumor")
        )
        self.text, self.marks = Note(), Table()
        self.marks.setToolTip("Your own marks within the outlines. Click one to see it")
        self.marks.setMinimumHeight(_MARKS_HEIGHT)
        classes = side_by_side(QLabel("Tumor"), self.tumor, QLabel("Not tumor"), self.other)
        file = side_by_side(self.load, self.rest, self.forget, stretched=self.rest)
        page = scrolled(self, file, classes, Room(11, self.text), self.marks)
        page.widget().layout().setStretchFactor(self.marks, 10)
        self.load.clicked.connect(self._import)
        self.forget.clicked.connect(lambda: measuring.set_reference(()))
        self.marks.picked.connect(self._visit)

    def refresh(self) -> None:
        measured = self._measuring.measured
        self.load.setEnabled(measured is not None)
        self.forget.setEnabled(bool(measured and measured.reference))
        if measured is not self._shown:
            self._shown, marks = (
                measured,
                measured.score.marks if measured and measured.score else (),
            )
            columns: list[tuple[str, list[Any], Any]] = [
                ("Your marks", [mark.marked_as for mark in marks], str),
                ("mm²", [mark.area_mm2 for mark in marks], "{:.3f}".format),
                ("x, y", [f"{mark.x:.0f}, {mark.y:.0f}" for mark in marks], str),
            ]
            self.marks.fill([Column(title, np.array(own), text) for title, own, text in columns])

    @staticmethod
    def lines(measured: Measurements) -> list[str]:
        if not measured.score:
            return ["These outlines give no score."] if measured.reference else [_START]
        agreement, overlap = measured.agreement, measured.score.final
        hint = [] if overlap.extra + overlap.neither else [_ONLY_TUMOR]
        return [*wording.score_lines(agreement), *agreement.warnings(), *hint, _KEY]

    def _import(self) -> None:
        if path := ask_for_outlines(self, "Outlines to score the mask against"):
            tumor, other = (
                [name.strip() for name in field.text().split(",") if name.strip()]
                for field in (self.tumor, self.other)
            )
            classes = ClassChoice(tumor, other=other)
            self._measuring.score_against(path, classes, self.rest.isChecked())

    def _visit(self, row: int) -> None:
        if (measured := self._shown) and measured.score:
            mark = measured.score.marks[row]
            reach = max(_LEAST_VIEW_UM, 1000 * math.sqrt(mark.area_mm2)) / measured.bed.slide.mpp
            bounds = mark.x - reach, mark.y - reach, mark.x + reach, mark.y + reach
            self._session.layers.show_bounds(bounds)
