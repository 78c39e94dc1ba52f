"""The slide that the Segment panel works on: its layer, its resolution and its earlier results."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_evseg import sample
from napari_evseg.plugin import geometry
from napari_evseg.plugin.layers import LayerData, is_slide, source_of
from napari_evseg.plugin.model_field import ModelField
from napari_evseg.plugin.reader import ready_layer
from napari_evseg.plugin.result_view import ResultView
from napari_evseg.plugin.segment_form import BEGIN, SegmentForm
from napari_evseg.plugin.sources import file_slide
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.results.library import results_of
from napari_evseg.results.result import Result, open_result
from napari_evseg.slides.readers.reader import PixelSize
from napari_evseg.slides.slide import Slide
from napari_evseg.store.provenance import Provenance
from napari_evseg.store.store import read_provenance
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError
from src_models.support.progress import outcome

_ASK_RESOLUTION = "Type its microns per pixel above: about 0.25 for a 40x scan, and 0.5 for 20x."


class SlideChoice:
    def __init__(
        self, viewer: Any, form: SegmentForm, tasks: Tasks, shown: ResultView, model: ModelField
    ) -> None:
        self._model = model
        self._viewer, self._form, self._tasks, self._shown = viewer, form, tasks, shown
        self.layer: Any = None
        self.slide: Slide | None = None
        """None for a layer that has no file."""
        self._known: list[Any] = []
        self._stated_size: PixelSize | None = None
        self._offered: tuple[Path, Provenance] | None = None
        shown.changed.connect(self._follow_result)
        form.slide.changed.connect(self._adopt_layer)
        form.folder.line_edit.native.editingFinished.connect(self._look_for_results)
        form.folder.choose_btn.changed.connect(self._look_for_results)
        form.offer.changed.connect(self._show_offered)

    def follow_layers(self) -> None:
        """A newly opened slide becomes the chosen one."""
        slides = [layer for layer in self._viewer.layers if is_slide(layer)]
        added = [layer for layer in slides if layer not in self._known]
        self._known = slides
        with self._form.slide.changed.blocked():
            self._form.slide.reset_choices()
            if added:
                self._form.slide.value = added[-1]
        self._adopt_layer()
        self._shown.find(self.slide, self.layer)

    def pixel_size(self) -> PixelSize:
        """What the form says, or an error that asks for it."""
        if self.layer is None:
            raise EvsegError("No slide is open. Open one first.")
        if size := self.typed_size():
            return size
        self._form.resolution.native.setFocus()
        typed = self._form.resolution.value.strip()
        cause = f"{typed} is no slide's resolution" if typed else "its resolution is unknown"
        raise EvsegError(f"{self.layer.name}: {cause}. {_ASK_RESOLUTION}")

    def typed_size(self) -> PixelSize | None:
        """The file's own keeps its digits, and its difference in x and y."""
        typed = self._form.resolution.value.strip()
        if self._stated_size and typed == _as_text(self._stated_size):
            return self._stated_size
        try:
            mpp = float(typed.replace(",", "."))
        except ValueError:
            return None
        return (mpp, mpp) if MIN_MPP <= mpp <= MAX_MPP else None

    def calibrate(self, size: PixelSize) -> None:
        result = self._shown.result
        if result and result.store.provenance.slide.pixel_size != size:
            self._shown.remove()
        self._stated_size = size
        self._form.resolution.value = _as_text(size)
        geometry.calibrate(self._viewer, self.layer, size)

    def _adopt_layer(self) -> None:
        form, layer = self._form, self._form.slide.value
        if layer is self.layer or self._tasks.is_running("segment"):
            return
        self.layer, self.slide, self._stated_size = layer, None, None
        form.resolution.value, form.progress.value = "", 0
        form.offer.hide()
        form.notes.say("")
        self._offered = None
        self.list_scenes()
        self._tasks.drop("adopt")
        self._tasks.drop("offer")
        if layer is None:
            form.status.say(BEGIN)
            self._shown.describe()
        elif layer.source.path and not isinstance(source_of(layer), Slide):
            self._tasks.run("adopt", partial(file_slide, layer), self._adopted)
        else:
            self._adopted(file_slide(layer))

    def _adopted(self, slide: Slide | None) -> None:
        self.slide = slide
        self._shown.find(slide, self.layer)
        self.list_scenes()
        self._shown.describe()
        # The layer comes first: it keeps what the user typed, also while another slide is chosen.
        size = geometry.stated_size(self.layer)
        if slide and slide.pixel_size and (not size or np.allclose(size, slide.pixel_size)):
            size = slide.pixel_size
        if size and min(size) >= MIN_MPP and max(size) <= MAX_MPP:
            self.calibrate(size)
            self._form.status.say("Click Segment.")
        else:
            self._form.status.say(f"The slide's resolution is unknown. {_ASK_RESOLUTION}")
        if slide and slide.is_example:
            self._form.notes.say(sample.HOW_TO_GET)
        self._look_for_results()

    def list_scenes(self) -> None:
        form, scenes = self._form, self.slide.scenes if self.slide else []
        form.scenes = [(str(scene), scene.number) for scene in scenes]
        with form.scene.changed.blocked():
            form.scene.reset_choices()
            if self.slide and scenes:
                form.scene.value = self.slide.series
        form.scene.visible = bool(scenes)

    def _follow_result(self) -> None:
        """A click goes on with the result that is shown, or else with the slide's last one."""
        shown = self._shown.result
        known = (shown.path, shown.store.provenance) if shown else self._offered
        self._model.follow(known[0] if known else None, known[1].model if known else None)

    def _look_for_results(self) -> None:
        if self.slide and not self._shown.result:
            search = partial(_last_result, self._form.results_folder, self.slide)
            self._tasks.run("offer", search, self._offer)

    def _offer(self, found: tuple[Path, Provenance] | None) -> None:
        if found and self.slide and not self._shown.result:
            # The first release ignored orientation tags, and its results keep that frame.
            turned = found[1].slide.in_own_frame(self.slide)
            if turned is not self.slide:
                self._turn(turned, self.layer)
                return
        self._offered = found
        self._follow_result()
        is_free = not self._tasks.is_running("segment") and not self._shown.result
        self._form.offer.visible = bool(found) and is_free

    def _turn(self, slide: Slide, old_layer: Any) -> None:
        def replace(layer: LayerData) -> None:
            if old_layer in self._viewer.layers:
                self._viewer.layers.remove(old_layer)
                self._viewer.add_image(layer[0], **layer[1])

        self._tasks.run("offer", partial(outcome, ready_layer(slide)), replace)

    def _show_offered(self) -> None:
        def show(result: Result) -> None:
            self.calibrate(result.store.provenance.slide.pixel_size)
            self._shown.show(result, self.layer)
            self._model.follow(result.path, result.store.provenance.model, insist=True)
            self._form.status.say(
                "It is finished." if result.finished else "Segment goes on with it."
            )

        self._form.offer.hide()
        if self._offered:
            self._tasks.run("offer", partial(open_result, self._offered[0]), show)


def _last_result(folder: Path, slide: Slide) -> tuple[Path, Provenance] | None:
    return next(((path, read_provenance(path)) for path in results_of(folder, slide)), None)


def _as_text(size: PixelSize) -> str:
    return f"{sum(size) / 2:.5g}"
