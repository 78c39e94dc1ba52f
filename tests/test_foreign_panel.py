"""Another maker's result in the panel, by real clicks. It has classes, but no evidence."""

import shutil

import pytest
from qtpy.QtCore import QPoint, Qt
from screen import click_slide, drag, mark_at, value_at

import napari_evseg as evseg

TUMOR, FAR_TUMOR, STROMA = (280, 320), (950, 1350), (470, 540)


@pytest.fixture
def foreign(foreign_result, tmp_path):
    return evseg.open_result(shutil.copytree(foreign_result.path, tmp_path / "own.ome.zarr"))


def test_it_is_shown_reviewed_and_corrected_and_says_what_it_lacks(
    qtbot, viewer, panel, show, click, settle, foreign
):
    header, review = panel.header, show(foreign, "Review")
    assert [value_at(viewer, "tumor", *at) for at in (TUMOR, STROMA)] == [1, 0]
    assert value_at(viewer, "classes", *STROMA) == 3
    assert "unfamiliar tissue" not in viewer.layers
    assert f"Tumor {foreign.tumor_area_mm2:.3f} mm²" in header.numbers.text()
    assert (header.result.currentText()[:5], header.state.text()) == ("own ·", "complete")
    assert review.caveat.text() == "own gives a mask, but no evidence and no queries."
    assert [review.tabs.isTabEnabled(at) for at in range(review.tabs.count())] == [1, 0, 0]

    click_slide(qtbot, viewer, *FAR_TUMOR)
    settle()
    region = foreign.regions()[1]
    assert review.regions.details.heading.text() == (
        f"Region 2: {region.area_mm2:.4f} mm², probability {region.probability:.2f}"
    )
    click(review.regions.reject)
    settle()
    assert (mark_at(foreign, *FAR_TUMOR), value_at(viewer, "tumor", *FAR_TUMOR)) == (2, 0)

    panel.show_step("Correct")
    viewer.reset_view()
    correct, teaching = panel.correct, panel.correct.teaching
    assert "Stroma" in teaching.legend.text()
    correct.tool.value, correct.verdict.value = "Brush", "Tumor"
    drag(qtbot, viewer, (470, 500), (470, 580))
    settle()
    assert [value_at(viewer, name, *STROMA) for name in ("tumor", "classes")] == [1, 1]
    click(correct.undo)
    settle()
    assert value_at(viewer, "classes", *STROMA) == 3

    qtbot.mouseClick(teaching.teach, Qt.LeftButton, pos=QPoint(8, teaching.teach.height() // 2))
    settle()
    assert "Teaching needs features, and own gives none" in header.status.text()
    assert not teaching.teach.isChecked()

    panel.show_step("Train")
    settle()
    assert panel.train.form.lack.text() == (
        "own cannot be retrained here, so your marks will train starter."
    )


def test_the_command_lists_its_regions_and_says_that_it_has_no_evidence(cli, foreign_result):
    outcome = cli("evidence", foreign_result.path, "--at", "320,280")
    assert [line[:9] for line in outcome.stdout.splitlines()] == ["Region 1:"]
    assert "own gives a mask, but no evidence" in outcome.stderr
