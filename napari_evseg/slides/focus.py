"""Telling whether a scan is out of focus."""

import numpy as np
from scipy import ndimage

from napari_evseg.slides.resampling import ResampledSlide
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE
from src_models.windows import Box, Pixels

BLURRED_PERCENT = 25
"""A scan counts as blurred if this much of its tissue is."""
_MPP, _SIDE, _PLACES = 1.4, 96, 24
_FINE, _COARSE = 1, 3  # The sizes of detail that are compared, in pixels
_LEAST_DETAIL, _SHARP = 1, 0.45


def blurred_percent(slide: Slide, kinds: Pixels) -> float:
    """The share of a sample of places in the tissue map `kinds` that lack fine detail.

    It never enlarges the slide, so a sharp scan stays sharp whatever resolution is stated for it.
    """
    mpp = max(_MPP, *slide.known_pixel_size())
    image = ResampledSlide(slide, mpp)
    cells = np.argwhere(ndimage.binary_erosion(kinds == TISSUE))
    is_blurred = []
    for cell in np.random.default_rng(0).choice(cells, min(_PLACES, len(cells)), replace=False):
        row, column = ((cell + 0.5) * CELL_MICRONS / mpp).astype(int).tolist()
        box = Box.cell(row, column).grown(_SIDE // 2) & Box(0, 0, image.height, image.width)
        pixels, unreadable = image.read(box)
        fine, coarse = _detail(pixels, _FINE), _detail(pixels, _COARSE)
        if coarse > _LEAST_DETAIL and not unreadable.any():
            is_blurred.append(fine < _SHARP * coarse)
    return 100 * float(np.mean(is_blurred)) if is_blurred else 0


def _detail(pixels: Pixels, size: int) -> float:
    """The contrast in green of structures of about this many pixels."""
    green = pixels[..., 1].astype(np.float32)
    narrow, wide = (ndimage.gaussian_filter(green, sigma) for sigma in (size, 2 * size))
    return float(np.sqrt(np.square(narrow - wide).mean()))
