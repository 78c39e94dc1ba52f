"""The Cohort step: many slides, with the suspect ones first."""

from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QPushButton, QWidget

from napari_evseg.cohorts.reviewing.gallery import tally
from napari_evseg.plugin.cohort.arranging import Arranging
from napari_evseg.plugin.cohort.cards import CardList
from napari_evseg.plugin.cohort.choosing import Choosing
from napari_evseg.plugin.cohort.jobs import JobControls
from napari_evseg.plugin.cohort.judging import Judging
from napari_evseg.plugin.cohort.model import CardModel
from napari_evseg.plugin.cohort.window import GalleryWindow
from napari_evseg.plugin.napari_private import main_window
from napari_evseg.plugin.pointer import Pointer
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.controls import Note, side_by_side, stack
from napari_evseg.workspace.study.study import Study

_POLL_MILLISECONDS = 1000


class CohortStep(QWidget):
    def __init__(self, session: Session, pointer: Pointer) -> None:
        super().__init__()
        self._session = session
        self.study = study = Study(session.workspace, lambda: session.layers.mask is not None)
        self.model = CardModel(study, self)
        self.choosing, self.jobs = Choosing(study), JobControls(session.workspace, study)
        self.open = QPushButton("Open", toolTip="Another cohort")
        self.open.setMenu(self.choosing.menu)
        self.enlarge = QPushButton("Gallery", toolTip="Larger pictures, and a table of all numbers")
        self.tally, self.arranging = Note(), Arranging(study.roll)
        self.list, self.judging = CardList(self.model), Judging(session, pointer, study)
        self.list.setMinimumHeight(60)
        self.gallery: GalleryWindow | None = None
        self._cohort = QWidget()
        jobs = self.jobs
        buttons = side_by_side(self.open, jobs.segment, jobs.teach, self.enlarge, jobs.export)
        parts = buttons, self.jobs, self.tally, self.arranging, self.list, self.judging
        stack(self._cohort, *parts, margin=0).setStretchFactor(self.list, 1)
        stack(self, self.choosing, self._cohort)

        self.enlarge.clicked.connect(self._show_gallery)
        study.changed.connect(self._show)
        study.roll.changed.connect(self._show_tally)
        session.destroyed.connect(lambda *_: study.close())
        self._polling = QTimer(self, interval=_POLL_MILLISECONDS)
        self._polling.timeout.connect(study.poll)
        self._polling.start()
        self._show()

    def showEvent(self, _: Any) -> None:
        self._tell_watching()

    def hideEvent(self, _: Any) -> None:
        self._tell_watching()

    def _tell_watching(self) -> None:
        self.study.set_watched(self.isVisible() or bool(self.gallery and self.gallery.isVisible()))

    def _show(self) -> None:
        is_open = self.study.roll.is_open and not self.study.proposal
        self.choosing.setHidden(is_open)
        self._cohort.setHidden(not is_open)

    def _show_tally(self) -> None:
        roll = self.study.roll
        counts = tally(list(roll.cards.values())) if roll.fields else "reading the results…"
        hidden = f" ({len(roll.shown):,} shown)" * (len(roll.shown) < len(roll.cards))
        self.tally.say(f"{roll.folder.name}: {counts}{hidden}")

    def _show_gallery(self) -> None:
        if self.gallery is None:
            window = main_window(self._session.viewer)
            self.gallery = GalleryWindow(self.study.roll, self.model, window)
            self.gallery.toggled.connect(self._tell_watching)
        self.gallery.show()
        self.gallery.raise_()
        self.gallery.activateWindow()
