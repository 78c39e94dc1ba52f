"""Teaching with no window: lessons, classes, and all that reads a taught mask."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import shapely
import synthetic
from yaozarrs import validate_zarr_store

import napari_evseg as evseg
from napari_evseg.engine.run import run_engine
from napari_evseg.result.records.corrections import Change
from napari_evseg.result.records.frames import Point
from napari_evseg.result.records.lesson import AS_TUMOR, MAX_EXAMPLES
from napari_evseg.teaching import steps
from napari_evseg.teaching.aids import View, find_similar, preview, where_next
from napari_evseg.teaching.status import recent_change_percent, settling_text
from src_models.windows import Box

IN_TUMOR, IN_STROMA, ON_GLASS = (320, 280), (520, 450), (900, 200)
FAR_TUMOR, FAR_STROMA = np.s_[435:490, 615:690], np.s_[365:405, 515:580]
DARK = ("Glands, <dark>", IN_TUMOR), ("Glands, <dark>", (250, 220)), ("stroma", IN_STROMA)


def marks_file(path, *marks):
    """Each mark is a class with a geometry, or with the centre of a square."""
    features = [
        {
            "type": "Feature",
            "properties": {"classification": {"name": name}} if name else {},
            "geometry": (square(shape) if isinstance(shape, tuple) else shape).__geo_interface__,
        }
        for name, shape in marks
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def square(centre, radius=40):
    return shapely.Point(centre).buffer(radius, cap_style="square")


def planes(result):
    """All that is stored of the labels, on every level."""
    levels = [*result.mask, *(result.classes.levels if result.classes else ())]
    return [np.asarray(level).tobytes() for level in levels]


def files_of(result):
    return {path: path.read_bytes() for path in result.path.rglob("*") if path.is_file()}


@pytest.fixture
def dark(tmp_path):
    return marks_file(tmp_path / "dark.geojson", *DARK)


@pytest.fixture
def taught(copy, dark):
    return evseg.teach(copy, marks=dark)[0]


@pytest.fixture
def other(tmp_path, result):
    return evseg.open_result(shutil.copytree(result.path, tmp_path / "cohort/other.ome.zarr"))


def test_marks_change_what_looks_like_them_and_nothing_of_the_model(result, taught):
    assert np.asarray(result.mask[0])[FAR_TUMOR].mean() > 0.95
    assert np.asarray(taught.mask[0])[FAR_TUMOR].mean() < 0.05
    np.testing.assert_array_equal(taught.probability[0], result.probability[0])
    assert (taught.lesson.marks, taught.lesson.slides, result.lesson) == (3, 1, None)
    added, removed = taught.derivation.taught_pixels
    change = taught.derivation.tumor_pixels - result.derivation.tumor_pixels
    assert added - removed == pytest.approx(change, rel=0.02)
    assert taught.version != result.version


def test_marks_that_disagree_each_hold_nearby_and_the_change_dies_down(copy):
    steps.set_learning(copy, True)
    changes = []
    for place in range(8):
        copy.editor.mark_area(square((230 + 15 * place, 200), 24), "background", "brush")
        copy.editor.mark_area(square((1240 + 15 * place, 880), 24), "tumor", "brush")
        changes.append(recent_change_percent(copy))
    copy.refresh()
    mask = np.asarray(copy.mask[0])
    assert mask[115:150, 110:190].mean() < 0.05
    assert mask[455:490, 615:690].mean() > 0.95
    assert changes[0] is None
    assert "teaching has settled" in settling_text(changes[-1])
    copy.editor.mark_area(square(IN_STROMA, 60), "tumor", "brush")
    assert "not settled" in settling_text(recent_change_percent(copy))


def test_classes_are_valid_labels_with_names_colours_and_areas(taught):
    classes = taught.classes
    assert [(one.code, one.name) for one in classes.legend] == [
        *((1, "Tumor"), (2, "Other"), (3, "Stroma"), (8, "Glands, <dark>"))
    ]
    codes = np.asarray(classes.levels[0])
    assert (codes[FAR_TUMOR] == 8).mean() > 0.9
    assert (codes[FAR_STROMA] == 3).mean() > 0.9
    assert not codes[20:200, 400:650].any()
    np.testing.assert_array_equal(codes == 1, taught.mask[0])
    for one in classes.legend:
        assert classes.areas_mm2[one.name] == pytest.approx((codes == one.code).sum() * 4e-6)
    assert sum(classes.areas_mm2.values()) == pytest.approx(taught.tissue_area_mm2, rel=0.03)
    validate_zarr_store(taught.path)
    label = json.loads((taught.path / "labels/classes/.zattrs").read_text())["image-label"]
    assert label["properties"][2] == {"label-value": 3, "name": "Stroma"}


def test_tissue_that_resembles_no_class_stays_other(copy):
    copy.editor.mark_area(square(IN_TUMOR), "background", "brush", "Necrosis")
    copy.editor.mark_area(square(IN_STROMA), "background", "brush")
    copy.refresh()
    assert copy.classes.areas_mm2["Necrosis"] == pytest.approx(0.0064)
    evseg.teach(copy)
    codes = np.asarray(copy.classes.levels[0])
    assert (codes[FAR_STROMA] == 2).mean() > 0.9
    assert (codes[FAR_TUMOR] == 5).mean() > 0.5
    assert set(np.unique(np.asarray(copy.corrections[0]))) == {0, 2}


def test_any_box_and_the_preview_agree_with_the_stored_labels(copy):
    copy.editor.mark_area(square(IN_STROMA), "tumor", "brush")
    copy.editor.mark_area(square(IN_TUMOR, 12), "background", "brush", "Fat")
    steps.set_learning(copy, True)
    computed, rng = copy.mask_at(), np.random.default_rng(0)
    corners = np.sort(rng.integers(0, 500, (12, 2, 2)), axis=1)
    boxes = [
        Box(top, left, bottom + 1, right + 1) for (top, left), (bottom, right) in corners.tolist()
    ]
    read = [(computed.read(box), computed.read_classes(box)) for box in boxes]
    ahead = preview(copy, View(0, boxes[0]))
    assert not computed.is_stored
    copy.refresh()
    mask, classes = np.asarray(copy.mask[0]), np.asarray(copy.classes.levels[0])
    assert mask[FAR_STROMA].mean() > 0.5
    for box, (tumor, codes) in zip(
        [*boxes, boxes[0]], [*read, (ahead.tumor, ahead.classes)], strict=True
    ):
        np.testing.assert_array_equal(tumor, mask[box.slices])
        np.testing.assert_array_equal(codes, classes[box.slices])
    assert sum(region.area_mm2 for region in copy.regions()) == pytest.approx(copy.tumor_area_mm2)
    lenient = copy.mask_at(0.3).read(copy.grid.image)
    copy.set_threshold(0.3)
    np.testing.assert_array_equal(lenient, copy.mask[0])


def test_undo_and_forget_bring_back_the_mask_as_it_was(result, taught):
    before = planes(taught)
    taught.editor.mark_area(square((150, 450)), "tumor", "brush")
    taught.refresh()
    assert taught.lesson.marks == 4
    taught.editor.undo()
    taught.refresh()
    assert planes(taught) == before
    evseg.teach(taught, forget=True)
    assert (taught.lesson, np.asarray(taught.mask[0])[FAR_TUMOR].mean() > 0.95) == (None, True)
    for _ in range(3):
        taught.editor.undo()
    taught.refresh()
    assert planes(taught) == planes(result)
    assert not (taught.path / "labels/classes").exists()
    assert (taught.verify(thorough=True), taught.status) == (frozenset(), "complete")


def test_with_teach_off_a_mark_lies_on_top_of_the_lesson(taught):
    lesson = taught.lesson
    steps.set_learning(taught, False)
    taught.editor.mark_area(square((400, 360), 20), "tumor", "brush")
    before = taught.tumor_area_mm2
    taught.refresh()
    assert (taught.lesson, taught.tumor_area_mm2) == (
        lesson,
        pytest.approx(before + 0.0016, abs=2e-4),
    )
    codes = np.asarray(taught.classes.levels[0])
    assert taught.classes.areas_mm2["Glands, <dark>"] == pytest.approx((codes == 8).sum() * 4e-6)


def test_a_lesson_grows_and_applies_to_a_folder(cli, tmp_path, copy, dark, other, model, kinds):
    lesson = tmp_path / "colon.lesson.json"
    cli("teach", copy.path, "--marks", dark, "--save", lesson)
    cli("teach", copy.path, "--marks", dark)
    assert (len(copy.read_log().active), copy.lesson.name) == (1, "colon")
    slide = synthetic.write_slide(tmp_path / "b.tif", synthetic.paint(kinds[:560, :640], seed=1))
    second = evseg.segment(slide, tmp_path / "cohort/b.ome.zarr", model=model)
    more = marks_file(tmp_path / "b.json", ("Stroma", shapely.Point(150, 450)))
    cli("teach", second.path, "--marks", more, "--lesson", lesson, "--save", lesson)
    assert "Results done: 2" in cli("teach", tmp_path / "cohort", "--lesson", lesson).stderr
    assert other.lesson == second.lesson
    assert (other.lesson.name, other.lesson.marks, other.lesson.slides) == ("colon", 4, 2)
    assert np.asarray(other.mask[0])[FAR_TUMOR].mean() < 0.05
    assert lesson.stat().st_size < 100_000
    cli("patches", other.path, "--out", tmp_path / "none", status=1)
    assert not np.asarray(other.corrections[0]).any()  # What a lesson drew is no label.


def test_what_cannot_be_taught_is_refused_and_nothing_changes(cli, tmp_path, taught, other, dark):
    lesson = tmp_path / "a.json"
    evseg.teach(taught, save=lesson)
    content, before = json.loads(lesson.read_text()), files_of(other)
    cut = content["slides"][0] | {"packed": content["slides"][0]["packed"][:-8]}
    for changed, message in (
        ({"model": "0" * 64}, "fits no other model"),
        ({"format_version": 3}, "Upgrade"),
        ({"slides": [cut]}, "is not valid"),
        ({"slides": []}, "teaches nothing"),
    ):
        lesson.write_text(json.dumps(content | changed))
        assert message in cli("teach", other.path, "--lesson", lesson, status=1).stderr
    glass = marks_file(tmp_path / "glass.json", ("Tumor", ON_GLASS), ("Ignore", IN_TUMOR))
    nameless = marks_file(tmp_path / "nameless.json", ("", IN_TUMOR))
    many = marks_file(tmp_path / "many.json", *((f"kind {n}", IN_TUMOR) for n in range(33)))
    export = evseg.export(other, tmp_path / "export.geojson")
    for arguments, message in (
        ((), "It has no marks"),
        (("--marks", glass), "nothing was changed"),
        (("--marks", nameless), "with no class"),
        (("--marks", many), "32 is the most"),
        (("--marks", export), "evseg correct"),
        (("--lesson", dark), "is no lesson"),
        (("--marks", dark, "--save", dark), "never replaced"),
    ):
        assert message in cli("teach", other.path, *arguments, status=1).stderr
    cli("teach", other.path, taught.path, "--marks", dark, status=2)
    cli("teach", other.path, "--forget", "--marks", dark, status=2)
    assert files_of(other) == before


def test_points_lines_and_names_as_people_write_them(cli, tmp_path, copy):
    marks = (
        ("tumour: Positive", shapely.MultiPoint([IN_STROMA, ON_GLASS])),
        (" FAT ", shapely.LineString([(220, 200), (300, 210), (400, 200)])),
        ("Not tumor", (400, 360)),
        ("Ignore*", (150, 450)),
    )
    said = cli("teach", copy.path, "--marks", marks_file(tmp_path / "a.geojson", *marks))
    assert "Nothing is learnt from 1 mark on glass" in said.stderr
    kinds = {(change.label, change.tissue) for change in copy.read_log().changes}
    assert kinds == {("tumor", None), ("background", "Fat"), ("background", None), ("ignore", None)}
    assert copy.classes.read(Box.cell(225, 75)).item() == 0


def test_thousands_of_marks_leave_room_for_a_rare_class_and_the_newest_dab(copy):
    rng = np.random.default_rng(0)
    spots = shapely.points(rng.uniform((90, 70), (590, 510), (1500, 2))).tolist()
    copy.editor.save("marks file", [Change.of("background", spot.buffer(12)) for spot in spots])
    copy.editor.mark_area(square(IN_TUMOR, 3), "tumor", "brush")
    examples = copy.learner.own_examples().examples
    assert 300 < len(examples) <= MAX_EXAMPLES
    assert AS_TUMOR in examples["label"][:2]


@pytest.mark.parametrize("lost", ["labels/classes/0/0/0", "labels/classes", "labels/tumor/0/0/0"])
@pytest.mark.parametrize("has_inventory", [True, False])
def test_lost_labels_are_drawn_again(taught, lost, has_inventory):
    before, path = planes(taught), taught.path / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    if not has_inventory:
        (taught.path / "evseg/inventory.json").unlink()
    (taught.path / "labels/.zattrs").unlink()
    opened = evseg.open_result(taught.path)
    assert (opened.status, planes(opened)) == ("complete", before)
    validate_zarr_store(taught.path)


def test_a_kill_while_drawing_loses_no_mark_and_teaching_needs_no_torch(other, taught, dark):
    script = (
        "import os, sys, napari_evseg as evseg\n"
        "from napari_evseg.result.drawing.deriving import Deriver\n"
        "die = lambda: os._exit(9 + ('torch' in sys.modules))\n"
        "Deriver._coarsen = lambda _, changed: any(changed.values()) and die()\n"
        "evseg.teach(sys.argv[1], marks=sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", script, other.path, dark]).returncode == 9
    assert not other.derivation.whole
    opened = evseg.open_result(other.path)
    assert (opened.lesson, planes(opened)) == (taught.lesson, planes(taught))


def test_a_run_that_goes_on_ends_with_the_lesson_everywhere(
    tmp_path, slide_path, model, dark, taught
):
    out = tmp_path / "begun.ome.zarr"
    begun = evseg.segment(slide_path, out, model=model, region=shapely.box(60, 60, 600, 520))
    with pytest.warns(UserWarning, match="unfinished"):
        evseg.teach(begun, marks=dark)
    assert not np.asarray(begun.classes.levels[0])[FAR_TUMOR].any()
    done = evseg.segment(slide_path, out, model=model)
    assert not done.derivation.awaits_lesson
    assert (
        np.asarray(done.classes.levels[0]) == np.asarray(taught.classes.levels[0])
    ).mean() > 0.999


def test_another_models_result_gets_the_marks_but_not_the_lesson(
    tmp_path, slide_path, model, result, taught
):
    log = taught.path / "evseg/corrections.jsonl"
    log.write_text(log.read_text().replace(taught.provenance.model.fingerprint, "0" * 64))
    out = tmp_path / "new.ome.zarr"
    with evseg.open_slide(slide_path) as slide:
        notes = [event.note for event in run_engine(slide, out, model, corrections=taught.path)]
    assert sum("Teach it again" in note for note in notes) == 1
    new = evseg.open_result(out)
    assert (new.lesson, new.classes.areas_mm2["Stroma"]) == (None, pytest.approx(0.0064))
    assert np.asarray(new.mask[0])[FAR_TUMOR].mean() > 0.95


def test_an_export_of_a_taught_mask_comes_back_with_no_edits(cli, tmp_path, copy):
    copy.editor.mark_area(square(IN_STROMA), "tumor", "brush")
    copy.editor.mark_area(square(IN_TUMOR), "background", "brush", "Fat")
    export = evseg.export(evseg.teach(copy)[0], tmp_path / "a.geojson")
    evseg.teach(copy, forget=True)
    assert "holds no new edit" in cli("correct", copy.path, export).stdout


def test_where_next_and_similar_tissue(copy, kinds):
    shown = []
    for _ in range(3):
        shown.append(where_next(copy, shown))
    assert len(set(shown)) == 3
    present, side = copy.features.read().present, copy.features.downsample[0]
    assert all(present[int(y // side), int(x // side)] for x, y in shown)
    similar = find_similar(copy, Point(*IN_TUMOR))
    assert similar.area_mm2 == pytest.approx((kinds == synthetic.TUMOR).sum() / 1e6, rel=0.3)
    with pytest.raises(evseg.EvsegError, match="no segmented tissue"):
        find_similar(copy, Point(*ON_GLASS))
    copy.editor.mark_area(shapely.box(0, 0, 1403, 1001), "ignore", "view")
    assert where_next(copy) is None


def test_an_earlier_releases_guess_is_called_one_until_a_mark_confirms_it(
    cli, tmp_path, result, copy, other
):
    def told():
        measured = json.loads(cli("measure", copy.path, "--json").stdout)
        cli("export", copy.path, "--out", tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text("utf-8")
        return (
            any("only the model's guess: Stroma" in text for text in measured["warnings"]),
            "The model guessed Stroma with no marks" in page,
            "taught with marks" in page,
        )

    other.editor.mark_area(square(IN_STROMA), "background", "brush", tissue="Stroma")
    lesson = evseg.teach(other)[0].learner.lesson()
    # A guess is stored as examples of no mark and no place.
    guess = lesson.slides[0].model_copy(update={"marks": 0, "packed_places": ""})
    lesson.model_copy(update={"slides": (guess,)}).write(tmp_path / "guess.lesson.json")
    cli("teach", copy.path, "--lesson", tmp_path / "guess.lesson.json")
    assert told() == (True, True, False)
    np.testing.assert_array_equal(copy.mask[0], result.mask[0])
    copy.editor.mark_area(square(IN_STROMA), "background", "brush", tissue="Stroma")
    cli("teach", copy.path)
    assert told() == (False, False, True)
