"""Using the last slide's layers again for the next one.

Making and removing a layer costs napari far more than giving it other data, and a switch of slide
would replace four of them.
"""

from typing import Any
from weakref import WeakSet

import numpy as np
from qtpy.QtCore import QObject, QTimer

from napari_evseg.plugin.layers.sources import ROLE, role_of
from napari_evseg.workspace.workspace import Workspace

_ROLES = "slide", "coverage", "mask", "unfamiliar"
"""These look the same for every slide."""
_UNMOVED = {"translate": (0, 0), "rotate": 0, "shear": (0,), "affine": np.eye(3)}
_WAIT_MILLISECONDS = 100


class SpareLayers(QObject):
    """A spare layer is hidden at once, and removed as soon as it is plain that nobody takes it."""

    def __init__(self, viewer: Any, workspace: Workspace, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer, self._tasks = viewer, workspace.tasks
        self._spare: list[Any] = []
        self._reusable: WeakSet[Any] = WeakSet()
        self._clearing = QTimer(self, singleShot=True, interval=_WAIT_MILLISECONDS)
        self._clearing.timeout.connect(self._remove_one)
        workspace.changed.connect(self._wait)

    def __len__(self) -> int:
        return len(self._spare)

    def __contains__(self, layer: object) -> bool:
        return layer in self._spare

    def note(self, layer: Any, look: dict[str, Any]) -> None:
        """Tell of a layer that we have added. A reader's layer names its file, so it is not one."""
        if role_of(layer) in _ROLES and _is_pyramid_in_microns(look):
            self._reusable.add(layer)
        self._wait()

    def keep(self, layer: Any) -> bool:
        """Hide a layer that shows another slide. False if it is of no further use."""
        if layer in self._reusable and layer not in self._spare:
            layer.visible = False
            self._spare.append(layer)
            self._wait()
        return layer in self._spare

    def take(self, data: Any, look: dict[str, Any]) -> Any:
        """Return a spare layer that now shows `data`, or None if there is none of that role."""
        self._spare = [one for one in self._spare if one in self._viewer.layers]
        role = look.get("metadata", {}).get(ROLE)
        layer = next((one for one in self._spare if role_of(one) == role), None)
        if layer is None or not _is_pyramid_in_microns(look):
            return None
        self._spare.remove(layer)
        layer.name, layer.metadata, layer.data = look["name"], look["metadata"], data
        layer.corner_pixels = np.array([(0, 0), np.subtract(data[-1].shape[:2], 1)])
        for name in ("scale", *_UNMOVED):
            setattr(layer, name, look.get(name, _UNMOVED.get(name)))
        layer.visible = True
        self._wait()
        return layer

    def _wait(self) -> None:
        """Give the layers that are added one by one the time to take the spare ones."""
        if self._spare:
            self._clearing.start()

    def _remove_one(self) -> None:
        if self._spare and not self._tasks.is_running("result", "summary"):
            layer = self._spare.pop()
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
        self._wait()


def _is_pyramid_in_microns(look: dict[str, Any]) -> bool:
    units = [str(unit) for unit in look.get("units", ())]
    return bool(look.get("multiscale") and units and set(units) <= {"um", "micrometer", "µm"})
