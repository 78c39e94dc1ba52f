"""Flags packed 64 to a word, so that a chunk of millions of pixels is counted in microseconds."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numcodecs import Blosc
from numpy.typing import NDArray

from napari_evseg.result import pyramids
from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import Cell
from napari_evseg.result.records.classes import TUMOR_CLASS

Words = NDArray[np.uint64]
"""(rows, words). The lowest bit of a row's first word is its first pixel."""
Integers = NDArray[np.int64]
WORD = 64
_ROWS_A_STEP = 256  # So many rows stay in the processor's cache while they are grown.
T = TypeVar("T")
Item = TypeVar("Item")
_THREADS = min(4, os.cpu_count() or 1)
_KEPT_BYTES = 256 * 2**20
_CODEC = Blosc("lz4", shuffle=Blosc.NOSHUFFLE)


class Spans(NamedTuple):
    """Runs of pixels along rows, in the order of the shapes that they belong to."""

    shape: Integers
    row: Integers
    start: Integers
    stop: Integers

    def between(self, left: int, right: int) -> "Spans":
        """Return the parts that lie between two columns, counted from the left one."""
        start, stop = np.maximum(self.start, left) - left, np.minimum(self.stop, right) - left
        kept = start < stop
        return Spans(self.shape[kept], self.row[kept], start[kept], stop[kept])


def packed(flags: NDArray[np.bool_ | np.uint8]) -> Words:
    octets = np.packbits(flags, axis=1, bitorder="little")
    if spare := -octets.shape[1] % 8:
        octets = np.pad(octets, ((0, 0), (0, spare)))
    return np.ascontiguousarray(octets).view("<u8")


def unpacked(words: Words) -> NDArray[np.bool_]:
    octets = np.ascontiguousarray(words).view(np.uint8)
    return np.unpackbits(octets, axis=1, bitorder="little").view(bool)


class SpanCounter:
    """Counts the flags under some spans, in any number of planes of one width."""

    def __init__(self, spans: Spans, width: int) -> None:
        self._firsts = np.flatnonzero(np.diff(spans.shape, prepend=-1))
        self.shapes = spans.shape[self._firsts]
        self.pixels = np.add.reduceat(spans.stop - spans.start, self._firsts)
        row_start, last = spans.row * math.ceil(width / WORD), spans.stop - 1
        self._first_word, self._last_word = row_start + (spans.start >> 6), row_start + (last >> 6)
        ones = ~np.uint64(0)
        self._from_start = ones << (spans.start & 63).astype(np.uint64)
        self._after_last = ~(ones >> (63 - (last & 63)).astype(np.uint64))

    def count(self, plane: Words) -> Integers:
        """Count the flags that lie in each of `shapes`."""
        words = plane.ravel()
        running = np.cumsum(np.bitwise_count(words), dtype=np.int32)
        counts = running[self._last_word] - running[self._first_word]
        counts += np.bitwise_count(words[self._first_word] & self._from_start)
        counts -= np.bitwise_count(words[self._last_word] & self._after_last)
        return np.add.reduceat(counts, self._firsts, dtype=np.int64)


def places_in_runs(lengths: Integers) -> tuple[Integers, Integers]:
    """Lay runs end to end, and return the run of each place and how far along it that lies."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]


def dilated(words: Words, radius: int) -> Words:
    """Grow the flags by a disc that is `2 * radius + 1` pixels across."""
    grown = np.zeros((len(words) + 2 * radius, words.shape[1]), words.dtype)
    for top in range(0, len(words), _ROWS_A_STEP):
        wide, reach = words[top : top + _ROWS_A_STEP], 0
        for rise in range(radius, -1, -1) if wide.any() else ():
            while reach < math.isqrt(radius * (radius + 1) - rise * rise):
                wide, reach = _widened(wide), reach + 1
            for row in {top + radius - rise, top + radius + rise}:
                grown[row : row + len(wide)] |= wide
    return grown[radius : radius + len(words)]


def _widened(words: Words) -> Words:
    """Grow the flags by one pixel to the left and to the right."""
    wide: Words = words | (words << np.uint64(1)) | (words >> np.uint64(1))
    wide[:, 1:] |= words[:, :-1] >> np.uint64(63)
    wide[:, :-1] |= words[:, 1:] << np.uint64(63)
    return wide


@dataclass
class _Kept:
    chunks: dict[Cell, bytes] = field(default_factory=dict)
    size: int = 0


_kept: WeakKeyDictionary[Mask, _Kept] = WeakKeyDictionary()
_keeping = threading.Lock()


class PackedChunk:
    """The class codes of one chunk, as a plane of flags for each of their binary digits.

    Decoding a chunk takes longer than all that is done with it, and both outlining and counting
    need it. So its flags are kept, compressed, for as long as the `Mask` lives.
    """

    def __init__(self, mask: Mask, cell: Cell) -> None:
        box = mask.extent(cell)
        self._shape = box.shape[0], -(-box.shape[1] // WORD)
        with _keeping:
            kept = _kept.setdefault(mask, _Kept())
        if data := kept.chunks.get(cell):
            self._digits = list(np.frombuffer(_CODEC.decode(data), "<u8").reshape(-1, *self._shape))
            return
        if mask.legend:
            codes = mask.read_classes(box)
            digits = range(max(1, int(codes.max()).bit_length()))
            self._digits = [packed(codes & np.uint8(1 << digit)) for digit in digits]
        else:
            self._digits = [packed(mask.read(box))]
        if kept.size < _KEPT_BYTES:
            kept.chunks[cell] = data = _CODEC.encode(np.stack(self._digits))
            kept.size += len(data)

    @property
    def tumor(self) -> Words:
        return self.where(TUMOR_CLASS.code)

    def where(self, code: int) -> Words:
        """Flag the pixels of one class."""
        if code >> len(self._digits):
            return np.zeros(self._shape, "<u8")
        planes = (plane if code >> at & 1 else ~plane for at, plane in enumerate(self._digits))
        return reduce(np.bitwise_and, planes)

    def whole_tumor(self) -> Words:
        """Return `tumor`, padded to a chunk's full size where the mask ends."""
        rows, words = self._shape
        return np.pad(self.tumor, ((0, pyramids.CHUNK - rows), (0, pyramids.CHUNK // WORD - words)))


def on_threads(work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
    """Map on a few threads, in order. Decoding and counting chunks both release the GIL."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
