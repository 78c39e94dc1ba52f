"""The buttons and keys that go through a cohort, and the note on the slide on screen."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QLineEdit, QPushButton, QWidget

from napari_evseg.cohorts.entries import Key
from napari_evseg.cohorts.reviewing.verdicts import MAX_NOTE_LENGTH
from napari_evseg.plugin.napari_private import main_window
from napari_evseg.plugin.pointer import Pointer
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.controls import Aside, side_by_side, stack
from napari_evseg.workspace.study.study import Study

_TYPING_MILLISECONDS = 300


class Judging(QWidget):
    def __init__(self, session: Session, pointer: Pointer, study: Study) -> None:
        super().__init__()
        self._study, self._pointer, walk = study, pointer, study.walk
        self.remarks = Aside()
        self.back = QPushButton("Back (B)", toolTip="The slide before this one")
        self.passing = QPushButton("Pass (P)", toolTip="The mask is fit for the study. U undoes it")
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
        self._shortcuts = []
        for key, (button, action) in actions.items():
            shortcut = QShortcut(QKeySequence(key), main_window(session.viewer))
            shortcut.setAutoRepeat(False)  # A held key would judge slides that nobody has seen.
            shortcut.activated.connect(partial(study.attempt, action))
            self._shortcuts.append(shortcut)
            if button:
                button.clicked.connect(lambda *_, action=action: study.attempt(action))
        for signal in (walk.moved, study.roll.changed, session.workspace.changed):
            signal.connect(self._show)
        session.viewer.layers.selection.events.active.connect(self._offer_keys)
        self._offer_keys()

    def showEvent(self, _: Any) -> None:
        self._offer_keys()

    def hideEvent(self, _: Any) -> None:
        self._save_if_typed()
        self._offer_keys()

    def _offer_keys(self, _: Any = None) -> None:
        """A layer that the user is editing has its own use for these keys."""
        for shortcut in self._shortcuts:
            shortcut.setEnabled(self.isVisible() and not self._pointer.is_lent)

    def _show(self) -> None:
        walk = self._study.walk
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
            self._study.attempt(partial(self._save_note, self.note.text()))
