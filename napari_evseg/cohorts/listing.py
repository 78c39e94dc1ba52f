"""From files, folders, patterns and lists to the slides that they mean."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from napari_evseg.commands.arguments import expand
from napari_evseg.exports.ome_zarr import is_export
from napari_evseg.results.library import stem_key
from napari_evseg.results.store import is_result
from napari_evseg.slides.location import Location, locate
from napari_evseg.slides.opening import is_slide_folder
from src_models.errors import EvsegError, cause_of
from src_models.spreadsheet import keyword, read_rows

MAX_SLIDES = 200_000
LISTS = (".csv", ".tsv", ".xlsx")
SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".czi", ".vms", ".vmu", ".svslide", ".avs"),
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".jpg", ".jpeg", ".png"),
    *(".isyntax", ".i2syntax", ".vsi", ".kfb", ".sdpc"),  # Refused by name, and not passed over.
)
_SYNONYMS = dict.fromkeys(("path", "file", "filename", "file name", "slide_path", "image"), "slide")
_SYNONYMS |= dict.fromkeys(("resolution", "microns per pixel", "um per pixel"), "mpp")
_MICRONS = re.compile(r"(\d*[.,]?\d+(?:e[+-]?\d+)?) ?(?:[uμ]m(?:/px|/pixel)?|mpp)?")
_NOT_STATED = ("", "na", "n/a", "nan", "none", "unknown", "-")


@dataclass(frozen=True)
class Listed:
    place: Location
    mpp: float | None = None
    fault: str = ""
    """What is wrong with its resolution in the list."""
    has_namesake: bool = False


def list_slides(arguments: Iterable[str]) -> list[Listed]:
    """In an order that is the same on every machine, which shards rely on."""
    found: dict[object, Listed] = {}
    for argument in expand(arguments):
        for one in _meant_by(locate(argument)):
            place = os.path.realpath(one.place) if isinstance(one.place, Path) else one.place
            found.setdefault((place, one.mpp, one.fault), one)
            if len(found) > MAX_SLIDES:
                raise EvsegError(f"{argument}: has over {MAX_SLIDES:,} slides. Give a part of it.")
    names = Counter(stem_key(one.place) for one in found.values())
    return [replace(one, has_namesake=names[stem_key(one.place)] > 1) for one in found.values()]


def _meant_by(place: Location) -> Iterator[Listed]:
    if not isinstance(place, Path):
        yield Listed(place)
    elif place.suffix.lower() in LISTS and not place.is_dir():
        yield from _in_list(place)
    elif place.is_dir() and not _is_slide(place):
        slides = _in_folder(place, set())
        if (first := next(slides, None)) is None:
            raise EvsegError(
                f"{place}: holds no slide. Give the slides' folder, or the files themselves."
            )
        yield Listed(first)
        yield from map(Listed, slides)
    else:
        yield Listed(place)


def _is_slide(folder: Path) -> bool:
    """A folder of slides may hold a stray DICOM file."""
    try:
        if not is_slide_folder(folder):
            return False
        return not any(path.suffix.lower() in SUFFIXES[:10] for path in folder.iterdir())
    except OSError as error:
        raise EvsegError(
            f"{folder}: cannot be read ({cause_of(error)}). Check its permissions."
        ) from error


def _in_folder(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.resolve() in visited:
            continue
        if not path.is_dir():
            if path.suffix.lower() in (*SUFFIXES, ".dcm"):
                yield path
        elif is_result(path) or (path / "Slidedat.ini").exists():
            continue
        elif not _is_slide(path):
            yield from _in_folder(path, visited)
        elif not is_export(path):
            yield path


def _in_list(path: Path) -> Iterator[Listed]:
    rows = read_rows(path, ("slide", "mpp"), _SYNONYMS, verbatim="slide")
    if not rows:
        raise EvsegError(f"{path}: lists no slide. Write one a line, under the header slide,mpp.")
    for row in rows:
        place = locate(row.cells["slide"].strip('"'))
        if isinstance(place, Path):  # The list may have been written on Windows.
            place = path.parent / str(place).replace("\\", "/")
        stated = keyword(row.cells["mpp"])
        if number := _MICRONS.fullmatch(stated):
            yield Listed(place, float(number[1].replace(",", ".")))
        elif stated in _NOT_STATED:
            yield Listed(place)
        else:
            yield Listed(
                place,
                fault=f"{place}: line {row.line} of {path} gives it the resolution "
                f"{row.cells['mpp']!r}. Write microns per pixel there, as in 0.25.",
            )
