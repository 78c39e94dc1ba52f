"""Which slide an open file is, and whether it still is."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import platformdirs

from napari_evseg.slides.location import Location, Stamp, stamp_of
from napari_evseg.slides.readers import digests
from napari_evseg.slides.readers.orientation import STEPS
from napari_evseg.slides.readers.reader import Reader, SlideChanged
from src_models.errors import EvsegError, cause_of

_DIGEST_BYTES = 32


class Identity:
    """`reopen` gives a new reader of the same scan."""

    def __init__(self, path: Location, reader: Reader, reopen: Callable[[], Reader]) -> None:
        self._path, self._reopen = path, reopen
        self._reader, self.is_closed = reader, False
        self._stamps = self._read_stamps()
        self._digest = reader.digest
        if reader.is_exact and math.prod(reader.shapes[0]) <= digests.SMALL_PIXELS:
            # Decoded, so that saving it again without loss changes nothing.
            digest, is_sound = digests.of_pixels(reader, 0)
            self._digest = digest if is_sound else self._digest or digest
        self._is_quick = self._digest is not None
        self._is_flat = math.prod(reader.shapes[-1]) > digests.SMALL_PIXELS
        version: object = self._digest
        if version is None:
            parts = reader.stamp_of_parts() if self._is_flat else b""
            version = os.fspath(path), self._stamps, parts, reader.choice.index
        self._version = _hash(repr((version, reader.shapes)).encode())

    def cache_key(self, orientation: int) -> str:
        """Quick to get, and never the same for two pictures."""
        return _hash(f"{self._version} {orientation}".encode())

    def fingerprint(self, orientation: int) -> str:
        return _hash(self._pixels() + repr((self._reader.shapes[0], orientation)).encode())

    @cached_property
    def first_fingerprint(self) -> str | None:
        if self._reader.choice.index:  # That release read only a file's first picture.
            return None
        with self.reading() as reader:
            digest = reader.first_digest()
        self.check_unchanged()
        return _hash(digest + repr(reader.shapes[0]).encode())

    def orientation_of(self, fingerprint: str) -> int | None:
        """The frame in which this slide has that fingerprint, if it has it in any."""
        found = next((one for one in STEPS if self.fingerprint(one) == fingerprint), None)
        return found or (1 if fingerprint == self.first_fingerprint else None)

    def check_unchanged(self) -> None:
        stamps = self._read_stamps()
        pairs = [(a, b) for a, b in zip(self._stamps, stamps, strict=True) if a and b]
        if all(then == now for then, now in pairs):
            return
        # A new date alone is no change. With a new size, the tiles may have moved.
        has_same_sizes = all(then[0] == now[0] for then, now in pairs)
        if has_same_sizes and self._is_quick and self._has_same_pixels():
            self._stamps = stamps
            return
        raise SlideChanged(
            f"{self._path}: was overwritten while it was in use, so nothing more is read from it. "
            "When it is no longer being written, open or segment it again."
        )

    def _read_stamps(self) -> list[Stamp | None]:
        return [stamp_of(file) for file in self._reader.files]

    def _has_same_pixels(self) -> bool:
        with suppress(Exception), closing(self._reopen()) as reader:  # It may be half written.
            now = Identity(self._path, reader, self._reopen)
            return now.fingerprint(1) == self.fingerprint(1)
        return False

    def _pixels(self) -> bytes:
        """A digest that takes decoding is made at its first use. A costly one is kept on disk."""
        if self._digest:
            return self._digest
        cache = platformdirs.user_cache_path("napari-evseg", appauthor=False)
        kept = cache / "fingerprints" / self._version[:32]
        may_keep = self._is_flat and isinstance(self._path, Path) and self._stamps[0]
        with suppress(OSError):
            if may_keep and len(digest := kept.read_bytes()) == _DIGEST_BYTES:
                self._digest = digest
                return digest
        with self.reading() as reader:
            digest, is_sound = digests.of_overview(reader)
        self.check_unchanged()
        self._digest = digest
        if may_keep and is_sound:
            with suppress(OSError):
                kept.parent.mkdir(parents=True, exist_ok=True)
                kept.write_bytes(digest)
        return digest

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        """For what is read late, maybe after the slide was closed."""
        try:
            if self.is_closed:
                with closing(self._reopen()) as reader:
                    yield reader
            else:
                yield self._reader
        except Exception as error:  # Each file system has error types of its own.
            cause = cause_of(error).replace(os.fspath(self._path), str(self._path))
            raise EvsegError(
                f"{self._path}: can no longer be read ({cause}). "
                "Check its drive or the connection, and open it again."
            ) from error


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
