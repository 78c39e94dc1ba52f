"""What floats over the canvas: an overview map, and the key to the colours."""

from contextlib import suppress
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent, QObject, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QLinearGradient, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_evseg.app.qt.input import OverlayHider
from napari_evseg.app.qt.layers import geometry
from napari_evseg.app.qt.layers.looks import PROBABILITY_COLOURS
from napari_evseg.app.qt.napari_private import canvas_widget
from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.widgets import Aside, stack
from napari_evseg.app.workspace.wording import legend_of
from napari_evseg.result.pyramids import TUMOR_OPACITY, TUMOR_RGB
from src_models.errors import EvsegError
from src_models.windows import Box

_INSET, _MAP_SIDE, _KEY_WIDTH = 6, 140, 350
_LEAST_FRAME = 7
_PALE_TISSUE = QColor(240, 220, 230)


class OverviewMap(QWidget):
    """The whole slide with its tumor, and a frame around the view. A click or a drag goes there.

    It shows only while a part of the slide is out of view.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(canvas_widget(session.viewer), toolTip="Click or drag to go there")
        self._session, self._viewer = session, session.viewer
        self._box = Box(0, 0, 1, 1)
        """The part of the slide that the map shows, in level-0 pixels."""
        self._slide: QImage | None = None
        self._tumor: QImage | None = None
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.hide()
        self.parent().installEventFilter(self)
        self._viewer.scene.camera.events.connect(self.refresh)
        session.layers.display.events.overview.connect(self.refresh)  # type: ignore[attr-defined]
        session.workspace.switched.connect(self._begin)
        session.workspace.mask_changed.connect(self._forget_tumor)

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.refresh()
        return False

    def mousePressEvent(self, event: Any) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: Any) -> None:
        if (layer := self._session.slides.layer) is not None:
            at = np.divide((event.position().y(), event.position().x()), self._zoom)
            pixel = np.add(at.clip(0, self._box.shape), (self._box.top, self._box.left))
            self._viewer.scene.camera.center = tuple(layer.data_to_world(pixel - 0.5))

    def mouseReleaseEvent(self, _: Any) -> None:
        """Keep the event from the canvas, where a tool would take it."""

    def paintEvent(self, _: Any) -> None:
        if (layer := self._session.slides.layer) is None:
            return
        self._read_pictures(layer)
        box, (height, width) = self._box, geometry.finest_level(layer).shape[:2]
        whole = QRectF(*np.multiply((-box.left, -box.top, width, height), self._zoom))
        corners = geometry.to_pixels(layer, geometry.visible_corners(self._viewer))
        corners = (corners - (box.top, box.left)) * self._zoom
        middle = corners.mean(0)  # At a high zoom, the true frame would be too small to see.
        corners = middle + (corners - middle) * max(1, _LEAST_FRAME / np.ptp(corners, axis=0).max())
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            for picture in (self._slide, self._tumor):
                if picture is not None:
                    painter.drawImage(whole, picture)
            painter.setPen(QColor("black"))
            painter.drawRect(self.rect().adjusted(0, 0, -1, -1))
            painter.setPen(QPen(QColor("red"), 2))
            painter.drawPolygon(QPolygonF([QPointF(x, y) for y, x in corners]))

    @property
    def _zoom(self) -> float:
        return _MAP_SIDE / max(self._box.shape)

    def _begin(self) -> None:
        self._slide = self._tumor = None
        self.refresh()

    def _forget_tumor(self) -> None:
        self._tumor = None
        self.update()

    def refresh(self, *_: object) -> None:
        session, layer = self._session, self._session.slides.layer
        is_wanted = session.layers.display.overview and geometry.is_plain_view(self._viewer)
        if layer is None or not (is_wanted and session.slides.is_watching):
            self.hide()
            return
        self._box = box = geometry.scanned_box(layer, session.workspace.slide)
        height, width = (max(1, round(side * self._zoom)) for side in box.shape)
        self.setGeometry(self.parent().width() - width - _INSET, _INSET, width, height)
        self.setVisible(geometry.visible_box(self._viewer, layer).grown(1) & box != box)
        self.update()

    def _read_pictures(self, layer: Any) -> None:
        """Read the coarsest levels, which napari has already read for its layer list."""
        if self._slide is None:
            pixels = _thinned(layer.data[-1] if layer.multiscale else layer.data)[..., :3]
            rgb = np.interp(pixels, layer.contrast_limits, (0, 255))
            self._slide = _image(np.dstack([rgb, np.full(rgb.shape[:2], 255)]))
        if self._tumor is None and (result := self._session.workspace.result):
            with suppress(EvsegError):  # The header tells of a damaged result.
                is_tumor = _thinned(result.mask[-1])[..., None] > 0
                self._tumor = _image(is_tumor * np.r_[TUMOR_RGB, 255 * TUMOR_OPACITY])


def _thinned(level: Any) -> np.ndarray:
    step = max(1, max(level.shape[:2]) // (2 * _MAP_SIDE))
    return np.asarray(level[::step, ::step])


def _image(rgba: np.ndarray) -> QImage:
    content, (height, width) = rgba.astype(np.uint8).tobytes(), rgba.shape[:2]
    return QImage(content, width, height, QImage.Format.Format_RGBA8888).copy()


class ColourBar(QWidget):
    """The colours of the probability layer, from 0 to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(18)

    def paintEvent(self, _: Any) -> None:
        gradient = QLinearGradient(0, 0, self.width(), 0)
        for probability, colour in PROBABILITY_COLOURS.items():
            gradient.setColorAt(probability, QColor.fromRgbF(*colour))
        inner, align = QRectF(self.rect()).adjusted(3, 0, -3, 0), Qt.AlignmentFlag
        labels = {
            align.AlignLeft: "Probability 0",
            align.AlignHCenter: "0.5",
            align.AlignRight: "1",
        }
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), _PALE_TISSUE)
            painter.fillRect(self.rect(), gradient)
            painter.setPen(QColor("black"))
            for side, text in labels.items():
                painter.drawText(inner, side | align.AlignVCenter, text)


class ColourKey(QWidget):
    """Says what the colours on the slide mean. Clicks pass through it."""

    def __init__(self, session: Session, hider: OverlayHider) -> None:
        super().__init__(canvas_widget(session.viewer))
        self._workspace, self._display = session.workspace, session.layers.display
        self._hider, self._slides = hider, session.slides
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.text, self.bar = Aside(), ColourBar()
        self._layout = stack(self, self.text, self.bar, margin=2)
        self.hide()
        for signal in (self._workspace.changed, self._workspace.review.listed, hider.toggled):
            signal.connect(self.refresh)
        self._display.events.probability.connect(self.refresh)  # type: ignore[attr-defined]

    def refresh(self, *_: object) -> None:
        text = legend_of(self._workspace)
        has_bar = self._display.probability and self._workspace.result is not None
        self.text.say(text)
        self.bar.setVisible(has_bar)
        height = max(self._layout.heightForWidth(_KEY_WIDTH), self._layout.minimumSize().height())
        self.setGeometry(_INSET, _INSET, _KEY_WIDTH, height)
        is_wanted = self._slides.is_watching and not self._hider.is_hiding
        self.setVisible(is_wanted and bool(text or has_bar))
