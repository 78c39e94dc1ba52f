"""What a cohort stores: the user's lists of slides, and one record for each slide."""

import hashlib
import os
import re
from pathlib import Path, PureWindowsPath
from typing import Literal

from napari_evseg.result.library import is_result
from napari_evseg.result.records.provenance import Provenance
from napari_evseg.slides.location import Location, locate
from src_models.errors import EvsegError, cause_of
from src_models.support.stored import Document, Record

FOLDER = "evseg-cohort"
"""The folder of the lists and the records, within a folder of results."""
Key = tuple[str, str]
"""What a cohort knows a slide by: the address of its file, and its scene or else ""."""
Verdict = Literal["pass", "fail", ""]
_STEM_LENGTH = 40


class StoredSlide(Record):
    """A row of a stored list. `ListedSlide` describes the fields."""

    slide: str
    series: str | None = None
    mpp: float | None = None
    fault: str = ""
    origin: str = ""
    columns: dict[str, str] = {}  # noqa: RUF012


class StoredList(Document):
    """The slides that some files, folders, patterns or lists meant when they were last given."""

    sources: tuple[str, ...]
    slides: tuple[StoredSlide, ...]


class Failure(Record):
    """Why a slide's last run failed."""

    message: str
    needs_resolution: bool = False
    """Whether the slide lacks only its microns per pixel."""


class Review(Record):
    """A person's verdict and note on a slide."""

    verdict: Verdict = ""
    mask_state: str = ""
    """The mask that the verdict was given on. It is empty if the slide had none."""
    note: str = ""
    reviewer: str = ""
    at: str = ""
    slide_fingerprint: str = ""
    """By this, the review follows a slide that has moved."""
    damage: str = ""
    """If the review was lost with a damaged file, what to tell the user."""


class SlideRecord(Document):
    """All that a cohort knows of one slide, besides its list and its results."""

    slide: str = ""
    """The address of its file. It is empty if the record is too damaged to tell."""
    scene: str = ""
    listed_as: tuple[str, ...] = ()
    """The `series` of each list's row that means this slide, with "" for the whole file."""
    result: str = ""
    """The name of the result that its last run filled."""
    run_at: str = ""
    failure: Failure | None = None
    review: Review | None = None
    overwritten: str = ""
    """Names the unfinished command that has replaced its result, and so need not do it again."""

    @property
    def key(self) -> Key:
        return self.slide, self.scene

    def age_of(self, result: Path, created: str) -> str:
        """Return when a result of the slide was made or last run. The latest is the current one."""
        return max(created, self.run_at) if result.name == self.result else created


def record_name(key: Key) -> str:
    """Return the name of a slide's record. It is short and ASCII, so it survives any copying."""
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", PureWindowsPath(key[0]).stem)
    return f"{stem[:_STEM_LENGTH]}-{digest(key)}.json"


def address_of(slide: Location) -> str:
    """Return what a cohort knows a file by: its absolute path, or its URL with no secret."""
    return storable(os.path.abspath(slide) if isinstance(slide, Path) else slide.address)


def key_of(provenance: Provenance) -> Key:
    """Return the key of the slide that a result was made from."""
    return address_of(locate(provenance.slide.path)), str(provenance.slide.scene or "")


def results_in(folder: Path) -> list[Path]:
    """Return a folder's results, with those that have lost files and must show as failed."""
    visible = sorted(folder.glob("[!.]*"))
    return [path for path in visible if is_result(path) or (path / "evseg").is_dir()]


def digest(value: object) -> str:
    """Return a short hash of plain values, the same on every machine."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def storable(text: str) -> str:
    """Replace what UTF-8 cannot hold, such as the stray bytes that a file's name may have."""
    return text.encode(errors="replace").decode()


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
