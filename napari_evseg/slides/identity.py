"""What identifies a scan: its fingerprint, and its place on the glass.

Stored results find their slides by these hashes, so no hash here may ever change.
"""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from napari_evseg.slides.location import FileStamp, Location, cache_folder, stamp_of
from napari_evseg.slides.readers.pixels import ORIENTATIONS
from napari_evseg.slides.readers.reader import Reader, SlideChanged, sample_squares
from src_models.errors import EvsegError, cause_of
from src_models.windows import Box

SMALL_PIXELS = 2048**2
"""A level of up to so many pixels is decoded whole to be hashed."""
_BAND_PIXELS = 2**22
_PLAIN_RANGE = 24  # A square whose values differ by less is taken for glass.
_DIGEST_BYTES = 32
_OFFSET_TAGS = 65422, 65423

OnGlass = tuple[float, float, float, float]
"""x and y of the scan's centre, then a pixel's width and height, in nanometres."""


class Identity:
    """The fingerprints of an open slide, and a watch on whether its file is overwritten.

    `reopen` gives a new reader of the same scan.
    """

    def __init__(self, path: Location, reader: Reader, reopen: Callable[[], Reader]) -> None:
        self._path, self._reopen = path, reopen
        self._reader, self.is_closed = reader, False
        self._stamps = self._read_stamps()
        self._digest = reader.digest
        if reader.is_exact and math.prod(reader.shapes[0]) <= SMALL_PIXELS:
            # Decoded, so that saving it again without loss changes nothing.
            digest, is_sound = hash_pixels(reader, 0)
            self._digest = digest if is_sound else self._digest or digest
        self._is_quick = self._digest is not None
        self._is_flat = math.prod(reader.shapes[-1]) > SMALL_PIXELS
        version: object = self._digest
        if version is None:
            parts = reader.stamp_of_parts() if self._is_flat else b""
            version = os.fspath(path), self._stamps, parts, reader.choice.index
        self._version = _hash(repr((version, reader.shapes)).encode())

    def cache_key(self, orientation: int) -> str:
        """Return a key for caches on disk. It is quick to get, and no two pictures share one."""
        return _hash(f"{self._version} {orientation}".encode())

    def fingerprint(self, orientation: int) -> str:
        """Hash the pixels, the size and the orientation."""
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
        """Return the orientation in which this slide has a fingerprint, if it has it in any."""
        for orientation in ORIENTATIONS:
            if self.fingerprint(orientation) == fingerprint:
                return orientation
        return 1 if fingerprint == self.first_fingerprint else None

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
        """Return the picture's digest. It is made at first use, and kept on disk if costly."""
        if self._digest:
            return self._digest
        kept = cache_folder() / "fingerprints" / self._version[:32]
        may_keep = self._is_flat and isinstance(self._path, Path) and self._stamps[0]
        with suppress(OSError):
            if may_keep and len(digest := kept.read_bytes()) == _DIGEST_BYTES:
                self._digest = digest
                return digest
        with self.reading() as reader:
            digest, is_sound = hash_overview(reader)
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


def hash_pixels(reader: Reader, level: int, boxes: Iterable[Box] = ()) -> tuple[bytes, bool]:
    """Hash some boxes or else a whole level, and say whether all of it could be decoded."""
    height, width = reader.shapes[level]
    boxes = list(boxes) or Box(0, 0, height, width).cut(512, _BAND_PIXELS // 512)
    digest, is_sound = hashlib.sha256(), True
    for box in boxes:
        try:
            digest.update(reader.read(level, box).tobytes())
        except Exception as error:  # Each codec has error types of its own.
            # A fault of the drive or the server may pass, and must not rename the slide.
            if getattr(error, "errno", None):
                raise
            is_sound = False
            parts = box.cut(128, 128) if max(box.shape) > 128 else []
            digest.update(hash_pixels(reader, level, parts)[0] if parts else b"unreadable")
    return digest.digest(), is_sound


def hash_overview(reader: Reader) -> tuple[bytes, bool]:
    """Hash the finest small level, and say whether all of it could be decoded.

    With no small level, a sample of squares tells pictures full of detail apart. It says nothing of
    a picture that is largely glass, so that is read whole, as finding its tissue has to anyway.
    """
    sizes = [height * width for height, width in reader.shapes]
    small = [level for level, size in enumerate(sizes) if level and size <= SMALL_PIXELS]
    level = min(small, default=len(sizes) - 1)
    if sizes[level] > SMALL_PIXELS:
        boxes = sample_squares(reader.shapes[level], 8, 32)
        digest, is_sound = hash_pixels(reader, level, boxes)
        ranges = (np.ptp(reader.read(level, box), axis=(0, 1)).max() for box in boxes)
        if is_sound and sum(span < _PLAIN_RANGE for span in ranges) < len(boxes) / 4:
            return digest, True
    return hash_pixels(reader, level)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def place_on_glass(path: Location) -> OnGlass | None:
    """Return where a Hamamatsu scan lay on the glass, or None if its file does not say.

    NDP.view's annotations count from there. The pixel is the scanner's own, whatever `--mpp` says.
    """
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
