"""From files, folders, patterns and lists to the slides that they mean."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize

from napari_evseg.cohorts.folders import FolderSearch
from napari_evseg.commands.arguments import expand
from napari_evseg.results.library import stem_key
from napari_evseg.slides.location import Location, locate
from src_models.errors import EvsegError
from src_models.support.spreadsheet import RESOLUTION, Row, keyword, read_rows

MAX_SLIDES = 200_000
LISTS = (".csv", ".tsv", ".xlsx")
_SYNONYMS = dict.fromkeys(("path", "file", "filename", "file name", "slide_path", "image"), "slide")
_SYNONYMS |= dict.fromkeys(("resolution", "microns per pixel", "um per pixel"), RESOLUTION)
_SYNONYMS |= {"scene": "series"}
_MICRONS = re.compile(r"(\d*[.,]?\d+(?:e[+-]?\d+)?) ?(?:[uμ]m(?:/px|/pixel)?|mpp)?")
_NOT_STATED = ("", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "-")
_REMARK = re.compile(r"(#|```).*|((grand |sub-?)?totals?|sum|count|mean|average)([\s:(][^./\\]*)?")

Tell = Callable[[str], None]


@dataclass(frozen=True)
class Listed:
    place: Location
    mpp: float | None = None
    fault: str = ""
    """What is wrong with its resolution in the list."""
    has_namesake: bool = False
    series: str | None = None
    """The one scene to segment, if the file has several. By default, each is a slide."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The user's own cells of its row."""
    origin: str = ""
    """Its line and its list."""


def list_slides(arguments: Iterable[str], tell: Tell = lambda _: None) -> list[Listed]:
    """In an order that is the same on every machine, which shards rely on.

    `tell` hears of each file and row that is passed over.
    """
    found: dict[object, Listed] = {}
    for argument in expand(arguments):
        for one in _meant_by(locate(argument), tell):
            key = _file_of(one), one.series
            found[key] = _merged(found[key], one) if key in found else one
            if len(found) > MAX_SLIDES:
                raise EvsegError(f"{argument}: has over {MAX_SLIDES:,} slides. Give a part of it.")
    files = {_file_of(one): stem_key(one.place) for one in found.values()}
    names = Counter(files.values())
    return [replace(one, has_namesake=names[stem_key(one.place)] > 1) for one in found.values()]


def _file_of(one: Listed) -> object:
    return os.path.realpath(one.place) if isinstance(one.place, Path) else one.place


def _merged(first: Listed, again: Listed) -> Listed:
    """A slide that is named twice is one slide, and can have only one resolution."""
    fault = first.fault or again.fault
    if not fault and first.mpp and again.mpp and first.mpp != again.mpp:
        fault = (
            f"{first.place}: {first.origin} gives it {first.mpp:g} microns per pixel, and "
            f"{again.origin} gives it {again.mpp:g}. Keep one of them."
        )
    stating = first if first.mpp is not None or not again.origin else again
    columns = {**again.columns, **first.columns}
    return replace(first, mpp=stating.mpp, origin=stating.origin, fault=fault, columns=columns)


def _meant_by(place: Location, tell: Tell) -> Iterator[Listed]:
    if isinstance(place, Path) and os.path.isdir(place):
        search, is_empty = FolderSearch(place), True
        for slide in search.slides():
            is_empty = False
            yield Listed(slide)
        if note := search.note():
            tell(note)
        if is_empty:
            raise EvsegError(
                f"{place}: holds no slide. Give the slides' folder, or the files themselves."
            )
    elif isinstance(place, Path) and place.suffix.lower() in LISTS:
        yield from _in_list(place, tell)
    else:
        yield Listed(place)


def _in_list(path: Path, tell: Tell) -> list[Listed]:
    slides = []
    columns = "slide", RESOLUTION, "series"
    for row in read_rows(path, columns, _SYNONYMS, verbatim="slide", keep_unnamed=True):
        name = row.cells["slide"].strip('"')
        place = locate(name)
        if isinstance(place, Path):  # The list may have been written on Windows.
            place = _as_stored(path.parent, str(place).replace("\\", "/"))
        if not name or (_REMARK.fullmatch(keyword(name)) and not os.path.exists(place)):
            cells = ", ".join(filter(None, (*row.cells.values(), *row.others.values())))
            tell(f"{path}: passed over line {row.line}, which names no slide ({cells[:80]}).")
        else:
            slides.append(_from_row(place, row, f"line {row.line} of {path}"))
    if not slides:
        raise EvsegError(f"{path}: lists no slide. Write one a line, under the header slide,mpp.")
    return slides


def _as_stored(folder: Path, name: str) -> Path:
    """Macs write an accented letter as two characters, and other systems as one."""
    spellings = (name, normalize("NFC", name), normalize("NFD", name))
    return next(filter(os.path.exists, (folder / one for one in spellings)), folder / name)


def _from_row(place: Location, row: Row, origin: str) -> Listed:
    series = None if keyword(row.cells["series"]) in _NOT_STATED else row.cells["series"]
    columns = row.others | ({"series": series} if series else {})
    one = Listed(place, series=series, columns=columns, origin=origin)
    stated = keyword(row.cells[RESOLUTION])
    if number := _MICRONS.fullmatch(stated):
        return replace(one, mpp=float(number[1].replace(",", ".")))
    if stated in _NOT_STATED:
        return one
    return replace(
        one,
        fault=f"{place}: {origin} gives it the resolution {row.cells[RESOLUTION]!r}. "
        "Write microns per pixel there, as in 0.25.",
    )
