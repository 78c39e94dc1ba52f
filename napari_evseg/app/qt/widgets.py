"""Small widgets and dialogs that the steps share. All of them show users' text as text.

No control may move while the panel is used. So text that changes stands below the last control, in
a `Line` or in a `Room`, and a control that does not apply is disabled, never hidden.
"""

import html
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

from magicgui.widgets import ComboBox, Container
from qtpy.QtCore import QEventLoop, QSize, Qt
from qtpy.QtGui import QPainter
from qtpy.QtWidgets import (
    QApplication,
    QComboBox,
    QFileDialog,
    QFrame,
    QHBoxLayout,
    QLabel,
    QProgressBar,
    QProgressDialog,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_evseg.app.qt.preferences import recall, remember
from napari_evseg.app.workspace.on_screen import OnScreen, Question
from napari_evseg.result.result import Result
from src_models.errors import EvsegError
from src_models.support.outputs import InTheWay
from src_models.support.progress import Progress, Steps, outcome

_PROGRESS_STEPS = 1000
PANEL_WIDTH = 390
_LONGEST_NAME = 20
# Its own background, since no text colour is easy to read in both themes.
_ALERT = "color: #5c1500; background: #ffd9c7; border-radius: 3px; padding: 3px;"


class Note(QLabel):
    """A label of wrapped plain text, which can be styled as an alert."""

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
    """A note that takes no room while it is empty. It moves whatever stands below it."""

    def setText(self, text: str) -> None:
        super().setText(text)
        if not text or self.parent():  # With no parent, it would show as a window of its own.
            self.setVisible(bool(text))


class Line(Note):
    """A note of one line. Its tooltip has what does not fit."""

    def __init__(self) -> None:
        super().__init__()
        self.setWordWrap(False)
        self.setSizePolicy(QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed))

    def sizeHint(self) -> QSize:
        return QSize(0, self.fontMetrics().height() + 3)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()

    def setText(self, text: str) -> None:
        super().setText(" ".join(text.splitlines()))
        self.setToolTip(plain_tip(text) if text else "")

    def paintEvent(self, _: Any) -> None:
        area, ending = self.contentsRect(), Qt.TextElideMode.ElideRight
        fitting = self.fontMetrics().elidedText(self.text(), ending, area.width())
        with QPainter(self) as painter:
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, fitting)


def plain_tip(text: str) -> str:
    """Escape a text for a tooltip, which Qt would otherwise read as HTML."""
    return f"<p>{html.escape(text)}</p>"


def button_text(name: str) -> str:
    """Shorten a user's name for a button, and escape &, which Qt would take for a shortcut."""
    return (name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…").replace("&", "&&")


def device_chooser() -> Any:
    """Return a drop-down list whose value is a device's name, as `--device` takes it."""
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


class Page(QScrollArea):
    """Widgets from the top down, which scroll if they must. The scroll bar never narrows them."""

    def __init__(self, *children: Any, margin: int = 0) -> None:
        super().__init__(widgetResizable=True)
        page, bar = QWidget(), self.verticalScrollBar()
        layout = stack(page, *children)
        layout.setContentsMargins(margin, margin, 0, margin)
        layout.addStretch()
        self.setWidget(page)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        bar.setStyleSheet("QScrollBar:vertical { width: 8px; }")
        bar.hide()
        bar.rangeChanged.connect(self._show_bar)

    def _show_bar(self, _: int, most: int) -> None:
        self.verticalScrollBar().setVisible(most > 0)


def scrolled(parent: QWidget, *children: Any) -> Page:
    """Fill `parent` with a page of widgets."""
    stack(parent, page := Page(*children, margin=3), margin=0)
    return page


class Room(Page):
    """A page as high as some lines of text, whatever its notes say and whichever of them show."""

    def __init__(self, lines: int, *children: Any) -> None:
        super().__init__(*children)
        self._lines = lines
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def sizeHint(self) -> QSize:
        return QSize(0, self._lines * (self.fontMetrics().height() + 1) + 6)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()


def row(*widgets: Any, label: str = "", labels: bool = False) -> Any:
    """Put magicgui widgets side by side, in a container that can go into a `column`."""
    container = Container(widgets=widgets, layout="horizontal", labels=labels, label=label)
    container.margins = (0, 0, 0, 0)
    return container


def column(*widgets: Any) -> Any:
    """Put magicgui widgets under each other, each beside its label."""
    for widget in widgets:  # magicgui gives a slider's number box no tooltip.
        widget.native.setToolTip(widget.tooltip or "")
    container = Container(widgets=widgets)
    container.margins = (0, 0, 0, 0)
    return container


def narrow_chooser(chooser: Any) -> None:
    """Make a magicgui file chooser narrow enough for the dock."""
    chooser.choose_btn.text, chooser.choose_btn.max_width = "…", 32
    chooser.choose_btn.tooltip = "Choose"
    chooser.line_edit.min_width = 80


def show_progress(bar: QProgressBar, fraction: float | None) -> None:
    """Set a progress bar. It is never animated: with no GPU, that takes a core from the work."""
    bar.setValue(round((fraction or 0) * bar.maximum()))


def set_choices(box: QComboBox, choices: list[tuple[str, Any]], chosen: Any) -> None:
    """Fill a list with texts and their values. An open list is left alone if nothing changed."""
    if [box.itemText(at) for at in range(box.count())] != [text for text, _ in choices]:
        box.clear()
        box.addItems([text for text, _ in choices])
    values = [value for _, value in choices]
    box.setCurrentIndex(values.index(chosen) if chosen in values else -1)


def narrow_list(tooltip: str) -> QComboBox:
    """Return a drop-down list that long names do not widen, and the mouse wheel does not change."""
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
    """Put rarely needed settings behind a button that unfolds them. No control may follow it."""
    section, content = QWidget(), QWidget()
    button = QPushButton(f"▸ {title}", checkable=True, toolTip="Show or hide these settings")
    button.setStyleSheet("text-align: left; background: transparent;")
    stack(content, *children, margin=0)
    stack(section, button, content, margin=0)
    content.hide()
    button.toggled.connect(content.setVisible)
    button.toggled.connect(lambda is_open: button.setText(f"{'▾' if is_open else '▸'} {title}"))
    return section


T = TypeVar("T")
_QUIET_SECONDS = 0.5


class Cancelled(EvsegError):
    """The user clicked Cancel in the dialog of `with_progress`."""


def with_progress(name: str, work: Steps[T]) -> T:
    """Do slow work behind a modal dialog with Cancel, and return its outcome.

    This is for napari's readers and writers, which cannot answer later. The window repaints
    meanwhile.
    """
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
                dialog.setMaximum(0 if latest[0].fraction is None else _PROGRESS_STEPS + 1)
                dialog.setValue(round((latest[0].fraction or 0) * _PROGRESS_STEPS))
            application.processEvents(
                flags.AllEvents if dialog.isVisible() else flags.ExcludeUserInputEvents
            )
    dialog.hide()
    dialog.deleteLater()
    return future.result()


def ask_where(
    parent: QWidget, result: Result, what: str, kind: str, suffix: str, others: Collection[str] = ()
) -> Path | None:
    """Ask where to save a file of a result. Returns None if the user cancels.

    The path ends in `suffix`, unless the user typed one of the `others`.
    """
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
    """Call `write(overwrite)`. If a file is in the way, ask, and call again if the user agrees."""
    try:
        write(overwrite)
    except InTheWay as refusal:
        screen.ask(Question(refusal.question, "Replace", lambda: save(screen, write, True)))
    except EvsegError as error:
        screen.alert(str(error))
