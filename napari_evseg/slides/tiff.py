"""What tifffile knows of a TIFF before any library decodes it: its soundness and resolution."""

import re
import struct
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import tifffile

from napari_evseg.slides.location import Location
from napari_evseg.slides.reader import PixelSize, TooLarge, check_levels

MAX_PAGES = 2000
_MICRONS = {"nm": 1e-3, "µm": 1, "μm": 1, "um": 1, "micron": 1, "\\u00B5m": 1, "mm": 1e3, "cm": 1e4}
_MICRONS_BY_TAG = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}


@dataclass(frozen=True)
class TiffFacts:
    is_ome: bool
    is_plain_rgb: bool
    """Interleaved 8-bit colour, with any coarser levels as pages: all that OpenSlide reads well."""
    needs_openslide: bool
    """Its tiles overlap or are placed by metadata, which tiffslide gets wrong."""
    bits: int
    stated_sizes: list[PixelSize]


def inspect_tiff(path: Location) -> TiffFacts:
    with path.open("rb") as file, tifffile.TiffFile(file, name=path.name) as tiff:
        _check_whole(tiff)
        page = tiff.pages.first
        ome = _ome_pixels(tiff)
        sizes = _ome_size(ome) + _aperio_size(page.description) + _tag_size(tiff)
        is_plain_rgb = page.axes == "YXS" and page.bitspersample == 8 and not page.subifds
        needs_openslide = tiff.is_bif or tiff.is_philips or tiff.is_scn or tiff.is_ndpi
        bits = max(8, int(ome.get("SignificantBits", page.bitspersample)))
        return TiffFacts(tiff.is_ome, is_plain_rgb, needs_openslide, bits, sizes)


def _check_whole(tiff: Any) -> None:
    """Slide libraries open a cut-off file, and show what is missing as empty glass."""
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


def _ome_pixels(tiff: Any) -> dict[str, Any]:
    if not tiff.is_ome:
        return {}
    images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
    return (images[0] if isinstance(images, list) else images)["Pixels"]


def _ome_size(pixels: dict[str, Any]) -> list[PixelSize]:
    y, x = (
        float(str(pixels.get(f"PhysicalSize{axis}", 0)).replace(",", "."))
        * _MICRONS.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "YX"
    )
    return [(y or x, x)]


def _aperio_size(description: str) -> list[PixelSize]:
    found = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", description)
    return [(mpp := float(found[1].replace(",", ".")), mpp)] if found else []


def _tag_size(tiff: Any) -> list[PixelSize]:
    page = tiff.pages.first
    imagej_unit = (tiff.imagej_metadata or {}).get("unit", "")
    microns = _MICRONS.get(imagej_unit) or _MICRONS_BY_TAG.get(page.resolutionunit, 0)
    x, y = page.resolution
    return [(microns / y, microns / x)] if x and y and "XResolution" in page.tags else []
