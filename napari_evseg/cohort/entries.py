"""Joining a folder's lists, records and results into one entry for each slide."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from napari_evseg.cohort.folder import CohortFolder
from napari_evseg.cohort.listing import ListedSlide, merge_columns, with_namesakes
from napari_evseg.cohort.records import (
    Failure,
    Key,
    Review,
    SlideRecord,
    StoredSlide,
    key_of,
    record_name,
    results_in,
)
from napari_evseg.result.library import read_provenance
from napari_evseg.result.records.provenance import Provenance
from src_models.errors import EvsegError


@dataclass
class SlideEntry:
    """What a folder holds on one slide. With no result and no failure, it has not been begun."""

    name: str
    address: str = ""
    scene: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    listed: StoredSlide | None = None
    """Its row in the newest list that has it."""
    results: list[Path] = field(default_factory=list)
    """Its results, with the current one first."""
    provenance: Provenance | None = None
    """That of its current result, if that can be read."""
    failure: Failure | None = None
    review: Review | None = None

    @property
    def key(self) -> Key:
        return self.address or self.name, self.scene

    def as_unlisted(self) -> StoredSlide:
        """Return a row that would list just this slide."""
        return StoredSlide(slide=self.address, series=self.scene or None)


class _Entries(dict[Key, SlideEntry]):
    """The entries by their keys. Asking for a missing one makes it."""

    def __missing__(self, key: Key) -> SlideEntry:
        address, scene = key
        file = address.partition("#")[0] if "://" in address else address
        name = PureWindowsPath(file).name + (f" (scene {scene})" if scene else "")
        return self.setdefault(key, SlideEntry(name, address, scene))


def entries_in(folder: Path) -> list[SlideEntry]:
    """Return an entry for each slide of a folder of results, in the order of their names."""
    made: dict[Path, Provenance | None] = dict.fromkeys(results_in(folder))
    for path in made:
        try:
            made[path] = read_provenance(path)
        except EvsegError:  # Its row tells what is wrong.
            continue
    stored, entries = CohortFolder(folder), _Entries()
    records = stored.records()
    strays = _add_listed(entries, stored, records.values(), set(made))
    strays += _add_other_results(entries, made)
    strays += _add_records(entries, records, made)
    # A file that has scenes is represented by them, and they inherit from it.
    with_scenes = {address for address, scene in entries if scene}
    for (address, scene), entry in entries.items():
        if scene and (whole_file := entries.get((address, ""))):
            entry.columns = merge_columns(entry.columns, whole_file.columns)
            entry.listed = entry.listed or whole_file.listed
            entry.failure = entry.failure or whole_file.failure
    kept = [
        entry
        for entry in entries.values()
        if entry.scene or entry.results or entry.address not in with_scenes
    ]
    _follow_moved_reviews(kept, records.values())
    return sorted(kept + strays, key=lambda entry: entry.name.casefold())


def stored_slides(stored: CohortFolder) -> list[ListedSlide]:
    """Return the rows of all stored lists. Of a slide that is on several, the newest counts."""
    found: dict[tuple[str, str | None], ListedSlide] = {}
    records, claimed = _by_row(stored.records().values()), set[str]()
    for listing in stored.lists():
        if isinstance(listing, EvsegError):
            raise listing
        by_newer_lists = claimed - {""}
        for row in listing.slides:
            results = {record.result for record in records[row.slide, row.series or ""]}
            claimed |= results
            has_moved = results and results <= by_newer_lists
            if not has_moved and (row.slide, row.series) not in found:
                found[row.slide, row.series] = ListedSlide.of(row)
    if not found:
        raise EvsegError(
            f"{stored.results_folder}: has no stored list of slides. Give them again, as in "
            "Cohort('results', slides='slides.csv')."
        )
    return with_namesakes(list(found.values()))


def _by_row(records: Iterable[SlideRecord]) -> dict[tuple[str, str], list[SlideRecord]]:
    """Group the records by the file and the `series` of the lists' rows that mean them."""
    grouped = defaultdict(list)
    for record in records:
        for series in record.listed_as:
            grouped[record.slide, series].append(record)
    return grouped


def _add_listed(
    entries: _Entries, stored: CohortFolder, records: Iterable[SlideRecord], results: set[Path]
) -> list[SlideEntry]:
    """Add the lists' slides with their last results. Return an entry for each damaged list."""
    strays, of_row, claimed = [], _by_row(records), dict[Path, SlideEntry]()
    for listing in stored.lists():
        if isinstance(listing, EvsegError):
            strays.append(SlideEntry("(list of slides)", failure=Failure(message=str(listing))))
            continue
        by_newer_lists = dict(claimed)
        rows_of_file = Counter(row.slide for row in listing.slides)
        for row in listing.slides:
            # Whether its series names a scene shows only when the file is opened, or listed twice.
            expected = (row.series or "") if rows_of_file[row.slide] > 1 else ""
            not_begun = [SlideRecord(slide=row.slide, scene=expected)]
            for record in of_row[row.slide, row.series or ""] or not_begun:
                result = stored.results_folder / record.result
                # A newer list may have the same slide, perhaps at another path.
                entry = by_newer_lists.get(result) or entries[record.key]
                entry.columns = merge_columns(entry.columns, row.columns)
                entry.listed = entry.listed or row
                if result in results and result not in entry.results:
                    entry.results.append(result)
                    claimed[result] = entry
    return strays


def _add_other_results(
    entries: _Entries, made: Mapping[Path, Provenance | None]
) -> list[SlideEntry]:
    """Give each result that no list claims to its slide, known by its path or else its pixels.

    Return an entry for each one that is too damaged to name its slide.
    """
    claimed = {path: entry for entry in entries.values() for path in entry.results}
    sound = {path: provenance for path, provenance in made.items() if provenance}
    by_pixels, unlisted = dict[str, SlideEntry](), set[Key]()
    newest_first = sorted(
        sound, key=lambda path: (path in claimed, sound[path].created), reverse=True
    )
    for path in newest_first:
        slide, entry = sound[path].slide, claimed.get(path)
        if entry is None:
            address, scene = key_of(sound[path])
            twin = next(filter(None, map(by_pixels.get, slide.fingerprints)), None)
            # A copy that is still there is a slide of its own.
            is_moved = (address, scene) not in entries and not os.path.isfile(address)
            # A result does not keep its URL's query, which may be all that tells two slides apart.
            if "://" in address and (address, scene) in unlisted:
                address, is_moved = f"{address}#{slide.best_fingerprint[:12]}", True
            unlisted.add((address, scene))
            entry = twin if twin and is_moved else entries[address, scene]
            entry.results.append(path)
        for fingerprint in slide.fingerprints:
            by_pixels.setdefault(fingerprint, entry)
    nameless = made.keys() - sound.keys() - claimed.keys()
    return [SlideEntry(path.name, results=[path]) for path in nameless]


def _add_records(
    entries: _Entries, records: Mapping[str, SlideRecord], made: Mapping[Path, Provenance | None]
) -> list[SlideEntry]:
    """Give each slide its failure and its review, and put its current result first.

    Return an entry for each damaged record that matches no known slide.
    """
    failed = [record.key for record in records.values() if record.slide and record.failure]
    names = {record_name(key): entries[key] for key in (*entries, *failed)}
    for name, entry in names.items():
        record = records.get(name, SlideRecord())
        entry.failure, entry.review = record.failure, record.review
        ages = {
            path: record.age_of(path, provenance.created if (provenance := made[path]) else "")
            for path in entry.results
        }
        entry.results.sort(key=lambda path: (ages[path], path.stat().st_mtime_ns), reverse=True)
        entry.provenance = made[entry.results[0]] if entry.results else None
    return [
        SlideEntry(name.rpartition("-")[0] or name, failure=record.failure)
        for name, record in records.items()
        if not record.slide and name not in names
    ]


def _follow_moved_reviews(entries: list[SlideEntry], records: Iterable[SlideRecord]) -> None:
    """Give a slide with no review that of a slide which has gone, if both are the same.

    They are known by their pixels, or by their names where there is no result to tell those.
    """
    present = {entry.key for entry in entries}
    left = [(record.key, record.review) for record in records if record.review and record.slide]
    moved = {
        (review.slide_fingerprint or PureWindowsPath(address).name, scene): review
        for (address, scene), review in sorted(left, key=lambda pair: pair[1].at)
        if (address, scene) not in present
    }
    for entry in entries if moved else ():
        known_by = entry.provenance and entry.provenance.slide.best_fingerprint
        identity = known_by or PureWindowsPath(entry.address).name, entry.scene
        entry.review = entry.review or moved.get(identity)
