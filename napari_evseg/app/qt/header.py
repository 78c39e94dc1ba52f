"""The top of the panel: the slide and result on screen, and how the mask shows."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import (
    QCheckBox,
    QFileDialog,
    QFrame,
    QLabel,
    QMenu,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSlider,
    QWidget,
)

from napari_evseg.app.qt.preferences import recall, remember
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.widgets import (
    PROGRESS_STEPS,
    Aside,
    ColourBar,
    Note,
    narrow_list,
    set_choices,
    side_by_side,
    stack,
)
from napari_evseg.app.workspace import wording
from napari_evseg.app.workspace.runs import Run, State

_SLIDES_FOLDER = "segment/slides_folder"
_MOST_WARNING_PIXELS = 88
_SETTLE_MILLISECONDS = 200
_MICRONS_A_PIXEL_AT_1X = 10  # A 40x scan has 0.25.


class DisplayControls(QWidget):
    """Changes how the mask shows, and its threshold. Every step has these controls above it."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._workspace = session, session.workspace
        self._display = display = session.layers.display
        self.outline = QCheckBox("Outline", toolTip="Show only the mask's border")
        self.probability = QCheckBox("Probability", toolTip="Show the model's probability of tumor")
        self.opacity = _slider(0, 100, "How strongly the mask shows")
        self.threshold = _slider(1, 99, "The probability above which a pixel is tumor")
        self.threshold_text, self.colour_bar = QLabel(), ColourBar()
        self.magnification = QLabel(toolTip="The objective that would show the slide this large")
        self.magnification.setMinimumWidth(70)
        self.magnification.setAlignment(Qt.AlignmentFlag.AlignRight)
        looks = self.outline, self.probability, QLabel("Opacity"), self.opacity
        cut = self.threshold_text, self.threshold, self.magnification
        self._looks = side_by_side(*looks, stretched=self.opacity)
        lines = self._looks, side_by_side(*cut, stretched=self.threshold)
        stack(self, *lines, self.colour_bar, margin=0)
        self.colour_bar.hide()

        display.outline = recall("segment/outline", display.outline)
        display.opacity = recall("segment/opacity", display.opacity) or display.opacity
        self.outline.setChecked(display.outline)
        self.opacity.setValue(round(100 * display.opacity))
        for signal in (self.outline.toggled, self.probability.toggled, self.opacity.valueChanged):
            signal.connect(self._restyle)
        self._settling = QTimer(self, singleShot=True, interval=_SETTLE_MILLISECONDS)
        self._settling.timeout.connect(self._apply_threshold)
        self.threshold.valueChanged.connect(self._threshold_moved)
        self._workspace.switched.connect(self._forget_threshold)
        self._workspace.changed.connect(self._show)
        session.viewer.scene.camera.events.zoom.connect(self._show_magnification)

    def _show(self) -> None:
        workspace = self._workspace
        self._looks.setEnabled(workspace.result is not None)
        self.colour_bar.setVisible(self._display.probability and workspace.result is not None)
        # A run holds its result's lock, which a new threshold needs.
        self.threshold.setEnabled(workspace.summary is not None and not workspace.is_filling_in)
        is_moving = self._settling.isActive() or self.threshold.isSliderDown()
        if not workspace.summary:
            self.threshold_text.setText("Threshold")
        elif not is_moving and not workspace.tasks.is_running("edit", "summary"):
            self.threshold.blockSignals(True)
            self.threshold.setValue(round(100 * workspace.summary.derivation.threshold))
            self.threshold.blockSignals(False)
            self.threshold_text.setText(f"Threshold {workspace.summary.derivation.threshold:.2f}")
        self._show_magnification()

    def _show_magnification(self, _: Any = None) -> None:
        times = _MICRONS_A_PIXEL_AT_1X / self._session.microns_a_screen_pixel()
        text = f"{times:.0f}" if times >= 10 else f"{times:.2g}"
        self.magnification.setText("" if math.isnan(times) else f"View {text}×")

    def _restyle(self) -> None:
        display = self._display
        display.outline = self.outline.isChecked()
        display.probability = self.probability.isChecked()
        display.opacity = self.opacity.value() / 100
        remember("segment/outline", display.outline)
        remember("segment/opacity", display.opacity)
        self._show()

    def _threshold_moved(self, percent: int) -> None:
        self.threshold_text.setText(f"Threshold {percent / 100:.2f}")
        self._settling.start()

    def _forget_threshold(self) -> None:
        self._settling.stop()

    def _apply_threshold(self) -> None:
        if self._workspace.editing.is_busy:
            self._settling.start()
        else:
            self._workspace.editing.set_threshold(self.threshold.value() / 100)


def _slider(least: int, most: int, tooltip: str) -> QSlider:
    return QSlider(Qt.Orientation.Horizontal, minimum=least, maximum=most, toolTip=tooltip)


class Header(QWidget):
    """Names the slide and the result on screen, with their numbers, warnings and progress."""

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
        self.state.setText(wording.state_of(workspace))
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
                self.runs[run].stop.clicked.connect(lambda *_, run=run: self._stop_run(run))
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
    """Shows a run whose slide is not on screen, with a button to stop it."""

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
