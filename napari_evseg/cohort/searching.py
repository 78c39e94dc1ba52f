"""Finding the slides under a folder, all of them or by the names that a list gives."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from napari_evseg.cohort.legacy import NOTE_SUFFIX
from napari_evseg.cohort.records import FOLDER
from napari_evseg.result.library import is_result
from napari_evseg.result.targets import is_export
from napari_evseg.slides.readers import vendors
from src_models.errors import EvsegError, cause_of

SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".czi", ".vms", ".vmu", ".svslide", ".avs"),
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".jpg", ".jpeg", ".png"),
    *(".zarr.zip", ".ozx"),
    *(".isyntax", ".i2syntax", ".vsi", ".kfb", ".sdpc"),  # Refused by name, and not passed over.
)
_MOST_NAMED = 10
_SUFFIX = re.compile(r"(?i)(\.ome)?(\.zarr)?\.\w+$")
_GDC_CODE = re.compile(r"(?i)\.[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_PICTURES = ".jpg", ".jpeg", ".png"


class FolderSearch:
    """Gives the slides in the same order on every machine, and remembers what it passed over."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._visited: set[Path] = set()
        self._passed_over: list[Path] = []

    def slides(self) -> Iterator[Path]:
        if _is_zarr(self._root):
            yield self._root
            return
        try:
            yield from self._search(self._root)
        except OSError as error:
            raise EvsegError(
                f"{error.filename or self._root}: cannot be read ({cause_of(error)}). "
                "Check its permissions."
            ) from error

    def note(self) -> str:
        """Name the first files that were passed over, and count the rest by their suffix."""
        named, rest = self._passed_over[:_MOST_NAMED], self._passed_over[_MOST_NAMED:]
        parts = [path.relative_to(self._root).as_posix() for path in named]
        counts = Counter(path.suffix.lower() or "no suffix" for path in rest).most_common()
        parts += [f"{count:,} more ({suffix})" for suffix, count in counts[:_MOST_NAMED]]
        if others := sum(count for _, count in counts[_MOST_NAMED:]):
            parts.append(f"{others:,} others")
        return f"{self._root}: passed over what is no slide: {', '.join(parts)}." if parts else ""

    def _search(self, folder: Path) -> Iterator[Path]:
        self._visited.add(folder.resolve())
        series, has_others = vendors.main_files(folder), False
        for path in sorted(folder.iterdir()):
            if path.name.startswith(".") or _is_our_record(path):
                continue
            if path.is_dir():
                for slide in self._in_subfolder(path):
                    has_others = True
                    yield slide
            elif series and vendors.is_dicom(path):
                continue  # The levels of a DICOM slide, whatever their suffix.
            elif path.name.lower().endswith((*SUFFIXES, ".dcm")):
                has_others = True
                yield path
            else:
                self._passed_over.append(path)
        # DICOM files have meaningless names, so a slide that is alone goes by its folder's.
        yield from [folder] if len(series) == 1 and not has_others else series

    def _in_subfolder(self, folder: Path) -> Iterator[Path]:
        if folder.resolve() in self._visited:
            return
        if (folder / "Slidedat.ini").exists():  # The pixels of a MIRAX slide.
            if not folder.with_name(f"{folder.name}.mrxs").exists():
                self._passed_over.append(folder)
        elif not _is_zarr(folder):
            yield from self._search(folder)
        elif is_export(folder):
            self._passed_over.append(folder)
        else:
            yield folder


def _is_zarr(folder: Path) -> bool:
    """Whether it is a zarr image. The suffix counts too, so that a damaged one is not searched."""
    has_root = (folder / ".zgroup").is_file() or (folder / "zarr.json").is_file()
    return has_root or folder.suffix.lower() == ".zarr"


def _is_our_record(path: Path) -> bool:
    return path.name == FOLDER or path.name.endswith(NOTE_SUFFIX) or is_result(path)


class SlideNames:
    """The slides under some folders, which are searched only once a name is asked for."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders

    def find(self, name: str) -> list[Path]:
        """Return the slides of this name. A JPEG or PNG beside one is only its thumbnail."""
        found = list(self._by_name.get(normalize("NFC", name), {}).values())
        return [path for path in found if path.suffix.lower() not in _PICTURES] or found

    @cached_property
    def _by_name(self) -> dict[str, dict[str, Path]]:
        found: dict[str, dict[str, Path]] = defaultdict(dict)
        for folder in self._folders:
            with suppress(EvsegError):  # A slide that is not found fails in its own row.
                for path in FolderSearch(folder).slides():
                    stem = _SUFFIX.sub("", path.name)
                    for name in (path.name, path.stem, stem, _GDC_CODE.sub("", stem)):
                        found[normalize("NFC", name)][os.path.realpath(path)] = path
        return found
