"""Teaching in a real viewer, with real clicks."""

import numpy as np
import shapely
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QFileDialog
from screen import click_slide, move_to, value_at

from napari_evseg.app.qt.napari_private import canvas_widget
from napari_evseg.teaching.steps import set_learning

FAR_TUMOR = 920, 1300


def test_dabs_teach_the_view_first_and_undo_takes_them_back(
    qtbot, viewer, panel, settle, click, press, copy, monkeypatch, tmp_path
):
    workspace, step, teaching = panel.workspace, panel.correct, panel.correct.teaching
    viewer.open(copy.path, plugin="napari-evseg")
    panel.show_step("Correct")
    settle()
    qtbot.mouseClick(teaching.teach, Qt.LeftButton, pos=QPoint(8, teaching.teach.height() // 2))
    settle()
    assert (step.tool.value, "Dab tissue" in teaching.note.text()) == ("Brush", True)

    ahead, redrawing = [], workspace.editing.redrawing
    redrawing.previewed.connect(lambda: ahead.append((copy.lesson, redrawing.preview)))
    step.tissue.lineEdit().selectAll()
    qtbot.keyClicks(step.tissue.lineEdit(), "<b>Glands")
    step.brush.value = 130
    click_slide(qtbot, viewer, 280, 320)
    settle()
    lesson_then, shown = ahead[0]
    assert lesson_then is None
    np.testing.assert_array_equal(shown.tumor, copy.mask[shown.view.level][shown.view.box.slices])
    assert [value_at(viewer, name, *FAR_TUMOR) for name in ("tumor", "classes")] == [0, 8]
    assert np.asarray(viewer.layers["changed by teaching"].data[0]).max() == 2
    assert "Tumor went from" in panel.header.status.text()
    assert "&lt;b&gt;Glands" in teaching.legend.text()

    press(Qt.Key_B)
    assert (value_at(viewer, "tumor", *FAR_TUMOR), viewer.layers["classes"].visible) == (1, False)
    press(Qt.Key_B)
    assert value_at(viewer, "tumor", *FAR_TUMOR) == 0
    move_to(viewer, 280, 320)
    press(Qt.Key_S)
    assert value_at(viewer, "similar tissue", *FAR_TUMOR) > 128
    press(Qt.Key_N)
    assert ("where next" in viewer.layers, "similar tissue" in viewer.layers) == (True, False)

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "colon"), ""))
    teaching.save.trigger()
    settle()
    assert ((tmp_path / "colon.lesson.json").exists(), copy.lesson.name) == (True, "colon")
    for _ in range(2):
        click(step.undo)
    settle()
    assert (copy.lesson, copy.classes, value_at(viewer, "tumor", *FAR_TUMOR)) == (None, None, 1)
    assert not {"classes", "changed by teaching", "where next"} & {
        one.name for one in viewer.layers
    }
    assert teaching.teach.isChecked()


def test_zoomed_in_a_dab_is_previewed_once_and_for_what_is_in_view(viewer, panel, settle, copy):
    viewer.open(copy.path, plugin="napari-evseg")
    settle()
    set_learning(copy, True)
    viewer.scene.camera.zoom *= 6
    settle()
    mask, editing, views = panel.session.layers.mask, panel.workspace.editing, []
    canvas_widget(viewer).repaint()
    assert mask.data_level == 0
    redrawing = editing.redrawing
    redrawing.previewed.connect(lambda: views.append((redrawing.preview.view, redrawing.view())))
    editing.mark(shapely.Point(320, 280).buffer(60), "background", "brush")
    settle()
    ((previewed, in_view),) = views
    assert (previewed.level, previewed) == (0, in_view)


def test_the_header_says_when_dabs_have_stopped_changing_much(viewer, panel, settle, copy):
    set_learning(copy, True)
    for x in (240, 280, 320, 360):
        copy.editor.mark_area(shapely.Point(x, 280).buffer(30), "tumor", "brush")
    viewer.open(copy.path, plugin="napari-evseg")
    panel.show_step("Correct")
    settle()
    panel.workspace.editing.mark(shapely.Point(400, 280).buffer(30), "tumor", "brush")
    settle()
    assert "so teaching has settled" in panel.header.status.text()
