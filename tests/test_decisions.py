"""Marks, the tumor bed, the threshold and lessons follow their slide from result to result."""

import json
import shutil
import threading
from pathlib import Path

import pytest
import shapely
import synthetic
from known_masks import change_bed
from studies import another_model

import napari_evseg as evseg
from napari_evseg.engine.run import run_engine
from napari_evseg.measurements.bed import bed_version, read_choices
from napari_evseg.result import writing
from napari_evseg.result.legacy import BED_FILES
from napari_evseg.result.records.corrections import Change

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.zip"))
BED, DAB = shapely.box(20, 20, 150, 150), shapely.box(0, 0, 64, 64)
KINDS = synthetic.layout(192, 192, [(0, 0, 192, 192)], [(0, 0, 192, 96)])


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return synthetic.write_slide(tmp_path_factory.mktemp("small") / "a.tif", synthetic.paint(KINDS))


@pytest.fixture(scope="module")
def second_model(tmp_path_factory, model):
    folder = another_model(model, tmp_path_factory.mktemp("second") / "second")
    return evseg.load_model(folder, device="cpu")


@pytest.fixture
def decided(tmp_path, slide, model):
    result = evseg.segment(slide, tmp_path / "a.zarr", model=model, threshold=0.6)
    result.editor.mark_area(DAB, "background", "brush")
    change_bed(result.path, outline=BED, source="edited", band_um=200)
    return evseg.open_result(result.path)


def decisions(path):
    bed = read_choices(result := evseg.open_result(path))
    return len(result.read_log().active), bed.outline.bounds, bed.band_um, result.threshold


def notes_of(slide, out, model, **options):
    with evseg.open_slide(slide) as opened:
        return " ".join(event.note for event in run_engine(opened, out, model, **options)).strip()


def as_an_earlier_release_left_it(result):
    """Its log had no settings and named no slide, and its bed lay in two files."""
    bed = json.dumps(read_choices(result).as_stored(), indent=1)
    lines = [json.loads(line) for line in result._store.log.path.read_text().splitlines()]
    edits = [line | {"format_version": 2} for line in lines if line.pop("slide") and "tool" in line]
    result._store.log.path.write_text("".join(json.dumps(edit) + "\n" for edit in edits))
    (result.path / "evseg/settings-count").unlink()
    for name in BED_FILES:
        (result.path / name).write_text(bed)


def test_a_drawn_front_and_outlines_go_along_to_a_new_model(tmp_path, decided, slide, second_model):
    change_bed(decided.path, front=[line := shapely.LineString([(20, 20), (90, 90)])])
    decided.editor.set_outlines((Change.of("tumor", BED),))
    new = evseg.segment(slide, tmp_path / "b.zarr", model=second_model, corrections=decided.path)
    assert read_choices(new).front.equals(line)
    assert [change.area for change in new.read_log().outlines] == [BED]


@pytest.mark.parametrize("is_earlier", [False, True])
def test_all_is_carried_and_only_another_model_resets_the_threshold(
    tmp_path, decided, slide, model, second_model, is_earlier
):
    version = bed_version(decided)
    if is_earlier:
        as_an_earlier_release_left_it(decided)
    assert notes_of(slide, tmp_path / "b.zarr", model, corrections=decided.path) == ""
    assert notes_of(slide, decided.path, model, overwrite=True) == ""
    for path in (decided.path, tmp_path / "b.zarr"):
        assert (decisions(path), bed_version(evseg.open_result(path))) == (
            (1, BED.bounds, 200, 0.6),
            version,
        )
    for path, options in (
        (tmp_path / "c.zarr", {"corrections": decided.path}),
        (decided.path, {"overwrite": True}),
    ):
        assert "threshold 0.5, and not the 0.6" in notes_of(slide, path, second_model, **options)
        assert decisions(path) == (1, BED.bounds, 200, 0.5)


@pytest.mark.parametrize("name", ["a.zarr", "new.zarr"])
def test_a_stop_just_after_a_result_is_made_loses_nothing(decided, slide, model, monkeypatch, name):
    def create_and_stop(*arguments, create=writing.create_result, **options):
        create(*arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(writing, "create_result", create_and_stop)
    out = decided.path.with_name(name)
    options = {"overwrite": True} if out.exists() else {"corrections": decided}
    with pytest.raises(KeyboardInterrupt):
        evseg.segment(slide, out, model=model, **options)
    assert not evseg.open_result(out).finished
    assert decisions(out) == (1, BED.bounds, 200, 0.6)


def test_marks_that_are_saved_while_a_result_is_replaced_all_stay(
    decided, slide, model, monkeypatch
):
    def mark():
        for left in range(8):
            decided.editor.mark_area(shapely.box(left, 100, left + 9, 120), "tumor", "brush")

    def create_while_marking(*arguments, create=writing.create_result, **options):
        marking.start()
        marking.join(0.3)  # The old log has been read, so this would be time enough to lose them.
        create(*arguments, **options)

    marking = threading.Thread(target=mark)
    monkeypatch.setattr(writing, "create_result", create_while_marking)
    evseg.segment(slide, decided.path, model=model, overwrite=True)
    marking.join()
    assert decisions(decided.path)[0] == 9
    assert [path.name for path in decided.path.parent.iterdir()] == ["a.zarr"]


@pytest.mark.parametrize("is_earlier", [False, True])
def test_going_back_to_a_model_finds_the_newest_bed_and_its_own_lesson_and_threshold(
    tmp_path, decided, slide, model, second_model, is_earlier
):
    if is_earlier:
        as_an_earlier_release_left_it(decided)
    lesson = evseg.teach(decided)[0].lesson
    second = evseg.segment(slide, tmp_path / "b.zarr", model=second_model, corrections=decided)
    change_bed(second.path, outline=DAB, source="edited")
    second.set_threshold(0.3)
    evseg.teach(second)
    evseg.segment(slide, second.path, model=second_model, corrections=decided)
    evseg.segment(slide, decided.path, model=model, corrections=second)
    assert decisions(second.path) == (1, DAB.bounds, 200, 0.3)
    assert (decisions(decided.path), decided.lesson) == ((1, DAB.bounds, 200, 0.6), lesson)


def test_undo_takes_back_a_mark_and_no_setting(decided):
    assert (decided.editor.undo(), decided.editor.undo()) == (True, False)
    assert decisions(decided.path) == (0, BED.bounds, 200, 0.6)


@pytest.mark.parametrize("is_earlier", [False, True])
def test_a_kept_log_holds_all_and_fits_only_its_slide(tmp_path, decided, slide, model, is_earlier):
    if is_earlier:
        as_an_earlier_release_left_it(decided)
    twin = synthetic.write_slide(tmp_path / "b.tif", synthetic.paint(KINDS, seed=1))
    assert "They are kept in" in notes_of(twin, decided.path, model, overwrite=True)
    kept = tmp_path / "a.corrections-1.jsonl"
    with pytest.raises(evseg.EvsegError, match="corrections of another slide"):
        evseg.segment(twin, decided.path, model=model, corrections=kept)
    assert decided.read_log().lines == ()
    again = evseg.segment(slide, tmp_path / "c.zarr", model=model, corrections=kept)
    assert decisions(again.path) == (1, BED.bounds, 200, 0.6)


def test_a_log_that_names_no_slide_is_checked_as_far_as_it_can_be(tmp_path, decided, slide, model):
    as_an_earlier_release_left_it(decided)
    kept = shutil.copy(decided._store.log.path, tmp_path / "kept.jsonl")
    assert "does not say which slide" in notes_of(
        slide, tmp_path / "b.zarr", model, corrections=kept
    )
    smaller = synthetic.write_slide(tmp_path / "b.tif", synthetic.paint(KINDS[:40]))
    with pytest.raises(evseg.EvsegError, match="corrections of another slide"):
        evseg.segment(smaller, tmp_path / "c.zarr", model=model, corrections=kept)


def test_a_log_that_has_lost_its_bed_says_so(decided, cli):
    log = decided._store.log.path
    log.write_bytes(log.read_bytes()[:-20])
    with pytest.raises(evseg.EvsegError, match=r"lost a choice.*--drop-lost-edits"):
        evseg.measure(decided.path)
    cli("check", decided.path, "--drop-lost-edits")
    assert (evseg.measure(decided.path)["bed_source"], decided.threshold) == ("automatic", 0.6)


def test_a_lost_or_cut_file_never_changes_an_earlier_releases_bed(decided):
    as_an_earlier_release_left_it(decided)
    before = decisions(decided.path), bed_version(decided)
    for file in (decided.path / name for name in BED_FILES):
        whole = file.read_bytes()
        for harm in (lambda one: one.write_bytes(one.read_bytes()[:40]), Path.unlink):
            harm(file)
            assert (decisions(decided.path), bed_version(decided)) == before
        file.write_bytes(whole)


def test_teaching_many_says_what_it_replaces_spares_passed_slides_and_is_undone(
    tmp_path, model, cli
):
    def lessons():
        return [row.lesson.partition(" (")[0] for row in cohort.rows()]

    for seed, name in enumerate("abc"):
        synthetic.write_slide(tmp_path / f"{name}.tif", synthetic.paint(KINDS, seed))
    cohort = evseg.Cohort(tmp_path / "results", slides=tmp_path / "*.tif")
    a, b, _ = (event.result for event in cohort.run(model=model) if hasattr(event, "result"))
    for result, name in ((a, "first"), (b, "second")):
        evseg.open_result(result).editor.mark_area(DAB, "background", "brush")
        evseg.teach(result, save=tmp_path / f"{name}.json")
    cohort.review("b.tif", "pass")

    told = cli("teach", cohort.folder, "--lesson", tmp_path / "second.json").stderr.splitlines()[0]
    assert "2 slides. It replaces the lesson of 1: a. It spares 1 slide that passed" in told
    assert (lessons(), cohort.rows()[1].review) == (["second"] * 3, "pass")
    evseg.open_result(a).editor.mark_area(BED, "ignore", "brush")
    cli("teach", cohort.folder, "--undo")
    assert [name.removesuffix(" + own marks") for name in lessons()] == ["first", "second", ""]
    assert cohort.rows()[0].edits == 2
    assert cli("teach", cohort.folder, "--undo").stdout.count("nothing to take back") == 3


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
def test_a_stored_result_is_overwritten_with_all_its_decisions(tmp_path, monkeypatch, archive):
    def all_decided():
        log = evseg.open_result(path).read_log()
        return (
            log.done,
            log.undone,
            read_choices(evseg.open_result(path)).model_dump(),
            evseg.open_result(path).threshold,
        )

    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "case.ome.zarr"
    before, model = all_decided(), evseg.load_model("model", device="cpu", precision="fp32")
    evseg.segment("case.tif", path, model=model, overwrite=True, region=DAB)
    assert all_decided() == before
    assert before[0]
    assert not (path / BED_FILES[0]).exists()
