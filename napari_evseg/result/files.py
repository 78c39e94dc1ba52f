"""The zarr stores through which a result's files pass, and their locks."""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from zarr.abc.buffer import Buffer
from zarr.buffer import default_buffer_prototype
from zarr.storage import LocalStore

from napari_evseg.result.errors import MEND, Busy, Damaged
from napari_evseg.result.inventory import Inventory, is_chunk
from src_models.errors import writing
from src_models.support.stored import Locked, file_lock, lock_beside, passing_lock, patiently

# The zarr stores through which a result's files are read and written.


class PatientStore(LocalStore):
    """A folder store that tries again when Windows refuses to replace a file that is in use."""

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self.set_sync, key, value)

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        if not await self.exists(key):  # zarr's own needs hard links, which exFAT lacks.
            await self.set(key, value)

    def set_sync(self, key: str, value: Buffer) -> None:
        self.put(key, value.to_bytes())

    def put(self, name: str, data: bytes) -> None:
        self._refuse_if_read_only()
        write_file(self.root / name, data)

    def _refuse_if_read_only(self) -> None:
        if self.read_only:
            raise ValueError(f"{self.root} was opened only for reading")


class CheckedStore(PatientStore):
    """A store that lists each chunk it writes, and refuses to read one that has changed since."""

    def __init__(self, root: Path, inventory: Inventory, *, read_only: bool) -> None:
        super().__init__(root, read_only=read_only)
        self.inventory = inventory
        self.refused: frozenset[str] = frozenset()

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Buffer | None:
        return await asyncio.to_thread(self.get_sync, key, prototype=prototype)

    def get_sync(self, key: str, *, prototype: Any = None, byte_range: Any = None) -> Buffer | None:
        """Read a whole file. Chunks are not sharded, so zarr never asks for a range."""
        data = self.checked(key) if is_chunk(key) else _read_file(self.root / key)
        buffer = (prototype or default_buffer_prototype()).buffer
        return None if data is None else buffer.from_bytes(data)

    def checked(self, name: str) -> bytes | None:
        """A chunk's bytes, or None if it was never written. A lost one raises `Damaged`."""
        while True:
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
        write_file(self.root / name, data)
        if is_chunk(name):
            self.inventory.record(name, data)


def write_file(path: Path, data: bytes) -> None:
    """Write a file whole or not at all. A result has one writer, so its drafts need no locks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        draft.write_bytes(data)
        patiently(partial(draft.replace, path))
    finally:
        draft.unlink(missing_ok=True)


def _read_file(path: Path) -> bytes | None:
    try:
        return patiently(path.read_bytes)
    except (FileNotFoundError, NotADirectoryError):
        return None


# A result's locks: one for its arrays, one for its log, and one for replacing it as a whole.

ARRAYS, LOG = "evseg/.lock", "evseg/corrections.lock"
LOG_PATIENCE = 30
"""Seconds. The log is only ever held for a moment, and an edit had better wait than fail."""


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
