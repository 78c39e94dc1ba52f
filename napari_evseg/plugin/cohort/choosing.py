"""Choosing a cohort, and the folder for a new one's results."""

from pathlib import Path

from magicgui.widgets import FileEdit
from qtpy.QtWidgets import QFileDialog, QMenu, QPushButton, QWidget

from napari_evseg.cohorts.listing import LISTS
from napari_evseg.plugin.preferences import recall, remember
from napari_evseg.plugin.widgets import controls
from napari_evseg.plugin.widgets.controls import Note, side_by_side, stack
from napari_evseg.shapes.account import counted
from napari_evseg.workspace.study.study import Study

_LAST = "cohort/last"
_INTRODUCTION = (
    "A cohort is many slides with a folder of their results. Segment them all, go through them "
    "with the suspect ones first, and export one table.\n\n"
    "A list is a CSV or Excel file with a column named slide. Its other columns reach the table."
)


class Choosing(QWidget):
    """Shows while no cohort is open, and while a new one waits for its folder."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self._study, self.menu = study, QMenu(self)
        self.list = QPushButton("Open a list of slides…", toolTip="CSV, TSV or Excel")
        self.folder = QPushButton("Open a folder of slides or results…", toolTip="With subfolders")
        self.again = QPushButton(toolTip="The cohort that was open last")
        self.menu.addAction("A list of slides…", self._choose_list)
        self.menu.addAction("A folder of slides or results…", self._choose_folder)
        self._opening, self._placing = QWidget(), QWidget()
        stack(self._opening, Note(_INTRODUCTION), self.list, self.folder, self.again, margin=0)
        self.found = Note()
        self.results = FileEdit(mode="d", tooltip="It is made if it does not exist")
        controls.narrow_chooser(self.results)
        self.accept = QPushButton("Use this folder", toolTip="Nothing is segmented yet")
        self.cancel = QPushButton("Cancel", toolTip="Change nothing")
        buttons = side_by_side(self.accept, self.cancel)
        stack(self._placing, self.found, self.results, buttons, margin=0)
        stack(self, self._opening, self._placing, margin=0).addStretch()
        self.list.clicked.connect(self._choose_list)
        self.folder.clicked.connect(self._choose_folder)
        self.again.clicked.connect(lambda: study.open(Path(recall(_LAST, ""))))
        self.accept.clicked.connect(lambda: study.accept(Path(self.results.value)))
        self.cancel.clicked.connect(lambda: study.propose(None))
        study.changed.connect(self._show)
        self._show()

    def _show(self) -> None:
        roll, proposal = self._study.roll, self._study.proposal
        if roll.is_open:
            remember(_LAST, str(roll.folder))
        last = recall(_LAST, "")
        self.again.setText(f"Open {controls.button_text(Path(last).name)} again")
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
            self._study.open(Path(path))

    def _choose_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open slides or results", _near_last()):
            self._study.open(Path(path))


def _near_last() -> str:
    return str(Path(recall(_LAST, "")).parent)
