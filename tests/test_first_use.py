"""What a new user meets: a small screen, empty panels, and a second start."""

import numpy as np
import pytest
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QComboBox,
    QLabel,
    QLineEdit,
    QListWidget,
    QScrollArea,
)
from screen import PATIENCE

from napari_evseg.plugin import preferences
from napari_evseg.plugin.widgets.controls import show_panel
from napari_evseg.plugin.correct_panel import CorrectPanel
from napari_evseg.plugin.panel import SegmentPanel
from napari_evseg.plugin.segment_form import DONE
from napari_evseg.plugin.train_panel import TrainPanel

NEXT_STEPS = {
    "Segment tumor": "Open a slide",
    "Evidence": "Segment a slide",
    "Correct": "Segment a slide",
    "Train": "Correct a result",
}
LAPTOP = 1366, 768 - 72  # less the title bar and the task bar


def has_tooltip(widget, panel):
    while widget is not panel and not widget.toolTip():
        widget = widget.parentWidget()
    return bool(widget.toolTip())


def test_empty_panels_fit_a_laptop_say_what_to_do_and_have_tooltips(qtbot, viewer):
    window = viewer.window._qt_window
    panels = {name: show_panel(viewer, name) for name in NEXT_STEPS}
    for theme in ("dark", "light"):
        viewer.theme = theme
        window.resize(*LAPTOP)
        for name, panel in panels.items():
            show_panel(viewer, name)
            qtbot.wait(100)
            assert (window.width(), window.height()) == LAPTOP
            assert any(NEXT_STEPS[name] in label.text() for label in panel.findChildren(QLabel))
            for area in filter(QScrollArea.isVisible, panel.findChildren(QScrollArea)):
                assert area.widget().width() <= area.viewport().width(), name
                assert area.verticalScrollBar().maximum() == 0, name

    for panel in panels.values():
        for kind in (QAbstractButton, QAbstractSpinBox, QComboBox, QLineEdit, QListWidget):
            ours = [w for w in panel.findChildren(kind) if "Scroll" not in w.objectName()]
            assert [w for w in ours if not has_tooltip(w, panel)] == []


def test_settings_come_back_at_the_next_start(qtbot, viewer):
    def controls():
        panels = [kind(viewer) for kind in (SegmentPanel, CorrectPanel, TrainPanel)]
        for panel in panels:
            qtbot.addWidget(panel)
        form, correct, train = panels[0].form, panels[1], panels[2].form
        segmenting = form.model, form.detect, form.outline, form.min_area
        return panels, (*segmenting, correct.brush, correct.verdict, train.minutes)

    chosen = ["C:\\Modelle\\größer, neu", False, True, 0.0025, 77, "Ignore", 12.5]
    _first, before = controls()
    defaults = [control.value for control in before]
    for control, value in zip(before, chosen, strict=True):
        control.value = value
    assert "Ignore" in preferences.settings_file().read_text("utf-8")
    _second, after = controls()
    assert [control.value for control in after] == chosen

    preferences.remember("correct/verdict", "gone")
    preferences.remember("correct/brush", 10_000)
    _third, repaired = controls()
    assert [control.value for control in repaired[4:6]] == defaults[4:6]


@pytest.mark.usefixtures("opened")
def test_the_mask_can_be_outlined(qtbot, viewer, panel, segment):
    panel.form.scope.value = "Current view"
    viewer.scene.camera.center, viewer.scene.camera.zoom = (280, 320), 4
    assert segment() == DONE

    def tinted():
        qtbot.wait(200)
        red, green, _ = viewer.screenshot(flash=False)[..., :3].astype(int).T
        return np.mean(green > red + 40)

    viewer.scene.camera.zoom = 1
    filled = tinted()
    panel.form.outline.value = True
    qtbot.waitUntil(lambda: 0 < tinted() < filled / 3, timeout=PATIENCE)
