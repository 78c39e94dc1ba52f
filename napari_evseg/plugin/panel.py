"""The Segment panel."""

from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import shapely
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_evseg.plugin import geometry
from napari_evseg.plugin.controls import unwrapped
from napari_evseg.plugin.layers import LayerData, is_slide, source_of
from napari_evseg.plugin.reader import read_path
from napari_evseg.plugin.result_view import ResultView
from napari_evseg.plugin.segment_form import CURRENT_VIEW, DRAWN_SHAPES, PROGRESS_STEPS, SegmentForm
from napari_evseg.plugin.segment_run import SegmentRun
from napari_evseg.plugin.sources import any_slide, file_slide
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.preferences import remember_results_folder
from napari_evseg.results.library import results_of
from napari_evseg.results.result import Result, open_result
from napari_evseg.slides.reader import PixelSize
from napari_evseg.slides.slide import Slide
from napari_evseg.worker.client import Message
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError
from src_models.terminal import time_left

_ASK_RESOLUTION = "Type its microns per pixel above: about 0.25 for a 40x scan, and 0.5 for 20x."


class SegmentPanel(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer = unwrapped(napari_viewer)
        self.form = form = SegmentForm(self, lambda _: _slide_choices(viewer))
        self.tasks = Tasks(self, form.status.alert)
        self.shown = ResultView(viewer, form, self.tasks)
        self.slide: Slide | None = None
        self.run: SegmentRun | None = None
        self._layer: Any = None
        self._stated_size: PixelSize | None = None
        self._offered: Path | None = None

        form.open.changed.connect(self._choose_slide)
        form.browse.changed.connect(self._choose_model)
        form.slide.changed.connect(self._adopt_layer)
        form.folder.line_edit.native.editingFinished.connect(self._look_for_results)
        form.folder.choose_btn.changed.connect(self._look_for_results)
        form.segment.changed.connect(self.start)
        form.cancel.changed.connect(self.cancel)
        form.offer.changed.connect(self._show_offered)
        form.evidence.changed.connect(self._show_evidence)
        self._retry = QTimer(self, singleShot=True, interval=50)
        self._retry.timeout.connect(self.start)
        # A reader adds several layers at once, so we look when it is done.
        self._sync = QTimer(self, singleShot=True, interval=0)
        self._sync.timeout.connect(self._sync_layers)
        for event in (viewer.layers.events.inserted, viewer.layers.events.removed):
            event.connect(self._layers_changed)
        self._known: list[Any] = []
        self._sync_layers()

    def open(self, path: Path | None) -> None:
        """Open a slide, a result, or with None the sample."""
        self.form.status.say(f"Opening {path.name if path else 'the sample'}…")
        self.tasks.run("open", partial(read_path, path), self._add_layers)

    def start(self) -> None:
        self._sync_layers()
        layer, form = self._layer, self.form
        if self.run:
            return
        if any(map(self.tasks.is_running, ("open", "adopt", "threshold"))):
            self._retry.start()
            return
        try:
            if layer is None:
                raise EvsegError("No slide is open. Open one first.")
            size, folder = self._pixel_size(), self._folder()
            region = self._region()
            remember_results_folder(folder)
        except EvsegError as error:
            form.status.alert(str(error))
            return
        self._calibrate(size)
        self.run = run = SegmentRun(
            layer,
            pixel_size=size,
            model=form.model.value.strip().strip('"') or "starter",
            folder=str(folder),
            shown=str(self.shown.result.path) if self.shown.result else None,
            region=shapely.to_wkb(region, hex=True),
            threshold=self.shown.chosen_threshold,
        )
        run.steer(view=astuple(geometry.visible_box(self.viewer, layer)))
        self.destroyed.connect(partial(_cancel, run))
        self._show_running()
        form.status.say("Starting…")
        slide, post = self.slide, self.tasks.post
        self.tasks.run(
            "segment",
            lambda: run.follow(slide or any_slide(layer), lambda e: post(partial(self._report, e))),
            lambda _: self._finish(None),
            self._finish,
        )

    def cancel(self) -> None:
        if self.run:
            self.run.steer(cancel=True)
            self.form.cancel.enabled = False
            self.form.status.say("Stopping…")

    def _report(self, event: Message) -> None:
        if self.run is None or self.run.is_cancelled:
            return
        self.run.steer(view=astuple(geometry.visible_box(self.viewer, self._layer)))
        device = f" on {event['device'].upper()}" if event["stage"] == "Segmenting" else ""
        left = time_left(event["seconds_left"])
        self.form.status.say(f"{event['stage']}{device}{f': {left}' if left else '…'}")
        self.form.progress.max = 0 if event["fraction"] is None else PROGRESS_STEPS
        self.form.progress.value = round((event["fraction"] or 0) * PROGRESS_STEPS)
        if event["mask_changed"]:
            if self.shown.result and self.shown.result.path == Path(event["result"]):
                self.shown.redraw()
            else:
                self.shown.show(Result(Path(event["result"])), self._layer)

    def _finish(self, error: str | None) -> None:
        was_cancelled = self.run is not None and self.run.is_cancelled
        self.run = None
        self.shown.add_waiting_layers()
        self._show_running()
        if error:
            self.form.status.alert(error)
        else:
            self.form.status.say(
                "Stopped. Segment goes on from here." if was_cancelled else "Done."
            )
        if error or was_cancelled:
            self.shown.redraw()
        self._sync_layers()

    def _show_running(self) -> None:
        form, is_idle = self.form, self.run is None
        for control in (form.open, form.settings, form.segment, form.display):
            control.enabled = is_idle
        form.cancel.enabled = not is_idle
        form.progress.max = PROGRESS_STEPS if is_idle else 0
        form.offer.hide()

    def _pixel_size(self) -> PixelSize:
        typed = self.form.resolution.value.strip()
        if self._stated_size and typed == _as_text(self._stated_size):
            return self._stated_size
        try:
            mpp = float(typed.replace(",", "."))
        except ValueError:
            mpp = 0
        if not MIN_MPP <= mpp <= MAX_MPP:
            self.form.resolution.native.setFocus()
            cause = f"{typed} is no slide's resolution" if typed else "its resolution is unknown"
            raise EvsegError(f"{self._layer.name}: {cause}. {_ASK_RESOLUTION}")
        return mpp, mpp

    def _region(self) -> shapely.Geometry | None:
        if self.form.scope.value == CURRENT_VIEW:
            seen = geometry.visible_box(self.viewer, self._layer)
            return shapely.box(seen.left, seen.top, seen.right, seen.bottom)
        is_drawn = self.form.scope.value == DRAWN_SHAPES
        return geometry.drawn_region(self.viewer, self._layer) if is_drawn else None

    def _folder(self) -> Path:
        return Path(self.form.folder.value).expanduser().absolute()

    def _calibrate(self, size: PixelSize) -> None:
        if self.shown.result and self.shown.result.store.provenance.slide.pixel_size != size:
            self.shown.remove()
        self._stated_size = size
        self.form.resolution.value = _as_text(size)
        geometry.calibrate(self.viewer, self._layer, size)

    def _layers_changed(self, _: Any) -> None:
        self._sync.start()

    def _sync_layers(self) -> None:
        slides = [layer for layer in self.viewer.layers if is_slide(layer)]
        if self.run:
            if self.run.layer not in slides:
                self.cancel()
            return
        added = [layer for layer in slides if layer not in self._known]
        self._known = slides
        with self.form.slide.changed.blocked():
            self.form.slide.reset_choices()
            if added:
                self.form.slide.value = added[-1]
        self._adopt_layer()
        self.shown.find(self.slide, self._layer)

    def _adopt_layer(self) -> None:
        layer = self.form.slide.value
        if layer is self._layer or self.run:
            return
        self._layer, self.slide, self._stated_size = layer, None, None
        self.form.resolution.value = ""
        self.form.progress.value = 0
        self.form.offer.hide()
        self.tasks.drop("adopt")
        self.tasks.drop("offer")
        if layer is None:
            self.form.status.say("Open a slide to begin.")
        elif layer.source.path and not isinstance(source_of(layer), Slide):
            self.tasks.run("adopt", partial(file_slide, layer), self._adopted)
        else:
            self._adopted(file_slide(layer))

    def _adopted(self, slide: Slide | None) -> None:
        self.slide = slide
        size = (slide and slide.pixel_size) or geometry.stated_size(self._layer)
        self.shown.find(slide, self._layer)
        if size and min(size) >= MIN_MPP and max(size) <= MAX_MPP:
            self._calibrate(size)
            self.form.status.say("Click Segment.")
        else:
            self.form.status.say(f"The slide's resolution is unknown. {_ASK_RESOLUTION}")
        self._look_for_results()

    def _look_for_results(self) -> None:
        if self.slide and not self.shown.result:
            self.tasks.run("offer", partial(results_of, self._folder(), self.slide), self._offer)

    def _offer(self, found: list[Path]) -> None:
        self._offered = found[0] if found else None
        self.form.offer.visible = bool(found) and not self.run and not self.shown.result

    def _show_offered(self) -> None:
        def show(result: Result) -> None:
            self._calibrate(result.store.provenance.slide.pixel_size)
            self.shown.show(result, self._layer)
            self.form.model.value = result.store.provenance.model.source
            self.form.status.say(
                "Finished earlier." if result.finished else "Segment goes on with it."
            )

        self.form.offer.hide()
        if self._offered:
            self.tasks.run("offer", partial(open_result, self._offered), show)

    def _add_layers(self, layers: list[LayerData]) -> None:
        added = [getattr(self.viewer, f"add_{kind}")(data, **look) for data, look, kind in layers]
        self._sync_layers()
        if isinstance(slide := source_of(added[0]), Slide):
            geometry.show_box(self.viewer, added[0], slide.reader.bounds, 0.95)
        else:
            self.form.status.say("The result's slide is not where it was. Open it with Open slide.")

    def _choose_slide(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open slide")[0]:
            self.open(Path(path))

    def _choose_model(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Choose a model's folder"):
            self.form.model.value = path

    def _show_evidence(self) -> None:
        dock, _ = self.viewer.window.add_plugin_dock_widget("napari-evseg", "Evidence", tabify=True)
        dock.show()
        dock.raise_()


def _slide_choices(viewer: Any) -> list[tuple[str, Any]]:
    return [(layer.name, layer) for layer in viewer.layers if is_slide(layer)]


def _as_text(size: PixelSize) -> str:
    return f"{sum(size) / 2:.5g}"


def _cancel(run: SegmentRun, *_: object) -> None:
    run.steer(cancel=True)
