"""The cards of the open cohort, kept true to their results, and the order that they show in.

They are read off the window's thread, and what is at hand comes before what must be measured.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from psygnal import Signal

from napari_evseg.app.workspace.on_screen import OnScreen
from napari_evseg.cohort import gallery
from napari_evseg.cohort.comparison import compare
from napari_evseg.cohort.entries import SlideEntry, entries_in
from napari_evseg.cohort.finding import find_in_slides
from napari_evseg.cohort.gallery import Card, Field
from napari_evseg.cohort.records import Key, Review
from napari_evseg.cohort.rows import bare_row, kept_row, read_row
from napari_evseg.cohort.suspects import with_suspicions
from napari_evseg.evidence.finding import Found
from napari_evseg.result.records.status import Status
from src_models.errors import EvsegError
from src_models.support.progress import Progress, Steps, outcome

TOPICS = _ALL, _SOME = "cohort", "cohort's slides"
_FIND = "cohort's tissue"
_BATCH_SECONDS = 1
_LEAST_PAUSE_SECONDS, _MOST_PAUSE_SECONDS, _PAUSE_IN_READINGS = 5, 120, 10


@dataclass(frozen=True)
class Batch:
    """Some cards, and when their reading began. What happens later outdates them."""

    cards: Sequence[Card]
    began: float


@dataclass(frozen=True)
class Listing(Batch):
    """All of the cohort's slides."""

    entries: dict[Key, SlideEntry]


def read_cohort(folder: Path, deliver: Callable[[Batch], None]) -> Steps[None]:
    """Deliver a card for each slide, and then again those that had to be measured or compared."""
    began, entries, rows = time.monotonic(), entries_in(folder), []
    for done, entry in enumerate(entries):
        yield Progress("Reading the results", done / len(entries))
        rows.append(kept_row(entry) or bare_row(entry, Status.MEASURING))
    by_key, cards = {entry.key: entry for entry in entries}, list(map(Card, rows))
    deliver(Listing(cards, began, by_key))
    left = [
        by_key[row.key] for row in rows if row.status is Status.MEASURING or row.earlier_results
    ]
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


@dataclass(frozen=True)
class View:
    """Which slides show, and in which order."""

    filter: str = next(iter(gallery.FILTERS))
    search: str = ""
    by: Field = gallery.SUSPECT
    descending: bool = False


class Cards:
    """A card for each slide in `by_key`, and the keys of those that `view` lets show."""

    changed = Signal()
    """Some cards say something else."""
    arranged = Signal()
    """Other slides show, or in another order. `changed` follows."""
    loaded = Signal()
    """The cohort has its first cards."""

    def __init__(self, screen: OnScreen) -> None:
        self._screen, self._tasks = screen, screen.tasks
        self.view, self.folder = View(), Path()
        self.is_open = False
        self.shown: list[Key] = []
        self.fields: list[Field] = []
        self.found: Field | None = None
        """The share of each slide's tissue that the search has found, while its words stand."""
        self._clear()

    def open(self, folder: Path | None) -> None:
        self._tasks.drop(*TOPICS, _FIND)
        self._clear()
        self.is_open, self.folder, self.view = folder is not None, folder or Path(), View()
        self.reload(rearrange=True)
        self.arrange()

    def reload(self, *, rearrange: bool = False) -> None:
        """Read the folder again. Unless asked, the order stays, so that a walk keeps its place."""
        self._is_order_stale |= rearrange
        if self.is_open:
            self._tasks.after((_ALL,), self._read_all)

    def reload_soon(self) -> None:
        """Reload with a new order, after the pause that a large cohort gets between readings."""
        self._is_order_stale = True
        self.poll(unasked=False)

    def poll(self, *, unasked: bool) -> None:
        """Reload if that is due. `unasked` also looks for what others have done to the folder."""
        waited = time.monotonic() - self._next_reading
        is_due = waited > 0 if self._is_order_stale else unasked and waited > _LEAST_PAUSE_SECONDS
        if is_due and not self._tasks.is_running(*TOPICS):
            self.reload()

    def outdate(self, keys: Iterable[Key]) -> None:
        """Take the numbers off slides that may have changed, until `measure` is called."""
        now, stale = time.monotonic(), [key for key in keys if self.by_key[key].row.numbers]
        for key in stale:
            self._read[key] = Card(bare_row(self.entries[key], Status.MEASURING))
            self._true_since[key] = now
            self._outdated.add(key)
            self.by_key[key] = self._reviewed(self._read[key])
        if stale:
            self.changed.emit()

    def measure(self) -> None:
        """Measure the outdated slides again, once no edit is under way."""
        if self._outdated:
            self._tasks.after((_SOME, "edit"), self._read_outdated)

    def note_review(self, key: Key, review: Review | None) -> None:
        """Show a review that has just been saved."""
        self.entries[key].review, self._reviewed_at[key] = review, time.monotonic()
        self.by_key[key] = self._reviewed(self.by_key[key])
        self.changed.emit()

    def find_tissue(self) -> None:
        """Look for the words of the search in each slide's tissue, and sort by its share."""
        opening, phrase, told = self._opening, self.view.search, [time.monotonic()]

        def tell(event: Progress) -> None:
            if opening is not self._opening or phrase != self.view.search:
                raise EvsegError("The search has been given up.")
            if time.monotonic() - told[0] > _BATCH_SECONDS:
                told[0] = time.monotonic()
                self._tasks.post(partial(self._screen.say, event.text))

        work = partial(outcome, find_in_slides(list(self.entries.values()), phrase), tell)
        self._tasks.run(_FIND, work, partial(self._show_found, phrase))

    def _show_found(self, phrase: str, answers: dict[Key, Found]) -> None:
        shares = {key: one.percent for key, one in answers.items() if one.percent is not None}
        if not shares:
            best = max(answers.values(), key=lambda one: len(one.nearest), default=None)
            nearest = f" The nearest: {' '.join(best.nearest)}" if best and best.nearest else ""
            # Enter after a slide's name is no question about tissue.
            self._screen.alert(best.message + nearest if best and not self.shown else "")
            return
        sought = dict.fromkeys(answers[key].statement or phrase for key in shares)
        self._screen.say(f"Judged {len(shares):,} of {len(answers):,} by: {' '.join(sought)}")
        self.found = Field(f"% {phrase.strip()}", lambda card: shares.get(card.row.key), ".1f")
        self._list_fields()
        self.arrange(by=self.found, descending=True)

    def _list_fields(self) -> None:
        first, *others = gallery.fields_of(list(self.by_key.values()))
        self.fields = [first, *([self.found] if self.found else ()), *others]

    def arrange(self, **changes: object) -> None:
        """Sort and filter again, perhaps with some of `view` changed."""
        if changes.get("search", self.view.search) != self.view.search:
            self._tasks.drop(_FIND)
            if self.view.by == self.found:
                changes |= {"by": gallery.SUSPECT, "descending": False}
            self.fields, self.found = [one for one in self.fields if one != self.found], None
        view = self.view = replace(self.view, **changes)  # type: ignore[arg-type]
        keeps = gallery.FILTERS[view.filter]
        words = [] if self.found else view.search.casefold().split()
        filtered = filter(keeps, self.by_key.values())
        kept = [card for card in filtered if all(word in card.words for word in words)]
        self.shown = [card.row.key for card in gallery.ordered(kept, view.by, view.descending)]
        self.arranged.emit()
        self.changed.emit()

    def _clear(self) -> None:
        self.by_key: dict[Key, Card] = {}
        self.entries: dict[Key, SlideEntry] = {}
        self.shown = []
        self.fields, self.found = [], None
        self._read: dict[Key, Card] = {}
        """The cards as they were read, with no reviews and no suspicions."""
        self._true_since: dict[Key, float] = {}
        self._reviewed_at: dict[Key, float] = {}
        self._outdated: set[Key] = set()
        self._opening, self._is_order_stale, self._next_reading = object(), False, 0.0

    def _read_all(self) -> None:
        began, rearranges, self._is_order_stale = time.monotonic(), self._is_order_stale, False

        def finish(error: str | None = None) -> None:
            now = time.monotonic()
            self._next_reading = now + min(_MOST_PAUSE_SECONDS, _PAUSE_IN_READINGS * (now - began))
            self._tell_error(error)
            if rearranges:
                self.arrange()

        if self.is_open:
            self._start(_ALL, partial(read_cohort, self.folder), finish)

    def _read_outdated(self) -> None:
        entries = [self.entries[key] for key in self._outdated if key in self.entries]
        self._outdated = set()
        self._start(_SOME, partial(read_slides, entries), self._tell_error)

    def _tell_error(self, error: str | None) -> None:
        if error:
            self._screen.alert(error)

    def _start(
        self,
        topic: str,
        read: Callable[[Callable[[Batch], None]], Steps[None]],
        finish: Callable[[str | None], object],
    ) -> None:
        opening = self._opening

        def stop_if_closed(_: object) -> None:
            if opening is not self._opening:
                raise EvsegError("Another cohort has been opened.")

        work = read(lambda batch: self._tasks.post(partial(self._take, opening, batch)))
        self._tasks.run(topic, partial(outcome, work, stop_if_closed), finish, finish)

    def _take(self, opening: object, batch: Batch) -> None:
        if opening is not self._opening:
            return
        before, is_first = dict(self._read), not self.by_key
        if isinstance(batch, Listing):
            for key in self._reviewed_at.keys() & self.entries.keys() & batch.entries.keys():
                if self._reviewed_at[key] > batch.began:
                    batch.entries[key].review = self.entries[key].review
            self.entries = batch.entries
            self._read = {key: card for key, card in self._read.items() if key in batch.entries}
        for card in batch.cards:
            row, key = replace(card.row, stored_review=None), card.row.key
            is_newer = key not in self._read or batch.began > self._true_since[key]
            if key in self.entries and is_newer:
                # A listing compares nothing, and its slides should not flicker until that is done.
                is_same = isinstance(batch, Listing) and key in before and before[key].row == row
                self._read[key] = before[key] if is_same else Card(row, card.comparison)
                self._true_since[key] = batch.began
        cards = [self._reviewed(card) for card in self._read.values()]
        rows = with_suspicions([card.row for card in cards])
        self.by_key = {
            row.key: Card(row, card.comparison) for row, card in zip(rows, cards, strict=True)
        }
        fields = self.fields
        self._list_fields()
        if fields != self.fields or before.keys() != self._read.keys():
            self.arrange(by=self.view.by if self.view.by in self.fields else gallery.SUSPECT)
        else:
            self.changed.emit()
        if is_first:
            self.loaded.emit()

    def _reviewed(self, card: Card) -> Card:
        review = self.entries[card.row.key].review
        return Card(replace(card.row, stored_review=review), card.comparison)
