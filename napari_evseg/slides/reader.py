"""What each slide library has to supply."""

from typing import Protocol

from src_models.errors import EvsegError
from src_models.windows import Box, Pixels

Shape = tuple[int, int]
PixelSize = tuple[float, float]
"""Microns per level-0 pixel, along y and x."""


class UnreadableArea(EvsegError):
    """A part of a slide cannot be decoded. The rest may be sound."""


class Reader(Protocol):
    name: str
    shapes: list[Shape]
    """Height and width of each level, finest first."""
    bounds: Box
    """The scanned part of level 0."""
    stated_sizes: list[PixelSize]
    """What the file says of its resolution, most trusted first, plausible or not."""

    def read(self, level: int, box: Box) -> Pixels:
        """RGB, in the level's own coordinates."""

    def close(self) -> None: ...
