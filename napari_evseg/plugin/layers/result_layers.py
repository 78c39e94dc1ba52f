"""Keeping the layers of the result on screen in step with the workspace."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from psygnal import evented
from qtpy.QtCore import QObject, QTimer

from napari_evseg.plugin.layers import geometry, looks
from napari_evseg.plugin.layers.marks import marks_layer, selection_layer
from napari_evseg.plugin.layers.slide_layers import SlideLayers
from napari_evseg.plugin.layers.sources import MIN_AREA, ROLE, LayerData, role_of, source_of
from napari_evseg.results.result import Result
from napari_evseg.store.ngff import TUMOR_OPACITY
from napari_evseg.workspace.workspace import Workspace

_ORDER = "coverage", "probability", "mask", "unfamiliar", "marks", "selection"
"""From the bottom up."""
_OUTLINE_PIXELS = 3
_BOLDER = 1 / TUMOR_OPACITY  # An outline is solid at the usual opacity.
_BREATH_MILLISECONDS = 30


@evented
@dataclass
class Display:
    """How the user wants the mask shown."""

    outline: bool = False
    probability: bool = False
    opacity: float = TUMOR_OPACITY


class ResultLayers(QObject):
    def __init__(self, viewer: Any, workspace: Workspace, slides: SlideLayers) -> None:
        super().__init__(slides)
        self._viewer, self._workspace, self._slides = viewer, workspace, slides
        self.display = Display()
        self.is_held = False
        """Nothing is redrawn during a stroke, so that the window hears every move of the mouse."""
        self._result: Result | None = None
        """It lags behind the workspace's while the other listeners hear of a switch."""
        self._outdated: set[str] = set()
        self._seen: set[str] = set()
        """The roles that have had a layer. One that the user removes is not added again."""
        self._styled: set[str] = set()
        self._unfamiliar: np.ndarray | None = None
        self._small: object = None
        self._has_marks = False
        self._next = QTimer(self, singleShot=True, interval=_BREATH_MILLISECONDS)
        self._next.timeout.connect(self.update)
        workspace.switched.connect(self._begin)
        workspace.changed.connect(self._follow_summary)
        workspace.marks_changed.connect(self._follow_marks)
        workspace.mask_changed.connect(partial(self._outdate, "mask", "coverage", "probability"))
        workspace.review.listed.connect(self._follow_small_regions)
        workspace.review.selected.connect(partial(self._outdate, "selection"))
        workspace.review.visited.connect(lambda finding: self.show_bounds(finding.bounds))
        self.display.events.connect(self._restyle)  # type: ignore[attr-defined]
        viewer.layers.events.removed.connect(self._update_soon)

    @property
    def is_busy(self) -> bool:
        return self._next.isActive() or len(self._slides.spares) > 0

    @property
    def mask(self) -> Any:
        """The mask's layer. It is None for a moment after a switch."""
        return self._layers().get("mask")

    def to_slide(self, world: Any) -> np.ndarray:
        """Points in napari's world, as x and y in the slide's level-0 pixels."""
        assert self._workspace.result
        return self._workspace.result.frame.to_slide(geometry.to_pixels(self.mask, world))

    def show_bounds(self, bounds_level0: tuple[float, ...]) -> None:
        """Move the camera to a part of the slide, with some tissue around it."""
        if (result := self._workspace.result) and self.mask is not None:
            box = result.frame.box_of(bounds_level0).grown(result.provenance.settings.window // 2)
            geometry.show_box(self._viewer, self.mask, box, 0.9)

    def show_overlay(self, role: str, layer: LayerData | None) -> None:
        """Replace or remove a passing layer, such as a heat map. A switch removes them all."""
        for old in [one for one in self._viewer.layers if role_of(one) == role]:
            self._viewer.layers.remove(old)
        if layer is not None:
            self._slides.add(layer[0], layer[1] | {"metadata": {ROLE: role}}, layer[2])

    def release(self) -> None:
        self.is_held = False
        self._next.start()

    def update(self) -> None:
        """Redraw what is outdated, and add one missing layer. All at once would stall napari."""
        result = self._workspace.result
        if not result or result is not self._result or self.is_held:
            return
        layers, wanted = self._layers(), self._wanted(result)
        if "mask" in self._seen and "mask" not in layers:  # The user has removed it.
            self._slides.follow_viewer()
            if self._workspace.result is result:
                self._workspace.show(None)
            return
        self._seen |= layers.keys()
        for role in self._outdated & layers.keys():
            if role in wanted and role != "marks":
                layers[role].data = wanted[role]()[0]
            else:  # `refresh` would leave the coarsest level stale.
                layers[role].data = list(layers[role].data)
        self._outdated = set()
        if "selection" in layers and layers["selection"].visible != ("selection" in wanted):
            layers["selection"].visible = "selection" in wanted
        if missing := [role for role in wanted if role not in self._seen]:
            self._add(result, missing[0], wanted[missing[0]]())
            self._next.start()
        self._style()

    def _layers(self) -> dict[str, Any]:
        result = self._workspace.result
        roles = ((role_of(layer), layer) for layer in self._viewer.layers)
        return {role: one for role, one in roles if role and result and source_of(one) is result}

    def _wanted(self, result: Result) -> dict[str, Callable[[], LayerData]]:
        review = self._workspace.review
        wanted: dict[str, Callable[[], LayerData]] = {
            "mask": partial(looks.mask_layer, result, review.small),
            "coverage": partial(looks.coverage_layer, result),
        }
        if self.display.probability:
            wanted["probability"] = partial(looks.probability_layer, result)
        if self._unfamiliar is not None:
            wanted["unfamiliar"] = partial(looks.unfamiliar_layer, result, self._unfamiliar)
        if self._has_marks:
            wanted["marks"] = partial(marks_layer, result)
        if review.outline is not None:
            wanted["selection"] = partial(selection_layer, result, review.outline)
        return wanted

    def _add(self, result: Result, role: str, layer: LayerData) -> None:
        layers, slide, others = self._viewer.layers, self._slides.layer, self._layers()
        place = looks.in_microns(result)
        if slide is not None:
            place = geometry.placed_on(slide, result.frame.downsample)
        added = self._slides.add(layer[0], layer[1] | place, layer[2])
        self._seen.add(role)
        if above := [others[r] for r in _ORDER[_ORDER.index(role) :] if r in others]:
            layers.move(layers.index(added), min(map(layers.index, (added, *above))))

    def _style(self) -> None:
        """Only when `display` has changed, so that napari's own layer controls work too."""
        display = self.display
        for role, layer in self._layers().items():
            layer.metadata[MIN_AREA] = self._workspace.choices.min_area_mm2
            if role == "probability" and role not in self._styled:
                layer.visible = display.probability
            elif role == "mask" and role not in self._styled:
                # A filled mask would change the probability's colours.
                is_outline = display.outline or display.probability
                layer.contour = _OUTLINE_PIXELS * is_outline
                layer.opacity = min(1, display.opacity * (_BOLDER if is_outline else 1))
            self._styled.add(role)

    def _restyle(self, *_: object) -> None:
        self._seen.discard("probability")
        self._styled = set()
        self.update()

    def _begin(self) -> None:
        for layer in list(self._viewer.layers):
            if role_of(layer) not in (None, "slide", *_ORDER):
                self._viewer.layers.remove(layer)
        self._outdated, self._seen, self._styled, self._unfamiliar = set(), set(), set(), None
        self._result, self._has_marks = self._workspace.result, False
        self._next.start()

    def _outdate(self, *roles: str) -> None:
        self._outdated |= set(roles)
        self.update()

    def _follow_marks(self) -> None:
        self._has_marks = True
        self._outdate("marks")

    def _update_soon(self, _: Any) -> None:
        self._next.start()

    def _follow_small_regions(self) -> None:
        if self._small is not (small := self._workspace.review.small):
            self._small = small
            self._outdated.add("mask")
        self._next.start()

    def _follow_summary(self) -> None:
        summary = self._workspace.summary
        self._has_marks |= bool(summary and summary.edits)
        cells = summary.unfamiliar if summary else None
        if cells is not None and cells is not self._unfamiliar:
            if self._unfamiliar is None or not np.array_equal(cells, self._unfamiliar):
                self._outdated.add("unfamiliar")
            self._unfamiliar = cells
        if not self._next.isActive():
            self._next.start()
