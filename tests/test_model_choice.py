"""A result goes on with the model that made it, also once that is no longer the starter."""

import json
import shutil

import pytest
import shapely
import synthetic

import napari_evseg as evseg
from napari_evseg.retraining.running import Plan
from src_models.evseg import bundle


@pytest.fixture
def slide(tmp_path):
    kinds = synthetic.layout(120, 400, [(0, 0, 120, 400)], [(0, 0, 120, 60)])
    return synthetic.write_slide(tmp_path / "a.tif", synthetic.paint(kinds))


@pytest.fixture
def old(tmp_path, slide, model, monkeypatch):
    """An unfinished, corrected result of the starter, which an upgrade then renames starter-2."""
    for name in ("starter", "starter-2"):
        monkeypatch.setitem(bundle.SHIPPED, name, model.bundle.folder)
    result = evseg.segment(slide, tmp_path / "results/a.ome.zarr", region=shapely.box(0, 0, 9, 9))
    result.editor.mark_area(shapely.box(0, 0, 30, 30), "background", "polygon")
    newer = shutil.copytree(model.bundle.folder, tmp_path / "newer")
    config = json.loads((newer / bundle.CONFIG).read_text())
    config["architecture"]["recalibration_weight"] = 0.7
    (newer / bundle.CONFIG).write_text(json.dumps(config))
    monkeypatch.setitem(bundle.SHIPPED, "starter", newer)
    return result.path


def state_of(path):
    result = evseg.open_result(path)
    return result.provenance.model.name, result.finished, result.read_log().revision


@pytest.mark.parametrize("flags", [(), ("--model", "starter-2")])
def test_the_command_goes_on_and_overwriting_takes_the_newer_starter(cli, slide, old, flags):
    told = cli("segment", slide, "--out", old.parent, *flags).stderr
    assert ("goes on with starter-2" in told) == (not flags)
    assert state_of(old) == ("starter-2", True, 1)
    cli("segment", slide, "--out", old.parent, "--overwrite")
    assert state_of(old) == ("starter", True, 1)


def test_python_goes_on(slide, old):
    with pytest.warns(UserWarning, match="newer"):
        evseg.segment(slide, old)
    assert state_of(old) == ("starter-2", True, 1)


@pytest.mark.parametrize("flags", [("--model", "starter"), ("--anew",)])
def test_starter_always_means_todays_and_never_goes_on_with_anothers_result(cli, slide, old, flags):
    told = cli("segment", slide, "--out", old, *flags, status=1).stderr
    assert ("another model (starter-2)" in told, "leave --model out" in told) == (True, True)
    assert state_of(old) == ("starter-2", False, 1)


def test_an_earlier_starters_lesson_names_the_model_that_it_fits(tmp_path, cli, slide, old):
    evseg.open_result(old).editor.mark_area(shapely.box(30, 40, 55, 90), "tumor", "polygon")
    cli("segment", slide, "--out", old)
    cli("teach", old, "--save", lesson := tmp_path / "a.lesson.json")
    lesson.write_text(json.dumps(json.loads(lesson.read_text()) | {"model_name": "starter"}))
    newer = evseg.segment(slide, tmp_path / "newer.ome.zarr").path
    assert "was taught to starter-2" in cli("teach", newer, "--lesson", lesson, status=1).stderr


def test_a_users_own_model_is_found_again_or_asked_for(tmp_path, cli, slide, model):
    own = shutil.copytree(model.bundle.folder, tmp_path / "own")
    out = evseg.segment(slide, tmp_path / "a.zarr", model=own, region=shapely.box(0, 0, 9, 9)).path
    cli("segment", slide, "--out", out)
    assert state_of(out) == ("own", True, 0)
    own.rename(tmp_path / "moved")
    assert f"no longer at {own}" in cli("segment", slide, "--out", out, status=1).stderr


def test_the_panel_uses_the_model_in_its_field_and_says_what_becomes_of_the_result(
    qtbot, panel, settle, click, slide, old, monkeypatch
):
    workspace, step, asked = panel.workspace, panel.segment, []
    # The worker would load the real starters.
    monkeypatch.setattr(workspace.warm_up, "wish", lambda *_: None)
    monkeypatch.setattr(
        workspace.runs, "add", lambda run: asked.append(run.job.model.source.location)
    )
    step.menu.actions()[0].trigger()
    workspace.open(slide)
    settle()
    assert (step.model.value, panel.header.result.currentText()[:9]) == ("starter", "starter-2")
    assert "made by starter-2. Segment keeps it" in step.plan.text()
    assert "To finish this one, choose starter-2" in step.plan.text()
    click(step.start)
    workspace.choose(model="starter-2")
    assert "newer model" in step.plan.text()
    click(step.start)
    assert asked == ["starter", "starter-2"]
    panel.show_step("Train")
    assert panel.train.form.parent.value == "starter-2"


@pytest.mark.parametrize(
    ("version", "expected"),
    [(1, ("starter-1", "finetune-all")), (2, ("starter-2", None)), (3, ("starter", None))],
)
def test_a_stopped_retraining_keeps_its_releases_parent_and_recipe(tmp_path, version, expected):
    stored = {"format_version": version, "out": "model", "parent": "starter", "minutes": 5}
    plan = Plan.parse(stored, tmp_path, "")
    assert (plan.parent, plan.recipe) == expected
