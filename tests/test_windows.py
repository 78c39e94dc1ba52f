import numpy as np
import pytest
import torch
import torch.nn.functional as F

from src_models.windows import Box, WindowGrid, blend, is_tumor, upsample


def random_grid_and_box(seed):
    rng = np.random.default_rng(seed)
    grid = WindowGrid(*rng.integers(1, 150, 2).tolist(), 32, int(rng.integers(8, 33)))
    (top, bottom), (left, right) = (
        np.sort(rng.choice(size + 1, 2, replace=False)).tolist() for size in grid.image.shape
    )
    return rng, grid, Box(top, left, bottom, right)


@pytest.mark.parametrize("seed", range(30))
def test_windows_cover_the_image_and_touching_finds_exactly_those_on_a_box(seed):
    _, grid, box = random_grid_and_box(seed)
    assert grid.extent(grid.windows) == grid.image
    on_box = [c for c in grid.windows.cells() if min((grid.extent(Box.cell(*c)) & box).shape)]
    assert grid.touching(box).cells() == on_box


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("mode", ["mean", "ramp"])
def test_blending_a_box_equals_that_part_of_the_whole(seed, mode):
    rng, grid, box = random_grid_and_box(seed)
    outputs = {cell: rng.random((8, 8), np.float32) for cell in grid.windows.cells()}
    part = blend(grid, box, [(cell, outputs[cell]) for cell in grid.touching(box).cells()], mode)
    np.testing.assert_array_equal(part, blend(grid, grid.image, outputs.items(), mode)[box.slices])


def test_overlaps_are_averaged_or_cross_faded():
    grid = WindowGrid(8, 12, 8, 4)
    outputs = [((0, 0), np.zeros((2, 2), np.float32)), ((0, 1), np.ones((2, 2), np.float32))]
    assert blend(grid, grid.image, outputs, "mean")[4, 3:9].tolist() == [0, *[128] * 4, 255]
    assert blend(grid, grid.image, outputs, "ramp")[4, 3:9].tolist() == [0, 51, 102, 153, 204, 255]


def test_upsampling_is_torchs_bilinear():
    coarse = torch.rand(2, 1, 14, 14)
    expected = F.interpolate(coarse, scale_factor=4, mode="bilinear")
    np.testing.assert_allclose(upsample(coarse.numpy(), 56), expected, atol=1e-6)


def test_tumor_is_what_lies_above_the_threshold():
    stored = np.arange(256, dtype=np.uint8)
    for threshold in (0.001, 0.25, 0.5, 0.999):
        np.testing.assert_array_equal(is_tumor(stored, threshold), stored / 255 > threshold)


@pytest.mark.parametrize("seed", range(30))
def test_each_cell_is_taken_from_its_own_place_in_the_nearest_window(seed):
    _, grid, _ = random_grid_and_box(seed)
    for axis in (0, 1):
        windows, pixels, cells = grid.cells_along(axis, 8)
        centres = np.arange(2, grid.image.shape[axis] + 2, 4)
        apart = np.abs(centres[:, None] - 16 - np.arange(grid.windows.shape[axis]) * grid.stride)
        assert (apart[range(len(centres)), windows] == apart.min(1)).all()
        assert (np.minimum(centres - windows * grid.stride, 31) == pixels).all()
        assert (pixels // 4 == cells).all()
