"""Reading a cohort's cards, off the window's thread. What is at hand comes first."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_evseg.cohorts.entries import Key, SlideEntry, entries_in
from napari_evseg.cohorts.reviewing.comparison import compare
from napari_evseg.cohorts.reviewing.gallery import Card, unmeasured_row
from napari_evseg.cohorts.reviewing.verdicts import Found, Reviews
from napari_evseg.cohorts.rows import kept_row, read_row
from src_models.support.progress import Progress, Steps

_BATCH_SECONDS = 1


@dataclass(frozen=True)
class Batch:
    """Cards with no reviews, and when their reading began. What happens later outdates them."""

    cards: Sequence[Card]
    began: float


@dataclass(frozen=True)
class Listing(Batch):
    """All of the cohort's slides."""

    entries: dict[Key, SlideEntry]
    reviews: dict[Key, Found]


def read_cohort(folder: Path, deliver: Callable[[Batch], None]) -> Steps[None]:
    """Deliver a card for each slide, and then again those that had to be measured or compared."""
    began, entries, rows = time.monotonic(), entries_in(folder), []
    for done, entry in enumerate(entries):
        yield Progress("Reading the results", done / len(entries))
        rows.append(kept_row(entry) or unmeasured_row(entry))
    by_key, cards = {entry.key: entry for entry in entries}, list(map(Card, rows))
    reviews = dict(zip((row.key for row in rows), Reviews(folder).of(rows), strict=True))
    deliver(Listing(cards, began, by_key, reviews))
    left = [by_key[one.row.key] for one in cards if one.is_measuring or one.row.earlier_results]
    yield from read_slides(left, deliver)


def read_slides(entries: Sequence[SlideEntry], deliver: Callable[[Batch], None]) -> Steps[None]:
    """Measure and compare these slides, where they have changed."""
    ready, began = [], time.monotonic()
    for done, entry in enumerate(entries, 1):
        row, _ = yield from read_row(entry)
        ready.append(Card(row, (yield from compare(row))))
        if done == len(entries) or time.monotonic() - began > _BATCH_SECONDS:
            deliver(Batch(ready, began))
            ready, began = [], time.monotonic()
        yield Progress("Measuring", done / len(entries))
