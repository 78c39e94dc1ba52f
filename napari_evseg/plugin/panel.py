"""The panel: a header that is always visible, and under it the steps of the work."""

from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QTabWidget, QWidget

from napari_evseg.plugin.cohort.step import CohortStep
from napari_evseg.plugin.correct.step import CorrectStep
from napari_evseg.plugin.export.step import ExportStep
from napari_evseg.plugin.header import Header
from napari_evseg.plugin.keys import Keys
from napari_evseg.plugin.measure.step import MeasureStep
from napari_evseg.plugin.pointer import Pointer
from napari_evseg.plugin.review.step import ReviewStep
from napari_evseg.plugin.segment.step import SegmentStep
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.train.step import TrainStep
from napari_evseg.plugin.widgets.controls import stack


class Panel(QWidget):
    def __init__(self, viewer: Any, parent: QWidget) -> None:
        super().__init__(parent)
        self.hide()
        self.viewer, self.session = viewer, (session := Session(viewer))
        self.workspace = session.workspace
        self.last_dock: QWidget | None = None
        self.pointer = Pointer(session)
        self.header = Header(session)
        self.segment, self.review = SegmentStep(session), ReviewStep(session, self.pointer)
        self.correct, self.train = CorrectStep(session, self.pointer), TrainStep(session)
        self.measure, self.export = MeasureStep(session), ExportStep(session)
        self.cohort = CohortStep(session, self.pointer)
        self.keys = Keys(session, self.pointer, self.review, self.correct)
        self.steps = QTabWidget(documentMode=True)
        # With napari's own padding and font, the seven names would not fit into the dock.
        self.steps.tabBar().setStyleSheet("QTabBar::tab { padding: 4px 2px; font-size: 9pt; }")
        self.steps.tabBar().setExpanding(True)
        self.steps.tabBar().setDrawBase(False)
        self._steps = {
            "Segment": (self.segment, "Find the tumor"),
            "Review": (self.review, "Go through the regions, and read their evidence"),
            "Correct": (self.correct, "Change the mask by hand"),
            "Train": (self.train, "Retrain the model on your marks"),
            "Measure": (self.measure, "Measure the tumor bed, its margin and your outlines"),
            "Export": (self.export, "Save the mask for other programs"),
            "Cohort": (self.cohort, "Segment and review many slides"),
        }
        for name, (step, tip) in self._steps.items():
            self.steps.setTabToolTip(self.steps.addTab(step, name), tip)
        stack(self, self.header, self.steps).setStretchFactor(self.steps, 1)
        self.review.bank.retraining_asked.connect(self._retrain_with)
        self.workspace.cohort_asked.connect(lambda: self.show_step("Cohort"))
        self.workspace.changed.emit()

    def show_step(self, name: str) -> None:
        self.steps.setCurrentWidget(self._steps[name][0])

    def _retrain_with(self, bank: Path, parent: str) -> None:
        self.train.start_from(parent, bank)
        self.show_step("Train")
