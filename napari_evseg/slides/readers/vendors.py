"""Vendor formats and DICOM, through OpenSlide.

A DICOM slide is a series of files. OpenSlide silently skips those that it cannot parse, and would
take a coarser level for the finest, so the files are first checked with pydicom.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import openslide
from PIL import ImageColor

from napari_evseg.slides.readers.reader import (
    PixelSize,
    Reader,
    Shape,
    check_size,
    hash_segments,
    without_padding,
)
from src_models.windows import Box, Pixels, to_rgb

_END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"
_TAIL_BYTES = 2**16
_MAX_FILES = 10_000


class OpenSlideReader(Reader):
    """Reads every format that OpenSlide knows."""

    name = "openslide"

    def __init__(self, path: Path, tiff_sizes: list[PixelSize] | None = None) -> None:
        """`tiff_sizes` is what a TIFF's tags say of its resolution, and None for other files."""
        self._path, self.files = path, [path]
        handle = openslide.OpenSlide(path)
        self._handle: openslide.OpenSlide | None = handle
        self._downsamples = handle.level_downsamples
        self.shapes = [(height, width) for width, height in handle.level_dimensions]
        properties = handle.properties
        self.tile_shapes = [
            (_tile_side(properties, level, "height"), _tile_side(properties, level, "width"))
            for level in range(len(self.shapes))
        ]
        check_size(self.shapes, self.tile_shapes)
        self._quickhash = properties.get("openslide.quickhash-1", "") if tiff_sizes is None else ""
        red, green, blue, *_ = ImageColor.getrgb(
            "#" + properties.get("openslide.background-color", "ffffff")
        )
        self._background = red, green, blue

        self.stated_sizes = list(tiff_sizes or [])
        if x := properties.get("openslide.mpp-x"):
            self.stated_sizes.append((float(properties.get("openslide.mpp-y", x)), float(x)))
        self.bounds = Box(0, 0, *self.shapes[0])
        if "openslide.bounds-x" in properties:
            top, left, height, width = (
                int(properties[f"openslide.bounds-{key}"]) for key in ("y", "x", "height", "width")
            )
            self.bounds &= Box(top, left, top + height, left + width)

    def first_digest(self) -> bytes:
        return super().first_digest() + self._quickhash.encode()

    def read(self, level: int, box: Box) -> Pixels:
        downsample = self._downsamples[level]
        origin_level0 = round(box.left * downsample), round(box.top * downsample)
        size = box.shape[1], box.shape[0]
        if (handle := self._handle) is None:
            raise ValueError("the slide is closed")
        try:
            image = handle.read_region(origin_level0, level, size)
        except openslide.OpenSlideError:
            # One bad tile breaks a handle for good, maybe through another thread's read.
            if self._handle is not None:
                self._handle = openslide.OpenSlide(self._path)
            with openslide.OpenSlide(self._path) as unshared:
                image = unshared.read_region(origin_level0, level, size)
        if image.getchannel("A").getextrema() != (255, 255):
            image = to_rgb(image, self._background)
        # Packing drops the alpha channel, with one copy fewer than converting.
        return np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(*box.shape, 3)

    def close(self) -> None:
        # Closing a handle that another thread reads from would crash the program. It closes
        # itself once nothing refers to it: at once, or when that read ends.
        self._handle = None


class DicomReader(OpenSlideReader):
    """Reads the DICOM series that a file belongs to, or a folder's only series."""

    def __init__(self, path: Path) -> None:
        members = _members_of(path)
        super().__init__(main := _largest(members))
        self.files = [main, *(member.path for member in members if member.path != main)]
        self.digest = _hash_frames(members)
        self.is_exact = self.digest is None
        self._stored_shapes = stored = self.shapes
        spacings = {member.shape: member.spacing for member in members}
        if finest := spacings.get(stored[0]):
            self.shapes = [
                without_padding(shape, tile, stored[0], spacings.get(shape, 0) / finest)
                for shape, tile in zip(stored, self.tile_shapes, strict=True)
            ]

    def first_misreading(self) -> str:
        was_padded = self.shapes != self._stored_shapes
        return "its padded levels were read at the wrong scale" if was_padded else ""


def vendor_of(path: Path) -> str | None:
    """Return OpenSlide's name for a file's format, or None if it does not know it."""
    return openslide.OpenSlide.detect_format(path)


def _tile_side(properties: Mapping[str, str], level: int, side: str) -> int:
    return int(properties.get(f"openslide.level[{level}].tile-{side}", 256))


@dataclass(frozen=True)
class DicomFile:
    """One file of a series."""

    path: Path
    series: str | None = None
    is_whole: bool = True
    shape: Shape = (0, 0)
    """The height and width of its level of the scan. A label or an overview has zeros."""
    spacing: float = 0
    frames: tuple[int, int] | None = None
    """The start and length of its pixel data, if that is compressed."""


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.startswith("."):
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def dicom_files(folder: Path) -> list[Path]:
    return sorted(filter(is_dicom, islice(folder.iterdir(), _MAX_FILES)))


def main_files(folder: Path) -> list[Path]:
    """Return one file for each DICOM slide in a folder, be it sound or not."""
    series, nameless = _series_in(folder)
    return sorted(map(_largest, series)) or [file.path for file in nameless]


def _members_of(path: Path) -> list[DicomFile]:
    """Return the files of the series that a file belongs to, or of a folder's only series."""
    series, nameless = _series_in(path if path.is_dir() else path.parent)
    if not path.is_dir():
        series = [files for files in series if any(file.path == path for file in files)]
    if len(series) > 1:
        raise ValueError(f"it holds {len(series)} DICOM slides; give a file of one of them")
    members = series[0] if series else []
    # A file that ends before it names its series may be any series' finest level.
    if faulty := [file for file in members if not file.is_whole] + nameless:
        raise ValueError(f"{faulty[0].path.name} is cut off")
    if not members:
        raise ValueError("it is neither OME-Zarr nor a DICOM whole-slide image")
    if not any(all(file.shape) for file in members):
        raise ValueError("it holds only a label or an overview, and no scan")
    return members


def _largest(members: list[DicomFile]) -> Path:
    return max((file.path for file in members), key=lambda path: path.stat().st_size)


def _hash_frames(members: list[DicomFile]) -> bytes | None:
    """Hash the finest level's compressed frames, which de-identifying leaves alone."""
    finest = max(members, key=lambda file: (file.shape, file.frames[1] if file.frames else 0))
    if finest.frames is None:
        return None
    with finest.path.open("rb") as file:
        return hash_segments(file, [finest.frames[0]], [finest.frames[1]])


def _series_in(folder: Path) -> tuple[list[list[DicomFile]], list[DicomFile]]:
    """Return a folder's files by series, and the cut-off files that name no series."""
    series: dict[str | None, list[DicomFile]] = defaultdict(list)
    for member in map(_inspect, dicom_files(folder)):
        series[member.series].append(member)
    nameless = [file for file in series.pop(None, []) if not file.is_whole]
    return list(series.values()), nameless


def _inspect(path: Path) -> DicomFile:
    import pydicom

    size = path.stat().st_size
    with path.open("rb") as file:
        try:
            header = pydicom.dcmread(file, stop_before_pixels=True, defer_size=1024)
            if (
                header.file_meta.MediaStorageSOPClassUID
                != pydicom.uid.VLWholeSlideMicroscopyImageStorage
            ):
                return DicomFile(path)
            start, uid = file.tell() + 12, str(header.SeriesInstanceUID)
        except Exception:  # pydicom has no one error for a header that ends early.
            return DicomFile(path, is_whole=False)
        if not header.file_meta.TransferSyntaxUID.is_encapsulated:
            length = file.read(12)[8:]
            is_whole = len(length) == 4 and start + int.from_bytes(length, "little") <= size
            return DicomFile(path, uid, is_whole, *_level(header))
        tail = file.seek(max(file.tell(), size - _TAIL_BYTES))
        end = file.read().rfind(_END_OF_FRAMES)
        return DicomFile(path, uid, end >= 0, *_level(header), (start, tail + end - start))


def _level(header: Any) -> tuple[Shape, float]:
    """Return the shape and the pixel spacing of a file's level, or zeros."""
    shape, spacing = (0, 0), 0.0
    with suppress(Exception):  # Any of these may be absent or cut short.
        if not {"LABEL", "OVERVIEW"} & set(header.ImageType):
            shape = int(header.TotalPixelMatrixRows), int(header.TotalPixelMatrixColumns)
            measures = header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
            spacing = float(measures.PixelSpacing[1])
    return shape, spacing
