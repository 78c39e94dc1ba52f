"""A sortable table over numpy columns. Only the rows on screen are ever formatted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableView

_ROW_HEIGHT, _NARROW_COLUMN = 20, 54


@dataclass(frozen=True)
class Column:
    """A column's title, its values, and the function that turns a value into text."""

    title: str
    values: np.ndarray
    text: Callable[[Any], str] = str


def number(pattern: str) -> Callable[[float], str]:
    """Return a column's `text` that leaves a cell empty for NaN."""
    return lambda value: "" if np.isnan(value) else pattern.format(value)


class _Model(QAbstractTableModel):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        self.columns: list[Column] = []
        self.order = np.zeros(0, int)

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.order)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Any, role: int = 0) -> str | None:
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self.columns[section].title if is_title and section < len(self.columns) else None

    def data(self, index: QModelIndex, role: int = 0) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        column = self.columns[index.column()]
        return column.text(column.values[self.order[index.row()]])


class Table(QTableView):
    """A table of which one row can be selected. An item is a place in the columns, not a row."""

    picked = Signal(int)
    """The user chose an item, given by its place in the columns."""

    def __init__(self) -> None:
        super().__init__(toolTip="Click a heading to sort")
        self._model = _Model(self)
        self._is_quiet = False
        self.setModel(self._model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setWordWrap(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        header = self.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        # Else the header asks of every row whether its column is wholly selected.
        header.setHighlightSections(False)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        header.sortIndicatorChanged.connect(self._sort)
        self.selectionModel().selectionChanged.connect(self._announce)

    @property
    def chosen(self) -> int | None:
        """The selected item, or None."""
        ranges = self.selectionModel().selection()
        return None if ranges.isEmpty() else int(self._model.order[ranges[0].top()])

    def fill(self, columns: list[Column]) -> None:
        self.clearSelection()
        self._arrange(columns)

    def stretch_only(self, wide: int) -> None:
        """Give one column all the room that the others do not need."""
        header, modes = self.horizontalHeader(), QHeaderView.ResizeMode
        for at in range(header.count()):
            header.setSectionResizeMode(at, modes.Stretch if at == wide else modes.Fixed)
            header.resizeSection(at, max(_NARROW_COLUMN, self._title_width(at)))

    def choose(self, item: int | None) -> None:
        """Select an item's row, or none, without emitting `picked`."""
        self._is_quiet = True
        self.clearSelection()
        if item is not None:
            row = int(np.flatnonzero(self._model.order == item)[0])
            self.selectRow(row)
            self.scrollTo(self._model.index(row, 0))
        self._is_quiet = False

    def _title_width(self, at: int) -> int:
        return self.fontMetrics().horizontalAdvance(f"  {self._model.columns[at].title}  ")

    def _sort(self) -> None:
        chosen = self.chosen
        self._arrange(self._model.columns)
        self.choose(chosen)

    def _arrange(self, columns: list[Column]) -> None:
        header = self.horizontalHeader()
        order = np.arange(len(columns[0].values) if columns else 0)
        if 0 <= (section := header.sortIndicatorSection()) < len(columns):
            order = np.argsort(columns[section].values, kind="stable")
            if header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder:
                order = order[::-1]
        self._model.beginResetModel()
        self._model.columns, self._model.order = columns, order
        self._model.endResetModel()

    def _announce(self) -> None:
        if not self._is_quiet and (item := self.chosen) is not None:
            self.picked.emit(item)
