"""Where results go, finding them again, and copying one."""

import glob
import hashlib
import os
import re
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from napari_evseg.result.legacy import recognise
from napari_evseg.result.provenance import KEY, Provenance
from napari_evseg.result.store.store import is_result, read_provenance
from napari_evseg.slides.location import Location
from napari_evseg.slides.opening import find_slide, is_slide_folder
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError, writing
from src_models.evseg.bundle import STARTER
from src_models.support.progress import Fractions
from src_models.support.stored import replacing_folder

# Where results go, and finding them again.

SUFFIX = ".ome.zarr"
_STEM_LENGTH, _STEM_BYTES = 60, 200
"""File systems allow 255 bytes, and suffixes need their share."""


def path_by_name(folder: Path, slide: Slide, has_namesake: bool = False) -> Path:
    """Where a slide's result lies or will go in a folder, named after the slide.

    Slides of one name get a suffix each, so that jobs that run side by side cannot collide.
    """
    file_stem = _stem(slide.path)
    stem = f"{file_stem}-scene{slide.series}" if slide.series else file_stem
    plain = folder / f"{stem}{SUFFIX}"
    suffixed = folder / f"{stem}-{slide.fingerprint[:8]}{SUFFIX}"
    if suffixed.exists():
        return suffixed
    # The first release had other suffixes, and named no scene.
    earlier = sorted(folder.glob(f"{glob.escape(file_stem)}-{'[0-9a-f]' * 8}{SUFFIX}"))
    earlier = [path for path in earlier if _has_first_suffix(path)]
    for path in (*earlier, plain, folder / f"{file_stem}{SUFFIX}"):
        if is_result_of(path, slide):
            return path
    if is_result(plain):
        # One that no longer says whose it is keeps its place, so that its damage is told.
        is_taken = model_of(plain) is not None or has_namesake
    else:
        is_taken = has_namesake or (plain.is_dir() and is_slide_folder(plain))
    return suffixed if is_taken else plain


def is_result_of(path: Path, slide: Slide) -> bool:
    """Whether `path` is a result of the slide. False also if no result can be read there."""
    try:
        identity = read_provenance(path).slide
    except EvsegError:
        return False
    return identity.matches(slide)


def stem_key(place: Location) -> str:
    """A key that is equal for slides whose results might get one name, on any file system."""
    return unicodedata.normalize("NFC", _stem(place)).casefold()


def path_by_settings(folder: Path, slide: Slide, made: Provenance) -> Path:
    """A path that differs for each slide, model and setting, so no result is in the way."""
    parts = slide.fingerprint, slide.pixel_size, made.model.fingerprint, made.settings
    return (
        folder
        / f"{_stem(slide.path)}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:8]}{SUFFIX}"
    )


def results_of(folder: Path, slide: Slide) -> list[Path]:
    """The slide's results in a folder, the last one worked on first."""
    found = [path for path in folder.glob("*.zarr") if is_result_of(path, slide)]
    return sorted(found, key=_last_change, reverse=True)


def results_at(places: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """These results, and those in these folders, each once. A path with none stays, to fail."""
    found: dict[Path, Path] = {}
    for place in (Path(name).expanduser() for name in places):
        is_folder = place.is_dir() and not is_result(place)
        inside = sorted(filter(is_result, place.glob("[!.]*"))) if is_folder else []
        for path in inside or [place]:
            found.setdefault(path.resolve(), path)
    return list(found.values())


def model_of(result: Path) -> str | None:
    """The name or path that loads the model of a result. None if no result can be read there."""
    try:
        return read_provenance(result).model.source
    except EvsegError:
        return None


def newer_model_note(result: Path) -> str:
    """A sentence for the user if a result was made by an earlier starter, and else nothing."""
    try:
        model = read_provenance(result).model
    except EvsegError:
        return ""
    return (
        f"This result goes on with {model.name}, the model that made it. A newer {STARTER} "
        "exists: to use it, segment into a new result, or overwrite this one."
    ) * model.is_superseded


def slide_of(result: Path, elsewhere: Sequence[str | os.PathLike[str]] = ()) -> Slide | None:
    """Open a result's slide, or return None if it is not found. The caller closes it.

    It is looked for `elsewhere`, then where it was, then beside the result.
    """
    provenance = read_provenance(result)
    identity = provenance.slide
    for candidate in (*elsewhere, identity.path, result.parent / identity.name):
        if slide := find_slide(candidate, identity.best_fingerprint):
            slide.pixel_size = identity.pixel_size
            if not identity.pixel_fingerprint:
                recognise(result, slide)
            return slide
    return None


def _has_first_suffix(path: Path) -> bool:
    """Whether it was named after its slide's fingerprint, and not after its settings."""
    try:
        return path.name.endswith(f"-{read_provenance(path).slide.fingerprint[:8]}{SUFFIX}")
    except EvsegError:
        return False


def _last_change(result: Path) -> float:
    try:
        return (result / KEY).stat().st_mtime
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


# A copy of a read-only result, to correct.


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
