"""The Review step with calibrated evidence, by real clicks."""

import numpy as np
import pytest
from qtpy.QtCore import Qt
from reading import GLANDS, SHEETS, STROMA, with_readings
from screen import PATIENCE, click_slide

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
    assert (said(view), view.against_tumor.heading.text()) == ([STROMA], "What it resembles")
    assert view.against_tumor.rows[0].note.textFormat() == Qt.PlainText

    click_slide(qtbot, viewer, 280, 320)
    settle()
    row = view.for_tumor.rows[0]
    assert said(view) == [SHEETS]
    assert "score" not in row.note.text()
    assert "% of the region" in row.note.text()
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
    assert (said(queries.details), queries.positive.isVisible()) == ([STROMA], False)
    assert "Raw score" in queries.details.against_tumor.rows[0].note.text()


def test_only_a_statement_that_the_model_can_judge_gets_a_map(
    qtbot, viewer, review, settle, copy, model
):
    review.tabs.setCurrentWidget(tab := review.statements)
    tab.search.setText("FIBROUS <b>few")
    assert [row for row in range(tab.list.count()) if not tab.list.isRowHidden(row)] == [101]
    tab.list.setCurrentRow(101)
    settle()
    heat = viewer.layers["heat map"]
    assert heat.data.shape == copy.features.shape
    assert (
        heat.get_value((470, 540), world=True) > 0.8 > 0.2 > heat.get_value((280, 320), world=True)
    )
    tab.list.setCurrentRow(7)
    settle()
    assert GLANDS in tab.list.currentItem().text()
    assert ("cannot judge" in tab.origin.text(), "heat map" in viewer.layers) == (True, False)
    assert "model-written" in tab.origin.text()

    # The statement that STROMA replaced has left its embedding in the result.
    tab.own.setText(model.bundle.bank.negative[5].text)
    qtbot.keyClick(tab.own, Qt.Key_Return)
    settle()
    assert STROMA in tab.origin.text()
    np.testing.assert_array_equal(viewer.layers["heat map"].data, heat.data)
