"""What the gallery says of each slide, and its orders."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

from napari_evseg.annotations.contents import counted
from napari_evseg.cohort.comparison import Comparison
from napari_evseg.cohort.entries import SlideEntry, entries_in
from napari_evseg.cohort.roster import FOLDER
from napari_evseg.cohort.rows import CohortRow, bare_row, read_row
from napari_evseg.cohort.suspects import urgency
from napari_evseg.cohort.verdicts import Review, Reviews
from src_models.support.progress import outcome

# What the gallery says of each slide, and its orders. The panel and the report share them.

_MEASURING = "measuring"
_NO_NUMBERS = {"pending": "Not segmented yet", "failed": "Could not be segmented"}
Value = str | float | None
_NUMBER = re.compile(r"[-+]?\d{1,15}([.,]\d+)?")
_CLASS_AREA = re.compile(r"class_(.+)_area_mm2")


@dataclass(frozen=True)
class Card:
    """A slide in the gallery."""

    row: CohortRow
    comparison: Comparison | None = None

    @property
    def is_measuring(self) -> bool:
        return self.row.status == _MEASURING

    @property
    def numbers(self) -> str:
        row = self.row
        if self.is_measuring:
            return "Measuring…"
        if row.tumor_percent is None:
            if row.has_failed_review and row.summary and row.summary.tissue_area_mm2:
                return "Left out, since it failed review"
            return _NO_NUMBERS.get(row.status, row.status.capitalize())
        so_far = " so far" * ("unfinished" in row.status)
        return f"{row.tumor_percent:.1f}% tumor in {row.tissue_area_mm2:.3g} mm²{so_far}"

    @property
    def change(self) -> str:
        if not (one := self.comparison) or one.change_points is None:
            return ""
        return f"{one.change_points:+.1f} points"

    @property
    def remarks(self) -> str:
        """Why it is suspect, and then whatever else its result warns of."""
        row = self.row
        notes = row.summary.notes if row.summary else ()
        return " ".join((*row.suspect.values(), *notes))

    @property
    def own_cells(self) -> str:
        return " · ".join(f"{name}: {cell}" for name, cell in self.row.columns.items() if cell)

    @property
    def needs_review(self) -> bool:
        return self.row.status != "pending" and self.row.review not in ("pass", "fail")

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
    value: Callable[[Card], Value] = field(compare=False)
    pattern: str = ""
    """How a number is written. Text has none."""
    is_own: bool = False

    def text(self, card: Card) -> str:
        value = self.value(card)
        return "" if value is None else format(value, self.pattern)


def _of_row(title: str, name: str, pattern: str = "") -> Field:
    return Field(title, lambda card: getattr(card.row, name), pattern)


def _measured(title: str, column: str, pattern: str) -> Field:
    return Field(title, lambda card: card.row.measurements.get(column), pattern)


def _compared(title: str, value: Callable[[Comparison], Value], pattern: str) -> Field:
    return Field(title, lambda card: value(card.comparison) if card.comparison else None, pattern)


def _own(name: str) -> Field:
    return Field(name, lambda card: card.row.columns.get(name), is_own=True)


SLIDE = _of_row("Slide", "slide")
SUSPECT = Field("Suspect", lambda card: ", ".join(card.row.suspect))
_FIRST = (
    *(SLIDE, SUSPECT, _of_row("Review", "review"), _of_row("Status", "status")),
    _of_row("Tumor %", "tumor_percent", ".1f"),
)
_CHANGES = (
    _compared("Old tumor %", lambda one: one.old.tumor_percent, ".1f"),
    _compared("Change, points", lambda one: one.change_points, "+.1f"),
    _compared("Overlap with old %", lambda one: one.dice_percent, ".0f"),
)
_NUMBERS = (
    _of_row("Tumor mm²", "tumor_area_mm2", ".3f"),
    _of_row("Tissue mm²", "tissue_area_mm2", ".2f"),
    _measured("Bed mm²", "bed_area_mm2", ".2f"),
    _measured("Bed diameter mm", "bed_diameter_mm", ".1f"),
    _measured("Tumor in bed %", "tumor_in_bed_percent", ".1f"),
    _measured("Tumor-stroma ratio", "tumor_stroma_ratio", ".2f"),
)
_LAST = (
    _of_row("Unfamiliar %", "unfamiliar_percent", ".0f"),
    _of_row("Doubtful %", "doubtful_percent", ".0f"),
    *(_of_row("µm per pixel", "mpp", ".3g"), _of_row("Edits", "edits", "d")),
    *(_of_row("Model", "model"), _of_row("Lesson", "lesson"), _of_row("Note", "review_note")),
)
FILTERS: dict[str, Callable[[Card], bool]] = {
    "All slides": lambda _: True,
    "To review": lambda card: card.needs_review,
    "Suspect": lambda card: bool(card.row.suspect),
    "Passed": lambda card: card.row.review == "pass",
    "Failed review": lambda card: card.row.review == "fail",
    "With a note": lambda card: bool(card.row.review_note),
}


def unmeasured_row(entry: SlideEntry) -> CohortRow:
    """The row of a slide whose numbers are not known yet, or no longer."""
    return replace(bare_row(entry), status=_MEASURING, message="")


def fields_of(cards: Sequence[Card]) -> list[Field]:
    own = dict.fromkeys(name for card in cards for name in card.row.columns)
    measured = dict.fromkeys(name for card in cards for name in card.row.measurements)
    classes = filter(None, map(_CLASS_AREA.fullmatch, measured))
    return [
        *_FIRST,
        *(_CHANGES if any(card.comparison for card in cards) else ()),
        *map(_own, own),
        *_NUMBERS,
        *(
            _measured(f"{match[1].replace('_', ' ').capitalize()} mm²", match[0], ".3f")
            for match in classes
        ),
        *_LAST,
    ]


def ordered(cards: Sequence[Card], by: Field = SUSPECT, descending: bool = False) -> list[Card]:
    """Slides with no value come last either way, and ties go by name."""
    by_name = sorted(cards, key=lambda card: _natural(card.row.slide))
    if by is SUSPECT:
        return sorted(by_name, key=lambda card: urgency(card.row), reverse=descending)
    known = [card for card in by_name if by.value(card) not in (None, "")]
    known.sort(key=lambda card: _natural(by.value(card)), reverse=descending)
    return known + [card for card in by_name if by.value(card) in (None, "")]


def tally(cards: Sequence[Card]) -> str:
    """How far the cohort has come, in a line."""
    rows = [card.row for card in cards]
    verdicts = Counter(card.row.review for card in cards)
    counts = {
        "not segmented": sum(row.status == "pending" for row in rows),
        "being measured": sum(card.is_measuring for card in cards),
        "suspect": sum(bool(row.suspect) for row in rows),
        "passed": verdicts["pass"],
        "failed review": verdicts["fail"],
    }
    parts = (f"{count:,} {state}" for state, count in counts.items() if count)
    return " · ".join((counted(len(cards), "slide{s}"), *parts))


@lru_cache(2**16)
def _natural(value: Value) -> tuple[float, list[str]]:
    """Numbers by their size, also in the user's text, so that P2 comes before P10."""
    if not isinstance(value, str):
        return value or 0, []
    if _NUMBER.fullmatch(value):
        return float(value.replace(",", ".")), []
    parts = re.split(r"(\d+)", value.casefold())
    return float("inf"), [part.zfill(20) if part.isdigit() else part for part in parts]


# The slides whose masks a person has passed, which work on many slides leaves alone.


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
