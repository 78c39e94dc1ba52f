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


class Member(Record):
    slide: str
    series: str | None = None
    columns: dict[str, str] = {}  # noqa: RUF012


class StoredList(Document):
    sources: tuple[str, ...]
    """What the command was given."""
    slides: tuple[Member, ...]


class Begun(Document):
    """A member whose file has been opened."""

    results: dict[str, str | None]
    """The name of each scene's result, or None. A file with one scan has the scene ""."""
    at: str


class Roster:
    def __init__(self, results_folder: Path) -> None:
        self._results, self._folder = results_folder, results_folder / FOLDER

    @property
    def exists(self) -> bool:
        return self._folder.is_dir()

    def store(self, sources: Iterable[str], members: Iterable[Member]) -> None:
        """The same sources replace their earlier list, so a slide taken off it is not missed."""
        addresses = tuple(address_of(locate(source)) for source in sources)
        stored = StoredList(sources=addresses, slides=tuple(members))
        path = self._folder / f"list-{_digest(sorted(map(self._relative, addresses)))}.json"
        earlier: tuple[Member, ...] = ()
        with suppress(EvsegError):
            earlier = StoredList.read(path, _REMEDY).slides
        with writing(self._results):
            self._folder.mkdir(parents=True, exist_ok=True)
            stored.write(path)
            kept = {(member.slide, member.series) for member in stored.slides}
            for member in earlier:
                if (member.slide, member.series) not in kept:
                    self._forget(member)

    def lists(self) -> Iterator[StoredList | EvsegError]:
        """The newest first. In the place of a damaged one comes its error."""
        for path in sorted(self._folder.glob("list-*.json"), key=os.path.getmtime, reverse=True):
            try:
                yield StoredList.read(path, _REMEDY)
            except EvsegError as error:
                yield error

    def begun(self, member: Member) -> Begun | None:
        with suppress(EvsegError):  # Without it, results are still found by their slide's path.
            return Begun.read(self._record(member), _REMEDY)
        return None

    def record(self, member: Member, begun: Begun) -> None:
        with writing(self._results):
            begun.write(self._record(member))

    def _forget(self, member: Member) -> None:
        scenes = begun.results if (begun := self.begun(member)) else ()
        for scene in ("", *scenes):
            (self._results / note_name(member.slide, scene)).unlink(missing_ok=True)
        self._record(member).unlink(missing_ok=True)

    def _record(self, member: Member) -> Path:
        return self._folder / f"slide-{_digest((member.slide, member.series))}.json"

    def _relative(self, address: str) -> str:
        """Slides and results that move together keep their list."""
        with suppress(ValueError):  # Windows has no path from one drive to another.
            if os.path.isabs(address):
                return storable(os.path.relpath(address, self._results))
        return address


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
