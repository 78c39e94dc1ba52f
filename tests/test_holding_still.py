"""Nothing moves under the mouse: no control of any step, and not the slide."""

import shutil
from functools import partial

import shapely
from qtpy import QtWidgets
from qtpy.QtCore import QPoint
from qtpy.QtWidgets import QAbstractButton, QAbstractItemView, QComboBox, QFileDialog, QTabBar
from screen import LAPTOP, click_slide, on_canvas

from napari_evseg.app.qt.napari_private import canvas_widget, main_window
from napari_evseg.app.workspace import wording
from napari_evseg.app.workspace.on_screen import Question
from napari_evseg.teaching.steps import set_learning
from src_models.support.progress import Progress

CONTROLS = QAbstractButton, QComboBox, QTabBar, QAbstractItemView, QtWidgets.QSlider
CONTROLS += QtWidgets.QAbstractSpinBox, QtWidgets.QLineEdit
LONG = "A message that goes on for many lines. " * 12


def controls_of(widget):
    """The controls that show, without their own parts, such as a table's headings."""
    for child in widget.children():
        if isinstance(child, QtWidgets.QWidget) and child.isVisible() and not child.isWindow():
            yield from [child] if isinstance(child, CONTROLS) else controls_of(child)


class Walk:
    """Goes through the steps, and notes each control that is not where it was first seen."""

    def __init__(self, panel, settle):
        self.panel, self.settle = panel, settle
        self.places, self.moved = {}, {}

    def note(self, state):
        self.settle()
        for control in (canvas_widget(self.panel.viewer), *controls_of(self.panel)):
            corner = control.mapTo(control.window(), QPoint())
            place = corner.x(), corner.y(), control.width()
            first, then = self.places.setdefault(control, (place, state))
            if place != first:
                name = control.text() if isinstance(control, QAbstractButton) else control.toolTip()
                move = f"{type(control).__name__} {name}: {first} {then}, but {place} {state}"
                self.moved.setdefault(control, move)

    def look(self, state, then=lambda step, state: None):
        for name in map(self.panel.steps.tabText, range(self.panel.steps.count())):
            self.panel.show_step(name)
            self.note(f"in {name} {state}")
            then(self.panel.steps.currentWidget(), f"in {name} {state}")

    def operate(self, widget, state):
        """Try every tool, tick box, list and tab. Other buttons would start work."""
        for control in list(controls_of(widget)):
            if isinstance(control, QAbstractButton) and control.isCheckable():
                for _ in range(1 if control.autoExclusive() else 2):
                    control.click()
                    self.note(f"{state}, after {control.text()}")
            elif isinstance(control, QComboBox) and control.isEnabled():
                for at in [*range(control.count()), control.currentIndex()]:
                    control.setCurrentIndex(at)
                    control.activated.emit(at)
                    control.textActivated.emit(control.currentText())
                    self.note(f"{state}, at {control.currentText()}")
            elif isinstance(control, QTabBar):
                for at in filter(control.isTabVisible, reversed(range(control.count()))):
                    control.setCurrentIndex(at)
                    self.note(f"{state}, in {control.tabText(at)}")
                    if at:
                        self.operate(control.parent().currentWidget(), state)


def test_no_control_moves(
    qtbot, viewer, panel, settle, monkeypatch, tmp_path, slide_path, copy, foreign_result
):
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: ("", ""))
    main_window(viewer).resize(*LAPTOP)
    main_window(viewer).setUpdatesEnabled(False)  # Painting would take most of the time.
    workspace, walk = panel.workspace, Walk(panel, settle)
    monkeypatch.setattr(workspace.warm_up, "wish", lambda *_: None)
    workspace.open(slide_path)
    settle()
    walk.look("with no result")

    def click_tumor(step, state):
        click_slide(qtbot, viewer, 280, 320)
        walk.note(f"{state}, after a click on the tumor")

    workspace.open_result(copy.path)
    slide_was_at = on_canvas(viewer, 950, 1350).tolist()
    walk.look("with a result", walk.operate)
    walk.operate(panel.header.display, "in the header")
    viewer.layers.remove(viewer.add_shapes(units="um"))
    walk.look("after a new layer", click_tumor)
    workspace.editing.submit(partial(set_learning, learns=True), "")
    workspace.editing.mark(shapely.Point(300, 470).buffer(40), "background", "brush", "Necrosis")
    walk.look("with a lesson")
    assert on_canvas(viewer, 950, 1350).tolist() == slide_was_at

    with monkeypatch.context() as patch:
        for text in ("warnings_of", "state_of", "numbers_of", "legend_of"):
            patch.setattr(wording, text, lambda _, text=text: [LONG] if "warn" in text else LONG)
        workspace.alert(LONG)
        walk.note("with warnings")
        patch.setattr(wording, "progress_of", lambda _: Progress(LONG))
        workspace.say("")
        walk.note("with progress")
        workspace.ask(Question(LONG, "Go on", print))
        walk.look("with a question")

    other = shutil.copytree(foreign_result.path, tmp_path / "cohort" / "own.ome.zarr")
    workspace.choose(model="another.onnx")
    workspace.open(other)
    walk.look("with another maker's result", click_tumor)
    workspace.open(other.parent)
    walk.note("with a cohort")
    walk.operate(panel.cohort, "with a cohort")
    workspace.close_slide()
    walk.look("with no slide")
    assert {panel.cohort.judging.passing, panel.header.yes, panel.header.stop} < walk.places.keys()
    assert len(walk.moved) == 0, "\n".join(walk.moved.values())
