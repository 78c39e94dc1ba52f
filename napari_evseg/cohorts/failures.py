"""A note for each slide whose last run failed, so that the cohort's table cannot lose it."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from napari_evseg.slides.location import Location, locate
from src_models.errors import EvsegError, cause_of
from src_models.support.stored import Document

SUFFIX = ".failed.json"
Series = int | str | None
"""A scene of a file, by its number or its name. None stands for the file as a whole."""
_STEM_LENGTH, _STEM_BYTES = 60, 180


class Failure(Document):
    """The content of a note. `slide` is empty if the note cannot be read."""

    slide: str
    message: str
    series: Series = None


def note_failure(folder: Path, slide: Location, message: str, series: Series = None) -> None:
    with suppress(OSError):  # The folder itself may be what failed, which has been said.
        folder.mkdir(parents=True, exist_ok=True)
        failure = Failure(slide=address_of(slide), message=storable(message), series=series)
        failure.write(folder / note_name(failure.slide, series))


def clear_failure(folder: Path, slide: Location, series: Series = None) -> None:
    """Delete the notes of a scene and of its whole file, which has now proved readable."""
    as_given = storable(str(slide.absolute() if isinstance(slide, Path) else slide))
    places = (address_of(slide), series), (address_of(slide), None), (as_given, None)
    for name in {note_name(*place) for place in places}:
        with suppress(OSError):
            (folder / name).unlink()


def failures_in(folder: Path) -> dict[str, Failure]:
    """Return the failures by the names of their notes. A damaged note still counts as one."""
    failures = {}
    for note in sorted(folder.glob(f"*{SUFFIX}")):
        if note.name.startswith("._"):  # macOS leaves these on shares.
            continue
        try:
            failures[note.name] = Failure.read(note, "Segment the slide again, or delete the note.")
        except EvsegError as error:
            message = f"The slide failed, but the note of the cause is damaged. {error}"
            failures[note.name] = Failure(slide="", message=storable(message))
    return failures


def explain(place: Location, error: Exception) -> str:
    """Return the message for an error, also for one that none of our checks foresaw."""
    if isinstance(error, EvsegError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"{place}: there is too little memory for it. Close other programs, or ask for more."
    return (
        f"{place}: failed unexpectedly ({type(error).__name__}: {cause_of(error)}). "
        "Run the command again; finished work is kept. If it fails again, please report it."
    )


def note_name(address: str, series: Series) -> str:
    digest = hashlib.sha256(f"{address}\0{series}".encode() if series else address.encode())
    # File systems limit a name's bytes, and a character may take four.
    stem = locate(address).stem[:_STEM_LENGTH].encode()[:_STEM_BYTES].decode(errors="ignore")
    return f"{stem}-{digest.hexdigest()[:8]}{SUFFIX}"


def address_of(slide: Location) -> str:
    """Return what a cohort knows a file by: its absolute path, or its URL with no secret."""
    return storable(os.path.abspath(slide) if isinstance(slide, Path) else slide.address)


def storable(text: str) -> str:
    """Replace what UTF-8 cannot hold, such as the stray bytes that a file's name may have."""
    return text.encode(errors="replace").decode()
