"""An open slide."""

import math
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import dask.array as da
import numpy as np
from PIL import Image

from napari_evseg.slides.reader import PixelSize, Reader, Shape, UnreadableArea
from napari_evseg.tiles import TileCache, TiledArray
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError, cause_of
from src_models.windows import Box, Pixels

TILE = 512
COARSEST_SIDE = 2048
CACHE_BYTES, HALVED_CACHE_BYTES = 128 * 2**20, 256 * 2**20
_UNREADABLE_GREY = 128


class Slide:
    """A slide as a lazy pyramid. Get one from `open_slide`.

    `levels` are dask arrays (y, x, 3) of uint8, finest first. Where the file's own levels end
    above 2,048 pixels a side, halved ones follow. `mpp` is the microns per pixel at level 0,
    or None if unknown.
    """

    def __init__(self, path: Path, reader: Reader, fingerprint: str, mpp: float | None) -> None:
        self.path, self.reader, self.fingerprint = path, reader, fingerprint
        self.height, self.width = reader.shapes[0]
        plausible = (s for s in reader.stated_sizes if all(MIN_MPP <= v <= MAX_MPP for v in s))
        self.pixel_size: PixelSize | None = (mpp, mpp) if mpp else next(plausible, None)
        self.shapes: list[Shape] = list(reader.shapes)
        while max(self.shapes[-1]) > COARSEST_SIDE:
            self.shapes.append((-(-self.shapes[-1][0] // 2), -(-self.shapes[-1][1] // 2)))
        self._cache = TileCache(CACHE_BYTES)
        # Apart, since a halved tile costs many reads, and those would push it out.
        self._halved = TileCache(HALVED_CACHE_BYTES)

    @property
    def mpp(self) -> float | None:
        return sum(self.pixel_size) / 2 if self.pixel_size else None

    @cached_property
    def levels(self) -> list[da.Array]:
        return [self._level(level, strict=True).as_dask() for level in range(len(self.shapes))]

    @cached_property
    def display_levels(self) -> list[da.Array]:
        """As `levels`, but a tile that cannot be decoded is grey instead of an error."""
        return [self._level(level, strict=False).as_dask() for level in range(len(self.shapes))]

    def downsamples(self, level: int) -> tuple[float, float]:
        return self.height / self.shapes[level][0], self.width / self.shapes[level][1]

    def known_pixel_size(self) -> PixelSize:
        if self.pixel_size is None:
            stated = [x for _, x in self.reader.stated_sizes if x and math.isfinite(x)]
            reason = (
                f"states {stated[0]:.4g} microns per pixel, which cannot be right" if stated else ""
            )
            raise EvsegError(
                f"{self.path}: {reason or 'does not state its resolution'}. Give its microns per "
                "pixel with --mpp (about 0.25 for a 40x scan, and 0.5 for 20x)."
            )
        return self.pixel_size

    def describe(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "width": self.width,
            "height": self.height,
            "mpp": self.mpp,
            "levels": [
                {"width": width, "height": height, "downsample": self.width / width}
                for height, width in self.reader.shapes
            ],
            "reader": self.reader.name,
        }

    def close(self) -> None:
        self.reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Slide {self.path.name}, {self.width} x {self.height} px, mpp {self.mpp}>"

    def _level(self, level: int, *, strict: bool) -> TiledArray:
        return TiledArray((*self.shapes[level], 3), TILE, partial(self._tile, level, strict), self)

    def _tile(self, level: int, strict: bool, row: int, column: int) -> Pixels:
        box = Box.cell(row, column).scaled(TILE) & Box(0, 0, *self.shapes[level])
        if level >= len(self.reader.shapes):
            return self._halved.get((level, box, strict), lambda: self._halve(level, box, strict))
        try:
            return self._cache.get((level, box), lambda: self.reader.read(level, box))
        except MemoryError:
            raise
        except Exception as error:  # Each codec has error types of its own.
            if not strict:
                return np.full((*box.shape, 3), _UNREADABLE_GREY, np.uint8)
            raise UnreadableArea(
                f"{self.path}: level {level} cannot be decoded at x {box.left}, y {box.top} "
                f"({cause_of(error)}). Copy or scan the slide again."
            ) from error

    def _halve(self, level: int, box: Box, strict: bool) -> Pixels:
        finer = self._level(level - 1, strict=strict)
        pixels = finer.read(box.scaled(2) & Box(0, 0, *self.shapes[level - 1]))
        return np.asarray(Image.fromarray(pixels).reduce(2))
