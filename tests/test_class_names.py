"""A class has one meaning everywhere, and an unknown one is never taken for not tumor."""

import json

import pytest
import shapely
from known_masks import known_result

import napari_evseg as evseg
from napari_evseg.annotations.class_names import ClassChoice
from napari_evseg.annotations.contents import ShapeNames
from napari_evseg.exports.reimport import compare
from napari_evseg.teaching.files import meaning_of, read_marks
from src_models.support.progress import outcome

SUGGESTIVE = [
    *("invasive carcinoma", "Tumor area", "DCIS", "Melanoma", "Tumor + stroma", "Gleason 3"),
    *("tumor with necrosis", "Tumor bed", "SCC", "Muscle invasion", "Stroma: Tumor", "Bone mets"),
]
ROLES = {
    "tumor": ["Tumor", " TUMOUR", "Tumor 1", "tumor_02", "Tumor #3", "Tumor: Positive"],
    "background": [
        *("Stroma", "Stroma 2", "Immune cells", "Smooth muscle", "Normal epithelium", "TILs"),
        *("Non-tumor", "no_tumour", "Tumor-associated stroma", "DCIS (not tumor)", "Other"),
    ],
    "ignore": ["Ignore", "Ignore*"],
    "starred": ["Region*", "Tumor*"],
    "unclassed": [""],
    "unknown": [*SUGGESTIVE, "Epithelium", "Positive", "T", "Cribriform glands", "腫瘍", "7"],
}


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    path = tmp_path_factory.mktemp("classes") / "a.zarr"
    return known_result(path, (600, 400), shapely.box(100, 100, 300, 300))


def classed(path, *names):
    shape = shapely.box(100, 100, 300, 300).__geo_interface__
    features = [
        {"type": "Feature", "geometry": shape, "properties": {"classification": {"name": name}}}
        for name in names
    ]
    path.write_text(json.dumps(features))
    return path


def test_what_names_mean_with_no_choice():
    expected = {name: role for role, names in ROLES.items() for name in names}
    assert {name: ClassChoice().role_of(ShapeNames(name)) for name in expected} == expected


def test_naming_the_tumor_settles_the_rest_unless_it_may_be_tumor_too():
    choice = ClassChoice(tumor=["grade", "Lesion*"], other=["Grade 1"])
    expected = {"Grade 2": "tumor", "Grade 1": "background", "Lesion*": "tumor"}
    expected |= {"Fold": "background", "Tumor 1": "tumor"} | dict.fromkeys(SUGGESTIVE, "unknown")
    assert {name: choice.role_of(ShapeNames(name)) for name in expected} == expected


def test_marks_of_an_unknown_class_are_refused_until_it_is_named(square, tmp_path):
    path = classed(tmp_path / "a.json", "invasive carcinoma", "Stroma 2", "Tumor 1", "Region*")
    with pytest.raises(evseg.EvsegError, match=r"tumor: invasive carcinoma\..*--tumor-class"):
        read_marks(square, path)
    with pytest.raises(evseg.EvsegError, match="no annotation has the class invasiv"):
        read_marks(square, path, ClassChoice(["invasiv"]))
    marks = read_marks(square, path, ClassChoice(["Invasive Carcinoma"]))
    found = [(one.label, one.tissue) for one in marks.changes]
    assert found == [("background", "Stroma"), ("tumor", None), ("tumor", None)]
    assert marks.warnings == ["Left out 1 shape of a class with a *, which QuPath ignores."]


def test_a_class_that_is_typed_in_the_panel():
    assert meaning_of("Tumour 2") == ("tumor", None)
    assert meaning_of("Folds") == ("background", "Folds")
    for name in SUGGESTIVE:
        with pytest.raises(evseg.EvsegError, match="may be tumor"):
            meaning_of(name)


@pytest.mark.parametrize(
    ("name", "other", "removed"),
    [
        ("Tumor 1", (), 0),
        ("carcinoma", (), 0),
        ("carcinoma", ["carcinoma"], 0.04),
        ("Fat", (), 0.04),
    ],
)
def test_an_export_whose_tumor_was_given_another_class(square, tmp_path, name, other, removed):
    path = evseg.export(square, tmp_path / "a.geojson", include=["bed", "tissue"])
    content = json.loads(path.read_text())
    content["features"][0]["properties"]["classification"]["name"] = name
    path.write_text(json.dumps(content))
    found = outcome(compare(square, path, classes=ClassChoice(other=other)))
    assert found.areas_mm2["removed"] == pytest.approx(removed)
    assert ("--tumor-class" in found.summary()) == (name == "carcinoma" and not other)
