"""What tifffile knows of a TIFF before any library decodes it."""

import struct
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION

from napari_evseg.slides.location import Location, Remote
from napari_evseg.slides.readers import digests
from napari_evseg.slides.readers.orientation import valid_orientation
from napari_evseg.slides.readers.reader import PixelSize, Shape, TooLarge, check_levels
from napari_evseg.slides.readers.scenes import SceneChoice, choose
from napari_evseg.slides.readers.tiff_pictures import (
    TiffPicture,
    companion_of,
    count_absent,
    headers_of,
    of_page,
    pictures_in,
)

MAX_PAGES = 2000
_EXACT = (
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.LZMA),
    *(COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.ZSTD),
)


@dataclass(frozen=True)
class TiffFacts:
    """What a TIFF's tags say of the chosen scan, and which library can read it."""

    choice: SceneChoice
    shapes: list[Shape]
    stated_sizes: list[PixelSize]
    orientation: int
    digest: bytes | None
    is_exact: bool
    suits_openslide: bool
    """One upright scan of interleaved 8-bit colour, first in its file, with no empty tile.

    OpenSlide is slow at empty tiles, and derives bounds from them that QuPath does not have.
    """
    needs_openslide: bool
    """Its tiles overlap or are placed by metadata, which tiffslide gets wrong."""
    is_ome: bool


def inspect_tiff(
    path: Location, series: int | str | None = None, is_vendors: bool | None = None
) -> TiffFacts:
    with path.open("rb") as file, _parsed(file, path) as tiff:
        _check_whole(tiff)
        is_vendors = _looks_like_vendors(tiff) if is_vendors is None else is_vendors
        needs_openslide = is_vendors and not tiff.is_ome
        if needs_openslide:
            pages = (page.aspage() for page in tiff.pages)
            pictures = [of_page(max(pages, key=lambda page: page.size))]
            pictures[0].name, pictures[0].stated_sizes = "", of_page(tiff.pages.first).stated_sizes
        else:
            pictures = pictures_in(tiff)
        choice = choose(headers_of(pictures), series, count_absent(tiff, pictures))
        picture = pictures[choice.index]
        page = picture.page
        orientation = valid_orientation(page.tags.valueof("Orientation"))
        is_plain = page.axes == "YXS" and (page.samplesperpixel, page.bitspersample) == (3, 8)
        is_only = not (choice.index or choice.scenes or page.subifds or picture.fault)
        is_only &= not tiff.is_ome  # OpenSlide sees only level 0 of an OME-TIFF.
        is_dense = all(0 not in level.pages[0].databytecounts for level in picture.levels)
        return TiffFacts(
            choice,
            [level.shape for level in picture.levels],
            picture.stated_sizes,
            orientation,
            _digest(file, tiff, picture),
            page.compression in _EXACT,
            is_plain and is_only and is_dense and orientation == picture.planes == 1,
            needs_openslide,
            tiff.is_ome,
        )


def has_scenes(path: Location) -> bool:
    with path.open("rb") as file, _parsed(file, path) as tiff:
        if len(list(islice(tiff.pages, MAX_PAGES + 1))) > MAX_PAGES:
            return False
        return bool(choose(headers_of(pictures_in(tiff)), None).scenes)


def _parsed(file: IO[bytes], path: Location) -> tifffile.TiffFile:
    # A local file keeps its own name, by which tifffile finds the other files of an OME-TIFF.
    return tifffile.TiffFile(file, name=path.name if isinstance(path, Remote) else None)


def _looks_like_vendors(tiff: Any) -> bool:
    is_trestle = tiff.pages.first.software.startswith("MedScan")
    return bool(tiff.is_bif or tiff.is_philips or tiff.is_scn or tiff.is_ndpi or is_trestle)


def _digest(file: IO[bytes], tiff: Any, picture: TiffPicture) -> bytes | None:
    """Hash the compressed tiles. None for uncompressed ones, of which a sample proves nothing."""
    if picture.page.compression == COMPRESSION.NONE:
        return None
    digest = bytes(picture.order)
    for page in picture.levels[0].pages:
        companion = companion_of(page, tiff)
        with companion.open("rb") if companion else nullcontext(file) as source:
            digest += digests.of_pieces(source, page.dataoffsets, page.databytecounts)
    return digest


def _check_whole(tiff: Any) -> None:
    """Refuse a cut-off file. Slide libraries would show what is missing as empty glass."""
    size = tiff.filehandle.size
    pages = list(islice(tiff.pages, MAX_PAGES + 1))
    if len(pages) > MAX_PAGES:
        raise TooLarge(f"it has more than {MAX_PAGES} pages")
    check_levels(max((len(page.subifds or ()) for page in pages), default=0))
    if not pages:
        raise ValueError("it is cut off: it holds no image")
    for level in pages + [level for page in pages for level in page.pages or ()]:
        if np.add(level.dataoffsets, level.databytecounts).max(initial=0) > size:
            raise ValueError("it is cut off: its tiles run past the end of the file")
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    pointer = tiff.filehandle.read(tiff.tiff.offsetsize)
    if struct.unpack(tiff.tiff.offsetformat, pointer)[0] >= size:
        raise ValueError("it is cut off: a level lies past the end of the file")
