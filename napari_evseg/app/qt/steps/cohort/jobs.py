"""The controls for work on all slides: segmenting, teaching and exporting."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import (
    QFileDialog,
    QLabel,
    QLineEdit,
    QMenu,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QStackedLayout,
    QWidget,
)

from napari_evseg.app.qt import widgets
from napari_evseg.app.qt.widgets import Line, side_by_side
from napari_evseg.app.workspace.cohort import OpenCohort
from napari_evseg.app.workspace.workspace import ASK_RESOLUTION, Workspace
from napari_evseg.cohort import report
from napari_evseg.cohort.exporting import EXPORTS, NO_FORMAT
from napari_evseg.teaching.files import SUFFIX
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError

_EXPORTS = {
    "The table, the report and the methods…": [NO_FORMAT],
    "Those, and a page for each slide…": ["html"],
    "Those, a page and GeoJSON for each slide…": ["html", "geojson"],
    "Those, and a macrodissection sheet for each slide…": ["pdf"],
}


class JobControls(QWidget):
    """The jobs' buttons. The step places the main three. The rest make way for the progress."""

    def __init__(self, workspace: Workspace, cohort: OpenCohort) -> None:
        super().__init__()
        self._workspace, self._cohort, self._jobs = workspace, cohort, cohort.jobs
        self.segment = QPushButton("Segment all")
        self.teach = QPushButton("Teach all", toolTip="Apply a saved lesson to the slides shown")
        self.undo = QPushButton("Undo Teach all", toolTip="Each slide gets back the lesson it had")
        self.export = QPushButton("Export", toolTip="The table, with a report for the browser")
        self.exports = QMenu(self)
        for text, formats in _EXPORTS.items():
            self.exports.addAction(text, partial(self._export, formats))
        self.export.setMenu(self.exports)
        self.again = QPushButton("Segment all again…")
        self.resolution = QLineEdit(toolTip=f"For each slide that states none. {ASK_RESOLUTION}")
        rare = side_by_side(QLabel("µm/px"), self.resolution, self.again, self.undo)
        self.bar, self.stage = QProgressBar(textVisible=False), Line()
        self.bar.setFixedSize(80, 14)
        self.stop = QPushButton("Stop", toolTip="What is done is kept")
        self._rows = QStackedLayout(self)
        self._rows.addWidget(rare)
        self._rows.addWidget(side_by_side(self.bar, self.stage, self.stop, stretched=self.stage))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self.segment.clicked.connect(lambda: cohort.attempt(self._segment_all))
        self.again.clicked.connect(lambda: cohort.attempt(self._segment_again))
        self.teach.clicked.connect(self._teach_all)
        self.undo.clicked.connect(self._jobs.undo_teaching)
        self.stop.clicked.connect(self._jobs.stop)
        self._jobs.changed.connect(self._show_progress)
        self._jobs.exported.connect(_open_report)
        cohort.cards.changed.connect(self._show)
        workspace.changed.connect(self._follow_model)
        self._model, self._was_idle = workspace.choices.model, False
        self._show_progress()

    def _follow_model(self) -> None:
        if self._model != self._workspace.choices.model:
            self._model = self._workspace.choices.model
            self._show()

    def _show_progress(self) -> None:
        if progress := self._jobs.progress:
            widgets.show_progress(self.bar, progress.fraction)
            self.stage.say(progress.text)
        if self._was_idle != (progress is None):
            self._was_idle = progress is None
            self._show()

    def _show(self) -> None:
        jobs = self._jobs
        is_idle, left = jobs.progress is None, jobs.left_to_do
        self.segment.setEnabled(is_idle and bool(left))
        self.segment.setToolTip(
            widgets.plain_tip(
                f"Segment the {len(left):,} left with {jobs.model}, in the background"
            )
        )
        cards = self._cohort.cards.by_key.values()
        self.teach.setEnabled(is_idle and any(card.can_be_taught for card in cards))
        self.export.setEnabled(is_idle and bool(cards))
        self.again.setEnabled(bool(jobs.by_other_models))
        tip = f"With {Path(self._model).name}. The old results are kept, and compared with the new"
        self.again.setToolTip(widgets.plain_tip(tip))
        self.resolution.setEnabled(any(row.needs_resolution for row in left))
        self.resolution.setPlaceholderText("unknown" if self.resolution.isEnabled() else "")
        self.undo.setEnabled(jobs.can_undo_teaching)
        self._rows.setCurrentIndex(0 if is_idle else 1)

    def _typed_mpp(self) -> float | None:
        if not (self.resolution.isEnabled() and (typed := self.resolution.text().strip())):
            return None
        try:
            if MIN_MPP <= (mpp := float(typed.replace(",", "."))) <= MAX_MPP:
                return mpp
        except ValueError:
            pass
        raise EvsegError(f"{typed} is no slide's resolution. {ASK_RESOLUTION}")

    def _segment_all(self) -> None:
        self._jobs.segment_all(self._typed_mpp())

    def _segment_again(self) -> None:
        self._jobs.segment_again(self._typed_mpp())

    def _teach_all(self) -> None:
        start, kinds = str(self._cohort.cards.folder), f"Lessons (*{SUFFIX});;All files (*)"
        if path := QFileDialog.getOpenFileName(self, "Choose a lesson", start, kinds)[0]:
            self._cohort.attempt(partial(self._jobs.teach_all, Path(path)))

    def _export(self, formats: list[str]) -> None:
        folder = self._cohort.cards.folder
        start = folder / EXPORTS if (folder / EXPORTS).is_dir() else folder
        if path := QFileDialog.getExistingDirectory(self, "Export into a folder", str(start)):
            out = folder / EXPORTS if Path(path) == folder else Path(path)
            self._cohort.attempt(partial(self._jobs.export, out, formats))


def _open_report(folder: Path) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(str(folder / report.NAME)))
