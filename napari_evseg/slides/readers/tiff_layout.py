"""What a TIFF holds, read from its tags before any pixel is decoded."""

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
from napari_evseg.slides.readers import reader
from napari_evseg.slides.readers.pixels import RGB, channel_order, valid_orientation
from napari_evseg.slides.readers.reader import (
    PixelSize,
    Shape,
    TooLarge,
    check_levels,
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

# The pages of a TIFF, sorted into pictures and their levels.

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
    def mpp(self) -> float:
        return next((x for _, x in self.stated_sizes if MIN_MPP <= x <= MAX_MPP), 0)


def headers_of(pictures: list[TiffPicture]) -> list[PictureHeader]:
    """What is needed to tell the scans from the other pictures.

    A thumbnail in strips may repeat its tiled scan's resolution, so it is marked as no scan.
    """
    tiled = {one.levels[0].shape for one in pictures if one.page.is_tiled}
    found = []
    for one in pictures:
        page, shape = one.page, one.levels[0].shape
        is_copy = any(is_reduced_copy(shape, other) for other in tiled)
        is_photo = bool(tiled) and page.description.startswith("Aperio")
        is_marked = page.is_reduced or (not page.is_tiled and (is_copy or is_photo))
        found.append(PictureHeader(one.name, *shape, one.mpp, bool(is_marked)))
    return found


def companion_of(page: Any, tiff: Any) -> Path | None:
    """The other file that a page lies in. An OME-TIFF may have one for each plane."""
    return None if page.parent is tiff else Path(page.parent.filehandle.path)


def count_absent(tiff: Any, pictures: list[TiffPicture]) -> int:
    """Count the images that OME metadata describes but no page holds, labels aside."""
    if not tiff.is_ome or tiff.series[0].kind != "ome":
        return 0
    images = ElementTree.fromstring(tiff.ome_metadata).iterfind("{*}Image")
    described = sum(not is_aside(image.get("Name", "")) for image in images)
    return max(0, described - sum(not is_aside(one.name) for one in pictures))


def pictures_in(tiff: Any) -> list[TiffPicture]:
    is_described = tiff.is_ome or tiff.is_imagej or tiff.is_shaped
    if is_described and tiff.series and tiff.series[0].kind == "ome":
        return list(_of_ome(tiff))
    if is_described and tiff.series and tiff.series[0].kind in ("imagej", "shaped"):
        found = [one for series in tiff.series for one in _of_series(series)]
    else:
        pages = [page.aspage() for page in tiff.pages]
        found = [of_page(page) for page in pages if page.shape and not page.is_mask]
    pictures: list[TiffPicture] = []
    for one in found:
        if not any(_takes_as_level(earlier, one) for earlier in reversed(pictures)):
            pictures.append(one)
    grey = [one for one in pictures if one.page.samplesperpixel * len(one.levels[0].pages) == 1]
    for one in grey:
        if (count := sum(other.page.shape == one.page.shape for other in grey)) > 1:
            one.fault = f"it holds {count} grey pages, and does not say which colours they are"
    return pictures


def of_page(page: Any) -> TiffPicture:
    picture = TiffPicture(_name(page), [TiffLevel.of([page])], _stated_sizes(page))
    for child in page.pages or ():
        _takes_as_level(picture, of_page(child.aspage()))
    return picture


def _of_ome(tiff: Any) -> Iterator[TiffPicture]:
    images = ElementTree.fromstring(tiff.ome_metadata).iterfind("{*}Image")
    described = (pixels for image in images for pixels in image.iterfind("{*}Pixels"))
    for series in tiff.series:
        # tifffile leaves out the images whose pages are gone.
        size = series.keyframe.imagelength, series.keyframe.imagewidth
        fitting = (
            one for one in described if (int(one.attrib["SizeY"]), int(one.attrib["SizeX"])) == size
        )
        pixels = next(fitting, ElementTree.Element("Pixels"))
        for picture in _of_series(series):
            picture.stated_sizes.insert(0, _ome_size(pixels.attrib))
            picture.stated_bits = int(pixels.get("SignificantBits", 0))
            channels = pixels.findall("{*}Channel")
            # OME packs a colour as a signed number of red, green, blue and alpha.
            colours = [int(one.get("Color", -1)) >> 8 & 0xFFFFFF for one in channels]
            _set_order(picture, [one.get("Name", "") for one in channels], colours)
            yield picture


def _of_series(series: Any) -> Iterator[TiffPicture]:
    """One picture, or one for each page where nothing says what the pages are."""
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
    elif any(one is None for level in series.levels for one in level):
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
            _takes_as_level(picture, coarser)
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


def _takes_as_level(picture: TiffPicture, other: TiffPicture) -> bool:
    """Adds the other's levels to the picture, if it is the same view at a coarser scale."""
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
    found = _KIND_IN_DESCRIPTION.search(page.description[:4096])
    kind = found[found.lastindex or 0] if found else ""
    return kind if is_aside(kind) else str(page.tags.valueof("PageName", ""))


def _stated_sizes(page: Any) -> list[PixelSize]:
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


# What tifffile knows of a TIFF before any library decodes it.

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
            digest += reader.of_pieces(source, page.dataoffsets, page.databytecounts)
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
