"""A DICOM slide is a series of files. OpenSlide skips the ones that it cannot parse."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from napari_evseg.slides.readers import digests
from napari_evseg.slides.readers.reader import Shape

_END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"
_TAIL_BYTES = 2**16
_MAX_FILES = 10_000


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
    """One file for each slide in a folder, be it sound or not."""
    series, nameless = _series_in(folder)
    return sorted(map(largest, series)) or [one.path for one in nameless]


def members_of(path: Path) -> list[DicomFile]:
    """The series that a file belongs to, or a folder's only series."""
    series, nameless = _series_in(path if path.is_dir() else path.parent)
    chosen = [files for files in series if path.is_dir() or any(one.path == path for one in files)]
    if len(chosen) > 1:
        raise ValueError(f"it holds {len(chosen)} DICOM slides; give a file of one of them")
    members = chosen[0] if chosen else []
    # A file that ends before it names its series may be any series' finest level.
    if faulty := [one for one in members if not one.is_whole] + nameless:
        raise ValueError(f"{faulty[0].path.name} is cut off")
    if not members:
        raise ValueError("it is neither OME-Zarr nor a DICOM whole-slide image")
    if not any(all(one.shape) for one in members):
        raise ValueError("it holds only a label or an overview, and no scan")
    return members


def largest(members: list[DicomFile]) -> Path:
    return max((one.path for one in members), key=lambda file: file.stat().st_size)


def digest_of(members: list[DicomFile]) -> bytes | None:
    """A hash of the finest level's frames, which de-identifying leaves alone."""
    finest = max(members, key=lambda one: (one.shape, (one.frames and one.frames[1]) or 0))
    if finest.frames is None:
        return None
    with finest.path.open("rb") as file:
        return digests.of_pieces(file, [finest.frames[0]], [finest.frames[1]])


def _series_in(folder: Path) -> tuple[list[list[DicomFile]], list[DicomFile]]:
    """A folder's files by series, and the cut-off files that name no series."""
    series: dict[str | None, list[DicomFile]] = defaultdict(list)
    for member in map(_inspect, dicom_files(folder)):
        series[member.series].append(member)
    nameless = [one for one in series.pop(None, []) if not one.is_whole]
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
    shape, spacing = (0, 0), 0.0
    with suppress(Exception):  # Any of these may be absent or cut short.
        if not {"LABEL", "OVERVIEW"} & set(header.ImageType):
            shape = int(header.TotalPixelMatrixRows), int(header.TotalPixelMatrixColumns)
            measures = header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
            spacing = float(measures.PixelSpacing[1])
    return shape, spacing
