"""An open slide, at its own resolution or at a chosen one."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import asdict
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_evseg.slides.example import mark
from napari_evseg.slides.identity import Identity
from napari_evseg.slides.levels import TILE, Levels
from napari_evseg.slides.location import Location
from napari_evseg.slides.readers.pixels import ORIENTATIONS, TurnedReader
from napari_evseg.slides.readers.reader import PixelSize, Reader, UnreadableArea
from napari_evseg.slides.tiles import TiledArray, release_freed_memory
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError
from src_models.windows import RESAMPLING, Box, Pixels

if TYPE_CHECKING:
    import dask.array as da

LEVEL_TOLERANCE = 1.05
"""How much coarser than asked a level may be. Downsamples are not whole: 2.0005 serves for 2."""


class UnknownResolution(EvsegError):
    """A slide states no microns per pixel that can be right, and was given none."""


class Slide:
    """A slide as a lazy pyramid of RGB pixels.

    Get one from `open_slide`. Close it when you are done, or use it in a `with` block.

    Attributes
    ----------
    path : pathlib.Path or Remote
        The absolute path of the file or folder, or its URL.
    height, width : int
        The size of level 0 in pixels.
    shapes : list of tuple of int
        The (height, width) of each of `levels`.
    pixel_size : tuple of float or None
        Microns per level-0 pixel along (y, x), or None if they are not known.
    scenes : list of Scene
        The scans in the file, each with its `number`, `name`, `height` and `width`. It is empty if
        the file holds only one.
    series : int or None
        The number of this scan among `scenes`, from 1. None if the file holds only one.
    scene_name : str
        The name of this scan among `scenes`, or an empty string.
    orientation : int
        How the stored picture was turned for reading, as a TIFF orientation number. 1 is unturned.

    Notes
    -----
    Level 0 is the finest. Arrays are indexed (y, x), whereas points on a slide are given as (x, y)
    in level-0 pixels. Both count from the top left corner of the upright picture.
    """

    def __init__(
        self,
        path: Location,
        stored: Reader,
        identity: Identity,
        mpp: float | None,
        orientation: int | None = None,
    ) -> None:
        self.path, self._stored, self._identity = path, stored, identity
        self.orientation = orientation or stored.orientation
        self.reader = reader = (
            stored if self.orientation == 1 else TurnedReader(stored, self.orientation)
        )
        self.height, self.width = reader.shapes[0]
        plausible = (s for s in reader.stated_sizes if all(MIN_MPP <= v <= MAX_MPP for v in s))
        self.pixel_size: PixelSize | None = (mpp, mpp) if mpp else next(plausible, None)
        self.scenes, self.series = list(stored.choice.scenes), stored.choice.number
        self.scene_name = self.scenes[self.series - 1].name if self.series else ""
        self.tiles = Levels(reader, identity.cache_key(self.orientation))
        self.shapes = self.tiles.shapes
        # What others have worked out from the pixels, such as the tissue map. Closing empties it.
        self.remembered: dict[Hashable, Any] = {}
        self._views = [self]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the picture and of how it is turned, by which results know their slide.

        Moving, renaming or de-identifying the file leaves it the same.
        """
        return self._identity.fingerprint(self.orientation)

    @property
    def first_fingerprint(self) -> str | None:
        """The hash by which release 0.1 knew this slide. None for a scan that it never opened."""
        return self._identity.first_fingerprint

    def matches(self, fingerprint: str) -> bool:
        """Whether a result's fingerprint is of this slide, by any release and turned any way."""
        return self._identity.orientation_of(fingerprint) is not None

    def in_frame_of(self, fingerprint: str) -> Slide:
        """Return this slide turned as it was for a result. Closing either closes both."""
        orientation = self._identity.orientation_of(fingerprint) or self.orientation
        view = next((view for view in self._views if view.orientation == orientation), None)
        if view is None:
            view = Slide(self.path, self._stored, self._identity, None, orientation)
            view._views = self._views
            self._views.append(view)
        is_swapped = ORIENTATIONS[orientation][0] != ORIENTATIONS[self.orientation][0]
        size = self.pixel_size
        view.pixel_size = (size[1], size[0]) if size and is_swapped else size
        return view

    @cached_property
    def misread_at_first(self) -> str:
        """What release 0.1 got wrong about this picture, in words. Empty if nothing."""
        with self._identity.reading() as reader:
            return reader.first_misreading()

    def check_unchanged(self) -> None:
        """Raise an `EvsegError` if the file was overwritten since it was opened. It is quick."""
        self._identity.check_unchanged()

    @cached_property
    def notes(self) -> list[str]:
        """What was assumed or left out in reading the file, as sentences."""
        with self._identity.reading() as reader:
            notes = [*reader.choice.notes, *reader.notes()]
        if self.orientation != self._stored.orientation:
            notes.append("It is turned as it was for its result, and not as its file says.")
        elif self.orientation != 1:
            notes.append(
                "It was turned upright, as its orientation tag says. Outlines from or for a "
                "program that ignores that tag will not fit."
            )
        return notes

    @cached_property
    def is_example(self) -> bool:
        """Whether this is the drawn example, which is not real tissue."""
        return mark.is_example(self.path)

    @property
    def mpp(self) -> float | None:
        """Microns per pixel at level 0, as the mean of `pixel_size`. None if they are not known."""
        return sum(self.pixel_size) / 2 if self.pixel_size else None

    @cached_property
    def levels(self) -> list[da.Array]:
        """The pyramid, as lazy dask arrays (y, x, 3) of uint8 RGB, finest first.

        Where the file's own levels end above 2,048 pixels a side, halved ones follow. Computing a
        part that cannot be decoded raises an `EvsegError`.
        """
        return self._pyramid(self._sound_tile)

    @cached_property
    def display_levels(self) -> list[da.Array]:
        """The pyramid for a viewer: as `levels`, but it never raises.

        A tile is grey if it cannot be decoded, and once the slide is closed.
        """
        return self._pyramid(self.tiles.tile_to_show)

    @property
    def origin_level0(self) -> tuple[int, int]:
        """The (x, y) of the scanned area's corner in level-0 pixels, from which QuPath counts."""
        return self.reader.bounds.left, self.reader.bounds.top

    def downsamples(self, level: int) -> tuple[float, float]:
        """How much coarser a level is than level 0.

        Parameters
        ----------
        level : int
            An index into `levels`.

        Returns
        -------
        tuple of float
            The level-0 pixels in one pixel of that level, along (y, x).
        """
        return self.height / self.shapes[level][0], self.width / self.shapes[level][1]

    def known_pixel_size(self) -> PixelSize:
        """Get `pixel_size`, for work that cannot do without it.

        Returns
        -------
        tuple of float
            Microns per level-0 pixel along (y, x).

        Raises
        ------
        EvsegError
            If the file states no plausible resolution, and `open_slide` was given none.
        """
        if self.pixel_size is None:
            stated = [x for _, x in self.reader.stated_sizes if x and math.isfinite(x)]
            reason = (
                f"states {stated[0]:.4g} microns per pixel, which cannot be right" if stated else ""
            )
            raise UnknownResolution(
                f"{self.path}: {reason or 'does not state its resolution'}. Give its microns per "
                "pixel, about 0.25 for a 40x scan and 0.5 for 20x (--mpp, or mpp= in Python)."
            )
        return self.pixel_size

    def describe(self) -> dict[str, Any]:
        """Collect the facts that `evseg info --json` prints.

        Returns
        -------
        dict
            `path`; `width` and `height` in level-0 pixels; `mpp`; the file's own `levels`, each
            with its `width`, `height` and `downsample`; `reader`; `series`; `scenes`; `notes`; and
            `example`.
        """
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
            "series": self.series,
            "scenes": [asdict(scene) for scene in self.scenes],
            "notes": self.notes,
            "example": self.is_example,
        }

    def close(self) -> None:
        """Close the slide's files, and free its cached tiles and any decoded picture.

        The size, the resolution and the fingerprint stay available. Compute what you need of
        `levels` first. It is safe to close a slide twice, or while another thread reads it.
        """
        self._identity.is_closed = True
        for view in self._views:
            view.tiles.close()
            view.remembered.clear()
        release_freed_memory()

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
        """Return a tile, or raise `UnreadableArea` if any of it cannot be decoded."""
        pixels = self.tiles.tile(level, row, column)
        for hole in self.tiles.holes(level, Box.cell(row, column).scaled(TILE)):
            if self.tiles.is_closed:
                raise UnreadableArea(f"{self.path}: has been closed. Open it again to read it.")
            raise UnreadableArea(
                f"{self.path}: level {level} cannot be decoded at x {hole.left}, y {hole.top} "
                f"({self.tiles.last_failure}). Copy or scan the slide again."
            )
        return pixels


class ResampledSlide:
    """A slide at `mpp` microns per pixel, with the same origin, from its nearest finer level."""

    def __init__(self, slide: Slide, mpp: float) -> None:
        self.slide = slide
        size_y, size_x = slide.known_pixel_size()
        self.downsample = mpp / size_y, mpp / size_x
        """Level-0 pixels in one resampled pixel, along y and x."""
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
        """Return the box of resampled pixels that touch a box of level-0 pixels."""
        return box.divided(*self.downsample) & Box(0, 0, self.height, self.width)

    def is_blank(self, box: Box) -> bool:
        """Whether the file stores nothing there, so that it is white."""
        return not self.slide.reader.holds(box.grown(2).divided(*np.reciprocal(self.downsample)))

    def read(self, box: Box) -> tuple[Pixels, NDArray[np.bool_]]:
        """Return a box's pixels, and which of them are unreadable. Those are white, like glass.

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
