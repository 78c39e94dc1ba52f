"""A mask's chunks as packed flags.

Decoding a chunk takes longer than all that is done with it, and both outlining and counting need
it. So its flags are kept, compressed, for as long as the `Mask` lives.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numcodecs import Blosc

from napari_evseg.maps.mask import Cell, Mask
from napari_evseg.measures.bits import WORD, Words, packed
from napari_evseg.store import ngff
from napari_evseg.store.legend import TUMOR_CLASS

T = TypeVar("T")
Item = TypeVar("Item")
_THREADS = min(4, os.cpu_count() or 1)
_KEPT_BYTES = 256 * 2**20
_CODEC = Blosc("lz4", shuffle=Blosc.NOSHUFFLE)


@dataclass
class _Kept:
    chunks: dict[Cell, bytes] = field(default_factory=dict)
    size: int = 0


_kept: WeakKeyDictionary[Mask, _Kept] = WeakKeyDictionary()
_keeping = threading.Lock()


class PackedChunk:
    """The class codes of one chunk, as a plane of flags for each of their binary digits."""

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
        """The pixels of one class."""
        if code >> len(self._digits):
            return np.zeros(self._shape, "<u8")
        planes = (plane if code >> at & 1 else ~plane for at, plane in enumerate(self._digits))
        return reduce(np.bitwise_and, planes)

    def whole_tumor(self) -> Words:
        """As `tumor`, but of a chunk's full size also at the mask's edge."""
        rows, words = self._shape
        return np.pad(self.tumor, ((0, ngff.CHUNK - rows), (0, ngff.CHUNK // WORD - words)))


def on_threads(work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
    """Map in order. Decoding and counting chunks both let other threads run."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
