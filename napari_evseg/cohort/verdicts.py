"""A person's verdict and note on each slide of a cohort.

Each slide has a file of its own, so several people can review one cohort at once with no lock.
"""

import getpass
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Literal

from napari_evseg.cohort.roster import FOLDER, storable
from napari_evseg.cohort.rows import CohortRow
from napari_evseg.result.records.provenance import timestamp
from src_models.errors import EvsegError, writing
from src_models.support.stored import Document

Verdict = Literal["pass", "fail", ""]
CHANGED, DAMAGED = " (changed since)", "damaged"
MAX_NOTE_LENGTH = 10_000
_REMEDY = "Restore it from a copy, or review the slide again."


class Review(Document):
    slide: str
    scene: str = ""
    slide_fingerprint: str = ""
    """By this, the review follows a slide that has moved."""
    verdict: Verdict = ""
    mask_state: str = ""
    """The mask that the verdict was given on. It is empty if the slide had none."""
    note: str = ""
    reviewer: str = ""
    at: str = ""


Found = Review | EvsegError | None
"""A slide's review, or what is wrong with its file, or None if it has none."""


class Reviews:
    """The reviews in a folder of results."""

    def __init__(self, results_folder: Path) -> None:
        self._folder = results_folder / FOLDER / "reviews"

    @property
    def exist(self) -> bool:
        return self._folder.is_dir()

    def added_to(self, rows: Sequence[CohortRow]) -> list[CohortRow]:
        """Return the rows with their verdicts and notes."""
        return list(map(with_review, rows, self.of(rows)))

    def of(self, rows: Sequence[CohortRow]) -> list[Found]:
        """Return each slide's review. `rows` must be all of the cohort's."""
        stored = {path: _read(path) for path in self._folder.glob("[!.]*.json")}
        own = [stored.pop(self._path(row), None) for row in rows]
        unclaimed = [one for one in stored.values() if isinstance(one, Review)]
        if moved := {_identity(one): one for one in sorted(unclaimed, key=lambda one: one.at)}:
            own = [
                one or moved.get(_identity(_blank(row))) for row, one in zip(rows, own, strict=True)
            ]
        return own

    def save(
        self, row: CohortRow, verdict: Verdict | None, note: str | None, mask_state: str
    ) -> Review:
        """Store a verdict, a note or both. What is None stays as it is."""
        if not row.slide_path:
            raise EvsegError(f"{row.slide}: names no slide, so it cannot be reviewed.")
        if verdict not in ("pass", "fail", "", None):
            raise EvsegError(f'{verdict!r}: is no verdict. Give "pass", "fail", or "" for none.')
        if verdict == "pass" and (row.has_failed or not mask_state):
            raise EvsegError(f"{row.slide}: has no mask to pass. Segment it first, or fail it.")
        if note and len(note) > MAX_NOTE_LENGTH:
            raise EvsegError(f"{row.slide}: a note may have {MAX_NOTE_LENGTH:,} characters.")
        path, changes = self._path(row), _blank(row).model_dump(exclude_defaults=True)
        # Read again, since someone else may have written the other half meanwhile.
        before = _read(path) if path.exists() else row.stored_review
        review = before if isinstance(before, Review) else _blank(row)
        if verdict is not None:
            changes |= {"verdict": verdict, "mask_state": mask_state}
        if verdict is not None or not review.verdict:
            changes |= {"reviewer": _user(), "at": timestamp()}
        if note is not None:
            changes["note"] = storable(note.strip())
        review = review.model_copy(update=changes)
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            if isinstance(before, EvsegError):  # What is left of its note may still be wanted.
                path.replace(path.with_suffix(".damaged"))
            review.write(path)
        return review

    def _path(self, row: CohortRow) -> Path:
        return self._folder / f"{hashlib.sha256(ascii(row.key).encode()).hexdigest()[:16]}.json"


def with_review(row: CohortRow, review: Found) -> CohortRow:
    """A verdict on another mask than today's says so, and so never counts as a pass."""
    if review is None:
        return row
    if isinstance(review, EvsegError):
        return replace(row, review=DAMAGED, message=f"{review} {row.message}".strip())
    has_changed = bool(review.verdict) and review.mask_state != row.mask_state
    is_empty = not (review.verdict or review.note)
    return replace(
        row,
        review=review.verdict + CHANGED * has_changed,
        review_note=review.note,
        reviewer="" if is_empty else review.reviewer,
        reviewed_at="" if is_empty else review.at,
        stored_review=review,
    )


def _read(path: Path) -> Review | EvsegError:
    try:
        return Review.read(path, _REMEDY)
    except EvsegError as error:
        return error


def _blank(row: CohortRow) -> Review:
    fingerprint = row.summary.slide_fingerprint if row.summary else ""
    return Review(slide=row.slide_path, scene=row.scene, slide_fingerprint=fingerprint)


def _identity(review: Review) -> tuple[str, str]:
    return review.slide_fingerprint or PureWindowsPath(review.slide).name, review.scene


def _user() -> str:
    with suppress(OSError, KeyError):  # An account in a container may have no name.
        return storable(getpass.getuser())
    return ""
