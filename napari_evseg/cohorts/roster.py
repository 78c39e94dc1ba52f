"""Which slides a folder of results is meant to hold, and which result each of them got.

Jobs that run side by side share these files with no lock: all of them store the same list, and
each slide has a record of its own.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from napari_evseg.cohorts.failures import address_of, note_name, storable
from napari_evseg.slides.location import locate
from src_models.errors import EvsegError, writing
from src_models.support.stored import Document, Record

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
