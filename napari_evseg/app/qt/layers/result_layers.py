"""Keeping the layers of the result on screen in step with the workspace."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from psygnal import evented
from qtpy.QtCore import QObject, QTimer

from napari_evseg.app.qt.layers import geometry, looks
from napari_evseg.app.qt.layers.geometry import MIN_AREA, ROLE, LayerData, role_of, source_of
from napari_evseg.app.qt.layers.slide_layers import SlideLayers
from napari_evseg.app.workspace.workspace import Workspace
from napari_evseg.result.pyramids import TUMOR_OPACITY
from napari_evseg.result.records.classes import Legend
from napari_evseg.result.result import Result
from napari_evseg.teaching.aids import View
from src_models.windows import Box

_ORDER = "coverage", "probability", "classes", "mask", "changes", "unfamiliar", "marks", "selection"
"""The roles of a result's own layers, from the bottom up."""
_TAUGHT = "classes", "changes"
_OUTLINE_PIXELS, _VIEW_MARGIN = 3, 64
_BOLDER = 1 / TUMOR_OPACITY  # An outline is solid at the usual opacity.
_PAUSE_MILLISECONDS = 30


@evented
@dataclass
class Display:
    """How the user wants the result shown."""

    outline: bool = False
    probability: bool = False
    opacity: float = TUMOR_OPACITY
    overview: bool = True


class ResultLayers(QObject):
    """Adds, redraws and removes the layers of the result on screen. Each has a role."""

    def __init__(self, viewer: Any, workspace: Workspace, slides: SlideLayers) -> None:
        super().__init__(slides)
        self._viewer, self._workspace, self._slides = viewer, workspace, slides
        self.display = Display()
        self.is_held = False
        """Nothing is redrawn during a stroke, so that the window hears every move of the mouse."""
        self._result: Result | None = None
        """It lags behind the workspace's result while other listeners hear of a switch."""
        self._outdated: set[str] = set()
        self._outdated_later: set[str] = set()
        self._added: set[str] = set()
        """The roles that have had a layer. One that the user removes is not added again."""
        self._styled: set[str] = set()
        self._unfamiliar: np.ndarray | None = None
        self._small: object = None
        self._has_marks = False
        self._legend: Legend = ()
        """The legend from which the layer of the classes has its colours."""
        self._soon = QTimer(self, singleShot=True, interval=_PAUSE_MILLISECONDS)
        self._soon.timeout.connect(self.update)
        workspace.switched.connect(self._begin)
        workspace.changed.connect(self._follow_summary)
        workspace.marks_changed.connect(self._follow_marks)
        redrawn = "mask", "coverage", "probability", *_TAUGHT
        workspace.mask_changed.connect(partial(self._outdate, *redrawn))
        self._redrawing = workspace.editing.redrawing
        self._redrawing.view = self._view
        self._redrawing.previewed.connect(self._follow_preview)
        workspace.teaching.compared.connect(self._follow_comparison)
        viewer.scene.camera.events.connect(self._follow_camera)
        workspace.review.listed.connect(self._follow_small_regions)
        workspace.review.selected.connect(partial(self._outdate, "selection"))
        workspace.review.visited.connect(lambda finding: self.show_bounds(finding.bounds))
        self.display.events.connect(self._restyle)  # type: ignore[attr-defined]
        viewer.layers.events.removed.connect(self._update_soon)

    @property
    def is_busy(self) -> bool:
        return self._soon.isActive() or len(self._slides.spares) > 0

    @property
    def mask(self) -> Any:
        """The mask's layer. It is None for a moment after a switch."""
        return self._layers().get("mask")

    def to_slide(self, world: Any) -> np.ndarray:
        """Convert points in napari's world to x and y in the slide's level-0 pixels."""
        assert self._workspace.result
        return self._workspace.result.frame.to_slide(geometry.to_pixels(self.mask, world))

    def show_bounds(self, bounds_level0: tuple[float, ...]) -> None:
        """Move the camera to a part of the slide, with some tissue around it."""
        if (result := self._workspace.result) and self.mask is not None:
            box = result.frame.box_of(bounds_level0).grown(result.provenance.settings.window // 2)
            geometry.show_box(self._viewer, self.mask, box, 0.9)

    def show_overlay(self, role: str, layer: LayerData | None) -> None:
        """Replace or remove a passing layer, such as a heat map. A switch removes them all."""
        for old in [old for old in self._viewer.layers if role_of(old) == role]:
            self._viewer.layers.remove(old)
        if layer is not None:
            self._slides.add(layer[0], layer[1] | {"metadata": {ROLE: role}}, layer[2])

    def show_on_mask(self, role: str, layer: LayerData | None) -> None:
        """Replace or remove a passing layer that has the pixels of the mask."""
        if layer is None or (mask := self.mask) is None:
            self.show_overlay(role, None)
        else:
            self.show_overlay(role, (layer[0], layer[1] | geometry.placed_on(mask, 1), layer[2]))

    def release(self) -> None:
        """Go on redrawing, after a stroke that set `is_held`."""
        self.is_held = False
        self._soon.start()

    def update(self) -> None:
        """Redraw what is outdated, and add one missing layer. All at once would stall napari."""
        result = self._workspace.result
        if not result or result is not self._result or self.is_held:
            return
        layers, wanted = self._layers(), self._wanted(result)
        if "mask" in self._added and "mask" not in layers:  # The user has removed it.
            self._slides.follow_viewer()
            if self._workspace.result is result:
                self._workspace.show(None)
            return
        self._added |= layers.keys()
        for role in (self._added - wanted.keys()).intersection(_TAUGHT):
            self._added.remove(role)
            if role in layers:
                self._viewer.layers.remove(layers.pop(role))
        if "classes" in layers and self._legend != (legend := self._wanted_legend()):
            self._legend, layers["classes"].colormap = legend, looks.class_colours(legend)
        for role in self._outdated & layers.keys():
            if role in wanted and role != "marks":
                _replace_levels(layers[role], wanted[role]()[0])
            else:  # `refresh` would leave the coarsest level stale.
                _replace_levels(layers[role], list(layers[role].data))
        self._outdated = set()
        if "selection" in layers and layers["selection"].visible != ("selection" in wanted):
            layers["selection"].visible = "selection" in wanted
        if missing := [role for role in wanted if role not in self._added]:
            self._add(result, missing[0], wanted[missing[0]]())
            self._soon.start()
        self._style()
        self._redrawing.follow_view()

    def _layers(self) -> dict[str, Any]:
        """Return the layers that show the result on screen, by their roles."""
        result = self._workspace.result
        roles = ((role_of(layer), layer) for layer in self._viewer.layers)
        return {
            role: layer for role, layer in roles if role and result and source_of(layer) is result
        }

    def _wanted(self, result: Result) -> dict[str, Callable[[], LayerData]]:
        """Return a function that makes each layer that should show now, by its role."""
        workspace, review = self._workspace, self._workspace.review
        preview = self._redrawing.preview
        wanted: dict[str, Callable[[], LayerData]] = {
            "mask": partial(self._mask_layer, result),
            "coverage": partial(looks.coverage_layer, result),
        }
        if self.display.probability:
            wanted["probability"] = partial(looks.probability_layer, result)
        if self._wanted_legend():
            wanted["classes"] = partial(looks.classes_layer, result, preview)
        if workspace.summary and workspace.summary.derivation.lesson:
            wanted["changes"] = partial(looks.changes_layer, result, preview)
        if self._unfamiliar is not None:
            wanted["unfamiliar"] = partial(looks.unfamiliar_layer, result, self._unfamiliar)
        if self._has_marks:
            wanted["marks"] = partial(looks.marks_layer, result)
        if review.outline is not None:
            wanted["selection"] = partial(looks.selection_layer, result, review.outline)
        return wanted

    def _wanted_legend(self) -> Legend:
        """Return the classes to colour. The preview knows of a new one before the summary does."""
        summary, preview = self._workspace.summary, self._redrawing.preview
        if preview:
            return preview.legend
        if self._workspace.tasks.is_running("summary") and "classes" in self._added:
            return self._legend
        return summary.derivation.legend if summary else ()

    def _mask_layer(self, result: Result) -> LayerData:
        levels, look, kind = looks.mask_layer(result, self._workspace.review.small)
        if self._workspace.teaching.shows_before:
            levels = looks.before_levels(result)
        elif preview := self._redrawing.preview:
            levels = looks.lazy_pyramid(result, looks.with_preview(levels, preview))
        return levels, look, kind

    def _view(self) -> View | None:
        """Return the part of the mask that is on the canvas, on the level at which it shows."""
        if (mask := self.mask) is None or not geometry.is_plain_view(self._viewer):
            return None
        # Not napari's `corner_pixels`: they span whole chunks, many times the canvas.
        level = int(mask.data_level)
        seen = geometry.visible_box(self._viewer, mask).coarsened(2**level).grown(_VIEW_MARGIN)
        seen &= Box(0, 0, *mask.data[level].shape)
        return View(level, seen) if all(seen.shape) else None

    def _add(self, result: Result, role: str, layer: LayerData) -> None:
        layers, slide, others = self._viewer.layers, self._slides.layer, self._layers()
        place = looks.in_microns(result)
        if slide is not None:
            place = geometry.placed_on(slide, result.frame.downsample)
        added = self._slides.add(layer[0], layer[1] | place, layer[2])
        self._added.add(role)
        if role == "classes":
            self._legend = self._wanted_legend()
        self._styled.discard(role)
        if above := [others[r] for r in _ORDER[_ORDER.index(role) :] if r in others]:
            layers.move(layers.index(added), min(map(layers.index, (added, *above))))

    def _style(self) -> None:
        """Apply `display` once to each layer, so that napari's own layer controls work too."""
        display, teaching = self.display, self._workspace.teaching
        for role, layer in self._layers().items():
            layer.metadata[MIN_AREA] = self._workspace.choices.min_area_mm2
            if role in self._styled:
                continue
            if role == "probability":
                layer.visible = display.probability
            if role in _TAUGHT:
                is_wanted = teaching.shows_changes or role == "classes"
                layer.visible = is_wanted and not teaching.shows_before and not display.probability
            if role in ("mask", "classes"):
                # A filled mask would change the probability's colours.
                is_outline = display.outline or display.probability
                layer.contour = _OUTLINE_PIXELS if is_outline else 0
                layer.opacity = min(1, display.opacity * (_BOLDER if is_outline else 1))
            self._styled.add(role)

    def _restyle(self, *_: object) -> None:
        self._added.discard("probability")
        self._styled = set()
        self.update()

    def _begin(self) -> None:
        for layer in list(self._viewer.layers):
            if role_of(layer) not in (None, "slide", *_ORDER):
                self._viewer.layers.remove(layer)
        self._outdated, self._added, self._styled, self._unfamiliar = set(), set(), set(), None
        self._result, self._has_marks = self._workspace.result, False
        self._soon.start()

    def _outdate(self, *roles: str) -> None:
        self._outdated |= set(roles)
        self.update()

    def _follow_marks(self) -> None:
        self._has_marks = True
        if self._workspace.tasks.is_running("preview"):  # The mask goes first.
            self._outdated_later.add("marks")
        else:
            self._outdate("marks")

    def _follow_preview(self) -> None:
        self._outdate("mask", *self._outdated_later)
        self._outdated, self._outdated_later = self._outdated | set(_TAUGHT), set()
        self._soon.start()

    def _follow_comparison(self) -> None:
        self._styled -= set(_TAUGHT)
        self._outdate("mask")

    def _follow_camera(self, _: Any) -> None:
        if self._redrawing.is_behind:
            self._soon.start()

    def _update_soon(self, _: Any) -> None:
        self._soon.start()

    def _follow_small_regions(self) -> None:
        if self._small is not (small := self._workspace.review.small):
            self._small = small
            self._outdated.add("mask")
        self._soon.start()

    def _follow_summary(self) -> None:
        summary = self._workspace.summary
        self._has_marks |= bool(summary and summary.edits)
        cells = summary.unfamiliar if summary else None
        if cells is not None and cells is not self._unfamiliar:
            if self._unfamiliar is None or not np.array_equal(cells, self._unfamiliar):
                self._outdated.add("unfamiliar")
            self._unfamiliar = cells
        if not self._soon.isActive():
            self._soon.start()


def _replace_levels(layer: Any, levels: Any) -> None:
    """Give a layer other data, on the level in view. napari would go to the coarsest one."""
    level = layer.data_level
    layer.data = levels
    layer.data_level = level
