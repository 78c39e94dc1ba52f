"""The result that the Segment panel shows: its layers, its area and its threshold."""

from functools import partial
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_evseg.plugin.layers import ROLE, LayerData, layers_of, redraw, result_layers, source_of
from napari_evseg.plugin.segment_form import SegmentForm
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.plugin.writer import MIN_AREA
from napari_evseg.results.result import Result
from napari_evseg.slides.slide import Slide
from napari_evseg.store.ngff import TUMOR_OPACITY

_SETTLE_MILLISECONDS = 200
_OUTLINE_PIXELS = 3


class ResultView(QObject):
    changed = Signal()
    """Another result is shown, or none, or the one that is shown has new content."""

    def __init__(self, viewer: Any, form: SegmentForm, tasks: Tasks) -> None:
        super().__init__(tasks)
        self._viewer, self._form, self._tasks = viewer, form, tasks
        self.result: Result | None = None
        self.chosen_threshold: float | None = None
        """None until the user moves the slider, so that the model's own applies."""
        self._settling = QTimer(tasks, singleShot=True, interval=_SETTLE_MILLISECONDS)
        self._settling.timeout.connect(self._apply_threshold)
        self._waiting: list[LayerData] = []
        self._adding = QTimer(tasks, singleShot=True, interval=_SETTLE_MILLISECONDS)
        self._adding.timeout.connect(self._add_next_layer)
        form.threshold.changed.connect(self._threshold_moved)
        form.min_area.changed.connect(self._note_min_area)
        form.probability.changed.connect(self._style_layers)
        form.outline.changed.connect(self._style_layers)

    def show(self, result: Result, slide_layer: Any) -> None:
        self.remove()
        self.result = result
        self._waiting = result_layers(result, slide_layer)
        self._add_next_layer()
        self.describe()

    @property
    def is_adding(self) -> bool:
        return bool(self._waiting)

    def add_waiting_layers(self) -> None:
        while self._waiting:
            self._add_next_layer()

    def _add_next_layer(self) -> None:
        """One at a time: napari takes long enough over each for three to feel like a freeze."""
        if self._waiting:
            data, look, kind = self._waiting.pop(0)
            # The Correct panel may have added the corrections meanwhile.
            shown = layers_of(self._viewer, self.result) if self.result else ()
            if look["metadata"][ROLE] not in {layer.metadata.get(ROLE) for layer in shown}:
                getattr(self._viewer, f"add_{kind}")(data, **look)
            self._style_layers()
            self._note_min_area()
            self._adding.start()

    def remove(self) -> None:
        for layer in layers_of(self._viewer, self.result) if self.result else ():
            self._viewer.layers.remove(layer)
        self.result, self._waiting = None, []
        self.describe()

    def find(self, slide: Slide | None, slide_layer: Any) -> None:
        """Take up the topmost result among the layers that belongs to the slide."""
        results = [s for s in map(source_of, self._viewer.layers) if isinstance(s, Result)]
        if slide:
            results = [r for r in results if _lies_on(r, slide)]
        elif slide_layer is not None:
            results = [result for result in results if result is self.result]
        found = results[-1] if results else None
        if found is not self.result:
            self.result, self._waiting = found, []
            self.describe()

    def redraw(self) -> None:
        if self.result:
            redraw(self._viewer, self.result, ("coverage", "probability", "mask", "corrections"))
            self.describe()

    def describe(self) -> None:
        self._form.area.say(self.result.summary() if self.result else "")
        if self.result:
            self._note_min_area()
            self._viewer.canvas.overlays.scale_bar.visible = True
            if not self._settling.isActive():
                with self._form.threshold.changed.blocked():
                    self._form.threshold.value = self.result.threshold
                self.chosen_threshold = self.chosen_threshold and self.result.threshold
        self.changed.emit()

    def _style_layers(self) -> None:
        for layer in layers_of(self._viewer, self.result) if self.result else ():
            if layer.metadata.get(ROLE) == "probability":
                layer.visible = self._form.probability.value
            elif layer.metadata.get(ROLE) == "mask":
                _outline(layer, self._form.outline.value)

    def _note_min_area(self) -> None:
        """File > Save sees only the layers."""
        for layer in layers_of(self._viewer, self.result) if self.result else ():
            layer.metadata[MIN_AREA] = self._form.min_area.value

    def _threshold_moved(self) -> None:
        self.chosen_threshold = round(self._form.threshold.value, 2)
        self._settling.start()

    def _apply_threshold(self) -> None:
        if self._tasks.is_running("threshold"):
            self._settling.start()
        elif self.result and self.chosen_threshold and not self._tasks.is_running("segment"):
            work = partial(self.result.set_threshold, self.chosen_threshold)
            self._tasks.run("threshold", work, lambda _: self.redraw(), self._refused)

    def _refused(self, error: str) -> None:
        self._form.status.alert(error)
        self.describe()


def _lies_on(result: Result, slide: Slide) -> bool:
    identity = result.store.provenance.slide
    return identity.matches(slide) and identity.in_own_frame(slide) is slide


def _outline(mask: Any, is_wanted: bool) -> None:
    if is_wanted != bool(mask.contour):
        mask.contour, mask.opacity = (_OUTLINE_PIXELS, 1) if is_wanted else (0, TUMOR_OPACITY)
