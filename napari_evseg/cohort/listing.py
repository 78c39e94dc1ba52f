"""From files, folders, patterns and lists to the slides that they mean."""

import glob
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from unicodedata import normalize

from napari_evseg.annotations.contents import counted
from napari_evseg.cohort.records import StoredSlide, address_of, storable
from napari_evseg.cohort.searching import FolderSearch, SlideNames
from napari_evseg.result.library import is_result, stem_key
from napari_evseg.slides.location import Location, locate
from napari_evseg.slides.opening import is_slide_folder
from src_models.errors import EvsegError
from src_models.support.spreadsheet import RESOLUTION, TOTAL, Row, keyword, read_rows

MAX_SLIDES = 200_000
LISTS = (".csv", ".tsv", ".txt", ".xlsx")
_SYNONYMS = dict.fromkeys(("path", "file", "filename", "file name", "slide_path", "image"), "slide")
_SYNONYMS |= dict.fromkeys(("resolution", "microns per pixel", "um per pixel"), RESOLUTION)
_SYNONYMS |= {"scene": "series"}
# What TRIDENT, CLAM and others head the column. Beside a path, these are the user's own.
_OTHER_TOOLS = ["wsi", "wsi path", "file path", "filepath", "image path", "url", "slide name"]
_OTHER_TOOLS += ["wsi name", "image name", "slide id", "wsi id", "image id"]
_MICRONS = re.compile(r"(\d*[.,]?\d+(?:e[+-]?\d+)?) ?(?:[uμ]m(?:/px|/pixel)?|mpp)?")
_NOT_STATED = ("", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "-")
_REMARK = re.compile(rf"(#|```).*|{TOTAL.pattern}")

OnNote = Callable[[str], None]


@dataclass(frozen=True)
class ListedSlide:
    """A slide's file, and what the user's list says of it."""

    place: Location
    mpp: float | None = None
    fault: str = ""
    """What is wrong with its resolution or its name in the list."""
    has_namesake: bool = False
    """Whether another listed file would give its result the same name."""
    series: str | None = None
    """The one scene to segment, if the file has several. By default, each is a slide."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The user's own cells of its row."""
    origin: str = ""
    """Where it is listed, as in "line 3 of slides.csv". Empty if it comes from no list."""

    @classmethod
    def of(cls, stored: StoredSlide) -> "ListedSlide":
        return cls(locate(stored.slide), **stored.model_dump(exclude={"slide"}))

    def as_stored(self) -> StoredSlide:
        return StoredSlide(
            slide=address_of(self.place),
            series=self.series,
            mpp=self.mpp,
            fault=storable(self.fault),
            origin=storable(self.origin),
            columns=dict(self.columns),
        )


def list_slides(arguments: Iterable[str], on_note: OnNote = lambda _: None) -> list[ListedSlide]:
    """Return the slides in an order that is the same on every machine, which shards rely on.

    `on_note` is told of each file and row that is passed over.
    """
    found: dict[object, ListedSlide] = {}
    places = [locate(argument) for argument in expand_patterns(arguments)]
    folders = [place for place in places if isinstance(place, Path) and os.path.isdir(place)]
    for argument in places:
        for slide in _meant_by(argument, on_note, folders):
            key = _file_of(slide), slide.series
            found[key] = _merged(found[key], slide) if key in found else slide
            if len(found) > MAX_SLIDES:
                raise EvsegError(f"{argument}: has over {MAX_SLIDES:,} slides. Give a part of it.")
    return with_namesakes(list(found.values()))


def means_one_slide(arguments: Iterable[str]) -> bool:
    """Whether the arguments mean a single slide, and are no list."""
    places = [locate(argument) for argument in expand_patterns(arguments)]
    if any(map(_is_list, places)):
        return False
    slides = (slide for place in places for slide in _meant_by(place, lambda _: None))
    return len(list(islice(slides, 2))) == 1


def means_many_slides(path: str | os.PathLike[str]) -> bool:
    """Whether it is a list, or a folder that is neither one slide nor one result."""
    if not isinstance(place := locate(path), Path):
        return False
    if not place.is_dir():
        return place.suffix.lower() in LISTS
    return not (place.suffix.lower() == ".zarr" or is_result(place) or is_slide_folder(place))


def expand_patterns(arguments: Iterable[str]) -> list[str]:
    """Replace each pattern with the paths that it matches, and drop repeats.

    Windows shells leave patterns to us.
    """
    return list(dict.fromkeys(path for argument in arguments for path in _matches(argument)))


def _matches(argument: str) -> list[str]:
    """Match only `*`, since brackets are common in the names of slides."""
    if "*" not in argument or os.path.exists(argument):
        return [argument]
    pattern = "*".join(glob.escape(part) for part in argument.split("*"))
    return sorted(glob.glob(pattern)) or [argument]


def merge_columns(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    """Join two rows of one slide. A cell of `second` that differs gets a numbered column."""
    merged = dict(first)
    for column, cell in second.items():
        if cell or column not in merged:
            headings = (column if n == 1 else f"{column} ({n})" for n in count(1))
            merged[next(name for name in headings if merged.get(name, cell) == cell)] = cell
    return merged


def with_namesakes(slides: list[ListedSlide]) -> list[ListedSlide]:
    """Return the slides with `has_namesake` set on those whose results would share a name."""
    names = Counter({_file_of(slide): stem_key(slide.place) for slide in slides}.values())
    return [replace(slide, has_namesake=names[stem_key(slide.place)] > 1) for slide in slides]


def _file_of(slide: ListedSlide) -> object:
    return os.path.realpath(slide.place) if isinstance(slide.place, Path) else slide.place.address


def _merged(first: ListedSlide, again: ListedSlide) -> ListedSlide:
    """Make one slide of a file that is named twice. Two different resolutions are a fault."""
    fault = first.fault or again.fault
    if not fault and first.mpp and again.mpp and first.mpp != again.mpp:
        fault = (
            f"{first.place}: {first.origin} gives it {first.mpp:g} microns per pixel, and "
            f"{again.origin} gives it {again.mpp:g}. Keep one of them."
        )
    stating = first if first.mpp is not None or not again.origin else again
    columns = merge_columns(first.columns, again.columns)
    return replace(first, mpp=stating.mpp, origin=stating.origin, fault=fault, columns=columns)


def _is_list(place: Location) -> bool:
    return isinstance(place, Path) and place.suffix.lower() in LISTS and not os.path.isdir(place)


def _meant_by(
    place: Location, on_note: OnNote, folders: Sequence[Path] = ()
) -> Iterator[ListedSlide]:
    if isinstance(place, Path) and os.path.isdir(place):
        search, is_empty = FolderSearch(place), True
        for slide in search.slides():
            is_empty = False
            yield ListedSlide(slide)
        if note := search.note():
            on_note(note)
        if is_empty:
            raise EvsegError(
                f"{place}: holds no slide. Give the slides' folder, or the files themselves."
            )
    elif isinstance(place, Path) and _is_list(place):
        yield from _in_list(place, on_note, folders)
    else:
        yield ListedSlide(place)


def _in_list(path: Path, on_note: OnNote, folders: Sequence[Path]) -> list[ListedSlide]:
    """Read a list. A name with no folder or suffix is sought in `folders`, or beside the list."""
    slides, names, sought = [], SlideNames(folders or [path.parent]), 0
    rows = read_rows(
        path,
        ("slide", RESOLUTION, "series"),
        _SYNONYMS,
        verbatim="slide",
        keep_unnamed=True,
        last_resorts=_OTHER_TOOLS,
        max_rows=MAX_SLIDES,
    )
    for row in rows:
        name = row.cells["slide"].strip('"')
        place = locate(name)
        if isinstance(place, Path):  # The list may have been written on Windows.
            place = _as_spelled_on_disk(path.parent, str(place).replace("\\", "/"))
        if not name or (_REMARK.fullmatch(keyword(name)) and not os.path.exists(place)):
            cells = ", ".join(filter(None, (*row.cells.values(), *row.others.values())))
            cells = cells.partition("://")[0][:80]  # A URL may be a secret.
            on_note(f"{path}: passed over line {row.line}, which names no slide ({cells}).")
            continue
        slide = _from_row(place, row, f"line {row.line} of {path.name}")
        is_bare = isinstance(place, Path) and place.parent == path.parent and "/" not in name
        matches = names.find(name) if is_bare and not _is_slide(Path(place)) else []
        if len(matches) == 1:
            columns = merge_columns(slide.columns, {"listed as": name})
            slide, sought = replace(slide, place=matches[0], columns=columns), sought + 1
        elif matches:
            fault = (
                f"{place}: may mean {matches[0]} or {matches[1]}. Give its path on {slide.origin}."
            )
            slide = replace(slide, fault=fault)
        slides.append(slide)
    if not slides:
        raise EvsegError(f"{path}: lists no slide. Write one a line, under the header slide,mpp.")
    if sought:
        on_note(f"{path}: found {counted(sought, 'slide{s}')} by name, without folder or suffix.")
    return slides


def _is_slide(path: Path) -> bool:
    return os.path.isfile(path) or (os.path.isdir(path) and is_slide_folder(path))


def _as_spelled_on_disk(folder: Path, name: str) -> Path:
    """Find a file whose accented letters are two characters each, as on Macs, or one each."""
    spellings = (name, normalize("NFC", name), normalize("NFD", name))
    return next(
        filter(os.path.exists, (folder / spelling for spelling in spellings)), folder / name
    )


def _from_row(place: Location, row: Row, origin: str) -> ListedSlide:
    series = None if keyword(row.cells["series"]) in _NOT_STATED else row.cells["series"]
    typed = {name: row.cells[name] for name in (RESOLUTION, "series") if row.cells[name]}
    columns = merge_columns(row.others, typed)
    slide = ListedSlide(place, series=series, columns=columns, origin=origin)
    stated = keyword(row.cells[RESOLUTION])
    number = _MICRONS.fullmatch(stated)
    if number and math.isfinite(mpp := float(number[1].replace(",", "."))):
        return replace(slide, mpp=mpp)
    if stated in _NOT_STATED:
        return slide
    return replace(
        slide,
        fault=f"{place}: {origin} gives it the resolution {row.cells[RESOLUTION]!r}. "
        "Write microns per pixel there, as in 0.25.",
    )
