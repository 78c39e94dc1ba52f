import json
import shutil

import pytest
import synthetic

import napari_evseg as evseg


def test_info_gives_size_and_resolution(cli, slide_path):
    facts = json.loads(cli("info", slide_path, "--json").stdout)
    assert (facts["width"], facts["height"], facts["mpp"]) == (1403, 1001, 1)
    assert (facts["reader"], len(facts["levels"])) == ("openslide", 2)
    assert "1403 x 1001" in cli("info", slide_path).stdout


@pytest.mark.parametrize("command", ["info", "segment", "view"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "does not exist"), (b"", "is empty"), (b"%PDF-1.7" * 99, "not a slide format")],
)
def test_bad_input_gets_one_plain_line(cli, tmp_path, command, content, cause):
    path = tmp_path / "[bold]case.svs"
    if content is not None:
        path.write_bytes(content)
    (line,) = cli(command, path, status=1).stderr.splitlines()
    assert str(path) in line
    assert cause in line


def test_view_says_so_if_qt_cannot_be_loaded(cli, tmp_path, slide_path, monkeypatch):
    (tmp_path / "qtpy.py").write_text("raise ImportError('No Qt bindings could be found')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    told = cli("view", slide_path, status=1).stderr
    assert "Qt cannot be loaded (No Qt bindings could be found). Install" in told


def test_an_output_that_cannot_be_written_fails_before_the_model_loads(cli, tmp_path, slide_path):
    (tmp_path / "file").touch()
    out = tmp_path / "file" / "a.zarr"
    outcome = cli("segment", slide_path, "--out", out, "--model", "missing", status=1)
    assert f"{out}: cannot be written" in outcome.stderr


def test_several_slides_go_on_past_a_bad_one_and_namesakes_do_not_collide(cli, tmp_path, model):
    for number, folder in enumerate(("a [1]", "b", "c")):
        (tmp_path / folder).mkdir()
        kinds = synthetic.layout(200, 200, tumor=[(0, 0, 200, 100 + 100 * number)])
        synthetic.write_slide(tmp_path / folder / "case.tif", synthetic.paint(kinds))
    (tmp_path / "b" / "broken.tif").write_bytes(b"junk")
    patterns = tmp_path / "a [1]" / "*.tif", tmp_path / "b" / "*.tif"
    for _ in range(2):
        outcome = cli(
            "segment",
            *patterns,
            "--out",
            tmp_path / "out",
            "--model",
            model.bundle.folder,
            status=3,
        )
    assert "broken.tif" in outcome.stderr
    areas = sorted(evseg.open_result(path).tumor_area_mm2 for path in tmp_path.glob("out/*.zarr"))
    assert areas == pytest.approx([0.02, 0.04], rel=0.1)
    cli("segment", *patterns, "--out", tmp_path / "one.zarr", status=2)


def test_an_unreadable_tile_gives_status_3(cli, tmp_path, slide_path, model):
    path = shutil.copy(slide_path, tmp_path)
    synthetic.spoil_tile(tmp_path / "case.tif", 7)
    outcome = cli("segment", path, "--out", tmp_path, "--model", model.bundle.folder, status=3)
    assert "could not be read" in outcome.stdout


def test_the_threshold_of_a_finished_result_can_be_changed(
    cli, tmp_path, slide_path, model, result
):
    out = shutil.copytree(result.path, tmp_path / "a.zarr")
    arguments = "segment", slide_path, "--out", out, "--model", model.bundle.folder
    cli(*arguments, "--threshold", 0.9)
    cli(*arguments)
    assert evseg.open_result(out).threshold == 0.9
    assert "not a threshold" in cli(*arguments, "--threshold", 0, status=1).stderr


def test_a_device_that_is_not_there_is_named(cli, tmp_path, slide_path, model):
    arguments = "segment", slide_path, "--out", tmp_path, "--model", model.bundle.folder
    assert "cuda:99: this device" in cli(*arguments, "--device", "cuda:99", status=1).stderr


def test_python_takes_several_folders_and_values_to_ignore(patches, model):
    options = {"model": model.bundle.folder, "mpp": synthetic.MPP, "device": "cpu"}
    folders = [patches / "lung", str(patches / "colon")]
    assert set(evseg.evaluate(folders, **options)["organs"]) == {"lung", "colon"}
    with pytest.raises(evseg.EvsegError, match="ignore-values"):
        evseg.evaluate(folders, tumor_values=[255], ignore_values=[255], **options)
