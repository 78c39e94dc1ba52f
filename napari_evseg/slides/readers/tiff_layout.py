"""What a TIFF holds, read from its tags before any pixel is decoded.

tifffile parses the tags, and groups the pages of OME, ImageJ and its own files. Other pages are
sorted into pictures and levels here, since a label or a second scan must never pass for a level.
"""

import math
import re
import struct
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION

from napari_evseg.slides.location import Location, Remote
from napari_evseg.slides.readers.pixels import RGB, channel_order, valid_orientation
from napari_evseg.slides.readers.reader import (
    PixelSize,
    Shape,
    TooLarge,
    check_levels,
    hash_segments,
    microns_in,
    without_padding,
)
from napari_evseg.slides.readers.scenes import (
    PictureHeader,
    SceneChoice,
    choose,
    is_aside,
    is_reduced_copy,
)
from src_models.config import MAX_MPP, MIN_MPP

MAX_PAGES = 2000
_EXACT = (
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.LZMA),
    *(COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.ZSTD),
)
_MICRONS_BY_TAG = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}
_KIND_IN_DESCRIPTION = re.compile(
    r"^\W*(\w+(?: image)?)\W*$|\n(label|macro) \d+x|<ImageType>(\w+)<", re.IGNORECASE
)


@dataclass
class TiffLevel:
    """The pages of one level, and its height and width without padding."""

    pages: list[Any]
    """One that holds all channels, or one for each."""
    shape: Shape

    @classmethod
    def of(cls, pages: list[Any]) -> "TiffLevel":
        return cls(pages, (pages[0].keyframe.imagelength, pages[0].keyframe.imagewidth))


@dataclass
class TiffPicture:
    """One picture of a TIFF with its levels, finest first. It may be a scan or a label."""

    name: str
    levels: list[TiffLevel]
    stated_sizes: list[PixelSize]
    planes: int = 1
    stated_bits: int = 0
    order: list[int] = field(default_factory=lambda: RGB)
    fault: str = ""
    """Why it cannot be read, which matters only if it is the one that is wanted."""

    @property
    def page(self) -> Any:
        return self.levels[0].pages[0].keyframe

    @property
    def channels(self) -> int:
        return self.page.samplesperpixel * len(self.levels[0].pages)

    @property
    def mpp(self) -> float:
        return next((x for _, x in self.stated_sizes if MIN_MPP <= x <= MAX_MPP), 0)


def _headers_of(pictures: list[TiffPicture]) -> list[PictureHeader]:
    """Describe the pictures for telling the scans from the others.

    A thumbnail in strips may repeat its tiled scan's resolution, so it is marked as no scan.
    """
    tiled = {picture.levels[0].shape for picture in pictures if picture.page.is_tiled}
    headers = []
    for picture in pictures:
        page, shape = picture.page, picture.levels[0].shape
        is_copy = any(is_reduced_copy(shape, other) for other in tiled)
        is_photo = bool(tiled) and page.description.startswith("Aperio")
        is_marked = page.is_reduced or (not page.is_tiled and (is_copy or is_photo))
        headers.append(PictureHeader(picture.name, *shape, picture.mpp, bool(is_marked)))
    return headers


def companion_of(page: Any, tiff: Any) -> Path | None:
    """Return the other file that a page lies in, if any. An OME-TIFF may have one a plane."""
    return None if page.parent is tiff else Path(page.parent.filehandle.path)


def _count_absent(tiff: Any, pictures: list[TiffPicture]) -> int:
    """Count the images that OME metadata describes but no page holds, labels aside."""
    if not tiff.is_ome or tiff.series[0].kind != "ome":
        return 0
    images = ElementTree.fromstring(tiff.ome_metadata).iterfind("{*}Image")
    described = sum(not is_aside(image.get("Name", "")) for image in images)
    return max(0, described - sum(not is_aside(picture.name) for picture in pictures))


def pictures_in(tiff: Any) -> list[TiffPicture]:
    """Sort all of a file's pages into pictures with their levels, labels included."""
    is_described = tiff.is_ome or tiff.is_imagej or tiff.is_shaped
    kind = tiff.series[0].kind if is_described and tiff.series else None
    if kind == "ome":
        return list(_of_ome(tiff))
    if kind in ("imagej", "shaped"):
        found = [picture for series in tiff.series for picture in _of_series(series)]
    else:
        pages = [page.aspage() for page in tiff.pages]
        found = [_of_page(page) for page in pages if page.shape and not page.is_mask]
    pictures: list[TiffPicture] = []
    for picture in found:
        if not any(_add_as_level(earlier, picture) for earlier in reversed(pictures)):
            pictures.append(picture)
    grey = [picture for picture in pictures if picture.channels == 1]
    for picture in grey:
        if (count := sum(other.page.shape == picture.page.shape for other in grey)) > 1:
            picture.fault = f"it holds {count} grey pages, and does not say which colours they are"
    return pictures


def _of_page(page: Any) -> TiffPicture:
    """Make a picture of a page, with the levels that it has as sub-pages."""
    picture = TiffPicture(_name(page), [TiffLevel.of([page])], _stated_sizes(page))
    for child in page.pages or ():
        _add_as_level(picture, _of_page(child.aspage()))
    return picture


def _of_ome(tiff: Any) -> Iterator[TiffPicture]:
    """Make the pictures of an OME-TIFF, with the resolution, depth and channels of its XML."""
    images = ElementTree.fromstring(tiff.ome_metadata).iterfind("{*}Image")
    described = (pixels for image in images for pixels in image.iterfind("{*}Pixels"))
    for series in tiff.series:
        # tifffile leaves out the images whose pages are gone.
        size = series.keyframe.imagelength, series.keyframe.imagewidth
        fitting = (
            xml for xml in described if (int(xml.attrib["SizeY"]), int(xml.attrib["SizeX"])) == size
        )
        pixels = next(fitting, ElementTree.Element("Pixels"))
        for picture in _of_series(series):
            picture.stated_sizes.insert(0, _ome_size(pixels.attrib))
            picture.stated_bits = int(pixels.get("SignificantBits", 0))
            channels = pixels.findall("{*}Channel")
            # OME packs a colour as a signed number of red, green, blue and alpha.
            colours = [int(channel.get("Color", -1)) >> 8 & 0xFFFFFF for channel in channels]
            _set_order(picture, [channel.get("Name", "") for channel in channels], colours)
            yield picture


def _of_series(series: Any) -> Iterator[TiffPicture]:
    """Make a picture of a tifffile series, or one of each page if nothing says what they are."""
    page = series.keyframe
    # The axes that run over pages come first.
    depth = next((n for n in range(series.ndim) if math.prod(series.shape[:n]) == len(series)), 0)
    sizes = dict(zip(series.axes[:depth], series.shape, strict=False))
    sizes = {axis: size for axis, size in sizes.items() if size > 1}
    name, planes = series.name or _name(page), sizes.get("Z", 1)
    known = set("CZ" if page.samplesperpixel == 1 else "ZIQ")
    fault = ""
    if "T" in sizes:
        fault = f"it holds {sizes['T']} points in time, and not one picture"
    elif set(sizes) - known or math.prod(sizes.values()) * page.size != series.size:
        fault = f"it holds {series.dtype} values on axes {series.axes}, not a picture"
    elif any(plane is None for level in series.levels for plane in level):
        fault = "some of its planes are missing, or lie in other files"
    if fault:
        yield TiffPicture(name, [TiffLevel.of([page])], _stated_sizes(page), fault=fault)
        return
    places = np.arange(len(series)).reshape(list(sizes.values()))
    if "Z" in sizes:
        places = places.take(planes // 2, list(sizes).index("Z"))
    for chosen in np.reshape(places, (-1, sizes.get("C", 1))).tolist():
        levels = [TiffLevel.of([level[n] for n in chosen]) for level in series.levels]
        picture = TiffPicture(name, levels[:1], _stated_sizes(page), planes)
        for level in levels[1:]:
            coarser = TiffPicture("", [level], _stated_sizes(level.pages[0].keyframe))
            _add_as_level(picture, coarser)
        if series.kind == "imagej":
            labels = series.parent.imagej_metadata.get("Labels", [])
            if len(labels) == len(series):
                _set_order(picture, [labels[n] for n in chosen], [])
        yield picture


def _set_order(picture: TiffPicture, names: list[str], colours: list[int]) -> None:
    try:
        picture.order = channel_order(names, colours)
    except ValueError as error:
        picture.fault = str(error)


def _add_as_level(picture: TiffPicture, other: TiffPicture) -> bool:
    """Add `other` to a picture's levels if it is a coarser copy. Return whether it is one."""
    page, level, finest = other.page, other.levels[0], picture.levels[0].shape
    is_marked = page.is_reduced or page.is_subifd
    is_alike = (page.samplesperpixel, page.dtype, len(level.pages)) == (
        picture.page.samplesperpixel,
        picture.page.dtype,
        len(picture.levels[0].pages),
    )
    if is_aside(other.name) or is_aside(picture.name) or picture.fault or not is_alike:
        return False
    if not page.is_tiled and not page.is_subifd and (picture.page.is_tiled or not is_marked):
        return False
    downsample = other.mpp / picture.mpp if other.mpp and picture.mpp else 0
    shape, ratio = level.shape, finest[1] / max(1, level.shape[1])
    if page.is_tiled:
        tile = page.tilelength, page.tilewidth
        shape = without_padding(shape, tile, finest, downsample)
        fills_tiles = not np.remainder(shape, tile).any() and shape == level.shape
        if fills_tiles and abs(ratio - round(ratio)) > 0.02 and abs(downsample / ratio - 1) > 0.02:
            return bool(is_marked)  # Padded by an unknown amount, so it is of no use.
    if not is_reduced_copy(shape, finest) or shape[1] >= picture.levels[-1].shape[1]:
        return False
    # Some writers mark no level, and repeat the finest one's resolution on each.
    is_repeated = downsample == 1 and not other.name and abs(ratio / round(ratio) - 1) < 0.01
    is_vouched_for = (
        is_marked or page.description.startswith("Aperio") or (is_repeated and ratio > 1.9)
    )
    if downsample and not is_vouched_for and abs(downsample * shape[1] / finest[1] - 1) > 0.05:
        return False
    picture.levels += [TiffLevel(level.pages, shape), *other.levels[1:]]
    return True


def _name(page: Any) -> str:
    """Return what a page's description calls it if that is a label or the like, or its name."""
    found = _KIND_IN_DESCRIPTION.search(page.description[:4096])
    kind = found[found.lastindex or 0] if found else ""
    return kind if is_aside(kind) else str(page.tags.valueof("PageName", ""))


def _stated_sizes(page: Any) -> list[PixelSize]:
    """Return the pixel size in Aperio's description, and then that of the resolution tags."""
    sizes = []
    if found := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description):
        sizes.append((mpp := float(found[1].replace(",", ".")), mpp))
    imagej_unit = (page.parent.imagej_metadata or {}).get("unit", "")
    microns = microns_in(imagej_unit) or _MICRONS_BY_TAG.get(page.resolutionunit, 0)
    x, y = page.resolution
    return sizes + ([(microns / y, microns / x)] if x and y and "XResolution" in page.tags else [])


def _ome_size(pixels: dict[str, str]) -> PixelSize:
    y, x = (
        float(pixels.get(f"PhysicalSize{axis}", "").replace(",", ".") or 0)
        * microns_in(pixels.get(f"PhysicalSize{axis}Unit", "um"))
        for axis in "YX"
    )
    return y or x, x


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
    """It is the file's only scan, upright, of interleaved 8-bit colour, and has no empty tile.

    OpenSlide is slow at empty tiles, and derives bounds from them that QuPath does not have.
    """
    needs_openslide: bool
    """Its tiles overlap or are placed by metadata, which only OpenSlide follows."""
    is_ome: bool


def inspect_tiff(
    path: Location, series: int | str | None = None, is_vendors: bool | None = None
) -> TiffFacts:
    """Check a TIFF, and describe the scan that `series` names.

    `is_vendors` says whether only OpenSlide knows how its pages fit together. If that is None, as
    for a URL, of which OpenSlide cannot be asked, the tags decide.
    """
    with path.open("rb") as file, _parsed(file, path) as tiff:
        _check_whole(tiff)
        is_vendors = _looks_like_vendors(tiff) if is_vendors is None else is_vendors
        needs_openslide = is_vendors and not tiff.is_ome
        if needs_openslide:
            pages = (page.aspage() for page in tiff.pages)
            pictures = [_of_page(max(pages, key=lambda page: page.size))]
            pictures[0].name, pictures[0].stated_sizes = "", _stated_sizes(tiff.pages.first)
        else:
            pictures = pictures_in(tiff)
        choice = choose(_headers_of(pictures), series, _count_absent(tiff, pictures))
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
    """Whether a TIFF holds several scans. It is quicker than `inspect_tiff`."""
    with path.open("rb") as file, _parsed(file, path) as tiff:
        if len(list(islice(tiff.pages, MAX_PAGES + 1))) > MAX_PAGES:
            return False
        return bool(choose(_headers_of(pictures_in(tiff)), None).scenes)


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
            digest += hash_segments(source, page.dataoffsets, page.databytecounts)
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
