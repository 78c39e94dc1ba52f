"""The list of the chunks that a result has written.

Zarr reads a missing chunk as zeros, so only this list tells a lost chunk from bare glass.

A writer saves the list as unsettled before its first write, and as settled after its last. In
between it saves the names of new chunks before any record that relies on them. So even after a
crash the list names every chunk that matters, and only their checksums are out of date.
"""

import json
import threading
import uuid
import zlib
from pathlib import Path

from pydantic import Field

from napari_evseg.result.records.provenance import Derivation
from src_models.errors import EvsegError
from src_models.support.stored import Document, patiently, replacing

NAME = "evseg/inventory.json"
_BLOSC_HEADER_BYTES = 16
_UNKNOWN = -1, 0
"""The entry of a chunk that was lost before it was listed, and may yet be restored from a copy."""


class _Listing(Document):
    """The content of `evseg/inventory.json`."""

    stamp: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """New at each save, so that a reader can tell that a writer has been at work."""
    settled: bool = False
    """False while chunks are being written, and after a crash. They may then have changed."""
    is_complete: bool = False
    """Whether it names every chunk that matters, even while it is not settled."""
    derivation: Derivation | None = None
    """A copy of what the mask shows, in case the mask's own attributes are lost."""
    chunks: dict[str, tuple[int, int]] = Field(default_factory=dict)
    """The size and CRC-32 of each, by its path in the result."""


class Inventory:
    """The chunks that a result has written, each with its size and checksum."""

    def __init__(self, result: Path) -> None:
        self._result = result
        self._text, self._listing = b"", _Listing()
        self._is_writing = self._has_new_names = False
        self._lock = threading.Lock()  # Chunks are written from several threads.
        self.implied: frozenset[str] = frozenset()
        """For a list that is not complete, the missing chunks that the result must have had."""
        self.reload()

    @property
    def is_exact(self) -> bool:
        """Whether the list can be trusted to describe every chunk as it is now."""
        return self._listing.settled

    @property
    def is_complete(self) -> bool:
        """Whether the list can be trusted to name every chunk that the result relies on."""
        return self._listing.settled or self._listing.is_complete

    @property
    def derivation(self) -> Derivation | None:
        """What the mask showed when the list was saved, if the list can be trusted."""
        return self._listing.derivation if self.is_exact else None

    @property
    def names(self) -> set[str]:
        return {*self._listing.chunks, *self.implied}

    def reload(self) -> bool:
        """Read the list again, and return whether another program has saved it meanwhile."""
        with self._lock:
            return not self._is_writing and self._load()

    def _load(self) -> bool:
        try:
            text = patiently((self._result / NAME).read_bytes)
        except OSError:
            text = b""
        if text == self._text:
            return False
        try:
            self._listing = _Listing.parse(json.loads(text), self._result / NAME, "")
        except (ValueError, EvsegError):
            self._listing = _Listing()
        self._text, self.implied = text, frozenset()
        return True

    def accepts(self, name: str, data: bytes | None) -> bool:
        """Whether `data` is the chunk as it was written. None is a missing file."""
        listing = self._listing
        if data is None:
            return name not in listing.chunks and name not in self.implied
        if self._is_known_exactly(name):
            return listing.chunks[name] == _entry(data)
        return _is_whole(data, len(data))

    def accepts_file(self, name: str) -> bool:
        """Whether a chunk's file looks sound. It is quick, since it checks only the size."""
        listing, file = self._listing, self._result / name
        try:
            if self._is_known_exactly(name):
                return file.stat().st_size == listing.chunks[name][0]
            with file.open("rb") as opened:
                return _is_whole(opened.read(_BLOSC_HEADER_BYTES), opened.seek(0, 2))
        except FileNotFoundError:
            return self.accepts(name, None)
        except OSError:
            return False

    def begin_writing(self) -> None:
        """Mark the saved list as unsettled. Call this before any file changes."""
        with self._lock:
            if not self._is_writing:
                self._save_unsettled()
            self._is_writing = True

    def record(self, name: str, data: bytes) -> None:
        """Note a chunk that has just been written."""
        entry = _entry(data)
        with self._lock:
            self._has_new_names |= name not in self._listing.chunks
            self._listing.chunks[name] = entry

    def save_names(self) -> None:
        """Save the list if it has new chunks. Call this before writing what relies on them."""
        with self._lock:
            if self._has_new_names:
                self._save_unsettled()

    def forget(self, name: str) -> None:
        self._listing.chunks.pop(name, None)

    def start_over(self, sound: set[str], lost: set[str]) -> None:
        """List the chunks as they are now, where the saved list is unsettled or missing."""
        chunks = {name: _entry((self._result / name).read_bytes()) for name in sound}
        self._listing = _Listing(settled=True, chunks=chunks | dict.fromkeys(lost, _UNKNOWN))
        self.implied = frozenset()
        self.begin_writing()

    @property
    def is_unsaved(self) -> bool:
        """Whether this program has written since it last settled the list."""
        return self._is_writing

    def settle(self, derivation: Derivation) -> None:
        """Save the list as one that can be trusted. Call this when all writing is done."""
        chunks = dict(sorted(self._listing.chunks.items()))
        self._save(_Listing(settled=True, derivation=derivation, chunks=chunks))
        self._is_writing = False

    def _is_known_exactly(self, name: str) -> bool:
        return self.is_exact and self._listing.chunks.get(name, _UNKNOWN) != _UNKNOWN

    def _save_unsettled(self) -> None:
        self._save(_Listing(is_complete=True, chunks=self._listing.chunks))

    def _save(self, listing: _Listing) -> None:
        with replacing(self._result / NAME) as draft:
            draft.write_text(listing.model_dump_json(), encoding="utf-8")
        self._has_new_names = False


def is_chunk(name: str) -> bool:
    """Whether a file is a chunk. Those are named by numbers, and zarr's other files are not."""
    return name.rpartition("/")[2].isdigit()


def _entry(data: bytes) -> tuple[int, int]:
    return len(data), zlib.crc32(data)


def _is_whole(header: bytes, size: int) -> bool:
    """Whether a chunk is as long as its header says. Blosc would read past the end of a cut one."""
    return size >= _BLOSC_HEADER_BYTES and int.from_bytes(header[12:16], "little") == size
