"""The Cohort step, in a real viewer and with real clicks and keys."""

import threading

import pytest
import shapely
import synthetic
from qtpy.QtCore import Qt
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog
from screen import PATIENCE, pick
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
from napari_evseg.app.qt.widgets import PANEL_WIDTH
from napari_evseg.app.workspace import cohort_walk, opening


@pytest.fixture(scope="module")
def model(model, tmp_path_factory):
    return unwarned(model, tmp_path_factory)


@pytest.fixture
def step(panel, monkeypatch):
    monkeypatch.setattr(panel.workspace.warm_up, "wish", lambda *_: None)
    return panel.cohort


def listed(step):
    return "".join(step.model.index(at, 0).data()[0] for at in range(step.model.rowCount()))


def card_of(step, name):
    return next(
        card for card in step.opened.cards.by_key.values() if card.row.slide.startswith(name)
    )


def click_card(qtbot, step, name):
    index = step.model.index(listed(step).index(name[0]), 0)
    step.list.scrollTo(index)
    qtbot.mouseClick(step.list.viewport(), Qt.LeftButton, pos=step.list.visualRect(index).center())


def test_keys_reach_only_the_slide_on_screen_and_numbers_are_never_stale(
    qtbot, viewer, panel, step, press, click, settle, tmp_path, model, monkeypatch
):
    def reviews():
        return [(row.review, row.review_note) for row in cohort.rows()]

    cohort, workspace = segmented_study(tmp_path, model), panel.workspace
    may_open, open_path = threading.Event(), opening.open_path

    def held_back(path, *arguments, **options):
        assert "bert" not in str(path).rpartition("results")[2] or may_open.wait(PATIENCE / 1000)
        return open_path(path, *arguments, **options)

    monkeypatch.setattr(opening, "open_path", held_back)
    viewer.open(cohort.folder, plugin="napari-evseg")
    settle()
    assert (step.isVisible(), listed(step), len(viewer.layers)) == (True, "tabc", 0)
    assert panel.minimumSizeHint().width() <= PANEL_WIDTH
    assert ("torn.svs" in panel.header.status.text(), step.judging.passing.isEnabled()) == (
        True,
        False,
    )
    press(Qt.Key_F)
    assert (viewer.layers[0].name, panel.header.status.text()) == (
        "anna",
        "torn.svs: failed review.",
    )

    press(Qt.Key_C)
    step.judging.note.setText(NASTY)
    qtbot.keyClicks(step.judging.note, " pnf")
    click(step.judging.passing)
    # Anna is still on screen, and Bert is on his way.
    step.opened.attempt(lambda: step.opened.walk.judge("fail"))
    assert (panel.header.status.text(), step.judging.note.isEnabled()) == (cohort_walk.WAIT, False)
    may_open.set()
    settle()
    assert (viewer.layers[0].name, step.judging.note.text()) == ("bert", "")
    assert reviews() == [("pass", f"{NASTY} pnf"), ("", ""), ("", ""), ("fail", "")]
    press(Qt.Key_N)
    press(Qt.Key_P)
    assert "the 1 slide left" in panel.header.status.text()
    press(Qt.Key_U)
    assert reviews()[1:3] == [("", ""), ("", "")]

    click_card(qtbot, step, "anna")
    settle()
    picture = step.opened.thumbnails.of(card_of(step, "anna").row)
    panel.show_step("Correct")
    workspace.editing.mark(shapely.box(0, 0, 400, 160), "background", "polygon")
    settle()
    press(Qt.Key_F)
    assert card_of(step, "anna").row.tumor_percent is None
    panel.show_step("Cohort")
    settle()
    anna = card_of(step, "anna").row
    assert (anna.tumor_percent, anna.review) == (pytest.approx(15, abs=3), "pass (changed since)")
    qtbot.waitUntil(lambda: step.opened.thumbnails.of(anna) not in (b"", picture))

    workspace.open(
        synthetic.write_slide(tmp_path / "x.tif", synthetic.paint(synthetic.layout(64, 64)))
    )
    settle()
    before = reviews()
    press(Qt.Key_F)
    assert (panel.header.status.text(), reviews()) == (cohort_walk.ELSEWHERE, before)

    pick(qtbot, step.arranging.order, "By patient")
    assert listed(step) == "ctba"
    click(step.enlarge)
    step.gallery.views.setCurrentWidget(table := step.gallery.table)
    column = [field.title for field in step.opened.cards.fields].index("Tumor %")
    for _ in range(2):
        table.horizontalHeader().sectionClicked.emit(column)
    assert listed(step) == "cbat"
    qtbot.keyClicks(step.gallery.arranging.search, "PNF")
    assert listed(step) == "a"


def test_from_a_list_to_a_table_and_again_with_a_new_model(
    qtbot, viewer, panel, step, press, click, settle, tmp_path, model, monkeypatch
):
    def finish():
        qtbot.waitUntil(lambda: step.opened.jobs.progress is None, timeout=PATIENCE)
        settle()

    slides, workspace = write_study(tmp_path), panel.workspace
    kinds = synthetic.layout(128, 128, [(0, 0, 128, 128)], [(0, 0, 128, 64)])
    synthetic.write_slide(tmp_path / "dora.tif", synthetic.paint(kinds), None)
    slides.write_text("slide,patient\nanna.tif,P1\ndora.tif,P2\n")
    workspace.open(slides)
    settle()
    assert "2 slides" in step.choosing.found.text()
    click(step.choosing.accept)
    settle()
    cohort = evseg.Cohort(tmp_path / "slides-results")
    assert "2 not segmented" in step.tally.text()
    click_card(qtbot, step, "anna")
    click(step.jobs.segment)
    finish()
    assert (listed(step), workspace.result.path.parent) == ("da", cohort.folder)
    assert panel.header.status.text() == "1 slide segmented. 1 failed, and is listed first."
    workspace.editing.mark(shapely.box(0, 0, 400, 160), "background", "polygon")
    settle()

    workspace.choose(model=str(another_model(model, tmp_path / "newer")))
    qtbot.keyClicks(step.jobs.resolution, "1,0")
    click(step.jobs.again)
    click(panel.header.yes)
    finish()
    rows = rows_by_name(cohort)
    assert (rows["anna"].model, rows["anna"].edits, rows["dora"].mpp) == ("newer", 1, 1)
    assert "Old against new, on 1 slide" in panel.header.status.text()
    assert card_of(step, "anna").comparison.dice_percent > 95
    assert workspace.result.path == rows["anna"].result

    pick(qtbot, panel.header.result, "tiny")
    settle()
    press(Qt.Key_P)
    assert panel.header.status.text() == cohort_walk.OTHER_RESULT
    click_card(qtbot, step, "anna")
    settle()
    workspace.editing.mark(shapely.box(20, 200, 100, 300), "tumor", "polygon")
    settle()
    evseg.teach(rows["anna"].result, save=(lesson := tmp_path / "a.lesson.json"))
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(lesson), ""))

    def teach_all(search):
        step.opened.cards.arrange(search=search)
        click(step.jobs.teach)
        question = panel.header.question.text()
        click(panel.header.yes)
        finish()
        return question, card_of(step, "dora").row.lesson[:3]

    assert teach_all("anna")[1] == ""
    step.opened.cards.arrange(search="")
    click_card(qtbot, step, "anna")
    settle()
    press(Qt.Key_P)
    settle()
    question, of_dora = teach_all("")
    assert ("of 1 slide. It spares 1 slide" in question, of_dora) == (True, "a (")
    click(step.jobs.undo)
    finish()
    assert (card_of(step, "dora").row.lesson, step.jobs.undo.isEnabled()) == ("", False)

    opened = []
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *given: given[2])
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    (methods := cohort.folder / "exports/methods.txt").parent.mkdir()
    methods.write_text("My own draft")
    step.jobs.exports.actions()[0].trigger()
    finish()
    assert ("methods.txt" in panel.header.question.text(), opened) == (True, [])
    assert methods.read_text() == "My own draft"
    click(panel.header.yes)
    finish()
    assert opened[0].toLocalFile() == (cohort.folder / "exports/index.html").as_posix()
    assert read_table(cohort.folder / "exports/cohort.csv")["anna"]["review"] == "pass"
    assert list(read_table(cohort.folder / "exports/comparison.csv")) == ["anna"]
