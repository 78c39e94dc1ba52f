"""The invasive front and its bands, against shapely on drawn sections."""

import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from known_masks import blob, disc, known_result
from shapely import box

import napari_evseg as evseg
from napari_evseg.measurements.colours import LEAST_DIFFERENCE, differences, kept_apart
from napari_evseg.result.records.classes import legend_of

SIZE = 7040, 6400
SECTION = box(320, 320, 6720, 6080)
SLAB = box(320, 320, 3520, 6080)
"""Tumor with three cut edges."""
SLAB_FRONT = shapely.LineString([(3520, 320), (3520, 6080)])


def section(tmp_path, tumor, tissue=SECTION, **more):
    return known_result(tmp_path / "a.zarr", SIZE, tumor & tissue, tissue, mpp=8, **more)


def measure(result, bands=96):
    """The widths are whole pixels, or else a straight band could be off by one in twelve."""
    return evseg.measure(result, band=480, bands=bands)


def check(found, front, tumor_side, other_side):
    assert found["front_length_mm"] == pytest.approx(front.length / 1000, rel=0.03)
    width = found["band_um"]
    zones = [(found["inner_margin"], -width, 0), (found["outer_margin"], 0, width)]
    for row, start, stop in zones + [(row, row["from_um"], row["to_um"]) for row in found["bands"]]:
        near, far = sorted((abs(start), abs(stop)))
        strip = (front.buffer(far) - front.buffer(near)) & (tumor_side if start < 0 else other_side)
        assert row["tissue_area_mm2"] == pytest.approx(strip.area / 1e6, rel=0.03, abs=0.003)


LUMEN = disc(3520, 3200, 800)
SECTIONS = {
    "enclosed": (disc(3400, 3200, 1500), SECTION),
    "cut edges": (SLAB, SECTION),
    "a slanted cut": (disc(1320, 3200, 1500), SECTION),
    "the picture's border": (disc(0, 3200, 2000), box(0, 0, *SIZE)),
    "a lumen": (SLAB, SECTION - LUMEN),
    "a needle biopsy": (box(2000, 0, 4500, 6400), box(320, 2560, 6720, 3520)),
    **{
        f"lobes {n}": (blob(np.random.default_rng(n), 1200 * n, 3200, 1900), SECTION)
        for n in (1, 3)
    },
}


@pytest.mark.parametrize("name", SECTIONS)
def test_the_front_is_where_the_bed_meets_other_tissue(tmp_path, name):
    tumor, tissue = SECTIONS[name]
    pixel = (0.25, 0.4) if len(name) % 2 else (1.0, 1.0)
    found = measure(section(tmp_path, tumor, tissue, pixel=pixel), bands=[48, 144])
    assert [row["to_um"] for row in found["bands"]] == [-336, -192, -48, 0, 48, 192, 336, 480]
    check(found, tumor.boundary & tissue.buffer(-1), tumor & tissue, tissue - tumor)
    parts = found["centre"]["tissue_area_mm2"] + found["inner_margin"]["tissue_area_mm2"]
    assert parts == pytest.approx(found["bed"]["tissue_area_mm2"], abs=0.001)


@pytest.mark.parametrize("bay", [box(1200, 2800, 3600, 3600), box(700, 2400, 3600, 3900)])
def test_a_bay_of_stroma_is_no_front_and_no_margin(tmp_path, bay):
    found = measure(section(tmp_path, SLAB - bay))
    check(found, SLAB_FRONT - bay, SLAB - bay, SECTION - SLAB)


def test_a_rim_at_a_cut_edge_is_no_front(tmp_path, cli):
    dent = disc(2000, 200, 380)
    found = evseg.measure(section(tmp_path, box(420, 420, 3520, 5980) - dent))
    assert found["front_length_mm"] == pytest.approx(5.56, rel=0.03)

    whole = known_result(tmp_path / "b.zarr", SIZE, SECTION.buffer(-120), SECTION, mpp=8)
    found = evseg.measure(whole)
    assert (found["front_length_mm"], found["bands"], found["centre"]) == (0, [], found["bed"])
    ran = cli("measure", whole.path, "--plot", tmp_path / "a.svg")
    assert "There is no invasive front" in ran.stdout
    assert "nothing is plotted" in ran.stderr


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_is_ignored_or_not_segmented_is_no_other_tissue(tmp_path):
    result = section(tmp_path, SLAB, pending=box(3520, 0, 7040, 2240))
    assert evseg.measure(result)["front_length_mm"] == pytest.approx(3.84, rel=0.03)
    result.editor.mark_area(box(3520, 4160, 7040, 6400), "ignore", "")
    assert evseg.measure(result)["front_length_mm"] == pytest.approx(1.92, rel=0.03)


def test_bands_stay_on_the_fronts_own_piece(tmp_path):
    core, beside = box(320, 320, 6720, 1280), box(320, 1472, 6720, 2432)
    found = measure(section(tmp_path, box(0, 0, 3520, 1400) | beside, core | beside))
    check(found, SLAB_FRONT & core, SLAB & core, core - SLAB)


@pytest.mark.parametrize("way", [1, -1])
def test_a_drawn_front_replaces_it_and_knows_the_tumors_side(tmp_path, cli, way):
    result, y = section(tmp_path, SLAB), np.linspace(100, 6300, 200)
    line = shapely.LineString(np.c_[3300 + 300 * np.sin(y / 500), y][::way])
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"name": name}}
        for shape, name in ((line, "Invasive front"), (SLAB_FRONT, "Ruler"))
    ]
    (file := tmp_path / "front.geojson").write_text(json.dumps(features))
    assert "left out: 1 line" in cli("measure", result.path, "--front", file, "--save").stderr
    found = evseg.measure(result.path)
    left = shapely.Polygon([*line.coords[::way], (0, 6300), (0, 100)])
    check(found, line & SECTION, SECTION & left, SECTION - left)
    assert found["front_source"] == "drawn"

    out = evseg.export(result, tmp_path / "out.geojson", include="front,bands")
    again = evseg.measure(result, front=out)
    assert again["front_length_mm"] == pytest.approx(found["front_length_mm"], abs=0.02)
    assert "no new edit" in cli("correct", result.path, out).stdout
    assert evseg.measure(result, front="automatic")["front_source"] == "automatic"


def test_spots_are_placed_and_plotted_against_the_front(tmp_path, cli):
    result = section(tmp_path, SLAB)
    result.editor.mark_area(box(3520, 320, 3720, 6080), "background", "", tissue="<TILs>")
    spots, out, plot = (tmp_path / name for name in ("in.csv", "out.csv", "plot.svg"))
    spots.write_text("x,y\n400,3000\n3400,3000\n3770,3000\n100,100\n")
    cli(
        "measure", result.path, "--spots", spots, "--spot-diameter", 0, "--out", out, "--plot", plot
    )
    rows = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert [row["front_distance_um"] for row in rows] == ["-3120.0", "-120.0", "250.0", ""]
    texts = {text.strip() for text in ElementTree.parse(plot).getroot().itertext()}
    assert {"Tumor", "<TILs>", "Spots per mm² of tissue", "-400", "400"} <= texts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bands": [100, 0]}, "band of 0"),
        ({"bands": 1}, "500 bands"),
        ({"front": [SLAB]}, "no line was given"),
        ({"front": shapely.LineString([(-9, -9), (-5, -9)])}, "lie off the slide"),
        ({"plot": "a.png"}, "End its name in .svg"),
    ],
)
def test_bad_requests_are_refused(tmp_path, options, message):
    with pytest.raises(evseg.EvsegError, match=message):
        evseg.measure(section(tmp_path, SLAB), **options)


def test_no_two_things_in_a_figure_share_a_colour():
    wanted = {kind.name: kind.rgb for kind in legend_of(["Fat", *map(str, range(24))])}
    taken = [wanted["Fat"], (0, 60, 255)]
    colours = kept_apart(wanted, taken)
    apart = differences(colours.values(), [*colours.values(), *taken])
    assert np.count_nonzero(apart < 0.8 * LEAST_DIFFERENCE) == len(colours)
    assert colours["Tumor"] == wanted["Tumor"]
