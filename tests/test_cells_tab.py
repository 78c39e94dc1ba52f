"""The Cells tab of the Measure step, with real clicks."""

import numpy as np
import pandas as pd
import pytest
import shapely
import synthetic
from known_masks import known_result
from qtpy.QtWidgets import QFileDialog

import napari_evseg as evseg
from napari_evseg.app.qt.panel import show_panel
from napari_evseg.app.qt.steps.measure import cells_tab

PATIENCE = 600_000


@pytest.fixture
def panel(viewer, tmp_path):
    """It needs no model."""
    panel = show_panel(viewer)
    panel.workspace.choose(folder=tmp_path / "results")
    return panel


def test_cells_are_imported_shown_saved_and_counted_anew(
    qtbot, viewer, panel, click, settle, tmp_path, monkeypatch
):
    pixels = synthetic.paint(synthetic.layout(600, 600))
    with evseg.open_slide(synthetic.write_slide(tmp_path / "a.tif", pixels, 0.5)) as slide:
        known = {"path": str(slide.path), "fingerprint": slide.fingerprint}
    tumor = shapely.box(0, 0, 150, 300)
    result = known_result(tmp_path / "a.zarr", (300, 300), tumor, pixel=(0.5, 0.5), slide=known)
    x, y = np.indices((30, 30)).reshape(2, -1) * 20 + 10
    pd.DataFrame({"x": x, "y": y, "class": "Tumor"}).to_csv(tmp_path / "theirs.csv")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: [f"{tmp_path}/theirs.csv"])
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: [f"{tmp_path}/ours.csv"])
    monkeypatch.setattr(cells_tab, "MOST_SHOWN", 400)
    step, tab = panel.measure, panel.measure.cells

    def wait_for(text):
        qtbot.waitUntil(lambda: text in tab.text.text(), timeout=PATIENCE)

    panel.workspace.open(result.path)
    panel.show_step("Measure")
    step.tabs.setCurrentWidget(tab)
    settle()
    wait_for("No cells")
    click(tab.load)
    wait_for("Tumor cells: 50.0%")
    qtbot.waitUntil(lambda: "cells" in viewer.layers, timeout=PATIENCE)
    layer = viewer.layers["cells"]
    assert 200 < len(layer.data) <= 400

    camera = viewer.scene.camera
    camera.center, camera.zoom = (150, 150), max(viewer.canvas.size) / 60
    qtbot.waitUntil(lambda: len(layer.data) < 100, timeout=PATIENCE)
    shown = np.array([layer.data_to_world(point) for point in layer.data])
    assert np.abs((shown + 0.25) % 10 - 5).max() < 0.01
    assert {(145, 145), (145, 155), (155, 145)} <= set(map(tuple, shown.round().tolist()))
    np.testing.assert_array_equal(layer.face_color[:, 2] == 0, shown[:, 1] < 150)

    click(tab.save)
    assert pd.read_csv(tmp_path / "ours.csv")["class"].value_counts()["tumor"] == 450
    click(tab.sample)
    assert "theirs.csv" in panel.workspace.question.text
    panel.workspace.answer(agrees=True)
    wait_for("0 cells were counted")
    panel.show_step("Correct")
    assert "cells" not in viewer.layers
