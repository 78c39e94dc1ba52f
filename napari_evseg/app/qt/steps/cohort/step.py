"""The Cohort step: many slides, with the suspect ones first."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import FileEdit
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog, QLineEdit, QMenu, QPushButton, QWidget

from napari_evseg.annotations.contents import counted
from napari_evseg.app.qt import widgets
from napari_evseg.app.qt.input import Pointer, StepKeys
from napari_evseg.app.qt.napari_private import main_window
from napari_evseg.app.qt.preferences import recall, remember
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.cohort.gallery import Arranging, CardList, CardModel, GalleryWindow
from napari_evseg.app.qt.steps.cohort.jobs import JobControls
from napari_evseg.app.qt.widgets import Aside, Note, Room, side_by_side, stack
from napari_evseg.app.workspace.cohort import OpenCohort
from napari_evseg.cohort.gallery import tally
from napari_evseg.cohort.listing import LISTS
from napari_evseg.cohort.records import Key
from napari_evseg.cohort.reviews import MAX_NOTE_LENGTH

_LAST = "cohort/last"
_TYPING_MILLISECONDS, _POLL_MILLISECONDS = 300, 1000
_INTRODUCTION = (
    "A cohort is many slides with a folder of their results. Segment them all, go through them "
    "with the suspect ones first, and export one table.\n\n"
    "A list is a CSV or Excel file with a column named slide. Its other columns reach the table."
)


class Choosing(QWidget):
    """The buttons that open a cohort, and the choice of a folder for a new one's results."""

    def __init__(self, cohort: OpenCohort) -> None:
        super().__init__()
        self._cohort, self.menu = cohort, QMenu(self)
        self.list = QPushButton("Open a list of slides…", toolTip="CSV, TSV or Excel")
        self.folder = QPushButton("Open a folder of slides or results…", toolTip="With subfolders")
        self.again = QPushButton(toolTip="The cohort that was open last")
        self.menu.addAction("A list of slides…", self._choose_list)
        self.menu.addAction("A folder of slides or results…", self._choose_folder)
        self._opening, self._placing = QWidget(), QWidget()
        stack(self._opening, Note(_INTRODUCTION), self.list, self.folder, self.again, margin=0)
        self.found = Note()
        self.results = FileEdit(mode="d", tooltip="It is made if it does not exist")
        widgets.narrow_chooser(self.results)
        self.accept = QPushButton("Use this folder", toolTip="Nothing is segmented yet")
        self.cancel = QPushButton("Cancel", toolTip="Change nothing")
        buttons = side_by_side(self.accept, self.cancel)
        stack(self._placing, self.found, self.results, buttons, margin=0)
        stack(self, self._opening, self._placing, margin=0).addStretch()
        self.list.clicked.connect(self._choose_list)
        self.folder.clicked.connect(self._choose_folder)
        self.again.clicked.connect(lambda: cohort.open(Path(recall(_LAST, ""))))
        self.accept.clicked.connect(lambda: cohort.accept(Path(self.results.value)))
        self.cancel.clicked.connect(lambda: cohort.propose(None))
        cohort.changed.connect(self._show)
        self._show()

    def _show(self) -> None:
        cards, proposal = self._cohort.cards, self._cohort.proposal
        if cards.is_open:
            remember(_LAST, str(cards.folder))
        last = recall(_LAST, "")
        self.again.setText(f"Open {widgets.button_text(Path(last).name)} again")
        self.again.setHidden(not last)
        self._opening.setHidden(bool(proposal))
        self._placing.setHidden(not proposal)
        if proposal:
            self.results.value = proposal.results
            slides = counted(proposal.slides, "slide{s}")
            self.found.say(f"{proposal.source.name} has {slides}. Keep their results in:")

    def _choose_list(self) -> None:
        kinds = f"Lists of slides ({' '.join(f'*{suffix}' for suffix in LISTS)})"
        if path := QFileDialog.getOpenFileName(self, "Open a list", _near_last(), kinds)[0]:
            self._cohort.open(Path(path))

    def _choose_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open slides or results", _near_last()):
            self._cohort.open(Path(path))


def _near_last() -> str:
    return str(Path(recall(_LAST, "")).parent)


class Judging(QWidget):
    """The buttons and keys that go through a cohort, and the note on the slide on screen."""

    def __init__(self, session: Session, pointer: Pointer, cohort: OpenCohort) -> None:
        super().__init__()
        self._cohort, walk = cohort, cohort.walk
        self.remarks = Aside()
        self.back = QPushButton("Back (B)", toolTip="The slide before this one")
        self.passing = QPushButton("Pass (P)", toolTip="The mask is fit to be used. U undoes it")
        self.failing = QPushButton("Fail (F)", toolTip="The slide or its mask is not. U undoes it")
        self.next = QPushButton("Next (N)", toolTip="The next slide, with no verdict on this one")
        self.note = QLineEdit(maxLength=MAX_NOTE_LENGTH, toolTip="It is saved as you type")
        self.note.setPlaceholderText("A comment on this slide (C)")
        buttons = side_by_side(self.back, self.passing, self.failing, self.next)
        stack(self, self.remarks, buttons, self.note, margin=0)

        self._noted: Key | None = None
        self._save_note: Callable[[str], None] | None = None
        self._typing = QTimer(self, singleShot=True, interval=_TYPING_MILLISECONDS)
        self._typing.timeout.connect(self._save)
        self.note.textEdited.connect(lambda _: self._typing.start())
        self.note.returnPressed.connect(self.note.clearFocus)
        self.note.editingFinished.connect(self._save_if_typed)
        actions = {
            "B": (self.back, partial(walk.step, -1)),
            "P": (self.passing, partial(walk.judge, "pass")),
            "F": (self.failing, partial(walk.judge, "fail")),
            "N": (self.next, partial(walk.step, 1)),
            "U": (None, partial(walk.judge, "")),
            "C": (None, self.note.setFocus),
        }
        keys = {key: partial(cohort.attempt, action) for key, (_, action) in actions.items()}
        self.keys = StepKeys(session, pointer, keys, self)
        for button, action in actions.values():
            if button:
                button.clicked.connect(lambda *_, action=action: cohort.attempt(action))
        for signal in (walk.moved, cohort.cards.changed, session.workspace.changed):
            signal.connect(self._show)

    def hideEvent(self, _: Any) -> None:
        self._save_if_typed()

    def _show(self) -> None:
        walk = self._cohort.walk
        key = card.row.key if (card := walk.current) else None
        if key != self._noted:
            self._save_if_typed()
            self._noted, self._save_note, card = key, walk.note_taker(), walk.current
            self.note.clearFocus()
        if not self.note.hasFocus() and not self._typing.isActive():
            self.note.setText(card.row.review_note if card else "")
        self.note.setEnabled(bool(card))
        self.failing.setEnabled(bool(card))
        self.passing.setEnabled(bool(card and card.row.result and not card.row.has_failed))
        self.remarks.say(walk.remarks)

    def _save_if_typed(self) -> None:
        if self._typing.isActive():
            self._save()

    def _save(self) -> None:
        self._typing.stop()
        if self._save_note:
            self._cohort.attempt(partial(self._save_note, self.note.text()))


class CohortStep(QWidget):
    """Shows `Choosing` until a cohort is open, and then its jobs, its cards and `Judging`."""

    def __init__(self, session: Session, pointer: Pointer) -> None:
        super().__init__()
        self._session = session
        self.opened = cohort = OpenCohort(
            session.workspace, lambda: session.layers.mask is not None
        )
        self.model = CardModel(cohort, self)
        self.choosing, self.jobs = Choosing(cohort), JobControls(session.workspace, cohort)
        self.open = QPushButton("Open", toolTip="Another cohort")
        self.open.setMenu(self.choosing.menu)
        self.enlarge = QPushButton("Gallery", toolTip="Larger pictures, and a table of all numbers")
        self.tally, self.arranging = Note(), Arranging(cohort.cards)
        self.list, self.judging = CardList(self.model), Judging(session, pointer, cohort)
        self.list.setMinimumHeight(60)
        self.gallery: GalleryWindow | None = None
        self._body = QWidget()
        jobs = self.jobs
        buttons = side_by_side(self.open, jobs.segment, jobs.teach, self.enlarge, jobs.export)
        parts = buttons, self.jobs, Room(2, self.tally), self.arranging, self.list, self.judging
        stack(self._body, *parts, margin=0).setStretchFactor(self.list, 1)
        stack(self, self.choosing, self._body)

        self.enlarge.clicked.connect(self._show_gallery)
        cohort.changed.connect(self._show)
        cohort.cards.changed.connect(self._show_tally)
        session.destroyed.connect(lambda *_: cohort.close())
        self._polling = QTimer(self, interval=_POLL_MILLISECONDS)
        self._polling.timeout.connect(cohort.poll)
        self._polling.start()
        self._show()

    def showEvent(self, _: Any) -> None:
        self._tell_watching()

    def hideEvent(self, _: Any) -> None:
        self._tell_watching()

    def _tell_watching(self) -> None:
        self.opened.set_watched(self.isVisible() or bool(self.gallery and self.gallery.isVisible()))

    def _show(self) -> None:
        is_open = self.opened.cards.is_open and not self.opened.proposal
        self.choosing.setHidden(is_open)
        self._body.setHidden(not is_open)

    def _show_tally(self) -> None:
        cards = self.opened.cards
        counts = tally(list(cards.by_key.values())) if cards.fields else "reading the results…"
        hidden = f" ({len(cards.shown):,} shown)" if len(cards.shown) < len(cards.by_key) else ""
        if cards.view.search and not cards.shown:
            self.tally.say("No such slide. Press Enter to find it in the tissue.")
            return
        self.tally.say(f"{cards.folder.name}: {counts}{hidden}")

    def _show_gallery(self) -> None:
        if self.gallery is None:
            window = main_window(self._session.viewer)
            self.gallery = GalleryWindow(self.opened.cards, self.model, window)
            self.gallery.toggled.connect(self._tell_watching)
        self.gallery.show()
        self.gallery.raise_()
        self.gallery.activateWindow()
