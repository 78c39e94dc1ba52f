"""Reading OME-Zarr 0.4 and 0.5, from a folder, a zip file or a URL.

zarr reads a lost chunk as the fill value, just as one that the writer left out as blank. The two
are told apart here by what the other levels show.
"""

import asyncio
import hashlib
import os
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count, islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from fsspec.asyn import AsyncFileSystem
from numpy.typing import NDArray
from zarr.storage import FsspecStore

from napari_evseg.slides.location import Location, Remote, stamp_of
from napari_evseg.slides.readers.pixels import RGB, ValueReader, channel_order, shows_tissue
from napari_evseg.slides.readers.reader import (
    TooLarge,
    check_levels,
    check_size,
    microns_in,
    tile_around,
    without_padding,
)
from napari_evseg.slides.readers.scenes import PictureHeader, choose
from napari_evseg.slides.tiles import TileCache
from src_models.windows import Box, Pixels

_MARKERS = ".zgroup", "zarr.json"
MAX_ASKED_CHUNKS = 1024
"""A web server cannot list its files, so each chunk costs a request."""
_WATCHED_CHUNKS = 8
MAX_IMAGES = 2000
_MOST_GAPS = 2  # In the numbers of pictures, where a label and an overview were deleted
_SAMPLES, _SAMPLE_SIDE = 4, 512
_LEAST_COMPARED = 4  # Pixels a side, of a chunk as another level shows it
_LARGEST_UNCACHED_SIDE, _CHUNK_CACHE_BYTES = 512, 32 * 2**20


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
        """Return a few files that change whenever an array is written again."""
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
        """Hash the chunks' sizes and dates. None unless they lie in a folder."""
        if isinstance(self._place, Remote) or self._zipped:
            return None
        stamps = [(path.name, stamp_of(path)) for path in (self._place / array.path).rglob("*")]
        return hashlib.sha256(repr(stamps).encode()).digest()

    def count_absent(self, array: Any) -> tuple[int, int] | None:
        """Count an array's chunks that have no file, and all its chunks. None if too costly."""
        grid = _grid(array)
        total = int(np.prod(grid))
        keys = (f"{array.path}/{chunk_key(array, cell)}" for cell in np.ndindex(grid))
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
    """Return the path of a chunk's file within its array. zarr has no public name for this."""
    return array.metadata.encode_chunk_key(cell)


def _grid(array: Any) -> tuple[int, ...]:
    sides = array.shards or array.chunks
    return tuple(-(-size // side) for size, side in zip(array.shape, sides, strict=True))


class ZarrReader(ValueReader):
    """Reads one image of an OME-Zarr."""

    name = "zarr"

    def __init__(self, path: Location, series: int | str | None = None) -> None:
        self._store, self._chunks = ZarrStore(path), TileCache(_CHUNK_CACHE_BYTES)
        try:
            groups, absent = _images_in(self._store.root)
            self.choice = choose([_header_of(group) for group in groups], series, absent)
            self._open(groups[self.choice.index])
            if len(self.shapes) > 1 and not any(sample.any() for sample in self._samples()):
                raise ValueError("it is cut off: its smallest level is empty")
        except BaseException:
            self.close()
            raise

    def _open(self, group: Any) -> None:
        image = _ome(group)["multiscales"][0]
        check_levels(len(image["datasets"]))
        self._axes = _axes(image)
        self._levels: list[Any] = [group[dataset["path"]] for dataset in image["datasets"]]
        self._sizes = dict(zip(self._axes, self._levels[0].shape, strict=True))
        self._check_layout()
        y, x = self._axes.index("y"), self._axes.index("x")
        self._stored_shapes = [(level.shape[y], level.shape[x]) for level in self._levels]
        self.tile_shapes = [(level.chunks[y], level.chunks[x]) for level in self._levels]
        check_size(self._stored_shapes, self.tile_shapes)
        # A file's scales can disagree with its shapes. They count only where they explain padding.
        scales = [_scale(dataset, x) for dataset in image["datasets"]]
        self.shapes = [
            without_padding(
                shape, self.tile_shapes[0], self._stored_shapes[0], scale / (scales[0] or 1)
            )
            for shape, scale in zip(self._stored_shapes, scales, strict=True)
        ]
        self.bounds = Box(0, 0, *self.shapes[0])
        self.stated_sizes = [(_microns(image, y), _microns(image, x))]
        self.files = self._store.watched(self._levels[0])
        channels = _ome(group).get("omero", {}).get("channels", [])
        self._colours = [_colour(channel.get("color")) for channel in channels]
        self._order = channel_order([channel.get("label") for channel in channels], self._colours)
        tops = [channel.get("window", {}).get("max") or 0 for channel in channels]
        self._stated_bits = int(max(tops, default=0)).bit_length()
        self._is_deep, self._planes = self._levels[0].dtype.itemsize > 1, self._sizes.get("z", 1)

    def _check_layout(self) -> None:
        dtype = self._levels[0].dtype
        if dtype.name not in ("uint8", "uint16"):
            raise ValueError(f"it holds {dtype} values, not a picture")
        for axis, size in self._sizes.items():
            if axis == "c" and size > 4:
                raise ValueError(f"it has {size} channels, so it is not H&E")
            if axis not in ("c", "z", "y", "x") and size > 1:
                raise ValueError(f"it has {size} planes along {axis}, and we read one picture")

    def first_digest(self) -> bytes:
        """Hash samples of the last level, which is how release 0.1 knew an OME-Zarr."""
        return hashlib.sha256(b"".join(sample.tobytes() for sample in self._samples())).digest()

    def stamp_of_parts(self) -> bytes:
        return self._store.stamp_of_chunks(self._levels[-1]) or self.first_digest()

    def _samples(self) -> Iterator[Any]:
        height, width = self._stored_shapes[-1]
        for row, column in np.ndindex(_SAMPLES, _SAMPLES):
            top, left = row * height // _SAMPLES, column * width // _SAMPLES
            box = Box(top, left, top + _SAMPLE_SIDE, left + _SAMPLE_SIDE) & Box(0, 0, height, width)
            with suppress(Exception):  # A bad chunk is reported where it is needed.
                yield self._values(len(self.shapes) - 1, box)

    def read(self, level: int, box: Box) -> Pixels:
        values, fill = self._values(level, box), self._levels[level].fill_value or 0
        for part in box.cut(*self.tile_shapes[level]):
            inside = values[part.within(box)]
            # Most parts are told from absent ones by their first pixel.
            if fill in inside[0, 0] and (is_fill := (inside == fill).all((0, 1))).any():
                if len(self.shapes) > 1 or not is_fill.all():
                    self._check_not_lost(level, part, is_fill, fill)
                if is_fill.all() and not fill:
                    inside[:] = np.iinfo(values.dtype).max
        return self._as_rgb(values)

    def _check_not_lost(self, level: int, part: Box, is_fill: Any, fill: int) -> None:
        """Raise if a chunk reads as the fill value where another level shows tissue."""
        last, white = len(self.shapes) - 1, 2**self._bits - 1
        if not last:
            # With no other level, only the loss of one colour of a bright picture shows.
            is_bright = not fill and (self._values(level, part).mean((0, 1)) > white // 2).any()
            if is_bright and self._is_whole_chunk_fill(level, part, is_fill):
                raise ValueError("a chunk is missing")
            return
        other = last if level < last else last - 1
        there = self._on_level(self._chunk_around(level, part), level, other)
        there = there.grown(-1) if min(there.shape) >= _LEAST_COMPARED else there
        seen = self._values(other, there)
        if fill > white // 2:
            is_lost = shows_tissue(self._as_rgb(seen))
        else:
            is_bright = np.mean(seen[..., is_fill] > white // 2) > 0.25
            is_lost = bool(
                is_bright or (shows_tissue(self._as_rgb(seen)) and seen[..., is_fill].any())
            )
        if is_lost and self._is_whole_chunk_fill(level, part, is_fill):
            raise ValueError("a chunk is missing")

    def _chunk_around(self, level: int, part: Box) -> Box:
        return tile_around(part, self.tile_shapes[level]) & Box(0, 0, *self.shapes[level])

    def _is_whole_chunk_fill(self, level: int, part: Box, channels: Any) -> bool:
        """Whether the chunk around `part` has only the fill value in any of these channels."""
        values = self._values(level, self._chunk_around(level, part))
        is_fill = values == (self._levels[level].fill_value or 0)
        return bool(is_fill.all((0, 1))[channels].any())

    def notes(self) -> list[str]:
        notes = super().notes()
        counts = [self._store.count_absent(level) for level in self._levels]
        gaps = [
            f"{found[0]:,} of {found[1]:,} ({100 * found[0] / found[1]:.3g}%) at level {level}"
            for level, found in enumerate(counts)
            if found and found[0]
        ]
        if gaps:
            notes.append(
                f"Chunks are missing: {', '.join(gaps[:3])}. A writer may leave out blank ones, so "
                "they count as glass unless another level shows more. If this is a copy, compare "
                "it with the original."
            )
        return notes

    def first_misreading(self) -> str:
        was_reversed = self._colours == [0x0000FF, 0x00FF00, 0xFF0000]
        if self._order != (RGB[::-1] if was_reversed else RGB):
            return "its colours were swapped"
        if self._bits != 8 * self._levels[0].dtype.itemsize:
            return "it was read too dark"
        is_padded = self.shapes != self._stored_shapes
        return "its padded levels were read at the wrong scale" if is_padded else ""

    def _values(self, level: int, box: Box) -> NDArray[Any]:
        shape = self.tile_shapes[level]
        if max(shape) <= _LARGEST_UNCACHED_SIDE:
            return self._decode(level, box)
        # A large chunk is cached, or each tile in it would decode it again.
        values = np.empty((*box.shape, self._sizes.get("c", 1)), self._levels[level].dtype)
        for part in box.cut(*shape):
            chunk = tile_around(part, shape)
            whole = self._chunks.get((level, chunk), partial(self._decode, level, chunk))
            values[part.within(box)] = whole[part.within(chunk)]
        return values

    def _decode(self, level: int, box: Box) -> Any:
        array = self._levels[level]
        spans = {"y": box.slices[0], "x": box.slices[1], "c": slice(None)}
        places = zip(self._axes, array.shape, strict=True)
        values = array[tuple(spans.get(axis, size // 2) for axis, size in places)]
        kept = [axis for axis in self._axes if axis in spans]
        return np.atleast_3d(values.transpose([kept.index(axis) for axis in "yxc" if axis in kept]))

    def release(self) -> None:
        self._chunks.clear()

    def close(self) -> None:
        self.release()
        self._store.close()


def _ome(group: Any) -> dict[str, Any]:
    return group.attrs.get("ome") or group.attrs.asdict()


def _images_in(root: Any) -> tuple[list[Any], int]:
    """Return the groups that are images, and how many more are listed but absent.

    bioformats2raw numbers all pictures, the label among them.
    """
    groups, listed = [root], None
    if "bioformats2raw.layout" in _ome(root):
        listed = _ome(meta).get("series") if (meta := root.get("OME")) is not None else None
        groups, gaps = [], 0
        for name in islice(listed or count(), MAX_IMAGES + 1):
            if (group := root.get(str(name))) is not None:
                groups.append(group)
            elif (gaps := gaps + 1) > _MOST_GAPS and not listed:
                break
        if len(groups) > MAX_IMAGES:
            raise TooLarge(f"it has more than {MAX_IMAGES} images")
    if not groups or not all(_ome(group).get("multiscales") for group in groups):
        raise ValueError("it is a Zarr group, but not an OME-Zarr image")
    return groups, len(listed or groups) - len(groups)


def _header_of(group: Any) -> PictureHeader:
    image = _ome(group)["multiscales"][0]
    axes, shape = _axes(image), group[image["datasets"][0]["path"]].shape
    y, x = axes.index("y"), axes.index("x")
    return PictureHeader(str(image.get("name") or ""), shape[y], shape[x], _microns(image, x))


def _axes(image: dict[str, Any]) -> list[str]:
    if not all(isinstance(axis, dict) for axis in image.get("axes", [None])):
        raise ValueError("it is older than OME-Zarr 0.4")
    axes = image["axes"]
    return ["c" if axis.get("type") == "channel" else axis["name"].lower() for axis in axes]


def _scale(holder: dict[str, Any], axis: int) -> float:
    steps = holder.get("coordinateTransformations") or []
    return float(np.prod([step["scale"][axis] for step in steps if "scale" in step]))


def _microns(image: dict[str, Any], axis: int) -> float:
    scale = _scale(image["datasets"][0], axis) * _scale(image, axis)
    return scale * microns_in(image["axes"][axis].get("unit"))


def _colour(text: object) -> int | None:
    with suppress(ValueError):
        return int(str(text).lstrip("#")[:6], 16)
    return None
