"""Where an OME-Zarr's files lie: in a folder, in a zip file or at a URL."""

import asyncio
import hashlib
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from fsspec.asyn import AsyncFileSystem
from zarr.storage import FsspecStore

from napari_evseg.slides.location import Location, Remote, stamp_of

_MARKERS = ".zgroup", "zarr.json"
MAX_ASKED_CHUNKS = 1024
"""A web server cannot list its files, so each chunk costs a request."""
_WATCHED_CHUNKS = 8


class ZarrStore:
    """An OME-Zarr's root group, and what can be learned from its files without decoding them."""

    def __init__(self, place: Location) -> None:
        self._place, self._zipped = place, set[str]()
        if isinstance(place, Remote) or place.is_dir():
            source = place if isinstance(place, Path) else FsspecStore(_FilesAt(place), True)
            self.root: Any = zarr.open_group(source, mode="r")
            return
        with zipfile.ZipFile(place) as archive:
            self._zipped = set(archive.namelist())
        groups = [path for path in map(PurePosixPath, self._zipped) if path.name in _MARKERS]
        if not groups:
            raise ValueError("it is a zip file with no OME-Zarr in it; unpack it")
        depth = min(len(path.parts) for path in groups)
        tops = {"/".join(path.parts[:-1]) for path in groups if len(path.parts) == depth}
        if len(tops) > 1:
            raise ValueError(f"it is a zip file of {len(tops)} Zarr folders; unpack it")
        self.root = zarr.open_group(
            zarr.storage.ZipStore(place, mode="r"), mode="r", path=tops.pop()
        )

    def watched(self, array: Any) -> list[Location]:
        """A few files that change whenever an array is written again."""
        if self._zipped:
            return [self._place]
        names = ["zarr.json" if array.metadata.zarr_format == 3 else ".zarray"]
        if isinstance(self._place, Path):
            grid = _grid(array)
            places = np.linspace(0, np.prod(grid) - 1, _WATCHED_CHUNKS).astype(int)
            cells = np.transpose(np.unravel_index(np.unique(places), grid)).tolist()
            names += [chunk_key(array, tuple(cell)) for cell in cells]
        return [self._place / f"{array.path}/{name}" for name in names]

    def stamp_of_chunks(self, array: Any) -> bytes | None:
        """A hash of the chunks' sizes and dates. None unless they lie in a folder."""
        if isinstance(self._place, Remote) or self._zipped:
            return None
        stamps = [(path.name, stamp_of(path)) for path in (self._place / array.path).rglob("*")]
        return hashlib.sha256(repr(stamps).encode()).digest()

    def count_absent(self, array: Any) -> tuple[int, int] | None:
        """How many of an array's chunks have no file, and of how many. None if too costly."""
        grid = _grid(array)
        total = int(np.prod(grid))
        keys = (f"{array.path}/{chunk_key(array, one)}" for one in np.ndindex(grid))
        if isinstance(self._place, Remote):
            if total > MAX_ASKED_CHUNKS:
                return None
            with ThreadPoolExecutor(16) as pool:
                stamps = list(pool.map(stamp_of, (self._place / key for key in keys)))
            return stamps.count(None), total
        present = self._zipped or {
            f"{Path(folder).relative_to(self._place).as_posix()}/{name}"
            for folder, _, names in os.walk(self._place / array.path, followlinks=True)
            for name in names
        }
        return sum(key not in present for key in keys), total

    def close(self) -> None:
        if self._zipped:
            self.root.store.close()


class _FilesAt(AsyncFileSystem):
    """The files under a URL. zarr itself would put their names after the URL's query."""

    cachable = False

    def __init__(self, place: Remote) -> None:
        super().__init__(asynchronous=True)
        self._place = place

    async def _cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        return await asyncio.to_thread((self._place / path.lstrip("/")).read, start, end)


def chunk_key(array: Any, cell: tuple[int, ...]) -> str:
    """The path of a chunk's file within its array. zarr has no public name for this."""
    return array.metadata.encode_chunk_key(cell)


def _grid(array: Any) -> tuple[int, ...]:
    sides = array.shards or array.chunks
    return tuple(-(-size // side) for size, side in zip(array.shape, sides, strict=True))
