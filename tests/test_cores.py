"""Control tissue, markers and lanes shift no core's name."""

import numpy as np
import pytest
import shapely
from known_masks import disc, known_result
from shapely import affinity

import napari_evseg as evseg
from napari_evseg.measurements.pieces import microarray_of


def grid(columns=3, lane=0):
    return {
        f"{'AB'[r]}{c + 1}": disc(3600 + 840 * c + lane * (c > 2), 1500 + 840 * r, 300)
        for r, c in np.ndindex(2, columns)
    }


def found_among(cores, *others, tilt=0):
    def turned(shape):
        return affinity.rotate(shape, tilt, (0, 0))

    array = microarray_of(np.array([*map(turned, [*others, *cores.values()])], object))
    assert list(array.cores) == list(cores)
    assert all(array.cores[name].intersects(turned(core.centroid)) for name, core in cores.items())
    return array


@pytest.mark.parametrize("tilt", [0, 6])
@pytest.mark.parametrize(
    "other",
    [
        disc(1900, 1600, 700),
        disc(1500, 1600, 1400),
        disc(1920, 1500, 300),
        disc(2400, 1920, 300),
        disc(4440, 300, 300),
        shapely.box(3000, 200, 6000, 700),
    ],
)
def test_what_lies_off_the_grid_is_no_core(other, tilt):
    array = found_among(grid(), other, tilt=tilt)
    assert (len(array.off_grid), array.doubts) == (1, [])


def test_a_lane_and_a_lost_column_are_told_apart_and_told_of():
    (lane,) = found_among(grid(6, lane=460)).doubts
    assert "after column 3 is taken for a lane" in lane
    (lost,) = found_among({name: core for name, core in grid(6).items() if name[1] != "4"}).doubts
    assert "No core lies in column 4" in lost


@pytest.mark.parametrize("lost", grid())
def test_any_core_may_be_lost(lost):
    assert not found_among({name: core for name, core in grid().items() if name != lost}).off_grid


def test_control_tissue_is_measured_under_its_own_name(tmp_path):
    control = disc(1900, 1600, 700)
    tissue = shapely.union_all([control, *grid().values()])
    result = known_result(tmp_path / "a.zarr", (6000, 3000), control, tissue, mpp=8)
    with pytest.warns(UserWarning, match="1 piece of tissue.*Off grid"):
        rows = evseg.measure(result, by="cores")["within"]
    assert [row["name"] for row in rows] == [*grid(), "Off grid 1"]
    assert [row["tumor_area_mm2"] > 0 for row in rows] == [False] * 6 + [True]
