"""What a new user meets: a small screen, empty panels, and a second start."""

import numpy as np
import pytest
import shapely
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QComboBox,
    QLabel,
    QLineEdit,
    QListWidget,
    QScrollArea,
)
from screen import LAPTOP, PATIENCE

from napari_evseg.app.qt import preferences
from napari_evseg.app.qt.napari_private import main_window
from napari_evseg.app.qt.panel import Panel, show_panel
from napari_evseg.app.workspace.runs import DONE
from napari_evseg.teaching.steps import set_learning

NEXT_STEPS = {
    "Segment": "Open a slide",
    "Review": "Segment a slide",
    "Correct": "Segment a slide",
    "Train": "Correct a result",
    "Export": "Segment a slide",
}


def has_tooltip(widget, panel):
    while widget is not panel and not widget.toolTip():
        widget = widget.parentWidget()
    return bool(widget.toolTip())


def test_the_empty_steps_fit_a_laptop_say_what_to_do_and_have_tooltips(qtbot, viewer):
    window, panel = main_window(viewer), show_panel(viewer)
    for theme in ("dark", "light"):
        viewer.theme = theme
        window.resize(*LAPTOP)
        for name, advice in NEXT_STEPS.items():
            panel.show_step(name)
            qtbot.wait(100)
            assert (window.width(), window.height()) == LAPTOP

            def says(advice=advice):
                labels = filter(QLabel.isVisible, panel.findChildren(QLabel))
                return any(advice in label.text() for label in labels)

            qtbot.waitUntil(says)
            for area in filter(QScrollArea.isVisible, panel.findChildren(QScrollArea)):
                assert area.widget().width() <= area.viewport().width(), name
                assert area.verticalScrollBar().maximum() == 0, name

    for kind in (QAbstractButton, QAbstractSpinBox, QComboBox, QLineEdit, QListWidget):
        ours = [w for w in panel.findChildren(kind) if "Scroll" not in w.objectName()]
        assert [w for w in ours if not has_tooltip(w, panel)] == []


def test_settings_come_back_at_the_next_start(qtbot, viewer):
    def controls():
        panel = Panel(viewer, main_window(viewer))
        step, correct = panel.segment, panel.correct
        choices = step.model, step.detect, panel.export.min_area
        return panel, (*choices, correct.brush, correct.verdict, panel.train.form.minutes)

    chosen = ["C:\\Modelle\\größer, neu", False, 0.0025, 77, "Ignore", 12.5]
    first, before = controls()
    first.header.display.outline.setChecked(True)
    defaults = [control.value for control in before]
    for control, value in zip(before, chosen, strict=True):
        control.value = value
    assert "Ignore" in preferences.settings_file().read_text("utf-8")
    second, after = controls()
    assert second.session.layers.display.outline
    assert [control.value for control in after] == chosen

    preferences.remember("correct/verdict", "gone")
    preferences.remember("correct/brush_microns", 10_000)
    _third, repaired = controls()
    assert [control.value for control in repaired[3:5]] == defaults[3:5]


def test_corrects_buttons_stay_in_view_on_a_laptop_with_teach_on(qtbot, viewer, show, copy):
    set_learning(copy, True)
    for x, tissue in enumerate(("Stroma", "Fat", "Necrosis"), 2):
        copy.editor.mark_area(shapely.Point(100 * x, 470).buffer(30), "background", "brush", tissue)
    main_window(viewer).resize(*LAPTOP)
    step = show(copy, "Correct")
    qtbot.wait(100)
    assert step.teaching.legend.isVisible()
    for button in (step.benign.native, step.review.native, step.load.native, step.teaching.next):
        assert button.visibleRegion().boundingRect() == button.rect(), button.text()
        assert button.width() >= button.sizeHint().width(), button.text()


@pytest.mark.usefixtures("opened")
def test_the_mask_can_be_outlined(qtbot, viewer, panel, segment):
    panel.segment.scope.value = "Current view"
    viewer.scene.camera.center, viewer.scene.camera.zoom = (280, 320), 4
    assert segment() == DONE

    def tinted():
        qtbot.wait(200)
        red, green, _ = viewer.screenshot(flash=False)[..., :3].astype(int).T
        return np.mean(green > red + 40)

    viewer.scene.camera.zoom = 1
    filled = tinted()
    panel.header.display.outline.setChecked(True)
    qtbot.waitUntil(lambda: 0 < tinted() < filled / 3, timeout=PATIENCE)
