"""Choosing the library that reads a file. Its content decides, not its name."""

import hashlib
import logging
import os
from pathlib import Path

from napari_evseg.slides import dicom
from napari_evseg.slides.flat_reader import FORMATS, FlatReader
from napari_evseg.slides.location import Location, Remote, locate
from napari_evseg.slides.reader import Reader, TooLarge
from napari_evseg.slides.slide import Slide
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError, cause_of

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SAMPLES, _SAMPLE_BYTES = 64, 16384
_ONLY_LOCAL = "only TIFF, SVS, JPEG, PNG and OME-Zarr open at a URL; download it first"

# We report a damaged file ourselves, in one line.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_slide(path: str | os.PathLike[str], *, mpp: float | None = None) -> Slide:
    """Open a whole-slide image, a DICOM or OME-Zarr folder, a JPEG, PNG or TIFF, or a URL.

    `mpp` is its microns per pixel at level 0, and overrides what the file says.
    """
    place = locate(path)
    if mpp is not None and not MIN_MPP <= mpp <= MAX_MPP:
        raise EvsegError(
            f"{place}: {mpp} is no slide's resolution. "
            f"Give --mpp in microns per pixel, between {MIN_MPP} and {MAX_MPP}."
        )
    try:
        if isinstance(place, Path) and not place.exists():
            raise EvsegError(f"{place}: does not exist. Check the path.")
        reader, digest = _open(place)
    except EvsegError:
        raise
    except Exception as error:  # Each format and file system has error types of its own.
        raise EvsegError(f"{place}: {_explain(place, error)}") from error
    fingerprint = hashlib.sha256(digest + repr(reader.shapes[0]).encode()).hexdigest()
    return Slide(place.absolute() if isinstance(place, Path) else place, reader, fingerprint, mpp)


def is_slide_folder(folder: Path) -> bool:
    return _is_zarr(folder) or bool(dicom.dicom_files(folder))


def _explain(place: Location, error: Exception) -> str:
    cause = cause_of(error)
    if isinstance(error, TooLarge):
        return f"is too large ({cause}). Export it, or a part of it, as a tiled pyramidal TIFF."
    if isinstance(place, Remote):
        is_absent = isinstance(error, FileNotFoundError)
        cause = "it is not there, or not reachable" if is_absent else cause
        cause = cause.replace(place.url, str(place))
        return f"cannot be opened ({cause}). Check the address, the connection and your access."
    if isinstance(error, OSError) and error.errno:
        return f"cannot be read ({cause}). Check its permissions and its drive."
    return (
        f"cannot be opened as a slide ({cause}). "
        "Copy it again, or export it as SVS or as a pyramidal RGB TIFF."
    )


def _is_zarr(place: Location) -> bool:
    if isinstance(place, Path):
        return (place / ".zgroup").is_file() or (place / "zarr.json").is_file()
    return ".zarr/" in f"{place}/".lower()


def _open(place: Location) -> tuple[Reader, bytes]:
    """The reader, and a digest of the content that survives a rename."""
    if _is_zarr(place):
        from napari_evseg.slides.zarr_reader import ZarrReader

        image = ZarrReader(place)
        return image, image.digest()
    if isinstance(place, Path):
        if place.is_dir() or dicom.is_dicom(place):
            place = dicom.main_file(place)
        elif not place.is_file():
            raise ValueError("it is not a file")
    head, digest = _sample(place)
    if not head:
        raise EvsegError(f"{place}: is empty. Copy or download it again.")
    if head[:2] in FORMATS and place.name[-5:].lower() != ".mrxs":  # That is only a preview.
        return FlatReader(place, FORMATS[head[:2]]), digest
    if head.startswith(_TIFF_MAGIC) and not (isinstance(place, Path) and dicom.is_dicom(place)):
        return _open_tiff(place), digest
    if isinstance(place, Remote):
        raise ValueError(_ONLY_LOCAL)
    from napari_evseg.slides.openslide_reader import OpenSlideReader, vendor_of

    if vendor_of(place) is None:
        is_mirax = place.suffix.lower() == ".mrxs"
        raise ValueError(
            f"it needs its folder {place.stem} beside it, and the suffix .mrxs in small letters"
            if is_mirax
            else "it is not a slide format, JPEG, PNG or TIFF"
        )
    reader = OpenSlideReader(place, [])
    return reader, digest + reader.quickhash.encode()  # Its pixels may lie in other files.


def _open_tiff(place: Location) -> Reader:
    from napari_evseg.slides.tiff import inspect_tiff

    facts = inspect_tiff(place)
    if isinstance(place, Remote):
        if facts.needs_openslide:
            raise ValueError(_ONLY_LOCAL)
    elif not facts.is_ome:  # OpenSlide sees only level 0 of an OME-TIFF.
        from openslide import OpenSlideError

        from napari_evseg.slides.openslide_reader import OpenSlideReader, vendor_of

        vendor = vendor_of(place)
        if vendor and (vendor != "generic-tiff" or facts.is_plain_rgb):
            try:
                return OpenSlideReader(place, facts.stated_sizes)
            except OpenSlideError:
                if vendor not in ("generic-tiff", "aperio"):  # tiffslide misplaces others' tiles.
                    raise
    from napari_evseg.slides.tiffslide_reader import TiffSlideReader

    return TiffSlideReader(place, facts)


def _sample(place: Location) -> tuple[bytes, bytes]:
    """The first bytes, and a digest of bytes from all over the file."""
    with place.open("rb") as file:
        head, size = file.read(4), file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for start in [*range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)), size - _SAMPLE_BYTES]:
            file.seek(max(0, start))
            digest.update(file.read(_SAMPLE_BYTES))
    return head, digest.digest()
