"""Edits from QuPath, shown before they are applied."""

from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import PushButton
from qtpy.QtWidgets import QWidget

from napari_evseg.corrections.editing import save
from napari_evseg.corrections.importing import Differences, compare
from napari_evseg.maps.drawn import drawn_pyramid
from napari_evseg.plugin.controls import Note, row, stack
from napari_evseg.plugin.editing import Editing
from napari_evseg.plugin.layers import labelled_look, placed_on, show_overlay
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.plugin.writer import MIN_AREA
from napari_evseg.results.result import Result
from napari_evseg.store.log import Corrections, Entry
from src_models.support.progress import outcome

_COLOURS = (1, 0.9, 0, 0.85), (0, 0.3, 1, 0.7), (0.3, 0.3, 0.3, 0.8)


class ImportView(QWidget):
    def __init__(self, viewer: Any, editing: Editing, tasks: Tasks) -> None:
        super().__init__()
        self._viewer, self._editing, self._tasks = viewer, editing, tasks
        self.pending: tuple[Result, Differences] | None = None
        self.note = Note()
        self.apply = PushButton(text="Apply", tooltip="As one edit, which Undo takes back")
        self.cancel = PushButton(text="Discard", tooltip="Leave the mask as it is")
        self._buttons = row(self.apply, self.cancel)
        stack(self, self.note, self._buttons, margin=0)
        self.apply.changed.connect(self._apply)
        self.cancel.changed.connect(self.discard)
        self.hide()

    def compare(self, path: Path) -> None:
        self.discard()
        if result := self._editing.result:
            mask = self._editing.layer
            self.note.say(f"Comparing {path.name}…")
            self.apply.enabled = False
            self.show()
            work = partial(outcome, compare(result, path, mask.metadata.get(MIN_AREA, 0)))
            self._tasks.run("import", work, partial(self._preview, result, mask), self.note.alert)

    def discard(self) -> None:
        self._tasks.drop("import")
        self.pending = None
        self.hide()
        show_overlay(self._viewer, "import", None)

    def _preview(self, result: Result, mask: Any, differences: Differences) -> None:
        self.pending, self.apply.enabled = (result, differences), bool(differences.changes)
        legend = " Yellow becomes tumor, blue not tumor, and grey ignored." * self.apply.enabled
        self.note.say(differences.summary() + legend)
        changes = Corrections([Entry(action="edit", changes=differences.changes)])
        look = labelled_look("edits to import", _COLOURS) | placed_on(mask, 1)
        levels = drawn_pyramid(result.store, lambda: changes, None)
        show_overlay(self._viewer, "import", (levels, look, "image"))

    def _apply(self) -> None:
        if self.pending:
            result, differences = self.pending
            edit = partial(save, tool="import", changes=differences.changes)
            self._editing.submit(edit, "Imported, as one edit.", result)
        self.discard()
