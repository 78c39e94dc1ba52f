"""A large pyramidal slide, with copies of the sample's tissue on its glass."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

import napari_evseg as evseg
from napari_evseg.slides import sample

TILE, DOWNSAMPLES = 256, (1, 4, 16, 64)
SECTION_MICRONS, SECTION_TOP = 6144, 500


def write_big_slide(path: Path, side: int, copies: int, mpp: float = 0.25) -> Path:
    """The copies fill the slide row by row. Each is 6 mm wide and holds about 12 mm2 of tissue."""
    picture = Image.fromarray(evseg.open_slide(sample.fetch_sample()).levels[0].compute())
    across = max(1, int(side * mpp / SECTION_MICRONS))
    places = [divmod(number, across) for number in range(copies)]
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for factor in DOWNSAMPLES:
            size = side // factor
            tiff.write(
                _tiles(picture, size, mpp * factor, places),
                shape=(size, size, 3),
                dtype="uint8",
                tile=(TILE, TILE),
                compression="jpeg",
                photometric="ycbcr",
                subfiletype=int(factor > 1),
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    return path


def _tiles(
    picture: Image.Image, size: int, mpp: float, places: list[tuple[int, int]]
) -> Iterator[bytes]:
    period, zoom = round(SECTION_MICRONS / mpp), mpp / sample.MPP
    glass = np.median(np.asarray(picture.crop((0, SECTION_TOP, picture.width, 1600))), (0, 1))

    @cache
    def encoded(corners: tuple[tuple[int, int], ...]) -> bytes:
        """A tile that has the sections' corners at these places."""
        tile = Image.new("RGB", (TILE, TILE), tuple(glass.astype(int).tolist()))
        for y, x in corners:
            left, top = max(0, -x), max(0, -y)
            right, bottom = min(period, TILE - x), min(period, TILE - y)
            box = left * zoom, SECTION_TOP + top * zoom, right * zoom, SECTION_TOP + bottom * zoom
            part = picture.resize((right - left, bottom - top), box=box)
            tile.paste(part, (x + left, y + top))
        return bytes(imagecodecs.jpeg_encode(np.asarray(tile), 80))

    for row, column in np.ndindex(-(-size // TILE), -(-size // TILE)):
        corners = ((y * period - row * TILE, x * period - column * TILE) for y, x in places)
        yield encoded(tuple(at for at in corners if all(-period < side < TILE for side in at)))
