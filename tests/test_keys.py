"""The keys for tools and classes, the key that hides the overlays, and the overview map."""

import numpy as np
import shapely
from napari.utils.shortcuts import default_shortcuts
from qtpy.QtCore import QEvent, QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from screen import colour_at, mark_at

from napari_evseg.app.qt.napari_private import main_window
from napari_evseg.app.qt.steps.correct.step import TOOL_KEYS, VERDICT_KEYS

TUMOR, STROMA = (280, 320), (470, 540)


def test_napari_has_no_use_for_the_keys():
    ours = ["H", *TOOL_KEYS.values(), *VERDICT_KEYS.values()]
    theirs = {str(key) for keys in default_shortcuts.values() for key in keys}
    assert {"V", "Shift+V"} <= theirs
    assert len(set(ours) - theirs) == len(ours)


def test_keys_choose_tools_and_classes_but_not_while_typing(qtbot, panel, show, press, copy):
    step = show(copy, "Correct")
    for tool, key in reversed(TOOL_KEYS.items()):
        press(key.lower())
        assert step.tool.value == tool
    for verdict, key in VERDICT_KEYS.items():
        press(key[-1], Qt.ShiftModifier)
        assert step.verdict.value == verdict
    press("C", Qt.ShiftModifier)
    assert (step.verdict.value, step.tissue.currentText()) == ("Class", "Lymphocytes")

    keyboard = main_window(panel.viewer).windowHandle()
    for field in (step.brush.native, step.tissue):
        field.setFocus()
        field.lineEdit().selectAll()
        QTest.keyClick(keyboard, Qt.Key_T, Qt.ShiftModifier)
        QTest.keyClick(keyboard, Qt.Key_W)
        QTest.keyPress(keyboard, Qt.Key_H)
        assert (step.tool.value, step.verdict.value, panel.hider.is_hiding) == ("Pan", "Class", 0)
        QTest.keyRelease(keyboard, Qt.Key_H)
    assert step.tissue.currentText().lower() == "twh"
    panel.show_step("Export")
    press("w")
    assert step.tool.value == "Pan"


def test_overlays_hide_while_h_is_held_and_classes_have_outlines(
    qtbot, viewer, panel, opened, settle, press, copy
):
    def seen():
        return [colour_at(qtbot, viewer, *at).tolist() for at in (TUMOR, STROMA, (900, 300))]

    bare, window = seen(), main_window(viewer)
    copy.editor.mark_area(shapely.Point(STROMA[::-1]).buffer(45), "background", "brush", "Fat")
    panel.workspace.open_result(copy.path)
    settle()
    viewer.layers["marks"].visible = False
    viewer.add_shapes([[(800, 200), (990, 400)]], face_color="red", units="um")
    covered = seen()
    assert all(map(list.__ne__, covered, bare))
    press("k")  # It activates the window.
    QTest.keyPress(window.windowHandle(), Qt.Key_H)
    viewer.add_points([TUMOR], size=50, units="um")
    assert seen() == bare
    QTest.keyRelease(window.windowHandle(), Qt.Key_H)
    assert viewer.layers.pop().opacity == 1
    assert (seen(), viewer.layers["marks"].visible) == (covered, False)

    QTest.keyPress(window.windowHandle(), Qt.Key_H)
    QApplication.sendEvent(window, QEvent(QEvent.WindowDeactivate))
    assert not panel.hider.is_hiding
    QTest.keyRelease(window.windowHandle(), Qt.Key_H)
    panel.header.display.outline.setChecked(True)
    assert seen()[:2] == bare[:2]
    assert (viewer.layers["classes"].contour, viewer.layers["classes"].opacity) == (3, 1)


def test_the_map_shows_the_tumor_and_goes_where_it_is_clicked(qtbot, viewer, panel, show, copy):
    step, overview, camera = show(copy, "Correct"), panel.overview, viewer.scene.camera
    assert not overview.isVisible()
    camera.zoom, step.tool.value, step.verdict.value = 4, "Brush", "Not tumor"
    spot = QPoint(*(round(at * overview.width() / 1403) for at in TUMOR[::-1]))
    colour = overview.grab().toImage().pixelColor(spot)
    assert (overview.isVisible(), colour.green() > colour.red() + 40) == (True, True)
    qtbot.mouseClick(overview, Qt.LeftButton, pos=spot)
    np.testing.assert_allclose(camera.center[-2:], TUMOR, atol=10)
    assert (panel.workspace.editing.is_busy, mark_at(copy, *TUMOR)) == (False, 0)
    panel.header.display.overview.setChecked(False)
    assert not overview.isVisible()
