"""Which slide an open file is, whether it still is, and where it lay on the glass."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import platformdirs

from napari_evseg.slides.location import FileStamp, Location, stamp_of
from napari_evseg.slides.readers import reader as digests
from napari_evseg.slides.readers.pixels import ORIENTATIONS
from napari_evseg.slides.readers.reader import Reader, SlideChanged
from src_models.errors import EvsegError, cause_of

# Which slide an open file is, and whether it still is.

_DIGEST_BYTES = 32


class Identity:
    """The fingerprints of an open slide, and a watch on whether its file is overwritten.

    `reopen` gives a new reader of the same scan.
    """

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
        """A key for caches on disk. It is quick to get, and no two pictures share one."""
        return _hash(f"{self._version} {orientation}".encode())

    def fingerprint(self, orientation: int) -> str:
        """A hash of the pixels, the size and the orientation."""
        return _hash(self._pixels() + repr((self._reader.shapes[0], orientation)).encode())

    @cached_property
    def first_fingerprint(self) -> str | None:
        """The hash by which release 0.1 knew this slide, if it could open it."""
        if self._reader.choice.index:  # That release read only a file's first picture.
            return None
        with self.reading() as reader:
            digest = reader.first_digest()
        self.check_unchanged()
        return _hash(digest + repr(reader.shapes[0]).encode())

    def orientation_of(self, fingerprint: str) -> int | None:
        """The frame in which this slide has that fingerprint, if it has it in any."""
        found = next((one for one in ORIENTATIONS if self.fingerprint(one) == fingerprint), None)
        return found or (1 if fingerprint == self.first_fingerprint else None)

    def check_unchanged(self) -> None:
        """Raise `SlideChanged` if the file no longer holds the picture that was opened."""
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

    def _read_stamps(self) -> list[FileStamp | None]:
        return [stamp_of(file) for file in self._reader.files]

    def _has_same_pixels(self) -> bool:
        with suppress(Exception), closing(self._reopen()) as reader:  # It may be half written.
            now = Identity(self._path, reader, self._reopen)
            return now.fingerprint(1) == self.fingerprint(1)
        return False

    def _pixels(self) -> bytes:
        """The digest of the picture. It is made at first use, and a costly one is kept on disk."""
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
        """Give a reader of the slide, which is opened again if the slide has been closed."""
        try:
            if self.is_closed:
                with closing(self._reopen()) as reader:
                    yield reader
            else:
                yield self._reader
        except Exception as error:  # Each file system has error types of its own.
            raise EvsegError(
                f"{self._path}: can no longer be read ({cause_of(error)}). "
                "Check its drive or the connection, and open it again."
            ) from error


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


# Where a Hamamatsu scanner says that its scan lay on the glass. NDP.view counts from there.

OnGlass = tuple[float, float, float, float]
"""x and y of the scan's centre, then a pixel's width and height, in nanometres."""
_OFFSET_TAGS = 65422, 65423


def place_on_glass(path: Location) -> OnGlass | None:
    """None if the file does not say. The pixel is the scanner's own, whatever `--mpp` says."""
    import openslide
    import tifffile

    try:
        if isinstance(path, Path) and path.suffix.lower() in (".vms", ".vmu"):
            with openslide.OpenSlide(path) as slide:
                stated = slide.properties
                x, y = (stated[f"hamamatsu.{axis}OffsetFromSlideCentre"] for axis in "XY")
                width, height = (1000 * float(stated[f"openslide.mpp-{axis}"]) for axis in "xy")
        else:
            with path.open("rb") as file, tifffile.TiffFile(file) as tiff:
                page = tiff.pages.first
                x, y = (page.tags[tag].value for tag in _OFFSET_TAGS)
                width, height = (1e7 / n for n in page.get_resolution(tifffile.RESUNIT.CENTIMETER))
        return float(x), float(y), width, height
    except (OSError, LookupError, ValueError, TypeError, ArithmeticError, openslide.OpenSlideError):
        return None
