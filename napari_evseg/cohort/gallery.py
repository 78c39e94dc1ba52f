"""What the gallery says of each slide, and its orders. The panel and the report share them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from napari_evseg.annotations.contents import counted
from napari_evseg.cohort.comparison import Comparison
from napari_evseg.cohort.rows import CohortRow
from napari_evseg.cohort.suspects import urgency
from napari_evseg.measurements.areas import Cell, class_column
from napari_evseg.measurements.record import COLUMNS
from napari_evseg.result.records.status import Status

_NO_NUMBERS = {
    Status.PENDING: "Not segmented yet",
    Status.FAILED: "Could not be segmented",
    Status.MEASURING: "Measuring…",
}
_NUMBER = re.compile(r"[-+]?\d{1,15}([.,]\d+)?")


@dataclass(frozen=True)
class Card:
    """A slide in the gallery."""

    row: CohortRow
    comparison: Comparison | None = None

    @property
    def is_measuring(self) -> bool:
        return self.row.status is Status.MEASURING

    @property
    def headline(self) -> str:
        """Its tumor percent and its tissue area, or why it has none."""
        row = self.row
        if row.tumor_percent is None:
            if row.has_failed_review and row.numbers and row.numbers.cells["tissue_area_mm2"]:
                return "Left out, since it failed review"
            return _NO_NUMBERS.get(row.status, row.status.capitalize())
        so_far = " so far" if row.status.is_unfinished else ""
        return f"{row.tumor_percent:.1f}% tumor in {row.tissue_area_mm2:.3g} mm²{so_far}"

    @property
    def change(self) -> str:
        """How its tumor percent differs from that by the model before."""
        points = self.comparison.change_points if self.comparison else None
        return "" if points is None else f"{points:+.1f} points"

    @property
    def remarks(self) -> str:
        """Why it is suspect, and then what the slide's reader assumed or left out."""
        row = self.row
        notes = row.provenance.slide.notes if row.provenance and row.numbers else ()
        return " ".join((*row.suspect.values(), *notes))

    @property
    def own_cells(self) -> str:
        return " · ".join(f"{name}: {cell}" for name, cell in self.row.columns.items() if cell)

    @property
    def needs_review(self) -> bool:
        return self.row.status is not Status.PENDING and not self.row.verdict

    @property
    def can_be_taught(self) -> bool:
        """Whether it has segmented tissue, and the features that a lesson needs."""
        row = self.row
        has_features = row.provenance and row.provenance.model.feature_side
        return bool(has_features and (row.tissue_area_mm2 or self.is_measuring))

    @property
    def may_have_passed(self) -> bool:
        """Whether it has passed review, or had done so before it began to be measured again."""
        review = self.row.stored_review
        return (review.verdict if review and self.is_measuring else self.row.verdict) == "pass"

    @cached_property
    def words(self) -> str:
        """What a search looks through."""
        row = self.row
        parts = row.slide, row.status, row.review_note, *row.suspect, *row.columns.values()
        return " ".join(parts).casefold()


@dataclass(frozen=True)
class Field:
    """A column of the gallery."""

    title: str
    value: Callable[[Card], Cell] = field(compare=False)
    pattern: str = ""
    """How a number is written. Text has none."""
    is_own: bool = False

    def text(self, card: Card) -> str:
        value = self.value(card)
        return "" if value is None else format(value, self.pattern)


def _of_column(title: str, key: str, pattern: str) -> Field:
    return Field(title, lambda card: card.row.cell(key), pattern)


def _compared(title: str, value: Callable[[Comparison], Cell], pattern: str) -> Field:
    return Field(title, lambda card: value(card.comparison) if card.comparison else None, pattern)


def _own(name: str) -> Field:
    return Field(name, lambda card: card.row.columns.get(name), is_own=True)


SUSPECT = Field("Suspect", lambda card: ", ".join(card.row.suspect))
_FIRST = (
    Field("Slide", lambda card: card.row.slide),
    SUSPECT,
    Field("Review", lambda card: card.row.review),
    Field("Status", lambda card: str(card.row.status)),
)
_CHANGES = (
    _compared("Old tumor %", lambda pair: pair.old.tumor_percent, ".1f"),
    _compared("Change, points", lambda pair: pair.change_points, "+.1f"),
    _compared("Overlap with old %", lambda pair: pair.dice_percent, ".0f"),
)
_NOTE = Field("Note", lambda card: card.row.review_note)
FILTERS: dict[str, Callable[[Card], bool]] = {
    "All slides": lambda _: True,
    "To review": lambda card: card.needs_review,
    "Suspect": lambda card: bool(card.row.suspect),
    "Passed": lambda card: card.row.verdict == "pass",
    "Failed review": lambda card: card.row.verdict == "fail",
    "With a note": lambda card: bool(card.row.review_note),
}


def fields_of(cards: Sequence[Card]) -> list[Field]:
    """Return the gallery's columns. Those of `COLUMNS` that have a title are among them."""
    rows = [card.row for card in cards]
    titled = {
        column.key: _of_column(column.title, column.key, column.pattern)
        for column in COLUMNS
        if column.title
    }
    classes = {
        class_column(name, "area_mm2"): name
        for row in rows
        if row.numbers
        for name in row.numbers.classes
    }
    return [
        *_FIRST,
        titled.pop("tumor_percent"),
        *(_CHANGES if any(card.comparison for card in cards) else ()),
        *map(_own, dict.fromkeys(name for row in rows for name in row.columns)),
        *titled.values(),
        *(_of_column(f"{name} mm²", key, ".3f") for key, name in classes.items()),
        _NOTE,
    ]


def ordered(cards: Sequence[Card], by: Field = SUSPECT, descending: bool = False) -> list[Card]:
    """Sort the cards. Slides with no value come last either way, and ties go by name."""
    by_name = sorted(cards, key=lambda card: _natural(card.row.slide))
    if by is SUSPECT:
        return sorted(by_name, key=lambda card: urgency(card.row), reverse=descending)
    known = [card for card in by_name if by.value(card) not in (None, "")]
    known.sort(key=lambda card: _natural(by.value(card)), reverse=descending)
    return known + [card for card in by_name if by.value(card) in (None, "")]


def tally(cards: Sequence[Card]) -> str:
    """Say in a line how far the cohort has come."""
    rows = [card.row for card in cards]
    verdicts = Counter(row.verdict for row in rows)
    counts = {
        "not segmented": sum(row.status is Status.PENDING for row in rows),
        "being measured": sum(card.is_measuring for card in cards),
        "suspect": sum(bool(row.suspect) for row in rows),
        "passed": verdicts["pass"],
        "failed review": verdicts["fail"],
    }
    parts = (f"{count:,} {state}" for state, count in counts.items() if count)
    return " · ".join((counted(len(cards), "slide{s}"), *parts))


@lru_cache(2**16)
def _natural(value: Cell) -> tuple[float, list[str]]:
    """Return a key that sorts numbers by size, also within text, so P2 comes before P10."""
    if not isinstance(value, str):
        return value or 0, []
    if _NUMBER.fullmatch(value):
        return float(value.replace(",", ".")), []
    parts = re.split(r"(\d+)", value.casefold())
    return float("inf"), [part.zfill(20) if part.isdigit() else part for part in parts]
