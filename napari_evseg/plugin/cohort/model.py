"""The cohort's cards as a Qt table. Only the rows on screen are ever formatted or drawn."""

from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, QObject, Qt
from qtpy.QtGui import QPixmap, QPixmapCache
from qtpy.QtWidgets import QAbstractItemView

from napari_evseg.cohorts.reviewing.gallery import Card
from napari_evseg.plugin.widgets.controls import plain_tip
from napari_evseg.workspace.study.study import Study

_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class CardModel(QAbstractTableModel):
    """All its views mark the slide on screen, and a click in any of them opens a slide."""

    def __init__(self, study: Study, parent: QObject) -> None:
        super().__init__(parent)
        self._study, self._roll = study, study.roll
        self._keys, self._fields = self._roll.shown, self._roll.fields
        self._views: list[QAbstractItemView] = []
        self._is_marking = False
        self._roll.arranged.connect(self._reset)
        self._roll.changed.connect(self._repaint)
        study.thumbnails.drawn.connect(self._repaint)
        study.walk.moved.connect(self.mark_place)

    def attach(self, view: QAbstractItemView) -> None:
        view.setModel(self)
        view.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        view.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        view.selectionModel().selectionChanged.connect(self._visit_selected)
        view.clicked.connect(self._visit)
        self._views.append(view)
        self.mark_place()

    def card(self, index: QModelIndex) -> Card:
        return self._roll.cards[self._keys[index.row()]]

    def picture(self, card: Card) -> QPixmap:
        """A null pixmap while the slide has none."""
        name, pixmap = f"evseg {card.row.result} {card.row.mask_state}", QPixmap()
        if (known := QPixmapCache.find(name)) is not None:
            return known
        if (content := self._study.thumbnails.of(card.row)) and pixmap.loadFromData(content):
            QPixmapCache.insert(name, pixmap)
        return pixmap

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._keys)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._fields)

    def headerData(self, section: int, orientation: Any, role: int = 0) -> str | None:
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self._fields[section].title if is_title and section < len(self._fields) else None

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        if role == Qt.ItemDataRole.DisplayRole:
            return self._fields[index.column()].text(self.card(index))
        if role == Qt.ItemDataRole.TextAlignmentRole and self._fields[index.column()].pattern:
            return _RIGHT
        if role == Qt.ItemDataRole.ToolTipRole:
            card = self.card(index)
            lines = card.row.slide, card.numbers, card.remarks, card.own_cells, card.row.review_note
            return "".join(map(plain_tip, filter(None, lines)))
        return None

    def mark_place(self) -> None:
        place, self._is_marking = self._study.walk.place, True
        for view in self._views:
            if place in self._keys:
                row, before = self._keys.index(place), view.currentIndex()
                if (
                    row != before.row()
                ):  # Not after a click, or the list would move under the mouse.
                    view.scrollTo(self.index(min(row + 1, len(self._keys) - 1), 0))
                view.setCurrentIndex(self.index(row, max(0, before.column())))
            else:
                view.selectionModel().clear()
        self._is_marking = False

    def _visit_selected(self, selected: Any) -> None:
        if not self._is_marking and not selected.isEmpty():
            self._visit(selected.indexes()[0])

    def _visit(self, index: QModelIndex) -> None:
        walk, key = self._study.walk, self._keys[index.row()]
        if key != walk.place or walk.current:
            walk.visit(key)

    def _reset(self) -> None:
        if (self._keys, self._fields) != (self._roll.shown, self._roll.fields):
            self.beginResetModel()
            self._keys, self._fields = self._roll.shown, self._roll.fields
            self.endResetModel()
            self.mark_place()

    def _repaint(self) -> None:
        for view in self._views:
            view.viewport().update()
