"""Edits from QuPath, shown before they are applied."""

from functools import partial
from pathlib import Path

from magicgui.widgets import PushButton
from qtpy.QtWidgets import QWidget

from napari_evseg.corrections.editing import save
from napari_evseg.corrections.importing import Differences, compare
from napari_evseg.plugin.layers.geometry import placed_on
from napari_evseg.plugin.layers.marks import marks_layer
from napari_evseg.plugin.session import Session
from napari_evseg.plugin.widgets.controls import Note, row, stack
from napari_evseg.results.result import Result
from napari_evseg.store.log import Corrections, Entry
from src_models.support.progress import outcome


class ImportView(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace, self._layers = session.workspace, session.layers
        self.pending: Differences | None = None
        self.note = Note()
        self.apply = PushButton(text="Apply", tooltip="As one edit, which Undo takes back")
        self.cancel = PushButton(text="Discard", tooltip="Leave the mask as it is")
        self._buttons = row(self.apply, self.cancel)
        stack(self, self.note, self._buttons, margin=0)
        self.apply.changed.connect(self._apply)
        self.cancel.changed.connect(self.discard)
        self._workspace.switched.connect(self.discard)
        self.hide()

    def compare(self, path: Path) -> None:
        self.discard()
        workspace = self._workspace
        if result := workspace.result:
            self.note.say(f"Comparing {path.name}…")
            self.apply.enabled = False
            self.show()
            work = partial(outcome, compare(result, path, workspace.choices.min_area_mm2))
            workspace.tasks.run("import", work, partial(self._preview, result), self.note.alert)

    def discard(self) -> None:
        self._workspace.tasks.drop("import")
        self.pending = None
        self.hide()
        self._layers.show_overlay("import", None)

    def _preview(self, result: Result, differences: Differences) -> None:
        self.pending, self.apply.enabled = differences, bool(differences.changes)
        legend = " They are hatched on the slide, and not saved yet." * self.apply.enabled
        self.note.say(differences.summary() + legend)
        changes = Corrections([Entry(action="edit", changes=differences.changes)])
        levels, look, kind = marks_layer(result, changes)
        self._layers.show_overlay("import", (levels, look | placed_on(self._layers.mask, 1), kind))

    def _apply(self) -> None:
        if self.pending:
            edit = partial(save, tool="import", changes=self.pending.changes)
            self._workspace.editing.submit(edit, "Imported, as one edit.")
        self.discard()
