"""The Review step with calibrated evidence, by real clicks."""

import numpy as np
import pytest
from known_masks import draw_probability
from qtpy.QtCore import Qt
from reading import FALSE_REGIONS, GLANDS, SHEETS, STROMA, with_readings
from screen import PATIENCE, click_slide, drag

import napari_evseg as evseg
from napari_evseg.evidence import wording


@pytest.fixture
def review(show, copy):
    with_readings(copy.path)
    return show(copy, "Review")


def said(view):
    return [row.statement for row in view.rows if row.isVisible()]


def test_regions_spots_and_queries_say_only_what_fits(qtbot, viewer, review, settle, click):
    view = review.regions.details
    click_slide(qtbot, viewer, 470, 540)
    settle()
    assert (said(view), view.against_tumor.heading.text()) == ([STROMA], "It resembles")
    assert view.against_tumor.rows[0].note.textFormat() == Qt.PlainText

    click_slide(qtbot, viewer, 280, 320)
    settle()
    row = view.for_tumor.rows[0]
    assert said(view) == [SHEETS]
    assert "Score" not in row.figures.text()
    assert row.figures.text().startswith("Fits ")
    assert view.remark.text() == f"Most like: {SHEETS}"
    assert not row.picture.icon().isNull()
    click(review.regions.only_spot)
    assert view.heading.text().startswith("This spot: tumor")
    click(review.regions.only_spot)
    click(row.picture)
    x, y = review.regions.look.examples[SHEETS].point
    np.testing.assert_allclose(viewer.scene.camera.center[-2:], (y, x), atol=4)
    assert wording.CALIBRATED in review.caveat.text()

    review.tabs.setCurrentWidget(queries := review.queries)
    assert "spot" not in viewer.layers
    viewer.reset_view()
    click_slide(qtbot, viewer, 470, 540)
    qtbot.waitUntil(lambda: bool(queries.queries), timeout=PATIENCE)
    assert "background" in queries.details.heading.text()
    settle()
    row = queries.details.against_tumor.rows[0]
    assert (said(queries.details), row.picture.icon().isNull()) == ([STROMA], False)
    assert ("Score" in row.figures.text(), queries.scores.isVisible()) == (True, False)
    click_slide(qtbot, viewer, 280, 320)
    qtbot.waitUntil(lambda: said(queries.details)[:1] == [SHEETS], timeout=PATIENCE)
    weight = queries.queries[queries.table.chosen].attention[5]
    assert f"Attention {weight:.0%}" in queries.details.for_tumor.rows[0].figures.text()


def test_one_click_rejects_the_regions_that_look_alike(show, copy, click, settle):
    with_readings(copy.path)
    for box in FALSE_REGIONS:
        draw_probability(copy.path, np.full(box.shape, 255, np.uint8), box)
    tab, before = show(copy, "Review").regions, len(copy.regions())
    assert not tab.reject_alike.isEnabled()
    click(tab.next)
    assert tab.reject_alike.text().startswith("Reject all 2 alike")
    assert "look like Stroma" in tab.reject_alike.toolTip()
    click(tab.reject_alike)
    settle()
    assert len(copy.regions()) == before - 2
    click(tab.undo)
    settle()
    assert len(copy.regions()) == before


def test_a_phrase_gets_a_map_or_else_the_nearest_statements_and_a_class(
    qtbot, viewer, panel, review, settle, click, copy
):
    def ask(phrase):
        tab.search.setText(phrase)
        qtbot.keyClick(tab.search, Qt.Key_Return)
        settle()
        return tab.answer.text()

    review.tabs.setCurrentWidget(tab := review.find)
    assert f"“{STROMA}” fits {evseg.find(copy, STROMA)['percent']:.1f}%" in ask("fibrosis")
    heat = viewer.layers["heat map"]
    assert (
        heat.get_value((470, 540), world=True) > 0.8 > 0.2 > heat.get_value((280, 320), world=True)
    )
    assert "empty" in ask(" ")
    tab.list.setCurrentRow(7)
    settle()
    assert GLANDS in tab.list.currentItem().text()
    assert ("cannot judge" in tab.answer.text(), "heat map" in viewer.layers) == (True, False)

    assert "cannot judge" in ask("amyloid")
    offered = [row for row in range(tab.list.count()) if not tab.list.isRowHidden(row)]
    assert len(offered) == 3
    tab.list.setCurrentRow(offered[0])
    settle()
    assert "heat map" in viewer.layers

    ask("amyloid")
    click(tab.teach)
    settle()
    drag(qtbot, viewer, (460, 530), (480, 550))
    settle()
    assert panel.steps.currentWidget() is panel.correct
    assert (copy.lesson is not None, evseg.find(copy, "Amyloid")["percent"] > 0) == (True, True)


def test_a_search_in_the_cohort_sorts_slides_by_their_tissue(qtbot, panel, settle, copy, tmp_path):
    with_readings(copy.path)
    panel.workspace.open(tmp_path)
    settle()
    step = panel.cohort
    qtbot.keyClicks(search := step.arranging.search, "fibrosis")
    assert (step.model.rowCount(), "Press Enter" in step.tally.text()) == (0, True)
    qtbot.keyClick(search, Qt.Key_Return)
    settle()
    share = f"{evseg.find(copy, STROMA)['percent']:.1f}"
    assert step.model.found(step.model.card(step.model.index(0, 0))) == f"{share}% fibrosis"
    assert (step.model.index(0, 1).data(), step.opened.cards.view.descending) == (share, True)
    qtbot.keyClicks(search, " of tea, or worse")
    assert (step.model.rowCount(), step.opened.cards.found) == (0, None)
    qtbot.keyClick(search, Qt.Key_Return)
    settle()
    assert "cannot judge" in panel.workspace.message.text
