"""A real viewer, a real worker process and real clicks."""

import json
import shutil

import numpy as np
import psutil
import pytest
import synthetic
from napari.layers import Labels
from qtpy.QtCore import QPoint, Qt
from scipy import ndimage
from screen import PATIENCE, click_slide, colour_at, value_at

import napari_evseg as evseg
from napari_evseg.app.qt.files import get_reader
from napari_evseg.app.qt.layers.geometry import to_world
from napari_evseg.app.qt.napari_private import canvas_widget
from napari_evseg.app.qt.panel import show_panel
from napari_evseg.app.qt.table import Column, Table
from napari_evseg.app.worker.client import WORKER
from napari_evseg.app.workspace.runs import DONE


def assert_mask_in_place(viewer):
    assert isinstance(viewer.layers["tumor"], Labels)
    assert viewer.layers["tumor"].multiscale
    places = {
        (280, 320): 1,
        (100, 120): 0,
        (995, 1395): 1,
        (852, 1212): 1,
        (828, 1300): 0,
        (900, 1188): 0,
    }
    assert {place: value_at(viewer, "tumor", *place) for place in places} == places


def test_one_click_puts_the_mask_on_the_tumor(qtbot, viewer, panel, opened, segment):
    assert segment() == DONE
    assert_mask_in_place(viewer)
    red, green, _ = colour_at(qtbot, viewer, 950, 1350)
    assert green > red + 40
    assert viewer.canvas.overlays.scale_bar.visible
    assert {str(unit) for layer in viewer.layers for unit in layer.units} == {"micrometer"}
    header, result = panel.header, panel.workspace.result
    tissue, tumor = result.tissue_area_mm2, result.tumor_area_mm2
    assert header.numbers.text() == (
        f"Tissue {tissue:.2f} mm² · Tumor {tumor:.3f} mm² · {100 * tumor / tissue:.1f}%"
    )
    assert (header.slide.currentText(), header.result.currentText()[:6]) == ("case", "tiny ·")
    assert (header.state.text(), header.bar.isVisible()) == ("complete", False)
    viewer.scene.camera.zoom = 2
    assert header.display.magnification.text() == "View 20×"
    viewer.reset_view()

    bare = [colour_at(qtbot, viewer, *at) for at in ((100, 120), (900, 300))]
    header.display.probability.setChecked(True)
    assert (viewer.layers["probability"].visible, panel.colour_key.bar.isVisible()) == (1, 1)
    for at, before in zip(((100, 120), (900, 300)), bare, strict=True):
        assert colour_at(qtbot, viewer, *at).sum() > before.sum() - 15
    before = header.numbers.text()
    header.display.threshold.setValue(99)
    qtbot.waitUntil(lambda: header.numbers.text() != before, timeout=PATIENCE)
    assert panel.workspace.result.threshold == 0.99


@pytest.mark.parametrize("how", ["napari", "napari-evseg", "levels", "array"])
def test_segment_works_however_the_slide_was_opened(
    qtbot, viewer, panel, segment, slide_path, kinds, how
):
    if how == "levels":
        viewer.add_image(evseg.open_slide(slide_path).levels, rgb=True)
    elif how == "array":
        viewer.add_image(synthetic.paint(kinds), scale=(1e-3, 1e-3), units="mm", translate=(5, 7))
    else:
        viewer.open(slide_path, plugin=how)
    assert segment() == DONE
    assert_mask_in_place(viewer)


def test_an_unknown_resolution_is_asked_for(qtbot, viewer, panel, click, segment, tmp_path, kinds):
    path = synthetic.write_slide(tmp_path / "<b>a.tif", synthetic.paint(kinds), mpp=None)
    viewer.open(path, plugin="napari-evseg")
    drawn = viewer.add_points([(280, 320)])
    assert "<b>a: its resolution is unknown" in segment()
    assert panel.header.status.textFormat() == Qt.PlainText
    panel.segment.resolution.value = "1,25"
    assert segment() == DONE
    assert_mask_in_place(viewer)
    np.testing.assert_allclose(drawn.data_to_world(drawn.data[0]), (350, 400))


def test_a_drawn_shape_limits_the_run_and_the_rest_is_veiled(
    qtbot, viewer, panel, opened, segment, click
):
    panel.segment.scope.value = "Drawn shapes"
    assert "No shape is drawn" in segment()
    bare = colour_at(qtbot, viewer, 900, 300)
    viewer.add_shapes([[(150, 150), (450, 450)]], shape_type="rectangle", units="um")
    segment()
    assert [value_at(viewer, "not segmented", *at) for at in ((280, 320), (950, 1350))] == [1, 0]
    assert (colour_at(qtbot, viewer, 900, 300) < bare - 60).all()

    panel.segment.scope.value = "Current view"
    viewer.scene.camera.center, viewer.scene.camera.zoom = (900, 1300), 3
    segment()
    assert [value_at(viewer, "not segmented", *at) for at in ((950, 1350), (900, 300))] == [1, 0]
    assert value_at(viewer, "tumor", 950, 1350) == 1


@pytest.mark.parametrize("stop", ["cancel", "kill"])
def test_a_stopped_run_is_kept_shown_again_and_finished(
    qtbot, viewer, panel, click, segment, tmp_path, stop
):
    kinds = synthetic.layout(520, 520, tumor=[(0, 0, 520, 520)])
    path = synthetic.write_slide(tmp_path / "big.tif", synthetic.paint(kinds), mpp=4.5)
    viewer.open(path, plugin="napari-evseg")
    click(panel.segment.start)
    qtbot.waitUntil(lambda: "so far" in panel.header.numbers.text(), timeout=PATIENCE)
    if stop == "cancel":
        click(panel.header.stop)
    else:
        psutil.Process(WORKER.pid).kill()
    qtbot.waitUntil(lambda: panel.workspace.run is None, timeout=PATIENCE)
    assert ("Stopped" if stop == "cancel" else "ended unexpectedly") in panel.header.status.text()
    kept = panel.workspace.result
    assert not kept.finished

    viewer.layers.clear()
    viewer.open(shutil.copy(path, tmp_path / "renamed.tif"), plugin="napari-evseg")
    qtbot.waitUntil(lambda: "tumor" in viewer.layers, timeout=PATIENCE)
    assert segment() == DONE
    assert kept.finished
    assert len(list((tmp_path / "results").iterdir())) == 1


def test_failures_show_in_the_panel(qtbot, panel, opened, segment, tmp_path):
    panel.segment.model.value = str(tmp_path)
    assert "config.json: cannot be read" in segment()
    assert panel.segment.start.enabled
    (tmp_path / "empty.svs").touch()
    panel.workspace.open(tmp_path / "empty.svs")
    qtbot.waitUntil(lambda: "empty.svs: is empty" in panel.header.status.text())


def test_a_result_opens_over_its_slide_and_other_folders_are_declined(viewer, result, tmp_path):
    assert get_reader(str(tmp_path)) is None
    viewer.open(result.path, plugin="napari-evseg")
    assert_mask_in_place(viewer)


def test_the_sample_brings_its_resolution(qtbot, viewer, panel, real_data, monkeypatch):
    monkeypatch.setenv("EVSEG_SAMPLE_DIR", str(real_data / "slides"))
    viewer.open_sample("napari-evseg", "breast")
    qtbot.waitUntil(lambda: panel.segment.resolution.value == "0.69")


def test_a_clicked_region_and_query_show_the_command_lines_numbers(
    qtbot, viewer, review, result, cli
):
    (region,) = json.loads(cli("evidence", result.path, "--json", "--at", "1350,950").stdout)[
        "regions"
    ]
    click_slide(qtbot, viewer, 950, 1350)
    details = review.regions.details
    assert review.regions.table.chosen == region["id"] - 1
    assert f"{region['area_mm2']:.4f} mm²" in details.heading.text()
    assert not any(row.isVisible() for row in details.rows)
    assert review.caveat.text() == "This model's statements are not calibrated, so none is shown."
    assert [review.tabs.isTabEnabled(at) for at in range(review.tabs.count())] == [1, 0, 1]

    review.tabs.setCurrentWidget(review.queries)
    click_slide(qtbot, viewer, 280, 320)
    qtbot.waitUntil(lambda: bool(review.queries.queries), timeout=PATIENCE)
    query = review.queries.queries[0]
    stored = result.evidence.queries(result.grid.windows)[2, 3]
    assert (query.number, query.label) == (stored["query"][0], "tumor")
    np.testing.assert_allclose(query.vector, stored["vectors"][0], atol=1e-3)
    assert sum(query.attention) == pytest.approx(1, abs=1e-4)
    # This window lies wholly in the first region, so its query scores much as the region does.
    (around,) = json.loads(cli("evidence", result.path, "--json", "--at", "320,280").stdout)[
        "regions"
    ]
    assert "do not trust" in review.queries.details.remark.text()
    scores, texts = review.queries.scores, [one.text for one in result.evidence.scorer().statements]
    assert (scores.isVisible(), scores.model().rowCount()) == (True, len(texts))
    rows = ([scores.model().index(row, at).data() for at in range(3)] for row in range(len(texts)))
    text, score, attention = next(row for row in rows if row[0].startswith("+"))
    assert attention == f"{query.attention[texts.index(text[2:])]:.0%}"
    assert float(score) == pytest.approx(
        next(s["score"] for s in around["positive"] if s["text"] == text[2:]), abs=0.03
    )
    np.testing.assert_allclose(
        viewer.layers["query mask"].data_to_world((-0.5, -0.5)), (191.5, 287.5)
    )


def test_a_row_moves_the_camera_and_shows_the_regions_own_outline(viewer, review, settle, result):
    review.regions.table.selectRow(1)
    np.testing.assert_allclose(viewer.scene.camera.center[-2:], (920, 1300), atol=10)
    review.regions.table.selectRow(0)
    settle()
    line, mask = viewer.layers["selected region"].data[0].compute() > 0, result.mask[0].compute()
    parts = ndimage.label(mask)[0]
    region = parts == parts[140, 160]
    assert not (line & region).any()
    assert not (line & ~ndimage.binary_dilation(region, iterations=4)).any()
    assert line[ndimage.binary_dilation(region) & ~region].mean() > 0.95


def test_a_long_table_sorts_and_formats_only_what_shows(qtbot):
    values, formatted = np.random.default_rng(0).permutation(50_000), []
    table = Table()
    qtbot.addWidget(table)
    table.show()
    table.fill([Column("Value", values, lambda value: formatted.append(value) or str(value))])
    table.choose(123)
    table.sortByColumn(0, Qt.DescendingOrder)
    qtbot.wait(50)
    assert table.chosen == 123
    assert table.model().index(0, 0).data() == "49999"
    assert len(formatted) < 1000


def test_the_panel_outlives_its_dock(qtbot, viewer, panel, opened, slide_path):
    (content,) = viewer.window.dock_widgets.values()
    viewer.window.remove_dock_widget("all")
    with qtbot.waitSignal(content.destroyed):
        content.deleteLater()
    viewer.open(slide_path, plugin="napari-evseg")
    click_slide(qtbot, viewer, 280, 320)
    qtbot.wait(50)
    assert len(viewer.layers) == 2
    assert show_panel(viewer) is panel
    qtbot.waitUntil(lambda: len(viewer.layers) == 1)


def test_points_on_the_canvas_are_where_napari_sees_them(qtbot, viewer, panel, opened):
    for orientation in (("down", "right"), ("up", "left")):
        viewer.scene.camera.orientation2d = orientation
        qtbot.wait(100)
        qtbot.mouseClick(canvas_widget(viewer), Qt.LeftButton, pos=QPoint(100, 200))
        world = to_world(viewer, (100, 200))
        np.testing.assert_allclose(world, viewer.cursor.position, atol=1 / viewer.scene.camera.zoom)
