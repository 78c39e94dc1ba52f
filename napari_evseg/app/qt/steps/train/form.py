"""The Train step's controls, its curves and its comparison of two models."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox, FileEdit, FloatSpinBox, LineEdit, PushButton
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPixmap, QPolygonF
from qtpy.QtWidgets import (
    QGridLayout,
    QLabel,
    QListWidget,
    QListWidgetItem,
    QProgressBar,
    QSizePolicy,
    QStackedWidget,
    QWidget,
)

from napari_evseg.app.qt.preferences import remembered
from napari_evseg.app.qt.widgets import (
    Aside,
    Note,
    column,
    device_chooser,
    folded,
    narrow_chooser,
    row,
    scrolled,
    side_by_side,
    stack,
)
from napari_evseg.retraining.running import Plan, models_folder
from src_models.errors import EvsegError
from src_models.evseg.bundle import STARTER

RESULTS, PATCHES = "Corrected results", "A patch folder"
_FEW_POINTS = 12
_SIDE = 150
_LEGEND = (
    "Where they differ most. Green is the model's tumor, yellow outlines yours, dark is unlabelled."
)


class Curve(QWidget):
    """A small plot of one figure of a training run against its steps."""

    def __init__(self, title: str, colour: str) -> None:
        super().__init__()
        self._title, self._colour = title, QColor(colour)
        self.points: list[tuple[int, float]] = []
        self.setFixedHeight(80)

    def set(self, points: list[tuple[int, float]]) -> None:
        """Draw these points, each a step and a value."""
        self.points = points
        self.update()

    def paintEvent(self, _: Any) -> None:
        frame = QRectF(self.rect()).adjusted(2, 18, -2, -2)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            latest = f": {self.points[-1][1]:.1f}" if self.points else ""
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignTop, self._title + latest)
            painter.setPen(QColor(128, 128, 128, 120))
            painter.drawRect(frame)
            if not self.points:
                return
            steps, values = np.array(self.points).T
            inner = frame.adjusted(4, 4, -4, -4)
            x = inner.left() + inner.width() * steps / steps.max()
            middle, span = (values.min() + values.max()) / 2, max(np.ptp(values), 1)
            y = inner.center().y() - inner.height() * (values - middle) / span
            line = [QPointF(*point) for point in zip(x, y, strict=True)]
            painter.setPen(QPen(self._colour, 1.5))
            painter.drawPolyline(QPolygonF(line))
            for point in line if len(line) < _FEW_POINTS else ():
                painter.drawEllipse(point, 2, 2)


class ComparisonView(QWidget):
    """Shows the old and the new model's masks side by side."""

    def __init__(self) -> None:
        super().__init__()
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(3)
        self.pictures: list[QLabel] = []
        self._grid.addWidget(Note(_LEGEND), 0, 0, 1, 2)
        for place, title in enumerate(("Old model", "New model")):
            self._grid.addWidget(QLabel(title), 1, place)
        self.hide()

    def set(self, pairs: list[tuple[str, str]]) -> None:
        """Show pairs of the old and the new model's picture of a patch, each in Base64."""
        while self.pictures:
            self.pictures.pop().deleteLater()
        for line, pair in enumerate(pairs, 2):
            for place, encoded in enumerate(pair):
                picture, label = QPixmap(), QLabel()
                picture.loadFromData(base64.b64decode(encoded))
                fit = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
                label.setPixmap(picture.scaled(_SIDE, _SIDE, *fit))
                self._grid.addWidget(label, line, place)
                self.pictures.append(label)
        self.setVisible(bool(pairs))


class TrainForm:
    """The Train step's controls, laid out in `parent`."""

    def __init__(self, parent: QWidget) -> None:
        self.kind = ComboBox(
            label="Learn from", choices=[RESULTS, PATCHES], tooltip="Where the labels come from"
        )
        self.results = QListWidget(
            toolTip="Results that have marks or passed review. Tick those to learn from"
        )
        self.results.setFixedHeight(52)
        self.add = PushButton(text="Add a result…", tooltip="One that is not in the results folder")
        self.patches = FileEdit(label="Folder", mode="d", tooltip="With image/ and mask/")
        self.mpp = LineEdit(label="µm per pixel", tooltip="Of the patches")
        self.mpp.native.setPlaceholderText("from patches.csv")
        self.values = LineEdit(label="Tumor values", tooltip="If the masks have several classes")
        self.ignored = LineEdit(label="Ignored", tooltip="The masks' values for unlabelled")
        self.parent = LineEdit(
            label="Start from", value=STARTER, tooltip="starter, a folder or an id"
        )
        self.bank = FileEdit(label="Bank", filter="*.json", tooltip="Evidence statements")
        self.bank.line_edit.native.setPlaceholderText("the model's own")
        self.name = LineEdit(label="Name", tooltip="Of the new model, and of its folder")
        self.name.native.setPlaceholderText("the date")
        self.organ = LineEdit(
            label="Organ", tooltip="What the labelled tissue is. The card says it"
        )
        self.organ.native.setPlaceholderText("such as breast")
        self.minutes = FloatSpinBox(
            label="Minutes", value=5, min=0.1, max=10_000, step=1,
            tooltip="The most time to take. It ends sooner if more would not help",
        )  # fmt: skip
        self.minutes.native.setDecimals(1)
        remembered("train/minutes", self.minutes)
        self.device = remembered("train/device", device_chooser())
        self.train = PushButton(text="Train", tooltip="Make a new model. The old one stays")
        self.stop = PushButton(text="Stop", enabled=False, tooltip="It can be resumed")
        self.resume = PushButton(text="Resume", enabled=False, tooltip="The run that was stopped")
        self.use = PushButton(
            text="Segment with the new model", enabled=False, tooltip="Corrections are kept"
        )
        self.progress = QProgressBar()
        self.amounts, self.warning, self.status, self.verdict, self.lack = (
            Aside() for _ in range(5)
        )
        self.loss, self.validation = Curve("Loss", "#f0a030"), Curve("Validation score", "#30c080")
        self.comparison, self.curves = ComparisonView(), side_by_side(self.loss, self.validation)
        for chooser in (self.patches, self.bank):
            narrow_chooser(chooser)

        listing, self._sources = QWidget(), QStackedWidget()
        stack(listing, self.results, self.add, margin=0)
        values = row(self.values, self.ignored, labels=True)
        folder = QWidget()
        stack(folder, column(self.patches, self.mpp), values, margin=0)
        for source in (listing, folder):
            self._sources.addWidget(source)
        self._sources.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        naming = row(self.name, self.organ, labels=True)
        self.rare = folded("More settings", column(self.parent, self.bank, self.device))
        self.settings = QWidget()
        stack(self.settings, column(self.kind), self._sources, naming, margin=0)
        buttons = side_by_side(QLabel("Minutes"), self.minutes, self.train, self.stop, self.resume)
        outcome = self.progress, self.status, self.verdict, self.curves, self.comparison
        labels = self.lack, self.amounts, self.warning
        scrolled(parent, self.settings, buttons, self.use, self.rare, *outcome, *labels)
        self.progress.hide()
        self.curves.hide()
        self.kind.native.currentIndexChanged.connect(self._sources.setCurrentIndex)

    def listed(self) -> dict[Path, bool]:
        """Return the listed results, each with whether it is ticked."""
        items = map(self.results.item, range(self.results.count()))
        return {
            Path(item.data(Qt.ItemDataRole.UserRole)): item.checkState() == Qt.CheckState.Checked
            for item in items
        }

    def list(self, results: dict[Path, bool]) -> None:
        self.results.clear()
        for path, is_ticked in results.items():
            item = QListWidgetItem(path.name)
            item.setData(Qt.ItemDataRole.UserRole, str(path))
            item.setCheckState(Qt.CheckState.Checked if is_ticked else Qt.CheckState.Unchecked)
            self.results.addItem(item)

    def plan(self, models: Path, slides: tuple[str, ...] = ()) -> Plan:
        """Return the plan that the form describes, still without the model's name.

        A model that learns from a patch folder goes into `models`.
        """
        plan = Plan(
            out=models / "model",
            slides=slides,
            parent=self.parent.value.strip().strip('"') or STARTER,
            bank=_path(self.bank),
            minutes=self.minutes.value,
            device=self.device.value,
            organ=self.organ.value.strip() or None,
        )
        if self.kind.value == RESULTS:
            results = tuple(path for path, is_ticked in self.listed().items() if is_ticked)
            if not results:
                raise EvsegError("Correct a result first, or tick one.")
            out = models_folder(results, models) / plan.out.name
            return plan.model_copy(update={"results": results, "out": out})
        if not (folder := _path(self.patches)):
            raise EvsegError("Choose a patch folder.")
        try:
            mpp = float(self.mpp.value.replace(",", ".")) if self.mpp.value.strip() else None
        except ValueError:
            raise EvsegError(f"{self.mpp.value} is not a number of microns per pixel.") from None
        tumor, ignored = (field.value.strip() or None for field in (self.values, self.ignored))
        values = {"tumor_values": tumor, "ignore_values": ignored}
        return plan.model_copy(update={"patches": folder, "mpp": mpp, **values})


def _path(chooser: FileEdit) -> Path | None:
    text = chooser.line_edit.value.strip().strip('"')
    return Path(text).expanduser().absolute() if text else None
