"""A folder of results, slide by slide: the current result of each, and whether it has failed."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from napari_evseg.cohorts.failures import SUFFIX, address_of, failures_in, note_name
from napari_evseg.cohorts.roster import Roster
from napari_evseg.slides.location import locate
from napari_evseg.store.provenance import Provenance
from napari_evseg.store.store import is_result, read_provenance
from src_models.errors import EvsegError


@dataclass
class Entry:
    """One slide. With neither a result nor a failure, it has not been begun."""

    name: str
    address: str = ""
    scene: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    failure: str = ""
    used: dict[Path, str] = field(default_factory=dict)
    """Its results, each with the time when it was made, or last used by the cohort's run."""

    @property
    def results(self) -> list[Path]:
        """The current one first."""
        return sorted(self.used, key=lambda p: (self.used[p], p.stat().st_mtime_ns), reverse=True)


Entries = dict[tuple[str, str], Entry]
"""By their address and scene."""


def results_in(folder: Path) -> list[Path]:
    """Also those that have lost files, which must show as failed."""
    visible = sorted(folder.glob("[!.]*"))
    return [path for path in visible if is_result(path) or (path / "evseg").is_dir()]


def entries_in(folder: Path) -> list[Entry]:
    made: dict[Path, Provenance] = {}
    damaged: dict[Path, str] = {}
    for path in results_in(folder):
        try:
            made[path] = read_provenance(path)
        except EvsegError as error:
            damaged[path] = str(error)
    entries, strays = _listed(folder, {*made, *damaged})
    _add_other_results(entries, made)
    claimed = {path for entry in entries.values() for path in entry.used}
    strays += [Entry(path.name, used={path: ""}) for path in damaged if path not in claimed]
    strays += _add_failures(entries, folder)
    # A file that has scenes is represented by them.
    with_scenes = {address for address, scene in entries if scene}
    kept = [e for e in entries.values() if e.scene or e.used or e.address not in with_scenes]
    return kept + strays


def _listed(folder: Path, results: set[Path]) -> tuple[Entries, list[Entry]]:
    """The stored lists' slides, and an entry for each list that is damaged."""
    roster, entries, faults = Roster(folder), Entries(), []
    claimed: set[Path] = set()
    for stored in roster.lists():
        if isinstance(stored, EvsegError):
            faults.append(Entry("(list of slides)", failure=str(stored)))
            continue
        by_newer_lists = set(claimed)
        rows_of_file = Counter(member.slide for member in stored.slides)
        for member in stored.slides:
            # Whether its series names a scene shows only when the file is opened, or listed twice.
            expected = (member.series or "") if rows_of_file[member.slide] > 1 else ""
            begun = roster.begun(member)
            for scene, name in begun.results.items() if begun else [(expected, None)]:
                if name and folder / name in by_newer_lists:
                    continue  # A newer list has the same slide, perhaps at another path.
                entry = _entry(entries, member.slide, scene)
                entry.columns = {**member.columns, **entry.columns}
                if begun and name and folder / name in results:
                    entry.used[folder / name] = begun.at
                    claimed.add(folder / name)
    return entries, faults


def _add_other_results(entries: Entries, made: Mapping[Path, Provenance]) -> None:
    """Those that no list names join their slide, known by its path or else by its pixels."""
    by_pixels: dict[str, Entry] = {}
    claimed = {path: entry for entry in entries.values() for path in entry.used}
    newest_first = sorted(made, key=lambda p: (p in claimed, made[p].created), reverse=True)
    for path in newest_first:
        slide, entry = made[path].slide, claimed.get(path)
        prints = list(filter(None, (slide.best_fingerprint, slide.first_fingerprint)))
        if entry is None:
            address, scene = address_of(locate(slide.path)), str(slide.scene or "")
            twin = next(filter(None, map(by_pixels.get, prints)), None)
            # A copy that is still there is a slide of its own.
            is_moved = twin and (address, scene) not in entries and not os.path.isfile(address)
            entry = twin if twin and is_moved else _entry(entries, address, scene)
        entry.used[path] = max(entry.used.get(path, ""), made[path].created)
        for fingerprint in prints:
            by_pixels.setdefault(fingerprint, entry)


def _add_failures(entries: Entries, folder: Path) -> list[Entry]:
    """Returns entries for the damaged notes of slides that are not known otherwise."""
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
        Entry(name.removesuffix(SUFFIX).rpartition("-")[0] or name, failure=failure.message)
        for name, failure in failures.items()
        if not failure.slide and name not in matched
    ]


def _entry(entries: Entries, address: str, scene: str) -> Entry:
    name = PureWindowsPath(address).name + (f" (scene {scene})" if scene else "")
    return entries.setdefault((address, scene), Entry(name, address, scene))
