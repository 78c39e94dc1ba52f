"""`evseg.Cohort`, used as a program would use it."""

import csv
import errno
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import shapely
import synthetic

import napari_evseg as evseg
from napari_evseg.cohort import numbers
from napari_evseg.result.cache import CACHE


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """Two slides whose left halves are tumor. Only the list knows the resolution of the second."""
    monkeypatch.chdir(tmp_path)
    kinds = synthetic.layout(120, 240, [(0, 0, 120, 240)], [(0, 0, 120, 120)])
    for seed, (name, mpp) in enumerate((("a.tif", 1), ("b.tif", None))):
        synthetic.write_slide(Path(name), synthetic.paint(kinds, seed), mpp)
    Path("slides.csv").write_text("slide,mpp,patient\na.tif,,007\nb.tif,1,P2\n")


@pytest.fixture
def finished(model):
    cohort = evseg.Cohort("results", slides="slides.csv")
    assert len(endings(cohort.run(model=model))) == 2
    return cohort


def endings(events):
    return [event for event in events if not isinstance(event, evseg.SlideProgress)]


def statuses(folder="results"):
    return [row.status for row in evseg.Cohort(folder).rows()]


def test_a_run_is_stopped_by_closing_it_and_goes_on_from_the_folder_alone(model):
    cohort = evseg.Cohort("results", slides="slides.csv")
    assert statuses() == ["pending", "pending"]
    assert cohort.rows()[0].thumbnail() is None
    with closing(cohort.run(model=model)) as events:
        first = next(event for event in events if event.progress.mask_changed)
    assert (first.slide, statuses()) == ("a.tif", ["unfinished", "pending"])

    Path("slides.csv").unlink()
    again = evseg.Cohort("results")
    a, b = endings(again.run(model=model.bundle.folder))
    assert (a.slide, b.result, b.is_faulty) == ("a.tif", Path("results/b.ome.zarr"), False)
    for row, patient in zip(again.rows(), ("007", "P2"), strict=True):
        assert (row.status, row.columns["patient"]) == ("complete", patient)
        assert row.tumor_percent == pytest.approx(50, abs=5)


def test_a_slide_that_fails_is_an_event_and_a_row_with_no_numbers(model):
    cohort = evseg.Cohort("results", slides=[Path("b.tif"), "a.tif"])
    failed, done = endings(cohort.run(model=model))
    assert (type(failed), type(done)) == (evseg.SlideFailed, evseg.SlideFinished)
    row = cohort.rows()[1]
    assert (row.has_failed, row.message, row.tumor_area_mm2) == (True, failed.message, None)


def test_slips_are_refused_and_store_nothing(finished):
    for arguments, cause in (
        ({"folder": "."}, "holds no cohort"),
        ({"folder": "results", "slides": "slids"}, "does not exist"),
        ({"folder": "results", "slides": []}, "no slides"),
        ({"folder": "one.zarr", "slides": "a.tif"}, "names one result"),
    ):
        with pytest.raises(evseg.EvsegError, match=cause):
            evseg.Cohort(**arguments)
    with pytest.raises(evseg.EvsegError, match="not a shard"):
        finished.run(shard=(3, 2))
    with pytest.raises(evseg.EvsegError, match="your list of slides"):
        evseg.export(finished, "slides.csv")
    assert statuses() == ["complete", "complete"]
    shutil.rmtree("results/evseg-cohort")
    with pytest.raises(evseg.EvsegError, match="no stored list"):
        evseg.Cohort("results").run()


def test_no_cell_of_the_users_is_lost():
    Path("slides.csv").write_text(
        "slide,mpp,id,status,status (list)\na.tif,0.5,007,alive,x\na.tif,,008,alive,\n,,009,,\n"
    )
    with pytest.warns(UserWarning, match="passed over line 4") as heard:
        evseg.Cohort("results", slides="slides.csv")
    assert heard[0].filename == __file__
    Path("more.csv").write_text("slide,site\na.tif,=left\nb.tif,\n")
    cohort = evseg.Cohort("results", slides="more.csv")
    expected = {"id": "007", "id (2)": "008", "mpp": "0.5", "site": "=left", "status": "pending"}
    expected |= {"status (list)": "x", "status (list) (list)": "alive"}
    a, b = cohort.table()
    assert (expected.items() <= a.items(), list(a), b["id"]) == (True, list(b), "")
    with pytest.warns(UserWarning, match="not been begun"):
        table = evseg.export(cohort, "table.csv")
    with table.open(encoding="utf-8-sig", newline="") as file:
        assert (expected | {"site": "'=left"}).items() <= next(csv.DictReader(file)).items()


def test_columns_with_the_same_heading_or_with_none_are_kept():
    Path("slides.csv").write_text("slide,note,note,,\na.tif,x,y,z,\n")
    (row,) = evseg.Cohort("results", slides="slides.csv").rows()
    assert row.columns == {"note": "x", "note (2)": "y", "column 4": "z"}


def test_slides_that_were_moved_keep_their_columns_and_are_run_once(finished, model):
    Path("moved").mkdir()
    for name in ("a.tif", "b.tif"):
        shutil.move(name, "moved")
    endings(evseg.Cohort("results", slides="moved").run(model=model, mpp=1))
    again = evseg.Cohort("results")
    assert [type(one) for one in endings(again.run(model=model, mpp=1))] == [
        evseg.SlideFinished
    ] * 2
    assert [row.columns["patient"] for row in again.rows()] == ["007", "P2"]


def test_rows_come_from_the_cache_until_the_result_changes(finished, monkeypatch):
    measured, gather = [], numbers.gather

    def counted(result, *options):
        measured.append(result.path.name)
        return gather(result, *options)

    monkeypatch.setattr(numbers, "gather", counted)
    before = finished.rows()
    shutil.copytree("results", "copy", copy_function=shutil.copyfile)
    assert (statuses("copy"), measured) == (["complete", "complete"], [])

    a, b = (evseg.open_result(row.result) for row in before)
    a.editor.mark_area(shapely.box(0, 0, 240, 60), "background", "polygon")
    b.set_threshold(0.7)
    for _ in range(2):
        edited, stricter = finished.rows()
    assert measured == ["a.ome.zarr", "b.ome.zarr"]
    assert edited.tumor_area_mm2 == pytest.approx(before[0].tumor_area_mm2 / 2, rel=0.1)
    assert (edited.edits, stricter.threshold) == (1, 0.7)

    evseg.export(finished, "table.csv", threshold=0.2, min_area=1)
    (a.path / CACHE / "numbers.json").write_text("{")
    assert finished.rows() == [edited, stricter]
    (b.path / "evseg/windows/0/0/0").write_bytes(b"cut")
    assert (statuses(), finished.rows()[1].tumor_area_mm2) == (["complete", "damaged"], None)


def test_a_thumbnail_follows_the_mask_and_needs_no_slide(finished):
    def is_green(picture):
        red, green, _ = np.moveaxis(picture.astype(int), -1, 0)
        return green > red + 40

    Path("a.tif").unlink()
    row = finished.rows()[0]
    picture = row.thumbnail()
    assert picture.shape == (128, 256, 3)
    assert is_green(picture)[:, :118].all()
    assert picture[:, 140:].mean((0, 1)) == pytest.approx(synthetic.COLOURS[1], abs=4)
    editor = evseg.open_result(row.result).editor
    editor.mark_area(shapely.box(0, 0, 240, 60), "background", "polygon")
    assert not list(row.result.rglob("*.jpg"))
    shutil.rmtree("results/.overviews")
    assert is_green(row.thumbnail())[[30, 100], 60].tolist() == [False, True]


def test_a_read_only_cohort_does_without_the_cache(finished, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    rows = finished.rows()
    picture = rows[0].thumbnail()
    for row in rows:
        shutil.rmtree(row.result / CACHE)
    shutil.rmtree("results/.overviews")
    monkeypatch.setattr(Path, "mkdir", refuse)
    assert evseg.Cohort("results").rows() == rows
    assert np.abs(rows[0].thumbnail().astype(int) - picture).mean() < 4
    assert not (rows[0].result / CACHE).exists()
