"""A result's files: reading them checked, telling their versions apart, and locking them.

There is one lock for the arrays, one for the log, and one for replacing the result as a whole.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from zarr.abc.buffer import Buffer
from zarr.buffer import default_buffer_prototype

from napari_evseg.result.errors import MEND, Busy, Damaged
from napari_evseg.result.ngff import PatientStore, write_file
from napari_evseg.result.store.inventory import Inventory, is_chunk
from src_models.errors import writing
from src_models.support.stored import Locked, file_lock, lock_beside, passing_lock, patiently

ARRAYS, LOG = "evseg/.lock", "evseg/corrections.lock"
LOG_PATIENCE = 30
"""Seconds. The log is only ever held for a moment, and an edit had better wait than fail."""


class FileVersion(NamedTuple):
    """What changes whenever a file is written again. Caches know a file by it."""

    inode: int
    modified_ns: int
    size: int


def file_version(path: Path) -> FileVersion | None:
    """Return the version of a file, or None if there is no such file."""
    try:
        facts = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileVersion(facts.st_ino, facts.st_mtime_ns, facts.st_size)


class CheckedStore(PatientStore):
    """A store that lists each chunk it writes, and refuses to read one that has changed since."""

    def __init__(self, root: Path, inventory: Inventory, *, read_only: bool) -> None:
        super().__init__(root, read_only=read_only)
        self.inventory = inventory
        self.refused: frozenset[str] = frozenset()
        """The chunks that a read has found to be lost."""
        self._locks: dict[str, threading.RLock] = {}

    def lock(self, name: str) -> threading.RLock:
        """Return the lock that keeps other threads from a file until its checksum is listed."""
        return self._locks.setdefault(name, threading.RLock())

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Buffer | None:
        return await asyncio.to_thread(self.get_sync, key, prototype=prototype)

    def get_sync(self, key: str, *, prototype: Any = None, byte_range: Any = None) -> Buffer | None:
        """Read a whole file. Chunks are not sharded, so zarr never asks for a range."""
        data = self.checked(key) if is_chunk(key) else _read_file(self.root / key)
        buffer = (prototype or default_buffer_prototype()).buffer
        return None if data is None else buffer.from_bytes(data)

    def checked(self, name: str) -> bytes | None:
        """Return a chunk's bytes, or None if it was never written. A lost one raises `Damaged`."""
        while True:
            with self.lock(name):
                data = _read_file(self.root / name)
                is_accepted = self.inventory.accepts(name, data)
            if is_accepted and data is not None:
                return data
            if self.inventory.reload():  # Another program has written meanwhile.
                continue
            if is_accepted:
                return None
            self.refused |= {name}
            fault = "is missing" if data is None else "is cut short or changed"
            raise Damaged(f"{self.root}: is damaged (its file {name} {fault}). {MEND}")

    def put(self, name: str, data: bytes) -> None:
        self._refuse_if_read_only()
        self.inventory.begin_writing()
        with self.lock(name):
            write_file(self.root / name, data)
            if is_chunk(name):
                self.inventory.record(name, data)


def _read_file(path: Path) -> bytes | None:
    try:
        return patiently(path.read_bytes)
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextmanager
def holding(result: Path, lock: str, patience: float) -> Iterator[None]:
    """Hold `ARRAYS` or `LOG`. If the result is being replaced, hold that of the new one."""
    gate = lock_beside(result)

    def take() -> None:
        result.stat()  # The lock would make a missing folder.
        held.enter_context(file_lock(result / lock, patience))

    with _telling_busy(result), ExitStack() as held:
        if is_open := not gate.exists():
            take()
        if not is_open or gate.exists():
            held.close()
            with passing_lock(gate, patience):
                take()
        yield


@contextmanager
def replacing_result(result: Path) -> Iterator[None]:
    """Let the result's writers finish, and keep new ones waiting until the block ends.

    Its own locks cannot do that: they move with its folder, which Windows refuses while they are
    held. A result is never pulled away from under a running engine, so that raises `Busy`.
    """
    with writing(result), _telling_busy(result), passing_lock(lock_beside(result), LOG_PATIENCE):
        with file_lock(result / ARRAYS, patience=2), file_lock(result / LOG, LOG_PATIENCE):
            pass
        yield


@contextmanager
def _telling_busy(result: Path) -> Iterator[None]:
    try:
        yield
    except Locked as remedy:
        raise Busy(f"{result}: another program is writing it. {remedy}") from None
