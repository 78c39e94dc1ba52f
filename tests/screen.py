"""Fixtures and helpers for tests in a real viewer."""

import gc
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from qtpy.QtCore import QEvent, QPoint, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import QApplication

from napari_evseg.app.qt import preferences
from napari_evseg.app.qt.napari_private import canvas_widget, main_window
from napari_evseg.app.qt.panel import show_panel
from napari_evseg.result.records.frames import Point

PATIENCE = 120_000
LAPTOP = 1366, 768 - 72  # less the title bar and the task bar


def pytest_configure(config):
    """Give each of xdist's processes a screen of its own, where that is possible."""
    if hasattr(config, "workerinput") and _has_xvfb():
        command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1440x900x24"]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        config.add_cleanup(lambda: (server.terminate(), server.communicate()))
        os.environ["DISPLAY"] = f":{int(server.stdout.readline())}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two windows on one screen would take each other's keys, so their tests then take turns."""
    for item in () if _has_xvfb() else items:
        if "qtbot" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("screen"))


def _has_xvfb():
    return sys.platform == "linux" and shutil.which("Xvfb")


@pytest.fixture
def viewer(qtbot, monkeypatch, tmp_path):
    import napari

    monkeypatch.setattr(preferences, "settings_file", lambda: tmp_path / "settings.ini")
    # napari collects garbage whenever a layer goes, which would walk all of torch each time.
    gc.collect()
    gc.freeze()
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    yield viewer
    viewer.close()


@pytest.fixture
def panel(viewer, model, tmp_path):
    panel = show_panel(viewer)
    panel.workspace.choose(model=str(model.bundle.folder), folder=tmp_path / "results")
    return panel


@pytest.fixture
def click(qtbot):
    def press(control):
        control = getattr(control, "native", control)
        assert (control.isVisible(), control.isEnabled()) == (True, True)
        qtbot.mouseClick(control, Qt.LeftButton)

    return press


@pytest.fixture
def settle(qtbot, panel):
    """Waits until nothing but these topics' tasks is going on, and the canvas shows the outcome."""

    def wait(*going_on):
        def is_settled():
            topics = set(panel.workspace.tasks._latest)
            is_busy = topics - {"poll", "PrepareSlide", "PrepareModel", *going_on}
            return not is_busy and not panel.session.layers.is_busy

        qtbot.wait(30)
        qtbot.waitUntil(is_settled, timeout=PATIENCE)

    return wait


@pytest.fixture
def segment(panel, click, settle):
    def run():
        panel.show_step("Segment")
        click(panel.segment.start)
        settle()
        return panel.header.status.text()

    return run


@pytest.fixture
def opened(panel, settle, slide_path):
    panel.workspace.open(slide_path)
    settle()


@pytest.fixture
def show(viewer, panel, settle):
    """Opens a result as a file dropped on napari is, and goes to a step of the panel."""

    def open_at(result, step):
        viewer.open(result.path, plugin="napari-evseg")
        panel.show_step(step)
        settle()
        return panel.steps.currentWidget()

    return open_at


@pytest.fixture
def review(show, result):
    return show(result, "Review")


@pytest.fixture
def press(qtbot, viewer, settle):
    def type_key(key, modifier=Qt.NoModifier):
        window = main_window(viewer)
        window.activateWindow()
        qtbot.waitUntil(lambda: QApplication.activeWindow() is window)
        qtbot.keyClick(canvas_widget(viewer), key, modifier)
        settle()

    return type_key


def pick(qtbot, box, text):
    """Choose the entry of a drop-down list that starts with a text, with the mouse."""
    box.showPopup()
    view = box.view()
    index = view.model().index(box.findText(text, Qt.MatchStartsWith), 0)
    qtbot.wait(QApplication.doubleClickInterval())  # Qt ignores a click that comes sooner.
    qtbot.mouseClick(view.viewport(), Qt.LeftButton, pos=view.visualRect(index).center())


def slide_layer(viewer):
    return next(layer for layer in viewer.layers if layer.visible)


def value_at(viewer, name, y, x):
    """What a layer holds under a pixel of the slide."""
    layer, world = viewer.layers[name], slide_layer(viewer).data_to_world((y, x))
    row, column = np.rint(layer.world_to_data(world)).astype(int)
    return int(layer.data[0][row, column].compute())


def mark_at(result, y, x):
    return int(result.corrections[0][result.frame.pixel_at(Point(x, y))].compute())


def on_canvas(viewer, y, x):
    camera, world = viewer.scene.camera, slide_layer(viewer).data_to_world((y, x))
    offset = np.subtract(world, camera.center[-2:]) * camera.zoom
    return np.rint(offset + np.array(viewer.canvas.size) / 2).astype(int)


def colour_at(qtbot, viewer, y, x):
    qtbot.wait(150)
    return viewer.screenshot(flash=False)[(*on_canvas(viewer, y, x), slice(3))].astype(int)


def click_slide(qtbot, viewer, y, x):
    row, column = on_canvas(viewer, y, x)
    qtbot.mouseClick(canvas_widget(viewer), Qt.LeftButton, pos=QPoint(column, row))


def move_to(viewer, y, x, held=Qt.NoButton):
    row, column = on_canvas(viewer, y, x)
    place = QPointF(column, row)
    event = QMouseEvent(QEvent.MouseMove, place, place, Qt.NoButton, held, Qt.NoModifier)
    QApplication.sendEvent(canvas_widget(viewer), event)


def drag(qtbot, viewer, *points):
    """With no pause between the moves, as when the window is too busy to keep up."""
    first, last = (QPoint(*on_canvas(viewer, *points[at])[::-1]) for at in (0, -1))
    qtbot.mousePress(canvas_widget(viewer), Qt.LeftButton, pos=first)
    for point in points[1:]:
        move_to(viewer, *point, Qt.LeftButton)
    qtbot.mouseRelease(canvas_widget(viewer), Qt.LeftButton, pos=last)
