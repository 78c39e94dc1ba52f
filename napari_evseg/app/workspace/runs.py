"""The segmentation runs of a window, and getting the worker ready for them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

from napari_evseg.app.worker.client import WORKER, Request
from napari_evseg.app.worker.messages import (
    Controls,
    Event,
    Forecast,
    Job,
    PrepareModel,
    PrepareSlide,
    Segment,
    SlideFile,
    Started,
)
from napari_evseg.app.workspace.on_screen import OnScreen, Question
from napari_evseg.app.workspace.opening import ListedSlide
from napari_evseg.result.result import Result
from src_models.errors import EvsegError
from src_models.support.progress import Progress
from src_models.support.trust import NeedsTrust
from src_models.windows import Box

DONE = "Done. Next, review, correct or export the mask."
STOPPED = "Stopped. Segment goes on from here."


class State(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    STOPPED = "stopped"
    FAILED = "failed"


@dataclass(eq=False)
class Run:
    """One click on Segment, and how far it has come."""

    slide: ListedSlide
    job: Segment
    state: State = State.WAITING
    progress: Progress = field(default_factory=lambda: Progress("Waiting for another slide"))
    result: Path | None = None
    device: str = ""
    notes: list[str] = field(default_factory=list)
    error: str = ""
    untrusted: NeedsTrust | None = None
    """Set if it failed because the model holds code that the user has not yet allowed."""
    controls: Controls = field(default_factory=Controls)
    request: Request[None] | None = None
    has_result: bool = False
    """Whether `result` has been created."""

    @property
    def is_active(self) -> bool:
        return self.state in (State.WAITING, State.RUNNING)

    def steer(self, controls: Controls) -> None:
        if controls != self.controls and not self.controls.cancel:
            self.controls = controls
            if self.request:
                self.request.steer(controls)

    def look_at(self, view: Box | None) -> None:
        """Have a part of the slide segmented first."""
        self.steer(Controls(view=view))


class Runs:
    """Each slide's last run, until it has ended and the user has seen that.

    Runs take turns, and go on whichever slide is on screen.
    """

    def __init__(self, screen: OnScreen) -> None:
        self._screen = screen
        self.all: list[Run] = []
        screen.switched.connect(self._follow_slide)

    @property
    def current(self) -> Run | None:
        """The run that is going, or waiting, on the slide on screen."""
        listed = self._screen.listed
        return next((run for run in self.all if run.slide is listed and run.is_active), None)

    @property
    def elsewhere(self) -> list[Run]:
        return [run for run in self.all if run.slide is not self._screen.listed]

    def add(self, run: Run) -> None:
        """Queue a run, in place of the slide's last one."""
        run.job = replace(run.job, folder=run.slide.cohort_folder or run.job.folder)
        self.all = [*(other for other in self.all if other.slide is not run.slide), run]
        self._start_next()
        self._screen.say("")

    def stop(self, run: Run) -> None:
        """Stop a run, or take one that has ended off the list."""
        if run.state is State.RUNNING:
            run.steer(Controls(cancel=True))
            run.progress = Progress("Stopping")
        elif run in self.all:
            self.all.remove(run)
        self._screen.changed.emit()

    def _start_next(self) -> None:
        waiting = [run for run in self.all if run.state is State.WAITING]
        if not waiting or self._screen.tasks.is_running("segment"):
            return
        run, tasks = waiting[0], self._screen.tasks
        run.state, run.progress = State.RUNNING, Progress("Starting")

        def work() -> None:
            job = run.job
            if not job.slide.path:  # A picture with no file is first copied to one.
                with run.slide.open() as copy:
                    file = SlideFile(os.fspath(copy.path), copy.series, job.slide.pixel_size)
                job = replace(job, slide=file)
            request = WORKER.request(job)
            tasks.post(partial(_connect, run, request))
            try:
                request.follow(lambda event: tasks.post(partial(self._hear, run, event)))
            except NeedsTrust as refusal:
                run.untrusted = refusal
                raise

        tasks.run("segment", work, lambda _: self._finish(run), partial(self._finish, run))

    def _hear(self, run: Run, event: Event) -> None:
        if isinstance(event, Started):
            run.result, run.device = event.result, event.device
        elif isinstance(event, Progress):
            if not run.controls.cancel:
                device = f" on {run.device.upper()}" if event.stage == "Segmenting" else ""
                run.progress = replace(event, stage=event.stage + device)
            run.notes += [event.note] if event.note else []
            if event.mask_changed:
                self._show_mask(run)
        self._screen.changed.emit()

    def _show_mask(self, run: Run) -> None:
        """Draw the run's result. It is put on screen only once, so the user may choose another."""
        screen, is_new, run.has_result = self._screen, not run.has_result, True
        if is_new:
            run.slide.last_result = run.result
        if run.slide is not screen.listed or not run.result:
            return
        # A run may have replaced a damaged result, which must then be opened again.
        shown = screen.result
        if shown and shown.path == run.result and not (is_new and shown.damage):
            screen.redraw()
        elif is_new:
            screen.show(Result(run.result))

    def _finish(self, run: Run, error: str = "") -> None:
        run.error, run.request = error, None
        run.state = State.FAILED if error else State.STOPPED if run.controls.cancel else State.DONE
        self._start_next()
        if run.slide is self._screen.listed:
            self._screen.redraw()
            self._tell_end(run)
        self._screen.changed.emit()

    def _follow_slide(self) -> None:
        """Tell how the new slide's run ended, after its result is shown, which clears messages."""
        for run in self.all:
            if run.slide is self._screen.listed and not run.is_active:
                self._screen.tasks.post(partial(self._tell_when_loaded, run))

    def _tell_when_loaded(self, run: Run) -> None:
        self._screen.tasks.after(("result",), partial(self._tell_end, run))

    def _tell_end(self, run: Run) -> None:
        if run.slide is self._screen.listed and run in self.all:
            self.all.remove(run)
            if run.untrusted:
                again = partial(self.add, Run(run.slide, run.job))
                self._screen.ask(trust_question(run.untrusted, again))
                return
            ending = run.error or (STOPPED if run.state is State.STOPPED else DONE)
            self._screen.say(" ".join([ending, *run.notes]), is_alert=bool(run.error))


def trust_question(refusal: NeedsTrust, start_again: Callable[[], None]) -> Question:
    """Return the question whether a model's files may run code, which names those files."""

    def agree() -> None:
        refusal.allow()
        start_again()

    return Question(refusal.question, "Trust it and segment", agree)


def _connect(run: Run, request: Request[None]) -> None:
    run.request = request
    request.steer(run.controls)


class WarmUp:
    """Gets the worker ready while the user looks at the slide, so that Segment starts at once.

    It downloads nothing and shows no failure: a click would meet the same one, and say it.
    """

    def __init__(self, screen: OnScreen) -> None:
        self._screen, self._tasks = screen, screen.tasks
        self._wished: list[Job[Any]] = []
        self._asked: dict[str, tuple[Job[Any], Request[Any]]] = {}
        self._forecasts: dict[Job[Any], Forecast] = {}

    @property
    def forecast(self) -> Forecast:
        """What a click on Segment would take with the chosen model, as far as that is known."""
        return self._forecasts.get(PrepareModel(self._screen.choices.request), Forecast())

    @property
    def download(self) -> str:
        """What a click on Segment would first have to download."""
        return self.forecast.download

    @property
    def is_busy(self) -> bool:
        is_asked = all(job in [asked for asked, _ in self._asked.values()] for job in self._wished)
        return not is_asked or self._tasks.is_running("PrepareSlide", "PrepareModel")

    def wish(self, slide: PrepareSlide, model: PrepareModel | None) -> None:
        """Say what should be ready. A job is sent once it is wished for twice in a row."""
        if self._tasks.is_running("segment"):
            self._asked.pop("PrepareSlide", None)  # The worker keeps the slide of its last run.
            self._asked.pop("PrepareModel", None)  # A run may download what was missing.
            self._forecasts = {}
            return
        jobs: list[Job[Any]] = [slide] if slide.slide or WORKER.pid else []
        before, self._wished = self._wished, jobs + ([model] if model else [])
        for job in self._wished:
            if job in before:
                self._ask(job)

    def _ask(self, job: Job[Any]) -> None:
        kind = type(job).__name__
        if kind in self._asked:
            asked, request = self._asked[kind]
            if asked == job:
                return
            request.cancel()
        try:
            request = WORKER.request(job)
        except EvsegError:
            return
        self._asked[kind] = job, request

        def done(answer: object) -> None:
            if isinstance(job, PrepareModel):
                self._forecasts = {job: answer} if isinstance(answer, Forecast) else {}
                self._screen.changed.emit()

        self._tasks.run(kind, request.follow, done, done)
