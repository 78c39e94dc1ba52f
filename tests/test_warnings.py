"""A result's warnings reach the user wherever its numbers do."""

import csv
import html
import json

import numpy as np
import pytest
import shapely
import zarr
from screen import PATIENCE

import napari_evseg as evseg
from napari_evseg.exports.export import Options, export_result
from napari_evseg.result.opening import locked
from napari_evseg.result.store import layout
from src_models.support.progress import outcome

UNFAMILIAR, RESOLUTION = "unfamiliar to the model", "nuclei look too large"


@pytest.fixture
def doubtful(copy):
    """The upper section is unfamiliar, and all nuclei look four times too large."""
    with locked(copy.path) as store:
        array = store.array(layout.FAMILIARITY)
        scores = np.full(array.shape, (0.5, 2), np.float16)
        scores[:7, :, 0] = 2
        array[:] = scores
    return evseg.open_result(copy.path)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_export_and_command_says_them(tmp_path, doubtful, cli, slide_path):
    out = tmp_path / "exports"
    assert "Slides with a warning: 1" in cli("export", tmp_path, "--format", "html,csv").stderr
    with pytest.warns(UserWarning, match=f"{UNFAMILIAR}|{RESOLUTION}") as python:
        evseg.export(doubtful, out / "a.geojson")
    assert {warning.filename for warning in python} == {__file__}
    told = cli("export", doubtful.path, "--out", out / "a.zarr").stderr
    geojson, (row,) = json.loads((out / "a.geojson").read_text()), rows_of(out / "cohort.csv")
    facts = json.loads(cli("evidence", doubtful.path, "--json").stdout)
    places = [
        told,
        cli("segment", slide_path, "--out", doubtful.path).stderr,
        " ".join(str(warning.message) for warning in python),
        " ".join(facts["warnings"]),
        " ".join(zarr.open_group(out / "a.zarr", mode="r").attrs["evseg_export"]["warnings"]),
        " ".join(geojson["evseg_export"]["warnings"]),
        geojson["features"][0]["properties"]["metadata"]["Slide warning"],
        rows_of(out / "copy.regions.csv")[0]["slide_warning"],
        html.unescape((out / "copy.html").read_text("utf-8")),
        row["message"],
    ]
    assert [UNFAMILIAR in text and RESOLUTION in text for text in places] == [True] * len(places)
    assert (row["status"], facts["complete"]) == ("complete", True)
    upper, lower = 460 * 520, 301 * 403
    assert float(row["unfamiliar_percent"]) == pytest.approx(100 * upper / (upper + lower), abs=5)


def test_python_warns_of_an_unfinished_result(tmp_path, slide_path, model):
    with pytest.warns(UserWarning, match="unfinished"):
        part = evseg.segment(
            slide_path, tmp_path / "a.zarr", model=model, region=shapely.Point(9, 9)
        )
    with pytest.warns(UserWarning, match="unfinished"):
        evseg.export(part, tmp_path / "a.csv")


def test_the_panel_warns_and_hatches_only_the_unfamiliar_tissue(qtbot, viewer, panel, doubtful):
    viewer.open(doubtful.path, plugin="napari-evseg")
    qtbot.waitUntil(lambda: UNFAMILIAR in panel.header.warnings.text(), timeout=PATIENCE)
    assert RESOLUTION in panel.header.warnings.text()
    qtbot.waitUntil(lambda: "unfamiliar tissue" in viewer.layers)
    stripes = viewer.layers["unfamiliar tissue"].data[0].compute()
    assert 0.04 < stripes[60:220, 60:260].mean() < 0.1
    assert not stripes[360:].any()
    viewer.layers.clear()
    qtbot.waitUntil(lambda: not panel.header.warnings.isVisible())


@pytest.mark.parametrize("name", ["a.geojson", "a.zarr"])
def test_of_two_exports_to_one_file_each_is_whole(tmp_path, result, name):
    def regions():
        if name.endswith("zarr"):
            return zarr.open_group(tmp_path / name, mode="r").attrs["evseg_export"]["regions"]
        return len(json.loads((tmp_path / name).read_text())["features"])

    slower = export_result(result, tmp_path / name, Options(min_area_mm2=0.04))
    next(event for event in slower if event.stage.startswith("Writing"))
    outcome(export_result(result, tmp_path / name, Options()))
    assert regions() == len(result.regions()) > 1
    assert outcome(slower).summary.startswith("1 regions")
    assert (regions(), [path.name for path in tmp_path.iterdir()]) == (1, [name])
