"""What each reader has to supply, and the parts that readers share."""

import hashlib
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from napari_evseg.slides.location import Location
from napari_evseg.slides.readers.scenes import SceneChoice
from src_models.errors import EvsegError
from src_models.windows import Box, Pixels, to_rgb

# What each slide library has to supply, and the limits that they share.

MAX_SIDE = 1_000_000
MAX_LEVELS = 64
MAX_PIXELS_AT_ONCE = 1_000_000_000
MAX_TILE_PIXELS = 8192**2
MAX_PIXELS_WITHOUT_PYRAMID = 50_000_000_000
_FIRST_SAMPLES, _FIRST_SAMPLE_BYTES = 64, 16384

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
        """The RGB pixels (y, x, 3) of a box in the level's own coordinates."""

    @abstractmethod
    def close(self) -> None: ...

    def holds(self, box: Box) -> bool:
        """False if the file is known to store nothing in this part of level 0."""
        return True

    def stamp_of_parts(self) -> bytes:
        """Changes when the coarsest level is written to, if `files` may not show that."""
        return b""

    def notes(self) -> list[str]:
        """What was assumed or found missing, as sentences."""
        return []

    def first_digest(self) -> bytes:
        """The hash by which release 0.1 knew a slide: of bytes from all over its file."""
        with self.files[0].open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            digest = hashlib.sha256(str(size).encode())
            step = max(_FIRST_SAMPLE_BYTES, size // _FIRST_SAMPLES)
            for start in [*range(0, size, step), size - _FIRST_SAMPLE_BYTES]:
                file.seek(max(0, start))
                digest.update(file.read(_FIRST_SAMPLE_BYTES))
        return digest.digest()

    def first_misreading(self) -> str:
        """What release 0.1 got wrong about this picture, if anything."""
        return ""

    def release(self) -> None:  # noqa: B027
        """Free what was decoded. Reading may go on."""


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
    """Pillow holds a pixel in four bytes."""
    return 4 * shape[0] * shape[1]


def check_levels(count: int) -> None:
    if count > MAX_LEVELS:
        raise TooLarge(f"it has {count} levels, and the limit is {MAX_LEVELS}")


def without_padding(shape: Shape, tile: Shape, finest: Shape, downsample: float) -> Shape:
    """A level's true shape, where a scanner has padded it to whole tiles.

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
    """The whole tile that holds the top left corner of `part`."""
    top, left = part.top - part.top % tile[0], part.left - part.left % tile[1]
    return Box(top, left, top + tile[0], left + tile[1])


def spread(shape: Shape, count: int, side: int) -> list[Box]:
    """`count` x `count` squares from all over a level."""
    whole = Box(0, 0, *shape)
    tops, lefts = (
        sorted({max(0, (2 * n + 1) * size // (2 * count) - side // 2) for n in range(count)})
        for size in shape
    )
    return [Box(top, left, top + side, left + side) & whole for top in tops for left in lefts]


def as_rgb(values: NDArray[Any], bits: int, mode: str | None = None) -> Pixels:
    """Convert unsigned values (y, x, channels), of which `bits` are in use, to 8-bit RGB."""
    if values.dtype != np.uint8:
        values = np.minimum(values >> (bits - 8), 255).astype(np.uint8)
    mode = mode or ("L", "LA", "RGB", "RGBA")[values.shape[2] - 1]
    return np.asarray(to_rgb(Image.frombytes(mode, values.shape[1::-1], values.tobytes())))


# Units of length, as files spell them.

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


def microns_in(unit: object) -> float:
    """The microns in one of a unit. 0 for a unit that is no length, such as a pixel."""
    word = unicodedata.normalize("NFKC", str(unit)).casefold().strip().removesuffix("s")
    return _MICRONS.get(re.sub("metre$", "meter", word), 0)


# Hashes of a picture that leave out everything else in its file.

SMALL_PIXELS = 2048**2
_SAMPLE_BYTES = 16384
_EVEN_SAMPLES, _LARGEST_SAMPLES = 32, 16
_BAND_PIXELS = 2**22
_PLAIN_RANGE = 24


def of_pieces(file: IO[bytes], offsets: ArrayLike, sizes: ArrayLike) -> bytes:
    """Hash a sample of a picture's compressed tiles, wherever in the file they lie.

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


def of_pixels(reader: Reader, level: int, boxes: Iterable[Box] = ()) -> tuple[bytes, bool]:
    """Hash some boxes or else a whole level, and say whether all of it could be decoded."""
    height, width = reader.shapes[level]
    boxes = list(boxes) or Box(0, 0, height, width).cut(512, _BAND_PIXELS // 512)
    digest, is_sound = hashlib.sha256(), True
    for box in boxes:
        try:
            digest.update(reader.read(level, box).tobytes())
        except Exception as error:  # Each codec has error types of its own.
            # A fault of the drive or the server may pass, and must not rename the slide.
            if getattr(error, "errno", None):
                raise
            is_sound = False
            parts = box.cut(128, 128) if max(box.shape) > 128 else []
            digest.update(of_pixels(reader, level, parts)[0] if parts else b"unreadable")
    return digest.digest(), is_sound


def of_overview(reader: Reader) -> tuple[bytes, bool]:
    """Hash a coarse level, in which every pixel has a share, as `of_pixels` does.

    With no such level, a sample tells pictures full of detail apart. It says nothing of one that is
    largely glass, which is read whole, as showing it or finding its tissue has to anyway.
    """
    sizes = [height * width for height, width in reader.shapes]
    small = [level for level, size in enumerate(sizes) if level and size <= SMALL_PIXELS]
    level = min(small, default=len(sizes) - 1)
    if sizes[level] > SMALL_PIXELS:
        boxes = spread(reader.shapes[level], 8, 32)
        digest, is_sound = of_pixels(reader, level, boxes)
        ranges = (np.ptp(reader.read(level, box), axis=(0, 1)).max() for box in boxes)
        if is_sound and sum(one < _PLAIN_RANGE for one in ranges) < len(boxes) / 4:
            return digest, True
    return of_pixels(reader, level)
