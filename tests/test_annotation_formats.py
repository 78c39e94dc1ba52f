"""Every shape of an annotation file is read, or named as left out."""

import json

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from typer.testing import CliRunner

from napari_evseg import EvsegError, open_slide, segment
from napari_evseg.annotations.contents import Frame
from napari_evseg.annotations.files import read_annotation_file, read_region
from napari_evseg.annotations.xml_formats import closed_spline
from napari_evseg.cli import app

MPP = 2
BIG, SMALL = shapely.box(100, 50, 300, 250), shapely.box(150, 100, 200, 150)  # 0.16 and 0.01 mm2
FRAME = Frame(size=(400, 300), pixel_size=(MPP, MPP), slide="a.tif")


def ring(area):
    return shapely.get_coordinates(area)[:-1]


def circle(count, radius=100):
    turn = np.exp(np.linspace(0, 2j * np.pi, count + 1))
    return np.column_stack([200 + radius * turn.real, 150 + radius * turn.imag])


def region(points, attributes='Type="0"', inner="", tag="Vertex"):
    vertices = "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in points)
    return f"<Region {attributes}>{inner}<Vertices>{vertices}</Vertices></Region>"


def layer(attributes, *regions):
    return f"<Annotation {attributes}><Regions>{''.join(regions)}</Regions></Annotation>"


def feature(geometry, name=None, **properties):
    classified = {"classification": {"name": name}} if name else {}
    shape = geometry and shapely.geometry.mapping(geometry)
    return {"type": "Feature", "geometry": shape, "properties": classified | properties}


def view(title, kind, body):
    shape = f'<annotation type="{kind}" color="#00ff00">{body}</annotation>'
    return f"<ndpviewstate><title>{title}</title><x>7</x><y>7</y>{shape}</ndpviewstate>"


def freehand(title, pixels, corner, closed=1):
    nanometres = (pixels * MPP * 1000 + corner).round()
    points = "".join(f"<point><x>{x:.0f}</x><y>{y:.0f}</y></point>" for x, y in nanometres)
    return view(title, "freehand", f"<closed>{closed}</closed><pointlist>{points}</pointlist>")


@pytest.fixture
def write(tmp_path):
    def write(name, *parts):
        root = "annotations" if name.endswith(".ndpa") else "Annotations"
        is_json = name.endswith("json")
        text = json.dumps(parts) if is_json else f"<{root}>{''.join(parts)}</{root}>"
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def write_slide(path, offset=None):
    pixels = np.random.default_rng(0).integers(-25, 25, (300, 400, 1)) + np.array([215, 140, 190])
    tags = [(65422 + n, "i", 1, value) for n, value in enumerate(offset or ())]
    scale = {"resolution": (1e4 / MPP,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels.astype(np.uint8), tile=(128, 128), extratags=tags, **scale)
    return path


@pytest.fixture
def cut(tmp_path):
    """Runs `evseg patches`. Gives what it said, and the mask with 2 where it is unlabelled."""

    def cut(annotations, tumor="Tumor", status=0, offset=None):
        slide, out = write_slide(tmp_path / "a.tif", offset), tmp_path / "data"
        arguments = ["patches", slide, *filter(None, [annotations]), "--out", out, "--overwrite"]
        arguments += ["--tumor-class", tumor, "--unannotated", "background"]
        arguments += ["--patch-mpp", MPP, "--size", 400]
        outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert outcome.exit_code == status, outcome.output
        if status:
            return outcome.output, None
        mask, ignored = (Image.open(*out.glob(f"*/{kind}/*")) for kind in ("mask", "ignore"))
        return outcome.output, np.where(ignored, 2, np.asarray(mask) > 0)

    return cut


def tumor_mm2(labels):
    return (labels == 1).sum() * MPP**2 / 1e6


def test_an_analysis_layer_is_no_label(write, cut):
    outline = region(ring(BIG))
    layers = layer('Name="Tumor" Type="4"', outline), layer('Name="Count" Type="3"', outline)
    said, labels = cut(write("a.xml", *layers))
    assert tumor_mm2(labels) == 0.16
    assert "Read Tumor (1 shape, 0.1600 mm2) as tumor." in said
    assert "Left out 1 shape of an analysis layer (Count)." in said


def test_the_area_that_is_told_leaves_out_what_another_label_covers(write, cut):
    layers = layer('Name="Stroma"', region(ring(BIG))), layer('Name="Tumor"', region(ring(SMALL)))
    said, labels = cut(write("a.xml", *layers))
    assert tumor_mm2(labels) == 0.01
    assert "Stroma (1 shape, 0.1500 mm2) as not tumor; Tumor (1 shape, 0.0100 mm2) as" in said


def test_detections_are_no_labels_wherever_qupath_puts_them(write, cut):
    nested = [feature(SMALL, "Negative", objectType="detection")]
    cells = feature(SMALL, "Positive", objectType="cell"), feature(SMALL) | {"id": "PathTileObject"}
    said, labels = cut(write("a.geojson", feature(BIG, "Tumour", childObjects=nested), *cells))
    assert tumor_mm2(labels) == 0.16
    assert "Left out 3 detections (Negative, Positive, unclassified)." in said

    only_cells = write("a.geojson", *cells)
    assert "no closed shape that a person drew. Left out 2 det" in cut(only_cells, status=1)[0]
    with pytest.warns(UserWarning, match="a program's shapes are used"):
        assert read_region(only_cells, FRAME).equals(SMALL)


def test_each_shape_of_a_geojson_is_accounted_for(write):
    others = [
        shapely.MultiPoint([(1, 1), (2, 2)]),
        shapely.LineString([(0, 0), (90, 90)]),
        shapely.LineString(circle(40)[:20]),
        shapely.Polygon([(0, 0), (5, 5), (9, 9)]),
        None,
        shapely.box(500, 0, 600, 90),
    ]
    closed_line = feature(shapely.LineString(SMALL.exterior), "Fat")
    path = write("a.json", feature(BIG, "Tumor"), closed_line, *(feature(g, "X") for g in others))
    heard = []
    assert read_region(path, FRAME, heard.append).equals(BIG)
    assert heard == [
        f"{path}: Read Tumor (1 shape, 0.1600 mm2); Fat (1 shape, 0.0100 mm2). Left out 2 points "
        "(X); 1 ruler or arrow (X); 2 shapes with no area (X); 1 shape outside the slide (X); "
        "1 open line (X)."
    ]


@pytest.mark.parametrize("seed", range(12))
def test_strokes_are_joined_in_any_order_and_direction(write, seed):
    rng = np.random.default_rng(seed)
    points, count = circle(240), int(rng.integers(2, 7))
    pieces = [piece[1:][:: rng.choice([1, -1])] for piece in np.array_split(points, count)]
    strokes = [region(pieces[n]) for n in rng.permutation(count)]
    neighbour = region(ring(shapely.box(305, 140, 390, 160)))
    file = read_annotation_file(write("a.xml", layer('Name="Tumor"', *strokes, neighbour)), FRAME)
    areas = sorted(found.area.area for found in file.annotations)
    assert areas == pytest.approx([85 * 20, np.pi * 100**2], rel=0.002)
    assert file.warnings == [f"Joined {count} pen strokes whose ends meet."]


def test_tissue_between_strokes_that_do_not_meet_never_becomes_not_tumor(write, cut):
    strokes = [region(circle(120)[start : start + 20]) for start in range(0, 120, 30)]
    said, labels = cut(write("a.xml", layer('Name="Tumor"', *strokes)))
    assert (labels[150, 200], labels[10, 10]) == (2, 0)
    assert "Closed 4 open outlines with a straight line (Tumor at x 100 y 150, " in said


def test_an_asap_spline_is_the_curve_through_its_knots(tmp_path):
    knots = "".join(
        f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(circle(6)[:-1])
    )
    (tmp_path / "a.xml").write_text(
        '<ASAP_Annotations><Annotations><Annotation Type="Spline" PartOfGroup="G3">'
        f'<Coordinates>{knots}</Coordinates></Annotation><Annotation Type="Dot"/></Annotations>'
        '<AnnotationGroups><Group Name="G3" PartOfGroup="Tumor"/></AnnotationGroups>'
        "</ASAP_Annotations>"
    )
    file = read_annotation_file(tmp_path / "a.xml", FRAME)
    assert file.annotations[0].area.area == pytest.approx(np.pi * 100**2, rel=0.04)
    assert file.annotations[0].names.keys == {"g3", "tumor"}
    assert file.warnings == ["Left out 1 point (unclassified)."]


def test_the_spline_equals_the_recursive_definition_of_a_centripetal_one():
    knots = np.random.default_rng(0).uniform(0, 100, (5, 2))
    points = list(knots[:4])
    times = np.r_[0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1) ** 0.5)]
    at = times[1] + (times[2] - times[1]) / 4
    for spans in ([(0, 1), (1, 2), (2, 3)], [(0, 2), (1, 3)], [(1, 2)]):
        shares = [(at - times[a]) / (times[b] - times[a]) for a, b in spans]
        points = [(1 - s) * points[n] + s * points[n + 1] for n, s in enumerate(shares)]
    curve = closed_spline(knots).reshape(5, -1, 2)[1]
    np.testing.assert_allclose(curve[len(curve) // 4], points[0])


@pytest.mark.parametrize(
    ("of_layer", "of_region", "inner"),
    [
        ('Name=""', 'Text=""', '<Attributes><Attribute Name="1" Value="Tumor"/></Attributes>'),
        ('Name="Layer 1"', 'Text="tumor 2"', ""),
        ('Name="Dr Who"', 'Text="Tumor"', ""),
    ],
)
def test_a_class_is_found_on_the_region_too(write, cut, of_layer, of_region, inner):
    path = write("a.xml", layer(of_layer, region(ring(BIG), of_region, inner)))
    assert tumor_mm2(cut(path)[1]) == 0.16


def test_unnamed_layers_are_chosen_by_number(write, cut):
    path = write("a.xml", layer('Id="1"', region(ring(BIG))), layer('Id="3"', region(ring(SMALL))))
    assert "The classes are: layer 1, layer 3." in cut(path, status=1)[0]
    assert tumor_mm2(cut(path, "3")[1]) == 0.01
    said, labels = cut(path, "Layer 1")
    assert (tumor_mm2(labels), labels[120, 170]) == (0.15, 2)
    assert "tumor is cut out under 1 smaller shape (layer 3)" in said
    assert tumor_mm2(cut(path, "unclassified")[1]) == 0.16


def test_a_copy_of_a_tumor_outline_in_another_class_does_not_hide_it(write, cut):
    path = write("a.json", feature(BIG, "Tumor"), feature(BIG, "ROI"))
    assert tumor_mm2(cut(path)[1]) == 0.16


def test_halo_with_holes_shapes_and_the_offset_of_a_mirax_scan(write):
    def halo(kind, points, more=""):
        return region(points, f'Type="{kind}" {more}', tag="V")

    regions = [
        halo("Polygon", ring(BIG), 'HasEndcaps="0" NegativeROA="0"'),
        halo("Rectangle", [(150, 100), (200, 150)], 'NegativeROA="1"'),
        halo("Ellipse", [(0, 0), (40, 20)]),
        halo("Polygon", circle(40)[:20], 'HasEndcaps="1"'),
        halo("Polygon", ring(shapely.box(900, 900, 990, 990)), 'NegativeROA="1"'),
        *(halo(kind, [(5, 5), (50, 50)]) for kind in ("Ruler", "Pin", "Star")),
    ]
    file = read_annotation_file(
        write("a.annotations", layer('Name="T"', *regions)), Frame((600, 300))
    )
    frame, ellipse = (found.area for found in file.annotations)
    assert frame.equals(shapely.affinity.translate(BIG - SMALL, 512, 256))
    assert ellipse.area == pytest.approx(np.pi * 200, rel=0.01)
    assert file.warnings == [
        "Left out 1 ruler or arrow (T); 1 point (T); 1 shape of an unknown kind (T); "
        "1 open line (T); 1 hole outside any outline (T)."
    ]


def test_halos_strokes_are_joined_although_none_says_that_it_has_ends(write):
    arcs = (circle(80)[start : start + 21] for start in (0, 40, 20, 60))
    strokes = (region(arc, 'Type="Polygon" HasEndcaps="0"', tag="V") for arc in arcs)
    file = read_annotation_file(write("a.annotations", layer('Name="Tumor"', *strokes)), FRAME)
    assert [found.area.area for found in file.annotations] == [pytest.approx(np.pi * 1e4, rel=0.01)]
    assert file.warnings == ["Joined 4 pen strokes whose ends meet."]


def test_ndpa_lies_in_the_same_place_once_its_slide_has_moved(tmp_path, write, model):
    slide = write_slide(tmp_path / "a.tif", offset=(60_000, -40_000))
    result = segment(slide, tmp_path / "a.zarr", model=model)
    path = write("a.ndpa", freehand("Tumor", ring(BIG), (60_000 - 400_000, -40_000 - 300_000)))
    slide.unlink()
    known = result.provenance.slide
    assert read_region(path, known.frame_for(result.path)).equals(BIG)
    of_an_earlier_release = known.model_copy(update={"on_glass_nm": None})
    with pytest.raises(EvsegError, match="the slide is not there"):
        read_region(path, of_an_earlier_release.frame_for(result.path))


@pytest.mark.parametrize(
    ("name", "cause"), [("a.csv", "A table of corners"), ("a.txt", "not GeoJSON from line 1")]
)
def test_outlines_as_a_table_get_a_plain_message(tmp_path, name, cause):
    (tmp_path / name).write_text("X,Y\n1,2\n3,4\n5,2")
    with pytest.raises(EvsegError, match=cause):
        read_annotation_file(tmp_path / name, FRAME)


def test_ndpa_counts_from_the_centre_of_the_glass_and_is_found_beside_its_slide(write, cut):
    offset = 9_000_000, -2_000_000
    corner = np.subtract(offset, (200 * MPP * 1000, 150 * MPP * 1000))
    x, y = corner + np.multiply((50, 50), MPP * 1000)
    round_one = view("", "circle", f"<x>{x}</x><y>{y}</y><radius>{20 * MPP * 1000}</radius>")
    pin = view("here", "pin", "<x>1</x><y>1</y>")
    path = write("a.tif.ndpa", freehand("Tumor 1", ring(BIG), corner), round_one, pin)
    said, labels = cut(None, offset=offset)
    assert (tumor_mm2(labels), labels[50:250, 100:300].all(), labels[50, 50]) == (0.16, True, 2)
    assert "#00ff00 (1 shape, 0.0050 mm2) as unlabelled" in said
    assert "Left out 1 point (here)" in said
    with open_slide(path.with_suffix(""), mpp=0.5) as recalibrated:
        assert read_annotation_file(path, recalibrated).annotations[0].area.equals(BIG)


def test_ndpa_on_a_slide_without_an_offset_is_placed_only_if_one_way_fits(write, cut):
    for way, corner in (("corner", 0), ("centre", np.array([-400_000, -300_000]))):
        said, labels = cut(write("b.ndpa", freehand("Tumor", ring(BIG), corner)))
        assert labels[50:250, 100:300].all()
        assert f"counted from its {way}" in said
    for corner in (0, 9_000_000):
        path = write("b.ndpa", freehand("Tumor", ring(SMALL) / 2, corner))
        assert "cannot be placed" in cut(path, status=1)[0]
    with pytest.raises(EvsegError, match="Open the slide first"):
        read_annotation_file(path, Frame())


def test_shapes_of_another_slide_and_other_formats_are_named(tmp_path, write, cut):
    far = write("a.json", feature(shapely.box(-90, -90, -5, -5), "Tumor"))
    assert "its shapes lie outside a.tif" in cut(far, status=1)[0]
    assert "Export objects as GeoJSON" in cut(tmp_path / "a.qpdata", status=1)[0]
    (tmp_path / "b.xml").write_text(
        f'<Annotations MicronsPerPixel="0,25">{layer("", region(ring(BIG)))}</Annotations>'
    )
    assert "drawn at 0.25 microns" in read_annotation_file(tmp_path / "b.xml", FRAME).summary()


@pytest.mark.parametrize("count", [2000, 50_000])
def test_a_tangle_is_refused(write, count):
    tangle = shapely.Polygon(np.random.default_rng(0).uniform(0, 300, (count, 2)))
    with pytest.raises(EvsegError, match=r"a\.json: the outline that starts at x 191, y 81 is a t"):
        read_annotation_file(write("a.json", feature(tangle)), FRAME)


def test_shapes_that_all_cross_each_other_are_refused(write):
    bars = [shapely.box(0, 8 * n, 9000, 8 * n + 2) for n in range(300)]
    bars += [shapely.box(8 * n, 0, 8 * n + 2, 9000) for n in range(300)]
    for features in (map(feature, bars), [feature(shapely.MultiPolygon(bars))]):
        with pytest.raises(EvsegError, match="its shapes cross each other"):
            read_annotation_file(write("a.json", *features), Frame())


def test_a_long_shaky_outline_is_mended(write):
    points = circle(20_000, 50_000) + np.random.default_rng(0).normal(0, 6, (20_001, 2))
    shaky = shapely.Polygon(points)
    assert not shaky.is_valid
    (found,) = read_annotation_file(write("a.json", feature(shaky)), Frame()).annotations
    assert (found.area.is_valid, found.area.area) == (True, pytest.approx(np.pi * 25e8, rel=1e-3))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", "[" * 200_000 + "]" * 200_000),
        ("a.json", '{"type": "GeometryCollection", "geometries": [' * 5000 + "]}" * 5000),
        (
            "a.xml",
            f"<Annotations>{'<Annotation>' * 50_000}{'</Annotation>' * 50_000}</Annotations>",
        ),
    ],
    ids=["lists", "collections", "elements"],
)
def test_deep_nesting_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(EvsegError, match="nested too deeply"):
        read_annotation_file(tmp_path / name, FRAME)
