"""Small widgets that the panels share. All of them show users' text as text."""

from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QSizePolicy, QVBoxLayout, QWidget

_ALERT = "color: #f06a4a;"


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
        self.setStyleSheet(_ALERT)
        self.setText(text)


def stack(parent: QWidget, *children: Any, margin: int = 4) -> QVBoxLayout:
    """Lay out Qt and magicgui widgets from the top down."""
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(4)
    for child in children:
        layout.addWidget(getattr(child, "native", child))
    return layout


def unwrapped(viewer: Any) -> Any:
    """napari hands plugins a proxy, under which no layer is identical to itself."""
    return getattr(viewer, "__wrapped__", viewer)
