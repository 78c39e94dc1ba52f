"""What each slide library has to supply."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, Protocol, TypeVar

from src_models.errors import EvsegError
from src_models.windows import Box, Pixels

MAX_FLAT_PIXELS = 1_000_000_000

T = TypeVar("T")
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


class Once(Generic[T]):
    """Decodes on first use. A failure is kept too, or each tile would try the image again."""

    def __init__(self, decode: Callable[[], T]) -> None:
        self._decode = decode
        self._outcome: Future[T] = Future()
        self._decoding = threading.Lock()

    def __call__(self) -> T:
        with self._decoding:
            if not self._outcome.done():
                try:
                    self._outcome.set_result(self._decode())
                except Exception as error:
                    self._outcome.set_exception(error)
        return self._outcome.result()


def check_flat_size(height: int, width: int) -> None:
    """An image without tiles has to fit in memory."""
    if height * width > MAX_FLAT_PIXELS:
        raise ValueError(
            f"it has {width} x {height} pixels, and over {MAX_FLAT_PIXELS:,} need a tiled file"
        )
