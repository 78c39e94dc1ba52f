"""Going through a cohort's slides, with the next one opened ahead."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path

from psygnal import Signal

from napari_evseg.annotations.contents import counted
from napari_evseg.app.workspace import opening
from napari_evseg.app.workspace.cohort_cards import Cards
from napari_evseg.app.workspace.on_screen import LOADING, OnScreen
from napari_evseg.app.workspace.opening import Opened
from napari_evseg.cohort.entries import SlideEntry
from napari_evseg.cohort.gallery import Card
from napari_evseg.cohort.numbers import mask_state
from napari_evseg.cohort.records import Key, Verdict, address_of
from napari_evseg.cohort.reviews import save_review
from napari_evseg.result.records.status import Status
from napari_evseg.slides.location import locate
from src_models.errors import EvsegError
from src_models.support.progress import Progress, Steps, outcome

Opener = Callable[[], Steps[Opened]]
WAIT = "Nothing was saved, since the slide was not on screen yet."
ELSEWHERE = "No slide of this cohort is on screen. Click one in the list."
OTHER_RESULT = (
    "The table holds another result of this slide. Click the slide in the list to see it."
)
_IN_THE_HEADER = "unreadable", "no tissue", "unfinished", "resolution", "unfamiliar"
_SAVED = {"pass": "passed review", "fail": "failed review", "": "its verdict is taken back"}
_NO_RESOLUTION = "Its resolution is unknown. Type its microns per pixel, and click Segment all."
_HEARTBEAT_SECONDS = 0.2


class _Opening:
    """A slide that is being opened on a thread of its own."""

    def __init__(self, name: object, opener: Opener) -> None:
        self.name, self._opened = name, Future[Opened]()
        self._progress, self._is_dropped = Progress("Opening"), False
        threading.Thread(target=self._open, args=(opener,), daemon=True).start()

    def follow(self) -> Steps[Opened]:
        try:
            while wait([self._opened], _HEARTBEAT_SECONDS).not_done:
                yield self._progress
        except GeneratorExit:
            self.drop()
            raise
        return self._opened.result()

    def drop(self) -> None:
        self._is_dropped = True
        self._opened.add_done_callback(_close)

    def _open(self, opener: Opener) -> None:
        try:
            self._opened.set_result(outcome(opener(), self._report))
        except Exception as error:  # It is raised again for whoever takes the slide.
            self._opened.set_exception(error)

    def _report(self, progress: Progress) -> None:
        self._progress = progress
        if self._is_dropped:
            raise EvsegError("The slide is no longer wanted.")


class ReadAhead:
    """Opens the next slide while the user looks at this one. It holds at most one."""

    def __init__(self) -> None:
        self._opening: _Opening | None = None

    def start(self, name: object, opener: Opener) -> None:
        if not self._opening or self._opening.name != name:
            self.drop()
            self._opening = _Opening(name, opener)

    def take(self, name: object, opener: Opener) -> Steps[Opened]:
        """Open a slide, or go on with it if it is the one that was read ahead."""
        self.start(name, opener)
        assert self._opening
        taken, self._opening = self._opening, None
        return taken.follow()

    def drop(self) -> None:
        if self._opening:
            self._opening.drop()
        self._opening = None


def _close(opened: Future[Opened]) -> None:
    with suppress(Exception):
        opened.result().close()


class Walk:
    """Goes from slide to slide. A verdict names no slide, so it reaches the one on screen."""

    moved = Signal()
    """Another slide is on screen or is being opened, or none."""

    def __init__(self, screen: OnScreen, cards: Cards, is_drawn: Callable[[], bool]) -> None:
        """`is_drawn` says whether the canvas has caught up with the result on screen."""
        self._screen, self._cards, self._is_drawn = screen, cards, is_drawn
        self._ahead = ReadAhead()
        self._wanted: Key | None = None
        self._on_screen: Key | None = None
        self._table_result: Path | None = None
        screen.switched.connect(self._follow_screen)
        cards.changed.connect(self._follow_cards)

    @property
    def place(self) -> Key | None:
        """The slide that is being opened, or else the one on screen."""
        return self._wanted if self._screen.tasks.is_running("open") else self._on_screen

    @property
    def current(self) -> Card | None:
        """The slide on screen. One that could not be opened counts while the canvas is empty."""
        is_leaving = self._screen.tasks.is_running("open")
        return (
            None if is_leaving or not self._on_screen else self._cards.by_key.get(self._on_screen)
        )

    @property
    def remarks(self) -> str:
        """Why the slide on screen is suspect, where the header does not say so."""
        reasons = self.current.row.suspect if self.current else {}
        if self.current and self.current.row.needs_resolution:
            return _NO_RESOLUTION
        said = (text for kind, text in reasons.items() if kind not in _IN_THE_HEADER)
        return " ".join(text for text in said if text != self._screen.message.text)

    def reset(self) -> None:
        self._ahead.drop()
        self._wanted = self._on_screen = self._table_result = None
        for listed in self._screen.slides:
            listed.cohort_folder, listed.cohort_results = None, ()

    def visit(self, key: Key, said: str = "") -> None:
        """Put a slide on screen with the table's result. `said` is what to tell once it is."""
        screen, card = self._screen, self._cards.by_key[key]
        if self.current is card and screen.listed and not self._shows_other_result(card):
            return

        def show(opened: Opened) -> None:
            screen.adopt(opened)
            if said and not screen.message.text:
                screen.say(said)
            screen.tasks.after((*LOADING, "summary"), self._read_ahead)

        def fail(error: str) -> None:
            screen.close_slide()  # Or the last slide would pass for this one.
            self._on_screen, self._table_result = key, card.row.result
            screen.alert(error)
            self.moved.emit()
            self._read_ahead()

        self._wanted = key
        screen.open_with(card.row.slide, self._ahead.take(*self._opener(key)), show, fail)
        self.moved.emit()

    def step(self, by: int) -> None:
        if key := self._neighbour(by):
            self.visit(key)
        elif self._cards.shown:
            self._screen.say(self._ending() if by > 0 else "This is the first slide of the list.")

    def judge(self, verdict: Verdict) -> None:
        """Save a verdict on the slide on screen. After a pass or a fail, go on to the next."""
        screen, card = self._screen, self.current
        if not card and not screen.tasks.is_running("open"):
            raise EvsegError(ELSEWHERE)
        if not card or screen.tasks.is_running("edit") or (screen.result and not self._is_drawn()):
            raise EvsegError(WAIT)
        if self._shows_other_result(card):
            raise EvsegError(OTHER_RESULT)
        if verdict == "pass" and screen.result and not screen.slide:
            raise EvsegError(f"{card.row.slide}: its slide is not under the mask. Open it first.")
        seen = mask_state(screen.result) if screen.result and not card.row.has_failed else ""
        key, folder = card.row.key, self._cards.folder
        self._cards.note_review(key, save_review(folder, card.row, verdict, None, seen))
        said, following = f"{card.row.slide}: {_SAVED[verdict]}.", self._neighbour(1)
        if verdict and following and self._cards.by_key[following].row.status is not Status.PENDING:
            self.visit(following, said)
        else:
            screen.say(f"{said} {self._ending()}" if verdict else said)

    def note_taker(self) -> Callable[[str], None] | None:
        """Return a function that saves a note on the present slide, also once that has gone."""
        return (
            partial(self._save_note, self._cards.folder, card) if (card := self.current) else None
        )

    def _save_note(self, folder: Path, card: Card, note: str) -> None:
        review = save_review(folder, card.row, None, note, "")
        if folder == self._cards.folder and card.row.key in self._cards.by_key:
            self._cards.note_review(card.row.key, review)

    def _ending(self) -> str:
        left = sum(card.needs_review for card in self._cards.by_key.values())
        if not left:
            return "Every slide that has been begun is reviewed. Next, export the table."
        return (
            f"That is the end of the list. Show To review for the {counted(left, 'slide{s}')} left."
        )

    def _neighbour(self, by: int) -> Key | None:
        shown = self._cards.shown
        at = shown.index(self.place) + by if self.place in shown else 0
        return shown[at] if 0 <= at < len(shown) else None

    def _shows_other_result(self, card: Card) -> bool:
        shown = self._screen.result and self._screen.result.path
        return bool(self._screen.listed and shown != card.row.result and not card.row.has_failed)

    def _opener(self, key: Key) -> tuple[object, Callable[[], Steps[Opened]]]:
        """Return a name that tells this opening from others, and the function that opens."""
        card, entry = self._cards.by_key[key], self._cards.entries[key]
        result = None if card.row.has_failed else card.row.result
        return (key, result), partial(_open, entry, result, card.row.message)

    def _read_ahead(self) -> None:
        if (key := self._neighbour(1)) and key != self.place:
            self._ahead.start(*self._opener(key))

    def _follow_screen(self) -> None:
        """Recognise the slide on screen as one of the cohort, however it was opened."""
        listed, key = self._screen.listed, self._key_on_screen()
        self._on_screen, self._table_result = key, None
        if key and listed:
            row = self._cards.by_key[key].row
            self._table_result, listed.cohort_folder = row.result, self._cards.folder
            listed.cohort_results = (row.result, *row.earlier_results) if row.result else ()
            if not self._screen.result and listed.last_result is None and row.numbers:
                listed.last_result = row.result
        self.moved.emit()

    def _key_on_screen(self) -> Key | None:
        listed, result, cards = self._screen.listed, self._screen.result, self._cards.by_key
        if not listed:
            return None
        place = address_of(locate(listed.path or "")), str(listed.series or "")
        holding = [
            key
            for key, card in cards.items()
            if result and result.path in (card.row.result, *card.row.earlier_results)
        ]
        # Copies of one slide may share a result, and a file's scenes show only once it is opened.
        fitting = holding or [key for key in (place, (place[0], "")) if key in cards]
        return self._wanted if self._wanted in fitting else next(iter(fitting), None)

    def _follow_cards(self) -> None:
        """Show the new result that a run has given the slide on screen, so marks go to that one."""
        screen, card = self._screen, self.current
        if not card or not (newest := card.row.result) or newest == self._table_result:
            return
        shown, last = screen.result and screen.result.path, self._table_result
        self._table_result = newest
        if screen.listed and shown in (None, last) and not card.row.has_failed:
            self.visit(card.row.key)


def _open(entry: SlideEntry, result: Path | None, message: str) -> Steps[Opened]:
    if result:
        return opening.open_path(result, elsewhere=[entry.address] if entry.address else [])
    if not entry.address:
        raise EvsegError(message)
    mpp = entry.listed.mpp if entry.listed else None
    return opening.open_path(entry.address, entry.scene or None, mpp=mpp)
