"""SpatialData, read back by its own library. It needs that extra, but neither torch nor Qt."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from known_masks import disc, known_result

import napari_evseg as evseg

spatialdata = pytest.importorskip("spatialdata")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def finest(element):
    return spatialdata.get_pyramid_levels(element, n=0)


def scale_of(element):
    transformation = spatialdata.transformations.get_transformation(element, "global")
    matrix = transformation.to_affine_matrix(("x", "y"), ("x", "y"))
    assert not matrix[:2, 2].any()
    return np.diag(matrix)[:2].tolist()


@pytest.mark.parametrize("with_image", [False, True])
def test_all_elements_come_back_in_one_coordinate_system(tmp_path, monkeypatch, with_image):
    shutil.unpack_archive(Path(__file__).with_name("stored") / "format-2.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    result = evseg.open_result("case.ome.zarr")
    result.editor.mark_area(shapely.box(220, 200, 300, 260), "background", "", tissue="T/B cells")
    measured = evseg.measure(result, band=20, speck=0, save=True)
    for _ in range(1 + with_image):  # An export may replace an earlier one.
        out = evseg.export(result, "a.sdata.zarr", with_image=with_image)
    store = spatialdata.read_zarr(out)

    assert store.coordinate_systems == ["global"]
    np.testing.assert_array_equal(finest(store["tumor"]), result.mask[0])
    np.testing.assert_array_equal(finest(store["classes"]), result.classes.levels[0])
    np.testing.assert_array_equal(finest(store["probability"])[0], result.probability[0])
    step = 1 if with_image else 2
    assert (scale_of(store["slide"]), scale_of(store["tumor"])) == ([step, step], [2, 2])
    picture = np.moveaxis(np.asarray(finest(store["slide"])), 0, -1).astype(int)
    assert np.abs(picture - tifffile.imread("case.tif")[::step, ::step]).mean() < 8
    regions = result.regions()
    assert store["table"].to_df()["area_mm2"].tolist() == [one.area_mm2 for one in regions]
    assert (store["regions"].area / 1e6).tolist() == pytest.approx([r.area_mm2 for r in regions])
    joined = spatialdata.match_table_to_element(store, "zones", table_name="zone_table").to_df()
    assert joined.loc["Tumor bed", "tumor_percent"] == measured["tumor_in_bed_percent"]
    assert store.attrs["evseg_export"]["status"] == "complete"


@pytest.mark.parametrize("radius", [0, 300])
def test_shapes_lie_on_the_labels_with_pixels_that_are_not_square(tmp_path, radius):
    tumor = disc(700, 400, radius)
    result = known_result(tmp_path / "a.zarr", (2500, 900), tumor, pixel=(0.5, 0.25))
    store = spatialdata.read_zarr(evseg.export(result, tmp_path / "a.sdata.zarr"))
    assert ("regions" in store, "slide" in store) == (bool(radius), False)
    assert scale_of(store["tumor"]) == [4, 8]
    if radius:
        mask = np.asarray(finest(store["tumor"]))
        y, x = np.indices(mask.shape) + 0.5
        assert scale_of(store["regions"]) == [1, 1]
        inside = shapely.contains_xy(store["regions"].geometry[1], 4 * x, 8 * y)
        np.testing.assert_array_equal(inside, mask)
