"""A folder of results, slide by slide: the current result of each, and whether it has failed."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from napari_evseg.cohort.listing import merge_columns
from napari_evseg.cohort.roster import (
    SUFFIX,
    Roster,
    StoredSlide,
    address_of,
    failures_in,
    note_name,
)
from napari_evseg.result.library import is_result, read_provenance
from napari_evseg.result.records.provenance import Provenance
from napari_evseg.slides.location import locate
from src_models.errors import EvsegError

Key = tuple[str, str]
"""What a cohort knows a slide by: the address of its file, and its scene."""


@dataclass
class SlideEntry:
    """What a folder holds on one slide. With no result and no failure, it has not been begun."""

    name: str
    address: str = ""
    scene: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    failure: str = ""
    result_times: dict[Path, str] = field(default_factory=dict)
    """When each of its results was made, or was last run as part of the cohort."""
    listed: StoredSlide | None = None
    """What the newest list that has it says of it."""

    @property
    def key(self) -> Key:
        return self.address or self.name, self.scene

    def as_unlisted(self) -> StoredSlide:
        return StoredSlide(slide=self.address, series=self.scene or None)

    @property
    def results(self) -> list[Path]:
        """Its results, with the current one first."""
        return sorted(
            self.result_times,
            key=lambda p: (self.result_times[p], p.stat().st_mtime_ns),
            reverse=True,
        )


Entries = dict[Key, SlideEntry]


def results_in(folder: Path) -> list[Path]:
    """Return a folder's results, with those that have lost files and must show as failed."""
    visible = sorted(folder.glob("[!.]*"))
    return [path for path in visible if is_result(path) or (path / "evseg").is_dir()]


def entries_in(folder: Path) -> list[SlideEntry]:
    """Return an entry for each slide of a folder of results, in the order of their names."""
    made: dict[Path, Provenance] = {}
    damaged: dict[Path, str] = {}
    for path in results_in(folder):
        try:
            made[path] = read_provenance(path)
        except EvsegError as error:
            damaged[path] = str(error)
    entries, strays = _listed_entries(folder, {*made, *damaged})
    _add_other_results(entries, made)
    _date_unlisted(entries, Roster(folder))
    claimed = {path for entry in entries.values() for path in entry.result_times}
    strays += [
        SlideEntry(path.name, result_times={path: ""}) for path in damaged if path not in claimed
    ]
    strays += _add_failures(entries, folder)
    # A file that has scenes is represented by them, and they inherit its columns.
    with_scenes = {address for address, scene in entries if scene}
    for (address, scene), entry in entries.items():
        if scene and (whole_file := entries.get((address, ""))):
            entry.columns = merge_columns(entry.columns, whole_file.columns)
            entry.listed = entry.listed or whole_file.listed
    kept = [
        e for e in entries.values() if e.scene or e.result_times or e.address not in with_scenes
    ]
    return sorted(kept + strays, key=lambda entry: entry.name.casefold())


def _listed_entries(folder: Path, results: set[Path]) -> tuple[Entries, list[SlideEntry]]:
    """Return the entries of the stored lists' slides, and one for each list that is damaged."""
    roster, entries, faults = Roster(folder), Entries(), []
    claimed: dict[Path, SlideEntry] = {}
    for stored in roster.lists():
        if isinstance(stored, EvsegError):
            faults.append(SlideEntry("(list of slides)", failure=str(stored)))
            continue
        by_newer_lists = dict(claimed)
        rows_of_file = Counter(member.slide for member in stored.slides)
        for member in stored.slides:
            # Whether its series names a scene shows only when the file is opened, or listed twice.
            expected = (member.series or "") if rows_of_file[member.slide] > 1 else ""
            record = roster.record_of(member)
            for scene, name in record.results.items() if record else [(expected, None)]:
                # A newer list may have the same slide, perhaps at another path.
                newer = by_newer_lists.get(folder / name) if name else None
                entry = newer or _entry(entries, member.slide, scene)
                entry.columns = merge_columns(entry.columns, member.columns)
                entry.listed = entry.listed or member
                if record and name and not newer and folder / name in results:
                    entry.result_times[folder / name] = record.at
                    claimed[folder / name] = entry
    return entries, faults


def _add_other_results(entries: Entries, made: Mapping[Path, Provenance]) -> None:
    """Give each result that no list names to its slide, known by its path or else its pixels."""
    by_pixels: dict[str, SlideEntry] = {}
    claimed = {path: entry for entry in entries.values() for path in entry.result_times}
    unlisted: set[Key] = set()
    newest_first = sorted(made, key=lambda p: (p in claimed, made[p].created), reverse=True)
    for path in newest_first:
        slide, entry = made[path].slide, claimed.get(path)
        prints = slide.fingerprints
        if entry is None:
            address, scene = address_of(locate(slide.path)), str(slide.scene or "")
            twin = next(filter(None, map(by_pixels.get, prints)), None)
            # A copy that is still there is a slide of its own.
            is_moved = twin and (address, scene) not in entries and not os.path.isfile(address)
            # A result does not keep its URL's query, which may be all that tells two slides apart.
            if "://" in address and (address, scene) in unlisted:
                address, is_moved = f"{address}#{slide.best_fingerprint[:12]}", True
            unlisted.add((address, scene))
            entry = twin if twin and is_moved else _entry(entries, address, scene)
        entry.result_times[path] = max(entry.result_times.get(path, ""), made[path].created)
        for fingerprint in prints:
            by_pixels.setdefault(fingerprint, entry)


def _date_unlisted(entries: Entries, roster: Roster) -> None:
    """A slide that is on no list may also have been run again, into an older result."""
    for entry in entries.values():
        is_open = len(entry.result_times) > 1 and not entry.listed
        if is_open and (record := roster.record_of(entry.as_unlisted())):
            for path, time in entry.result_times.items():
                if path.name in record.results.values():
                    entry.result_times[path] = max(time, record.at)


def _add_failures(entries: Entries, folder: Path) -> list[SlideEntry]:
    """Mark the slides that failed. Return entries for damaged notes that match no known slide."""
    failures = failures_in(folder)
    notes = {name: failure.message for name, failure in failures.items()}
    for failure in failures.values():
        if failure.slide:
            entry = _entry(entries, address_of(locate(failure.slide)), str(failure.series or ""))
            entry.failure = failure.message
    matched = set()
    for entry in entries.values():
        for name in (note_name(entry.address, entry.scene), note_name(entry.address, None)):
            entry.failure = entry.failure or notes.get(name, "")
            matched.add(name)
    return [
        SlideEntry(name.removesuffix(SUFFIX).rpartition("-")[0] or name, failure=failure.message)
        for name, failure in failures.items()
        if not failure.slide and name not in matched
    ]


def _entry(entries: Entries, address: str, scene: str) -> SlideEntry:
    file = address.partition("#")[0] if "://" in address else address
    name = PureWindowsPath(file).name + (f" (scene {scene})" if scene else "")
    return entries.setdefault((address, scene), SlideEntry(name, address, scene))
