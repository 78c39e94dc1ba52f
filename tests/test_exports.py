import base64
import csv
import io
import json
import re
import shutil

import numpy as np
import pytest
import scanners
import shapely
import synthetic
import yaozarrs
import zarr
from ome_zarr_models import v04, v05
from PIL import Image
from reading import SHEETS, with_readings
from scipy import ndimage

import napari_evseg as evseg
from napari_evseg.exports import ome
from napari_evseg.exports.export import Options, export_result
from napari_evseg.result import ngff, pyramids

NAMES = ["a.ome.zarr", "a.geojson", "a.csv", "a.html"]
PICTURES = ["a.pdf", "a.png", "a.ome.tif"]
NASTY = '=<img src=x onerror="document.title=42">&, é'


def polygons_of(path):
    features = json.loads(path.read_text())["features"]
    return [shapely.geometry.shape(feature["geometry"]) for feature in features]


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def nasty(tmp_path, slide_path, model):
    """A slide's name and all statements hold markup and a formula."""
    slide = shutil.copy(slide_path, tmp_path / f"{NASTY}.tif")
    result = evseg.segment(slide, tmp_path / "nasty.zarr", model=model)
    with_readings(result.path)
    bank = zarr.open_group(result.path / "evseg/bank", mode="r+")
    for side in ("positive", "negative"):
        bank.attrs[side] = [statement | {"text": NASTY} for statement in bank.attrs[side]]
    return result


@pytest.mark.parametrize("with_image", [False, True])
@pytest.mark.parametrize("version", ngff.VERSIONS)
def test_ome_zarr_is_valid_and_holds_the_mask(
    tmp_path, result, kinds, monkeypatch, version, with_image
):
    monkeypatch.setattr(ome, "CHUNK", 256)
    out = evseg.export(result, tmp_path / "a.ome.zarr", ngff=version, with_image=with_image)
    root, models = zarr.open_group(out, mode="r"), v04 if version == "0.4" else v05
    yaozarrs.validate_zarr_store(str(out))
    assert models.Image.from_zarr(root).labels
    assert models.ImageLabel.from_zarr(root["labels/tumor"])
    mask, probability = result.mask[0].compute(), root["probability"] if with_image else root
    assert models.Image.from_zarr(probability)
    for level in "01":
        np.testing.assert_array_equal(probability[level][:], result.probability[int(level)])
    if with_image:
        picture = synthetic.paint(kinds)
        np.testing.assert_array_equal(np.moveaxis(root["0"][:], 0, -1), picture)
        halved = Image.fromarray(picture).reduce(2)
        np.testing.assert_allclose(np.moveaxis(root["1"][:], 0, -1), halved, atol=1)
        mask = np.pad(mask.repeat(2, 0).repeat(2, 1), (0, 1), "edge")
    np.testing.assert_array_equal(root["labels/tumor/0"][:], mask)
    facts = root.attrs["evseg_export"]
    assert (facts["complete"], facts["provenance"]["slide"]["name"]) == (True, "case.tif")


@pytest.mark.parametrize("seed", range(8))
def test_geojson_drawn_back_is_the_mask(tmp_path, drawn, monkeypatch, seed):
    """Noise has holes and diagonal touches, on and off the borders of the chunks."""
    monkeypatch.setattr(pyramids, "CHUNK", 32)
    rng = np.random.default_rng(seed)
    origin, step, slide = (0, 0), 2, None
    if seed % 2:
        origin, step = (300, 140), 2 / 0.7
        glass = synthetic.paint(synthetic.layout(128, 128))
        path = scanners.write_scn(tmp_path / "a.scn", glass, origin, (286, 430))
        slide = evseg.open_slide(path, mpp=0.7)
    mask = ndimage.gaussian_filter(rng.normal(size=(100, 150)), seed // 2 * 0.6) > -0.05
    result = drawn(mask, slide)
    polygons = polygons_of(evseg.export(result, tmp_path / "a.geojson"))
    assert len(polygons) == ndimage.label(mask)[1]
    assert shapely.is_valid(polygons).all()
    y, x = (np.indices(mask.shape) + 0.5) * step
    united = shapely.MultiPolygon(polygons)
    np.testing.assert_array_equal(shapely.contains_xy(united, x - origin[0], y - origin[1]), mask)
    assert united.area == pytest.approx(mask.sum() * step**2, rel=0.001)


def test_geojson_has_what_qupath_takes_and_only_calibrated_evidence(tmp_path, copy):
    with_readings(copy.path)
    text = evseg.export(copy, tmp_path / "a.geojson").read_text()
    features = [feature["properties"] for feature in json.loads(text)["features"]]
    (properties,) = (found for found in features if found["measurements"]["Region"] == 1)
    region = copy.regions()[0]
    best = region.positive[0]
    assert "null" not in text
    assert properties["classification"] == {"name": "Tumor", "color": [200, 0, 0]}
    assert {type(value) for value in properties["metadata"].values()} == {str}
    assert properties["metadata"]["Positive 1"] == SHEETS
    assert properties["measurements"] == {
        "Region": 1,
        "Area mm2": pytest.approx(region.area_mm2),
        "Probability": region.probability,
        "Positive 1 confidence": best["confidence"],
        "Positive 1 share": best["share"],
    }
    row = rows_of(evseg.export(copy, tmp_path / "a.csv"))[0]
    numbers = float(row["positive_1_confidence"]), float(row["positive_1_share"])
    assert (row["positive_1"], numbers) == (SHEETS, (best["confidence"], best["share"]))
    assert not [name for name in row if name == "margin" or name.endswith("_score")]


@pytest.mark.parametrize("name", ["a.geojson", "a.csv", "a.html"])
def test_statements_that_are_not_calibrated_stay_out_and_the_file_says_so(tmp_path, result, name):
    text = evseg.export(result, tmp_path / name).read_text("utf-8")
    statements = result.evidence.scorer().statements
    assert not [statement for statement in statements if statement.text in text]
    assert "not calibrated" in text


def test_threshold_and_smallest_area_apply_to_every_format(tmp_path, copy, result, cli):
    copy.set_threshold(0.6)
    region = copy.regions()[0]
    options = "--threshold", 0.6, "--min-area", 0.99 * region.area_mm2
    for name in NAMES:
        cli("export", result.path, "--out", tmp_path / name, *options)
    assert result.threshold == 0.5
    (row,), (polygon,) = rows_of(tmp_path / "a.csv"), polygons_of(tmp_path / "a.geojson")
    assert tuple(int(row[key]) for key in ("x0", "y0", "x1", "y1")) == region.bbox
    assert float(row["probability"]) == region.probability
    pixels = zarr.open_array(tmp_path / "a.ome.zarr/labels/tumor/0", mode="r")[:].sum()
    areas = float(row["area_mm2"]), polygon.area / 1e6, pixels * 4e-6
    assert areas == pytest.approx([region.area_mm2] * 3)
    assert f"{region.area_mm2:.3f} mm²" in (tmp_path / "a.html").read_text("utf-8")


def test_an_unfinished_result_says_so_even_with_no_region(tmp_path, slide_path, model, cli):
    corner = shapely.box(90, 70, 100, 80)
    result = evseg.segment(slide_path, tmp_path / "part.zarr", model=model, region=corner)
    for name in NAMES:
        told = cli("export", result.path, "--out", tmp_path / name, "--min-area", 5).stderr
        file = tmp_path / name / ".zattrs" if name.endswith("zarr") else tmp_path / name
        assert "unfinished" in told
        assert "unfinished" in file.read_text("utf-8")


@pytest.mark.parametrize("name", NAMES + PICTURES)
def test_a_cancelled_export_leaves_the_earlier_one_and_nothing_else(tmp_path, result, name):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    evseg.export(result, tmp_path / name)
    before = files()
    assert not any(str(result.path.parents[1]).encode() in data for data in before.values())
    work = export_result(result, tmp_path / name, Options(threshold=0.9))
    next(event for event in work if event.stage.startswith("Writing"))
    work.close()
    assert files() == before
    evseg.export(result, tmp_path / name, threshold=0.9)
    assert files() != before


def test_only_an_export_is_ever_replaced(tmp_path, copy, cli):
    slide = scanners.write_ome_zarr(tmp_path / "slide.zarr", np.zeros((8, 8, 3), "u1"), "0.4")
    causes = {copy.path: "is a result", copy.path / "a.csv": "lies in one", slide: "not an export"}
    for out, cause in (causes | {tmp_path / "a.bmp": "names no format"}).items():
        assert cause in cli("export", copy.path, "--out", out, status=1).stderr
    cli("export", copy.path, "--out", tmp_path / "a.zarr", "--ngff", "0.3", status=2)


def test_a_moved_slide_is_asked_for_and_its_macro_image_stays_out(tmp_path, model, cli):
    pixels = synthetic.paint(synthetic.layout(200, 200, tumor=[(0, 0, 200, 200)]))
    slide = scanners.write_scn(tmp_path / "a.scn", pixels, (100, 100), (400, 400))
    result = evseg.segment(slide, tmp_path / "r.zarr", model=model)
    moved = slide.rename(tmp_path / "b.scn")
    arguments = "export", result.path, "--with-image", "--out"
    assert "--slide" in cli(*arguments, tmp_path / "a.zarr", status=1).stderr
    assert "was not found" in cli(*arguments, tmp_path / "a.html").stderr
    for name in ("a.zarr", "a.html"):
        cli(*arguments, tmp_path / name, "--slide", moved)
    pictures = [np.moveaxis(zarr.open_array(tmp_path / "a.zarr/0", mode="r")[:], 0, -1)]
    for text in re.findall(r'base64,([^"]+)', (tmp_path / "a.html").read_text("utf-8")):
        pictures.append(np.asarray(Image.open(io.BytesIO(base64.b64decode(text))).convert("RGB")))
    assert len(pictures) > 2
    assert (
        min(np.abs(pixels - np.array(scanners.MACRO_RGB)).sum(-1).min() for pixels in pictures) > 60
    )


def test_names_and_statements_stay_text_in_a_spreadsheet(tmp_path, nasty):
    row = rows_of(evseg.export(nasty, tmp_path / "a.csv"))[0]
    assert (row["slide"], row["positive_1"]) == (f"'{NASTY}.tif", f"'{NASTY}")
