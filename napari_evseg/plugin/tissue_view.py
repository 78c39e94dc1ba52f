"""What tissue detection finds, as a layer."""

from functools import partial
from typing import Any

import numpy as np
from napari.utils.colormaps import DirectLabelColormap

from napari_evseg.plugin.layers import placed_on, show_overlay
from napari_evseg.plugin.segment_form import SegmentForm
from napari_evseg.plugin.slide_choice import SlideChoice
from napari_evseg.plugin.sources import any_slide
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.slides.readers.reader import PixelSize
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import INK, TISSUE, TissueMap, detect_tissue
from src_models.errors import EvsegError
from src_models.support.progress import outcome

_COLOURS = {None: (0, 0, 0, 0), TISSUE: (0, 0.6, 1, 1), INK: (1, 0.9, 0, 1)}


class TissueView:
    def __init__(self, viewer: Any, form: SegmentForm, tasks: Tasks, choice: SlideChoice) -> None:
        self._viewer, self._form, self._tasks, self._choice = viewer, form, tasks, choice
        self._layer: Any = None
        form.tissue.changed.connect(self._toggle)
        form.slide.changed.connect(self.follow_slide)

    def follow_slide(self) -> None:
        if self._choice.layer is not self._layer:
            self._form.tissue.value = False

    def _toggle(self) -> None:
        self._tasks.drop("tissue")
        show_overlay(self._viewer, "tissue", None)
        if not self._form.tissue.value:
            return
        layer = self._layer = self._choice.layer
        try:
            size = self._choice.pixel_size()
        except EvsegError as error:
            self._refuse(str(error))
            return
        self._choice.calibrate(size)

        def work() -> TissueMap:
            slide = any_slide(layer)
            slide.pixel_size = size
            return outcome(detect_tissue(slide))

        self._form.status.say("Finding tissue…")
        self._tasks.run("tissue", work, partial(self._show, size), self._refuse)

    def _show(self, size: PixelSize, found: TissueMap) -> None:
        look = {"name": "tissue", "colormap": DirectLabelColormap(color_dict=_COLOURS)}
        look |= placed_on(self._layer, CELL_MICRONS / np.array(size)) | {"opacity": 0.35}
        show_overlay(self._viewer, "tissue", (found.kinds, look, "labels"))
        area = (found.kinds == TISSUE).sum() * (CELL_MICRONS / 1000) ** 2
        self._form.status.say(f"Tissue is blue ({area:.2f} mm²), and ink yellow.")

    def _refuse(self, error: str) -> None:
        self._form.tissue.value = False
        self._form.status.alert(error)
