"""Every format, read back, and the one list of formats."""

import base64
import csv
import io
import json
import re
import shutil
from pathlib import Path

import foreign
import numpy as np
import pytest
import scanners
import shapely
import synthetic
import tifffile
import yaml
import yaozarrs
import zarr
from ome_zarr_models import v04, v05
from PIL import Image
from reading import SHEETS, with_readings
from scipy import ndimage

import napari_evseg as evseg
from napari_evseg.engine.run import run_engine
from napari_evseg.exports import formats, ome
from napari_evseg.exports.contents import gather
from napari_evseg.exports.export import Options, export_result
from napari_evseg.exports.formats import FORMATS, Format, format_at
from napari_evseg.exports.methods import PAPER, MethodFacts, methods_of
from napari_evseg.exports.overview import Overview, painted
from napari_evseg.exports.reimport import compare
from napari_evseg.result import ngff, pyramids
from src_models.interface import load_model
from src_models.support.progress import outcome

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


def write_count(job):
    yield 0.5
    job.path.write_text(f"{job.contents.count} regions, {job.contents.status}")


def test_a_new_format_is_one_function_and_one_line(tmp_path, copy, cli, monkeypatch):
    added = Format("count", "Count", ".count.txt", f"{__name__}:write_count")
    monkeypatch.setattr(formats, "FORMATS", [*FORMATS, added])
    expected = f"{len(copy.regions())} regions, complete"
    assert evseg.export(copy, tmp_path / "a.count.txt").read_text() == expected
    cli("export", tmp_path, "--format", "count")
    assert (tmp_path / "exports/copy.count.txt").read_text() == expected
    assert ".count.txt" in cli("export", copy.path, "--out", tmp_path / "a.txt", status=1).stderr


@pytest.mark.parametrize("format_", FORMATS, ids=lambda format_: format_.name)
def test_the_manifest_offers_each_format_in_file_save(format_):
    """napari reads its menu from a file, so a new format needs an entry there too."""
    manifest = yaml.safe_load(Path(evseg.__file__).with_name("napari.yaml").read_text())
    writers = {writer["display_name"]: writer for writer in manifest["contributions"]["writers"]}
    assert format_.title in writers, f"Add a writer for {format_.suffix} to both napari.yaml."
    suffixes = writers[format_.title]["filename_extensions"]
    assert [format_at(Path(f"a{suffix}")) for suffix in suffixes] == [format_] * len(suffixes)


def test_an_overview_is_painted_on_a_picture_of_any_size(result):
    overview = Overview.of(result, 256)
    white = np.full((50, 70, 3), 255, np.uint8)
    red = painted(white, [*overview.gaps(), overview.tumor()])[..., 0]
    share = (255 - red).mean() / 255 / pyramids.TUMOR_OPACITY
    assert share == pytest.approx(np.asarray(result.mask[0]).mean(), rel=0.05)


def methods_in(*results):
    gathered = [outcome(gather(result, None, 0)) for result in results]
    return methods_of([MethodFacts.of(held, outcome(held.measure())) for held in gathered])


def test_every_format_holds_a_foreign_models_classes_and_no_evidence(tmp_path, foreign_result):
    result, codes = foreign_result, np.asarray(foreign_result.classes.levels[0])
    out = {name: evseg.export(result, tmp_path / name) for name in NAMES + PICTURES}
    assert set(np.unique(codes)) >= {1, 3}
    np.testing.assert_array_equal(zarr.open_array(out["a.ome.zarr"] / "labels/classes/0"), codes)
    np.testing.assert_array_equal(tifffile.imread(out["a.ome.tif"], series=1), codes)

    areas = dict.fromkeys(("Tumor", "Stroma"), 0)
    for feature in json.loads(out["a.geojson"].read_text())["features"]:
        properties = feature["properties"]
        areas[properties["classification"]["name"]] += properties["measurements"]["Area mm2"]
        assert set(properties["metadata"]) == {"Drawn by", "Status", "evseg_export"}
    assert areas == pytest.approx({name: result.classes.areas_mm2[name] for name in areas})
    row = rows_of(out["a.csv"])[0]
    assert float(row["area_mm2"]) == pytest.approx(result.regions()[0].area_mm2)
    assert row["positive_1"] == row["evidence_note"] == row["unfamiliar_percent"] == ""
    page = out["a.html"].read_text("utf-8")
    assert ("Stroma mm²" in page, "statement" in page, PAPER in page) == (True, False, False)
    red, green, blue = np.moveaxis(np.asarray(Image.open(out["a.png"])).astype(int), -1, 0)
    assert min((green > red + 40).mean(), (red > blue + 80).mean()) > 0.02


def test_a_tissue_class_that_sounds_like_tumor_comes_back_as_no_edit(tmp_path, slide_path):
    classes = "background", "Tumor 2", "cancer"
    path = foreign.write_onnx(tmp_path / "net.onnx", classes=classes)
    with evseg.open_slide(slide_path) as slide:
        list(run_engine(slide, tmp_path / "r.zarr", load_model(path, tumor_class="cancer")))
    result = evseg.open_result(tmp_path / "r.zarr")
    out = evseg.export(result, tmp_path / "a.geojson")
    assert ('"Tumor 2"' in out.read_text(), str(tmp_path) in out.read_text()) == (True, False)
    assert not outcome(compare(result, out)).changes
    methods = methods_in(result)
    assert "using the ONNX model net" in methods
    assert "class “cancer” counted as tumor. The model also mapped Tumor 2." in methods


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"dense_share": 0.8}, "cited below, gave 80% of the tumor logit, and so decided most"),
        ({"dense_share": 0.3}, "gave 30% of the tumor logit."),
        ({"dense_share": None}, "not recorded whether the model has a dense head"),
        ({"encoder": "owkin/phikon"}, "from the encoder owkin/phikon,"),
        ({"encoder": "/home/jane/uni"}, "from the encoder uni,"),
    ],
)
def test_the_methods_say_what_decided_the_mask(copy, changes, said):
    model = copy.provenance.model.model_copy(update=changes)
    copy.provenance = copy.provenance.model_copy(update={"model": model})
    assert said in methods_in(copy)


def test_the_methods_of_mixed_models_credit_the_paper_only_for_ours(result, foreign_result):
    methods = methods_in(result, foreign_result)
    assert "the custom model own (fingerprint" in methods
    assert "“tumor” counted as tumor (1 slide)." in methods
    assert re.search(f"On 1 of the slides, the network [^.]*{PAPER}", methods)
