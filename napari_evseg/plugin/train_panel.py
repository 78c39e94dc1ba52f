"""The Train panel."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_evseg.plugin.controls import show_panel, show_progress, unwrapped
from napari_evseg.plugin.editing import Editing
from napari_evseg.plugin.layers import source_of
from napari_evseg.plugin.preferences import models_folder, results_folder
from napari_evseg.plugin.sources import slide_paths
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.plugin.train_form import TrainForm
from napari_evseg.results.library import model_of
from napari_evseg.results.result import Result
from napari_evseg.retraining import amounts
from napari_evseg.retraining.plan import Plan, unfinished_plan
from napari_evseg.worker.client import Message, Request, Worker
from src_models.bundles.bundle import STARTER
from src_models.errors import EvsegError
from src_models.support.progress import Progress

_NOT_COMPARED = (
    "Too little is labelled to keep any out of training, so it is not known "
    "whether the new model is better."
)


class TrainPanel(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer = unwrapped(napari_viewer)
        self.form = form = TrainForm(self)
        self.tasks = Tasks(self, form.status.alert)
        self.request: Request | None = None
        self.model: str | None = None
        self.amounts: amounts.Amounts | None = None
        self._added: list[Path] = []
        self._is_stopping = False
        self._suggested = form.parent.value

        self._later = QTimer(self, singleShot=True, interval=300)
        self._later.timeout.connect(self._find_results)
        editing = Editing.of(viewer)
        editing.changed.connect(self._look_again)
        for event in (viewer.layers.events.inserted, viewer.layers.events.removed):
            event.connect(self._look_again)
        for control in (form.kind, form.patches, form.mpp, form.values, form.ignored):
            control.changed.connect(self._look_again)
        form.results.itemChanged.connect(self._measure)
        form.add.changed.connect(self._add_result)
        form.train.changed.connect(self.start)
        form.stop.changed.connect(self.stop)
        form.resume.changed.connect(self.resume)
        form.use.changed.connect(self._segment)
        self._suggest_parent()
        self._show_running()
        self._find_results()

    def start(self) -> None:
        try:
            self._run(self.form.plan(tuple(slide_paths(self.viewer))))
        except EvsegError as error:
            self.form.status.alert(str(error))

    def resume(self) -> None:
        if plan := unfinished_plan(models_folder()):
            self._run(plan)

    def stop(self) -> None:
        if self.request:
            self._is_stopping, self.form.stop.enabled = True, False
            self.request.steer(cancel=True)
            self.form.status.say("Stopping…")

    def _run(self, plan: Plan) -> None:
        """In a process of its own, which gives its memory back and leaves Segment free."""
        worker, post = Worker("training"), self.tasks.post
        request = self.request = worker.request("train", plan=plan.model_dump(mode="json"))
        self.destroyed.connect(partial(_close, worker))

        def follow() -> None:
            try:
                for event in request:
                    post(partial(self._report, event))
            finally:
                worker.close()

        self.model, self._is_stopping = None, False
        self.form.verdict.say("")
        self.form.comparison.set([])
        self.form.status.say("Starting…")
        for curve in (self.form.loss, self.form.miou):
            curve.set([])
        self._show_running()
        self.tasks.run("train", follow, lambda _: self._finish(None), self._finish)

    def _report(self, event: Message) -> None:
        form = self.form
        progress = Progress(event["stage"], event["fraction"], event["seconds_left"])
        if not self._is_stopping:
            form.status.say(progress.text)
        show_progress(form.progress, progress.fraction)
        if "losses" in event:
            form.curves.show()
            form.loss.set(event["losses"])
            form.miou.set(event["validations"])
        if "model" in event:
            self.model, comparison = event["model"], event["comparison"] or {}
            tell = form.verdict.say if comparison.get("is_better") else form.verdict.alert
            tell(comparison.get("verdict", _NOT_COMPARED))
            form.comparison.set(comparison.get("pictures", []))

    def _finish(self, error: str | None) -> None:
        form, self.request = self.form, None
        self._show_running()
        show_progress(form.progress, float(self.model is not None))
        if error:
            form.status.alert(error)
        elif self.model:
            form.status.say(f"Done. The model is {self.model}.")
            bar = form.scroll.verticalScrollBar()
            QTimer.singleShot(50, bar, partial(bar.setValue, form.settings.height()))
        else:
            form.status.say(
                "Stopped. Resume goes on from here." if form.resume.enabled else "Stopped."
            )

    def _show_running(self) -> None:
        form, is_idle = self.form, self.request is None
        form.settings.setEnabled(is_idle)
        form.train.enabled, form.stop.enabled = is_idle, not is_idle
        form.resume.enabled = is_idle and unfinished_plan(models_folder()) is not None
        form.use.native.setVisible(self.model is not None)

    def _segment(self) -> None:
        panel = show_panel(self.viewer, "Segment tumor")
        panel.model.choose(self.model)
        panel.start()

    def _look_again(self, *_: object) -> None:
        self._later.start()

    def _find_results(self) -> None:
        sources = map(source_of, self.viewer.layers)
        shown = [source.path for source in sources if isinstance(source, Result)]

        def offer(found: list[Path]) -> None:
            ticked = self.form.listed()
            paths = dict.fromkeys([*found, *self._added])
            self.form.list({path: ticked.get(path, True) for path in paths})
            self._measure()

        self.tasks.run("find", partial(amounts.corrected_results, shown, results_folder()), offer)

    def _suggest_parent(self) -> None:
        """Corrections mend the model that made the result. What the user typed stays."""
        shown, ticked = Editing.of(self.viewer).result, self.form.listed()
        results = [*([shown.path] if shown else []), *filter(ticked.get, ticked)]
        source = next(filter(None, map(model_of, results)), STARTER)
        if self.form.parent.value == self._suggested:
            self.form.parent.value = self._suggested = source

    def _measure(self, *_: object) -> None:
        self._suggest_parent()
        self.amounts = None
        self.tasks.drop("measure")
        self.form.warning.say("")
        try:
            plan = self.form.plan()
        except EvsegError as error:
            self.form.amounts.say(str(error))
            return
        work = partial(amounts.of_results, plan.results)
        if plan.patches:
            work = partial(
                amounts.of_patches, plan.patches, plan.mpp, plan.tumor_values, plan.ignore_values
            )
        self.form.amounts.say("Measuring the labels…")
        self.tasks.run("measure", work, self._show_amounts, self._refuse)

    def _show_amounts(self, found: amounts.Amounts) -> None:
        self.amounts = found
        self.form.amounts.say(found.summary())
        self.form.warning.alert(found.warning())

    def _refuse(self, error: str) -> None:
        self.form.amounts.alert("\n".join(error.splitlines()[:4]))

    def _add_result(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Add a corrected result"):
            self._added.append(Path(path))
            self._find_results()


def _close(worker: Worker, *_: object) -> None:
    worker.close()
