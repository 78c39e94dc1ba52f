"""Tiled images as dask arrays, with a bounded cache of our own: dask's is not thread-safe."""

from __future__ import annotations

import ctypes
import platform
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from src_models.windows import Box, Pixels

if TYPE_CHECKING:
    import dask.array as da

_sources: WeakValueDictionary[str, TiledArray] = WeakValueDictionary()
"""What each dask array reads from, by its name, for as long as the array lives."""


class TileCache:
    """A thread-safe cache of bounded size, which drops the least recently used tiles."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._bytes = max_bytes, 0
        self._tiles: OrderedDict[Hashable, Pixels] = OrderedDict()
        self._lock = threading.Lock()
        self._tile_locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()

    def peek(self, key: Hashable) -> Pixels | None:
        """Return the tile if it is cached, and else None."""
        with self._lock:
            if key in self._tiles:
                self._tiles.move_to_end(key)
            return self._tiles.get(key)

    def get(self, key: Hashable, make: Callable[[], Pixels]) -> Pixels:
        """Return the cached tile, or else make and cache it.

        Threads make different tiles side by side. One that wants a tile that is being made waits.
        """
        if (tile := self.peek(key)) is not None:
            return tile
        with self._lock:
            tile_lock = self._tile_locks.setdefault(key, threading.Lock())
        with tile_lock:
            if (tile := self.peek(key)) is None:
                tile = make()
                with self._lock:
                    self._tiles[key] = tile
                    self._bytes += tile.nbytes
                    self._trim()
        return tile

    def limit(self, max_bytes: int) -> None:
        with self._lock:
            self._max_bytes = max_bytes
            self._trim()

    def clear(self) -> None:
        with self._lock:
            self._tiles.clear()
            self._bytes = 0

    def _trim(self) -> None:
        while self._bytes > self._max_bytes and len(self._tiles) > 1:
            self._bytes -= self._tiles.popitem(last=False)[1].nbytes


class TiledArray:
    """An array that dask can read, whose square tiles come from `tile(row, column)`."""

    dtype = np.dtype(np.uint8)

    def __init__(
        self, shape: tuple[int, ...], side: int, tile: Callable[[int, int], Pixels], owner: object
    ) -> None:
        self.shape, self.ndim, self.side = shape, len(shape), side
        self._tile, self.owner = tile, owner

    def read(self, box: Box) -> Pixels:
        pixels = np.empty(box.shape + self.shape[2:], self.dtype)
        for cell in box.coarsened(self.side).cells():
            extent = Box.cell(*cell).scaled(self.side)
            shared = extent & box
            pixels[shared.within(box)] = self._tile(*cell)[shared.within(extent)]
        return pixels

    def __getitem__(self, key: tuple[Any, ...]) -> Pixels:
        # dask may fold steps and single indices into the key.
        spans = [range(size)[part] for size, part in zip(self.shape[:2], key, strict=False)]
        y, x = (np.atleast_1d(span).astype(int) for span in spans)
        if y.size and x.size:
            pixels = self.read(Box(int(y.min()), int(x.min()), int(y.max()) + 1, int(x.max()) + 1))
        else:
            pixels = np.empty((y.size, x.size, *self.shape[2:]), self.dtype)
        inside = (slice(None, None, span.step) if isinstance(span, range) else 0 for span in spans)
        return np.asarray(pixels[(*inside, *key[2:])], self.dtype)

    def as_dask(self) -> da.Array:
        import dask.array as da  # It takes half a second, which `evseg info` need not spend.

        array: da.Array = da.from_array(
            self,
            chunks=(self.side, self.side, *self.shape[2:]),
            name=f"evseg-{uuid.uuid4().hex}",
            fancy=False,
            meta=np.empty((0,) * self.ndim, self.dtype),
        )
        _sources[array.name] = self
        return array


def owner_of(array: object) -> object:
    """Return the slide or result behind a dask array from `as_dask`. None for any other array."""
    name = getattr(array, "name", None)
    source = _sources.get(name) if isinstance(name, str) else None
    return source.owner if source else None


def release_freed_memory() -> None:
    """Hand memory that was freed back to the system.

    glibc keeps what each thread has freed, and would so hold the sum of all their peaks.
    """
    if platform.system() == "Linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
