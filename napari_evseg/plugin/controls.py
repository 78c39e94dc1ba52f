"""Small widgets that the panels share. All of them show users' text as text."""

import sys
from typing import Any

from magicgui.widgets import ComboBox, Container
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QLabel, QScrollArea, QSizePolicy, QVBoxLayout, QWidget

PROGRESS_STEPS = 1000
PANEL_WIDTH = 370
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

    def say(self, text: str) -> None:
        self.setStyleSheet("")
        self.setText(text)

    def alert(self, text: str) -> None:
        self.setStyleSheet(_ALERT if text else "")
        self.setText(text)


class Aside(Note):
    """A note that takes no room while it is empty."""

    def setText(self, text: str) -> None:
        super().setText(text)
        if not text or self.parent():  # With no parent, it would show as a window of its own.
            self.setVisible(bool(text))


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
    parent.setMinimumWidth(PANEL_WIDTH)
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


def show_panel(viewer: Any, name: str) -> Any:
    """Bring one of our panels to the front. They are tabs, since a laptop has room for one."""
    dock, panel = viewer.window.add_plugin_dock_widget("napari-evseg", name, tabify=True)
    dock.setWindowTitle(name)  # With the plugin's name, four tabs would all be cut short.
    dock.show()
    dock.raise_()
    return panel


def unwrapped(viewer: Any) -> Any:
    """napari hands plugins a proxy, under which no layer is identical to itself."""
    return getattr(viewer, "__wrapped__", viewer)
