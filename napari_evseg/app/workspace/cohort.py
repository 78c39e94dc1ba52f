"""The cohort that a window has open, and its gallery's pictures."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from psygnal import Signal

from napari_evseg.app.workspace.cohort_cards import Cards
from napari_evseg.app.workspace.cohort_jobs import Jobs
from napari_evseg.app.workspace.cohort_walk import Walk
from napari_evseg.app.workspace.on_screen import OnScreen
from napari_evseg.app.workspace.tasks import Tasks
from napari_evseg.cohort.cohort import Cohort, is_cohort
from napari_evseg.cohort.listing import list_slides
from napari_evseg.cohort.records import Key
from napari_evseg.cohort.rows import CohortRow
from napari_evseg.cohort.thumbnails import thumbnail_jpeg
from napari_evseg.result.records.status import Status
from src_models.errors import EvsegError

_TOPIC, _THUMBNAIL_TOPIC = "opening a cohort", "thumbnail"
_MOST_WAITING = 100


class Thumbnails:
    """The gallery's pictures. Only those that are looked at are drawn, the latest wish first."""

    drawn = Signal()

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._drawn: dict[Path, tuple[str, bytes]] = {}
        self._waiting: dict[Path, str] = {}

    def of(self, row: CohortRow) -> bytes:
        """Return a slide's picture as JPEG. It is empty until it is drawn, and with no mask."""
        if not (row.result and row.mask_state):
            return b""
        state, picture = self._drawn.get(row.result, ("", b""))
        if state == row.mask_state:
            return picture
        self._waiting.pop(row.result, None)
        self._waiting = dict(
            [*self._waiting.items(), (row.result, row.mask_state)][-_MOST_WAITING:]
        )
        self._tasks.after((_THUMBNAIL_TOPIC,), self._draw_next)
        return b""

    def clear(self) -> None:
        self._drawn, self._waiting = {}, {}

    def _draw_next(self) -> None:
        if self._waiting and not self._tasks.is_running(_THUMBNAIL_TOPIC):
            result, state = self._waiting.popitem()
            keep = partial(self._keep, result, state)
            # The slide's row tells what is wrong with a result that cannot be drawn.
            work = partial(thumbnail_jpeg, result, state)
            self._tasks.run(_THUMBNAIL_TOPIC, work, keep, lambda _: keep(b""))

    def _keep(self, result: Path, state: str, picture: bytes) -> None:
        self._drawn[result] = state, picture
        if self._waiting.get(result) == state:
            del self._waiting[result]
        self._draw_next()
        self.drawn.emit()


class Proposal(NamedTuple):
    """A list or a folder of slides, their number, and where their results might go."""

    source: Path
    slides: int
    results: Path


class OpenCohort:
    """The open cohort: its cards, the walk through its slides, and the jobs on all of them."""

    changed = Signal()
    """Another cohort is open, or there is another `proposal`."""

    def __init__(self, screen: OnScreen, is_drawn: Callable[[], bool] = lambda: True) -> None:
        self._screen = screen
        self.cards = Cards(screen)
        self.walk = Walk(screen, self.cards, is_drawn)
        self.jobs, self.thumbnails = Jobs(screen, self.cards), Thumbnails(screen.tasks)
        self.proposal: Proposal | None = None
        self._is_watched = False
        self._seen: set[Key] = set()
        """The slides that have been on screen while the gallery was not."""
        self._notes: list[str] = []
        screen.cohort_asked.connect(self.open)
        screen.mask_changed.connect(self._outdate)
        self.walk.moved.connect(self._note_slide)
        self.cards.loaded.connect(self._begin_walk)

    def open(self, path: Path) -> None:
        """Open a folder of results. For a list or a folder of slides, first propose one."""
        if self.jobs.progress:
            self._screen.alert("This cohort is still being worked on. Click Stop, or wait.")
            return
        path, usual = path.expanduser().absolute(), self._screen.choices.folder

        def work() -> Proposal | None:
            if is_cohort(path):
                return None
            beside = path.parent if os.access(path.parent, os.W_OK) else usual
            name = path.name if path.is_dir() else path.stem
            return Proposal(path, len(list_slides([os.fspath(path)])), beside / f"{name}-results")

        def done(proposal: Proposal | None) -> None:
            self.propose(proposal)
            if not proposal:
                self._show(path, [])

        self._screen.tasks.run(_TOPIC, work, done)

    def propose(self, proposal: Proposal | None) -> None:
        self.proposal = proposal
        self.changed.emit()

    def accept(self, folder: Path) -> None:
        """Store the proposed slides in a folder of results, and open that."""
        if self.proposal:
            folder, notes = self.proposal.source.parent / folder.expanduser(), list[str]()
            work = partial(Cohort, folder, slides=self.proposal.source, on_note=notes.append)
            self._screen.tasks.run(_TOPIC, work, lambda _: self._show(folder, notes))

    def set_watched(self, is_watched: bool) -> None:
        """Note whether the gallery shows. Edited slides are measured again only while it does."""
        was_watched, self._is_watched = self._is_watched, is_watched
        self._note_slide()
        if is_watched and not was_watched:
            # A tumor bed changes with no signal, and a lesson may have reached every slide.
            self.cards.outdate(self._seen & self.cards.by_key.keys())
            self._seen = set()
            self.cards.measure()
            self.cards.reload()

    def poll(self) -> None:
        self.cards.poll(unasked=self._is_watched and not self.jobs.progress)

    def attempt(self, action: Callable[[], object]) -> None:
        """Do what the user has asked for, or say why not."""
        try:
            action()
        except EvsegError as error:
            self._screen.alert(str(error))

    def close(self) -> None:
        """Stop all work and disconnect, since the window has gone."""
        cards, walk, jobs = self.cards, self.walk, self.jobs
        for signal in (self.changed, cards.changed, cards.arranged, walk.moved, jobs.changed):
            signal.disconnect()
        jobs.stop()
        walk.reset()
        cards.open(None)

    def _show(self, folder: Path, notes: list[str]) -> None:
        self.proposal, self._notes, self._seen = None, notes, set()
        self.walk.reset()
        self.thumbnails.clear()
        self.cards.open(folder)
        self.changed.emit()

    def _begin_walk(self) -> None:
        """Put the first slide on screen, unless nothing has been segmented."""
        cards, said = self.cards.by_key, " ".join(self._notes)
        if (
            any(card.row.status is not Status.PENDING for card in cards.values())
            and self.cards.shown
        ):
            self.walk.visit(self.cards.shown[0], said)
        else:
            self._screen.say(said or "Next, click Segment all.", is_alert=bool(said))

    def _note_slide(self) -> None:
        if not self._is_watched and (card := self.walk.current):
            self._seen.add(card.row.key)

    def _outdate(self) -> None:
        if card := self.walk.current:
            self.cards.outdate([card.row.key])
            if self._is_watched:
                self.cards.measure()
