"""The levels that a huge flat image lacks, kept without loss in the user's cache folder."""

import sqlite3
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
from numcodecs import Zstd

from src_models.errors import writing
from src_models.windows import Box, Pixels

MAX_BYTES = 20 * 10**9
_CODEC = Zstd(level=1, checksum=True)


class PyramidCache:
    """One slide's coarse tiles in an SQLite file.

    A tile that is absent or damaged is simply read from the slide again.
    """

    def __init__(self, key: str) -> None:
        folder = platformdirs.user_cache_path("napari-evseg", appauthor=False) / "pyramids"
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
            if total > MAX_BYTES:
                with suppress(OSError):  # On Windows, one that is open stays.
                    file.unlink()


def _place(level: int, box: Box) -> str:
    return f"{level}/{box.top}/{box.left}"
