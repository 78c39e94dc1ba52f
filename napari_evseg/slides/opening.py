"""Opening a file, or a picture in memory, as a slide. A file's content chooses its reader."""

import errno
import hashlib
import logging
import os
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from openslide import OpenSlideError

from napari_evseg.slides.identity import Identity
from napari_evseg.slides.levels import TILE
from napari_evseg.slides.location import Location, Remote, cache_folder, locate
from napari_evseg.slides.readers.flat import FORMATS, FlatReader
from napari_evseg.slides.readers.reader import MAX_PIXELS_AT_ONCE, Reader, TooLarge
from napari_evseg.slides.readers.scenes import NoSuchScene, Scene, check_single
from napari_evseg.slides.readers.tiff_layout import TiffFacts, has_scenes, inspect_tiff
from napari_evseg.slides.readers.vendors import (
    DicomReader,
    OpenSlideReader,
    dicom_files,
    is_dicom,
    vendor_of,
)
from napari_evseg.slides.slide import Slide
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError, cause_of, writing
from src_models.support.stored import replacing

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ZIP_MAGIC = b"PK\x03\x04"
_ONLY_LOCAL = "only TIFF, SVS, JPEG, PNG and unzipped OME-Zarr open at a URL; download it first"
_ANNOTATIONS = ".ndpa", ".annotations", ".xml", ".geojson"
_CONVERT = "Convert it to OME-Zarr with bioformats2raw, or to OME-TIFF with QuPath."

# We report a damaged file ourselves, in one line.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_slide(
    path: str | os.PathLike[str], *, mpp: float | None = None, series: int | str | None = None
) -> Slide:
    """Open a slide as a lazy pyramid. The file's content, and not its name, picks the reader.

    Parameters
    ----------
    path : str or os.PathLike
        A whole-slide image, a DICOM or OME-Zarr folder, a JPEG, PNG or TIFF, or a URL.
    mpp : float, optional
        The slide's microns per pixel at level 0. It overrides what the file says.
    series : int or str, optional
        Which scan to open in a file that holds several, by its number from 1 or by its name. The
        default is the first.

    Returns
    -------
    Slide
        Close it when you are done, or use it in a `with` block.

    Raises
    ------
    EvsegError
        If the file is missing, cut off or no slide, if it has no such scene, or if `mpp` is not
        plausible. A file that does not state its resolution opens, with `Slide.mpp` None.

    Examples
    --------
    >>> with evseg.open_slide("case.svs") as slide:
    ...     overview = slide.levels[-1].compute()
    """
    place = locate(path)
    if mpp is not None and not MIN_MPP <= mpp <= MAX_MPP:
        raise EvsegError(
            f"{place}: {mpp} is no slide's resolution. "
            f"Give microns per pixel between {MIN_MPP} and {MAX_MPP} (--mpp, or mpp= in Python)."
        )
    try:
        if isinstance(place, Path) and not place.exists():
            raise EvsegError(f"{place}: does not exist. Check the path.")
        whole = place.absolute() if isinstance(place, Path) else place
        reader = _open(place, series)
        try:
            identity = Identity(whole, reader, partial(_open, whole, series))
        except BaseException:
            reader.close()
            raise
    except EvsegError:
        raise
    except Exception as error:  # Each format and file system has error types of its own.
        raise EvsegError(f"{place}: {_explain(place, error)}") from error
    return Slide(whole, reader, identity, mpp)


def list_scenes(path: str | os.PathLike[str]) -> list[Scene]:
    """List the scans in a file that holds several.

    The list is empty for a file with one scan, and for one that does not open: `open_slide` says
    why.
    """
    place = locate(path)
    with suppress(Exception):
        head = b"" if _is_zarr(place) else _head(place)
        if head in (b"", _ZIP_MAGIC) or (head in _TIFF_MAGIC and has_scenes(place)):
            with closing(_open(place, None)) as reader:
                return list(reader.choice.scenes)
    return []


def find_slide(path: str | os.PathLike[str], fingerprint: str) -> Slide | None:
    """Open the scan in a file that has a result's fingerprint, turned as for that result.

    It returns None if the file holds no such scan. The caller closes the slide.
    """
    numbers: list[int | None] = [scene.number for scene in list_scenes(path)]
    for series in numbers or [None]:
        with suppress(EvsegError):
            slide = open_slide(path, series=series)
            if slide.matches(fingerprint):
                return slide.in_frame_of(fingerprint)
            slide.close()
    return None


def is_slide_folder(folder: Path) -> bool:
    """Whether a folder is itself a slide: an OME-Zarr, or DICOM files."""
    return _is_zarr(folder) or bool(dicom_files(folder))


def _explain(place: Location, error: Exception) -> str:
    """Word a reader's error as a cause and a remedy, to follow the file's name."""
    cause = cause_of(error)
    if isinstance(error, NoSuchScene):
        return str(error)
    if isinstance(error, TooLarge):
        return f"is too large ({cause}). Export it, or a part of it, as a tiled pyramidal TIFF."
    if isinstance(place, Remote):
        if getattr(error, "errno", None) == errno.ESPIPE:
            return (
                f"cannot be opened ({cause}). "
                "Download it first, or use a server that answers range requests."
            )
        return f"cannot be opened ({cause}). Check the address, the connection and your access."
    if isinstance(error, OSError) and error.errno:
        return f"cannot be read ({cause}). Check its permissions and its drive."
    if place.suffix.lower() == ".czi":
        return f"cannot be opened ({cause}). OpenSlide reads no CZI with JPEG XR. {_CONVERT}"
    return (
        f"cannot be opened as a slide ({cause}). "
        "Copy it again, or export it as SVS or as a pyramidal RGB TIFF."
    )


def _is_zarr(place: Location) -> bool:
    if isinstance(place, Path):
        return (place / ".zgroup").is_file() or (place / "zarr.json").is_file()
    return ".zarr/" in f"{place}/".lower()


def _head(place: Location) -> bytes:
    """Read the first four bytes of a file, which tell its format."""
    if isinstance(place, Path) and not place.is_file():
        raise ValueError("it is not a file")
    with place.open("rb") as file:
        head = file.read(4)
        if head and isinstance(place, Remote):  # tifffile would blame the file for its server.
            file.seek(-1, os.SEEK_END)
            file.read(1)
        return head


def _open(place: Location, series: int | str | None) -> Reader:
    name = place.name.lower()
    if name.endswith(".vsi"):  # It is a TIFF, but of the overview only.
        raise EvsegError(
            f"{place}: is an Olympus VSI file, whose scan lies in the folder _{place.stem}_ in a "
            f"format that cannot be read here. Keep that folder beside it. {_CONVERT}"
        )
    if _is_zarr(place):
        return _open_zarr(place, series)
    if isinstance(place, Path) and (place.is_dir() or is_dicom(place)):
        check_single(series)
        return DicomReader(place)
    head = _head(place)
    if not head:
        raise EvsegError(f"{place}: is empty. Copy or download it again.")
    if head in _TIFF_MAGIC:
        return _open_tiff(place, series)
    if head == _ZIP_MAGIC and isinstance(place, Path):
        return _open_zarr(place, series)
    check_single(series)  # The formats below hold one scan.
    if head[:2] in FORMATS and not name.endswith(".mrxs"):  # That is only a preview.
        return FlatReader(place, FORMATS[head[:2]])
    if name.endswith(_ANNOTATIONS):
        raise EvsegError(f"{place}: is an annotation file, not a slide. Give its slide.")
    if isinstance(place, Remote):
        raise ValueError(_ONLY_LOCAL)
    return _open_vendors(place)


def _open_zarr(place: Location, series: int | str | None) -> Reader:
    from napari_evseg.slides.readers.ome_zarr import ZarrReader  # zarr is slow to import.

    return ZarrReader(place, series)


def _open_vendors(place: Path) -> Reader:
    is_mirax = place.suffix.lower() == ".mrxs"
    if vendor_of(place) is None:
        raise ValueError(
            f"it needs its folder {place.stem} beside it, and the suffix .mrxs in small letters"
            if is_mirax
            else "it is not a slide format, JPEG, PNG or TIFF"
        )
    reader = OpenSlideReader(place)
    if is_mirax:
        reader.files = [place, *sorted(place.with_suffix("").glob("*.dat"))]
    return reader


def _open_tiff(place: Location, series: int | str | None) -> Reader:
    is_vendors = None
    if isinstance(place, Path):
        is_vendors = vendor_of(place) not in (None, "generic-tiff", "aperio")
    facts = inspect_tiff(place, series, is_vendors)
    if isinstance(place, Remote) and facts.needs_openslide:
        raise ValueError(_ONLY_LOCAL)
    reader = _try_openslide(place, facts) if isinstance(place, Path) else None
    if reader is None:
        from napari_evseg.slides.readers.tiff import TiffSlideReader  # It imports zarr.

        reader = TiffSlideReader(place, facts)
    reader.choice, reader.digest, reader.is_exact = facts.choice, facts.digest, facts.is_exact
    return reader


def _try_openslide(place: Path, facts: TiffFacts) -> Reader | None:
    """Open a TIFF with OpenSlide. None if it refuses the file, or would misread it."""
    if facts.needs_openslide:
        return OpenSlideReader(place, facts.stated_sizes)
    if facts.suits_openslide:
        with suppress(OpenSlideError):
            reader = OpenSlideReader(place, facts.stated_sizes)
            # It takes any tiled page for a level, a label too.
            if reader.shapes == facts.shapes:
                return reader
            reader.close()
    return None


def snapshot(array: Any, name: str) -> Slide:
    """Save an array (y, x, 3 or 4) as a TIFF in the user's cache folder, and open that.

    The worker process can then open it too. The same pixels give the same slide and result.
    """
    if array.shape[0] * array.shape[1] > MAX_PIXELS_AT_ONCE:
        raise EvsegError(f"{name}: is too large to copy. Open its file with Open slide.")
    pixels = np.ascontiguousarray(array)
    if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise EvsegError(f"{name}: holds {pixels.dtype} values. Convert it to 8-bit RGB.")
    digest = hashlib.sha256(pixels.data)
    digest.update(repr(pixels.shape).encode())
    folder = cache_folder() / "layers"
    path = folder / f"layer-{digest.hexdigest()[:16]}.tif"
    if not path.exists():
        with writing(path):
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                tifffile.imwrite(draft, pixels, photometric="rgb", tile=(TILE, TILE))
    return open_slide(path)
