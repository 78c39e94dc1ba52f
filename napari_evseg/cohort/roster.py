"""Which slides a cohort holds, which result each got, and which have failed."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from napari_evseg.slides.location import Location, locate
from src_models.errors import EvsegError, cause_of, writing
from src_models.support.stored import Document, Record

# A note for each slide whose last run failed, so that the cohort's table cannot lose it.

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


# Which slides a folder of results is meant to hold, and which result each of them got.
#
# Jobs that run side by side share these files with no lock: all of them store the same list, and
# each slide has a record of its own.

FOLDER = "evseg-cohort"
_REMEDY = "Run the cohort's `evseg segment` command again, which stores it anew."


class StoredSlide(Record):
    """A slide of a stored list. `ListedSlide` describes the fields."""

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


class SlideRecord(Document):
    """The results that a listed file got, and when it was last run."""

    results: dict[str, str | None]
    """The name of each scene's result, or None. A file with one scan has the scene ""."""
    at: str


class Roster:
    """The lists and the slides' records in a folder of results."""

    def __init__(self, results_folder: Path) -> None:
        self.results_folder, self._folder = results_folder, results_folder / FOLDER

    @property
    def exists(self) -> bool:
        return self._folder.is_dir()

    def store(self, sources: Iterable[str], members: Iterable[StoredSlide]) -> None:
        """Store a list. It replaces that of the same sources, so a slide can be taken off it."""
        addresses = tuple(address_of(locate(source)) for source in sources)
        stored = StoredList(sources=addresses, slides=tuple(members))
        path = self._folder / f"list-{_digest(sorted(map(self._relative, addresses)))}.json"
        earlier: tuple[StoredSlide, ...] = ()
        with suppress(EvsegError):
            earlier = StoredList.read(path, _REMEDY).slides
        with writing(self.results_folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            stored.write(path)
            kept = {(member.slide, member.series) for member in stored.slides}
            for member in earlier:
                if (member.slide, member.series) not in kept:
                    self._forget(member)

    def lists(self) -> Iterator[StoredList | EvsegError]:
        """Yield the lists, the newest first. A damaged one gives its error instead."""
        for path in sorted(self._folder.glob("list-*.json"), key=os.path.getmtime, reverse=True):
            try:
                yield StoredList.read(path, _REMEDY)
            except EvsegError as error:
                yield error

    def was_read_from(self, path: Path) -> bool:
        """Whether a file is one of the user's lists."""
        return os.path.exists(path) and os.path.realpath(path) in map(
            os.path.realpath, self.sources()
        )

    def sources(self) -> list[str]:
        """The files, folders, patterns and lists that were given."""
        lists = (stored for stored in self.lists() if isinstance(stored, StoredList))
        return [source for stored in lists for source in stored.sources]

    def record_of(self, member: StoredSlide) -> SlideRecord | None:
        with suppress(EvsegError):  # Without it, results are still found by their slide's path.
            return SlideRecord.read(self._record_path(member), _REMEDY)
        return None

    def record(self, member: StoredSlide, record: SlideRecord) -> None:
        with writing(self.results_folder):
            self._folder.mkdir(exist_ok=True)
            record.write(self._record_path(member))

    def _forget(self, member: StoredSlide) -> None:
        scenes = record.results if (record := self.record_of(member)) else ()
        for scene in ("", *scenes):
            (self.results_folder / note_name(member.slide, scene)).unlink(missing_ok=True)
        self._record_path(member).unlink(missing_ok=True)

    def _record_path(self, member: StoredSlide) -> Path:
        return self._folder / f"slide-{_digest((member.slide, member.series))}.json"

    def _relative(self, address: str) -> str:
        """Count a path from the results, so that the two can move together and keep their list."""
        with suppress(ValueError):  # Windows has no path from one drive to another.
            if os.path.isabs(address):
                return storable(os.path.relpath(address, self.results_folder))
        return address


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
