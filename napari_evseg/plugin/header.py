"""The top of the panel: which slide and result are on screen, their numbers and their warnings."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QFileDialog,
    QFrame,
    QLabel,
    QMenu,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QWidget,
)

from napari_evseg.plugin.display_controls import DisplayControls
from napari_evseg.plugin.preferences import recall, remember
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.controls import (
    PROGRESS_STEPS,
    Aside,
    Note,
    narrow_list,
    set_choices,
    side_by_side,
    stack,
)
from napari_evseg.workspace import wording
from napari_evseg.workspace.runs import Run, State

_SLIDES_FOLDER = "segment/slides_folder"
_MOST_WARNING_PIXELS = 88


class Header(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace = workspace = session.workspace
        self.slide = narrow_list("The slide on screen. Choose another to switch to it")
        self.slide.setPlaceholderText("No slide is open")
        self.open = QPushButton("Open…", toolTip="A slide, a folder or the sample")
        self.menu = QMenu(self)
        self.menu.addAction("A slide's file…", self._choose_file)
        self.menu.addAction("A folder: OME-Zarr, DICOM, a result or a cohort…", self._choose_folder)
        self.menu.addAction("The sample: breast cancer, 4 MB", partial(workspace.open, None))
        self.open.setMenu(self.menu)
        self.result = narrow_list("The result on screen: its model, and when it was begun")
        self.state = QLabel(toolTip="Whether all of the slide was read and segmented")
        self.numbers, self.status, self.legend, self.warnings = Aside(), Note(), Aside(), Note()
        # Most messages fit, so the buttons below do not move away under the mouse.
        self.status.setMinimumHeight(2 * self.status.fontMetrics().lineSpacing() + 4)
        self.numbers.setStyleSheet("font-weight: bold;")
        self._warning_area = _Shortened(self.warnings)
        self.bar, self.stage = QProgressBar(textVisible=False), Note()
        self.bar.setFixedSize(110, 14)
        self.stop = QPushButton("Stop", toolTip="What is done is kept")
        self._progress = side_by_side(self.bar, self.stage, self.stop, stretched=self.stage)
        self.question = Note()
        self.yes = QPushButton(toolTip="Go ahead")
        self.no = QPushButton("Cancel", toolTip="Change nothing")
        self._asking = QWidget()
        stack(self._asking, self.question, side_by_side(self.yes, self.no), margin=0)
        self.display = DisplayControls(session)
        self.runs: dict[Run, _RunLine] = {}
        titles = QLabel("Slide"), QLabel("Result")
        for title in titles:
            title.setFixedWidth(48)
        self._layout = stack(
            self,
            side_by_side(titles[0], self.slide, self.open, stretched=self.slide),
            side_by_side(titles[1], self.result, self.state, stretched=self.result),
            self.numbers,
            self._warning_area,
            self.display,
            self.legend,
            self._progress,
            self.status,
            self._asking,
            margin=0,
        )
        self.slide.activated.connect(lambda at: workspace.switch_to(workspace.slides[at]))
        self.result.activated.connect(lambda at: workspace.open_result(workspace.results[at].path))
        self.stop.clicked.connect(self._stop)
        self.yes.clicked.connect(lambda: workspace.answer(agrees=True))
        self.no.clicked.connect(lambda: workspace.answer(agrees=False))
        workspace.changed.connect(self._show)
        workspace.review.listed.connect(self._show)

    def _show(self) -> None:
        workspace, result = self._workspace, self._workspace.result
        slides = zip(wording.slide_names(workspace), workspace.slides, strict=True)
        set_choices(self.slide, list(slides), workspace.listed)
        paths = (stored.path for stored in workspace.results)
        results = list(zip(wording.result_names(workspace), paths, strict=True))
        self.result.setPlaceholderText(f"Choose one of {len(results)}" if results else "None yet")
        set_choices(self.result, results, result and result.path)
        self.result.setEnabled(bool(results))
        lesson = workspace.summary.version[0].lesson if workspace.summary else None
        self.state.setText(wording.state_of(workspace) + ", taught" * bool(lesson))
        self.numbers.setText(wording.numbers_of(workspace))
        self.warnings.alert("\n".join(wording.warnings_of(workspace)))
        self._warning_area.fit()
        self.legend.say(wording.legend_of(workspace))
        self.status.say(*wording.status_of(workspace))
        self.status.setVisible(workspace.question is None)
        progress = wording.progress_of(workspace)
        self._progress.setVisible(progress is not None)
        if progress:
            self.bar.setMaximum(0 if progress.fraction is None else PROGRESS_STEPS)
            self.bar.setValue(round((progress.fraction or 0) * PROGRESS_STEPS))
            self.stage.say(progress.text)
        self._asking.setVisible(workspace.question is not None)
        if workspace.question:
            self.question.alert(workspace.question.text)
            self.yes.setText(workspace.question.yes)
        self._show_runs()

    def _show_runs(self) -> None:
        elsewhere = self._workspace.runs.elsewhere
        for run in [run for run in self.runs if run not in elsewhere]:
            self.runs[run].hide()
            self.runs.pop(run).deleteLater()
        for run in elsewhere:
            if run not in self.runs:
                self.runs[run] = _RunLine()
                self.runs[run].stop.clicked.connect(lambda *_, one=run: self._stop_run(one))
                self._layout.addWidget(self.runs[run])
            self.runs[run].text.say(wording.line_of(run), run.state is State.FAILED)
            self.runs[run].stop.setText("Stop" if run.is_active else "Dismiss")

    def _stop_run(self, run: Run) -> None:
        self._workspace.runs.stop(run)

    def _stop(self) -> None:
        if self._workspace.tasks.is_running("open"):
            self._workspace.stop_opening()
        elif self._workspace.run:
            self._stop_run(self._workspace.run)

    def _choose_file(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open slide", recall(_SLIDES_FOLDER, ""))[0]:
            remember(_SLIDES_FOLDER, str(Path(path).parent))
            self._workspace.open(path)

    def _choose_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open OME-Zarr, DICOM or a result"):
            self._workspace.open(path)


class _RunLine(QWidget):
    """A run on a slide that is not on screen."""

    def __init__(self) -> None:
        super().__init__()
        self.text, self.stop = Note(), QPushButton(toolTip="What is done is kept")
        stack(self, side_by_side(self.text, self.stop, stretched=self.text), margin=0)


class _Shortened(QScrollArea):
    """A note that scrolls when it is long, so that it leaves room for the steps."""

    def __init__(self, note: Note) -> None:
        super().__init__(widgetResizable=True)
        self._note = note
        note.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setWidget(note)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def fit(self) -> None:
        self.setVisible(bool(self._note.text()))
        needed = self._note.heightForWidth(self.width() - 4) + 4
        self.setFixedHeight(min(_MOST_WARNING_PIXELS, max(0, needed)))

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        self.fit()
