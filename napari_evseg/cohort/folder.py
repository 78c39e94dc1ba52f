"""Reading and writing the lists and the records in a folder of results.

Jobs and reviewers work on one folder side by side. All jobs store the same list, and a record is
changed only under a lock of its own. The files of earlier formats are read as they are, and are
turned into records before the first change.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from napari_evseg.cohort.legacy import OldFiles, failure_notes
from napari_evseg.cohort.records import (
    FOLDER,
    Failure,
    Key,
    Review,
    SlideRecord,
    StoredList,
    StoredSlide,
    address_of,
    digest,
    record_name,
    results_in,
    storable,
)
from napari_evseg.result.records.provenance import timestamp
from napari_evseg.slides.location import Location, locate
from napari_evseg.slides.slide import UnknownResolution
from src_models.errors import EvsegError, writing
from src_models.support.stored import Locked, lock_beside, passing_lock

Change = Callable[[SlideRecord], dict[str, Any]]
"""Gives the fields to replace in a record, from the record as it is now."""
_LIST_REMEDY = "Run the cohort's `evseg segment` command again, which stores it anew."
_RECORD_REMEDY = "Restore it from a copy, or segment and review the slide again."
_PATIENCE_SECONDS = 600  # Another job may be migrating a large cohort.


class CohortFolder:
    """The stored state of the cohort in a folder of results. Opening it writes nothing."""

    def __init__(self, results_folder: Path) -> None:
        self.results_folder, self._folder = results_folder, results_folder / FOLDER
        self._records = self._folder / "slides"
        self._is_migrated = False

    @property
    def exists(self) -> bool:
        """Whether the folder is run or reviewed as a cohort. One slide's failure makes it none."""
        return any(self._folder.glob("list-*.json")) or any(
            record.result or record.review for record in self.records().values()
        )

    @property
    def has_slides(self) -> bool:
        """Whether the folder holds a list, a record or a result."""
        folder = self.results_folder
        return self._folder.is_dir() or bool(results_in(folder) or failure_notes(folder))

    def store_list(self, sources: Iterable[str], slides: Iterable[StoredSlide]) -> None:
        """Store a list. It replaces that of the same sources, so a slide can be taken off it."""
        self._migrate()
        addresses = tuple(address_of(locate(source)) for source in sources)
        stored = StoredList(sources=addresses, slides=tuple(slides))
        path = self._folder / f"list-{digest(sorted(map(self._relative, addresses)))}.json"
        dropped = set()
        with suppress(EvsegError):
            dropped = _rows_of(StoredList.read(path, _LIST_REMEDY)) - _rows_of(stored)
        with writing(self.results_folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            stored.write(path)
        files = {slide for slide, _ in dropped}
        likely = {record_name(key): key for row in dropped for key in (row, (row[0], ""))}
        for name, record in self.records().items() if dropped else ():
            key = likely.get(name, record.key)  # A damaged record is known only by its name.
            if key[0] in files:
                self.update(key, partial(_unlisting, dropped))

    def lists(self) -> Iterator[StoredList | EvsegError]:
        """Yield the lists, the newest first. A damaged one gives its error instead."""
        for path in sorted(self._folder.glob("list-*.json"), key=os.path.getmtime, reverse=True):
            try:
                yield StoredList.read(path, _LIST_REMEDY)
            except EvsegError as error:
                yield error

    def sources(self) -> list[str]:
        """Return the files, folders, patterns and lists that were given."""
        return [source for stored in self._sound_lists() for source in stored.sources]

    def records(self) -> dict[str, SlideRecord]:
        """Return all records by the names of their files."""
        old = self._read_old_files().fields  # First, since another job may be migrating them.
        names = {path.name for path in self._records.glob("[!.]*.json")} | old.keys()
        return {name: self._read(name).model_copy(update=old.get(name)) for name in sorted(names)}

    def record_of(self, place: Location, scene: str) -> SlideRecord:
        """Return a slide's record, which is empty if the slide has none."""
        name = record_name((address_of(place), scene))
        old = None if self._is_migrated else self._old_fields.get(name)
        return self._read(name).model_copy(update=old)

    def update(self, key: Key, change: Change) -> SlideRecord:
        """Change a slide's record, and return it. One with nothing left to say is deleted."""
        self._migrate()
        return self._update(key, change)

    def note_scenes(self, row: StoredSlide, scenes: Iterable[str]) -> None:
        """Record which scenes a list's row means, so that each has a row before it is begun."""
        for scene in filter(None, scenes):
            self.update((row.slide, scene), partial(_listing, row))

    def note_result(self, row: StoredSlide, scene: str, result: Path) -> None:
        """Make a result the current one of its slide."""
        run = {"result": storable(result.name), "run_at": timestamp()}
        self.update((row.slide, scene), lambda record: _listing(row, record) | run)

    def note_overwritten(self, place: Location, scene: str, token: str) -> None:
        """Record which command has replaced a slide's result, or with "" that it has ended."""
        if self.record_of(place, scene).overwritten != token:
            self.update((address_of(place), scene), lambda _: {"overwritten": token})

    def note_failure(self, place: Location, scene: str, message: str, error: Exception) -> None:
        """Record why a slide's run failed, so that the cohort's table cannot lose the slide."""
        needs_resolution = isinstance(error, UnknownResolution)
        failure = Failure(message=storable(message), needs_resolution=needs_resolution)
        with suppress(EvsegError):  # The folder itself may be what failed, which has been said.
            self.update((address_of(place), scene), lambda _: {"failure": failure})

    def clear_failure(self, place: Location, scene: str) -> None:
        """Forget the failure of a scene and of its whole file, which has now proved readable."""
        for part in {scene, ""}:
            with suppress(EvsegError):
                if self.record_of(place, part).failure:
                    self.update((address_of(place), part), lambda _: {"failure": None})

    def _read(self, name: str) -> SlideRecord:
        """A damaged record may have held a failure or a verdict, so it reads as a failure."""
        try:
            return SlideRecord.read(self._records / name, _RECORD_REMEDY)
        except EvsegError as error:
            if not os.path.exists(self._records / name):
                return SlideRecord()
            message = storable(str(error))
            return SlideRecord(failure=Failure(message=message), review=Review(damage=message))

    def _update(self, key: Key, change: Change) -> SlideRecord:
        path, blank = self._records / record_name(key), SlideRecord(slide=key[0], scene=key[1])
        with self._locking(path):
            before = self._read(path.name)
            after = before.model_copy(update={"slide": key[0], "scene": key[1]} | change(before))
            if not before.slide and path.exists():  # What is left of its note may still be wanted.
                path.replace(path.with_suffix(".damaged"))
            if after == blank:
                path.unlink(missing_ok=True)
            elif after != before:
                after.write(path)
        if after == blank and not any(self._folder.glob("list-*.json")):
            _remove_if_empty(self._records, self._folder)  # A single slide leaves only its result.
        return after

    def _migrate(self) -> None:
        """Turn the old files into records. Those go last, so a crash loses nothing."""
        if not self._is_migrated and self._read_old_files().exist:
            with self._locking(self._folder / "migration"):
                old = self._read_old_files()
                for fields in (fields for fields in old.fields.values() if "slide" in fields):
                    self._update((fields["slide"], fields["scene"]), partial(_given, fields))
                for path in old.damaged:
                    path.replace(path.with_suffix(".damaged"))
                for path in old.sound:
                    path.unlink()
            _remove_if_empty(self._folder / "reviews")
        self._is_migrated = True

    @cached_property
    def _old_fields(self) -> dict[str, dict[str, Any]]:
        return self._read_old_files().fields

    def _read_old_files(self) -> OldFiles:
        rows = (row for stored in self._sound_lists() for row in stored.slides)
        return OldFiles(self.results_folder, rows)

    def _sound_lists(self) -> Iterator[StoredList]:
        return (stored for stored in self.lists() if isinstance(stored, StoredList))

    @contextmanager
    def _locking(self, path: Path) -> Iterator[None]:
        try:
            with writing(self.results_folder):
                path.parent.mkdir(parents=True, exist_ok=True)
                with passing_lock(lock_beside(path), _PATIENCE_SECONDS):
                    yield
        except Locked as error:
            raise EvsegError(f"{path}: another program is writing it. {error}") from None

    def _relative(self, address: str) -> str:
        """Count a path from the results, so that the two can move together and keep their list."""
        with suppress(ValueError):  # Windows has no path from one drive to another.
            if os.path.isabs(address):
                return storable(os.path.relpath(address, self.results_folder))
        return address


def _rows_of(stored: StoredList) -> set[tuple[str, str]]:
    return {(row.slide, row.series or "") for row in stored.slides}


def _given(fields: dict[str, Any], _: SlideRecord) -> dict[str, Any]:
    return fields


def _listing(row: StoredSlide, record: SlideRecord) -> dict[str, Any]:
    return {"listed_as": tuple(dict.fromkeys((*record.listed_as, row.series or "")))}


def _unlisting(dropped: set[tuple[str, str]], record: SlideRecord) -> dict[str, Any]:
    """Forget a slide's runs once no row means it. Its review stays, in case it has only moved."""
    kept = tuple(series for series in record.listed_as if (record.slide, series) not in dropped)
    return {"listed_as": kept} | ({} if kept else {"result": "", "run_at": "", "failure": None})


def _remove_if_empty(*folders: Path) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
