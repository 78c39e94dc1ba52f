"""The table's measurements and verdicts, suspect slides, methods, and old against new."""

import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import shapely
import synthetic
from known_masks import change_bed, draw_probability
from studies import (
    NASTY,
    another_model,
    read_table,
    rows_by_name,
    segmented_study,
    unwarned,
    write_study,
)

import napari_evseg as evseg
from napari_evseg.cohort import gallery
from napari_evseg.cohort.gallery import Card
from napari_evseg.cohort.numbers import kept_numbers
from napari_evseg.cohort.running import segment_some
from napari_evseg.cohort.settings import RunSettings
from napari_evseg.cohort.suspects import with_suspicions
from napari_evseg.result import cache
from napari_evseg.result.records.status import Status
from src_models.evseg import bundle
from src_models.interface import request_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def model(model, tmp_path_factory):
    return unwarned(model, tmp_path_factory)


@pytest.fixture
def cohort(tmp_path, model):
    return segmented_study(tmp_path, model)


def mark(row, label, *box, **more):
    result = evseg.open_result(row.result)
    result.editor.mark_area(shapely.box(*box), label, "polygon", **more)
    return result


def test_numbers_and_verdicts_follow_an_edit_a_bed_and_a_lesson(cohort, tmp_path):
    def table():
        return read_table(evseg.export(cohort, tmp_path / "table.csv"))

    rows = rows_by_name(cohort)
    for name in ("anna", "bert", "cleo"):
        cohort.review(rows[name], "pass")
    cohort.review("bert.tif", note=NASTY)
    before = table()
    assert [row["review"] for row in before.values()] == ["pass", "pass", "pass", ""]
    assert (before["bert"]["review_note"], before["bert"]["arm"]) == (f"'{NASTY}",) * 2
    assert (before["anna"]["slide_mpp"], before["anna"]["model_mpp"]) == ("1.0", "2.0")
    assert float(before["bert"]["bed_area_mm2"]) == pytest.approx(0.2 * 0.32, rel=0.1)
    assert before["torn"]["bed_area_mm2"] == before["torn"]["tumor_in_bed_percent"] == ""
    assert "3 passed and 0 failed" in cohort.methods()

    taught = mark(rows["anna"], "background", 250, 50, 350, 250, tissue="Stroma")
    mark(rows["anna"], "tumor", 20, 50, 80, 250)
    evseg.teach(taught)
    change_bed(rows["bert"].result, outline=shapely.box(0, 0, 400, 160), source="edited")
    mark(rows["cleo"], "background", 0, 0, 400, 160)
    after = table()
    assert {after[name]["review"] for name in ("anna", "bert", "cleo")} == {"pass (changed since)"}
    assert after["anna"]["lesson"] == str(taught.lesson)
    stroma = taught.classes.areas_mm2["Stroma"]
    assert float(after["anna"]["class_stroma_area_mm2"]) == pytest.approx(stroma, abs=1e-6)
    assert (stroma > 0.04, after["bert"]["class_stroma_area_mm2"]) == (True, "")
    assert float(after["bert"]["tumor_in_bed_percent"]) == pytest.approx(50, abs=4)
    assert float(after["cleo"]["tumor_percent"]) == pytest.approx(35, abs=3)
    methods = cohort.methods()
    for fact in (
        *("in 3 H&E images", "the model tiny", "at 1 µm per pixel", "resampled to 2 µm"),
        *("probability of 0.5", f"{taught.lesson} (1 slide)", "3 manual edits on 2 of the slides"),
        *("edited by hand (1 slide)", "Of 4 slides, 1 could not be", "3 masks changed after"),
    ):
        assert fact in methods


def test_a_slide_that_failed_review_has_no_numbers_unless_asked(cohort, tmp_path, cli):
    before = rows_by_name(cohort)["anna"]
    cohort.review(before, "fail")
    for _ in ("as reviewed", "changed since"):
        anna, bert = cohort.table()[:2]
        numbers = [key for key in bert if key.endswith(("_mm2", "_mm", "percent", "ratio"))]
        assert {key for key in numbers if anna[key] is not None} == {"min_area_mm2", "speck_mm2"}
        assert bert["tumor_percent"]
        mark(before, "background", 380, 300, 400, 320)
    assert cohort.table(with_failed=True)[0]["tumor_percent"] == before.tumor_percent
    assert "leave out the 1 slide that failed review" in cohort.methods()
    for flags, cell in (((), ""), (("--with-failed",), str(before.tumor_percent))):
        cli("export", cohort.folder, "--out", tmp_path / "table.csv", *flags, status=3)
        assert read_table(tmp_path / "table.csv")["anna"]["tumor_percent"] == cell


def test_a_cohort_that_is_run_again_keeps_the_settings_of_its_results(tmp_path, model):
    write_study(tmp_path)
    pixels = synthetic.paint(synthetic.layout(320, 400, tumor=[(0, 0, 200, 200)]))
    slides = [tmp_path / "anna.tif", synthetic.write_slide(tmp_path / "bare.tif", pixels, None)]
    cohort = evseg.Cohort(tmp_path / "results", slides=slides)
    list(cohort.run(model=model, mpp=0.8, detect_tissue=False))
    before = cohort.table()
    assert [(row["status"], row["slide_mpp"]) for row in before] == [("complete", 0.8)] * 2
    notes = [one.progress.note for one in cohort.run(model=model) if hasattr(one, "progress")]
    assert cohort.table() == before
    assert sum("keeps its resolution of 0.8" in note for note in notes) == 1
    again = evseg.segment(slides[1], cohort.rows()[1].result, model=model, overwrite=True)
    assert again.provenance.slide.mpp == 0.8


def test_kept_numbers_do_not_outlive_a_change_to_the_program(cohort, tmp_path, monkeypatch):
    result = rows_by_name(cohort)["anna"].result
    for name, is_kept in (("same", True), ("mended", False)):
        for package in ("napari_evseg", "src_models"):
            skipped = shutil.ignore_patterns("starter*", "__pycache__")
            shutil.copytree(cache.PROGRAM / package, tmp_path / name / package, ignore=skipped)
        if not is_kept:
            (tmp_path / name / "napari_evseg/measurements/areas.py").write_text("")
        monkeypatch.setattr(cache, "PROGRAM", tmp_path / name)
        assert bool(kept_numbers(result)) == is_kept


def test_a_review_follows_a_moved_slide_and_a_damaged_one_is_told(cohort, tmp_path, model):
    cohort.review("anna.tif", "fail", note="folded")
    cohort.review("torn.svs", "fail")
    for arguments, cause in (
        (("torn.svs", "pass"), "no mask to pass"),
        (("anna.tif", "good"), "no verdict"),
        (("dora.tif", "pass"), "names 0 slides"),
    ):
        with pytest.raises(evseg.EvsegError, match=cause):
            cohort.review(*arguments)
    (tmp_path / "moved").mkdir()
    (tmp_path / "anna.tif").rename(tmp_path / "moved/ann.tif")
    (tmp_path / "anna.tif").with_name("slides.csv").write_text("slide\nmoved/ann.tif\ntorn.svs\n")
    list(evseg.Cohort(cohort.folder, slides=tmp_path / "slides.csv").run(model=model))
    shutil.rmtree(cohort.folder / "anna.ome.zarr")
    rows = rows_by_name(cohort)
    assert (rows["ann"].review, rows["ann"].review_note) == ("fail", "folded")
    assert (rows["torn"].review, rows["bert"].review) == ("fail", "")

    cohort.review("bert.tif", "pass")
    (record,) = cohort.folder.glob("evseg-cohort/slides/bert-*.json")
    record.write_text("{")
    damaged = rows_by_name(cohort)["bert"]
    assert (damaged.review, "review the slide again" in damaged.message) == ("damaged", True)
    assert (damaged.status, damaged.tumor_percent) == ("failed", None)
    list(evseg.Cohort(cohort.folder, slides=tmp_path / "bert.tif").run(model=model))
    mended = rows_by_name(cohort)["bert"]
    assert (mended.status, mended.review) == ("complete", "damaged")
    assert record.with_suffix(".damaged").read_text() == "{"
    cohort.review(mended, "pass")
    assert rows_by_name(cohort)["bert"].review == "pass"


def test_doubt_is_the_unmarked_tissue_near_the_threshold(tmp_path, cohort):
    row = rows_by_name(cohort)["anna"]
    height, width = evseg.open_result(row.result).shapes[0]
    ramp = np.linspace(0, 255, width).round().astype(np.uint8)
    draw_probability(row.result, np.tile(ramp, (height, 1)))
    row = rows_by_name(cohort)["anna"]
    assert (row.doubtful_percent, "doubtful" in row.suspect) == (pytest.approx(30, abs=1), True)
    mark(row, "tumor", 0, 0, 400, 240)
    row = rows_by_name(cohort)["anna"]
    assert (row.doubtful_percent, row.suspect) == (pytest.approx(7.5, abs=1), {})


def test_another_slides_lesson_does_not_hide_doubt(tmp_path, cohort, cli):
    anna, bert = (rows_by_name(cohort)[name] for name in ("anna", "bert"))
    mark(bert, "tumor", 0, 0, 100, 100)
    cli("teach", bert.result, "--save", lesson := tmp_path / "a.lesson.json")
    cli("teach", anna.result, "--lesson", lesson)
    taught = rows_by_name(cohort)
    assert ("1 mark" in taught["anna"].lesson, taught["bert"].doubtful_percent) == (True, None)
    assert taught["anna"].doubtful_percent == pytest.approx(anna.doubtful_percent)


def test_suspect_slides_come_first_each_with_its_reason():
    rng = np.random.default_rng(0)

    def row(name, status="complete", **changes):
        usual = {"tissue_area_mm2": rng.uniform(80, 200), "tumor_percent": rng.uniform(20, 40)}
        usual |= {"mpp": rng.uniform(0.46, 0.5), "threshold": 0.5, "model": "starter"}
        return evseg.CohortRow(name, Status(status), "", **usual | changes)

    suspects = [
        evseg.CohortRow("z", Status.FAILED, "It is torn."),
        row("y", "partly unreadable", unreadable_area_mm2=2),
        row("x", unfamiliar_percent=60, doubtful_percent=30),
        row("w", unfamiliar_percent=25),
        row("v", doubtful_percent=30),
        *(row("odd 1", tumor_percent=95), row("odd 2", tumor_percent=0)),
        *(row("odd 3", tissue_area_mm2=2), row("odd 4", mpp=0.25), row("odd 10", threshold=0.7)),
    ]
    sound = [row(f"case {number}", unfamiliar_percent=24) for number in range(20)]
    expected = [*suspects, *sound, evseg.CohortRow("a", Status.PENDING, "")]
    shuffled = [expected[at] for at in rng.permutation(len(expected))]
    cards = gallery.ordered([Card(one) for one in with_suspicions(shuffled)])
    assert [card.row.slide for card in cards] == [one.slide for one in expected]
    assert [bool(card.remarks) for card in cards] == [one in suspects for one in expected]
    assert "95% tumor" in cards[5].remarks
    assert not any(one.suspect for one in with_suspicions([*sound[:3], suspects[5]]))

    cells = "10", "", "-2,5", "9", "P10", "p9"
    cards = [Card(replace(sound[0], columns={"Slide": cell})) for cell in cells]
    (own,) = (field for field in gallery.fields_of(cards) if field.is_own)
    assert list(map(own.text, gallery.ordered(cards, own))) == ["-2,5", "9", "10", "p9", "P10", ""]
    assert own.text(gallery.ordered(cards, own, descending=True)[-1]) == ""


def test_a_new_model_keeps_marks_and_old_results_and_is_compared(cohort, tmp_path, model, cli):
    def segment(*options):
        return cli("segment", tmp_path / "slides.csv", "--out", cohort.folder, *options, status=3)

    def files(row):
        return {path: path.read_bytes() for path in row.result.rglob("[0-9]*") if path.is_file()}

    newer = another_model(model, tmp_path / "newer", mpp=2.5)
    mark(rows_by_name(cohort)["bert"], "background", 0, 0, 400, 160)
    change_bed(rows_by_name(cohort)["bert"].result, gap_um=100)
    cohort.review("anna.tif", "pass")
    old = rows_by_name(cohort)
    stored = files(old["bert"])
    assert cohort.comparison() == []
    with closing(cohort.run(model=newer)) as events:
        next(event for event in events if event.progress.mask_changed)
    (stopped,) = cohort.comparison()
    assert (stopped["new_status"], stopped["change_points"]) == ("unfinished", None)

    told = segment("--model", newer)
    assert "Old against new, on 3 slides" in told.stdout
    assert told.stderr.count("are kept") == 1
    new = rows_by_name(cohort)
    assert (files(old["bert"]), new["bert"].earlier_results) == (stored, (old["bert"].result,))
    assert (new["bert"].model, new["bert"].edits) == ("newer", 1)
    assert (new["bert"].measurements["gap_um"], new["anna"].review) == (100, "pass (changed since)")
    compared = read_table(cohort.folder / "exports/comparison.csv")["bert"]
    assert (compared["old_model"], compared["patient"]) == ("tiny", "P9")
    assert float(compared["old_tumor_percent"]) == old["bert"].tumor_percent
    assert float(compared["dice_percent"]) > 90

    mark(new["cleo"], "background", 0, 0, 400, 160)
    cleo = cohort.comparison()[2]
    assert cleo["change_points"] == pytest.approx(-35, abs=3)
    assert cleo["dice_percent"] == pytest.approx(200 / 3, abs=3)
    assert cleo["lost_area_mm2"] == pytest.approx(0.28 * 0.16, rel=0.1)
    assert cleo["gained_area_mm2"] < 0.003

    segment()
    assert {row.model for row in cohort.rows()} == {"newer", ""}
    segment("--model", model.bundle.folder)
    back = rows_by_name(cohort)
    assert (back["cleo"].result, back["cleo"].edits) == (old["cleo"].result, 1)
    assert (back["anna"].review, len(list(cohort.folder.glob("*.zarr")))) == ("pass", 6)
    assert (
        "could not be compared"
        in cli(
            *(
                "segment",
                tmp_path / "anna.tif",
                "--out",
                cohort.folder,
                "--model",
                newer,
                "--mpp",
                2,
            ),
            status=1,
        ).stderr
    )


def test_a_folder_with_no_list_gives_a_slide_to_another_model(tmp_path, model, monkeypatch):
    monkeypatch.setitem(bundle.SHIPPED, "starter", another_model(model, tmp_path / "starter"))
    cohort = segmented_study(tmp_path, model)
    shutil.rmtree(cohort.folder / "evseg-cohort")
    anna = rows_by_name(cohort)["anna"]
    list(segment_some(cohort.folder, [anna.key], RunSettings(request_model("starter"))))
    assert [row.model for row in cohort.rows()] == ["starter", "tiny", "tiny"]
