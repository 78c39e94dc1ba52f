"""The bed and outlines, against shapely on known shapes."""

import csv
import json
import shutil

import numpy as np
import pytest
import shapely
from known_masks import bed_of, blob, disc, known_result, measure_result
from scipy import ndimage
from shapely import affinity

import napari_evseg as evseg
from napari_evseg.measurements import bed as stored_bed
from napari_evseg.measurements import counting, record
from napari_evseg.measurements.bed import in_microns, in_pixels

SIZE = 5400, 4900  # At 2 microns a pixel, chunks meet at 4,096.
PIXELS = [(1.0, 1.0), (0.25, 0.4)]


def closed(shape, gap):
    joined = shape.buffer(gap / 2, quad_segs=32).buffer(-gap / 2, quad_segs=32) | shape
    parts = shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(joined)))
    return shapely.union_all([part for part in parts if part.area >= 30_000])


def mm2(shape, rel=0.002):
    return pytest.approx(shape.area / 1e6, rel=rel, abs=2e-4)


def geojson(path, *shapes):
    features = [
        {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": properties}
        for shape, properties in shapes
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


@pytest.fixture
def square(tmp_path):
    """A square millimetre of tumor with a hole of 0.04 mm², on a slide that is all tissue."""
    tumor = shapely.box(1002, 1006, 2002, 2006) - shapely.box(1400, 1400, 1600, 1600)
    return known_result(tmp_path / "square.ome.zarr", (3200, 3200), tumor)


@pytest.mark.parametrize("radius", [0, 1, 5, 70])
def test_packed_flags_grow_as_scipy_grows_them(radius):
    flags = np.random.default_rng(radius).random((600, 320)) < 0.0002
    grown = ndimage.distance_transform_edt(~flags) <= radius + 0.5
    assert (counting.unpacked(counting.dilated(counting.packed(flags), radius)) == grown).all()


@pytest.mark.parametrize("seed", range(6))
def test_the_bed_agrees_with_shapely(tmp_path, seed):
    rng = np.random.default_rng(seed)
    gap = [500, 300, 0, 2400, 500, 900][seed]
    x, y = rng.uniform(3700, 4100, 2)
    nests = [blob(rng, x, y, 520) - disc(x, y, 150), blob(rng, x - 750, y - 300, 450)]
    tumor = shapely.union_all([*nests, blob(rng, x - 400, y - 950, 420)])
    speck = disc(150, 150, 50) if gap < 1000 else shapely.Polygon()
    tissue = shapely.box(0, 0, 4480, 4900)
    tumor &= tissue
    result = known_result(tmp_path / "a.zarr", SIZE, tumor | speck, tissue, pixel=PIXELS[seed % 2])
    found = evseg.measure(result, gap=gap, save=True)

    bed, ours = closed(tumor, gap), bed_of(result)
    outline = in_microns(ours.outline, ours.slide)
    assert outline.is_valid
    assert (outline ^ bed).area < 0.012 * bed.area
    assert found["bed_area_mm2"] == mm2(bed, 0.012)
    assert found["bed"]["tumor_area_mm2"] == mm2(tumor)
    assert found["tumor_area_mm2"] == mm2(tumor | speck)
    assert found["tumor_in_bed_percent"] == pytest.approx(100 * tumor.area / bed.area, abs=1)
    hull = shapely.get_coordinates(tumor.convex_hull)
    longest = np.linalg.norm(hull[:, None] - hull, axis=2).max() / 1000
    assert found["bed_extent_mm"] == pytest.approx(longest, abs=0.006)


def test_a_square_is_measured_exactly(square, cli):
    found = json.loads(cli("measure", square.path, "--json", "--band", 100).stdout)
    expected = {"status": "complete", "tissue_area_mm2": 10.24, "tumor_area_mm2": 0.96}
    expected |= {"bed_area_mm2": 1, "bed_diameter_mm": 1.414, "tumor_in_bed_percent": 96}
    expected |= {"tumor_stroma_ratio": 24, "stroma_percent": 4}
    assert {key: found[key] for key in expected} == expected
    assert (found["centre"]["tissue_area_mm2"], found["centre"]["tumor_area_mm2"]) == (0.64, 0.6)
    assert found["inner_margin"]["tumor_percent"] == 100
    assert found["within"] == []
    assert "not the share of tumor cells" in cli("measure", square.path).stdout
    assert stored_bed.bed_version(square) == ""


@pytest.mark.parametrize(("apart", "parts"), [(498, 1), (570, 2)])
def test_tumor_is_joined_across_the_gap_and_no_further(tmp_path, apart, parts):
    tumor = shapely.box(0, 0, 1006, 1500) | shapely.box(1006 + apart, 0, 2400, 1500)
    found = evseg.measure(known_result(tmp_path / "a.zarr", (2400, 1500), tumor))
    assert found["bed_parts"] == parts
    assert found["bed_extent_mm"] == 2.83
    assert found["bed_diameter_mm"] == (2.83 if parts == 1 else 1.806)


@pytest.mark.parametrize("pixel", PIXELS)
def test_outlines_count_the_pixels_whose_centres_they_hold(tmp_path, pixel):
    rng = np.random.default_rng(1)
    noise = np.kron(rng.random((490, 540)) < 0.4, np.ones((5, 5), bool))
    result = known_result(tmp_path / "a.zarr", SIZE, lambda box: noise[box.slices], pixel=pixel)
    shapes = [blob(rng, *rng.uniform(3900, 4300, 2), rng.uniform(5, 350)) for _ in range(8)]
    shapes += [disc(4096, 4096, 300) - disc(4100, 4100, 100) | disc(3500, 4000, 80)]
    within = [in_pixels(shape, result.provenance.slide) for shape in shapes]
    y, x = np.mgrid[1600:2450, 1600:2450]
    for shape, row in zip(shapes, evseg.measure(result, within=within)["within"], strict=True):
        shapely.prepare(shape)
        inside = shapely.contains_xy(shape, 2 * x + 1, 2 * y + 1)
        assert row["tumor_area_mm2"] == round(noise[y, x][inside].sum() * 4e-6, 6)
        assert row["tissue_area_mm2"] == round(inside.sum() * 4e-6, 6)
        assert row["area_mm2"] == pytest.approx(shape.area / 1e6, abs=1e-6)


def test_marks_and_classes_are_followed(square):
    square.editor.mark_area(shapely.box(1400, 1400, 1500, 1600), "background", "", tissue="Stroma")
    square.editor.mark_area(shapely.box(1500, 1400, 1550, 1600), "ignore", "")
    square.editor.mark_area(shapely.box(2002, 1006, 2202, 2006), "tumor", "")
    square.editor.mark_area(shapely.box(700, 1100, 900, 1200), "background", "", tissue="=Fat 2")
    found = evseg.measure(square)
    assert (found["bed_area_mm2"], found["edits"]) == (1.2, 4)
    assert (found["bed"]["tissue_area_mm2"], found["bed"]["ignored_area_mm2"]) == (1.19, 0.01)
    assert found["bed"]["class_areas_mm2"] == {"Other": 0.01, "Stroma": 0.02, "=Fat 2": 0}
    assert found["tumor_stroma_ratio"] == round(1.16 / 0.03, 4)
    row = measure_result(square).record()
    assert list(row)[: len(record.COLUMNS)] == [column.key for column in record.COLUMNS]
    assert row["outer_margin_class_=fat_2_area_mm2"] == row["class_=fat_2_area_mm2"] == 0.02
    stricter = measure_result(square, 0.9)
    assert stricter.on_slide.tumor_mm2 == pytest.approx(0.2)
    assert stricter.on_slide.classes_mm2["Stroma"] == pytest.approx(0.02)


def test_stroma_is_the_same_whatever_is_marked_but_for_the_classes_left_out(square, cli):
    def mark(left, right, name):
        square.editor.mark_area(shapely.box(left, 1400, right, 1600), "background", "", tissue=name)
        return evseg.measure(square)

    bare = evseg.measure(square)
    assert "Necrosis, Fat, Mucus, Muscle or Normal epithelium" in bare["stroma_source"]
    for found in (mark(1400, 1402, "Stroma"), mark(1402, 1450, "Lymphocytes")):
        assert (found["tumor_stroma_ratio"], found["stroma_percent"]) == (24, 4)
    assert mark(1450, 1500, "smooth muscle")["tumor_stroma_ratio"] == 32
    found = mark(1500, 1550, "Necrosis")
    assert (found["tumor_stroma_ratio"], found["stroma_source"]) == (48, bare["stroma_source"])

    cli("measure", square.path, "--not-stroma", "lymphocytes, Nerve", "--save")
    measured = measure_result(square)
    assert measured.stroma_mm2 == pytest.approx(0.04 - 0.0096)
    for text in (measured.record()["stroma_source"], " ".join(measured.method_sentences())):
        assert "less any classed as Lymphocytes or Nerve" in text
    assert evseg.measure(square, not_stroma=[])["tumor_stroma_ratio"] == 24


@pytest.mark.parametrize(("mpp", "gap"), [(2, 500), (4, 5000), (0.9, 900)])
def test_neither_bed_nor_margin_reaches_across_glass_to_another_piece(tmp_path, mpp, gap):
    def measured(count):
        lefts = [160 + 960 * at for at in range(count)]
        tissue = shapely.union_all([shapely.box(x, 160, x + 672, 832) for x in lefts])
        nests = [shapely.box(x + at, 180, x + at + 216, 792) for x in lefts for at in (20, 416)]
        path, tumor = tmp_path / f"{count}.zarr", shapely.union_all(nests)
        return evseg.measure(known_result(path, (3000, 1000), tumor, tissue, mpp=mpp), gap=gap)

    one, three = measured(1), measured(3)
    assert (one["bed_parts"], three["bed_parts"]) == (1, 3)
    assert three["bed_diameter_mm"] == pytest.approx(one["bed_diameter_mm"], abs=0.01)
    assert three["bed_area_mm2"] == pytest.approx(3 * one["bed_area_mm2"], rel=0.02)


def test_the_outer_margin_leaves_out_a_neighbouring_piece(tmp_path):
    piece = shapely.box(160, 160, 800, 800)
    tumor, beside = shapely.box(260, 260, 700, 700), affinity.translate(piece, 928)
    alone, paired = (
        evseg.measure(known_result(tmp_path / f"{name}.zarr", (2000, 1000), tumor, tissue))
        for name, tissue in (("alone", piece), ("paired", piece | beside))
    )
    assert paired["outer_margin"] == alone["outer_margin"]


def test_what_was_not_segmented_is_empty(tmp_path):
    tumor, right = shapely.box(200, 200, 1800, 800), shapely.box(1000, 0, 2000, 1000)
    result = known_result(tmp_path / "a.zarr", (2000, 1000), tumor, pending=right)
    within = {"pending": shapely.box(1200, 200, 1400, 400), "half": shapely.box(900, 0, 1100, 400)}
    with pytest.warns(UserWarning) as said:  # noqa: PT030
        found = evseg.measure(result, within=within, out=tmp_path / "rows.csv")
    assert "Not wholly segmented: 2 outlines (half, pending)" in str(said[-1].message)
    pending, half = found["within"]
    assert found["status"] == "unfinished"
    assert (pending["tumor_area_mm2"], pending["tumor_percent"]) == (None, None)
    assert (half["tumor_percent"], half["unsegmented_area_mm2"]) == (50, 0.04)
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines()))
    assert [row["tumor_area_mm2"] for row in rows[-2:]] == ["", "0.02"]

    whole = shapely.box(0, 0, 2000, 1000)
    untouched = known_result(tmp_path / "b.zarr", (2000, 1000), tumor, pending=whole)
    numbers = measure_result(untouched).record()
    settings = {"bed_source", "gap_um", "band_um", "speck_mm2", "slide_mpp", "model_mpp", "model"}
    settings |= {"threshold", "min_area_mm2", "edits", "unreadable_area_mm2", "front_source"}
    assert {key for key, value in numbers.items() if value is not None} == settings


def test_a_slide_with_only_specks_has_no_bed_and_says_why(tmp_path):
    result = known_result(tmp_path / "a.zarr", (1000, 1000), disc(500, 500, 60))
    with pytest.warns(UserWarning, match="all tumor is in specks"):
        found = evseg.measure(result)
    assert (found["bed_area_mm2"], found["tumor_in_bed_percent"]) == (0, None)
    assert evseg.measure(result, speck=0)["bed_area_mm2"] == mm2(disc(500, 500, 60))


def test_a_file_gives_a_row_a_shape_and_names_those_off_the_slide(square, cli, tmp_path):
    stroma = {"classification": {"name": "Stroma"}}
    file = geojson(
        tmp_path / "a.geojson",
        (shapely.box(1002, 1006, 1102, 1106), {"name": "=Front"}),
        (shapely.box(0, 0, 100, 100), stroma),
        (shapely.box(3100, 0, 3300, 100), stroma),
        (shapely.box(9000, 0, 9100, 100), {"name": "Lost"}),
    )
    ran = cli("measure", square.path, "--within", file, "--json", "--out", tmp_path / "a.csv")
    rows = [(one["name"], one["tumor_area_mm2"]) for one in json.loads(ran.stdout)["within"]]
    assert rows == [("=Front", 0.01), ("Stroma 1", 0), ("Stroma 2", 0)]
    assert "outside the slide (Lost)" in ran.stderr
    assert "Partly off the slide: 1 shape (Stroma 2). That usually means other units" in ran.stderr
    assert "outline,'=Front," in (tmp_path / "a.csv").read_text("utf-8-sig")
    far = geojson(tmp_path / "far.geojson", (shapely.box(9000, 0, 9100, 100), {}))
    assert "other units" in cli("measure", square.path, "--within", far, status=1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gap": -1}, "gap of -1"),
        ({"band": float("nan")}, "band of nan"),
        ({"within": [shapely.Point(3, 3)]}, "shape 1 encloses no area"),
        ({"bed": {"far": shapely.box(-9, -9, -5, -5)}}, "shape far lies off the slide"),
        ({"out": "rows.xlsx"}, "End its name in .csv"),
        ({"by": "cores"}, "does not lie in rows and columns"),
    ],
)
def test_bad_requests_are_refused(square, options, message):
    with pytest.raises(evseg.EvsegError, match=message):
        evseg.measure(square, **options)


def test_an_imported_bed_is_kept_only_when_asked(square, cli, tmp_path):
    bed = shapely.box(1002, 1006, 3002, 2006), {"classification": {"name": "Tumour bed"}}
    file = geojson(tmp_path / "a.geojson", bed, (disc(300, 300, 100), {}))
    ran = cli("measure", square.path, "--bed", file, "--json")
    assert json.loads(ran.stdout)["tumor_in_bed_percent"] == 48
    assert "Left out: 1 other shape" in ran.stderr
    assert evseg.measure(square)["bed_source"] == "automatic"

    other = evseg.open_result(shutil.copytree(square.path, tmp_path / "other.zarr"))
    cli("measure", square.path, "--bed", file, "--band", 200, "--save")
    stored_bed.save_choices(other, stored_bed.read_choices(square))
    found = evseg.measure(other)
    assert (found["bed_source"], found["bed_area_mm2"], found["band_um"]) == ("imported", 2, 200)
    assert "do not change it" in cli("measure", other.path, "--gap", 100).stderr
    assert evseg.measure(other, bed="automatic", save=True)["bed_area_mm2"] == 1
    assert stored_bed.bed_version(other) not in ("", stored_bed.bed_version(square))
    assert evseg.open_result(square.path).status == "complete"


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "delete it"), ('{"wkb": "00"}', "no outline"), ('{"format_version": 2}', "Upgrade")],
)
def test_a_damaged_or_newer_bed_is_never_passed_over(square, content, message):
    (square.path / "evseg/bed.json").write_text(content)
    with pytest.raises(evseg.EvsegError, match=message):
        evseg.measure(square)


@pytest.mark.parametrize("tilt", [0, -7])
def test_cores_are_named_by_their_place_in_the_array(tmp_path, tilt):
    places = {f"{'ABCD'[r]}{c + 1}": (900 + 900 * c, 1000 + 1000 * r) for r, c in np.ndindex(4, 5)}
    lost = "A1", "C2", "A4", "B4", "C4", "D4"
    cores = {name: disc(*place, 300) for name, place in places.items() if name not in lost}
    cores["B2"] -= shapely.box(1720, 0, 1880, 5000)  # Broken in two.
    touching = shapely.box(900, 3950, 1800, 4050)
    crumb = disc(5200, 150, 50)

    def turned(*shapes):
        return affinity.rotate(shapely.union_all(shapes), tilt, (2700, 2500))

    tissue, tumor = turned(*cores.values(), touching) | crumb, turned(cores["C3"])
    result = known_result(tmp_path / "a.zarr", (5400, 5000), tumor, tissue, mpp=4)
    with pytest.warns(UserWarning, match="1 crumb of tissue"):
        rows = evseg.measure(result, by="cores")["within"]
    assert [row["name"] for row in rows] == list(cores)
    for row in rows:
        assert turned(disc(*places[row["name"]], 60)).contains(shapely.Point(row["x"], row["y"]))
        assert row["tumor_area_mm2"] == (mm2(tumor) if row["name"] == "C3" else 0)
    with pytest.warns(UserWarning, match="1 crumb of tissue"):
        pieces = evseg.measure(result, by="pieces")["within"]
    assert len(pieces) == len(cores)  # One more for the broken core, one less for those that touch.
    assert sum(one["tissue_area_mm2"] for one in pieces) == mm2(tissue, 0.02)
