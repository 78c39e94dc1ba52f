"""Keeping the workspace's slide on the canvas, with the layers that the user made on it."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from qtpy.QtCore import QObject, QTimer

from napari_evseg.app.qt.layers import geometry
from napari_evseg.app.qt.layers.geometry import ROLE, finest_level, is_slide, role_of, source_of
from napari_evseg.app.qt.layers.looks import slide_layer
from napari_evseg.app.workspace.opening import ListedSlide, Opened, lies_on
from napari_evseg.app.workspace.workspace import Workspace
from napari_evseg.result.result import Result
from napari_evseg.slides.slide import Slide
from src_models.config import MAX_MPP, MIN_MPP

_REUSABLE_ROLES = "slide", "coverage", "mask", "unfamiliar"
"""The roles whose layers can be reused, since they look the same for every slide."""
_UNMOVED = {"translate": (0, 0), "rotate": 0, "shear": (0,), "affine": np.eye(3)}
_WAIT_MILLISECONDS = 100


class SpareLayers(QObject):
    """Keeps the last slide's layers for the next, since new ones cost far more than new data.

    A spare layer is hidden at once, and removed as soon as it is plain that nothing takes it.
    """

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
        """Note a layer that we added. A reader's layer names its file, so it is never reused."""
        if role_of(layer) in _REUSABLE_ROLES and _is_pyramid_in_microns(look):
            self._reusable.add(layer)
        self._wait()

    def keep(self, layer: Any) -> bool:
        """Hide a layer of another slide, to reuse it. Returns False if it cannot be reused."""
        if layer in self._reusable and layer not in self._spare:
            layer.visible = False
            self._spare.append(layer)
            self._wait()
        return layer in self._spare

    def take(self, data: Any, look: dict[str, Any]) -> Any:
        """Return a spare layer that now shows `data`, or None if there is none of that role."""
        self._spare = [spare for spare in self._spare if spare in self._viewer.layers]
        role = look.get("metadata", {}).get(ROLE)
        layer = next((spare for spare in self._spare if role_of(spare) == role), None)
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


class SlideLayers(QObject):
    """Keeps the canvas and the workspace on the same slide, whichever of them changes.

    Our layers of another slide are removed. The user's are hidden, and come back with their slide.
    """

    def __init__(self, viewer: Any, workspace: Workspace, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer, self._workspace = viewer, workspace
        self.layer: Any = None
        """The layer of the slide on screen."""
        self.is_watching = False
        """While the panel is closed, layers come and go as they do without the plugin."""
        self._listed: ListedSlide | None = None
        self._arrived: list[Any] = list(viewer.layers)
        self._borrowed: dict[ListedSlide, Any] = {}
        self._made_on: WeakKeyDictionary[Any, ListedSlide | None] = WeakKeyDictionary()
        self._hidden: WeakSet[Any] = WeakSet()
        self.spares = SpareLayers(viewer, workspace, self)
        self._cameras: dict[ListedSlide, tuple[Any, float]] = {}
        # A reader adds several layers at once, so we look when it is done.
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self.follow_viewer)
        viewer.layers.events.inserted.connect(self._note_arrival)
        viewer.layers.events.removed.connect(self._look_soon)
        workspace.switched.connect(self._follow_workspace)

    def follow_viewer(self) -> None:
        """Tell the workspace of the slides and results that the user has added or removed."""
        if not self.is_watching:
            return
        workspace, layers = self._workspace, self._viewer.layers
        for listed in [listed for listed, layer in self._borrowed.items() if layer not in layers]:
            del self._borrowed[listed]
            workspace.forget(listed)
        if self.layer is not None and self.layer not in layers:
            workspace.close_slide()
        while self._arrived:
            # It stays in the list meanwhile, and so do its result's layers, or they would be swept.
            if (layer := self._arrived[0]) in layers:
                self._take_in(layer)
            self._arrived = [other for other in self._arrived if other is not layer]
        self.sweep()

    def add(self, data: Any, look: dict[str, Any], kind: str) -> Any:
        """Add a layer of ours. The user's choice of layer stays."""
        if (spare := self.spares.take(data, look)) is not None:
            return spare
        layers = self._viewer.layers
        selected = [layer for layer in layers.selection if role_of(layer) != "slide"]
        layer = getattr(self._viewer, f"add_{kind}")(data, **look)
        self.spares.note(layer, look)
        self._arrived = [other for other in self._arrived if other is not layer]
        if selected:
            layers.selection = selected
        return layer

    def sweep(self) -> None:
        """Remove our layers of every slide and result but the workspace's."""
        kept = self._workspace.slide, self._workspace.result
        is_calibrated = bool(kept[0] and kept[0].pixel_size and not self._arrived)
        for layer in reversed(list(self._viewer.layers)):
            source = source_of(layer)
            is_stale = role_of(layer) and source and not any(source is shown for shown in kept)
            is_spare = is_stale and is_calibrated and self.spares.keep(layer)
            if is_stale and not is_spare and layer not in self._arrived:
                self._viewer.layers.remove(layer)

    def _note_arrival(self, event: Any) -> None:
        self._arrived.append(event.value)
        self._soon.start()

    def _look_soon(self, _: Any) -> None:
        self._soon.start()

    def _take_in(self, layer: Any) -> None:
        workspace, source = self._workspace, source_of(layer)
        if role_of(layer) == "slide" and isinstance(source, Slide):
            results = (
                arrived for arrived in map(source_of, self._arrived) if isinstance(arrived, Result)
            )
            result = next((arrived for arrived in results if lies_on(arrived, source)), None)
            workspace.adopt(Opened(source, result))
        elif role_of(layer) == "mask" and isinstance(source, Result):
            if source is not workspace.result:
                workspace.adopt(Opened(None, source))
        elif is_slide(layer) and not role_of(layer):
            listed = _borrow(layer)
            self._borrowed[listed], self._made_on[layer] = layer, listed
            layer.events.visible.connect(self._follow_eye)
            workspace.switch_to(listed)
        elif not role_of(layer):
            self._made_on[layer] = workspace.listed

    def _follow_eye(self, event: Any) -> None:
        """Switch to a slide whose layer was made visible, or it would lie under a wrong mask."""
        for listed, layer in self._borrowed.items():
            if layer is event.source and layer.visible and listed is not self._listed:
                self._workspace.switch_to(listed)

    def _follow_workspace(self) -> None:
        viewer, listed, slide = self._viewer, self._workspace.listed, self._workspace.slide
        camera, last, self._listed = viewer.scene.camera, self._listed, listed
        if last and last is not listed and last.pixel_size and not self._arrived:
            self._cameras[last] = camera.center, camera.zoom
        self.sweep()
        before = self.layer if self.layer not in self.spares else None
        self.layer = self._layer_for(listed, slide)
        if not listed:
            return
        self._show_users_layers(listed)
        if self.layer is not None and listed.pixel_size:
            drawings = [layer for layer, made_on in self._made_on.items() if made_on is listed]
            drawings = [layer for layer in drawings if layer is not self.layer]
            geometry.calibrate(viewer, self.layer, listed.pixel_size, drawings)
        viewer.canvas.overlays.scale_bar.visible = bool(listed.pixel_size)
        if self.layer is not before and self.layer is not None:
            if listed is not last and listed in self._cameras:
                camera.center, camera.zoom = self._cameras[listed]
            else:
                geometry.show_box(viewer, self.layer, geometry.scanned_box(self.layer, slide), 0.95)

    def _layer_for(self, listed: ListedSlide | None, slide: Slide | None) -> Any:
        if listed in self._borrowed:
            return self._borrowed[listed]
        if slide is None:
            return None
        layers = self._viewer.layers
        ours = (
            layer for layer in layers if role_of(layer) == "slide" and source_of(layer) is slide
        )
        if (layer := next(ours, None)) is None:
            layer = self.add(*slide_layer(slide))
        layers.move(layers.index(layer), 0)
        return layer

    def _show_users_layers(self, listed: ListedSlide) -> None:
        for layer, made_on in list(self._made_on.items()):
            if made_on is None:  # It was there before any slide.
                self._made_on[layer] = listed
            elif made_on is not listed and layer.visible:
                self._hidden.add(layer)
                layer.visible = False
            elif made_on is listed and (layer in self._hidden or layer is self.layer):
                self._hidden.discard(layer)
                layer.visible = True


def _borrow(layer: Any) -> ListedSlide:
    """Return an entry for a picture that another reader opened, or that a program added."""
    listed = ListedSlide(layer.name, layer.source.path)
    if isinstance(source := source_of(layer), Slide):
        listed = replace(ListedSlide.of(source), name=layer.name)
    size = geometry.stated_size(layer)
    if size and min(size) >= MIN_MPP and max(size) <= MAX_MPP:
        listed.pixel_size = size
    listed.pixels = finest_level(layer)
    return listed
