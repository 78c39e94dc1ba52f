"""No command replaces a file that is not its own unchanged export, unless it is told to."""

import errno
import json
import os
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest
import shapely
import synthetic
import zarr
from harming import contents_of
from PIL import Image
from studies import another_model
from typer.main import get_command
from typer.testing import CliRunner

import napari_evseg as evseg
from napari_evseg.app.workspace.on_screen import Choices
from napari_evseg.app.workspace.opening import Opened
from napari_evseg.app.workspace.workspace import Workspace
from napari_evseg.cli import app
from napari_evseg.result.opening import locked
from napari_evseg.slides.example import drawing
from napari_evseg.teaching.files import read_lesson
from src_models.support.outputs import Outputs

STRANGER = b"Three years of someone's annotations."
SUFFIXES = ".geojson", ".csv", ".html", ".pdf", ".png", ".ome.tif", ".ome.zarr"
WRITERS = {
    **{f"export {suffix}": f"export {{result}} --out out/a{suffix}" for suffix in SUFFIXES},
    "export a cohort": "export {cohort} --out out --format geojson,csv",
    "export a cohort's table": "export {cohort} --out out/a.csv",
    "measure": "measure {result} --out out/a.csv",
    "measure spots": "measure {result} --spots {study}/spots.csv --spot-diameter 9 --out out/a.csv",
    "cells": "cells {result} --from {study}/cells.csv --out out/a.csv",
    "example": "example --out out/a.tif",
    "teach": "teach {result} --save out/a.lesson.json",
    "segment": "segment {study}/a.tif --model {model} --out out/a.ome.zarr",
    "patches": "patches {result} --out out/a --size 32 --patch-mpp 2",
    "bank sheets": "bank sheets {patches} --out out/a --count 1",
}
WRITE_NO_FILE = {"view", "info", "evidence", "check", "correct", "evaluate", "recipe", "download"}
"""They print, or write only within a result or the cache."""


def run(command, **paths):
    return CliRunner().invoke(app, [word.format(**paths) for word in command.split()])


@pytest.fixture(scope="module")
def study(tmp_path_factory, model):
    """Two small, marked slides. Two models have segmented the first."""
    folder = tmp_path_factory.mktemp("study")
    kinds = synthetic.layout(192, 192, [(0, 0, 192, 192)], [(0, 0, 192, 96)])
    for seed, name in enumerate("ab"):
        synthetic.write_slide(folder / f"{name}.tif", synthetic.paint(kinds, seed))
    (folder / "spots.csv").write_text("x,y\n50,50\n")
    (folder / "cells.csv").write_text("x,y,class\n50,50,lymphocyte\n")
    earlier = another_model(model, tmp_path_factory.mktemp("earlier") / "earlier")
    list(evseg.Cohort(folder / "results", slides=folder / "a.tif").run(model=earlier))
    cohort = evseg.Cohort(folder / "results", slides=[folder / "a.tif", folder / "b.tif"])
    list(cohort.run(model=model))
    for row in cohort.rows():
        evseg.open_result(row.result).editor.mark_area(shapely.box(0, 0, 64, 64), "tumor", "brush")
        evseg.open_result(row.result)
    return cohort


@pytest.fixture
def first(study):
    return study.rows()[0].result


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(drawing, "draw_example", lambda: Image.new("RGB", (64, 64), "pink"))


def test_every_command_is_known_to_write_or_not():
    writers = {command.split()[0] for command in WRITERS.values()} | {"train"}
    assert set(get_command(app).commands) == writers | WRITE_NO_FILE


@pytest.mark.parametrize("command", WRITERS.values(), ids=WRITERS)
def test_a_strangers_file_at_any_path_that_a_command_writes_stays(
    command, tmp_path, study, first, model, patches
):
    paths = {"result": first, "cohort": study.folder, "study": study.folder.parent}
    paths |= {"model": model.bundle.folder, "patches": patches}
    (out := tmp_path / "out").mkdir()
    assert (clean := run(command, **paths)).exit_code == 0, clean.output
    written = sorted(out.iterdir())
    inner = [
        next(one for one in path.rglob("*") if one.is_file()) for path in written if path.is_dir()
    ]
    assert written
    for path in (*written, *inner):
        shutil.rmtree(out)
        path.parent.mkdir(parents=True)
        path.write_bytes(STRANGER)
        refused = run(command, **paths)
        assert (refused.exit_code, "error: " in refused.stderr) == (1, True), path
        assert [file.read_bytes() for file in out.rglob("*") if file.is_file()] == [STRANGER], path


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("bank build {patches} --out out/bank.json", "bank.json"),
        *(
            ("train {patches} --out out", name)
            for name in ("config.json", "model.safetensors", "README.md", "report.html")
        ),
    ],
)
def test_a_strangers_file_stops_training_and_building_before_they_begin(
    command, name, tmp_path, patches
):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_bytes(STRANGER)
    assert f"out{os.sep + name if 'bank' in name else ''}: " in run(command, patches=patches).stderr
    assert contents_of(tmp_path / "out") == {name: STRANGER}


def test_a_strangers_file_where_the_report_goes_stops_training(tmp_path, patches):
    (tmp_path / "out.work").mkdir()
    (tmp_path / "out.work/report.html").write_bytes(STRANGER)
    assert "report.html: exists" in run("train {patches} --out out", patches=patches).stderr
    assert contents_of(tmp_path) == {"out.work/report.html": STRANGER}


def test_segmenting_again_keeps_a_strangers_comparison(tmp_path, study, model, cli):
    shutil.copytree(study.folder, "results")
    (comparison := tmp_path / "results/exports/comparison.csv").parent.mkdir()
    comparison.write_bytes(STRANGER)
    slide = study.folder.with_name("a.tif")
    ran = cli("segment", slide, "--model", model.bundle.folder, "--out", "results")
    assert ("It is kept" in ran.stderr, comparison.read_bytes()) == (True, STRANGER)


@pytest.mark.parametrize("command", ["export", "measure"])
def test_an_export_is_replaced_until_someone_changes_it(command, tmp_path, first, cli):
    (out := tmp_path / "a.csv").touch()
    for _ in range(2):
        cli(command, first, "--out", out)
    exported = out.read_bytes()
    out.write_bytes(edited := exported.replace(b"area", b"AREA"))
    assert "--overwrite" in cli(command, first, "--out", out, status=1).stderr
    assert out.read_bytes() == edited
    cli(command, first, "--out", out, "--overwrite")
    assert (out.read_bytes(), os.listdir(tmp_path)) == (exported, ["a.csv"])


def test_labels_that_were_added_to_an_export_stay(tmp_path, first):
    out = evseg.export(first, "a.ome.zarr")
    (out / ".DS_Store").write_bytes(b"A file browser's own")
    evseg.export(first, out)
    zarr.open_group(out / "labels").create_array("mine", data=np.ones((4, 4), "u1"))
    with pytest.raises(evseg.EvsegError, match="overwrite=True"):
        evseg.export(first, out)
    assert (out / "labels/mine").exists()
    evseg.export(first, out, overwrite=True)
    assert not (out / "labels/mine").exists()


def test_overwrite_never_reaches_a_slide_a_result_or_a_strangers_folder(tmp_path, study, first):
    (tmp_path / "own.zarr").mkdir()
    (tmp_path / "own.zarr/notes").write_bytes(STRANGER)
    causes = {study.folder.with_name("a.tif"): "slide itself", first: "is a result"}
    for out, cause in (causes | {"own.zarr": "never replaced"}).items():
        with pytest.raises(evseg.EvsegError, match=cause):
            evseg.export(first, out, overwrite=True)


def test_a_file_that_is_saved_during_an_export_stays(tmp_path):
    def export():
        with Outputs().writing(out) as draft:
            draft.write_text("An export")
            out.write_bytes(STRANGER)

    out = tmp_path / "a.csv"
    with pytest.raises(evseg.EvsegError, match="unchanged export"):
        export()
    assert contents_of(tmp_path) == {"a.csv": STRANGER}


def test_a_colleague_can_export_a_cohort_again(tmp_path, study, cli, monkeypatch):
    cli("export", study.folder, "--out", "out")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
    cli("export", study.folder, "--out", "out")


def test_two_slides_that_are_saved_to_one_lesson_at_once_are_both_kept(tmp_path, study):
    own = [shutil.copytree(row.result, tmp_path / row.result.name) for row in study.rows()]
    lesson = tmp_path / "both.lesson.json"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda result: evseg.teach(result, save=lesson), own))
    assert (read_lesson(lesson).note.slides, read_lesson(lesson).note.marks) == (2, 2)

    # The second still holds the first one's older examples, which must not come back.
    evseg.teach(own[1], lesson=lesson, save=lesson)
    evseg.open_result(own[0]).editor.mark_area(shapely.box(120, 0, 180, 60), "background", "brush")
    for result in own:
        evseg.teach(result, save=lesson)
    assert read_lesson(lesson).note.marks == 3
    lesson.write_text(other := json.dumps(json.loads(lesson.read_text()) | {"model": "0" * 64}))
    with pytest.raises(evseg.EvsegError, match="for another model"):
        evseg.teach(own[0], save=lesson)
    assert (lesson.read_text(), len(os.listdir(tmp_path))) == (other, 3)


def test_the_panel_saves_a_lesson_beside_what_other_slides_taught(tmp_path, study):
    def settle():
        while not posted.empty() or workspace.tasks.is_running():
            posted.get(timeout=120)()

    other, shown = (shutil.copytree(row.result, tmp_path / row.result.name) for row in study.rows())
    evseg.teach(other, save=(lesson := tmp_path / "both.lesson.json"))
    posted = SimpleQueue()
    workspace = Workspace(posted.put, Choices(tmp_path))
    workspace.adopt(Opened(None, evseg.teach(shown)[0]))
    settle()
    workspace.teaching.save_lesson(lesson)
    settle()
    workspace.close()
    assert read_lesson(lesson).note.slides == 2


def test_the_drawn_example_is_exported_with_its_picture(model, cli):
    cli("example", "--out", "example.tif")
    out = evseg.export(
        evseg.segment("example.tif", "r.zarr", model=model), "a.zarr", with_image=True
    )
    assert zarr.open_array(out / "0", mode="r").shape == (3, 64, 64)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")
@pytest.mark.parametrize("code", ["ENOTSUP", "ENOLCK", "ENOSYS"])
def test_a_drive_with_no_locks_works_and_tells_of_a_killed_job(code, study, model, monkeypatch):
    def refuse(*_):
        raise OSError(getattr(errno, code), "No locks here")

    monkeypatch.setattr("fcntl.flock", refuse)
    slide = study.folder.with_name("a.tif")
    result = evseg.segment(slide, "a.zarr", model=model)
    result.editor.mark_area(shapely.box(0, 0, 64, 64), "background", "brush")
    result = evseg.segment(slide, "a.zarr", model=model, overwrite=True)
    evseg.export(result, "a.geojson")
    assert (sorted(os.listdir()), result.read_log().revision) == (["a.geojson", "a.zarr"], 1)

    with locked(result.path):
        (marker,) = result.path.glob("evseg/*.held")
        left = marker.read_text().replace(socket.gethostname(), "another-node")
    marker.write_text(left)
    with pytest.raises(evseg.EvsegError, match=f"killed.*delete .*{marker.name}"):
        result.set_threshold(0.6)
    marker.unlink()
    result.set_threshold(0.6)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")
def test_a_model_is_trained_on_a_drive_with_no_locks(patches, recipe, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, "No locks here")

    monkeypatch.setattr("fcntl.flock", refuse)
    model = evseg.train(patches, "new", recipe=recipe, mpp=synthetic.MPP, steps=1, device="cpu")
    assert (model.mpp, list(model.bundle.folder.glob("*.held"))) == (synthetic.MPP, [])
