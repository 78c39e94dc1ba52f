"""Editing a copy of the model's bank, to retrain with."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from magicgui.widgets import LineEdit, PushButton
from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QListWidget, QWidget

from napari_evseg.app.qt.widgets import Note, row, stack
from napari_evseg.app.workspace.workspace import Workspace
from napari_evseg.evidence.drafting import Draft
from src_models.errors import EvsegError
from src_models.evseg.evidence.scoring import Scorer

_HINT = "Edits take effect in a model that is retrained with this bank."


class BankTab(QWidget):
    retraining_asked = Signal(Path, str)
    """The bank's file, and the model that it was copied from."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self.draft: Draft | None = None
        self._model, self._file = "", Path()
        self.list = QListWidget(toolTip="Select a statement to reword or remove it")
        self.list.setWordWrap(True)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.text, self.note = LineEdit(tooltip="One visible feature, in one sentence"), Note(_HINT)
        self.text.native.setPlaceholderText("A statement")
        self.add_positive = PushButton(text="Add +", tooltip="As a positive statement")
        self.add_negative = PushButton(text="Add −", tooltip="As a negative statement")
        self.reword = PushButton(text="Reword", tooltip="Give the selected statement this text")
        self.remove = PushButton(text="Remove", tooltip="The selected statement")
        self.save = PushButton(text="Save…", tooltip="As a bank file, for --bank")
        self.retrain = PushButton(text="Retrain with it…", tooltip="Save it, and open Train")
        edits = row(self.add_positive, self.add_negative, self.reword, self.remove)
        self._rows = edits, row(self.save, self.retrain)
        stack(self, self.list, self.text, edits, self.note, self._rows[1])

        self.list.currentRowChanged.connect(self._select)
        self.add_positive.changed.connect(self._edit(lambda d, _, text: d.add("positive", text)))
        self.add_negative.changed.connect(self._edit(lambda d, _, text: d.add("negative", text)))
        self.reword.changed.connect(self._edit(Draft.reword))
        self.remove.changed.connect(self._edit(lambda draft, place, _: draft.remove(place)))
        self.save.changed.connect(self._choose_file)
        self.retrain.changed.connect(self._retrain)

    def set_scorer(self, scorer: Scorer | None) -> None:
        if self.draft and not self.draft.is_saved:
            return  # Typed statements are not lost to another slide.
        self.draft = Draft(scorer.bank) if scorer else None
        result, folder = self._workspace.result, self._workspace.choices.models_folder
        self._model = result.provenance.model.source if result else ""
        self._file = folder / f"bank-{datetime.now():%Y%m%d-%H%M%S}.json"
        self._fill(-1)

    def _edit(self, change: Callable[[Draft, int, str], int | None]) -> Callable[[], None]:
        def apply() -> None:
            if not self.draft:
                return
            place = self.list.currentRow()
            try:
                added = change(self.draft, place, self.text.value)
            except EvsegError as error:
                self.note.alert(str(error))
                return
            self._fill(min(place, len(self.draft.rows) - 1) if added is None else added)
            counts = len(self.draft.bank.positive), len(self.draft.bank.negative)
            self.note.say("{} positive and {} negative statements, not saved.".format(*counts))

        return apply

    def _fill(self, place: int) -> None:
        self.list.clear()
        for kind, statement in self.draft.rows if self.draft else ():
            self.list.addItem(f"{'+' if kind == 'positive' else '−'}  {statement.text}")
        self.list.setCurrentRow(place)
        self._select(place)

    def _select(self, place: int) -> None:
        self.reword.enabled = self.remove.enabled = place >= 0
        if self.draft and 0 <= place < len(self.draft.rows):
            self.text.value = self.draft.rows[place][1].text

    def _choose_file(self) -> None:
        chosen = QFileDialog.getSaveFileName(
            self, "Save the bank", str(self._file), "Bank (*.json)"
        )
        if chosen[0]:
            self._save(Path(chosen[0]))

    def _save(self, path: Path) -> bool:
        assert self.draft
        try:
            self.draft.save(path)
        except EvsegError as error:
            self.note.alert(str(error))
            return False
        self._file = path
        self.note.say(f"Saved as {path}.")
        return True

    def _retrain(self) -> None:
        if self.draft and self._save(self._file):
            self.retraining_asked.emit(self._file, self._model)
