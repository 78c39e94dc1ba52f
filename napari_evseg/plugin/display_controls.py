"""The controls that change how the mask shows. They are in the header, so every step has them."""

import math
from typing import Any

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QCheckBox, QLabel, QSlider, QWidget

from napari_evseg.plugin.preferences import recall, remember
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.colour_bar import ColourBar
from napari_evseg.plugin.widgets.controls import side_by_side, stack

_SETTLE_MILLISECONDS = 200
_MICRONS_A_PIXEL_AT_1X = 10  # A 40x scan has 0.25.


class DisplayControls(QWidget):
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
            self.threshold.setValue(round(100 * workspace.summary.threshold))
            self.threshold.blockSignals(False)
            self.threshold_text.setText(f"Threshold {workspace.summary.threshold:.2f}")
        self._show_magnification()

    def _show_magnification(self, _: Any = None) -> None:
        times = _MICRONS_A_PIXEL_AT_1X / self._session.microns_a_screen_pixel()
        text = f"{times:.0f}" if times >= 10 else f"{times:.2g}"
        self.magnification.setText("" if math.isnan(times) else f"View {text}×")

    def _restyle(self) -> None:
        display = self._display
        display.outline, display.probability = (
            self.outline.isChecked(),
            self.probability.isChecked(),
        )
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
