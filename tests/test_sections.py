"""Tumor and classes lie on the tissue, whatever a model or a lesson says."""

import numpy as np
import pytest
import shapely
import synthetic
from scipy import ndimage

import napari_evseg as evseg
from src_models.windows import Box

Y, X = np.indices((400, 600))
DISC, LUMEN, CYST = (
    np.hypot(Y - 200, X - x) < radius for x, radius in ((200, 180), (110, 45), (275, 80))
)


@pytest.fixture
def everything(tmp_path, model):
    """A disc of tumor with a lumen and a cyst, and dust. All that may be tumor is called so."""
    kinds = np.uint8(synthetic.TUMOR) * (DISC & ~LUMEN & ~CYST)
    kinds[196:204, 420:428] = synthetic.TUMOR
    slide = synthetic.write_slide(tmp_path / "disc.tif", synthetic.paint(kinds), synthetic.MPP)
    result = evseg.segment(slide, tmp_path / "disc.ome.zarr", model=model)
    result.editor.mark_area(shapely.box(90, 180, 130, 220), "tumor", "brush")
    result.editor.mark_area(shapely.box(180, 40, 220, 80), "tumor", "brush")
    result.set_threshold(0.001)
    return evseg.teach(result)[0]


def test_no_model_or_lesson_puts_tumor_on_glass_but_a_lumen_and_a_mark_keep_it(everything):
    mask, on_glass = np.asarray(everything.mask[0]) > 0, ~DISC | CYST
    assert not mask[ndimage.distance_transform_edt(on_glass) > 12].any()
    assert not np.asarray(everything.probability[0])[196:204, 420:428].any()
    assert mask[LUMEN].mean() > 0.9
    everything.editor.mark_area(shapely.box(500, 100, 550, 150), "tumor", "brush")
    everything.refresh()
    assert np.asarray(everything.mask[0])[100:150, 500:550].all()


def test_the_outline_has_no_stairs_and_is_the_same_in_any_box(everything):
    whole = everything.tissue.flags(everything.grid.image)
    rim = ndimage.binary_fill_holes(whole)
    assert np.abs(np.diff(rim.argmax(0)[80:320])).max() <= 2  # A cell is 16 pixels.
    assert synthetic.iou(rim, DISC) > 0.94
    for top, left, height, width in np.random.default_rng(0).integers(1, 200, (20, 4)).tolist():
        box = Box(top, left, top + height, left + width)
        np.testing.assert_array_equal(everything.tissue.flags(box), whole[box.slices])


def test_tumor_and_classes_are_just_the_tissue(everything):
    rng = np.random.default_rng(0)
    for label, name in [("background", "Stroma"), ("ignore", None), ("tumor", None)] * 2:
        area = shapely.Point(rng.uniform(0, 400, 2)).buffer(90)
        everything.editor.mark_area(area, label, "brush", name)
    everything.editor.mark_area(shapely.box(200, 150, 600, 250), "background", "brush", "Fat")
    everything.refresh()
    mask = everything.mask_at()
    classes = mask.read_classes(everything.grid.image)
    assert np.count_nonzero(classes) * 4e-6 == pytest.approx(everything.tissue_area_mm2, abs=1e-9)
    assert not classes[190:210, 265:285].any()
    assert not classes[150:250, 400:].any()
