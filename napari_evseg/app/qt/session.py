"""A viewer's workspace, joined to Qt's event loop and to the viewer's layers."""

import math
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QObject, Qt, QTimer, Signal

from napari_evseg.app.qt.layers.result_layers import ResultLayers
from napari_evseg.app.qt.layers.slide_layers import SlideLayers
from napari_evseg.app.qt.napari_private import main_window
from napari_evseg.app.qt.preferences import recall_choices, remember_choices
from napari_evseg.app.workspace.tasks import Callback
from napari_evseg.app.workspace.workspace import Workspace

_POLL_MILLISECONDS = 500


class Session(QObject):
    """Owns a viewer's workspace and layers. It lives as long as the window."""

    _posted = Signal(object)

    def __init__(self, viewer: Any) -> None:
        super().__init__(main_window(viewer))
        self.viewer = viewer
        self._posted.connect(self._call, Qt.ConnectionType.QueuedConnection)
        self.workspace = workspace = Workspace(self._post, recall_choices())
        self.slides = SlideLayers(viewer, workspace, self)
        self.layers = ResultLayers(viewer, workspace, self.slides)
        self._remembered = workspace.choices
        workspace.changed.connect(self._remember)
        self.destroyed.connect(lambda *_: workspace.close())
        # Only for what cannot signal: other programs' edits, and a choice that has settled.
        self._polling = QTimer(self, interval=_POLL_MILLISECONDS)
        self._polling.timeout.connect(self._poll)

    def set_active(self, is_active: bool) -> None:
        """Start or stop following the viewer. While the panel is closed, only runs go on."""
        self.slides.is_watching = is_active
        if is_active:
            self._polling.start()
            self.slides.follow_viewer()
        else:
            self._polling.stop()

    def microns_a_screen_pixel(self) -> float:
        """Return the view's scale. It is NaN while no slide of a known resolution is on screen."""
        listed, slide = self.workspace.listed, self.slides.layer
        zoom = self.viewer.scene.camera.zoom
        if not listed or not listed.pixel_size:
            return math.nan
        # Without its slide, a result lies in a world of microns.
        return 1 / zoom if slide is None else listed.pixel_size[1] / abs(slide.scale[1]) / zoom

    def _poll(self) -> None:
        self.workspace.poll()

    def _post(self, callback: Callback) -> None:
        with suppress(RuntimeError):  # The window was closed meanwhile.
            self._posted.emit(callback)

    def _call(self, callback: Callback) -> None:
        callback()

    def _remember(self) -> None:
        if self._remembered != (choices := self.workspace.choices):
            self._remembered = choices
            remember_choices(choices)
