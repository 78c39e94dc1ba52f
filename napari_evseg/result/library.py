"""Results by their paths: what one was made from, where one goes, and finding one again."""

import glob
import hashlib
import os
import re
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from napari_evseg.result import legacy
from napari_evseg.result.errors import RESTORE, reading
from napari_evseg.result.records.provenance import Provenance
from napari_evseg.result.store import layout, log
from napari_evseg.slides.location import Location
from napari_evseg.slides.opening import find_slide, is_slide_folder
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError, writing
from src_models.support.progress import Fractions
from src_models.support.stored import replacing_folder

SUFFIX = ".ome.zarr"
_STEM_LENGTH, _STEM_BYTES = 60, 200
"""File systems allow 255 bytes, and suffixes need their share."""


def is_result(path: Path) -> bool:
    """Whether a folder is a result. Any one of several files marks it, since some may be lost."""
    marks = f"{layout.KEY}/.zgroup", log.NAME, f"{layout.WINDOWS}/.zarray"
    if any((path / mark).is_file() for mark in marks):
        return True
    try:
        return (path / ".zattrs").is_file() and "slide" in layout.own_attributes(path)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def read_provenance(path: Path) -> Provenance:
    """Read what a result was made from. It is quick, and raises if the path is no result."""
    if not path.exists():
        raise EvsegError(f"{path}: does not exist. Check the path.")
    if not is_result(path):
        raise EvsegError(
            f"{path}: is not a result of napari-evseg. Give the .ome.zarr folder that it wrote."
        )
    with reading(path, RESTORE, ".zattrs"):
        content = layout.own_attributes(path)
    return legacy.parse_provenance(path, content)


def find_provenance(path: Path) -> Provenance | None:
    """Read what a result was made from, or return None if no result can be read there."""
    try:
        return read_provenance(path)
    except EvsegError:
        return None


def is_result_of(path: Path, slide: Slide) -> bool:
    """Whether `path` is a result of the slide. False also if no result can be read there."""
    return bool((made := find_provenance(path)) and made.slide.matches(slide))


def mismatch(result: Path, wanted: Provenance, slide: Slide) -> str | None:
    """Say why a result is not of the `wanted` work on this slide, or return None if it is."""
    made = read_provenance(result)
    if made.slide.matches(slide):
        made = legacy.recognised(result, made, slide)
        if misread := legacy.misreading(made, slide):
            return f"a misread picture ({misread})"
    return made.difference(wanted)


def take_resolution(slide: Slide, result: Path) -> None:
    """Give a slide the pixel size at which this result of it was made."""
    legacy.give_resolution(slide, read_provenance(result).slide)


def path_by_name(folder: Path, slide: Slide, has_namesake: bool = False) -> Path:
    """Return where a slide's result lies or will go in a folder, named after the slide.

    Slides of one name get a suffix each, so that jobs that run side by side cannot collide.
    """
    file_stem = _stem(slide.path)
    stem = f"{file_stem}-scene{slide.series}" if slide.series else file_stem
    plain = folder / f"{stem}{SUFFIX}"
    suffixed = folder / f"{stem}-{slide.fingerprint[:8]}{SUFFIX}"
    if suffixed.exists():
        return suffixed
    # A result may know its slide by another fingerprint, and may not be named after its scene.
    earlier = sorted(folder.glob(f"{glob.escape(file_stem)}-{'[0-9a-f]' * 8}{SUFFIX}"))
    earlier = list(filter(_is_named_by_fingerprint, earlier))
    for path in (*earlier, plain, folder / f"{file_stem}{SUFFIX}"):
        if is_result_of(path, slide):
            return path
    if is_result(plain):
        # One that no longer says whose it is keeps its place, so that its damage is told.
        is_taken = find_provenance(plain) is not None or has_namesake
    else:
        is_taken = has_namesake or (plain.is_dir() and is_slide_folder(plain))
    return suffixed if is_taken else plain


def stem_key(place: Location) -> str:
    """Return a key that is equal for slides whose results might get one name, on any drive."""
    return unicodedata.normalize("NFC", _stem(place)).casefold()


def path_by_settings(folder: Path, slide: Slide, made: Provenance) -> Path:
    """Return a path that differs for each slide, model and setting, so no result is in the way."""
    parts = slide.fingerprint, slide.pixel_size, made.model.fingerprint, made.settings
    return (
        folder
        / f"{_stem(slide.path)}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:8]}{SUFFIX}"
    )


def results_of(folder: Path, slide: Slide) -> list[Path]:
    """List the slide's results in a folder, the last one worked on first."""
    found = [path for path in folder.glob("*.zarr") if is_result_of(path, slide)]
    return sorted(found, key=_last_change, reverse=True)


def results_named_like(by_name: Path, slide: Slide) -> list[Path]:
    """List the slide's results that `path_by_name` or `path_by_settings` has put beside a path."""
    stem = by_name.name.removesuffix(SUFFIX).removesuffix(f"-{slide.fingerprint[:8]}")
    stem = stem.removesuffix(f"-scene{slide.series}")
    named = re.compile(rf"{re.escape(stem)}(-scene\d+)?(-[0-9a-f]{{8}})?{re.escape(SUFFIX)}")
    beside = by_name.parent.glob(f"{glob.escape(stem)}*{SUFFIX}")
    return [path for path in beside if named.fullmatch(path.name) and is_result_of(path, slide)]


def results_at(places: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Expand folders into the results that they hold, without duplicates.

    A path that holds no result is kept, so that opening it reports the error.
    """
    found: dict[Path, Path] = {}
    for place in (Path(name).expanduser() for name in places):
        is_folder = place.is_dir() and not is_result(place)
        inside = sorted(filter(is_result, place.glob("[!.]*"))) if is_folder else []
        for path in inside or [place]:
            found.setdefault(path.resolve(), path)
    return list(found.values())


def model_of(result: Path) -> str | None:
    """Return the name or path of the bundle that made a result. None if no model of ours did."""
    made = find_provenance(result)
    return made.model.source if made and made.model.has_evidence else None


def last_edit_time(result: Path) -> float:
    """Return when a result's log last changed, in seconds since 1970."""
    return (file if (file := result / log.NAME).exists() else result).stat().st_mtime


def slide_of(result: Path, elsewhere: Sequence[str | os.PathLike[str]] = ()) -> Slide | None:
    """Open a result's slide, or return None if it is not found. The caller closes it.

    It is looked for `elsewhere`, then where it was, then beside the result.
    """
    provenance = read_provenance(result)
    identity = provenance.slide
    for candidate in (*elsewhere, identity.path, result.parent / identity.name):
        if slide := find_slide(candidate, identity.best_fingerprint):
            slide.pixel_size = identity.pixel_size
            legacy.recognised(result, provenance, slide)
            return slide
    return None


def _is_named_by_fingerprint(path: Path) -> bool:
    """Whether a result's suffix is from its slide's fingerprint, and not from its settings."""
    made = find_provenance(path)
    return bool(made and path.name.endswith(f"-{made.slide.fingerprint[:8]}{SUFFIX}"))


def _last_change(result: Path) -> float:
    try:
        return (result / layout.KEY).stat().st_mtime
    except OSError:
        return 0


def _stem(place: Location) -> str:
    is_plain_folder = isinstance(place, Path) and place.is_dir() and place.suffix.lower() != ".zarr"
    stem = place.name if is_plain_folder else place.stem
    # A leading dot would hide the result.
    stem = re.sub(r"(?i)^\.+|(\.ome)?(\.zarr)?$", "", stem)[:_STEM_LENGTH]
    while len(os.fsencode(stem)) > _STEM_BYTES:
        stem = stem[:-1]
    return stem


def copy_result(source: Path, folder: Path) -> Fractions[Path]:
    """Copy a result into a folder under a free name, and return the copy's path.

    It goes file by file, since `copytree` would keep the folders read-only.
    """
    stem = source.stem.removesuffix(".ome")
    names = (folder / f"{stem}-copy{number if number > 1 else ''}{SUFFIX}" for number in count(1))
    target = next(name for name in names if not name.exists())
    with writing(target), replacing_folder(target) as draft:
        files = [file for file in source.rglob("*") if file.is_file()]
        for done, file in enumerate(files, 1):
            copy = draft / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            yield done / len(files)
    return target
