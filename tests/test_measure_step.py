"""The Measure step and the hand-over from the Export step, with real clicks."""

import json

import pytest
import shapely
import synthetic
from known_masks import known_result
from qtpy.QtWidgets import QFileDialog
from screen import colour_at, drag, pick

import napari_evseg as evseg
from napari_evseg.app.qt.panel import show_panel
from napari_evseg.measurements.agreement import MISSED_RGB
from napari_evseg.measurements.front import FRONT_RGB

PATIENCE = 60_000


@pytest.fixture
def panel(viewer, tmp_path):
    """It needs no model."""
    panel = show_panel(viewer)
    panel.workspace.choose(folder=tmp_path / "results")
    return panel


def around(left, top, right, bottom):
    """A drag around a box, as y and x."""
    ring = shapely.box(left, top, right, bottom).exterior.segmentize(100)
    return shapely.get_coordinates(ring)[:-1, ::-1]


def test_a_bed_is_edited_measured_and_handed_over(
    qtbot, viewer, panel, click, settle, tmp_path, monkeypatch
):
    slide = synthetic.write_slide(
        tmp_path / "a.tif", synthetic.paint(synthetic.layout(750, 750)), 4
    )
    with evseg.open_slide(slide) as opened:
        known = {"path": str(slide), "fingerprint": opened.fingerprint}
    tumor, size = shapely.box(1000, 1000, 2000, 2000), (3000, 3000)
    result = known_result(tmp_path / "a.zarr", size, tumor, mpp=4, pixel=(4, 4), slide=known)
    other = known_result(tmp_path / "b.zarr", size, shapely.box(0, 0, 500, 500), mpp=4)
    step, bed = panel.measure, panel.measure.bed

    def wait_for(holds):
        def is_there():
            return step.measuring.is_current and holds(step.measuring.measured.as_json())

        qtbot.waitUntil(is_there, timeout=PATIENCE)

    def wait_for_bed(mm2):
        wait_for(lambda found: found["bed_area_mm2"] == pytest.approx(mm2, abs=0.04))

    def lasso(*box_um):
        drag(qtbot, viewer, *around(*box_um) / 4)

    panel.workspace.open(result.path)
    panel.show_step("Measure")
    settle()
    wait_for_bed(1)
    qtbot.waitUntil(lambda: "tumor bed" in viewer.layers, timeout=PATIENCE)
    assert "Tumor bed: 1.000 mm²" in step.numbers.text()
    assert colour_at(qtbot, viewer, 250, 400).tolist() == pytest.approx(FRONT_RGB, abs=40)

    click(bed.tools["add"])
    lasso(1500, 1000, 2500, 2000)
    wait_for_bed(1.5)
    click(bed.tools["cut"])
    lasso(500, 500, 2800, 1500)
    wait_for_bed(0.75)
    click(bed.undo)
    wait_for_bed(1.5)
    stored = evseg.measure(result.path)
    assert stored["bed_source"] == "edited"
    assert stored["tumor_in_bed_percent"] == pytest.approx(67, abs=2)

    step.tabs.setCurrentWidget(step.front)
    click(step.front.draw)
    drag(qtbot, viewer, *((y, 500) for y in range(250, 501, 50)))
    wait_for(lambda found: found["front_length_mm"] == pytest.approx(1, abs=0.05))
    assert "Invasive front (drawn)" in step.front.text.text()
    step.front.bands.clear()
    qtbot.keyClicks(step.front.bands, "200, 300\r")
    wait_for(lambda found: [band["to_um"] for band in found["bands"]] == [-200, 0, 200, 500])
    assert step.front.plot.plots[0].series[0].y[1:] == pytest.approx([76, 0, 0], abs=10)
    click(step.front.automatic)
    wait_for(lambda found: found["front_source"] == "automatic")

    shapes = [(shapely.box(250, 250, 600, 500), "Tumor"), (shapely.box(0, 0, 750, 750), "Region*")]
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"name": name}}
        for shape, name in shapes
    ]
    (file := tmp_path / "outlines.json").write_text(json.dumps(features))
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(file), ""))
    step.tabs.setCurrentWidget(step.score)
    click(step.score.load)
    wait_for(lambda found: found["dice"] == pytest.approx(83.3, abs=0.1))
    assert "Final mask: Dice 83.3%" in step.score.text.text()
    assert colour_at(qtbot, viewer, 375, 550).tolist() == pytest.approx(MISSED_RGB, abs=80)
    step.tabs.setCurrentIndex(0)
    assert "disagreement" not in viewer.layers

    bed.left_out.aboutToShow.emit()
    (fat,) = (one for one in bed.left_out.actions() if one.text() == "Fat" and one.isChecked())
    fat.trigger()
    wait_for(lambda found: "Necrosis, Mucus" in found["stroma_source"])
    assert "Necrosis, Mucus" in evseg.measure(result.path)["stroma_source"]

    click(step.draw)
    lasso(500, 1200, 1500, 1800)
    wait_for(lambda found: len(found["within"]) == 1)
    (row,) = step.measuring.measured.as_json()["within"]
    assert (row["name"], row["tumor_percent"]) == ("Shape 1", pytest.approx(50, abs=3))
    for button, name in ((step.save, "rows"), (step.spots, "spots")):
        (tmp_path / "in.csv").write_text("x,y\n375,375\n")
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (f"{tmp_path}/in.csv", ""))
        monkeypatch.setattr(
            QFileDialog, "getSaveFileName", lambda *_, n=name: (f"{tmp_path}/{n}", "")
        )
        click(button)
    assert "outline,Shape 1," in (tmp_path / "rows.csv").read_text("utf-8-sig")
    assert "375,375,100.0" in (tmp_path / "spots.csv").read_text("utf-8-sig")
    pick(qtbot, step.also, "Microarray")
    qtbot.waitUntil(lambda: "rows and columns" in step.notes.text(), timeout=PATIENCE)
    pick(qtbot, step.also, "Nothing")

    click(bed.automatic)
    wait_for_bed(1)
    result.editor.mark_area(shapely.box(250, 250, 500, 375), "background", "polygon")
    wait_for_bed(0.5)
    panel.show_step("Export")
    assert "tumor bed" not in viewer.layers
    panel.export.kind.value = "GeoJSON for QuPath (*.geojson)"
    panel.export.extras["bed"].value = True
    click(panel.export.export)
    features = json.loads((tmp_path / "spots.geojson").read_text())["features"]
    assert [one["properties"]["classification"]["name"] for one in features] == [
        "Tumor",
        "Tumor bed",
    ]

    panel.show_step("Measure")
    click(bed.tools["add"])
    panel.workspace.open(other.path)
    wait_for_bed(0.25)
    assert (step.tools.chosen, bed.undo.isEnabled()) == (None, False)
