"""Hashes of a picture that leave out everything else in its file."""

import hashlib
from collections.abc import Iterable
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from napari_evseg.slides.readers.reader import Reader, spread
from src_models.windows import Box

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
