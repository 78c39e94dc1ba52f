"""Each slide of a cohort has one row, and that row is current."""

import csv
import shutil

import numpy as np
import pytest
import scanners
import synthetic
import tifffile

import napari_evseg as evseg
from napari_evseg.cohort import running
from napari_evseg.cohort.listing import list_slides
from napari_evseg.engine import blocks


def write(path, tumor_width=60, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    kinds = synthetic.layout(120, 120, [(0, 0, 120, 120)], [(0, 0, 120, tumor_width)])
    return synthetic.write_slide(path, synthetic.paint(kinds, seed))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def listed(tmp_path):
    for seed, name in enumerate("ab"):
        write(tmp_path / f"{name}.tif", seed=seed)
    (tmp_path / "list.csv").write_text("slide,mpp,patient,status\na.tif,,=P1,-1\nb.tif,,P2,0\n")
    return tmp_path / "list.csv"


@pytest.fixture
def segment(cli, model, out):
    return lambda *arguments, status=0: cli(
        "segment", "--out", out, "--model", model.bundle.folder, *arguments, status=status
    )


@pytest.fixture
def table(cli, out, tmp_path):
    def rows(status=0):
        cli("export", out, "--out", tmp_path / "table.csv", status=status)
        with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return rows


def column(rows, name):
    return [row[name] for row in rows]


def test_a_slide_that_no_shard_began_is_pending_and_keeps_the_users_columns(listed, segment, table):
    segment(listed, "--shard", "1/2")
    rows = table()
    assert column(rows, "status") == ["complete", "pending"]
    assert rows[1]["tumor_area_mm2"] == ""
    assert (column(rows, "patient"), column(rows, "status (list)")) == (["'=P1", "P2"], ["-1", "0"])
    assert ",".join(rows[0]).startswith(
        "slide,status,tissue_area_mm2,tumor_area_mm2,tumor_percent,regions,unreadable_area_mm2,"
        "edits,model,threshold,min_area_mm2,result,slide_path,message,unfamiliar_percent"
    )


def test_a_failure_shows_over_the_old_row_until_it_is_mended(listed, segment, table, out):
    segment(listed)
    listed.write_text("slide,mpp\na.tif,0.5\nb.tif,\nmistyped.tif,\n")
    assert "line 4 of" in segment(listed, status=3).stderr
    rows = table(status=3)
    assert column(rows, "status") == ["failed", "complete", "failed"]
    assert (rows[0]["tumor_area_mm2"], rows[0]["result"]) == ("", "a.ome.zarr")
    assert "resolution" in rows[0]["message"]

    for record in (records := out / "evseg-cohort/slides").glob("[am]*.json"):
        record.write_text("")
    (records / "other-12345678.json").touch()
    rows = table(status=3)
    assert column(rows, "slide") == ["a.tif", "b.tif", "mistyped.tif", "other"]
    assert column(rows, "status") == ["failed", "complete", "failed", "failed"]

    (records / "other-12345678.json").unlink()
    listed.write_text("slide\na.tif\nb.tif\n")
    segment(listed)
    assert column(table(), "status") == ["complete"] * 2


def test_the_latest_result_is_the_slides_one_row(tmp_path, listed, segment, table, out, model):
    segment(listed)
    write(tmp_path / "a.tif", tumor_width=120)
    segment(listed)
    evseg.segment(tmp_path / "b.tif", out / "again.zarr", model=model, threshold=0.6)
    a, b = table()
    assert (float(a["tumor_percent"]) > 90, a["earlier_results"]) == (True, "a.ome.zarr")
    assert (b["result"], b["threshold"], b["earlier_results"]) == (
        "again.zarr",
        "0.6",
        "b.ome.zarr",
    )


def test_slides_that_were_moved_have_one_row_each(tmp_path, listed, segment, table):
    segment(listed)
    (tmp_path / "moved").mkdir()
    for name in ("a.tif", "b.tif"):
        (tmp_path / name).rename(tmp_path / "moved" / name)
    segment(tmp_path / "moved")
    assert column(table(), "slide_path") == [
        str(tmp_path / "moved" / n) for n in ("a.tif", "b.tif")
    ]


def test_overwriting_goes_on_after_ctrl_c(listed, segment, table, monkeypatch):
    ran, submit, stop_at = [], blocks.Threads.submit, ["b.tif"]

    def counted(runner, work):
        if (name := runner._image.slide.path.name) in stop_at:
            raise KeyboardInterrupt
        ran.append(name)
        return submit(runner, work)

    monkeypatch.setattr(blocks.Threads, "submit", counted)
    segment(listed, "--overwrite", status=130)
    assert column(table(), "status") == ["complete", "unfinished"]
    stop_at.clear()
    for _ in range(2):  # The second time, the run has ended, so both are replaced again.
        segment(listed, "--overwrite")
    assert ran == ["a.tif", "b.tif", "a.tif", "b.tif"]


def test_any_error_and_any_name_cost_only_their_own_slide(tmp_path, segment, table, monkeypatch):
    folder = write(tmp_path / "slides" / f"{'🔬' * 62}.tif").parent
    (folder / f"{'🧫' * 62}.tif").write_bytes(b"junk")
    write(folder / "a.tif", seed=1)
    run_engine = running.run_engine

    def faulty(slide, *arguments, **options):
        return 1 / 0 if slide.path.name == "a.tif" else run_engine(slide, *arguments, **options)

    monkeypatch.setattr(running, "run_engine", faulty)
    segment(folder, status=3)
    rows = table(status=3)
    assert column(rows, "status") == ["failed", "complete", "failed"]
    assert "ZeroDivisionError" in rows[0]["message"]


def test_each_scene_is_a_slide(tmp_path, segment, table, model):
    path = tmp_path / "two.ome.tif"
    with tifffile.TiffWriter(path, ome=True) as file:
        for width in (40, 120):
            kinds = synthetic.layout(120, 120, [(0, 0, 120, 120)], [(0, 0, 120, width)])
            metadata = {"Name": f"Cut {width}", "PhysicalSizeX": 1, "PhysicalSizeY": 1}
            file.write(synthetic.paint(kinds), photometric="rgb", tile=(64, 64), metadata=metadata)
    (tmp_path / "list.csv").write_text("slide,series\ntwo.ome.tif,7\ntwo.ome.tif,1\ntwo.ome.tif,2")
    for shard, status in (("1/3", 1), ("2/3", 0)):
        segment(tmp_path / "list.csv", "--shard", shard, status=status)
    assert column(table(status=3), "status") == ["complete", "pending", "failed"]
    (tmp_path / "list.csv").write_text("slide\ntwo.ome.tif")
    segment(tmp_path / "list.csv")
    segment(path, "--series", "9", status=1)
    first, second = table()
    assert (first["scene"], second["slide"]) == ("1", "two.ome.tif (scene 2)")
    assert float(first["tumor_percent"]) < 50 < float(second["tumor_percent"])

    assert "--series" in segment(path, "--out", tmp_path / "one.zarr", status=1).stderr
    segment(path, "--out", tmp_path / "one.zarr", "--series", "Cut 120")
    gone_on = evseg.segment(path, tmp_path / "one.zarr", model=model)
    assert gone_on.tumor_area_mm2 == pytest.approx(float(second["tumor_area_mm2"]), abs=1e-6)


def test_a_damaged_result_gives_no_number(copy, out, table):
    shutil.copytree(copy.path, out / "a.zarr")
    for lost in ("evseg/windows/0", "0/0"):
        shutil.rmtree(out / "a.zarr" / lost)
    (row,) = table(status=1)
    assert row["status"] == "damaged"
    assert (row["tumor_area_mm2"], "damaged" in row["message"]) == ("", True)


def test_a_folder_with_dicom_among_other_slides_gives_all_and_names_the_rest(tmp_path):
    folder, told = tmp_path / "slides", []
    scanners.write_dicom(folder, np.full((300, 300, 3), 200, np.uint8))
    for name in ("a.tif", "b.tiff", "more/c.tif", "a.geojson", "more/notes.txt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    *others, series = (one.place for one in list_slides([str(folder)], told.append))
    assert [place.name for place in others] == ["a.tif", "b.tiff", "c.tif"]
    with evseg.open_slide(series) as slide:
        assert slide.shapes[0] == (300, 300)
    assert told == [f"{folder}: passed over what is no slide: a.geojson, more/notes.txt."]


def test_rows_that_name_no_slide_are_named_and_two_resolutions_are_a_fault(tmp_path):
    text = "slide,mpp,id\ntotal.svs,1,\n,1,P2\na.svs,1,\na.svs,2,\nTotal: 3 slides,4,\n"
    (tmp_path / "list.csv").write_text(text)
    told = []
    sound, doubled = list_slides([str(tmp_path / "list.csv")], told.append)
    assert (sound.place.name, sound.fault) == ("total.svs", "")
    assert all(f"line {number}" in doubled.fault for number in (4, 5))
    assert ["line 3" in told[0], "line 6" in told[1], len(told)] == [True, True, 2]


def test_a_list_from_a_mac_finds_accented_names(tmp_path):
    (tmp_path / "J\u00fcrg.svs").touch()
    (tmp_path / "list.csv").write_text("slide\nJu\u0308rg.svs\n", "utf-8")
    (one,) = list_slides([str(tmp_path / "list.csv")])
    assert one.place.exists()
