"""What a row gains from its cohort: a verdict, and the reasons to look at it first."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from napari_evseg.cohorts.reviewing.suspects import with_suspicions
from napari_evseg.cohorts.reviewing.verdicts import CHANGED, Reviews
from napari_evseg.cohorts.rows import CohortRow
from napari_evseg.exports.page_methods import methods_of
from napari_evseg.shapes.account import counted


def assessed(rows: Sequence[CohortRow], folder: Path) -> list[CohortRow]:
    return with_suspicions(Reviews(folder).added_to(rows))


def cohort_methods(rows: Sequence[CohortRow]) -> str:
    """The methods paragraph, which also accounts for each slide that gave no number."""
    measured = [row for row in rows if row.summary and row.summary.tissue_area_mm2]
    missing = {
        "could not be segmented": sum(row.has_failed for row in rows),
        "showed no tissue": sum(row.status == "no tissue" for row in rows),
    }
    missing["had not been segmented"] = len(rows) - len(measured) - sum(missing.values())
    sentences = []
    if len(measured) < len(rows):
        causes = ", ".join(f"{count:,} {cause}" for cause, count in missing.items() if count)
        sentences.append(f"Of {counted(len(rows), 'slide{s}')}, {causes}.")
    if measured:
        sentences.append(_review_sentence(measured))
    if left_out := sum(row.tissue_area_mm2 is None for row in measured):
        sentences.append(
            f"The numbers leave out the {counted(left_out, 'slide{s}')} that failed review."
        )
    facts = [row.summary.methods for row in measured if row.summary]
    return methods_of(facts, sentences)


def _review_sentence(rows: Sequence[CohortRow]) -> str:
    verdicts = Counter(row.review for row in rows)
    passed, failed = verdicts["pass"], verdicts["fail"]
    changed = sum(count for verdict, count in verdicts.items() if verdict.endswith(CHANGED))
    later = f" {counted(changed, 'mask{s}')} changed after review." * bool(changed)
    if not passed + failed:
        return later.strip() or "No visual review of the masks was recorded."
    return (
        f"The masks of {passed + failed:,} of the {counted(len(rows), 'segmented slide{s}')} were "
        f"reviewed visually: {passed:,} passed and {failed:,} failed.{later}"
    )
