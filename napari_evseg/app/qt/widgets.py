"""Small widgets and dialogs that the steps share. All of them show users' text as text."""

import html
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

from magicgui.widgets import ComboBox, Container
from qtpy.QtCore import QEventLoop, QRectF, Qt
from qtpy.QtGui import QColor, QLinearGradient, QPainter
from qtpy.QtWidgets import (
    QApplication,
    QComboBox,
    QFileDialog,
    QFrame,
    QHBoxLayout,
    QLabel,
    QProgressDialog,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_evseg.app.qt.layers.looks import PROBABILITY_COLOURS
from napari_evseg.app.qt.preferences import recall, remember
from napari_evseg.app.workspace.on_screen import OnScreen, Question
from napari_evseg.result.result import Result
from src_models.errors import EvsegError
from src_models.support.outputs import InTheWay
from src_models.support.progress import Progress, Steps, outcome

# Small widgets that the steps share. All of them show users' text as text.

PROGRESS_STEPS = 1000
PANEL_WIDTH = 390
_LONGEST_NAME = 20
# Its own background, since no text colour is easy to read in both themes.
_ALERT = "color: #5c1500; background: #ffd9c7; border-radius: 3px; padding: 3px;"


class Note(QLabel):
    """Wrapped plain text."""

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        # A long path must not widen the dock.
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        policy.setHeightForWidth(True)
        self.setSizePolicy(policy)
        self.setText(text)

    def say(self, text: str, is_alert: bool = False) -> None:
        if (style := _ALERT if is_alert and text else "") != self.styleSheet():
            self.setStyleSheet(style)
        self.setText(text)

    def alert(self, text: str) -> None:
        self.say(text, is_alert=True)


class Aside(Note):
    """A note that takes no room while it is empty."""

    def setText(self, text: str) -> None:
        super().setText(text)
        if not text or self.parent():  # With no parent, it would show as a window of its own.
            self.setVisible(bool(text))


class Line(Note):
    """A note of one line, which is cut off where it is too long."""

    def __init__(self) -> None:
        super().__init__()
        self.setWordWrap(False)


def plain_tip(text: str) -> str:
    """A tooltip that shows users' text as text."""
    return f"<p>{html.escape(text)}</p>"


def button_text(name: str) -> str:
    """A user's name for something, short enough for a button, whose text takes & for a key."""
    return (name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…").replace("&", "&&")


def device_chooser() -> Any:
    """Its value is a device's name, as `--device` takes it."""
    gpu = ("Apple GPU (MPS)", "mps") if sys.platform == "darwin" else ("NVIDIA GPU (CUDA)", "cuda")
    return ComboBox(
        label="Device",
        choices=[("Automatic", "auto"), ("CPU", "cpu"), gpu],
        tooltip="Where the model runs. Automatic uses a GPU if there is one that works",
    )


def stack(parent: QWidget, *children: Any, margin: int = 4) -> QVBoxLayout:
    """Lay out Qt and magicgui widgets from the top down."""
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(4)
    for child in children:
        layout.addWidget(getattr(child, "native", child))
    return layout


def scrolled(parent: QWidget, *children: Any) -> QScrollArea:
    """As `stack`, with a scroll bar when the screen is too low."""
    page, area = QWidget(), QScrollArea()
    stack(page, *children).addStretch()
    area.setWidget(page)
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    stack(parent, area, margin=0)
    return area


def row(*widgets: Any, label: str = "", labels: bool = False) -> Any:
    container = Container(widgets=widgets, layout="horizontal", labels=labels, label=label)
    container.margins = (0, 0, 0, 0)
    return container


def column(*widgets: Any) -> Any:
    for widget in widgets:  # magicgui gives a slider's number box no tooltip.
        widget.native.setToolTip(widget.tooltip or "")
    container = Container(widgets=widgets)
    container.margins = (0, 0, 0, 0)
    return container


def narrow_chooser(chooser: Any) -> None:
    chooser.choose_btn.text, chooser.choose_btn.max_width = "…", 32
    chooser.choose_btn.tooltip = "Choose"
    chooser.line_edit.min_width = 80


def show_progress(bar: Any, fraction: float | None) -> None:
    bar.max = 0 if fraction is None else PROGRESS_STEPS
    bar.value = round((fraction or 0) * PROGRESS_STEPS)


def set_choices(box: QComboBox, choices: list[tuple[str, Any]], chosen: Any) -> None:
    """Fill a list with texts and their values. An open list is left alone if nothing changed."""
    if [box.itemText(at) for at in range(box.count())] != [text for text, _ in choices]:
        box.clear()
        box.addItems([text for text, _ in choices])
    box.setCurrentIndex(next((at for at, one in enumerate(choices) if one[1] == chosen), -1))


def narrow_list(tooltip: str) -> QComboBox:
    """A drop-down list that long names do not widen, and that the mouse wheel does not change."""
    box = _SteadyList(toolTip=tooltip)
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    return box


class _SteadyList(QComboBox):
    def wheelEvent(self, event: Any) -> None:
        event.ignore()


def side_by_side(*children: Any, stretched: Any = None) -> QWidget:
    """Lay out Qt and magicgui widgets from left to right."""
    line = QWidget()
    layout = QHBoxLayout(line)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for child in children:
        layout.addWidget(getattr(child, "native", child), int(child is stretched))
    return line


def folded(title: str, *children: Any) -> QWidget:
    """Settings that are rarely needed, behind a button that unfolds them."""
    section, content = QWidget(), QWidget()
    button = QPushButton(f"▸ {title}", checkable=True, toolTip="Show or hide these settings")
    button.setStyleSheet("text-align: left; background: transparent;")
    stack(content, *children, margin=0)
    stack(section, button, content, margin=0)
    content.hide()
    button.toggled.connect(content.setVisible)
    button.toggled.connect(lambda is_open: button.setText(f"{'▾' if is_open else '▸'} {title}"))
    return section


# The key to the probability's colours.

_PALE_TISSUE = QColor(240, 220, 230)


class ColourBar(QWidget):
    def __init__(self) -> None:
        super().__init__(toolTip="The model's probability of tumor, as it is coloured on the slide")
        self.setFixedHeight(18)

    def paintEvent(self, _: Any) -> None:
        gradient = QLinearGradient(0, 0, self.width(), 0)
        for probability, colour in PROBABILITY_COLOURS.items():
            gradient.setColorAt(probability, QColor.fromRgbF(*colour))
        inner, align = QRectF(self.rect()).adjusted(3, 0, -3, 0), Qt.AlignmentFlag
        labels = {align.AlignLeft: "0", align.AlignHCenter: "0.5", align.AlignRight: "1"}
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), _PALE_TISSUE)
            painter.fillRect(self.rect(), gradient)
            painter.setPen(QColor("black"))
            for side, text in labels.items():
                painter.drawText(inner, side | align.AlignVCenter, text)


# For napari's readers and writers, which must return their outcome: a dialog with Cancel.

T = TypeVar("T")
_QUIET_SECONDS = 0.5


class Cancelled(EvsegError):
    """The user stopped it."""


def with_progress(name: str, work: Steps[T]) -> T:
    """The window repaints meanwhile, and takes no input but the dialog's."""
    application = QApplication.instance()
    if application is None or threading.current_thread() is not threading.main_thread():
        return outcome(work)
    latest, cancelled = [Progress("Starting")], threading.Event()

    def report(event: Progress) -> None:
        latest[0] = event
        if cancelled.is_set():
            raise Cancelled(f"{name}: cancelled. Nothing was changed.")

    dialog, label = QProgressDialog(application.activeWindow()), Note()
    dialog.setLabel(label)
    dialog.setWindowTitle("EvSeg")
    dialog.setMinimumWidth(420)
    dialog.setWindowModality(Qt.WindowModality.ApplicationModal)
    dialog.reset()  # Stops its own timer for showing itself.
    dialog.canceled.connect(cancelled.set)
    started, flags = time.monotonic(), QEventLoop.ProcessEventsFlag
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(outcome, work, report)
        while wait([future], timeout=0.03).not_done:
            if time.monotonic() - started > _QUIET_SECONDS and not cancelled.is_set():
                label.say(f"{name}: {latest[0].text}")
                dialog.show()
                dialog.setMaximum(0 if latest[0].fraction is None else PROGRESS_STEPS + 1)
                dialog.setValue(round((latest[0].fraction or 0) * PROGRESS_STEPS))
            application.processEvents(
                flags.AllEvents if dialog.isVisible() else flags.ExcludeUserInputEvents
            )
    dialog.hide()
    dialog.deleteLater()
    return future.result()


# Asking where a file is to go, and whether it may replace another.


def ask_where(
    parent: QWidget, result: Result, what: str, kind: str, suffix: str, others: Collection[str] = ()
) -> Path | None:
    """A path that ends in `suffix`, unless the user typed one of `others`. None if they gave up."""
    stem = Path(result.provenance.slide.name).stem
    suggested = Path(recall("export/folder", str(Path.home())), f"{stem}-{what}{suffix}")
    unasked = QFileDialog.Option.DontConfirmOverwrite  # `save` asks, if anything would be lost.
    name = QFileDialog.getSaveFileName(parent, "Export", str(suggested), kind, "", unasked)[0]
    if not name:
        return None
    remember("export/folder", str(Path(name).parent))
    if not name.lower().endswith((suffix, *others)):
        name += suffix
    return Path(name).absolute()


def save(screen: OnScreen, write: Callable[[bool], None], overwrite: bool = False) -> None:
    """Call `write` with whether it may overwrite. It may only once the user has agreed."""
    try:
        write(overwrite)
    except InTheWay as refusal:
        screen.ask(Question(refusal.question, "Replace", lambda: save(screen, write, True)))
    except EvsegError as error:
        screen.alert(str(error))
