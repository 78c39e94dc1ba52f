"""Vendor formats, through OpenSlide."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import openslide
from PIL import ImageColor

from napari_evseg.slides.readers.reader import PixelSize, Reader, Shape, check_size, without_padding
from src_models.pixels import to_rgb
from src_models.windows import Box, Pixels


class OpenSlideReader(Reader):
    """Reads every format that OpenSlide knows."""

    name = "openslide"

    def __init__(self, path: Path, tiff_sizes: list[PixelSize] | None = None) -> None:
        """`tiff_sizes` is what a TIFF's tags say of its resolution, and None for other files."""
        self._path, self.files = path, [path]
        handle = openslide.OpenSlide(path)
        self._handle: openslide.OpenSlide | None = handle
        self._downsamples = handle.level_downsamples
        self.shapes = [(height, width) for width, height in handle.level_dimensions]
        properties = handle.properties
        self.tile_shapes = [
            (_tile_side(properties, level, "height"), _tile_side(properties, level, "width"))
            for level in range(len(self.shapes))
        ]
        check_size(self.shapes, self.tile_shapes)
        self._was_padded = False
        self._quickhash = properties.get("openslide.quickhash-1", "") if tiff_sizes is None else ""
        red, green, blue, *_ = ImageColor.getrgb(
            "#" + properties.get("openslide.background-color", "ffffff")
        )
        self._background = red, green, blue

        self.stated_sizes = list(tiff_sizes or [])
        if x := properties.get("openslide.mpp-x"):
            self.stated_sizes.append((float(properties.get("openslide.mpp-y", x)), float(x)))
        self.bounds = Box(0, 0, *self.shapes[0])
        if "openslide.bounds-x" in properties:
            top, left, height, width = (
                int(properties[f"openslide.bounds-{key}"]) for key in ("y", "x", "height", "width")
            )
            self.bounds &= Box(top, left, top + height, left + width)

    def drop_padding(self, spacings: Mapping[Shape, float]) -> None:
        """Cut padded levels down to their true size, by the pixel sizes that they state."""
        if finest := spacings.get(self.shapes[0]):
            stored = self.shapes
            self.shapes = [
                without_padding(shape, tile, stored[0], spacings.get(shape, 0) / finest)
                for shape, tile in zip(stored, self.tile_shapes, strict=True)
            ]
            self._was_padded = self.shapes != stored

    def first_digest(self) -> bytes:
        return super().first_digest() + self._quickhash.encode()

    def first_misreading(self) -> str:
        return "its padded levels were read at the wrong scale" if self._was_padded else ""

    def read(self, level: int, box: Box) -> Pixels:
        downsample = self._downsamples[level]
        origin_level0 = round(box.left * downsample), round(box.top * downsample)
        size = box.shape[1], box.shape[0]
        if (handle := self._handle) is None:
            raise ValueError("the slide is closed")
        try:
            image = handle.read_region(origin_level0, level, size)
        except openslide.OpenSlideError:
            # One bad tile breaks a handle for good, maybe through another thread's read.
            if self._handle is not None:
                self._handle = openslide.OpenSlide(self._path)
            with openslide.OpenSlide(self._path) as unshared:
                image = unshared.read_region(origin_level0, level, size)
        return np.asarray(to_rgb(image, self._background))

    def close(self) -> None:
        # Closing a handle that another thread reads from would crash the program. It closes
        # itself once nothing refers to it: at once, or when that read ends.
        self._handle = None


def vendor_of(path: Path) -> str | None:
    return openslide.OpenSlide.detect_format(path)


def _tile_side(properties: Mapping[str, str], level: int, side: str) -> int:
    return int(properties.get(f"openslide.level[{level}].tile-{side}", 256))
