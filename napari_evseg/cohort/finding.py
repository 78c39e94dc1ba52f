"""Finding tissue by words on each slide of a cohort."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_evseg.cohort.entries import SlideEntry, entries_in
from napari_evseg.cohort.records import Key, explain
from napari_evseg.evidence.finding import Found, find
from napari_evseg.evidence.matching import check_phrase
from napari_evseg.result.errors import NoEvidence
from napari_evseg.result.records.status import Status
from napari_evseg.result.result import open_result
from src_models.support.progress import Progress, Steps


def find_in_slides(entries: Sequence[SlideEntry], phrase: str) -> Steps[dict[Key, Found]]:
    """Answer a phrase for each slide. One with no sound result has no percent, and says why."""
    check_phrase(phrase)
    answers = {}
    for done, entry in enumerate(entries):
        yield Progress("Searching", done / len(entries))
        answers[entry.key] = _find_in(entry, phrase)
    return answers


def find_rows(folder: Path, phrase: str) -> Steps[list[dict[str, Any]]]:
    """Return the answers for a folder of results as plain data, in the order of the slides."""
    entries = entries_in(folder)
    answers = yield from find_in_slides(entries, phrase)
    return [{"slide": entry.name} | vars(answers[entry.key]) for entry in entries]


def _find_in(entry: SlideEntry, phrase: str) -> Found:
    if entry.failure:
        return Found(Status.FAILED, entry.failure.message)
    if not entry.results:
        return Found(Status.PENDING, "It has not been segmented.")
    try:
        result = open_result(entry.results[0])
        if result.damage:
            return Found(result.status, result.warnings[0])
        if entry.review and entry.review.verdict == "fail":
            return Found(result.status, "It is left out, since it failed review.")
        return find(result, phrase)
    except NoEvidence as error:
        return Found(result.status, str(error))
    except Exception as error:  # Whatever is wrong with one result, the others get their rows.
        return Found(Status.FAILED, explain(entry.results[0], error))
