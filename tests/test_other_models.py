"""Other people's models and encoders, through the commands, Python and the panel."""

import csv
import json
import shutil

import foreign
import numpy as np
import pytest
import shapely
import synthetic
from qtpy.QtWidgets import QFileDialog
from screen import PATIENCE

import napari_evseg as evseg
from napari_evseg.app.workspace.runs import DONE
from napari_evseg.exports.formats import FORMATS
from napari_evseg.result.records.frames import Point
from napari_evseg.retraining.running import Plan, run_plan
from napari_evseg.teaching.aids import find_similar
from src_models.support.progress import outcome

# Every border lies on the grid of the classifier's patches of 64 microns.
KINDS = synthetic.layout(512, 640, [(0, 0, 512, 640)], [(64, 64, 256, 256), (320, 384, 448, 576)])
FIRST_MM2, SECOND_MM2 = 0.192**2, 0.128 * 0.192
TUMOR_MM2 = FIRST_MM2 + SECOND_MM2
OTHER_NAMES = "background", "stroma", "invasive"


@pytest.fixture
def slide(tmp_path):
    (tmp_path / "slides").mkdir()
    return synthetic.write_slide(tmp_path / "slides/a.tif", synthetic.paint(KINDS))


@pytest.fixture
def package(tmp_path):
    return foreign.write_bioimageio(tmp_path / "colours.zip")


@pytest.fixture
def classifier(tmp_path):
    return foreign.write_wsinfer(tmp_path / "patchwise")


@pytest.fixture
def encoder(encoders):
    return f"{encoders['encoder']}@2.0"


def write_shapes(path, **shapes):
    features = [
        {
            "type": "Feature",
            "properties": {"classification": {"name": name}},
            "geometry": shape.__geo_interface__,
        }
        for name, shape in shapes.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


@pytest.mark.parametrize("kind", ["package", "classifier"])
def test_a_model_is_resumed_corrected_measured_and_exported(request, tmp_path, cli, slide, kind):
    model, out = request.getfixturevalue(kind), tmp_path / "a.ome.zarr"
    corner = write_shapes(tmp_path / "corner.geojson", Region=shapely.box(0, 0, 100, 100))
    cli("segment", slide, "--out", out, "--model", model, "--region", corner, "--trust")
    assert not evseg.open_result(out).finished
    cli("segment", slide, "--out", out)
    result = evseg.open_result(out)
    assert (result.finished, result.provenance.model.name) == (True, model.stem)
    at_once = evseg.segment(slide, tmp_path / "whole.ome.zarr", model=model)
    np.testing.assert_array_equal(result.probability[0], at_once.probability[0])
    assert result.tumor_area_mm2 == pytest.approx(TUMOR_MM2, rel=0.03)
    stroma_mm2 = 0.512 * 0.640 - TUMOR_MM2
    assert result.classes.areas_mm2["Stroma"] == pytest.approx(stroma_mm2, rel=0.03)

    edited = evseg.export(result, tmp_path / "edited.geojson")
    content = json.loads(edited.read_text())
    assert list(map(_class, content["features"])) == ["Tumor", "Tumor", "Stroma"]
    content["features"].remove(min(content["features"], key=_area))
    edited.write_text(json.dumps(content))
    cli("correct", out, edited, "--apply")
    measured = json.loads(cli("measure", out, "--json").stdout)
    assert measured["tumor_area_mm2"] == pytest.approx(FIRST_MM2, rel=0.03)

    for kind in FORMATS:
        if kind.suffix == ".sdata.zarr":  # Its library has an environment of its own.
            continue
        written = tmp_path / f"export{kind.suffix}"
        told = cli("export", out, "--out", written).stdout
        assert written.exists(), told
    features = json.loads((tmp_path / "export.geojson").read_text())["features"]
    (region,) = (feature for feature in features if _class(feature) == "Tumor")
    assert _area(region) / 1e6 == pytest.approx(FIRST_MM2, rel=0.03)
    assert model.stem in (tmp_path / "export.html").read_text("utf-8")


def _class(feature):
    return feature["properties"]["classification"]["name"]


def _area(feature):
    return shapely.geometry.shape(feature["geometry"]).area


@pytest.mark.parametrize("kind", ["package", "classifier"])
def test_a_cohort_gives_its_model_to_a_new_slide(request, tmp_path, cli, slide, kind):
    model, folder = request.getfixturevalue(kind), tmp_path / "results"
    cohort = evseg.Cohort(folder, slides=slide.parent)
    events = list(cohort.run(model=model, tumor_class="stroma", trust=True))
    assert isinstance(events[-1], evseg.SlideFinished)
    synthetic.write_slide(slide.with_name("b.tif"), synthetic.paint(KINDS[:256]))
    cli("segment", slide.parent, "--out", folder)
    cli("export", folder)
    with (folder / "exports/cohort.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["model"] for row in rows] == [model.stem] * 2
    stroma_mm2 = [0.512 * 0.640 - TUMOR_MM2, 0.256 * 0.640 - FIRST_MM2]
    assert [float(row["tumor_area_mm2"]) for row in rows] == pytest.approx(stroma_mm2, rel=0.03)
    assert len(list(folder.glob("exports/*.geojson"))) == 2


def test_features_let_a_package_be_taught_and_its_lesson_be_used(
    tmp_path, cli, slide, package, encoder
):
    out, lesson = tmp_path / "a.ome.zarr", tmp_path / "a.lesson.json"
    dabs = {"Fat": shapely.box(120, 120, 200, 200), "Stroma": shapely.box(400, 100, 480, 180)}
    marks = write_shapes(tmp_path / "dabs.geojson", **dabs)
    before = np.asarray(evseg.segment(slide, out, model=package).probability[0])
    (line,) = cli("teach", out, "--marks", marks, status=1).stderr.splitlines()
    assert "--features ENCODER --overwrite" in line

    told = cli("segment", slide, "--out", out, "--features", encoder, "--overwrite").stderr
    assert "for each mm2 of tissue on this" in told.splitlines()[0]
    result = evseg.open_result(out)
    np.testing.assert_array_equal(result.probability[0], before)
    assert find_similar(result, Point(160, 160)).area_mm2 == pytest.approx(TUMOR_MM2, rel=0.3)
    other = shutil.copytree(out, tmp_path / "b.ome.zarr")
    cli("teach", out, "--marks", marks, "--save", lesson)
    cli("segment", slide, "--out", out)
    cli("teach", other, "--lesson", lesson)
    for taught in map(evseg.open_result, (out, other)):
        # The far tumor goes too. Of a model this sure, a rim of one cell stays.
        assert not np.asarray(taught.mask[0])[175:210, 210:270].any()
        assert taught.tumor_area_mm2 < 0.3 * TUMOR_MM2


def test_python_takes_an_object_and_asks_for_it_again(tmp_path, capsys, slide, patches, encoder):
    own, out = foreign.OwnModel(), tmp_path / "a.ome.zarr"
    assert isinstance(own.spec, evseg.ModelSpec)
    loaded = evseg.load_model(own, features=encoder)
    assert "The features of" in capsys.readouterr().err
    result = evseg.segment(slide, out, model=loaded)
    assert "The features of" not in capsys.readouterr().err
    assert result.tumor_area_mm2 == pytest.approx(TUMOR_MM2, rel=0.03)
    with pytest.raises(evseg.EvsegError, match="Python object"):
        evseg.segment(slide, out)
    list((cohort := evseg.Cohort(tmp_path / "results", slides=slide)).run(model=own))
    assert cohort.rows()[0].tumor_area_mm2 == pytest.approx(TUMOR_MM2, rel=0.03)
    for model in (own, loaded):
        scores = evseg.evaluate(patches / "lung", model=model, mpp=synthetic.MPP)
        assert scores["overall"]["miou"] > 95
    with pytest.raises(evseg.EvsegError, match="no evidence"):
        evseg.evaluate(patches, model=own, mpp=synthetic.MPP, evidence=True)


def test_download_and_evaluate_take_the_tumor_class(tmp_path, cli, patches, encoder):
    path = foreign.write_onnx(tmp_path / "a.onnx", classes=OTHER_NAMES)
    chosen = "--tumor-class", "Invasive"
    told = cli("download", path, *chosen, "--features", encoder).stdout
    assert ("Classes: background, stroma, invasive" in told, "Sample" in told) == (True, False)
    told = cli("evaluate", patches / "lung", "--model", path, *chosen, "--mpp", 2, "--json").stdout
    assert json.loads(told)["overall"]["miou"] > 95


def is_invalid(description, _):
    del description["inputs"]


def states_no_resolution(description, _):
    for tensor in (*description["inputs"], *description["outputs"]):
        for axis in tensor["axes"][2:]:
            del axis["unit"], axis["scale"]


def has_no_tumor_class(description, _):
    description["outputs"][0]["axes"][1]["channel_names"] = list(OTHER_NAMES)


def gives_other_outputs(_, folder):
    np.save(folder / "output.npy", np.load(folder / "output.npy")[:, ::-1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (is_invalid, "no valid bioimage.io package"),
        (states_no_resolution, "states no resolution"),
        (
            has_no_tumor_class,
            "background, stroma, invasive. Say which are tumor with --tumor-class",
        ),
        (gives_other_outputs, "other outputs than its own test tensors"),
    ],
)
def test_a_faulty_package_is_refused_in_one_line(tmp_path, cli, slide, change, cause):
    path, out = foreign.write_bioimageio(tmp_path / "a.zip", change), tmp_path / "results"
    told = cli("segment", slide.parent, "--out", out, "--model", path, status=1)
    (line,) = told.stderr.splitlines()
    assert (str(path) in line, cause in line) == (True, True), line
    assert not list(out.glob("*.zarr"))


def test_code_does_not_run_without_the_users_word(tmp_path, cli, slide):
    ran, code = tmp_path / "ran", tmp_path / "colours.py"
    code.write_text(f"open({str(ran)!r}, 'w').close()\ndef prepare(window): return window / 255")
    path = foreign.write_onnx(tmp_path / "a.onnx", mean=None, std=None, prepare=code.name)
    cli("download", path)
    command = "segment", slide, "--out", tmp_path / "a.zarr", "--model", path
    (line,) = cli(*command, status=1).stderr.splitlines()
    assert (str(code) in line, "--trust" in line, ran.exists()) == (True, True, False)
    cli(*command, "--trust")
    assert ran.exists()


def test_an_encoder_is_no_model_and_a_foreign_model_is_not_retrained(
    tmp_path, cli, slide, patches, package
):
    told = cli("segment", slide, "--out", tmp_path / "a.zarr", "--model", "phikon", status=1)
    assert "--features phikon" in told.stderr
    out = tmp_path / "new"
    (line,) = cli("train", patches, "--from", package, "--out", out, status=1).stderr.splitlines()
    assert ("cannot be retrained" in line, "teach it" in line) == (True, True)
    with pytest.raises(evseg.EvsegError, match="cannot be retrained"):
        outcome(run_plan(Plan(out=out, patches=patches, parent=str(package), minutes=1)))
    assert not list(tmp_path.glob("new*"))


def test_the_panel_asks_for_the_tumor_class_and_for_trust_and_says_the_cost(
    qtbot, panel, segment, settle, click, tmp_path, slide, encoder, monkeypatch
):
    code = tmp_path / "colours.py"
    code.write_text(
        f"# {tmp_path}\ndef prepare(window):\n"
        f"    return (window / 255 - {foreign.MEAN.tolist()}) / {foreign.STD.tolist()}"
    )
    settings = {"classes": OTHER_NAMES, "mean": None, "std": None, "prepare": code.name}
    path = foreign.write_onnx(tmp_path / "a.onnx", **settings)
    step, workspace = panel.segment, panel.workspace
    workspace.open(slide)
    settle()
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    step.menu.actions()[-1].trigger()
    assert "invasive. Type which are tumor under Tumor class" in segment()

    step.tumor_class.value = "invasive"
    step.encoders.actions()[1].trigger()
    assert step.features.value == "phikon"
    step.features.value = encoder
    qtbot.waitUntil(lambda: "for each mm² of tissue" in step.cost.text(), timeout=PATIENCE)
    segment()
    assert (str(code) in panel.header.question.text(), workspace.result) == (True, None)
    click(panel.header.yes)
    settle()
    assert panel.header.status.text().startswith(DONE)
    assert workspace.result.tumor_area_mm2 == pytest.approx(TUMOR_MM2, rel=0.03)
    assert (workspace.result.features is not None, step.plan.text()) == (True, "")

    step.menu.actions()[0].trigger()
    assert (step.tumor_class.value, step.tumor_class.enabled) == ("", False)
