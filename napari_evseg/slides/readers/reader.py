"""The interface of a slide reader, and the limits, units and hashes that readers share."""

import hashlib
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from napari_evseg.slides.location import Location
from napari_evseg.slides.readers.scenes import SceneChoice
from src_models.errors import EvsegError
from src_models.windows import Box, Pixels

MAX_SIDE = 1_000_000
MAX_LEVELS = 64
MAX_PIXELS_AT_ONCE = 1_000_000_000
MAX_TILE_PIXELS = 8192**2
MAX_PIXELS_WITHOUT_PYRAMID = 50_000_000_000
_SAMPLE_BYTES = 16384
_FIRST_SAMPLES, _EVEN_SAMPLES, _LARGEST_SAMPLES = 64, 32, 16
_SPELLINGS = {
    1e-6: "pm picometer",
    1e-4: "å angstrom",
    1e-3: "nm nanometer",
    # ImageJ escapes the sign, and some tools write its UTF-8 bytes as Latin-1.
    1.0: r"μm um micron micrometer \u00b5m âμm",
    1e3: "mm millimeter",
    1e4: "cm centimeter",
    25400.0: "in inch inche",
    1e6: "m meter",
}
_MICRONS = {word: microns for microns, words in _SPELLINGS.items() for word in words.split()}

Shape = tuple[int, int]
PixelSize = tuple[float, float]
"""Microns per level-0 pixel, along y and x."""


class UnreadableArea(EvsegError):
    """A part of a slide cannot be decoded. The rest may be sound."""


class SlideChanged(EvsegError):
    """The file is no longer the one that was opened."""


class TooLittleMemory(EvsegError, MemoryError):
    """What must be decoded at once does not fit. That is no fault of the slide."""


class TooLarge(ValueError):
    """A sound file that is past one of our limits."""


class Reader(ABC):
    """One scan in a file, as levels from which boxes of pixels can be read."""

    name: str
    shapes: list[Shape]
    """Height and width of each level, finest first."""
    tile_shapes: list[Shape]
    """What each level decodes at once, and loses to one fault."""
    bounds: Box
    """The scanned part of level 0."""
    stated_sizes: list[PixelSize]
    """What the file says of its resolution, most trusted first, plausible or not."""
    files: Sequence[Location]
    """Whoever overwrites the slide changes at least one of these. The main file is first."""
    choice = SceneChoice()
    """Which of the file's scans this is."""
    orientation = 1
    """How the stored picture is to be turned, by the numbers of TIFF and EXIF."""
    digest: bytes | None = None
    """A hash of the picture's compressed data, and of nothing else in the file."""
    is_exact = False
    """Whether every decoder gives the same values, which is not so for JPEG."""

    @abstractmethod
    def read(self, level: int, box: Box) -> Pixels:
        """Decode a box, given in the level's own coordinates, as RGB pixels (y, x, 3)."""

    @abstractmethod
    def close(self) -> None: ...

    def holds(self, box: Box) -> bool:
        """Whether the file may store anything in a box of level 0."""
        return True

    def stamp_of_parts(self) -> bytes:
        """Return what changes when the coarsest level is written, if `files` may not show it."""
        return b""

    def notes(self) -> list[str]:
        """Return what was assumed or found missing, as sentences."""
        return []

    def first_digest(self) -> bytes:
        """Hash bytes from all over the file, which is how release 0.1 knew a slide."""
        with self.files[0].open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            digest = hashlib.sha256(str(size).encode())
            step = max(_SAMPLE_BYTES, size // _FIRST_SAMPLES)
            for start in [*range(0, size, step), size - _SAMPLE_BYTES]:
                file.seek(max(0, start))
                digest.update(file.read(_SAMPLE_BYTES))
        return digest.digest()

    def first_misreading(self) -> str:
        """Say what release 0.1 got wrong about this picture. Empty if nothing."""
        return ""

    def release(self) -> None:  # noqa: B027
        """Free what was decoded, and forget what failed. Reading may go on."""


def check_size(shapes: list[Shape], tile_shapes: list[Shape]) -> None:
    """Refuse a picture that is empty or past our limits, before anything is decoded."""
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


def bytes_to_decode(shape: Shape) -> int:
    """Return the memory that a picture takes in Pillow, at four bytes a pixel."""
    return 4 * shape[0] * shape[1]


def check_levels(count: int) -> None:
    if count > MAX_LEVELS:
        raise TooLarge(f"it has {count} levels, and the limit is {MAX_LEVELS}")


def without_padding(shape: Shape, tile: Shape, finest: Shape, downsample: float) -> Shape:
    """Return a level's true shape, which is smaller if a scanner has padded it to whole tiles.

    Only its stated spacing then gives its scale. A spacing that does not explain the level's size
    is taken to be wrong.
    """
    if not downsample > 1:
        return shape
    if abs(downsample / round(downsample) - 1) < 0.01:  # Spacings are stated to few digits.
        downsample = round(downsample)
    height, width = (max(1, round(side / downsample)) for side in finest)
    sides = list(zip(shape, (height, width), tile, strict=True))
    is_padded = all(size % step == 0 and 0 <= size - true < step for size, true, step in sides)
    return (
        (height, width) if is_padded and any(size - true > 1 for size, true, _ in sides) else shape
    )


def tile_around(part: Box, tile: Shape) -> Box:
    """Return the whole tile that holds the top left corner of `part`."""
    top, left = part.top - part.top % tile[0], part.left - part.left % tile[1]
    return Box(top, left, top + tile[0], left + tile[1])


def sample_squares(shape: Shape, count: int, side: int) -> list[Box]:
    """Return `count` x `count` squares, spread evenly over a level."""
    whole = Box(0, 0, *shape)
    tops, lefts = (
        sorted({max(0, (2 * n + 1) * size // (2 * count) - side // 2) for n in range(count)})
        for size in shape
    )
    return [Box(top, left, top + side, left + side) & whole for top in tops for left in lefts]


def microns_in(unit: object) -> float:
    """Return the microns in a unit as a file spells it. 0 if it is no length, such as a pixel."""
    word = unicodedata.normalize("NFKC", str(unit)).casefold().strip().removesuffix("s")
    return _MICRONS.get(re.sub("metre$", "meter", word), 0)


def hash_segments(file: IO[bytes], offsets: ArrayLike, sizes: ArrayLike) -> bytes:
    """Hash a sample of a picture's compressed tiles or strips, wherever in the file they lie.

    A change to a tile nearly always changes its size, so the sizes speak for the whole picture.
    """
    starts, lengths = np.asarray(offsets, "<i8"), np.asarray(sizes, "<i8")
    digest, ends = hashlib.sha256(lengths.tobytes()), np.cumsum(lengths)
    total = int(lengths.sum())
    places = set(range(0, total, max(_SAMPLE_BYTES, total // _EVEN_SAMPLES)))
    fullest = np.flatnonzero(lengths)
    fullest = fullest[np.argsort(-lengths[fullest], kind="stable")[:_LARGEST_SAMPLES]]
    for place in sorted(places.union((ends - lengths)[fullest].tolist())):
        piece = np.searchsorted(ends, place, "right")
        left = int(ends[piece]) - place
        file.seek(int(starts[piece] + lengths[piece]) - left)
        digest.update(file.read(min(_SAMPLE_BYTES, left)))
    return digest.digest()
