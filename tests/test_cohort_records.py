"""The one record of each slide, the migration of older cohorts, and the table of columns."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import shapely
import synthetic
from known_masks import known_result
from studies import read_table

import napari_evseg as evseg
from napari_evseg.cohort.folder import CohortFolder
from napari_evseg.cohort.gallery import Card, fields_of
from napari_evseg.cohort.records import StoredSlide, digest
from napari_evseg.measurements.record import COLUMNS, Column

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STORED = Path(__file__).with_name("stored")


@pytest.fixture
def old(tmp_path):
    """A cohort of format 2: a slide that passed, one that is pending and one that failed."""
    for archive in ("format-2.zip", "additions/format-2.zip"):
        shutil.unpack_archive(STORED / archive, tmp_path)
    return evseg.Cohort(tmp_path / "cohort")


def state_files(folder):
    files = [*folder.glob("*.failed.*"), *(folder / "evseg-cohort").rglob("*")]
    return {path: path.read_bytes() for path in files if path.is_file()}


def test_an_old_cohort_is_read_as_it_is_and_migrated_whole_at_its_first_change(old):
    files, before = state_files(old.folder), old.table()
    assert [row["status"] for row in before] == ["complete", "pending", "failed"]
    assert (before[0]["review"], state_files(old.folder)) == ("pass", files)

    old.review("later.tif", note="Scan it again")
    after = old.table()
    assert (after[0], after[2]) == (before[0], before[2])
    assert after[1]["review_note"] == "Scan it again"
    names = sorted(path.name.partition("-")[0] for path in state_files(old.folder))
    assert names == ["case", "later", "list", "lost"]

    for path, content in files.items():  # As if the migration had been killed before it ended.
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    assert old.table() == after


def test_an_old_cohorts_damaged_files_are_told_and_never_deleted(old):
    (note,), (review,) = old.folder.glob("*.failed.json"), old.folder.glob("*/reviews/*.json")
    for path in (note, review, old.folder / "other-12345678.failed.json"):
        path.write_text("{")
    for _ in ("before", "after the migration"):
        case, _, lost, other = old.rows()
        assert (case.review, lost.status, other.status) == ("damaged", "failed", "failed")
        assert (other.slide, "note of the cause is damaged" in lost.message) == ("other", True)
        old.review("later.tif", "fail")
    assert [path.with_suffix(".damaged").read_text() for path in (note, review)] == ["{", "{"]


def test_an_old_cohort_keeps_its_scenes_and_the_result_that_it_went_back_to(tmp_path):
    slide, folder = {"path": str(tmp_path / "two.tif"), "scene": 1}, tmp_path / "results"
    for name in ("old", "new"):
        known_result(folder / f"{name}.zarr", (64, 64), shapely.box(0, 0, 9, 9), slide=slide)
    cohort = evseg.Cohort(folder, slides=[slide["path"], tmp_path / "other.tif"])
    run = {"format_version": 1, "results": {"1": "old.zarr", "2": None}, "at": "2026-06-01"}
    name = f"slide-{digest((slide['path'], None))}.json"
    (folder / "evseg-cohort" / name).write_text(json.dumps(run))
    for _ in ("before", "after the migration"):
        _, first, second = cohort.rows()
        assert (first.result.name, first.earlier_results[0].name) == ("old.zarr", "new.zarr")
        assert (second.slide, second.status) == ("two.tif (scene 2)", "pending")
        cohort.review("other.tif", "fail")


def test_runs_and_reviewers_change_one_record_at_once_and_lose_nothing(tmp_path):
    def note(number):
        row = StoredSlide(slide="a.tif", series=str(number))
        CohortFolder(tmp_path).note_result(row, "", Path("a.zarr"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(note, range(16)))
    (record,) = CohortFolder(tmp_path).records().values()
    assert sorted(map(int, record.listed_as)) == list(range(16))


def test_one_slide_leaves_only_its_result_once_its_failure_is_mended(tmp_path, cli, model):
    pixels, out = synthetic.paint(synthetic.layout(64, 64, [(0, 0, 64, 64)])), tmp_path / "out"
    slide = synthetic.write_slide(tmp_path / "a.tif", pixels, None)
    command = "segment", slide, "--out", out, "--model", model.bundle.folder
    cli(*command, status=1)
    (row,) = evseg.Cohort(out).rows()
    assert (row.status, row.needs_resolution) == ("failed", True)
    cli(*command, "--mpp", 1, "--overwrite")
    assert [path.name for path in out.glob("[!.]*")] == ["a.ome.zarr"]


def test_a_new_number_is_one_function_and_one_line(tmp_path, cli, request):
    result = known_result(tmp_path / "all/a.zarr", (1000, 1000), shapely.box(0, 0, 500, 500))
    cohort = evseg.Cohort(tmp_path / "all")
    assert "bed_perimeter_mm" not in cohort.table()[0]  # These numbers are now cached.

    def bed_perimeter_mm(measured):
        bed = measured.bed
        return round(bed.outline.length * bed.slide.mpp / 1000, 3) if bed.parts else None

    COLUMNS.append(Column("bed_perimeter_mm", bed_perimeter_mm, "Bed perimeter mm", ".1f"))
    request.addfinalizer(COLUMNS.pop)

    assert json.loads(cli("measure", result.path, "--json").stdout)["bed_perimeter_mm"] == 2
    assert cohort.table()[0]["bed_perimeter_mm"] == 2
    card = Card(cohort.rows()[0])
    assert {field.title: field.text(card) for field in fields_of([card])}[
        "Bed perimeter mm"
    ] == "2.0"
    cli("export", cohort.folder, "--format", "none")
    assert read_table(cohort.folder / "exports/cohort.csv")["case"]["bed_perimeter_mm"] == "2.0"
    assert "Bed perimeter mm" in (cohort.folder / "exports/index.html").read_text("utf-8")
    cohort.review("case.svs", "fail")
    assert cohort.table()[0]["bed_perimeter_mm"] is None


def test_a_foreign_segmenters_classes_are_measured_and_its_unfamiliar_is_empty(
    tmp_path, foreign_result, kinds, cli
):
    path = shutil.copytree(foreign_result.path, tmp_path / "all/case.ome.zarr")
    found = evseg.measure(path)
    stroma, tumor = found["class_areas_mm2"]["Stroma"], found["tumor_area_mm2"]
    assert [stroma, tumor] == pytest.approx([(kinds == n).sum() / 1e6 for n in (1, 2)], rel=0.1)
    assert tumor + sum(found["class_areas_mm2"].values()) == pytest.approx(
        found["tissue_area_mm2"], abs=1e-5
    )
    assert (found["unfamiliar_percent"], found["lesson"], found["bed_parts"]) == (None, None, 2)
    spots = evseg.measure_spots(path, [(320, 280), (540, 460)], diameter=40)
    assert spots[["tumor_percent", "class_stroma_percent"]].to_numpy().tolist() == [
        [100, 0],
        [0, 100],
    ]

    cohort = evseg.Cohort(path.parent)
    (row,) = cohort.rows()
    assert (row.status, row.model, row.regions, row.unfamiliar_percent) == (
        "complete",
        "own",
        2,
        None,
    )
    assert (Card(row).can_be_taught, row.thumbnail().shape[1]) == (False, 256)
    cli("export", cohort.folder)
    cells = read_table(cohort.folder / "exports/cohort.csv")["case"]
    assert (cells["unfamiliar_percent"], float(cells["class_stroma_area_mm2"])) == ("", stroma)
    assert "Stroma mm" in (cohort.folder / "exports/index.html").read_text("utf-8")
