"""A result goes on with the model that made it, also once that is no longer the starter."""

import json
import shutil

import pytest
import shapely
import synthetic

import napari_evseg as evseg
from napari_evseg.result.editing import mark_area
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
    mark_area(result.store, shapely.box(0, 0, 30, 30), "background", "polygon")
    newer = shutil.copytree(model.bundle.folder, tmp_path / "newer")
    config = json.loads((newer / bundle.CONFIG).read_text())
    config["architecture"]["recalibration_weight"] = 0.7
    (newer / bundle.CONFIG).write_text(json.dumps(config))
    monkeypatch.setitem(bundle.SHIPPED, "starter", newer)
    return result.path


def state_of(path):
    result = evseg.open_result(path)
    return result.store.provenance.model.name, result.finished, result.store.log.read().revision


@pytest.mark.parametrize("flags", [(), ("--model", "starter")])
def test_the_command_goes_on_and_overwriting_takes_the_newer_starter(cli, slide, old, flags):
    told = cli("segment", slide, "--out", old.parent, *flags).stderr
    assert ("starter-2" in told, "newer" in told) == (True, True)
    assert state_of(old) == ("starter-2", True, 1)
    cli("segment", slide, "--out", old.parent, "--overwrite", *flags)
    assert state_of(old) == ("starter", True, 1)


@pytest.mark.parametrize("how", ["unnamed", "named", "loaded"])
def test_python_goes_on(slide, old, how):
    model = evseg.load_model() if how == "loaded" else {"named": "starter"}.get(how)
    with pytest.warns(UserWarning, match="newer"):
        evseg.segment(slide, old, model=model)
    assert state_of(old) == ("starter-2", True, 1)


def test_an_earlier_starters_lesson_names_the_model_that_it_fits(tmp_path, cli, slide, old):
    mark_area(evseg.open_result(old).store, shapely.box(30, 40, 55, 90), "tumor", "polygon")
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


def test_the_panel_goes_on_with_the_results_model_and_leaves_the_field_alone(
    qtbot, panel, settle, click, slide, old, monkeypatch
):
    workspace, step, asked = panel.workspace, panel.segment, []
    # The worker would load the real starters.
    monkeypatch.setattr(workspace.warm_up, "wish", lambda *_: None)
    monkeypatch.setattr(workspace.runs, "add", lambda run: asked.append(run.job.model))
    step.menu.actions()[0].trigger()
    workspace.open(slide)
    settle()
    assert (step.model.value, panel.header.result.currentText()[:9]) == ("starter", "starter-2")
    assert "goes on with starter-2" in step.plan.text()
    assert "newer model" in step.plan.text()
    for button in (step.start, step.anew):
        click(button)
    assert asked == ["starter-2", "starter"]
    panel.show_step("Train")
    assert panel.train.form.parent.value == "starter-2"


@pytest.mark.parametrize(
    ("version", "expected"),
    [(1, ("starter-1", "finetune")), (2, ("starter-2", None)), (3, ("starter", None))],
)
def test_a_stopped_retraining_keeps_its_releases_parent_and_recipe(tmp_path, version, expected):
    stored = {"format_version": version, "out": "model", "parent": "starter", "minutes": 5}
    plan = Plan.parse(stored, tmp_path, "")
    assert (plan.parent, plan.recipe) == expected
