"""Choosing the library that reads a file. Its content decides, not its name."""

import hashlib
import logging
import os
from pathlib import Path

from napari_evseg.slides.flat_reader import FORMATS, FlatReader
from napari_evseg.slides.reader import Reader
from napari_evseg.slides.slide import Slide
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError, cause_of

MAX_SIDE = 1_000_000
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SAMPLES, _SAMPLE_BYTES = 64, 16384

# We report a damaged file ourselves, in one line.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_slide(path: str | os.PathLike[str], *, mpp: float | None = None) -> Slide:
    """Open a whole-slide image, or a flat JPEG, PNG or TIFF.

    `mpp` is its microns per pixel at level 0, and overrides what the file says.
    """
    path = Path(path).expanduser()
    if mpp is not None and not MIN_MPP <= mpp <= MAX_MPP:
        raise EvsegError(
            f"{path}: {mpp} is no slide's resolution. "
            f"Give --mpp in microns per pixel, between {MIN_MPP} and {MAX_MPP}."
        )
    if not path.exists():
        raise EvsegError(f"{path}: does not exist. Check the path.")
    if not path.is_file():
        raise EvsegError(f"{path}: is not a file. Give the slide's own file.")
    try:
        head, digest = _sample(path)
    except OSError as error:
        raise EvsegError(
            f"{path}: cannot be read ({cause_of(error)}). Check its permissions and its drive."
        ) from error
    if not head:
        raise EvsegError(f"{path}: is empty. Copy or download it again.")
    try:
        reader = _choose_reader(path, head)
    except Exception as error:  # Each format's parser has error types of its own.
        raise EvsegError(
            f"{path}: cannot be opened as a slide ({cause_of(error)}). "
            "Copy it again, or export it as SVS or as a pyramidal RGB TIFF."
        ) from error
    if max(reader.shapes[0]) > MAX_SIDE:
        reader.close()
        raise EvsegError(f"{path}: is more than {MAX_SIDE:,} pixels a side. Export a part of it.")
    fingerprint = hashlib.sha256(digest + repr(reader.shapes[0]).encode()).hexdigest()
    return Slide(path.absolute(), reader, fingerprint, mpp)


def _choose_reader(path: Path, head: bytes) -> Reader:
    if head[:2] in FORMATS:
        return FlatReader(path, FORMATS[head[:2]])

    import openslide

    from napari_evseg.slides.openslide_reader import OpenSlideReader
    from napari_evseg.slides.tiff import inspect_tiff

    vendor = openslide.OpenSlide.detect_format(path)
    if not head.startswith(_TIFF_MAGIC):
        if vendor is None:
            raise ValueError("it is not a slide format, JPEG, PNG or TIFF")
        return OpenSlideReader(path, [])
    facts = inspect_tiff(path)
    # OpenSlide sees only level 0 of an OME-TIFF.
    if vendor and not facts.is_ome and (vendor != "generic-tiff" or facts.is_plain_rgb):
        try:
            return OpenSlideReader(path, facts.stated_sizes)
        except openslide.OpenSlideError:
            if vendor not in ("generic-tiff", "aperio"):  # tiffslide misplaces the others' tiles.
                raise
    from napari_evseg.slides.tiffslide_reader import TiffSlideReader

    return TiffSlideReader(path, facts.stated_sizes)


def _sample(path: Path) -> tuple[bytes, bytes]:
    """The first bytes, and a digest of bytes from all over the file, which survives a rename."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        head = file.read(4)
        for start in [*range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)), size - _SAMPLE_BYTES]:
            file.seek(max(0, start))
            digest.update(file.read(_SAMPLE_BYTES))
    return head, digest.digest()
