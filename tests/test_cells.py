"""Cells: finding, sampling, storing, importing and writing them."""

import gzip
import json
import re
import struct
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
import synthetic
import tifffile
from known_masks import change_bed, known_result, measure_result
from PIL import Image, ImageDraw, ImageFilter
from scipy.spatial import KDTree

import napari_evseg as evseg
from napari_evseg.cells import census, sampling
from napari_evseg.cells.detecting import CountRequest, detect_cells
from napari_evseg.measurements.profiles import profile_plots
from napari_evseg.result.nuclei import COUNTED, NUCLEUS, Kind, Plan
from src_models.errors import EvsegError
from src_models.support.progress import outcome

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LEFT_HALF = shapely.box(0, 0, 500, 1000)


def numbers(result, **options):
    return evseg.measure(result, **options)["cells"]


def mark(result, area, label):
    result.editor.mark_area(area, label, "polygon")
    result.refresh()


@pytest.fixture
def blank(tmp_path):
    """A square millimetre in pixels of 0.5 microns, whose left half is tumor."""
    return known_result(tmp_path / "a.zarr", (1000, 1000), LEFT_HALF, pixel=(0.5, 0.5))


@pytest.fixture
def stained(tmp_path):
    """A strip of two tiles of fields with drawn nuclei, and their places. Its pixels are oblong."""
    pytest.importorskip("torch")
    size, pixel = (2300, 100), (0.4, 0.5)
    places = np.stack(np.meshgrid(np.arange(16, 2290, 28), np.arange(16, 90, 28)), -1).reshape(
        -1, 2
    )
    picture = Image.new("RGB", (5750, 200), (228, 170, 205))
    for place in places:
        corners = np.array([place - 3.5, place + 3.5]) / pixel
        ImageDraw.Draw(picture).ellipse(corners.ravel().tolist(), (70, 35, 120))
    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(1)))
    with evseg.open_slide(synthetic.write_slide(tmp_path / "a.tif", pixels)) as slide:
        known = {"path": str(slide.path), "fingerprint": slide.fingerprint}
    result = known_result(tmp_path / "a.zarr", size, LEFT_HALF, pixel=pixel, slide=known)
    return result, places / pixel


def test_each_nucleus_is_found_once_through_stops_and_lost_files(stained, cli, tmp_path):
    result, places = stained
    work = detect_cells(result, CountRequest())
    next(event for event in work if (event.fraction or 0) > 0.85)
    work.close()
    stopped = evseg.measure(result)
    assert stopped["cells"] is None
    assert "unfinished" in stopped["warnings"][-1]
    (first,) = result.path.glob("evseg/nuclei/*/[0-9]*")
    written = first.stat().st_mtime_ns

    cli("cells", result.path, "--out", tmp_path / "cells.csv")
    table = pd.read_csv(tmp_path / "cells.csv")
    assert first.stat().st_mtime_ns == written
    assert list(table) == ["x", "y", "class"]
    assert len(table) == len(places) == numbers(result)["counts"]["all"]
    assert KDTree(table[["x", "y"]]).query(places)[0].max() < 4

    first.write_bytes(first.read_bytes()[:-30])
    assert numbers(result) is None
    assert evseg.count_cells(result)["class"].tolist() == table["class"].tolist()

    (tmp_path / "a.tif").unlink()
    assert len(evseg.count_cells(result, all=True)) == len(places)
    assert "not there any more" in cli("cells", result.path, "--fresh", status=1).output
    assert numbers(result)["counts"]["all"] == len(places)
    (result.path / "evseg/nuclei.json").unlink()
    lost = evseg.measure(result)
    assert lost["cells"] is None
    assert "--fresh" in lost["warnings"][-1]
    assert lost["tumor_area_mm2"] == pytest.approx(0.05)


def test_a_sample_grows_into_the_full_count(stained, monkeypatch):
    result, places = stained
    monkeypatch.setattr(sampling, "FIELDS", 12)
    assert len(evseg.count_cells(result)) < 0.75 * len(places)
    sample = numbers(result)
    low, high = sample["count_intervals"]["all"]
    assert sample["source"] == "sample"
    assert 0.7 * len(places) < low < len(places) < high < 1.6 * len(places)
    evseg.count_cells(result, all=True)
    assert numbers(result)["count_intervals"]["all"] == [len(places)] * 2


def test_a_coarse_slide_is_refused_and_keeps_its_numbers(tmp_path, cli):
    result = known_result(tmp_path / "a.zarr", (1000, 1000), LEFT_HALF)
    before = evseg.measure(result)
    (line,) = cli("cells", result.path, status=1).output.splitlines()
    assert "too coarse" in line
    assert evseg.measure(result) == before
    assert before["cells"] is None


def test_intervals_hold_the_full_count_after_the_mask_has_changed(tmp_path):
    tumor, painted = shapely.Point(1500, 2000).buffer(900), shapely.box(2600, 400, 3700, 2600)
    result = known_result(tmp_path / "a.zarr", (4096, 4096), tumor, mpp=8)
    rng, store = np.random.default_rng(0), result.nuclei
    clusters = rng.normal(rng.uniform(0, 4096, (150, 1, 2)), 80, (150, 100, 2)).reshape(-1, 2)
    places = np.vstack([clusters, rng.uniform(0, 4096, (30_000, 2))]).clip(0, 4095)
    nuclei = np.empty(len(places), NUCLEUS)
    nuclei["x"], nuclei["y"] = places.T
    nuclei["kind"] = np.r_[np.zeros(len(clusters)), rng.integers(1, 3, 30_000)]
    nuclei["field"] = places // 128 @ (1, 32)
    frame, drawn_by = np.ones((32, 32), bool), sampling.tumor_fields(result)
    plan = Plan(detector="test").with_weights(sampling.draw(frame, drawn_by, 150, 0))
    for tile in store.tiles:
        states = (store.weights(plan)[tile.slices] > 0) * np.uint8(COUNTED)
        store.write_tile(plan, tile, states, nuclei if tile == store.tiles[0] else nuclei[:0])
    store.write_plan(plan)
    mark(result, painted, "tumor")
    whole = outcome(census.take_census(result, result.mask_at()))

    held, errors = [], []
    for seed in range(40):
        weights = sampling.draw(frame, drawn_by, 150, seed)
        assert weights.clip(0).sum() == frame.sum()
        seen = (weights.flat[whole.points["field"]] > 0) | (whole.points["kind"] == len(Kind))
        sample = replace(whole, weights=weights, points=whole.points[seen], parts=whole.parts[seen])
        for shape in shapely.box(-1, -1, 5000, 5000), painted, tumor.buffer(500) - tumor:
            inside = shapely.contains_xy(shape, *places.T)
            is_tumor = (nuclei["kind"] == 1) & shapely.contains_xy(tumor | painted, *places.T)
            found = sample.within(shape, 1, 1)
            for estimate, true in (
                (found.counts["all"], inside.sum()),
                (found.counts["lymphocyte"], (inside & (nuclei["kind"] == 0)).sum()),
                (found.tumor_percent, 100 * is_tumor[inside].mean()),
            ):
                held.append(estimate.low <= true <= estimate.high)
                errors.append((estimate.high - estimate.low) / 2 / max(true, 1))
    assert np.mean(held) > 0.92
    assert np.median(errors) < 0.3
    assert sample.within(shapely.box(3000, 3500, 3200, 3700), 0.04, 0) is None


def lattice():
    """400 cells, of which half are epithelial, a quarter lymphocytes and a quarter stromal."""
    x, y = np.meshgrid(*[np.arange(50.0, 2000, 100)] * 2)
    names = np.array(["Tumor", "Tumor", "Immune cells", "Stroma"])[np.arange(400) // 20 % 4]
    return pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "class": names})


def test_counts_follow_the_mask_and_reach_every_table(blank, tmp_path):
    evseg.count_cells(blank, source=lattice())
    halves = {"top": shapely.box(0, 0, 2000, 450), "rest": shapely.box(0, 450, 2000, 2000)}
    cells = numbers(blank, within=halves, out=tmp_path / "rows.csv")
    assert cells["counts"] == {"tumor": 100, "lymphocyte": 100, "other": 200, "all": 400}
    assert cells["tumor_percent"] == 25
    assert cells["densities_per_mm2"]["lymphocyte"] == pytest.approx(100)
    assert cells["bed"]["tumor_percent"] == 50
    assert sum(outline["counts"]["all"] for outline in cells["within"]) == 400
    assert sum(band["counts"]["all"] for band in cells["bands"] if band["counts"]["all"]) == 400
    assert pd.read_csv(tmp_path / "rows.csv")["tumor_cell_percent"][:2].tolist() == [25, 50]

    def in_table():
        return pd.read_csv(evseg.export(tmp_path, tmp_path / "table.csv")).iloc[0]

    assert in_table()["bed_lymphocyte_cells"] == 50
    mark(blank, shapely.box(400, 400, 600, 800), "background")
    assert numbers(blank)["counts"]["tumor"] == 96
    assert numbers(blank)["stroma"]["counts"] == {"tumor": 0, "lymphocyte": 2, "other": 6, "all": 8}
    mark(blank, shapely.box(1000, 0, 2000, 2000), "ignore")
    assert numbers(blank)["tumor_percent"] == in_table()["tumor_cell_percent"] == 48
    evseg.count_cells(blank, source=lattice()[:200])
    assert in_table()["all_cells"] == 100
    next(blank.path.glob("evseg/nuclei/*/0")).unlink()
    assert "tumor_cell_percent" not in in_table()


def test_the_sheet_and_the_plot_give_the_cells(blank, tmp_path):
    pdfium = pytest.importorskip("pypdfium2")
    evseg.count_cells(blank, source=lattice())
    change_bed(blank.path, outline=shapely.box(0, 0, 2000, 2000), source="edited")
    with pdfium.PdfDocument(evseg.export(blank, tmp_path / "sheet.pdf")) as sheet:
        text = " ".join(sheet[0].get_textpage().get_text_range().split())
    assert re.search(r"Tumor cells: 2[3-7]\.\d% of its 3\d\d cells", text)
    change_bed(blank.path, source="automatic")
    tumor, lymphocytes, _ = profile_plots(measure_result(blank))[0].series
    assert [tumor.y[0], tumor.y[-1], lymphocytes.y[-1]] == pytest.approx([200, 0, 100], rel=0.05)


def feature(x, y, name=None, kind="detection", radius=6):
    outline = shapely.geometry.mapping(shapely.Point(x, y).buffer(radius, quad_segs=2))
    properties = {"objectType": kind} | ({"classification": {"name": name}} if name else {})
    return {"type": "Feature", "geometry": outline, "properties": properties}


def test_the_files_of_other_programs_give_the_same_cells(blank, tmp_path):
    table = lattice()
    wanted = evseg.count_cells(blank, source=table, out=tmp_path / "ours.geojson")
    evseg.count_cells(blank, out=tmp_path / "ours.csv")
    ours = json.loads((tmp_path / "ours.geojson").read_text())["features"]
    assert {one["properties"]["objectType"] for one in ours} == {"detection"}

    cells = [
        feature(x + 5, y, name, "cell", 20) | {"nucleusGeometry": feature(x, y)["geometry"]}
        for x, y, name in table.itertuples(index=False)
    ]
    cells[0]["properties"]["measurements"] = {"Area": float("nan")}
    features = [feature(900, 900, "Tumor", "annotation", 800), *cells]
    text = json.dumps({"type": "FeatureCollection", "features": features})
    (tmp_path / "qupath.geojson.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / "qupath.zip", "w") as archive:
        archive.writestr("qupath.geojson", text)
    measurements = pd.DataFrame(
        {"Image": "case.svs", "Object type": "Cell", "Classification": table["class"]}
        | {"Centroid X µm": table.x / 2, "Centroid Y µm": table.y / 2}
    )
    project = pd.concat([measurements, measurements.assign(Image="case2.svs")])
    project.to_csv(tmp_path / "qupath.tsv", sep="\t", index=False)
    for name in "ours.geojson", "ours.csv", "qupath.geojson.gz", "qupath.zip", "qupath.tsv":
        found = evseg.count_cells(blank, source=tmp_path / name)
        pd.testing.assert_frame_equal(found, wanted, atol=0.01)

    labels = np.zeros((2, 1000, 1000), np.int32)
    with zipfile.ZipFile(tmp_path / "RoiSet.zip", "w") as archive:
        for number, (x, y) in enumerate(table[["x", "y"]].astype(int).to_numpy(), 1):
            labels[0, y // 2 - 2 : y // 2 + 2, x // 2 - 3 : x // 2 + 3] = number
            box = struct.pack(">4H", y - 4, x - 6, y + 4, x + 6)
            archive.writestr(f"{number}.roi", b"Iout\0\xe3\0\0" + box + bytes(48))
    tifffile.imwrite(tmp_path / "stardist.tif", labels[0].astype(np.uint16))
    tifffile.imwrite(tmp_path / "instanseg.tiff", labels, photometric="minisblack")
    twice = [feature(x, y, name) for x, y, _ in table.to_numpy() for name in ("Nuclei", "Cells")]
    (tmp_path / "instanseg.geojson").write_text(json.dumps(twice))
    for name in "RoiSet.zip", "stardist.tif", "instanseg.tiff", "instanseg.geojson":
        found = evseg.count_cells(blank, source=tmp_path / name)
        np.testing.assert_allclose(found[["x", "y"]], wanted[["x", "y"]], atol=0.01)
        assert numbers(blank)["counts"] == {
            "tumor": 200,
            "lymphocyte": None,
            "other": 200,
            "all": 400,
        }


def test_class_names_are_read_aloud_and_can_be_chosen(blank, tmp_path, cli):
    names = ["Stromal TILs", "Non-neoplastic epithelium", "Tumour: Positive", "CD8", "CD8"]
    pd.DataFrame({"x": 10, "y": range(5), "class": names}).to_csv(path := tmp_path / "a.csv")
    said = cli("cells", blank.path, "--from", path, "--classes", "cd8=lymphocyte").output
    assert "CD8 as lymphocyte (2)" in said
    assert "lie on only 2% of the tissue" in evseg.measure(blank)["warnings"][-1]
    assert numbers(blank)["counts"] == {"tumor": 1, "lymphocyte": 3, "other": 1, "all": 5}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "x,y\n5000,5000\n10,10", "off the slide"),
        ("a.csv", "a,b\n1,2", "no columns named x and y"),
        ("a.geojson", '{"type": "Featu', "cannot be read as cells"),
        ("a.geojson", json.dumps(feature(900, 900, kind="annotation", radius=500)), "no cells"),
        ("a.tif", np.ones((100, 300), np.uint16), "does not span"),
        ("a.tif", np.ones((100, 100), np.uint8), "a number of its own"),
        ("a.qpdata", "", "GeoJSON"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_and_the_stored_cells_stay(blank, tmp_path, name, content, cause):
    evseg.count_cells(blank, source=lattice())
    path = tmp_path / name
    path.write_text(content) if isinstance(content, str) else tifffile.imwrite(path, content)
    with pytest.raises(EvsegError, match=f"{name}: .*{cause}"):
        evseg.count_cells(blank, source=path)
    assert numbers(blank)["counts"]["all"] == 400


def test_cells_outlive_a_new_segmentation_of_their_own_slide(copy, slide_path, model, tmp_path):
    evseg.count_cells(copy, source=[(300, 300), (100, 100)])
    again = evseg.segment(slide_path, copy.path, model=model, overwrite=True)
    assert numbers(again)["tumor_percent"] == 50
    other = synthetic.write_slide(tmp_path / "b.tif", synthetic.paint(synthetic.layout(200, 200)))
    assert numbers(evseg.segment(other, again.path, model=model, overwrite=True)) is None
