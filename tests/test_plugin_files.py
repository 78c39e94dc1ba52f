"""What napari reads and writes through the plugin."""

import csv
import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import scanners
import shapely
import synthetic
import tifffile
import zarr
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QFileDialog, QPushButton
from screen import PATIENCE, colour_at, pick, value_at
from test_corrections import feature

import napari_evseg as evseg
from napari_evseg.app.qt.layers.geometry import drawn_region
from napari_evseg.app.qt.layers.looks import LEFT_OUT
from napari_evseg.app.qt.widgets import Cancelled, with_progress
from src_models.support.progress import Progress


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_napari_ome_zarr_shows_the_mask_on_the_image(qtbot, viewer, tmp_path, result, version):
    out = evseg.export(result, tmp_path / "a.ome.zarr", with_image=True, ngff=version)
    layers = viewer.open(out, plugin="napari-ome-zarr")
    (mask,) = (layer for layer in layers if "tumor" in layer.name)
    assert value_at(viewer, mask.name, 995, 1395) == 1
    np.testing.assert_allclose(colour_at(qtbot, viewer, 100, 120), synthetic.COLOURS[1], atol=25)
    mask.visible = True
    red, green, _ = colour_at(qtbot, viewer, 950, 1350)
    assert green > red + 40


def test_annotations_lie_on_their_slide_and_serve_as_the_scope(viewer, tmp_path):
    pixels = synthetic.paint(synthetic.layout(300, 300, [(0, 0, 300, 300)]))
    path = scanners.write_scn(tmp_path / "a.scn", pixels, (400, 200), (800, 900))
    (slide,) = viewer.open(path, plugin="napari-evseg")
    area = (
        shapely.box(10, 20, 210, 220) - shapely.box(50, 50, 80, 80) - shapely.box(150, 99, 180, 130)
    )
    other = shapely.box(250, 250, 260, 260)
    (tmp_path / "a.geojson").write_text(json.dumps([feature(area, "Tumor"), feature(other, "Fat")]))
    layers = viewer.open(tmp_path / "a.geojson", plugin="napari-evseg")
    assert [layer.name for layer in layers] == ["a Tumor", "a Fat"]
    assert (
        drawn_region(viewer, slide) ^ shapely.affinity.translate(area | other, 400, 200)
    ).area < 1


def test_slide_folders_open(viewer, tmp_path):
    pixels = synthetic.paint(synthetic.layout(200, 300))
    scanners.write_dicom(tmp_path / "dicom", pixels)
    scanners.write_ome_zarr(tmp_path / "a.ome.zarr", pixels, "0.5")
    for folder in tmp_path.iterdir():
        (layer,) = viewer.open(folder, plugin="napari-evseg")
        assert tuple(layer.level_shapes[0][:2]) == (200, 300)


def test_tissue_shows_as_a_layer(qtbot, viewer, panel, opened):
    panel.segment.tissue.setChecked(True)
    qtbot.waitUntil(lambda: "tissue" in viewer.layers, timeout=PATIENCE)
    layer = viewer.layers["tissue"]
    assert [layer.get_value(at, world=True) for at in ((950, 1350), (900, 300))] == [1, 0]
    panel.segment.tissue.setChecked(False)
    assert "tissue" not in viewer.layers


def test_the_button_and_file_save_use_the_panels_smallest_area(
    qtbot, viewer, panel, click, result, tmp_path, monkeypatch
):
    viewer.open(result.path, plugin="napari-evseg")
    qtbot.waitUntil(lambda: panel.workspace.result is not None)
    panel.show_step("Export")
    panel.export.min_area.value, panel.export.kind.value = 0.04, "Table of regions (*.csv)"
    qtbot.waitUntil(lambda: "holds 1 of" in panel.export.contents.text(), timeout=PATIENCE)
    qtbot.waitUntil(lambda: not panel.session.layers.is_busy)
    assert [value_at(viewer, "tumor", *at) for at in ((280, 320), (950, 1350))] == [1, LEFT_OUT]
    assert colour_at(qtbot, viewer, 950, 1350)[1] < 60
    answer = str(tmp_path / "table"), "Table of regions (*.csv)"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: answer)
    (tmp_path / "table.csv").write_text("My own table")
    click(panel.export.export)
    assert "table.csv" in panel.header.question.text()
    assert (tmp_path / "table.csv").read_text() == "My own table"
    click(panel.header.yes)
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        assert [row["id"] for row in csv.DictReader(file)] == ["1"]
    assert "1 regions" in panel.header.status.text()

    viewer.layers.selection = [viewer.layers["tumor"]]
    viewer.layers.save(str(tmp_path / "a.geojson"), selected=True)
    assert len(json.loads((tmp_path / "a.geojson").read_text())["features"]) == 1
    viewer.layers.save(str(tmp_path / "a.pdf"), selected=True)
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    viewer.layers.save(str(tmp_path / "all.ome.zarr"), plugin="napari-evseg")
    assert zarr.open_array(tmp_path / "all.ome.zarr/0", mode="r").shape == (3, 1001, 1403)


def test_the_progress_dialog_cancels(viewer):
    closed = []

    def endless():
        try:
            while True:
                yield Progress("Writing", 0.5)
        finally:
            closed.append(True)

    def press():
        if dialog := QApplication.activeModalWidget():
            dialog.findChild(QPushButton).click()

    timer = QTimer(interval=50, timeout=press)
    timer.start()
    with pytest.raises(Cancelled):
        with_progress("a.csv", endless())
    timer.stop()
    assert closed


def test_a_program_may_load_qt_between_our_names():
    program = "from napari_evseg import EvsegError; import qtpy.QtCore; from napari_evseg import *"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.usefixtures("qtbot")  # It needs the screen to itself.
def test_the_view_command_opens_a_window_on_the_slide(slide_path):
    program = """
        import napari
        from napari_evseg.cli import app

        def run():
            viewer = napari.current_viewer()
            from qtpy.QtWidgets import QApplication
            while not viewer.layers:
                QApplication.processEvents()
            print(viewer.layers[0].name, *viewer.window.dock_widgets)
            viewer.close()

        napari.run = run
        app()
    """
    command = [sys.executable, "-c", textwrap.dedent(program), "view", slide_path]
    shown = subprocess.check_output(command, text=True, timeout=PATIENCE / 1000)
    assert shown.startswith(f"{slide_path.stem} Segment tumor")


def test_choosing_a_scene_replaces_the_one_that_is_shown(qtbot, viewer, panel, tmp_path):
    with tifffile.TiffWriter(tmp_path / "two.ome.tif", ome=True) as file:
        for width in (200, 300):
            file.write(
                synthetic.paint(synthetic.layout(128, width)), photometric="rgb", tile=(64, 64)
            )
    panel.workspace.open(tmp_path / "two.ome.tif")
    qtbot.waitUntil(lambda: "under Scene" in panel.header.warnings.text(), timeout=PATIENCE)
    pick(qtbot, panel.segment.scene, str(panel.workspace.slide.scenes[1]))
    qtbot.waitUntil(lambda: panel.workspace.slide.series == 2, timeout=PATIENCE)
    assert [tuple(layer.level_shapes[0][:2]) for layer in viewer.layers] == [(128, 300)]
