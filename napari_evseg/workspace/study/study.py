"""The cohort that a window has open."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from psygnal import Signal

from napari_evseg.cohorts.cohort import Cohort, is_cohort
from napari_evseg.cohorts.entries import Key
from napari_evseg.cohorts.listing import list_slides
from napari_evseg.workspace.on_screen import OnScreen
from napari_evseg.workspace.study.jobs import Jobs
from napari_evseg.workspace.study.roll import Roll
from napari_evseg.workspace.study.thumbnails import Thumbnails
from napari_evseg.workspace.study.walk import Walk
from src_models.errors import EvsegError

_TOPIC = "opening a cohort"


class Proposal(NamedTuple):
    """A list or a folder of slides, their number, and where their results might go."""

    source: Path
    slides: int
    results: Path


class Study:
    changed = Signal()
    """Another cohort is open, or there is another `proposal`."""

    def __init__(self, screen: OnScreen, is_drawn: Callable[[], bool] = lambda: True) -> None:
        self._screen = screen
        self.roll = Roll(screen)
        self.walk = Walk(screen, self.roll, is_drawn)
        self.jobs, self.thumbnails = Jobs(screen, self.roll), Thumbnails(screen.tasks)
        self.proposal: Proposal | None = None
        self._is_watched = False
        self._seen: set[Key] = set()
        """The slides that have been on screen while the gallery was not."""
        self._notes: list[str] = []
        screen.cohort_asked.connect(self.open)
        screen.mask_changed.connect(self._outdate)
        self.walk.moved.connect(self._note_slide)
        self.roll.loaded.connect(self._begin_walk)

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
        """Measuring takes time, so edited slides wait for it until the gallery shows."""
        was_watched, self._is_watched = self._is_watched, is_watched
        self._note_slide()
        if is_watched and not was_watched:
            # A tumor bed changes with no signal, and a lesson may have reached every slide.
            self.roll.outdate(self._seen & self.roll.cards.keys())
            self._seen = set()
            self.roll.measure()
            self.roll.reload()

    def poll(self) -> None:
        self.roll.poll(unasked=self._is_watched and not self.jobs.progress)

    def attempt(self, action: Callable[[], object]) -> None:
        """Do what the user has asked for, or say why not."""
        try:
            action()
        except EvsegError as error:
            self._screen.alert(str(error))

    def close(self) -> None:
        """The window has gone."""
        roll, walk, jobs = self.roll, self.walk, self.jobs
        for signal in (self.changed, roll.changed, roll.arranged, walk.moved, jobs.changed):
            signal.disconnect()
        jobs.stop()
        walk.reset()
        roll.open(None)

    def _show(self, folder: Path, notes: list[str]) -> None:
        self.proposal, self._notes, self._seen = None, notes, set()
        self.walk.reset()
        self.thumbnails.clear()
        self.roll.open(folder)
        self.changed.emit()

    def _begin_walk(self) -> None:
        """The first slide goes on screen, unless nothing has been segmented."""
        cards, said = self.roll.cards, " ".join(self._notes)
        if any(card.row.status != "pending" for card in cards.values()) and self.roll.shown:
            self.walk.visit(self.roll.shown[0], said)
        else:
            self._screen.say(said or "Next, click Segment all.", is_alert=bool(said))

    def _note_slide(self) -> None:
        if not self._is_watched and (card := self.walk.current):
            self._seen.add(card.row.key)

    def _outdate(self) -> None:
        if card := self.walk.current:
            self.roll.outdate([card.row.key])
            if self._is_watched:
                self.roll.measure()
