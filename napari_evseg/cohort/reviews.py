"""Saving a person's verdict on a slide, and finding the slides that have passed."""

import getpass
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_evseg.cohort.entries import entries_in
from napari_evseg.cohort.folder import CohortFolder
from napari_evseg.cohort.records import FOLDER, Review, SlideRecord, Verdict, storable
from napari_evseg.cohort.rows import CohortRow, read_row
from napari_evseg.result.records.provenance import timestamp
from src_models.errors import EvsegError
from src_models.support.progress import outcome

MAX_NOTE_LENGTH = 10_000


def save_review(
    folder: Path, row: CohortRow, verdict: Verdict | None, note: str | None, mask_state: str
) -> Review | None:
    """Store a verdict on the mask that was seen, a note, or both. What is None stays as it is."""
    if not row.slide_path:
        raise EvsegError(f"{row.slide}: names no slide, so it cannot be reviewed.")
    if verdict not in ("pass", "fail", "", None):
        raise EvsegError(f'{verdict!r}: is no verdict. Give "pass", "fail", or "" for none.')
    if verdict == "pass" and (row.has_failed or not mask_state):
        raise EvsegError(f"{row.slide}: has no mask to pass. Segment it first, or fail it.")
    if note and len(note) > MAX_NOTE_LENGTH:
        raise EvsegError(f"{row.slide}: a note may have {MAX_NOTE_LENGTH:,} characters.")

    def change(record: SlideRecord) -> dict[str, Any]:
        # The record's own review comes first, since someone else may have written it meanwhile.
        review, changes = record.review or row.stored_review or Review(), {"damage": ""}
        if row.provenance:
            changes["slide_fingerprint"] = row.provenance.slide.best_fingerprint
        if verdict is not None:
            changes |= {"verdict": verdict, "mask_state": mask_state}
        if verdict is not None or not review.verdict:
            changes |= {"reviewer": _user(), "at": timestamp()}
        if note is not None:
            changes["note"] = storable(note.strip())
        return {"review": review.model_copy(update=changes)}

    return CohortFolder(folder).update(row.key, change).review


def passed_in(folder: Path) -> list[Path]:
    """Return the resolved paths of a folder's results that have passed with their present mask."""
    entries = entries_in(folder) if (folder / FOLDER).is_dir() else []
    candidates = [entry for entry in entries if entry.review and entry.review.verdict == "pass"]
    rows = [outcome(read_row(entry))[0] for entry in candidates]
    return [row.result.resolve() for row in rows if row.result and row.verdict == "pass"]


def passed_among(results: Sequence[Path]) -> list[Path]:
    """Return the results that work on many slides spares, since they have passed review.

    A result that is given alone is meant, and is never spared.
    """
    folders = {path.parent for path in results} if len(results) > 1 else set()
    passed = {path for folder in folders for path in passed_in(folder)}
    return [path for path in results if path.resolve() in passed]


def _user() -> str:
    with suppress(OSError, KeyError):  # An account in a container may have no name.
        return storable(getpass.getuser())
    return ""
