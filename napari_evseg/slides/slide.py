"""An open slide."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from napari_evseg.slides.levels import TILE, Levels
from napari_evseg.slides.location import Location
from napari_evseg.slides.reader import PixelSize, Reader, UnreadableArea
from napari_evseg.tiles import TiledArray
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError
from src_models.windows import Box, Pixels

if TYPE_CHECKING:
    import dask.array as da


class Slide:
    """A slide as a lazy pyramid. Get one from `open_slide`.

    `levels` are dask arrays (y, x, 3) of uint8, finest first. Where the file's own levels end
    above 2,048 pixels a side, halved ones follow. `mpp` is the microns per pixel at level 0,
    or None if unknown.
    """

    def __init__(self, path: Location, reader: Reader, fingerprint: str, mpp: float | None) -> None:
        self.path, self.reader, self.fingerprint = path, reader, fingerprint
        self.height, self.width = reader.shapes[0]
        plausible = (s for s in reader.stated_sizes if all(MIN_MPP <= v <= MAX_MPP for v in s))
        self.pixel_size: PixelSize | None = (mpp, mpp) if mpp else next(plausible, None)
        self.tiles = Levels(reader, fingerprint)
        self.shapes = self.tiles.shapes

    @property
    def mpp(self) -> float | None:
        return sum(self.pixel_size) / 2 if self.pixel_size else None

    @cached_property
    def levels(self) -> list[da.Array]:
        return self._pyramid(self._sound_tile)

    @cached_property
    def display_levels(self) -> list[da.Array]:
        """As `levels`, but a tile that cannot be decoded is grey instead of an error."""
        return self._pyramid(self.tiles.tile)

    @property
    def origin_level0(self) -> tuple[int, int]:
        """x and y of the scanned area's corner, from which QuPath counts."""
        return self.reader.bounds.left, self.reader.bounds.top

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
        self.tiles.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Slide {self.path.name}, {self.width} x {self.height} px, mpp {self.mpp}>"

    def _pyramid(self, tile: Callable[[int, int, int], Pixels]) -> list[da.Array]:
        return [
            TiledArray((*shape, 3), TILE, partial(tile, level), self).as_dask()
            for level, shape in enumerate(self.shapes)
        ]

    def _sound_tile(self, level: int, row: int, column: int) -> Pixels:
        pixels = self.tiles.tile(level, row, column)
        for hole in self.tiles.holes(level, Box.cell(row, column).scaled(TILE)):
            raise UnreadableArea(
                f"{self.path}: level {level} cannot be decoded at x {hole.left}, y {hole.top} "
                f"({self.tiles.last_failure}). Copy or scan the slide again."
            )
        return pixels
