"""The sheet, the figure, OME-TIFF and GeoJSON's further shapes, each read by another program."""

import json
import shutil
from collections import defaultdict

import numpy as np
import pypdfium2
import pytest
import shapely
import synthetic
import tifffile
import yaozarrs
import zarr
from known_masks import bed_of, blob, disc, known_result
from PIL import Image
from scipy import ndimage

import napari_evseg as evseg
from napari_evseg.exports import sheet
from napari_evseg.exports.reimport import compare
from napari_evseg.measurements.bed import in_microns, mask_of
from napari_evseg.measurements.measuring import plan_cut
from napari_evseg.result import pyramids
from src_models.support.progress import outcome

pytestmark = pytest.mark.filterwarnings("ignore:.*The slide was not found")
PIXELS_A_MM = 10
NAME = "<b>Опухоль & όγκος 肿瘤 がん 종양.svs"


def rendered(path):
    with pypdfium2.PdfDocument(path) as pdf:
        picture = pdf[0].render(PIXELS_A_MM * 25.4 / 72).to_pil().convert("RGB")
        text = " ".join(page.get_textpage().get_text_range() for page in pdf)
    return np.asarray(picture).astype(int), " ".join(text.split())


def parts_of(flags):
    """Each connected part's top, left, height and width, in millimetres."""
    boxes = ndimage.find_objects(ndimage.label(flags, np.ones((3, 3)))[0])
    found = [(y.start, x.start, y.stop - y.start, x.stop - x.start) for y, x in boxes]
    return np.array(found) / PIXELS_A_MM


def by_class(path):
    found = defaultdict(list)
    for feature in json.loads(path.read_text())["features"]:
        shape, properties = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        assert shape.is_valid
        found[properties["classification"]["name"]].append((shape, properties["metadata"]))
    return found


def test_the_sheet_is_at_true_size_when_rendered(tmp_path):
    tissue, tumor = shapely.box(3200, 1600, 35200, 17600), disc(12000, 9000, 5000)
    result = known_result(
        tmp_path / "a.zarr",
        (40000, 20000),
        tumor,
        tissue,
        mpp=16,
        pixel=(0.25, 0.4),
        slide={"path": NAME},
    )
    page, text = rendered(evseg.export(result, tmp_path / "a.pdf"))
    dark = parts_of(page.max(2) < 150)
    (ruler,) = dark[(dark[:, 3] > 90) & (dark[:, 2] < 4)]
    (upright,) = dark[(dark[:, 2] > 25) & (dark[:, 3] < 4)]
    assert (ruler[3], upright[2]) == pytest.approx((100.15, 30.15), abs=0.15)
    top, left, height, width = np.rint(ruler * PIXELS_A_MM).astype(int)
    ticks = parts_of(page[top + height - 7 : top + height - 6, left : left + width].max(2) < 150)
    assert ticks[:, 1] == pytest.approx(np.arange(101), abs=0.15)

    grey = parts_of(ndimage.binary_opening(np.abs(page - 205).max(2) < 8, iterations=2))
    section = grey[grey[:, 3] > 20][0]
    outline = dark[(dark[:, 2:] > 8).all(1)][0]
    assert section[2:] == pytest.approx((16, 32), abs=0.15)
    assert outline[2:] == pytest.approx((10.2, 10.2), abs=0.15)
    assert outline[:2] + outline[2:] / 2 - section[:2] == pytest.approx((7.4, 8.8), abs=0.15)
    assert NAME.replace(" ", "") in text.replace(" ", "")
    assert "Area to cut: 78." in text
    assert "of which 100.0% is tumor" in text or "of which 99.9% is tumor" in text
    assert "not the share of tumor cells" in text


def test_the_cut_has_no_narrow_bay_or_spur(tmp_path):
    bay, spur = shapely.box(2200, 0, 3000, 2000), shapely.box(4000, 2000, 5500, 2200)
    tumor = shapely.box(1000, 1000, 4000, 4000) - bay | spur
    result = known_result(tmp_path / "a.zarr", (6000, 5000), tumor, mpp=8, pixel=(0.5, 0.25))
    bed = bed_of(result)
    cut = outcome(plan_cut(mask_of(result), bed))
    outline = in_microns(cut.outline, bed.slide)
    assert outline.contains(shapely.Point(2600, 1500))
    assert not outline.contains(shapely.Point(5000, 2100))
    assert (outline ^ outline.buffer(-220).buffer(220)).area < 0.002 * outline.area
    share = 100 * (tumor & outline).area / outline.area
    assert cut.held.tumor_percent == pytest.approx(share, abs=0.5)


def test_a_sheet_says_when_there_is_nothing_to_cut_or_no_room(tmp_path, cli, monkeypatch):
    result = known_result(tmp_path / "a.zarr", (3000, 2000), disc(900, 900, 200), mpp=8)
    assert "nowhere 0.5 mm wide" in cli("export", result.path, "--out", tmp_path / "a.pdf").stderr
    assert "nothing is outlined" in rendered(tmp_path / "a.pdf")[1]
    monkeypatch.setattr(sheet, "_LARGEST_SECTION", (2, 2))
    refused = cli("export", result.path, "--out", tmp_path / "b.pdf", status=1)
    assert "3 x 2 mm, which does not fit a page" in refused.stderr


def test_the_figures_scale_bar_agrees_with_its_picture(tmp_path):
    tumor = shapely.box(1000, 1000, 4000, 2000)
    result = known_result(tmp_path / "a.zarr", (6000, 3000), tumor, mpp=4, pixel=(0.5, 0.25))
    with Image.open(evseg.export(result, tmp_path / "a.png")) as figure:
        pixels, facts = np.asarray(figure).astype(int), json.loads(figure.text["evseg_export"])
    bar = parts_of(pixels.max(2) == 0)[:, 3].max() * PIXELS_A_MM
    green = parts_of(pixels[..., 1] > pixels[..., 2] + 50)[0, 2:] * PIXELS_A_MM
    assert bar * facts["microns_per_pixel"] == pytest.approx(1000, abs=2)
    assert green / bar == pytest.approx((1, 3), abs=0.03)


def test_ome_tiff_holds_the_mask_and_says_what_was_not_segmented(tmp_path):
    tumor, pending = disc(4000, 1200, 900), shapely.box(4500, 0, 5400, 2500)
    result = known_result(tmp_path / "a.zarr", (5400, 2500), tumor, pending=pending)
    with pytest.warns(UserWarning, match="unfinished"):
        out = evseg.export(result, tmp_path / "a.ome.tif")
    with tifffile.TiffFile(out) as tiff:
        assert [series.name for series in tiff.series] == ["tumor", "coverage"]
        for series, pyramid in zip(tiff.series, (result.mask, result.coverage), strict=True):
            for level, expected in zip(series.levels, pyramid, strict=True):
                np.testing.assert_array_equal(level.asarray(), expected)
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"][0]
    assert (image["Pixels"]["PhysicalSizeX"], image["Pixels"]["PhysicalSizeY"]) == (2, 2)
    assert json.loads(image["Description"])["evseg_export"]["status"] == "unfinished"


def test_a_picture_that_is_no_export_is_not_replaced(tmp_path, cli):
    result = known_result(tmp_path / "a.zarr", (600, 600), disc(300, 300, 200))
    pixels = synthetic.paint(synthetic.layout(64, 64))
    Image.fromarray(pixels).save(tmp_path / "labels.png")
    for path in (synthetic.write_slide(tmp_path / "b.tif", pixels), tmp_path / "labels.png"):
        assert "--overwrite" in cli("export", result.path, "--out", path, status=1).stderr


def test_geojson_adds_what_is_asked_for_and_says_who_drew_it(tmp_path, cli):
    tissue, tumor = shapely.box(320, 320, 2880, 2880), shapely.box(1000, 1000, 2000, 2000)
    result = known_result(tmp_path / "a.zarr", (3200, 3200), tumor | disc(2700, 500, 40), tissue)
    for box, verdict in (
        ((400, 2700, 500, 2800), "tumor"),
        ((1200, 1200, 1400, 1400), "ignore"),
        ((1300, 1200, 1400, 1400), "erased"),
    ):
        result.editor.mark_area(shapely.box(*box), verdict, "polygon")
    plain = by_class(evseg.export(result, tmp_path / "plain.geojson"))
    assert list(plain) == ["Tumor"]
    assert "Drawn by" not in plain["Tumor"][0][1]

    evseg.measure(result, band=100, save=True)
    cli("export", result.path, "--out", out := tmp_path / "a.geojson", "--include", "all")
    found = by_class(out)
    areas = {name: sum(shape.area for shape, _ in shapes) / 1e6 for name, shapes in found.items()}
    expected = {"Tumor": 0.995, "Tissue": result.tissue_area_mm2, "Tumor bed": 1, "Centre": 0.64}
    expected |= {
        "Inner margin": 0.36,
        "Outer margin": 0.4314,
        "Ignore*": 0.02,
        "Marked tumor": 0.01,
        "Invasive front": 0,
    }
    assert areas == pytest.approx(expected, abs=0.001, rel=0.01)
    drawers = [metadata["Drawn by"] for _, metadata in found["Tumor"]]
    assert drawers == ["program and person", "person", "program"]
    assert found["Ignore*"][0][1]["Drawn by"] == "person"
    assert not outcome(compare(result, out)).changes
    assert evseg.measure(result, bed=out)["bed_area_mm2"] == 1
    refused = cli("export", result.path, "--out", out, "--include", "bed,vessels", status=1)
    assert "vessels: cannot be included" in refused.stderr


def test_simplified_outlines_stay_within_their_tolerance(tmp_path):
    tumor = blob(np.random.default_rng(0), 800, 800, 450) - disc(800, 800, 100)
    result = known_result(tmp_path / "a.zarr", (1600, 1600), tumor, pixel=(0.25, 0.5))
    exact, plain = (
        in_microns(by_class(path)["Tumor"][0][0], result.provenance.slide)
        for path in (evseg.export(result, tmp_path / f"{n}.geojson", simplify=n) for n in (0, 5))
    )
    assert 2.5 < shapely.hausdorff_distance(exact, plain) <= 5.01
    assert shapely.get_num_coordinates(plain) < shapely.get_num_coordinates(exact) / 10
    with pytest.raises(evseg.EvsegError, match="simplified"):
        outcome(compare(result, tmp_path / "5.geojson"))


@pytest.fixture
def taught(tmp_path):
    shutil.unpack_archive(
        synthetic.__file__.replace("synthetic.py", "stored/format-2.zip"), tmp_path
    )
    result = evseg.open_result(tmp_path / "case.ome.zarr")
    result.editor.mark_area(shapely.box(220, 200, 300, 260), "background", "brush", tissue="Stroma")
    (result,) = evseg.teach(result)
    return result


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_exports_hold_the_classes_and_name_the_lesson(tmp_path, taught):
    codes, lesson = np.asarray(taught.classes.levels[0]), taught.lesson.fingerprint[:8]
    out = evseg.export(taught, tmp_path / "a.ome.zarr")
    yaozarrs.validate_zarr_store(str(out))
    group = zarr.open_group(out / "labels/classes", mode="r")
    np.testing.assert_array_equal(group["0"][:], codes)
    assert {"label-value": 3, "name": "Stroma"} in group.attrs["image-label"]["properties"]
    assert lesson in (out / ".zattrs").read_text()
    tiff = evseg.export(taught, tmp_path / "a.ome.tif")
    np.testing.assert_array_equal(tifffile.imread(tiff, series=1), codes)
    for name in ("a.geojson", "a.csv", "a.png", "a.ome.tif"):
        assert lesson.encode() in evseg.export(taught, tmp_path / name).read_bytes()
    assert lesson in rendered(evseg.export(taught, tmp_path / "a.pdf"))[1]
    assert lesson in evseg.measure(taught)["lesson"]
    assert set(by_class(tmp_path / "a.geojson")) == {"Tumor", "Stroma"}
    assert not outcome(compare(taught, tmp_path / "a.geojson")).changes
    without_tumor = evseg.export(taught, tmp_path / "b.zarr", min_area=9) / "labels/classes/0"
    np.testing.assert_array_equal(zarr.open_array(without_tumor)[:], np.where(codes == 1, 2, codes))


def test_classed_polygons_drawn_back_are_the_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(pyramids, "CHUNK", 32)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(70, 90)), 1) > 0
    result = known_result(tmp_path / "a.zarr", (180, 140), lambda box: noise[box.slices])
    result.editor.mark_area(disc(64, 64, 40), "background", "brush", tissue="Fat")
    found = by_class(evseg.export(result, tmp_path / "a.geojson", include="classes"))
    codes, (y, x) = np.asarray(result.classes.levels[0]), 2 * np.indices(noise.shape) + 1
    for kind in result.classes.legend:
        shapes = shapely.MultiPolygon([shape for shape, _ in found[kind.name]])
        np.testing.assert_array_equal(shapely.contains_xy(shapes, x, y), codes == kind.code)
        assert len(shapes.geoms) == ndimage.label(codes == kind.code)[1]
    assert found["Fat"][0][1]["Drawn by"] == "person"


def test_spatialdata_says_how_to_get_its_library(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("napari_evseg.exports.export.find_spec", lambda _: None)
    result = known_result(tmp_path / "a.zarr", (600, 600), disc(300, 300, 200))
    refused = cli("export", result.path, "--out", tmp_path / "a.sdata.zarr", status=1)
    assert "napari-evseg[spatialdata]" in refused.stderr
