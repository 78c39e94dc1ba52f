"""All that we use of napari's private parts. `tests/test_plugin.py` notices if they change."""

from typing import Any

from qtpy.QtWidgets import QWidget


def main_window(viewer: Any) -> QWidget:
    return viewer.window._qt_window


def canvas_widget(viewer: Any) -> QWidget:
    return viewer.window._qt_viewer.canvas.native


def layer_controls(viewer: Any) -> QWidget:
    return viewer.window._qt_viewer.controls


def unwrapped(viewer: Any) -> Any:
    """Return the viewer behind napari's proxy, under which no layer is identical to itself."""
    return getattr(viewer, "__wrapped__", viewer)
