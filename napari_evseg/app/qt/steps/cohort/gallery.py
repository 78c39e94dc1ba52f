"""The cohort's gallery: its cards, their order, and its own window."""

from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, QObject, QRect, QSize, Qt, Signal
from qtpy.QtGui import QColor, QFont, QFontMetrics, QPainter, QPixmap, QPixmapCache
from qtpy.QtWidgets import (
    QAbstractItemView,
    QHeaderView,
    QLineEdit,
    QListView,
    QPushButton,
    QStyle,
    QStyledItemDelegate,
    QTableView,
    QTabWidget,
    QWidget,
)

from napari_evseg.app.qt.widgets import (
    Note,
    narrow_list,
    plain_tip,
    set_choices,
    side_by_side,
    stack,
)
from napari_evseg.app.workspace.cohort import OpenCohort
from napari_evseg.app.workspace.cohort_cards import Cards
from napari_evseg.cohort.gallery import FILTERS, SUSPECT, Card

_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_GAP, _LINES, _TILE_WIDTH, _TILE_PICTURE_HEIGHT = 3, 3, 232, 150
# Each has its own background, so that it reads in both themes.
_SUSPECT = "#5c1500", "#ffd9c7"
_VERDICTS = {"pass": ("#ffffff", "#1b6e3c"), "fail": ("#ffffff", "#a8201a")}
_SELECTED, _BLANK = QColor(80, 120, 230, 120), QColor(128, 128, 128, 50)
_HINT = "A click puts a slide on screen. A double click also closes this window."
_SEARCH = "A name, a note or your own cells. Or tissue, such as necrosis: then press Enter"
_WIDEST_COLUMN, _ROWS_MEASURED = 260, 30


class CardModel(QAbstractTableModel):
    """The cards as a Qt table. Only the rows on screen are ever formatted or drawn.

    All its views select the slide on screen, and a click in any of them opens a slide.
    """

    def __init__(self, cohort: OpenCohort, parent: QObject) -> None:
        super().__init__(parent)
        self._cohort, self._cards = cohort, cohort.cards
        self._keys, self._fields = self._cards.shown, self._cards.fields
        self._views: list[QAbstractItemView] = []
        self._is_selecting = False
        self._cards.arranged.connect(self._reset)
        self._cards.changed.connect(self._repaint)
        cohort.thumbnails.drawn.connect(self._repaint)
        cohort.walk.moved.connect(self.select_place)

    def attach(self, view: QAbstractItemView) -> None:
        view.setModel(self)
        view.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        view.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        view.selectionModel().selectionChanged.connect(self._visit_selected)
        view.clicked.connect(self._visit)
        self._views.append(view)
        self.select_place()

    def card(self, index: QModelIndex) -> Card:
        return self._cards.by_key[self._keys[index.row()]]

    def found(self, card: Card) -> str:
        """Say how much of a slide's tissue the search has found, if one has run."""
        return f"{field.text(card) or '?'}{field.title}" if (field := self._cards.found) else ""

    def picture(self, card: Card) -> QPixmap:
        """Return a card's picture, which is a null pixmap while it has none."""
        name, pixmap = f"evseg {card.row.result} {card.row.mask_state}", QPixmap()
        if (known := QPixmapCache.find(name)) is not None:
            return known
        if (content := self._cohort.thumbnails.of(card.row)) and pixmap.loadFromData(content):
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
            lines = (
                card.row.slide,
                card.headline,
                card.remarks,
                card.own_cells,
                card.row.review_note,
            )
            return "".join(map(plain_tip, filter(None, lines)))
        return None

    def select_place(self) -> None:
        place, self._is_selecting = self._cohort.walk.place, True
        for view in self._views:
            if place in self._keys:
                row, before = self._keys.index(place), view.currentIndex()
                # Not after a click, or the list would move under the mouse.
                if row != before.row():
                    view.scrollTo(self.index(min(row + 1, len(self._keys) - 1), 0))
                view.setCurrentIndex(self.index(row, max(0, before.column())))
            else:
                view.selectionModel().clear()
        self._is_selecting = False

    def _visit_selected(self, selected: Any) -> None:
        if not self._is_selecting and not selected.isEmpty():
            self._visit(selected.indexes()[0])

    def _visit(self, index: QModelIndex) -> None:
        walk, key = self._cohort.walk, self._keys[index.row()]
        if key != walk.place or walk.current:
            walk.visit(key)

    def _reset(self) -> None:
        if (self._keys, self._fields) != (self._cards.shown, self._cards.fields):
            self.beginResetModel()
            self._keys, self._fields = self._cards.shown, self._cards.fields
            self.endResetModel()
            self.select_place()

    def _repaint(self) -> None:
        for view in self._views:
            view.viewport().update()


class CardList(QListView):
    """Cards under each other, or as `tiles` side by side."""

    def __init__(self, model: CardModel, *, tiles: bool = False) -> None:
        super().__init__(uniformItemSizes=True, isWrapping=tiles)
        self.setFlow(QListView.Flow.LeftToRight if tiles else QListView.Flow.TopToBottom)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setItemDelegate(_CardPainter(model, tiles, self))
        model.attach(self)

    def keyboardSearch(self, _: str) -> None:
        """Do nothing, since a stray letter must not open another slide."""


class _CardPainter(QStyledItemDelegate):
    """Draws a card's picture, name, numbers and tags. Users' text is never markup."""

    def __init__(self, model: CardModel, tiles: bool, parent: QWidget) -> None:
        super().__init__(parent)
        self._model, self._tiles = model, tiles

    def sizeHint(self, option: Any, _: Any) -> QSize:
        line = option.fontMetrics.height() + 1
        if self._tiles:
            return QSize(_TILE_WIDTH, _TILE_PICTURE_HEIGHT + (_LINES + 1) * line + 5 * _GAP)
        return QSize(1, _LINES * line + 2 * _GAP + 2)

    def paint(self, painter: QPainter, option: Any, index: Any) -> None:
        card, area = self._model.card(index), option.rect.adjusted(_GAP, _GAP, -_GAP, -_GAP)
        painter.save()
        painter.setClipRect(option.rect)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, _SELECTED)
        frame = QRect(area)
        if self._tiles:
            frame.setHeight(_TILE_PICTURE_HEIGHT)
            area.setTop(frame.bottom() + _GAP)
        else:
            frame.setWidth(round(1.35 * area.height()))
            area.setLeft(frame.right() + 2 * _GAP)
        _picture(painter, frame, self._model.picture(card))
        self._write(painter, option, area, card)
        painter.restore()

    def _write(self, painter: QPainter, option: Any, area: QRect, card: Card) -> None:
        row, height, ink = card.row, option.fontMetrics.height() + 1, option.palette.text().color()
        first, second, third, fourth = (
            QRect(area.left(), area.top() + n * height, area.width(), height) for n in range(4)
        )
        bold = QFont(option.font)
        bold.setBold(True)
        painter.setFont(option.font)
        if row.review:
            _tag(painter, first, row.review, _VERDICTS.get(row.verdict, _SUSPECT), at_end=True)
        for kind in row.suspect:
            _tag(painter, third, kind, _SUSPECT, at_end=False)
        painter.setPen(ink)
        _text(
            painter,
            second,
            " · ".join(filter(None, (self._model.found(card), card.headline, card.change))),
        )
        note = f"“{row.review_note}”" if row.review_note else ""
        if self._tiles:
            _text(painter, third, note)
            _text(painter, fourth, card.own_cells)
        else:
            _text(painter, third, " ".join(filter(None, (note, card.own_cells))))
        painter.setFont(bold)
        _text(painter, first, row.slide, Qt.TextElideMode.ElideMiddle)


def _picture(painter: QPainter, frame: QRect, picture: QPixmap) -> None:
    painter.fillRect(frame, _BLANK)
    if not picture.isNull():
        ratio, keeping = painter.device().devicePixelRatio(), Qt.AspectRatioMode.KeepAspectRatio
        place = QRect(frame.topLeft(), picture.size().scaled(frame.size(), keeping))
        place.moveCenter(frame.center())
        smooth = Qt.TransformationMode.SmoothTransformation
        painter.drawPixmap(place, picture.scaled(place.size() * ratio, keeping, smooth))


def _text(
    painter: QPainter, line: QRect, text: str, elide: Any = Qt.TextElideMode.ElideRight
) -> None:
    fitting = QFontMetrics(painter.font()).elidedText(" ".join(text.split()), elide, line.width())
    painter.drawText(line, Qt.AlignmentFlag.AlignVCenter, fitting)


def _tag(painter: QPainter, line: QRect, text: str, colours: tuple[str, str], at_end: bool) -> None:
    """Draw a tag at one end of a line, and take its room from the line."""
    tag, width = QRect(line), painter.fontMetrics().horizontalAdvance(text) + 2 * _GAP
    if at_end:
        tag.setLeft(line.right() - width)
        line.setRight(tag.left() - _GAP)
    else:
        tag.setWidth(width)
        line.setLeft(tag.right() + _GAP + 1)
    painter.fillRect(tag, QColor(colours[1]))
    painter.setPen(QColor(colours[0]))
    painter.drawText(tag, Qt.AlignmentFlag.AlignCenter, text)


class Arranging(QWidget):
    """The controls that filter and sort the gallery."""

    def __init__(self, cards: Cards) -> None:
        super().__init__()
        self._cards = cards
        self.filter, self.order = narrow_list("Which slides to show"), narrow_list("Their order")
        self.reverse = QPushButton("↑↓", checkable=True, toolTip="Reverse the order")
        self.search = QLineEdit(placeholderText="Find", toolTip=_SEARCH)
        line = side_by_side(self.filter, self.order, self.reverse, self.search)
        for place, stretch in enumerate((5, 6, 0, 4)):
            line.layout().setStretch(place, stretch)
        self.search.setMinimumWidth(40)
        stack(self, line, margin=0)
        self.filter.activated.connect(lambda at: cards.arrange(filter=list(FILTERS)[at]))
        self.order.activated.connect(
            lambda at: cards.arrange(by=cards.fields[at], descending=False)
        )
        self.reverse.clicked.connect(lambda is_on: cards.arrange(descending=is_on))
        self.search.textEdited.connect(lambda text: cards.arrange(search=text))
        self.search.returnPressed.connect(cards.find_tissue)
        cards.arranged.connect(self._show)
        self._show()

    def _show(self) -> None:
        view, fields = self._cards.view, self._cards.fields
        set_choices(self.filter, [(name, name) for name in FILTERS], view.filter)
        titles = ("Suspect first" if field is SUSPECT else f"By {field.title}" for field in fields)
        set_choices(self.order, list(zip(titles, fields, strict=True)), view.by)
        for box in (self.filter, self.order):
            box.view().setMinimumWidth(box.view().sizeHintForColumn(0) + 30)
        self.reverse.setChecked(view.descending)
        if self.search.text() != view.search:
            self.search.setText(view.search)


class GalleryWindow(QWidget):
    """Many pictures, or a table of every column. It may cover the slide, so it takes no verdict."""

    toggled = Signal()

    def __init__(self, cards: Cards, model: CardModel, parent: QWidget) -> None:
        super().__init__(parent, Qt.WindowType.Window)
        self._cards = cards
        self.arranging = Arranging(cards)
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
        cards.arranged.connect(self._show)
        self.resize(parent.size() * 0.9)

    def showEvent(self, _: Any) -> None:
        self._show()
        self.toggled.emit()

    def hideEvent(self, _: Any) -> None:
        self.toggled.emit()

    def _sort(self, section: int) -> None:
        view, field = self._cards.view, self._cards.fields[section]
        self._cards.arrange(by=field, descending=field == view.by and not view.descending)

    def _show(self) -> None:
        view, fields, header = self._cards.view, self._cards.fields, self.table.horizontalHeader()
        self.setWindowTitle(f"Gallery of {self._cards.folder.name}")
        if self.isVisible() and view.by in fields:
            order = Qt.SortOrder.DescendingOrder if view.descending else Qt.SortOrder.AscendingOrder
            header.setSortIndicator(fields.index(view.by), order)
            header.resizeSections(QHeaderView.ResizeMode.ResizeToContents)
