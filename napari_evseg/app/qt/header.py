"""The top of the panel: the slide and result on screen, and how the mask shows."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import (
    QCheckBox,
    QFileDialog,
    QLabel,
    QMenu,
    QProgressBar,
    QPushButton,
    QSlider,
    QWidget,
)

from napari_evseg.app.qt.preferences import recall, remember
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.widgets import (
    Aside,
    Line,
    Note,
    Page,
    Room,
    narrow_list,
    set_choices,
    show_progress,
    side_by_side,
    stack,
)
from napari_evseg.app.workspace import wording
from napari_evseg.app.workspace.runs import State

_SLIDES_FOLDER = "segment/slides_folder"
_NOTICES_HEIGHT = 100
_SETTLE_MILLISECONDS = 200
_MICRONS_A_PIXEL_AT_1X = 10  # A 40x scan has 0.25.


class DisplayControls(QWidget):
    """Changes how the mask shows, and its threshold. Every step has these controls above it."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._workspace = session, session.workspace
        self._display = display = session.layers.display
        self.outline = QCheckBox("Outline", toolTip="Show only the borders of tumor and classes")
        self.probability = QCheckBox("Probability", toolTip="Show the model's probability of tumor")
        self.opacity = _slider(0, 100, "How strongly the mask shows. Hold H to hide every overlay")
        self.threshold = _slider(1, 99, "The probability above which a pixel is tumor")
        self.overview = QCheckBox("Map", toolTip="Show a map of the slide while you are zoomed in")
        self.threshold_text = QLabel()
        self.threshold_text.setFixedWidth(106)
        self.magnification = QLabel(toolTip="The objective that would show the slide this large")
        self.magnification.setFixedWidth(82)
        looks = self.outline, self.probability, QLabel("Opacity"), self.opacity
        cut = self.threshold_text, self.threshold, self.magnification, self.overview
        self._looks = side_by_side(*looks, stretched=self.opacity)
        lines = self._looks, side_by_side(*cut, stretched=self.threshold)
        stack(self, *lines, margin=0)

        display.outline = recall("segment/outline", display.outline)
        display.opacity = recall("segment/opacity", display.opacity) or display.opacity
        display.overview = recall("segment/overview", display.overview)
        self.outline.setChecked(display.outline)
        self.overview.setChecked(display.overview)
        self.opacity.setValue(round(100 * display.opacity))
        for box in (self.outline, self.probability, self.overview):
            box.toggled.connect(self._restyle)
        self.opacity.valueChanged.connect(self._restyle)
        self._settling = QTimer(self, singleShot=True, interval=_SETTLE_MILLISECONDS)
        self._settling.timeout.connect(self._apply_threshold)
        self.threshold.valueChanged.connect(self._threshold_moved)
        self._workspace.switched.connect(self._forget_threshold)
        self._workspace.changed.connect(self._show)
        session.viewer.scene.camera.events.zoom.connect(self._show_magnification)

    def _show(self) -> None:
        workspace = self._workspace
        self._looks.setEnabled(workspace.result is not None)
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
        display.overview = self.overview.isChecked()
        for name in ("outline", "opacity", "overview"):
            remember(f"segment/{name}", getattr(display, name))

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
    """Names the slide and the result on screen, with their numbers, warnings and progress.

    Its height never changes, so the steps below it stay where they are.
    """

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
        self.state, self.numbers = QLabel(wordWrap=True), Line()
        self.state.setToolTip("Whether all of the slide was read and segmented")
        self.state.setStyleSheet("font-size: 8pt; padding: 0;")
        self.state.setFixedSize(98, 28)
        self.numbers.setStyleSheet("font-weight: bold; font-size: 9pt;")
        self.display = DisplayControls(session)
        self.question, self.status, self.warnings, self.other_runs = (Aside() for _ in range(4))
        self._texts = Page(self.question, self.status, self.warnings, self.other_runs)
        self.bar, self.stage = QProgressBar(textVisible=False), Note()
        self.bar.setFixedSize(80, 14)
        self.stop = QPushButton(toolTip="What is done is kept")
        self.yes = QPushButton(toolTip="Go ahead")
        self.no = QPushButton("Cancel", toolTip="Change nothing")
        for button in (self.stop, self.no):
            button.setFixedWidth(70)
        stage = Room(2, self.stage)
        self._progress = side_by_side(self.bar, stage, self.stop, stretched=stage)
        self._answers = side_by_side(self.yes, self.no, stretched=self.yes)
        notices = QWidget()
        notices.setFixedHeight(_NOTICES_HEIGHT)
        stack(notices, self._texts, self._progress, self._answers, margin=0).setStretch(0, 1)
        self._texts.setMinimumHeight(1)
        titles = QLabel("Slide"), QLabel("Result")
        for title in titles:
            title.setFixedWidth(48)
        stack(
            self,
            side_by_side(titles[0], self.slide, self.open, stretched=self.slide),
            side_by_side(titles[1], self.result, self.state, stretched=self.result),
            self.numbers,
            self.display,
            notices,
            margin=0,
        ).setSpacing(2)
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
        self._show_notices()
        self._show_progress()

    def _show_notices(self) -> None:
        workspace, question = self._workspace, self._workspace.question
        before = self.question.text(), self.status.text()
        self.question.alert(question.text if question else "")
        self.yes.setText(question.yes if question else "")
        self._answers.setVisible(question is not None)
        self.status.say(*wording.status_of(workspace))
        self.warnings.alert("\n".join(wording.warnings_of(workspace)))
        if before != (self.question.text(), self.status.text()):
            self._texts.verticalScrollBar().setValue(0)

    def _show_progress(self) -> None:
        """Show the work on this slide, or else the first run on another, beside its Stop button."""
        progress, others = wording.progress_of(self._workspace), self._workspace.runs.elsewhere
        other = others.pop(0) if others and not progress else None
        self._progress.setVisible(bool(progress or other) and not self._workspace.question)
        self.stop.setText("Dismiss" if other and not other.is_active else "Stop")
        self.bar.setVisible(progress is not None)
        if progress:
            show_progress(self.bar, progress.fraction)
            self.stage.say(progress.text)
        elif other:
            self.stage.say(wording.line_of(other), other.state is State.FAILED)
        self.other_runs.say("\n".join(map(wording.line_of, others)))

    def _stop(self) -> None:
        workspace = self._workspace
        if workspace.tasks.is_running("open"):
            workspace.stop_opening()
        elif run := workspace.run or next(iter(workspace.runs.elsewhere), None):
            workspace.runs.stop(run)

    def _choose_file(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open slide", recall(_SLIDES_FOLDER, ""))[0]:
            remember(_SLIDES_FOLDER, str(Path(path).parent))
            self._workspace.open(path)

    def _choose_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open OME-Zarr, DICOM or a result"):
            self._workspace.open(path)
