"""What each slide library has to supply, and the limits that they share."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from src_models.errors import EvsegError
from src_models.pixels import to_rgb
from src_models.windows import Box, Pixels

MAX_SIDE = 1_000_000
MAX_LEVELS = 64
MAX_PIXELS_AT_ONCE = 1_000_000_000
MAX_TILE_PIXELS = 8192**2
MAX_PIXELS_WITHOUT_PYRAMID = 50_000_000_000

Shape = tuple[int, int]
PixelSize = tuple[float, float]
"""Microns per level-0 pixel, along y and x."""


class UnreadableArea(EvsegError):
    """A part of a slide cannot be decoded. The rest may be sound."""


class TooLarge(ValueError):
    """A sound file that is past one of our limits."""


class Reader(Protocol):
    name: str
    shapes: list[Shape]
    """Height and width of each level, finest first."""
    tile_shapes: list[Shape]
    """What each level decodes at once, and loses to one fault."""
    bounds: Box
    """The scanned part of level 0."""
    stated_sizes: list[PixelSize]
    """What the file says of its resolution, most trusted first, plausible or not."""

    def read(self, level: int, box: Box) -> Pixels:
        """RGB, in the level's own coordinates."""

    def close(self) -> None: ...


def check_size(shapes: list[Shape], tile_shapes: list[Shape]) -> None:
    """From the header alone, before anything is decoded."""
    check_levels(len(shapes))
    for (height, width), (rows, columns) in zip(shapes, tile_shapes, strict=True):
        size = f"it has {width} x {height} pixels"
        if not height or not width:
            raise ValueError(size)
        if max(height, width) > MAX_SIDE:
            raise TooLarge(f"{size}, and the limit is {MAX_SIDE:,} a side")
        if rows * columns > (MAX_PIXELS_AT_ONCE if columns >= width else MAX_TILE_PIXELS):
            raise TooLarge(f"{size}, in pieces of {columns} x {rows} that are too large to decode")
    if shapes[-1][0] * shapes[-1][1] > MAX_PIXELS_WITHOUT_PYRAMID:
        raise TooLarge(f"its smallest level has over {MAX_PIXELS_WITHOUT_PYRAMID:,} pixels")


def check_levels(count: int) -> None:
    if count > MAX_LEVELS:
        raise TooLarge(f"it has {count} levels, and the limit is {MAX_LEVELS}")


def as_rgb(values: NDArray[Any], bits: int, mode: str | None = None) -> Pixels:
    """From unsigned (y, x, channels), of which `bits` are in use."""
    if values.dtype != np.uint8:
        values = np.minimum(values >> (bits - 8), 255).astype(np.uint8)
    mode = mode or ("L", "LA", "RGB", "RGBA")[values.shape[2] - 1]
    return np.asarray(to_rgb(Image.frombytes(mode, values.shape[1::-1], values.tobytes())))
