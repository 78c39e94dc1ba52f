"""Converting between the slide's pixels and the mask's, and from one level to the next."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

from napari_evseg.result.pyramids import halve, mode
from napari_evseg.result.records.classes import CLASSES, UNLABELLED
from napari_evseg.result.records.frames import MaskFrame, Point
from src_models.windows import Box

FRAME = MaskFrame(mpp=2, downsample=(4, 8))


def halved(corners):
    """One pixel for each four labels, which are a square row by row."""
    squares = np.array(corners, np.uint8).reshape(-1, 2, 2)
    return halve(np.hstack(list(squares)), mode)[0].tolist()


def test_halving_keeps_the_commonest_of_any_classes_and_the_first_corner_in_a_tie():
    corners = list(product((0, 1, 2, 255), repeat=4))
    assert halved(corners) == [Counter(four).most_common(1)[0][0] for four in corners]


def test_two_classes_are_halved_as_stored_results_were():
    corners = list(product((0, 1), repeat=4))
    assert halved(corners) == [2 * a + b + c + d >= 3 for a, b, c, d in corners]


def test_the_codes_of_the_classes_are_those_of_the_format():
    codes = {name: (one.code, one.mask_value) for name, one in CLASSES.items()}
    assert codes == {"tumor": (1, 1), "background": (2, 0), "ignore": (3, 0)}
    assert UNLABELLED == 0


def test_a_frame_swaps_the_axes_and_scales_each_by_its_own_factor():
    assert FRAME.to_slide([(1, 2)]).tolist() == [[16, 4]]
    assert FRAME.to_mask([(16, 4)]).tolist() == [[1, 2]]
    assert FRAME.pixel_at(Point(x=23.9, y=4)) == (1, 2)
    assert FRAME.centre_of(1, 2) == Point(x=20, y=6)
    assert FRAME.box_of((16, 4, 33, 13)) == Box(1, 2, 3, 4)
    assert FRAME.box_around(Box(4, 16, 13, 33)) == Box(1, 2, 4, 5)


def test_a_coarser_level_has_larger_pixels():
    assert FRAME.pixel_area_mm2 == pytest.approx(4e-6)
    assert FRAME.at_level(2) == MaskFrame(mpp=8, downsample=(16, 32))
