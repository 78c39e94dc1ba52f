"""One slide at a time, in a real viewer and with real clicks."""

import gc
import itertools
import shutil

import numpy as np
import pytest
import synthetic
from qtpy.QtCore import QPoint, Qt
from screen import click_slide, drag, move_to, on_canvas, pick

import napari_evseg as evseg
from napari_evseg.app.qt.layers.geometry import source_of
from napari_evseg.app.qt.napari_private import canvas_widget
from napari_evseg.result.result import Result
from napari_evseg.slides.slide import Slide

NAMES = "anna", "bert"


@pytest.fixture
def slides(tmp_path):
    """Two of one size with tumor in the same places, so that a stray edit would fit."""
    tumors = [(20, 20 + 90 * n, 90, 80 + 90 * n) for n in range(4)]
    return {
        name: synthetic.write_slide(
            tmp_path / f"{name}.tif",
            synthetic.paint(synthetic.layout(256, 400, [(0, 0, 256 - 30 * n, 400)], tumors)),
        )
        for n, name in enumerate(NAMES)
    }


def test_only_the_visible_slides_result_changes_in_any_order(
    qtbot, viewer, panel, slides, segment, click, press, settle, tmp_path
):
    def stored():
        """The files of each slide's results, but for the locks."""
        return {
            name: {
                file: file.read_bytes()
                for file in (tmp_path / "results").glob(f"{name}*/**/*")
                if file.is_file() and not file.name.endswith(".lock")
            }
            for name in NAMES
        }

    def paint():
        panel.correct.tool.value, panel.correct.verdict.value = "Brush", "Tumor"
        drag(qtbot, viewer, (180, 50), (180, 300))

    def accept():
        move_to(viewer, 50, 50)
        press(Qt.Key_A)

    def undo():
        click(panel.correct.undo)

    def switch(name, way):
        if way == "list":
            pick(qtbot, panel.header.slide, name)
        elif way == "napari":
            viewer.open(slides[name], plugin="napari-evseg")
        else:
            panel.workspace.open(slides[name])
        settle()
        assert panel.header.slide.currentText() == viewer.layers[0].name == name

    switch("anna", "panel")
    segment()
    panel.show_step("Correct")
    paint()
    settle()
    before = stored()
    switch("bert", "napari")
    assert not panel.correct.tool.enabled
    drag(qtbot, viewer, (180, 50), (180, 300))
    accept()
    assert (stored(), len(viewer.layers)) == (before, 1)
    segment()
    panel.show_step("Correct")
    paint()
    settle()

    # Each action follows each one on the other slide, after each way of switching in turn.
    actions = [paint, accept, undo, segment]
    order = [actions[int(at)] for at in "00102031121322330"]
    assert len(set(itertools.pairwise(order))) == len(actions) ** 2
    ways = itertools.cycle(["list", "napari", "panel"])
    for action, (name, other) in zip(order, itertools.cycle([NAMES, NAMES[::-1]])):
        switch(name, next(ways))
        panel.show_step("Correct")
        before, could_undo = stored(), bool(panel.workspace.summary.edits)
        action()
        settle()
        after = stored()
        assert after[other] == before[other]
        if action is not segment:
            assert (after[name] != before[name]) == (could_undo or action is not undo)
        assert panel.workspace.result.path.name.startswith(name)


def test_the_user_chooses_among_a_slides_results(qtbot, viewer, panel, settle, slide_path, result):
    for name in "ab":
        shutil.copytree(result.path, panel.workspace.choices.folder / f"{name}.zarr")
    panel.workspace.open(slide_path)
    settle()
    assert len(viewer.layers) == 1
    for name in "ab":
        pick(qtbot, panel.header.result, name)
        settle()
        assert source_of(viewer.layers["tumor"]).path.name == f"{name}.zarr"
    viewer.layers.remove("tumor")
    settle()
    assert (panel.workspace.result, len(viewer.layers)) == (None, 1)


def test_a_stroke_or_a_polygon_does_not_outlast_a_switch(
    qtbot, viewer, panel, slides, model, settle, tmp_path
):
    results = [evseg.segment(slides[n], tmp_path / f"{n}.zarr", model=model) for n in NAMES]
    panel.workspace.open(results[0].path)
    panel.show_step("Correct")
    settle()
    panel.correct.tool.value = "Polygon"
    for corner in ((100, 100), (100, 300), (200, 300)):
        click_slide(qtbot, viewer, *corner)
    place = QPoint(*on_canvas(viewer, 100, 100)[::-1])
    qtbot.mousePress(canvas_widget(viewer), Qt.LeftButton, pos=place)
    panel.workspace.open(results[1].path)
    settle()
    qtbot.mouseRelease(canvas_widget(viewer), Qt.LeftButton, pos=place)
    qtbot.keyClick(canvas_widget(viewer), Qt.Key_Return)
    settle()
    assert [result.read_log().revision for result in results] == [0, 0]


def test_the_users_layers_are_hidden_and_come_back_with_their_slide(
    qtbot, viewer, panel, slides, settle
):
    def visible():
        settle()
        return {layer.name for layer in viewer.layers if layer.visible}

    viewer.open(slides["anna"], plugin="napari-evseg")
    viewer.add_points([(5, 5)], name="counted")
    viewer.add_points([(5, 5)], name="off", visible=False)
    assert visible() == {"anna", "counted"}
    with evseg.open_slide(slides["bert"]) as theirs:
        own = viewer.add_image(theirs.levels[0], name="mine", rgb=True)
        assert visible() == {"mine"}
        pick(qtbot, panel.header.slide, "anna")
        assert visible() == {"anna", "counted"}
        own.visible = True
        assert (visible(), panel.header.slide.currentText()) == ({"mine"}, "mine")
        assert {layer.name for layer in viewer.layers} == {"mine", "counted", "off"}
        assert np.asarray(theirs.levels[0]).shape == (256, 400, 3)
        viewer.layers.remove(own)
        settle()
    assert [listed.name for listed in panel.workspace.slides] == ["anna"]


def test_nothing_is_left_of_the_slides_that_were_shown_before(
    viewer, panel, settle, slide_path, copy, tmp_path
):
    def held():
        gc.collect()
        alive = [one for one in gc.get_objects() if type(one) in (Slide, Result)]
        return [layer.name for layer in viewer.layers][1:], len(alive)

    panel.workspace.choose(folder=copy.path.parent)
    panel.show_step("Review")
    counts = []
    for number in range(4):
        panel.workspace.open(shutil.copy(slide_path, tmp_path / f"{number}.tif"))
        settle()
        counts.append(held())
    assert "tumor" in counts[0][0]
    assert counts[-1] == counts[0]
