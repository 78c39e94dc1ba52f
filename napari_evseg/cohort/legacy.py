"""Reading the cohorts of formats 1 and 2, which had up to three files for each slide.

Beside the results lay a note of each failure. `evseg-cohort` held the results that each row of a
list got, and its folder `reviews` the verdicts. The lists themselves have not changed.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_evseg.cohort.records import (
    FOLDER,
    Failure,
    Key,
    Review,
    StoredSlide,
    address_of,
    digest,
    key_of,
    record_name,
    results_in,
    storable,
)
from napari_evseg.result.library import read_provenance
from napari_evseg.slides.location import locate
from src_models.errors import EvsegError
from src_models.support.stored import Document

NOTE_SUFFIX = ".failed.json"
_STEM_LENGTH, _STEM_BYTES = 60, 180


class _OldResults(Document):
    results: dict[str, str | None]
    """The name of each scene's result, or None."""
    at: str


class _OldFailure(Document):
    slide: str
    message: str
    series: int | str | None = None


class _OldReview(Document, Review):
    slide: str
    scene: str = ""


class OldFiles:
    """The old files in a folder of results, read as the fields of today's records."""

    def __init__(self, results_folder: Path, listed: Iterable[StoredSlide]) -> None:
        """`listed` are the rows of all lists. They are read only if there are old files."""
        self.fields: dict[str, dict[str, Any]] = defaultdict(dict)
        """What the files say of each slide, by the name of its record."""
        self.sound: list[Path] = []
        """The files that `fields` replace."""
        self.damaged: list[Path] = []
        """The files that `fields` tell of, and whose remains may still be wanted."""
        runs = list((results_folder / FOLDER).glob("slide-*.json"))
        reviews = list((results_folder / FOLDER).glob("reviews/[!.]*.json"))
        notes = failure_notes(results_folder)
        self.exist = bool(runs or reviews or notes)
        if not self.exist:
            return
        rows = {(row.slide, row.series) for row in listed}
        self._known = {(slide, scene) for slide, series in rows for scene in ("", series or "")}
        for path in results_in(results_folder):
            with suppress(EvsegError):
                self._known.add(key_of(read_provenance(path)))
        self._read_runs(runs, rows)
        self._read_notes(notes)
        self._read_reviews(reviews)

    def _read_runs(self, files: list[Path], rows: set[tuple[str, str | None]]) -> None:
        """Only a file's name tells whose it is. Without the file, results are found by path."""
        unlisted = {(slide, scene or None) for slide, scene in self._known}
        owners = {f"slide-{digest(row)}.json": row for row in rows | unlisted}
        self.sound += files
        for path in (path for path in files if path.name in owners):
            try:
                old = _OldResults.read(path, "")
            except EvsegError:
                continue
            slide, series = owners[path.name]
            for scene, result in old.results.items():
                fields = self._fields_of((slide, scene))
                fields["listed_as"] = (*fields.get("listed_as", ()), series or "")
                if result and old.at >= fields.get("run_at", ""):
                    fields |= {"result": result, "run_at": old.at}

    def _read_notes(self, files: list[Path]) -> None:
        owners = {_note_name(key): key for key in self._known}
        for path in files:
            try:
                old = _OldFailure.read(path, "Segment the slide again, or delete the note.")
            except EvsegError as error:
                message = f"The slide failed, but the note of the cause is damaged. {error}"
                if key := owners.get(path.name):
                    self._fields_of(key)["failure"] = Failure(message=storable(message))
                    self.damaged.append(path)
                else:  # It stays where it is, and has a row until the user deletes it.
                    self.fields[path.name]["failure"] = Failure(message=storable(message))
            else:
                # Format 1 stored the path as it was given.
                key = address_of(locate(old.slide)), str(old.series or "")
                fields = self._fields_of(owners.get(path.name, key))
                fields["failure"] = Failure(message=old.message)
                self.sound.append(path)

    def _read_reviews(self, files: list[Path]) -> None:
        owners = {f"{digest(key)}.json": key for key in self._known}
        for path in files:
            try:
                old = _OldReview.read(path, "Restore it from a copy, or review the slide again.")
            except EvsegError as error:
                self.damaged.append(path)
                if key := owners.get(path.name):
                    self._fields_of(key)["review"] = Review(damage=storable(str(error)))
            else:
                review = Review(**old.model_dump(include=set(Review.model_fields)))
                self._fields_of((old.slide, old.scene))["review"] = review
                self.sound.append(path)

    def _fields_of(self, key: Key) -> dict[str, Any]:
        self._known.add(key)
        fields = self.fields[record_name(key)]
        fields["slide"], fields["scene"] = key
        return fields


def failure_notes(results_folder: Path) -> list[Path]:
    """Return the old notes of failures, without the `._` twins that macOS leaves on shares."""
    notes = results_folder.glob(f"*{NOTE_SUFFIX}")
    return sorted(note for note in notes if not note.name.startswith("._"))


def _note_name(key: Key) -> str:
    address, scene = key
    hashed = hashlib.sha256(f"{address}\0{scene}".encode() if scene else address.encode())
    stem = locate(address).stem[:_STEM_LENGTH].encode()[:_STEM_BYTES].decode(errors="ignore")
    return f"{stem}-{hashed.hexdigest()[:8]}{NOTE_SUFFIX}"
