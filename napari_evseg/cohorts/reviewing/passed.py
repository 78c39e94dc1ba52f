"""The slides whose masks a person has passed, which work on many slides leaves alone."""

from collections.abc import Sequence
from pathlib import Path

from napari_evseg.cohorts.entries import entries_in
from napari_evseg.cohorts.reviewing.gallery import Card
from napari_evseg.cohorts.reviewing.verdicts import Review, Reviews
from napari_evseg.cohorts.roster import FOLDER
from napari_evseg.cohorts.rows import read_row
from src_models.support.progress import outcome


def has_passed(card: Card) -> bool:
    """While a slide is measured, it is not known whether its verdict holds, so that counts."""
    review = card.row.stored_review
    return card.row.review == "pass" or (
        card.is_measuring and isinstance(review, Review) and review.verdict == "pass"
    )


def passed_among(results: Sequence[Path]) -> list[Path]:
    """Those of several results that have passed review. One that is given alone is meant."""
    passed: set[Path] = set()
    for folder in {path.parent for path in results} if len(results) > 1 else ():
        entries = entries_in(folder) if (folder / FOLDER / "reviews").is_dir() else []
        rows = [outcome(read_row(entry))[0] for entry in entries]
        reviewed = Reviews(folder).added_to(rows)
        passed |= {row.result.resolve() for row in reviewed if row.result and row.review == "pass"}
    return [path for path in results if path.resolve() in passed]
