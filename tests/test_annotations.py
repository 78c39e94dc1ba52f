import gzip
import json

import numpy as np
import pytest
import shapely

import napari_evseg as evseg
from napari_evseg.annotations import files
from napari_evseg.annotations.contents import Frame
from napari_evseg.annotations.geometry import area_of, outline, rasterise, scanline_crossings
from src_models.support.progress import outcome
from src_models.windows import Box

FRAME = shapely.box(10, 20, 110, 120) - shapely.box(40, 50, 60, 70)
GEOMETRY = shapely.geometry.mapping(FRAME)
TUMOR = {"classification": {"name": "Tumör", "colorRGB": -3670016}}
FEATURE = {"type": "Feature", "geometry": GEOMETRY, "properties": TUMOR}
POINT = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 2]}}


def read_annotations(path, origin):
    return files.read_annotation_file(path, Frame(origin)).annotations


def vertices(tag, box):
    corners = shapely.get_coordinates(box)[:-1]
    return "".join(
        f'<{tag} Order="{n}" X="{x:.0f},0" Y="{y}"/>' for n, (x, y) in enumerate(corners)
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("content", "label"),
    [
        ({"type": "FeatureCollection", "features": [FEATURE, POINT]}, "Tumör"),
        (FEATURE, "Tumör"),
        ([FEATURE], "Tumör"),
        (FEATURE | {"properties": None}, ""),
        (GEOMETRY, ""),
        ({"type": "GeometryCollection", "geometries": [GEOMETRY, POINT["geometry"]]}, ""),
    ],
)
def test_geojson_in_all_its_shapes_counts_from_the_bounds(tmp_path, content, label, encoding):
    data = json.dumps(content, ensure_ascii=False).encode(encoding)
    (tmp_path / "a.GeoJSON").write_bytes(data)
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(data))
    for path in tmp_path.iterdir():
        (found,) = read_annotations(path, (1000, 2000))
        assert found.area.equals(shapely.affinity.translate(FRAME, 1000, 2000))
        assert found.label == label


def test_asap_and_imagescope_with_decimal_commas_holes_and_ellipses(tmp_path):
    outer, hole = shapely.box(10, 20, 110, 120), shapely.box(40, 50, 60, 70)
    (tmp_path / "asap.xml").write_text(
        '<ASAP_Annotations><Annotations><Annotation Type="Polygon" PartOfGroup="mets">'
        f"<Coordinates>{vertices('Coordinate', outer)}</Coordinates></Annotation>"
        "</Annotations></ASAP_Annotations>"
    )
    (found,) = read_annotations(tmp_path / "asap.xml", (5, 5))
    assert (found.label, found.area.equals(outer)) == ("mets", True)
    (tmp_path / "scope.xml").write_text(
        '<Annotations><Annotation Name="Tumor"><Regions>'
        f'<Region Type="0"><Vertices>{vertices("Vertex", outer)}</Vertices></Region>'
        f'<Region Type="0" NegativeROA="1">{vertices("Vertex", hole)}</Region>'
        '<Region Type="2"><Vertex X="200" Y="0"/><Vertex X="240" Y="20"/></Region>'
        '<Region Type="4"><Vertex X="0" Y="0"/><Vertex X="9" Y="9"/></Region>'
        "</Regions></Annotation></Annotations>"
    )
    frame, ellipse = read_annotations(tmp_path / "scope.xml", (0, 0))
    assert frame.area.equals(FRAME)
    assert ellipse.area.area == pytest.approx(np.pi * 20 * 10, rel=0.01)


def test_spikes_and_crossings_are_mended(tmp_path):
    ring = [[0, 0], [10, 10], [10, 0], [0, 10], [0, 30], [0, 10], [0, 0]]
    (tmp_path / "a.json").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    (found,) = read_annotations(tmp_path / "a.json", (0, 0))
    assert (found.area.is_valid, found.area.area, found.area.bounds) == (True, 50, (0, 0, 10, 10))


@pytest.mark.parametrize(
    "content", ["", "{", '{"a": 1}', "[" * 9000, json.dumps(GEOMETRY).replace("110.0", "NaN")]
)
def test_a_broken_file_is_named(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(evseg.EvsegError, match=r"a\.json: cannot be read as annotations"):
        read_annotations(tmp_path / "a.json", (0, 0))


def test_too_many_vertices_are_refused_before_parsing(tmp_path):
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b"[1,2]," * (files.MAX_VERTICES + 1)))
    with pytest.raises(evseg.EvsegError, match="10,000,000 vertices"):
        read_annotations(tmp_path / "a.json.gz", (0, 0))


def test_a_region_file_limits_the_run(tmp_path, slide_path, model, cli):
    (tmp_path / "a.geojson").write_text(shapely.to_geojson(shapely.box(250, 200, 350, 300)))
    out = tmp_path / "a.zarr"
    arguments = "segment", slide_path, "--out", out, "--model", model.bundle.folder, "--region"
    assert "% of the tissue" in cli(*arguments, tmp_path / "a.geojson").stdout
    coverage = evseg.open_result(out).coverage[0].compute()
    assert (coverage[125, 150], coverage[480, 680]) == (1, 0)
    (tmp_path / "empty.geojson").write_text("[]")
    assert "no closed shape" in cli(*arguments, tmp_path / "empty.geojson", status=1).stderr


@pytest.mark.parametrize("seed", range(10))
def test_rasterising_takes_the_pixels_whose_centres_are_inside(seed):
    rng = np.random.default_rng(seed)
    area, scale = area_of(shapely.Polygon(rng.uniform(-20, 120, (9, 2)))), rng.uniform(0.5, 3, 2)
    y, x = (np.moveaxis(np.mgrid[3:50, 7:40], 0, -1) + 0.5).T * scale[:, None, None]
    drawn = rasterise(area, Box(3, 7, 50, 40), tuple(scale))
    np.testing.assert_array_equal(drawn, shapely.contains_xy(area, x, y).T)


def test_the_crossings_of_many_areas_give_each_its_own_pixels_in_a_strip():
    rng, strip = np.random.default_rng(0), Box(30, 10, 70, 90)
    areas = [area_of(shapely.Polygon(rng.uniform(-20, 120, (9, 2)))) for _ in range(5)]
    parts, area_of_part = shapely.get_parts(areas, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    edge, row, column = scanline_crossings(*(points - 0.5).T, ring, strip)
    owner = area_of_part[part_of_ring[ring[edge]]]
    order = np.lexsort((column, row, owner))
    inwards, outwards = order[::2], order[1::2]
    y, x = np.mgrid[strip.slices] + 0.5
    expected = [shapely.contains_xy(area, x, y).sum() for area in areas]
    assert np.bincount(owner[inwards], column[outwards] - column[inwards]).tolist() == expected


@pytest.mark.parametrize("seed", range(20))
def test_any_pixels_give_a_valid_outline_that_gives_them_back(seed):
    rng = np.random.default_rng(seed)
    flags, box, scale = rng.random((25, 31)) < rng.uniform(0.3, 0.9), Box(5, 9, 30, 40), (2.8, 2.9)
    traced = outline(flags, box, scale)
    assert traced.is_valid
    np.testing.assert_array_equal(rasterise(traced, box, scale), flags)


def test_correct_accounts_for_the_file_and_refuses_one_with_no_shape(tmp_path, copy, cli):
    path = evseg.export(copy, tmp_path / "a.geojson")
    content = json.loads(path.read_text())
    cell = {"objectType": "cell", "classification": {"name": "Ignore"}}
    path.write_text(json.dumps([*content["features"], FEATURE | {"properties": cell}]))
    told = cli("correct", copy.path, path).stdout
    assert all(part in told for part in ("no new edit", "Read Tumor (", "1 detection (Ignore)"))
    for content in ([], [POINT]):
        path.write_text(json.dumps(content))
        assert "no closed shape" in cli("correct", copy.path, path, "--apply", status=1).stderr
    assert copy.read_log().revision == 0


def test_the_viewer_says_what_it_read_and_left_out(tmp_path, monkeypatch):
    from napari_evseg.app.qt import files as viewing

    told, path = [], tmp_path / "a.geojson"
    monkeypatch.setattr(viewing.notifications, "show_warning", told.append)
    path.write_text(json.dumps([FEATURE, POINT]))
    ((_, look, _),) = outcome(viewing.annotation_layers(path, Frame(pixel_size=(10, 10)), {}))
    assert look["name"] == "a Tumör"
    assert told == [
        "Left out 1 point (unclassified). Read Tumör (1 shape, 0.9600 mm²). The file is a.geojson."
    ]
