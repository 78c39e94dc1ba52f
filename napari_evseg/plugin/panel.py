"""The Segment panel."""

import os
import threading
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import shapely
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_evseg.plugin import geometry
from napari_evseg.plugin.controls import PROGRESS_STEPS, show_panel, show_progress, unwrapped
from napari_evseg.plugin.editing import Editing
from napari_evseg.plugin.layers import LayerData, is_slide, source_of
from napari_evseg.plugin.model_field import ModelField
from napari_evseg.plugin.preferences import recall, remember, remember_results_folder
from napari_evseg.plugin.reader import read_path
from napari_evseg.plugin.result_view import ResultView
from napari_evseg.plugin.segment_form import CURRENT_VIEW, DONE, DRAWN_SHAPES, SegmentForm
from napari_evseg.plugin.segment_run import SegmentRun
from napari_evseg.plugin.slide_choice import SlideChoice
from napari_evseg.plugin.sources import any_slide
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.plugin.tissue_view import TissueView
from napari_evseg.plugin.warm_up import WarmUp
from napari_evseg.plugin.warnings_view import WarningsView
from napari_evseg.plugin.writer import ask_and_export
from napari_evseg.results.result import Result
from napari_evseg.slides.location import locate
from napari_evseg.slides.slide import Slide
from napari_evseg.worker.client import Message
from src_models.bundles.bundle import STARTER
from src_models.errors import EvsegError
from src_models.support.progress import Progress, outcome

_SLIDES = "segment/slides_folder"


class SegmentPanel(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer = unwrapped(napari_viewer)
        self.form = form = SegmentForm(self, lambda _: _slide_choices(viewer))
        self.tasks = Tasks(self, form.status.alert)
        self.shown = ResultView(viewer, form, self.tasks)
        self.model = ModelField(form, self)
        self.choice = SlideChoice(viewer, form, self.tasks, self.shown, self.model)
        self.warnings = WarningsView(viewer, form, self.tasks, self.choice, self.shown)
        self.warm_up = WarmUp(form, self.tasks, self.choice)
        self.tissue = TissueView(viewer, form, self.tasks, self.choice)
        self.run: SegmentRun | None = None
        self._opening = threading.Event()

        form.open.changed.connect(self._choose_slide)
        form.open_folder.changed.connect(self._choose_folder)
        form.sample.changed.connect(self._open_sample)
        form.scene.changed.connect(self._open_scene)
        form.renew.changed.connect(self._renew)
        form.segment.changed.connect(self.start)
        form.cancel.changed.connect(self.cancel)
        form.export.changed.connect(self._export)
        for button in (form.evidence, form.correct, form.train):
            button.changed.connect(lambda *_, name=button.text: show_panel(viewer, name))
        Editing.of(viewer).changed.connect(self._edited)
        self._retry = QTimer(self, singleShot=True, interval=50)
        self._retry.timeout.connect(self.start)
        # A reader adds several layers at once, so we look when it is done.
        self._sync = QTimer(self, singleShot=True, interval=0)
        self._sync.timeout.connect(self._sync_layers)
        for event in (viewer.layers.events.inserted, viewer.layers.events.removed):
            event.connect(self._layers_changed)
        self._sync_layers()

    def open(
        self,
        path: str | os.PathLike[str] | None,
        series: int | None = None,
        *,
        replacing: Any = None,
    ) -> None:
        """Open a slide, a result, or with None the sample. `replacing` is a layer to close."""
        self.form.status.say(f"Opening {locate(path).name if path else 'the sample'}…")
        cancelled = self._opening = threading.Event()

        def report(event: Progress) -> None:
            if cancelled.is_set():
                raise EvsegError("Opening was cancelled.")
            self.tasks.post(partial(self._report_opening, event))

        work = partial(outcome, read_path(path, series), report)
        self.tasks.run("open", work, partial(self._add_layers, replacing), self._not_opened)

    def _report_opening(self, event: Progress) -> None:
        if self.tasks.is_running("open"):
            self.form.cancel.enabled = True
            self.form.status.say(event.text)
            show_progress(self.form.progress, event.fraction)

    def _not_opened(self, error: str) -> None:
        self._show_running()
        self.choice.list_scenes()
        self.form.status.alert(error)

    def start(self) -> None:
        self._sync_layers()
        layer, form = self.choice.layer, self.form
        if self.run:
            return
        if any(map(self.tasks.is_running, ("open", "adopt", "threshold"))):
            self._retry.start()
            return
        try:
            size, folder = self.choice.pixel_size(), form.results_folder
            region = self._region()
            remember_results_folder(folder)
        except EvsegError as error:
            form.status.alert(str(error))
            return
        if self.tasks.is_running("offer"):  # The slide's earlier result may decide the model.
            self._retry.start()
            return
        self.choice.calibrate(size)
        self.run = run = SegmentRun(
            layer,
            pixel_size=size,
            model=form.model_source,
            device=form.device.value,
            folder=str(folder),
            shown=str(self.shown.result.path) if self.shown.result else None,
            region=shapely.to_wkb(region, hex=True),
            threshold=self.shown.chosen_threshold,
            detect_tissue=form.detect.value,
        )
        run.steer(view=astuple(geometry.visible_box(self.viewer, layer)))
        self.destroyed.connect(partial(_cancel, run))
        self._show_running()
        form.status.say("Starting…")
        form.download.say("")
        slide, post = self.choice.slide, self.tasks.post
        self.tasks.run(
            "segment",
            lambda: run.follow(slide or any_slide(layer), lambda e: post(partial(self._report, e))),
            lambda _: self._finish(None),
            self._finish,
        )

    def cancel(self) -> None:
        self._opening.set()
        if self.run:
            self.run.steer(cancel=True)
            self.form.cancel.enabled = False
            self.form.status.say("Stopping…")

    def _report(self, event: Message) -> None:
        if self.run is None or self.run.is_cancelled:
            return
        if event["note"]:
            self.run.notes.append(event["note"])
            self.form.notes.say(" ".join(self.run.notes))
        self.run.steer(view=astuple(geometry.visible_box(self.viewer, self.choice.layer)))
        device = f" on {event['device'].upper()}" if event["stage"] == "Segmenting" else ""
        self.form.status.say(Progress(event["stage"] + device, None, event["seconds_left"]).text)
        show_progress(self.form.progress, event["fraction"])
        if event["mask_changed"]:
            if self.shown.result and self.shown.result.path == Path(event["result"]):
                self.shown.redraw()
            else:
                self.shown.show(Result(Path(event["result"])), self.choice.layer)

    def _finish(self, error: str | None) -> None:
        was_cancelled = self.run is not None and self.run.is_cancelled
        self.run = None
        self.shown.add_waiting_layers()
        self._show_running()
        if error:
            self.form.status.alert(error)
        else:
            self.form.status.say("Stopped. Segment goes on from here." if was_cancelled else DONE)
        if error or was_cancelled:
            self.shown.redraw()
        else:
            self.shown.describe()
        self._sync_layers()

    def _show_running(self) -> None:
        form, is_idle = self.form, self.run is None
        for control in (form.opening, form.settings, form.segment, form.renew, form.display):
            control.enabled = is_idle
        form.cancel.enabled = not is_idle
        form.progress.max = PROGRESS_STEPS if is_idle else 0
        form.offer.hide()

    def _region(self) -> shapely.Geometry | None:
        if self.form.scope.value == CURRENT_VIEW:
            seen = geometry.visible_box(self.viewer, self.choice.layer)
            return shapely.box(seen.left, seen.top, seen.right, seen.bottom)
        is_drawn = self.form.scope.value == DRAWN_SHAPES
        return geometry.drawn_region(self.viewer, self.choice.layer) if is_drawn else None

    def _layers_changed(self, _: Any) -> None:
        self._sync.start()

    def _sync_layers(self) -> None:
        if self.run is None:
            self.choice.follow_layers()
            self.tissue.follow_slide()
            self.warm_up.soon()
        elif self.run.layer not in self.viewer.layers:
            self.cancel()

    def _add_layers(self, replaced: Any, layers: list[LayerData]) -> None:
        self._show_running()
        if replaced is not None and replaced in self.viewer.layers:
            if replaced is self.choice.layer:
                self.shown.remove()
            self.viewer.layers.remove(replaced)
        added = [getattr(self.viewer, f"add_{kind}")(data, **look) for data, look, kind in layers]
        self._sync_layers()
        if isinstance(slide := source_of(added[0]), Slide):
            geometry.show_box(self.viewer, added[0], slide.reader.bounds, 0.95)
        else:
            self.form.status.say("The result's slide is not where it was. Open it with Open slide.")

    def _open_sample(self) -> None:
        self.open(None)

    def _choose_slide(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open slide", recall(_SLIDES, ""))[0]:
            remember(_SLIDES, str(Path(path).parent))
            self.open(path)

    def _choose_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open OME-Zarr, DICOM or a result"):
            self.open(path)

    def _open_scene(self) -> None:
        """It takes the place of the scene that is shown, which would lie under it."""
        if self.choice.slide:
            self.open(self.choice.slide.path, self.form.scene.value, replacing=self.choice.layer)

    def _renew(self) -> None:
        self.model.choose(STARTER)
        self.start()

    def _export(self) -> None:
        status = self.form.status
        if not self.shown.result:
            status.alert("There is nothing to export. Segment a slide, or open a result.")
            return
        try:
            written = ask_and_export(self, self.shown.result, self.form.min_area.value)
        except EvsegError as error:
            status.alert(str(error))
            return
        if written:
            path, exported = written
            tell = status.alert if exported.warnings else status.say
            tell(" ".join([f"Exported {path}: {exported.summary}", *exported.warnings]))

    def _edited(self) -> None:
        self.shown.describe()


def _slide_choices(viewer: Any) -> list[tuple[str, Any]]:
    return [(layer.name, layer) for layer in viewer.layers if is_slide(layer)]


def _cancel(run: SegmentRun, *_: object) -> None:
    run.steer(cancel=True)
