"""Correcting and retraining in a real viewer."""

import errno
import json

import filelock
import psutil
import pytest
import shapely
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication
from screen import PATIENCE, click_slide, colour_at, drag, move_to, value_at
from test_corrections import ON_GLASS, feature

import napari_evseg as evseg
from napari_evseg.corrections.editing import mark_area
from napari_evseg.plugin.widgets.controls import show_panel
from napari_evseg.plugin.editing import Editing
from napari_evseg.plugin.preferences import remember_results_folder
from napari_evseg.plugin.segment_form import DONE


@pytest.fixture
def settle(qtbot, viewer):
    def wait():
        qtbot.wait(30)
        qtbot.waitUntil(lambda: not Editing.of(viewer).is_busy, timeout=PATIENCE)

    return wait


@pytest.fixture
def press(qtbot, viewer, settle):
    def type_key(key, modifier=Qt.NoModifier):
        window = viewer.window._qt_window
        window.activateWindow()
        qtbot.waitUntil(lambda: QApplication.activeWindow() is window)
        qtbot.wait(600)  # The keys follow the panel that is in view.
        qtbot.keyClick(viewer.window._qt_viewer.canvas.native, key, modifier)
        settle()

    return type_key


@pytest.fixture
def correct(qtbot, viewer, copy, tmp_path):
    remember_results_folder(tmp_path / "results")
    viewer.open(copy.path, plugin="napari-evseg")
    panel = show_panel(viewer, "Correct")
    qtbot.wait(300)
    return panel


def test_the_whole_loop(qtbot, viewer, panel, opened, segment, click, press, settle, tmp_path):
    def masks():
        return [value_at(viewer, "tumor", *at) for at in ((950, 1350), (480, 300), (100, 300))]

    assert segment() == DONE
    first = panel.shown.result
    click(panel.form.correct)
    correct = show_panel(viewer, "Correct")
    qtbot.wait(300)
    move_to(viewer, 950, 1350)
    viewer.mouse_over_canvas = True
    press(Qt.Key_R)
    correct.tool.value, correct.verdict.value, correct.brush.value = "Brush", "Tumor", 10
    for y in (480, 100):
        drag(qtbot, viewer, (y, 200), (y, 300), (y, 400))
        settle()
    assert masks() == [0, 1, 1]
    assert not len(viewer.layers["stroke"].data)
    press(Qt.Key_Z, Qt.ControlModifier)
    assert masks() == [0, 1, 0]
    red, green, _ = colour_at(qtbot, viewer, 480, 300)
    assert red - green < 20  # Bare stroma has 78.
    assert panel.form.area.text() == first.summary()

    viewer.layers.clear()
    viewer.open(first.path, plugin="napari-evseg")
    qtbot.wait(300)
    assert masks() == [0, 1, 0]
    click(correct.review)
    settle()

    click(correct.train)
    train = show_panel(viewer, "Train")
    qtbot.waitUntil(lambda: train.amounts is not None, timeout=PATIENCE)
    assert train.amounts.tumor_mm2 == pytest.approx(first.tumor_area_mm2, rel=0.05)
    assert "too little" in train.form.warning.text()
    train.form.minutes.value = 0.15
    click(train.form.train)
    qtbot.waitUntil(lambda: bool(train.form.loss.points), timeout=PATIENCE)
    click(train.form.stop)
    qtbot.waitUntil(lambda: train.request is None, timeout=PATIENCE)
    assert "Resume goes on" in train.form.status.text()
    before = train.form.loss.points
    click(train.form.resume)
    qtbot.waitUntil(lambda: train.request is None, timeout=PATIENCE)
    assert train.form.status.text().startswith("Done")
    assert train.form.loss.points[: len(before)] == before
    assert "kept out of training" in train.form.verdict.text()
    assert len(train.form.comparison.pictures) >= 2

    click(train.form.use)
    qtbot.waitUntil(lambda: panel.run is not None)
    qtbot.waitUntil(lambda: panel.run is None, timeout=PATIENCE)
    second = panel.shown.result
    assert second.path != first.path
    assert second.store.provenance.model.source == train.model
    assert masks() == [0, 1, 0]
    viewer.layers.save(str(tmp_path / "a.geojson"))
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    tumor = shapely.MultiPolygon([shapely.geometry.shape(one["geometry"]) for one in features])
    assert shapely.contains_xy(tumor, [1350, 300, 320], [950, 480, 280]).tolist() == [0, 1, 1]
    children = psutil.Process().children
    qtbot.waitUntil(
        lambda: sum("worker" in str(c.cmdline()) for c in children()) == 1, timeout=30000
    )


def test_polygons_by_clicks_and_by_a_drag_and_a_clicked_region(qtbot, viewer, correct, settle):
    correct.tool.value, correct.verdict.value = "Polygon", "Tumor"
    for corner in ((100, 700), (100, 1000), (400, 1000), (100, 700)):
        click_slide(qtbot, viewer, *corner)
    correct.verdict.value = "Ignore"
    drag(qtbot, viewer, (150, 150), (150, 330), (450, 330), (450, 150))
    correct.tool.value, correct.verdict.value = "Region", "Not tumor"
    click_slide(qtbot, viewer, 950, 1350)
    settle()
    places = {(150, 950): 1, (350, 750): 0, (280, 250): 3, (280, 400): 0, (950, 1350): 2}
    assert {place: value_at(viewer, "corrections", *place) for place in places} == places
    viewer.layers.selection = [viewer.layers[0]]
    qtbot.waitUntil(lambda: "stroke" not in viewer.layers)
    assert viewer.scene.camera.mouse_pan


def test_review_next_and_one_key_work_through_the_regions(qtbot, viewer, copy, click, press):
    viewer.open(copy.path, plugin="napari-evseg")
    evidence = show_panel(viewer, "Evidence")
    qtbot.waitUntil(lambda: evidence.shown is not None, timeout=PATIENCE)
    regions = evidence.shown.regions
    accepted, rejected = (regions.point_in(index) for index in regions.by_doubt()[:2])
    for key in (Qt.Key_A, Qt.Key_R):
        click(evidence.regions.review)
        press(key)
    qtbot.waitUntil(lambda: len(evidence.shown.regions) == len(regions) - 1, timeout=PATIENCE)
    assert [value_at(viewer, "corrections", y, x) for x, y in (accepted, rejected)] == [1, 2]


def test_another_programs_edit_shows(qtbot, viewer, correct, copy):
    mark_area(copy.store, ON_GLASS, "tumor", "polygon")
    qtbot.waitUntil(lambda: "Edits: 1" in correct.area.text(), timeout=PATIENCE)
    qtbot.waitUntil(lambda: value_at(viewer, "tumor", 200, 800) == 1, timeout=PATIENCE)


def test_corrections_that_show_before_their_turn_are_not_added_twice(viewer, panel, copy):
    mark_area(copy.store, ON_GLASS, "tumor", "polygon")
    panel.shown.show(copy, None)
    while "tumor" not in viewer.layers:
        panel.shown._add_next_layer()
    Editing.of(viewer).show_corrections(copy)
    panel.shown.add_waiting_layers()
    names = [layer.name for layer in viewer.layers if layer.name != "unfamiliar tissue"]
    assert names == ["not segmented", "probability", "tumor", "corrections"]


def test_a_read_only_result_offers_a_copy(viewer, correct, copy, click, settle, monkeypatch):
    acquire = filelock.FileLock.acquire

    def guarded(lock, *arguments, **options):
        if lock.lock_file.startswith(str(copy.path)):
            raise PermissionError(errno.EACCES, "Permission denied")
        return acquire(lock, *arguments, **options)

    monkeypatch.setattr(filelock.FileLock, "acquire", guarded)
    correct.editing.judge("background", (1350, 950))
    settle()
    assert "read-only" in correct.status.text()
    click(correct.copy)
    settle()
    assert correct.editing.result.path.parent.name == "results"
    assert (value_at(viewer, "tumor", 950, 1350), copy.store.log.read().revision) == (0, 0)


def test_qupath_edits_are_shown_before_they_apply(qtbot, viewer, correct, copy, click, settle):
    path = evseg.export(copy, copy.path.with_name("a.geojson"))
    features = json.loads(path.read_text())["features"]
    path.write_text(json.dumps([*features, feature(ON_GLASS, "Tumor")]))
    correct.imported.compare(path)
    qtbot.waitUntil(lambda: "edits to import" in viewer.layers, timeout=PATIENCE)
    assert [value_at(viewer, name, 200, 800) for name in ("edits to import", "tumor")] == [1, 0]
    click(correct.imported.apply)
    settle()
    assert value_at(viewer, "tumor", 200, 800) == 1
    assert "edits to import" not in viewer.layers


def test_an_edited_bank_is_trained_with(qtbot, viewer, evidence, click, patches, tmp_path):
    remember_results_folder(tmp_path)
    tab = evidence.bank
    tab.text.value = "Nests invade the stroma."
    click(tab.add_positive)
    tab.list.setCurrentRow(0)
    click(tab.remove)
    click(tab.retrain)
    train = show_panel(viewer, "Train")
    form = train.form
    form.kind.value, form.patches.value, form.mpp.value = "A patch folder", patches, "2,0"
    form.minutes.value = 0.1
    click(form.train)
    qtbot.waitUntil(lambda: train.request is None, timeout=PATIENCE)
    bank = evseg.load_model(train.model).bank
    assert (len(bank.positive), bank.positive[-1].text) == (96, "Nests invade the stroma.")
