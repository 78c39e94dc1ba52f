"""A result that has lost files gives the same numbers, or says that it is damaged."""

import errno
import json
import os
import shutil

import filelock
import numpy as np
import pytest
import shapely
import synthetic
from harming import harm_each_file, numbers_of
from test_engine import assert_same, stop_at_first_tumor

import napari_evseg as evseg
from napari_evseg.engine.run import run_engine
from napari_evseg.result import legacy
from napari_evseg.result.opening import locked
from napari_evseg.result.records.corrections import Change, Entry
from napari_evseg.result.records.windows import State
from src_models.support import stored

ON_GLASS, IN_TUMOR = shapely.box(700, 100, 900, 300), shapely.box(240, 200, 340, 300)
PERMANENT = "evseg/windows/0/0/0", "evseg/features/0/0/0", "evseg/cells/0/0", "evseg/bank/.zattrs"


@pytest.fixture
def edited(copy):
    copy.editor.mark_area(ON_GLASS, "tumor", "polygon")
    copy.set_threshold(0.6)
    return copy


def notes_of(slide, out, model, **options):
    events = run_engine(evseg.open_slide(slide), out, model, **options)
    return " ".join(event.note for event in events if event.note)


def test_each_file_is_deleted_or_cut_in_turn(tmp_path, edited):
    incomplete = harm_each_file(edited.path, tmp_path, seed=0)
    assert {*PERMANENT, ".zattrs", "evseg/corrections.jsonl"} <= set(incomplete)
    for_good = ".zattrs", "evseg/corrections", "evseg/windows", "evseg/features", "evseg/cells"
    for_good += "evseg/tissue/0", "evseg/bank"
    assert [name for name in incomplete if not name.startswith(for_good)] == []


def test_chunks_that_go_while_the_result_is_open_change_no_export_edit_or_view(
    tmp_path, copy, result
):
    expected = evseg.export(result, tmp_path / "a.csv", threshold=0.7).read_text("utf-8")
    (copy.path / "0/0/0").unlink()
    assert evseg.export(copy, tmp_path / "b.csv", threshold=0.7).read_text("utf-8") == expected
    shutil.rmtree(copy.path / "labels/tumor/0/0")
    np.testing.assert_array_equal(copy.mask[0], result.mask[0])
    (copy.path / "0/0/0").unlink()
    copy.editor.mark_area(IN_TUMOR, "background", "brush")
    copy.refresh()
    assert copy.tumor_area_mm2 == pytest.approx(result.tumor_area_mm2 - 0.01)


def test_a_read_only_result_that_lost_a_chunk_says_so_and_gives_no_zeros(copy, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    (copy.path / "labels/tumor/0/0/0").unlink()
    opened = evseg.open_result(copy.path)
    assert (opened.status, opened.damage) == ("damaged", ["the mask (labels/tumor/0/0/0)"])
    for read in (opened.mask[0].compute, opened.regions):
        with pytest.raises(evseg.EvsegError, match="is damaged"):
            read()


def test_check_finds_a_changed_byte_mends_what_it_can_and_names_the_rest(tmp_path, copy, cli):
    expected, other = numbers_of(copy), shutil.copytree(copy.path, tmp_path / "other.ome.zarr")
    for file in (copy.path / "0/0/0", other / "evseg/features/0/0/0"):
        data = bytearray(file.read_bytes())
        data[-9] ^= 1
        file.write_bytes(data)
    told = cli("check", tmp_path, status=3)
    assert "Rebuilt the probability (0/0/0). Its files are sound, and it is complete" in told.stdout
    assert "damaged: files are missing or cut in the feature map (evseg/features/" in told.stderr
    assert numbers_of(evseg.open_result(copy.path)) == expected
    assert "Rebuilt" not in cli("check", copy.path).stdout
    assert "is not a result" in cli("check", other / "labels", status=1).stderr


def test_a_lost_primary_file_means_segmenting_again_with_the_marks(
    edited, slide_path, model, result
):
    def figures(of):
        return of.tumor_area_mm2, of.tissue_area_mm2, of.regions()[0].margin

    expected = figures(edited)
    for name in (*PERMANENT, "evseg/states/0/0", "0/0/0"):
        (edited.path / name).unlink()
    assert "it is segmented again" in notes_of(slide_path, edited.path, model)
    again = evseg.open_result(edited.path)
    assert (again.status, again.threshold, len(again.read_log().active)) == ("complete", 0.6, 1)
    assert figures(again) == pytest.approx(expected, rel=1e-3)
    np.testing.assert_array_equal(again.features.read().present, result.features.read().present)


def test_the_inventory_of_a_killed_run_names_all_that_it_relies_on(
    tmp_path, slide_path, model, monkeypatch
):
    """A copy of a paused run's files is what a kill at that moment would leave."""
    events = run_engine(evseg.open_slide(slide_path), tmp_path / "a.zarr", model, view=lambda: None)
    next(event for event in events if event.mask_changed and event.fraction)
    killed = shutil.copytree(tmp_path / "a.zarr", tmp_path / "killed.zarr")
    events.close()
    monkeypatch.setattr(legacy, "infer_inventory", None)
    listing = json.loads((killed / "evseg/inventory.json").read_text())
    assert not listing["settled"]
    area = evseg.open_result(killed).tumor_area_mm2
    for name in ("0/0/0", "labels/tumor/0/0/0"):
        (killed / name).unlink()
    assert 0 < np.asarray(evseg.open_result(killed).mask[0]).sum() == round(area / 4e-6)
    (killed / "evseg/features/0/0/0").unlink()
    assert evseg.open_result(killed).status == "damaged and unfinished"


def test_a_loss_is_noticed_without_the_inventory_too(tmp_path, slide_path, model, result):
    stopped = stop_at_first_tumor(slide_path, tmp_path / "a.zarr", model)

    def crash():
        with locked(stopped.path) as store:
            store.write_states(store.read_states())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        crash()
    (stopped.path / "evseg/inventory.json").write_text("")
    row, column = np.argwhere(stopped._store.read_states() == State.RUN)[0] // 4
    outputs = stopped.path / f"evseg/windows/{row}/{column}/0"
    backup = outputs.rename(tmp_path / "backup")
    (stopped.path / "evseg/tissue/0/0").unlink()
    assert evseg.open_result(stopped.path).status == "damaged and unfinished"
    backup.rename(outputs)
    assert evseg.open_result(stopped.path).damage == ["the tissue map (evseg/tissue/0/0)"]
    assert_same(evseg.segment(slide_path, stopped.path, model=model), result)
    assert json.loads((stopped.path / "evseg/inventory.json").read_text())["settled"]


def test_a_log_that_lost_edits_is_told_and_takes_no_new_ones_until_they_are_given_up(
    edited, result, cli
):
    log, area = edited._store.log.path, edited.tumor_area_mm2
    log.write_bytes(log.read_bytes().rstrip())
    edited.editor.mark_area(IN_TUMOR, "background", "brush")
    assert evseg.open_result(edited.path).tumor_area_mm2 == pytest.approx(area - 0.01)

    log.write_bytes(log.read_bytes()[:-50])
    for use in (evseg.open_result, lambda _: edited.editor.save("brush", [])):
        with pytest.raises(evseg.EvsegError, match=r"shows 2 steps.*only 1.*--drop-lost-edits"):
            use(edited.path)
    damaged, told = log.read_bytes(), cli("check", edited.path, "--drop-lost-edits").stdout
    assert "could be read (1)" in told
    assert "copy.corrections-1.jsonl" in told
    assert edited.path.with_name("copy.corrections-1.jsonl").read_bytes() == damaged
    assert evseg.open_result(edited.path).tumor_area_mm2 == area


def test_two_appends_under_one_lock_both_count(copy):
    with copy._store.log.held():
        for tool in ("first", "second"):
            change = Change.of("tumor", ON_GLASS)
            copy._store.append_to_log([Entry(action="edit", tool=tool, changes=(change,))])
    assert [edit.tool for edit in copy.read_log().active] == ["first", "second"]


def test_where_carried_edits_meet_a_results_own_the_newer_hold(tmp_path, copy, slide_path, model):
    other = evseg.open_result(shutil.copytree(copy.path, tmp_path / "other.zarr"))
    other.editor.mark_area(shapely.box(700, 100, 900, 200), "tumor", "polygon")
    copy.editor.mark_area(shapely.box(800, 100, 1000, 200), "background", "polygon")
    other.editor.mark_area(shapely.box(950, 100, 1100, 200), "ignore", "polygon")
    for _ in range(2):
        merged = evseg.segment(slide_path, copy.path, model=model, corrections=other)
        assert np.asarray(merged.corrections[0])[75, [375, 425, 460, 490]].tolist() == [1, 2, 2, 3]
        assert merged.read_log().revision == 3


@pytest.mark.parametrize("is_damaged", [False, True])
def test_overwriting_keeps_the_corrections_that_it_cannot_take_over(
    tmp_path, edited, model, is_damaged
):
    blank = synthetic.write_slide(tmp_path / "b.tif", synthetic.paint(synthetic.layout(400, 999)))
    log, kept = edited._store.log.path.read_bytes(), tmp_path / "copy.corrections-1.jsonl"
    if is_damaged:
        (edited.path / ".zattrs").write_text("{")
    assert f"They are kept in {kept}" in notes_of(blank, edited.path, model, overwrite=True)
    assert (kept.read_bytes(), evseg.open_result(edited.path).tumor_area_mm2) == (log, 0)
    with pytest.raises(evseg.EvsegError, match="corrections of another slide"):
        notes_of(blank, edited.path, model, corrections=kept)
    with pytest.raises(evseg.EvsegError, match=r"b\.tif: is no sound corrections log"):
        notes_of(blank, edited.path, model, corrections=blank)


def test_a_run_outlasts_windows_refusing_to_replace_files(
    tmp_path, slide_path, model, result, monkeypatch
):
    refused, replace = set(), os.replace

    def as_on_windows(source, target):
        if source not in refused:
            refused.add(source)
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(stored, "RETRY_SECONDS", (0,))
    monkeypatch.setattr(os, "replace", as_on_windows)
    assert_same(evseg.segment(slide_path, tmp_path / "a.zarr", model=model), result)
    assert len(refused) > 50
