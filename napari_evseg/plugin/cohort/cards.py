"""Drawing a slide's card: its picture, name, numbers and tags. Users' text is never markup."""

from typing import Any

from qtpy.QtCore import QRect, QSize, Qt
from qtpy.QtGui import QColor, QFont, QFontMetrics, QPainter, QPixmap
from qtpy.QtWidgets import QListView, QStyle, QStyledItemDelegate, QWidget

from napari_evseg.cohorts.reviewing.gallery import Card
from napari_evseg.plugin.cohort.model import CardModel

_GAP, _LINES, _TILE_WIDTH, _TILE_PICTURE_HEIGHT = 3, 3, 232, 150
# Each has its own background, so that it reads in both themes.
_SUSPECT = "#5c1500", "#ffd9c7"
_VERDICTS = {"pass": ("#ffffff", "#1b6e3c"), "fail": ("#ffffff", "#a8201a")}
_SELECTED, _BLANK = QColor(80, 120, 230, 120), QColor(128, 128, 128, 50)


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
        """A stray letter must not open another slide."""


class _CardPainter(QStyledItemDelegate):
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
            _tag(painter, first, row.review, _VERDICTS.get(row.review, _SUSPECT), at_end=True)
        for kind in row.suspect:
            _tag(painter, third, kind, _SUSPECT, at_end=False)
        painter.setPen(ink)
        _text(painter, second, " · ".join(filter(None, (card.numbers, card.change))))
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
