"""A large pyramidal slide, with copies of the sample's tissue on its glass."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

import napari_evseg as evseg
from napari_evseg import sample

MPP, TILE, DOWNSAMPLES = 0.5, 256, (1, 4, 16)
PERIOD = 12288
COPIES = 3
"""Along each side. A copy holds about 13 mm2 of tissue."""


def write_big_slide(path: Path, side: int) -> None:
    pixels = evseg.open_slide(sample.fetch_sample()).levels[0].compute()
    extent = PERIOD * MPP / sample.MPP
    section = Image.fromarray(pixels).resize((PERIOD, PERIOD), box=(0, 500, extent, 500 + extent))
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for factor in DOWNSAMPLES:
            size = side // factor
            tiff.write(
                _tiles(np.asarray(section.reduce(factor)), size),
                shape=(size, size, 3),
                dtype="uint8",
                tile=(TILE, TILE),
                compression="jpeg",
                photometric="ycbcr",
                subfiletype=int(factor > 1),
                resolution=(1e4 / MPP / factor,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )


def _tiles(section: np.ndarray, size: int) -> Iterator[bytes]:
    period = len(section) // TILE
    glass = np.full((TILE, TILE, 3), np.median(section[: len(section) // 8], (0, 1)), np.uint8)

    @cache
    def encoded(place: tuple[int, int] | None) -> bytes:
        tile = section[place[0] * TILE :, place[1] * TILE :][:TILE, :TILE] if place else glass
        return bytes(imagecodecs.jpeg_encode(np.ascontiguousarray(tile), 80))

    for row, column in np.ndindex(-(-size // TILE), -(-size // TILE)):
        is_tissue = all(0 <= at - period // 3 < COPIES * period for at in (row, column))
        place = tuple((at - period // 3) % period for at in (row, column))
        yield encoded(place if is_tissue else None)
