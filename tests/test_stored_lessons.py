"""Stored lessons and class marks open, and results with no feature map say what they lack."""

import json
import queue
from pathlib import Path

import pytest
import shapely
from test_stored_results import ARCHIVES, unpacked  # noqa: F401

import napari_evseg as evseg
from napari_evseg.app.workspace.on_screen import Choices
from napari_evseg.app.workspace.opening import Opened
from napari_evseg.app.workspace.workspace import Workspace


@pytest.mark.parametrize("unpacked", ARCHIVES[1:], indirect=True)  # The first had no lessons.
def test_a_taught_result_opens_and_its_lesson_teaches_the_same_again():
    expected = json.loads(Path("taught/expected.json").read_text())
    result = evseg.open_result("taught/case.ome.zarr")
    assert (result.verify(thorough=True), result.status) == (frozenset(), "complete")
    assert result.lesson.model_dump(exclude_defaults=True) == expected["lesson"]
    assert result.classes.areas_mm2 == expected["areas_mm2"]
    assert result.read_log().tissues == ("Glands, dark", "Stroma")
    evseg.teach(result, forget=True)
    evseg.teach(result, lesson="taught/glands.lesson.json")
    assert result.lesson.model_dump(exclude_defaults=True) == expected["lesson"]
    assert result.tumor_area_mm2 == pytest.approx(expected["areas_mm2"]["Tumor"], abs=1e-4)
    # The tissue's outline, where the classes end, is smoother than it was.
    assert result.classes.areas_mm2 == pytest.approx(expected["areas_mm2"], abs=1e-3)


@pytest.mark.parametrize("unpacked", ARCHIVES[:1], indirect=True)
def test_a_result_with_no_feature_map_offers_one_and_still_takes_class_marks(cli):
    assert "has no feature map" in cli("teach", "case.ome.zarr", status=1).stderr
    result = evseg.open_result("case.ome.zarr")
    result.editor.mark_area(shapely.box(220, 200, 260, 240), "background", "brush", "Fat")
    result.refresh()
    assert evseg.open_result(result.path).classes.areas_mm2["Fat"] == pytest.approx(0.0016)
    assert result.verify(thorough=True) == frozenset()

    workspace = Workspace(queue.SimpleQueue().put, Choices(Path("results")))
    workspace.adopt(Opened(None, result))
    workspace.teaching.set_on(True)
    assert workspace.question.yes == "Add a feature map"
    workspace.close()
