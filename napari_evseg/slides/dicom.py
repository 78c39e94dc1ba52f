"""A DICOM slide is a series of files. OpenSlide skips the ones that it cannot parse."""

from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

_END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"
_TAIL_BYTES = 2**16
_MAX_FILES = 10_000


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.startswith("."):
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def dicom_files(folder: Path) -> list[Path]:
    return sorted(filter(is_dicom, islice(folder.iterdir(), _MAX_FILES)))


def main_file(path: Path) -> Path:
    """The largest file of the series that a file belongs to, or of a folder's only series."""
    series: dict[Any, list[Path]] = defaultdict(list)
    cut_off = set()
    for file in dicom_files(path if path.is_dir() else path.parent):
        uid, is_whole = _inspect(file)
        series[uid].append(file)
        cut_off |= set() if is_whole else {file}
    # A file that ends before it names its series may be any series' finest level.
    nameless = [file for file in series.pop(None, []) if file in cut_off]
    chosen = [files for files in series.values() if path.is_dir() or path in files]
    if len(chosen) > 1:
        raise ValueError(f"it holds {len(chosen)} DICOM slides; give a file of one of them")
    members = chosen[0] if chosen else []
    if faulty := [file for file in members if file in cut_off] + nameless:
        raise ValueError(f"{faulty[0].name} is cut off")
    if not members:
        raise ValueError("it is neither OME-Zarr nor a DICOM whole-slide image")
    return max(members, key=lambda file: file.stat().st_size)


def _inspect(path: Path) -> tuple[str | None, bool]:
    import pydicom

    size = path.stat().st_size
    with path.open("rb") as file:
        try:
            header = pydicom.dcmread(file, stop_before_pixels=True, defer_size=1024)
            if (
                header.file_meta.MediaStorageSOPClassUID
                != pydicom.uid.VLWholeSlideMicroscopyImageStorage
            ):
                return None, True
            uid = str(header.SeriesInstanceUID)
        except Exception:  # pydicom has no one error for a header that ends early.
            return None, False
        if not header.file_meta.TransferSyntaxUID.is_encapsulated:
            length = file.read(12)[8:]
            return uid, len(length) == 4 and file.tell() + int.from_bytes(length, "little") <= size
        file.seek(max(file.tell(), size - _TAIL_BYTES))
        return uid, _END_OF_FRAMES in file.read()
