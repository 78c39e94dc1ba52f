"""The workspace with no screen: real files and a real worker, and a queue for an event loop."""

import errno
import shutil
import subprocess
import sys
from queue import SimpleQueue

import filelock
import numpy as np
import pytest
import shapely
import synthetic
from known_masks import draw_probability

import napari_evseg as evseg
from napari_evseg.app.workspace import wording
from napari_evseg.app.workspace.editing import NO_MASK
from napari_evseg.app.workspace.on_screen import Choices
from napari_evseg.app.workspace.review import ALL_SEEN
from napari_evseg.app.workspace.runs import DONE
from napari_evseg.app.workspace.workspace import Workspace
from napari_evseg.result.records.frames import Point
from napari_evseg.retraining.amounts import of_results

AREA = shapely.box(700, 100, 900, 300)


@pytest.fixture
def posted():
    return SimpleQueue()


@pytest.fixture
def workspace(posted, tmp_path, model):
    workspace = Workspace(posted.put, Choices(tmp_path / "results", str(model.bundle.folder)))
    yield workspace
    workspace.close()


@pytest.fixture
def settle(workspace, posted):
    def wait(until=None):
        while not (until() if until else posted.empty() and not workspace.tasks.is_running()):
            posted.get(timeout=120)()

    return wait


@pytest.fixture
def other(tmp_path):
    kinds = synthetic.layout(200, 200, [(0, 0, 200, 200)], [(0, 0, 100, 100)])
    return synthetic.write_slide(tmp_path / "other.tif", synthetic.paint(kinds))


def revision(result):
    return result.read_log().revision


def test_it_needs_neither_qt_nor_torch():
    program = (
        "import sys, napari_evseg.app.workspace.wording; "
        "assert not {'qtpy', 'napari', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_edit_goes_to_the_result_that_was_on_screen_and_no_later_one_does(
    workspace, settle, copy, other
):
    workspace.open(copy.path)
    settle()
    first = workspace.slide
    workspace.open(other)
    for _ in range(3):  # The first slide still shows.
        workspace.editing.mark(AREA, "tumor", "brush")
    settle()
    assert (workspace.listed.name, workspace.result, workspace.summary) == ("other", None, None)
    assert wording.status_of(workspace).text == wording.READY
    with pytest.raises(evseg.EvsegError, match="closed"):
        first.levels[0][-1, -1].compute()
    workspace.editing.mark(AREA, "background", "brush")
    workspace.editing.undo()
    settle()
    assert (revision(copy), workspace.message) == (3, (NO_MASK, True))

    workspace.switch_to(workspace.slides[0])
    settle()
    assert (workspace.result.path, workspace.summary.edits) == (copy.path, 3)


def test_a_slide_that_cannot_be_opened_leaves_the_last_on_screen(workspace, settle, copy, tmp_path):
    workspace.open(copy.path)
    settle()
    workspace.open(tmp_path / "gone.svs")
    settle()
    assert "gone.svs: does not exist" in workspace.message.text
    assert (workspace.result.path, len(workspace.slides)) == (copy.path, 1)


def test_runs_take_turns_go_on_out_of_sight_and_are_listed(workspace, settle, slide_path, other):
    for path in (slide_path, other):
        workspace.open(path)
        workspace.segment()
        settle(lambda path=path: workspace.run and workspace.run.slide.path == str(path))
    assert wording.progress_of(workspace).stage == "Waiting for another slide"
    shown = []
    workspace.switched.connect(lambda: shown.append(workspace.result.provenance.slide.name))
    settle()
    assert (shown, workspace.message.text) == (["other.tif"], DONE)
    assert list(map(wording.line_of, workspace.runs.elsewhere)) == ["case: done"]

    workspace.switched.disconnect()
    workspace.switch_to(workspace.slides[0])
    settle()
    assert (wording.state_of(workspace), wording.progress_of(workspace)) == ("complete", None)


def test_a_failure_out_of_sight_is_told_on_return(workspace, settle, slide_path, other, tmp_path):
    workspace.choose(model=str(tmp_path))
    workspace.open(slide_path)
    workspace.segment()
    settle(lambda: workspace.run)
    workspace.close_slide()
    settle()
    assert "case: failed" in wording.line_of(workspace.runs.elsewhere[0])
    workspace.switch_to(workspace.slides[0])
    settle()
    assert "config.json: cannot be read" in workspace.message.text
    assert workspace.runs.all == []


def test_of_several_results_the_user_chooses_and_the_model_stays(
    workspace, settle, slide_path, result
):
    workspace.choose(model="my-model")
    for name in "ab":
        shutil.copytree(result.path, workspace.choices.folder / f"{name}.zarr")
    workspace.open(slide_path)
    settle()
    assert workspace.result is None
    assert "has 2 results" in wording.status_of(workspace).text
    assert len(set(wording.result_names(workspace))) == 2
    workspace.open_result(workspace.results[1].path)
    settle()
    assert (workspace.result.path, workspace.choices.model) == (
        workspace.results[1].path,
        "my-model",
    )
    assert "made by tiny" in wording.plan_of(workspace)


def test_a_result_whose_slide_has_moved_meets_it_again(workspace, settle, other, model, tmp_path):
    made = evseg.segment(other, tmp_path / "kept/a.zarr", model=model)
    moved = other.rename(tmp_path / "moved.tif")
    workspace.open(made.path)
    settle()
    assert "not where it was" in workspace.message.text
    workspace.open(moved)
    settle()
    assert (workspace.listed.name, workspace.result.path) == ("moved", made.path)


def test_a_file_that_was_replaced_inherits_nothing(workspace, settle, other):
    workspace.open(other)
    settle()
    workspace.set_resolution((3, 3))
    workspace.close_slide()
    synthetic.write_slide(other, synthetic.paint(synthetic.layout(90, 90)), mpp=0.5)
    workspace.switch_to(workspace.slides[0])
    settle()
    assert [listed.pixel_size for listed in workspace.slides] == [pytest.approx((0.5, 0.5))]


def test_erasing_gives_an_area_back_to_the_model_also_in_the_next_result(
    workspace, settle, copy, slide_path, model, tmp_path
):
    before, tumor = copy.tumor_area_mm2, shapely.box(100, 100, 500, 500)
    workspace.open(copy.path)
    settle()
    workspace.editing.mark(tumor, "erased", "eraser")
    settle()
    assert "no mark of yours there" in workspace.message.text
    workspace.editing.mark(tumor, "background", "brush")
    workspace.editing.mark(tumor.buffer(9), "erased", "eraser")
    settle()
    again = evseg.segment(slide_path, tmp_path / "b.zarr", model=model, corrections=copy.path)
    for result in (copy, again):
        assert (revision(result), result.corrections[0].max().compute()) == (2, 0)
        assert result.tumor_area_mm2 == pytest.approx(before, rel=1e-3)
    assert of_results([copy.path]).background_mm2 == 0


def test_a_large_reviewed_area_asks_first_and_a_switch_ends_the_question(
    workspace, settle, copy, other
):
    workspace.open(copy.path)
    settle()
    workspace.editing.mark(shapely.box(0, 0, 400, 400), "reviewed", "view")
    workspace.editing.mark(shapely.box(-900, -900, 9000, 9000), "reviewed", "view")
    assert "these 1.4 mm²" in workspace.question.text
    workspace.open(other)
    settle()
    workspace.answer(agrees=True)
    settle()
    assert revision(copy) == 1


def test_a_read_only_result_offers_a_copy(workspace, settle, copy, monkeypatch):
    acquire = filelock.FileLock.acquire

    def guarded(lock, *arguments, **options):
        if lock.lock_file.startswith(str(copy.path)):
            raise PermissionError(errno.EACCES, "Permission denied")
        return acquire(lock, *arguments, **options)

    monkeypatch.setattr(filelock.FileLock, "acquire", guarded)
    workspace.open(copy.path)
    settle()
    workspace.editing.judge(Point(1350, 950), "background")
    workspace.editing.mark(AREA, "tumor", "brush")
    settle()
    assert "read-only" in workspace.question.text
    workspace.answer(agrees=True)
    settle()
    assert workspace.result.path.parent.name == "results"
    assert (revision(workspace.result), revision(copy)) == (2, 0)


def test_review_skips_specks_and_drawings_and_visits_missed_tumor(workspace, settle, drawn):
    result = drawn(np.zeros((400, 600), bool))
    probability = np.zeros((400, 600), np.uint8)
    probability[10:110, 10:110] = 100  # The fringe of the next.
    probability[20:100, 20:100] = 250
    probability[20:100, 200:280] = 140
    probability[200:280, 20:100] = 100
    probability[300:303, 300:303] = 130
    draw_probability(result.path, probability)
    review, visited = workspace.review, []
    review.visited.connect(lambda finding: visited.append(finding.bounds[:2]))
    workspace.open(result.path)
    review.set_open(True)
    settle()
    workspace.editing.mark(shapely.box(800, 400, 1000, 600), "tumor", "polygon")
    settle()
    review.visit_next()
    for label in ("background", "tumor", "background"):
        review.judge(label)
    settle()
    assert visited == [(400, 40), (40, 400), (40, 40)]
    assert (workspace.selection, ALL_SEEN in workspace.message.text) == (None, True)

    def standings():
        found = (review.findings[at] for at in range(len(review.findings)))
        return {one.bounds[:2]: one.standing for one in found}

    assert standings() == {
        (800, 400): "drawn",
        (40, 400): "accepted",
        (600, 600): "",
        (400, 40): "rejected",
        (40, 40): "rejected",
    }
    assert result.tumor_area_mm2 == pytest.approx((200**2 + 160**2 + 6**2) / 1e6)
    workspace.editing.undo()
    settle()
    assert standings()[40, 40] == ""
