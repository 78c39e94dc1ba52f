"""Correcting and retraining in a real viewer."""

import json
import os
import re

import psutil
import pytest
import shapely
from qtpy.QtCore import Qt
from screen import PATIENCE, click_slide, colour_at, drag, mark_at, move_to, value_at
from test_corrections import ON_GLASS, feature

import napari_evseg as evseg
from napari_evseg.app.workspace.runs import DONE
from src_models.evseg.bundle import work_folder


@pytest.fixture
def correct(show, copy):
    return show(copy, "Correct")


def test_the_whole_loop(qtbot, viewer, panel, opened, segment, click, press, settle, tmp_path):
    def masks():
        return [value_at(viewer, "tumor", *at) for at in ((950, 1350), (480, 300), (100, 300))]

    workspace, correct, train = panel.workspace, panel.correct, panel.train
    assert segment() == DONE
    first = workspace.result
    panel.show_step("Correct")
    move_to(viewer, 950, 1350)
    press(Qt.Key_R)
    correct.tool.value, correct.verdict.value, correct.brush.value = "Brush", "Tumor", 20
    for y in (480, 100):
        drag(qtbot, viewer, (y, 200), (y, 300), (y, 400))
        settle()
    assert masks() == [0, 1, 1]
    press(Qt.Key_Z, Qt.ControlModifier)
    assert masks() == [0, 1, 0]
    assert f"Tumor {first.tumor_area_mm2:.3f} mm²" in panel.header.numbers.text()

    viewer.layers.clear()
    viewer.open(first.path, plugin="napari-evseg")
    settle()
    assert masks() == [0, 1, 0]
    click(correct.review)
    # The area is that of the view, which depends on the canvas's size.
    assert re.search(r"checked the mask in all of these 1\.[2-4] mm²", panel.header.question.text())
    click(panel.header.yes)
    settle()

    panel.show_step("Train")
    qtbot.waitUntil(lambda: train.amounts is not None, timeout=PATIENCE)
    assert train.amounts.tumor_mm2 == pytest.approx(first.tumor_area_mm2, rel=0.05)
    assert "too little" in train.form.warning.text()
    train.form.name.value = "a/b"
    click(train.form.train)
    assert "cannot be the name" in train.form.status.text()
    train.form.name.value, train.form.organ.value = "Skin 1", "skin"
    train.form.minutes.value = 1
    click(train.form.train)
    qtbot.waitUntil(lambda: bool(train.form.loss.points), timeout=PATIENCE)
    click(train.form.stop)
    settle()
    assert "Resume goes on" in train.form.status.text()
    before = train.form.loss.points
    click(train.form.resume)
    settle()
    assert train.form.status.text().startswith("Done")
    assert train.form.loss.points[: len(before)] == before
    assert "kept out of training" in train.form.verdict.text()
    assert len(train.form.comparison.pictures) >= 2
    assert train.model == first.path.parent / "models" / "Skin 1"
    card = (train.model / "README.md").read_text("utf-8")
    assert "| skin |" in card
    report = (work_folder(train.model) / "report.html").read_text("utf-8")
    assert ("Learnt from:</b> case-" in report, "case-" in card) == (True, False)

    click(train.form.use)
    settle()
    assert workspace.result.provenance.model.source == str(train.model)
    assert [one.path for one in workspace.results] == [workspace.result.path, first.path]
    assert masks() == [0, 1, 0]
    viewer.layers.save(str(tmp_path / "a.geojson"))
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    tumor = shapely.MultiPolygon([shapely.geometry.shape(one["geometry"]) for one in features])
    assert shapely.contains_xy(tumor, [1350, 300, 320], [950, 480, 280]).tolist() == [0, 1, 1]
    qtbot.waitUntil(lambda: living_workers() == 1, timeout=30000)


def living_workers():
    processes = (process.info for process in psutil.process_iter(["ppid", "cmdline"]))
    return sum(p["ppid"] == os.getpid() and "worker" in str(p["cmdline"]) for p in processes)


def test_polygons_and_a_clicked_region_leave_marks_that_hide_no_cells(
    qtbot, viewer, correct, settle, copy
):
    correct.tool.value, correct.verdict.value = "Polygon", "Tumor"
    for corner in ((100, 700), (100, 1000), (400, 1000), (100, 700)):
        click_slide(qtbot, viewer, *corner)
    correct.verdict.value = "Ignore"
    drag(qtbot, viewer, (150, 150), (150, 330), (450, 330), (450, 150))
    correct.tool.value, correct.verdict.value = "Region", "Not tumor"
    click_slide(qtbot, viewer, 950, 1350)
    settle()
    places = {(150, 950): 1, (350, 750): 0, (280, 250): 3, (280, 400): 0, (950, 1350): 2}
    assert {place: mark_at(copy, *place) for place in places} == places
    marks, drawn = copy.corrections[0].compute(), viewer.layers["marks"].data[0].compute()
    assert not drawn[drawn != marks].any()
    assert all(0.05 < (drawn[marks == code] == code).mean() < 0.25 for code in (1, 2, 3))

    viewer.add_shapes()
    assert correct.tool.value == "Pan"


def test_the_brush_has_a_size_in_microns_keeps_its_bends_and_is_erased(
    qtbot, viewer, correct, settle, copy
):
    correct.tool.value, correct.verdict.value, correct.brush.value = "Brush", "Tumor", 40
    bends = [(100 + 200 * (n % 2), 700 + 80 * n) for n in range(7)]
    drag(qtbot, viewer, *bends)
    viewer.scene.camera.center, viewer.scene.camera.zoom = (600, 800), 2
    click_slide(qtbot, viewer, 600, 800)
    settle()
    assert [mark_at(copy, *bend) for bend in bends] == [1] * len(bends)
    assert [mark_at(copy, 600, 800 + x) for x in (17, 23)] == [1, 0]
    red, green, _ = colour_at(qtbot, viewer, 600, 806)
    assert green > red + 40

    correct.tool.value = "Eraser"
    drag(qtbot, viewer, (600, 780), (600, 820))
    settle()
    assert (mark_at(copy, 600, 800), value_at(viewer, "tumor", 600, 800)) == (0, 0)
    assert mark_at(copy, *bends[0]) == 1


def test_a_verdict_goes_on_to_the_next_region_and_stays_in_the_table(
    viewer, panel, copy, click, press, settle
):
    viewer.open(copy.path, plugin="napari-evseg")
    panel.show_step("Review")
    settle()
    findings, table = panel.workspace.review.findings, panel.review.regions.table.model()
    accepted, rejected = (findings[index].point for index in findings.to_review()[:2])
    click(panel.review.regions.next)
    for key in (Qt.Key_A, Qt.Key_R):
        press(key)
    assert [mark_at(copy, y, x) for x, y in (accepted, rejected)] == [1, 2]
    verdicts = [table.index(row, table.columnCount() - 1).data() for row in range(table.rowCount())]
    assert sorted(filter(None, verdicts)) == ["accepted", "rejected"]
    click(panel.review.regions.undo)
    settle()
    assert mark_at(copy, rejected.y, rejected.x) == 0


def test_another_programs_edit_shows(qtbot, viewer, correct, copy):
    copy.editor.mark_area(ON_GLASS, "tumor", "polygon")
    qtbot.waitUntil(lambda: "marks" in viewer.layers, timeout=PATIENCE)
    qtbot.waitUntil(lambda: value_at(viewer, "tumor", 200, 800) == 1, timeout=PATIENCE)


def test_qupath_edits_are_shown_before_they_apply(viewer, panel, correct, copy, click, settle):
    path = evseg.export(copy, copy.path.with_name("a.geojson"))
    features = json.loads(path.read_text())["features"]
    path.write_text(json.dumps([*features, feature(ON_GLASS, "Tumor")]))
    correct.importing.compare(path)
    settle()
    assert viewer.layers["edits to import"].data[0].max().compute() == 1
    assert value_at(viewer, "tumor", 200, 800) == 0
    click(panel.header.yes)
    settle()
    assert value_at(viewer, "tumor", 200, 800) == 1
    assert "edits to import" not in viewer.layers
