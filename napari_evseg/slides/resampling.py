"""A slide at a chosen resolution, with its origin at the slide's origin."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_evseg.slides.slide import Slide
from src_models.pixels import RESAMPLING
from src_models.windows import Box, Pixels

# Downsamples are not whole numbers: 2.0005 must serve for 2.
LEVEL_TOLERANCE = 1.05


class ResampledSlide:
    """A slide at `mpp` microns per pixel, read from its nearest finer level."""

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
        return box.divided(*self.downsample) & Box(0, 0, self.height, self.width)

    def is_blank(self, box: Box) -> bool:
        """Whether the file stores nothing there, so that it is white."""
        return not self.slide.reader.holds(box.grown(2).divided(*np.reciprocal(self.downsample)))

    def read(self, box: Box) -> tuple[Pixels, NDArray[np.bool_]]:
        """The pixels, and which of them are unreadable. Those are white, like glass.

        A pure function of `box`, so a window never depends on what was read with it.
        """
        shape = self.slide.shapes[self.level]
        start = np.multiply((box.top, box.left), self._zoom)
        stop = np.minimum(np.multiply((box.bottom, box.right), self._zoom), shape)
        reach = np.maximum(self._zoom, 1)
        first = np.maximum(0, np.floor(start - reach)).astype(int)
        last = np.minimum(shape, np.ceil(stop + reach)).astype(int)
        source = Box(*first.tolist(), *last.tolist())
        # Not through the level's dask array, whose graph would cost more than the decoding.
        pixels = self.slide.tiles.read(self.level, source)
        unreadable = np.zeros(box.shape, bool)
        for hole in self.slide.tiles.holes(self.level, source):
            pixels[hole.within(source)] = 255
            lost = hole.divided(*self._zoom) & box
            unreadable[lost.within(box)] = True
        (top, left), (bottom, right) = start - first, stop - first
        image = Image.fromarray(pixels)
        image = image.resize(box.shape[::-1], RESAMPLING, (left, top, right, bottom))
        return np.asarray(image), unreadable
