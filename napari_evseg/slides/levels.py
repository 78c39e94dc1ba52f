"""A slide's pyramid as cached tiles.

Tiles are decoded from the file, or halved from a finer level where the file has too few levels.
A huge image with no pyramid keeps its halved levels in the user's cache folder.
"""

import sqlite3
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from numcodecs import Zstd
from PIL import Image

from napari_evseg.slides.location import cache_folder
from napari_evseg.slides.readers.reader import Reader, Shape, TooLittleMemory, bytes_to_decode
from napari_evseg.slides.tiles import TileCache, TiledArray
from src_models.errors import cause_of, writing
from src_models.support.progress import Fractions
from src_models.windows import Box, Pixels

TILE = 512
"""Changing it changes pixels: OpenSlide interpolates a level from the corner of each read."""
COARSEST_SIDE = 2048
HUGE_PIXELS = 128_000_000
CACHE_BYTES, HALVED_CACHE_BYTES, DISK_CACHE_BYTES = 128 * 2**20, 256 * 2**20, 20 * 10**9
UNREADABLE_GREY = 128
_LEAST_PIECE, _LARGE_PIECE = 32, 25_000_000
_CODEC = Zstd(level=1, checksum=True)


class PyramidCache:
    """One slide's coarse tiles, kept without loss in an SQLite file.

    A tile that is absent or damaged is simply read from the slide again.
    """

    def __init__(self, key: str) -> None:
        folder = cache_folder() / "pyramids"
        self.path = folder / f"{key[:32]}-1.sqlite"
        self._draft = folder / f"{uuid.uuid4().hex}.part"
        self._database: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    def open(self) -> bool:
        """Open the finished pyramid, and return whether there is one."""
        with self._lock, suppress(OSError, sqlite3.Error):
            self.close()
            if self.path.exists():
                self.path.touch()
                self._connect(self.path).execute("select 1 from tiles limit 1")
                return True
        return False

    def get(self, level: int, box: Box) -> Pixels | None:
        with suppress(sqlite3.Error, RuntimeError, ValueError):
            with self._lock:
                query = "select data from tiles where place = ?", [_place(level, box)]
                found = self._database and self._database.execute(*query).fetchone()
            if found:
                return np.frombuffer(_CODEC.decode(found[0]), np.uint8).reshape(*box.shape, 3)
        return None

    def begin(self) -> None:
        """Start a draft, which `put` fills and `finish` puts in place."""
        with writing(self.path.parent):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._make_room()
        with self._lock:
            self.close()
            self._connect(self._draft)
            self._write("pragma journal_mode = off")
            self._write("pragma synchronous = off")
            self._write("create table tiles (place text primary key, data blob)")

    def put(self, level: int, box: Box, pixels: Pixels) -> None:
        data = _CODEC.encode(np.ascontiguousarray(pixels))
        self._write("insert into tiles values (?, ?)", _place(level, box), data)

    def finish(self) -> None:
        with self._lock, writing(self.path.parent):
            self._disconnect()
            self._draft.replace(self.path)
            self.open()

    def close(self) -> None:
        with self._lock:
            self._disconnect()
            self._draft.unlink(missing_ok=True)

    def _connect(self, path: Path) -> sqlite3.Connection:
        self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        return self._database

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _write(self, statement: str, *values: object) -> None:
        with self._lock, writing(self.path.parent):
            assert self._database
            try:
                self._database.execute(statement, values)
            except sqlite3.Error as error:
                raise OSError(str(error)) from error

    def _make_room(self) -> None:
        """Keep the folder within its limit. The pyramids used longest ago go first."""
        files = sorted((file.stat().st_mtime, file) for file in self.path.parent.iterdir())
        total = 0
        for _, file in reversed(files):
            total += file.stat().st_size
            if total > DISK_CACHE_BYTES:
                with suppress(OSError):  # On Windows, one that is open stays.
                    file.unlink()


def _place(level: int, box: Box) -> str:
    return f"{level}/{box.top}/{box.left}"


class Levels:
    """The cached tiles of all levels of a slide: the file's own, and halved ones above them."""

    def __init__(self, reader: Reader, cache_key: str) -> None:
        self._reader = reader
        self._budgets = CACHE_BYTES, HALVED_CACHE_BYTES
        self.shapes: list[Shape] = list(reader.shapes)
        while max(self.shapes[-1]) > COARSEST_SIDE:
            self.shapes.append((-(-self.shapes[-1][0] // 2), -(-self.shapes[-1][1] // 2)))
        self.last_failure, self.is_closed = "", False
        self._holes: dict[tuple[int, Box], list[Box]] = {}
        self._empty_caches()

        last = len(reader.shapes) - 1
        height, width = reader.shapes[last]
        has_tiles = reader.tile_shapes[last][1] < width
        first = last + has_tiles if height * width > HUGE_PIXELS else len(self.shapes)
        self._on_disk = range(first, len(self.shapes))
        self._disk = PyramidCache(cache_key)
        self._is_ready = not self._on_disk or self._disk.open()

    def read(self, level: int, box: Box) -> Pixels:
        """Return a box's RGB pixels. What cannot be decoded is grey, and `holes` then lists it."""
        tiles = TiledArray((*self.shapes[level], 3), TILE, partial(self.tile, level), self)
        with self._closing_after():
            return tiles.read(box)

    def holes(self, level: int, box: Box) -> list[Box]:
        """Return the unreadable parts of a box that has been read."""
        if not self._holes:
            return []
        tiles = (self._extent(level, *cell) for cell in box.coarsened(TILE).cells())
        found = (hole & box for tile in tiles for hole in self._holes.get((level, tile), ()))
        return [hole for hole in found if all(hole.shape)]

    def is_blank(self, level: int, box: Box) -> bool:
        """Whether the file stores nothing there, so that it is white."""
        return not self._reader.holds(box.divided(*np.divide(self.shapes[level], self.shapes[0])))

    @property
    def has_holes(self) -> bool:
        return bool(self._holes)

    def tile(self, level: int, row: int, column: int) -> Pixels:
        """Return one tile, which is shared with the cache and must not be written to."""
        box = self._extent(level, row, column)
        cache = self._decoded if level < len(self._reader.shapes) else self._halved
        with self._closing_after():
            return cache.get((level, box), lambda: self._make(level, box))

    def tile_to_show(self, level: int, row: int, column: int) -> Pixels:
        """Return a tile for a viewer. Once the slide is closed it is grey, and costs nothing."""
        if self.is_closed:
            return np.full((*self._extent(level, row, column).shape, 3), UNREADABLE_GREY, np.uint8)
        return self.tile(level, row, column)

    def prepare(self) -> Fractions[None]:
        """Try failed tiles anew, and give a huge flat image its pyramid. Yields the share done."""
        if self._holes:
            self._holes = {}
            self._empty_caches()
            self._reader.release()
        if self._is_ready or self._disk.open():
            self._is_ready = True
            return
        grids = {level: Box(0, 0, *self.shapes[level]).coarsened(TILE) for level in self._on_disk}
        places = [(level, cell) for level, grid in grids.items() for cell in grid.cells()]
        try:
            self._disk.begin()
            for done, (level, cell) in enumerate(places, 1):
                if not self.is_blank(level, box := self._extent(level, *cell)):
                    pixels = self.tile(level, *cell)
                    if not self.holes(level, box):
                        self._disk.put(level, box, pixels)
                yield done / len(places)
            self._disk.finish()
            self._is_ready = True
        finally:
            if not self._is_ready:
                self._disk.close()
        self._reader.release()

    def limit_cache(self, max_bytes: int) -> None:
        """Shrink the caches. A run passes over each tile once, and needs less than a viewer."""
        self._budgets = min(CACHE_BYTES, max_bytes), min(HALVED_CACHE_BYTES, max_bytes)
        self._decoded.limit(self._budgets[0])
        self._halved.limit(self._budgets[1])

    def close(self) -> None:
        self.is_closed = True
        self._empty_caches()
        self._disk.close()
        self._reader.close()

    @contextmanager
    def _closing_after(self) -> Iterator[None]:
        """Close again after a read during which the slide was closed, to free what it decoded."""
        was_open = not self.is_closed
        try:
            yield
        finally:
            if was_open and self.is_closed:
                self.close()

    def _empty_caches(self) -> None:
        # Apart, since a halved tile costs many reads, and those would push it out.
        self._decoded, self._halved = map(TileCache, self._budgets)

    def _extent(self, level: int, row: int, column: int) -> Box:
        return Box.cell(row, column).scaled(TILE) & Box(0, 0, *self.shapes[level])

    def _make(self, level: int, box: Box) -> Pixels:
        if level in self._on_disk and (kept := self._disk.get(level, box)) is not None:
            return kept
        if level < len(self._reader.shapes):
            pixels = self._attempt(level, box)
            return self._salvage(level, box) if pixels is None else pixels
        if self.is_blank(level, box):
            return np.full((*box.shape, 3), 255, np.uint8)
        finer = box.scaled(2) & Box(0, 0, *self.shapes[level - 1])
        pixels = self.read(level - 1, finer)
        if holes := self.holes(level - 1, finer):
            self._holes[level, box] = [hole.coarsened(2) for hole in holes]
        return np.asarray(Image.fromarray(pixels).reduce(2))

    def _salvage(self, level: int, box: Box) -> Pixels:
        """Read a box that failed piece by piece, and record the unreadable pieces as holes."""
        pixels, holes = np.full((*box.shape, 3), UNREADABLE_GREY, np.uint8), []
        sides = (size * -(-_LEAST_PIECE // size) for size in self._reader.tile_shapes[level])
        for piece in box.cut(*sides):
            part = self._attempt(level, piece)
            # On a level that is no whole multiple, OpenSlide blends in the next tile's edge.
            if part is None and level and min(piece.shape) > 2:
                inner = self._attempt(level, piece.grown(-1))
                part = None if inner is None else np.pad(inner, [(1, 1), (1, 1), (0, 0)], "edge")
            if part is None:
                holes.append(piece)
            else:
                pixels[piece.within(box)] = part
        if holes:
            self._holes[level, box] = holes
        return pixels

    def _attempt(self, level: int, box: Box) -> Pixels | None:
        """Decode a box. If that fails, keep the cause in `last_failure` and return None."""
        try:
            return self._reader.read(level, box)
        except MemoryError as error:
            height, width = piece = self._reader.tile_shapes[level]
            if height * width < _LARGE_PIECE:
                raise
            raise TooLittleMemory(
                f"{self._reader.files[0]}: needs {bytes_to_decode(piece) / 1e9:.1f} GB of free "
                f"memory, since {width:,} x {height:,} pixels of it must be decoded at once. Use a "
                "computer with more memory, or convert it to a tiled pyramidal TIFF."
            ) from error
        except Exception as error:  # Each codec has error types of its own.
            self.last_failure = cause_of(error)
            return None
