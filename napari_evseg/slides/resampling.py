"""A slide at a chosen resolution, with its origin at the slide's origin."""

import math

import numpy as np
from PIL import Image

from napari_evseg.slides.slide import Slide
from src_models.pixels import RESAMPLING
from src_models.windows import Box, Pixels

# Downsamples are not whole numbers: 2.0005 must serve for 2.
LEVEL_TOLERANCE = 1.05


class Resampled:
    def __init__(self, slide: Slide, mpp: float) -> None:
        self.slide = slide
        size_y, size_x = slide.known_pixel_size()
        self.downsample = mpp / size_y, mpp / size_x
        """Level-0 pixels in one of ours, along y and x."""
        self.height = max(1, int(slide.height / self.downsample[0] + 1e-6))
        self.width = max(1, int(slide.width / self.downsample[1] + 1e-6))
        fine_enough = (
            level
            for level in range(len(slide.shapes))
            if slide.downsamples(level)[1] <= self.downsample[1] * LEVEL_TOLERANCE
        )
        self.level = max(fine_enough, default=0)
        self._zoom = np.divide(self.downsample, slide.downsamples(self.level))

    def from_level0(self, box: Box) -> Box:
        """Our pixels that touch a box of level-0 pixels."""
        y, x = self.downsample
        bottom, right = math.ceil(box.bottom / y), math.ceil(box.right / x)
        inside = Box(0, 0, self.height, self.width)
        return Box(math.floor(box.top / y), math.floor(box.left / x), bottom, right) & inside

    def read(self, box: Box) -> Pixels:
        """A pure function of `box`, so a window never depends on what was read with it."""
        shape = self.slide.shapes[self.level]
        start = np.multiply((box.top, box.left), self._zoom)
        stop = np.minimum(np.multiply((box.bottom, box.right), self._zoom), shape)
        reach = np.maximum(self._zoom, 1)
        first = np.maximum(0, np.floor(start - reach)).astype(int)
        last = np.minimum(shape, np.ceil(stop + reach)).astype(int)
        source = self.slide.levels[self.level][first[0] : last[0], first[1] : last[1]]
        image = Image.fromarray(source.compute(scheduler="synchronous"))
        (top, left), (bottom, right) = start - first, stop - first
        return np.asarray(image.resize(box.shape[::-1], RESAMPLING, (left, top, right, bottom)))
