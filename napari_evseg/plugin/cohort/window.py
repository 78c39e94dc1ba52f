"""The gallery in a window of its own: many pictures at once, or a table of every column."""

from typing import Any

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QHeaderView, QTableView, QTabWidget, QWidget

from napari_evseg.plugin.cohort.arranging import Arranging
from napari_evseg.plugin.cohort.cards import CardList
from napari_evseg.plugin.cohort.model import CardModel
from napari_evseg.plugin.widgets.controls import Note, stack
from napari_evseg.workspace.study.roll import Roll

_HINT = "A click puts a slide on screen. A double click also closes this window."
_WIDEST_COLUMN, _ROWS_MEASURED = 260, 30


class GalleryWindow(QWidget):
    """It takes no verdicts, since it may cover the slide."""

    toggled = Signal()

    def __init__(self, roll: Roll, model: CardModel, parent: QWidget) -> None:
        super().__init__(parent, Qt.WindowType.Window)
        self._roll = roll
        self.arranging = Arranging(roll)
        self.arranging.setMaximumWidth(640)
        self.tiles, self.table = CardList(model, tiles=True), QTableView(wordWrap=False)
        model.attach(self.table)
        self.table.verticalHeader().hide()
        self.table.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        header = self.table.horizontalHeader()
        header.setHighlightSections(False)
        header.setSortIndicatorShown(True)
        header.setMaximumSectionSize(_WIDEST_COLUMN)
        header.setResizeContentsPrecision(_ROWS_MEASURED)
        header.sectionClicked.connect(self._sort)
        self.views = QTabWidget()
        self.views.addTab(self.tiles, "Pictures")
        self.views.addTab(self.table, "Table")
        stack(self, self.arranging, self.views, Note(_HINT), margin=8)
        for view in (self.tiles, self.table):
            view.doubleClicked.connect(self.close)
        roll.arranged.connect(self._show)
        self.resize(parent.size() * 0.9)

    def showEvent(self, _: Any) -> None:
        self._show()
        self.toggled.emit()

    def hideEvent(self, _: Any) -> None:
        self.toggled.emit()

    def _sort(self, section: int) -> None:
        view, field = self._roll.view, self._roll.fields[section]
        self._roll.arrange(by=field, descending=field == view.by and not view.descending)

    def _show(self) -> None:
        view, fields, header = self._roll.view, self._roll.fields, self.table.horizontalHeader()
        self.setWindowTitle(f"Gallery of {self._roll.folder.name}")
        if self.isVisible() and view.by in fields:
            order = Qt.SortOrder.DescendingOrder if view.descending else Qt.SortOrder.AscendingOrder
            header.setSortIndicator(fields.index(view.by), order)
            header.resizeSections(QHeaderView.ResizeMode.ResizeToContents)
