"""The Train step: a new model from the marks, or from a folder of patches."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_evseg.app.qt.session import Session
from napari_evseg.app.qt.steps.train.form import TrainForm
from napari_evseg.app.qt.widgets import show_progress
from napari_evseg.app.worker.client import Request, Worker
from napari_evseg.app.worker.messages import Event, Train
from napari_evseg.result.library import model_of
from napari_evseg.retraining import amounts
from napari_evseg.retraining.running import Curves, Plan, Trained, models_folder, unfinished_plan
from src_models.errors import EvsegError
from src_models.evseg.bundle import STARTER
from src_models.support.progress import Progress


class TrainStep(QWidget):
    """Finds the corrected results, measures their labels, and trains in a worker of its own."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._workspace, self._tasks = session.workspace, session.workspace.tasks
        self.form = form = TrainForm(self)
        self.request: Request[Trained] | None = None
        self.model: Path | None = None
        self.amounts: amounts.Amounts | None = None
        self._added: list[Path] = []
        self._is_stopping = False
        self._suggested = form.parent.value

        self._later = QTimer(self, singleShot=True, interval=300)
        self._later.timeout.connect(self._find_results)
        for control in (form.kind, form.patches, form.mpp, form.values, form.ignored):
            control.changed.connect(self._look_again)
        self._workspace.switched.connect(self._look_again)
        self._workspace.marks_changed.connect(self._look_again)
        form.results.itemChanged.connect(self._measure)
        form.add.changed.connect(self._add_result)
        form.train.changed.connect(self.start)
        form.stop.changed.connect(self.stop)
        form.resume.changed.connect(self.resume)
        form.use.changed.connect(self._segment)

    @property
    def _models(self) -> Path:
        return self._workspace.choices.models_folder

    def _stopped_plan(self) -> Plan | None:
        beside = {models_folder([result], self._models) for result in self.form.listed()}
        return unfinished_plan(self._models, *beside)

    def showEvent(self, _: Any) -> None:
        self._show_running()
        self._suggest_parent()
        self._find_results()

    def start(self) -> None:
        try:
            plan = self.form.plan(self._models, tuple(self._workspace.slide_paths))
            self._run(plan.named(self.form.name.value))
        except EvsegError as error:
            self.form.status.alert(str(error))

    def resume(self) -> None:
        if plan := self._stopped_plan():
            self._run(plan)

    def stop(self) -> None:
        if self.request:
            self._is_stopping, self.form.stop.enabled = True, False
            self.request.cancel()
            self.form.status.say("Stopping…")

    def _run(self, plan: Plan) -> None:
        """Train in a process of its own, which gives its memory back and leaves Segment free."""
        worker, post = Worker("training"), self._tasks.post
        request = self.request = worker.request(Train(plan))
        self.destroyed.connect(lambda *_: worker.close())

        def follow() -> Trained | None:
            try:
                return request.follow(lambda event: post(partial(self._report, event)))
            finally:
                worker.close()

        self.model, self._is_stopping = None, False
        self.form.verdict.say("")
        self.form.comparison.set([])
        self.form.status.say("Starting…")
        self._report(Curves([], []))
        self._show_running()
        self._tasks.run("train", follow, self._finish, self._fail)

    def _report(self, event: Event) -> None:
        form = self.form
        if isinstance(event, Curves):
            form.curves.setVisible(bool(event.losses))
            form.loss.set(event.losses)
            form.validation.set(event.validations)
        elif isinstance(event, Progress) and not self._is_stopping:
            form.status.say(event.text)
            show_progress(form.progress, event.fraction)

    def _finish(self, trained: Trained | None) -> None:
        form, self.request, self.model = self.form, None, trained.model if trained else None
        self._show_running()
        if not trained:
            form.status.say(
                "Stopped. Resume goes on from here." if form.resume.enabled else "Stopped."
            )
            return
        form.status.say(f"Done. The model is {trained.model}.")
        form.verdict.say(trained.verdict, is_alert=not trained.is_better)
        form.comparison.set(trained.pictures)

    def _fail(self, error: str) -> None:
        self._finish(None)
        self.form.status.alert(error)

    def _show_running(self) -> None:
        form, is_idle = self.form, self.request is None
        for part in (form.settings, form.minutes.native, form.rare):
            part.setEnabled(is_idle)
        form.train.enabled, form.stop.enabled = is_idle, not is_idle
        form.resume.enabled = is_idle and self._stopped_plan() is not None
        form.progress.setVisible(not is_idle)
        form.use.enabled = self.model is not None

    def _segment(self) -> None:
        self._workspace.choose(model=str(self.model))
        self._workspace.segment()

    def _look_again(self, *_: object) -> None:
        if self.isVisible():
            self._later.start()

    def _find_results(self) -> None:
        workspace = self._workspace
        shown = [listed.last_result for listed in workspace.slides if listed.last_result]

        def offer(found: list[Path]) -> None:
            ticked = self.form.listed()
            paths = dict.fromkeys([*found, *self._added])
            self.form.list({path: ticked.get(path, True) for path in paths})
            self._show_running()
            self._measure()

        work = partial(amounts.corrected_results, shown, workspace.choices.folder)
        self._tasks.run("find", work, offer)

    def _suggest_parent(self) -> None:
        """Suggest the model that made the corrected result, unless the user has typed another."""
        shown, ticked = self._workspace.result, self.form.listed()
        results = [*([shown.path] if shown else []), *filter(ticked.get, ticked)]
        source = next(filter(None, map(model_of, results)), STARTER)
        if self.form.parent.value == self._suggested:
            self.form.parent.value = self._suggested = source
        self.form.lack.say("")
        if shown and not (model := shown.provenance.model).has_evidence:
            self.form.lack.say(
                f"{model.name} cannot be retrained here, so your marks will train "
                f"{self.form.parent.value or STARTER}."
            )

    def _measure(self, *_: object) -> None:
        self._suggest_parent()
        self.amounts = None
        self._tasks.drop("measure")
        self.form.warning.say("")
        try:
            plan = self.form.plan(self._models)
        except EvsegError as error:
            self.form.amounts.say(str(error))
            return
        work = partial(amounts.of_results, plan.results)
        if plan.patches:
            work = partial(
                amounts.of_patches, plan.patches, plan.mpp, plan.tumor_values, plan.ignore_values
            )
        self.form.amounts.say("Measuring the labels…")
        self._tasks.run("measure", work, self._show_amounts, self._refuse)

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
