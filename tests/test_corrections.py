import errno
import json
import subprocess
import sys
import time

import filelock
import numpy as np
import pytest
import shapely
import synthetic
from scipy import ndimage

import napari_evseg as evseg
from napari_evseg.engine.run import run_engine
from napari_evseg.result import editing, pyramids
from napari_evseg.result.errors import ReadOnly
from napari_evseg.result.library import copy_result
from src_models.support.progress import outcome

ON_GLASS, IN_TUMOR = shapely.box(700, 100, 900, 300), shapely.box(240, 200, 340, 300)
EDITOR = """
import sys, shapely, napari_evseg as evseg
result, top = evseg.open_result(sys.argv[1]), int(sys.argv[2])
for n in range(int(sys.argv[3])):
    result.editor.mark_area(shapely.box(700 + 4 * n, top, 704 + 4 * n, top + 4), "tumor", "brush")
    print(n, flush=True)
    result.refresh()
"""


def mask_of(result):
    return evseg.open_result(result.path).mask[0].compute()


def feature(area, name):
    properties = {"classification": {"name": name}}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(area), "properties": properties}


def test_edits_reach_areas_regions_and_exports_but_not_the_models_output(tmp_path, copy, result):
    copy.editor.mark_region(1350, 950, "background")
    copy.editor.mark_area(ON_GLASS, "tumor", "polygon")
    copy.editor.mark_area(IN_TUMOR, "ignore", "brush")
    edited, before = evseg.open_result(copy.path), result.regions()
    first, drawn = edited.regions()[:2]
    assert first.area_mm2 == pytest.approx(before[0].area_mm2 - 0.01)
    assert (drawn.bbox, drawn.margin, drawn.positive) == (ON_GLASS.bounds, None, [])
    assert edited.tumor_area_mm2 == pytest.approx(result.tumor_area_mm2 - before[1].area_mm2 + 0.03)
    assert (edited.mask[1][50, 200].compute(), edited.corrections[1][60, 70].compute()) == (1, 3)
    np.testing.assert_array_equal(edited.probability[0], result.probability[0])
    features = json.loads(evseg.export(edited, tmp_path / "a.geojson").read_text())["features"]
    total = sum(shapely.geometry.shape(one["geometry"]).area for one in features)
    assert total / 1e6 == pytest.approx(edited.tumor_area_mm2)


def test_undo_and_redo_work_across_restarts_and_only_append(copy, result):
    copy.editor.mark_area(ON_GLASS, "tumor", "polygon")
    edited, log = mask_of(copy), copy._store.log.path.read_bytes()
    script = "import sys, napari_evseg as e\n"
    script += "e.open_result(sys.argv[1]).editor.undo()"
    subprocess.run([sys.executable, "-c", script, copy.path], check=True)
    np.testing.assert_array_equal(mask_of(copy), result.mask[0])
    assert (copy.editor.undo(), copy.editor.redo()) == (False, True)
    np.testing.assert_array_equal(mask_of(copy), edited)
    copy.editor.undo()
    copy.editor.mark_area(IN_TUMOR, "background", "brush")
    assert not copy.editor.redo()
    assert copy._store.log.path.read_bytes().startswith(log)


@pytest.mark.parametrize("seed", range(4))
def test_any_history_gives_the_mask_that_its_edits_describe(drawn, monkeypatch, seed):
    monkeypatch.setattr(pyramids, "CHUNK", 64)
    monkeypatch.setattr(editing, "_TILE", 16)
    rng = np.random.default_rng(seed)
    states = [ndimage.gaussian_filter(rng.normal(size=(100, 130)), 1 + seed) > 0]
    result, (y, x) = drawn(states[0]), np.indices((100, 130)) * 2 + 1
    for _ in range(12):
        mask, choice = states[-1].copy(), rng.integers(4)
        if choice == 0 and len(states) > 1:
            result.editor.undo()
            states.pop()
        elif choice == 1:
            row, column = rng.choice(np.argwhere(mask))
            result.editor.mark_region(2 * column + 1, 2 * row + 1, "background")
            parts = ndimage.label(mask)[0]
            states.append(mask & (parts != parts[row, column]))
        else:
            stroke = shapely.LineString(rng.uniform(0, 200, (3, 2))).buffer(rng.uniform(2, 15))
            result.editor.mark_area(stroke, "tumor" if choice == 2 else "background", "brush")
            mask[shapely.contains_xy(stroke, x, y)] = choice == 2
            states.append(mask)
        if rng.random() < 0.7:
            np.testing.assert_array_equal(mask_of(result), states[-1])
            assert result.tumor_area_mm2 == pytest.approx(states[-1].sum() * 4e-6)


def test_what_was_accepted_or_reviewed_no_longer_follows_the_threshold(copy, result):
    copy.editor.mark_region(1350, 950, "tumor")
    copy.editor.mark_area(shapely.box(100, 100, 600, 500), "reviewed", "view")
    for threshold in (0.02, 0.99):
        copy.set_threshold(threshold)
        np.testing.assert_array_equal(mask_of(copy)[50:250, 50:300], result.mask[0][50:250, 50:300])
    assert copy.regions().at(1350, 950).area_mm2 >= result.regions()[1].area_mm2


def test_what_was_never_segmented_cannot_be_reviewed_into_background(tmp_path, slide_path, model):
    part = evseg.segment(slide_path, tmp_path / "a.zarr", model=model, region=IN_TUMOR)
    with pytest.raises(evseg.EvsegError, match="no mask to confirm"):
        part.editor.mark_area(shapely.box(1200, 800, 1400, 1000), "reviewed", "view")
    part.editor.mark_area(shapely.box(0, 0, 1403, 1001), "reviewed", "view")
    np.testing.assert_array_equal(part.corrections[0] > 0, part.coverage[0] == 1)


def test_two_programs_edit_one_result(copy, result):
    commands = ([sys.executable, "-c", EDITOR, copy.path, top, "25"] for top in ("100", "200"))
    assert [one.wait() for one in [subprocess.Popen(command) for command in commands]] == [0, 0]
    assert mask_of(copy).sum() == result.mask[0].sum().compute() + 50 * 4
    assert copy.tumor_area_mm2 == pytest.approx(result.tumor_area_mm2 + 50 * 16e-6)


@pytest.mark.parametrize("delay", [0, 0.012, 0.03])
def test_a_kill_loses_at_most_the_edit_under_way(copy, result, delay):
    command = [sys.executable, "-c", EDITOR, copy.path, "100", "150"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        saved = [process.stdout.readline() for _ in range(3)]
        time.sleep(delay)
        process.kill()
        saved += process.stdout.readlines()
    added = mask_of(copy).sum() - result.mask[0].sum().compute()
    assert added / 4 in (len(saved), len(saved) + 1)
    assert copy.tumor_area_mm2 == pytest.approx(result.tumor_area_mm2 + added * 4e-6)


def test_half_a_line_is_dropped_and_a_damaged_one_is_named(copy):
    copy.editor.mark_area(ON_GLASS, "tumor", "polygon")
    log = copy._store.log.path
    log.write_bytes(log.read_bytes() + log.read_bytes()[:90])
    copy.editor.mark_area(IN_TUMOR, "background", "brush")
    assert [edit.tool for edit in copy.read_log().active] == ["polygon", "brush"]
    log.write_bytes(b"junk" + log.read_bytes())
    with pytest.raises(evseg.EvsegError, match="line 1 is damaged"):
        evseg.open_result(copy.path)


def test_an_edit_during_a_run_is_kept(tmp_path, slide_path, model):
    events = run_engine(evseg.open_slide(slide_path), tmp_path / "a.zarr", model)
    next(event for event in events if event.mask_changed)
    running = evseg.open_result(tmp_path / "a.zarr")
    running.editor.mark_area(IN_TUMOR, "background", "brush")
    running.refresh()
    outcome(events)
    assert running.mask[0][125, [145, 200]].compute().tolist() == [0, 1]


def test_a_read_only_result_is_corrected_in_a_copy(tmp_path, copy, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    with monkeypatch.context() as patch:
        patch.setattr(filelock.FileLock, "acquire", refuse)
        with pytest.raises(ReadOnly, match="a copy"):
            copy.editor.mark_area(ON_GLASS, "tumor", "polygon")
    (copy.path / "evseg").chmod(0o555)
    own = evseg.open_result(outcome(copy_result(copy.path, tmp_path / "mine")))
    (copy.path / "evseg").chmod(0o755)
    own.editor.mark_area(ON_GLASS, "tumor", "polygon")
    assert (own.path / "evseg").stat().st_mode & 0o200
    assert mask_of(own).sum() == mask_of(copy).sum() + 100**2


def test_a_new_result_takes_the_corrections_over(tmp_path, copy, slide_path, model, cli):
    copy.editor.mark_area(ON_GLASS, "tumor", "polygon")
    arguments = "segment", slide_path, "--model", model.bundle.folder, "--mpp", 0.8, "--out"
    cli(*arguments, tmp_path / "b.zarr", "--corrections", copy.path)
    cli(*arguments, copy.path, "--overwrite")
    for path in (tmp_path / "b.zarr", copy.path):
        assert evseg.open_result(path).regions().at(800, 200).bbox == ON_GLASS.bounds
    other = synthetic.write_slide(tmp_path / "o.tif", synthetic.paint(synthetic.layout(99, 99)))
    with pytest.raises(evseg.EvsegError, match="corrections of another slide"):
        evseg.segment(other, tmp_path / "o.zarr", model=model, corrections=copy)


def test_only_the_differences_and_reviewed_areas_come_back_from_qupath(tmp_path, copy, cli):
    path = evseg.export(copy, tmp_path / "a.geojson", threshold=0.7, min_area=0.001)
    copy.set_threshold(0.4)
    assert "no new edit" in cli("correct", copy.path, path).stdout

    content, reviewed = json.loads(path.read_text()), shapely.box(100, 100, 260, 260)
    kept = [one for one in content["features"] if one["properties"]["measurements"]["Region"] == 1]
    others = feature(reviewed, "Reviewed"), feature(IN_TUMOR, "Stroma")
    path.write_text(json.dumps([*kept, feature(ON_GLASS, "tumor"), *others]))
    told = cli("correct", copy.path, path).stdout
    assert "0.0400 mm2 tumor added" in told
    assert "0.0256 mm2 reviewed" in told
    assert "left out: Stroma" in told
    assert copy.read_log().revision == 0

    cli("correct", copy.path, path, "--apply")
    labels = copy.corrections[0].compute()
    places = {(100, 400): 1, (475, 675): 2, (60, 60): 2, (120, 120): 1, (180, 200): 0, (5, 5): 0}
    assert {place: labels[place] for place in places} == places
    assert "no new edit" in cli("correct", copy.path, path, "--apply").stdout
    assert copy.read_log().revision == 1


def test_an_import_undoes_neither_later_edits_nor_later_segmenting(
    tmp_path, slide_path, model, cli
):
    part = evseg.segment(slide_path, tmp_path / "a.zarr", model=model, region=IN_TUMOR)
    path = evseg.export(part, tmp_path / "a.geojson")
    evseg.segment(slide_path, part.path, model=model)
    part.editor.mark_area(ON_GLASS, "tumor", "polygon")
    before = mask_of(part)
    assert "segmented after that export" in cli("correct", part.path, path, "--apply").stdout
    np.testing.assert_array_equal(mask_of(part), before)


def test_a_file_of_another_slide_or_without_classes_is_refused(tmp_path, copy, drawn, cli):
    path = evseg.export(drawn(np.ones((40, 40), bool)), tmp_path / "a.geojson")
    assert "another slide" in cli("correct", copy.path, path, status=1).stderr
    path.write_text(shapely.to_geojson(ON_GLASS))
    assert "no shape of the class Tumor" in cli("correct", copy.path, path, status=1).stderr
