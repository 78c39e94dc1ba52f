"""Counting the cells of the result on screen, in the worker's process, or bringing them in."""

from functools import partial
from pathlib import Path

from napari_evseg.app.worker.client import WORKER, Request
from napari_evseg.app.worker.messages import CountCells, Event
from napari_evseg.app.workspace.measuring import Measuring
from napari_evseg.app.workspace.on_screen import Question
from napari_evseg.app.workspace.workspace import Workspace
from napari_evseg.cells.detecting import CountRequest, in_the_way
from napari_evseg.measurements.cell_import import import_cells
from src_models.support.progress import Progress, outcome

_TOPIC = "cells"


class Counting:
    """One count or import at a time. It goes on whichever slide is on screen."""

    def __init__(self, workspace: Workspace, measuring: Measuring) -> None:
        self._workspace, self._measuring = workspace, measuring
        self.progress: Progress | None = None
        self.request: Request[None] | None = None

    def count(self, everything: bool, fresh: bool = False) -> None:
        screen, result = self._workspace, self._workspace.result
        if not result or self.progress:
            return
        if not fresh and (finding := in_the_way(result)):
            again = partial(self.count, everything, True)
            screen.ask(Question(f"This result {finding}. Count its cells anew?", "Count", again))
            return
        slides, device = screen.slide_paths, screen.choices.device
        wanted = CountRequest(everything, fresh=fresh, slides=slides, device=device)
        self.request = request = WORKER.request(CountCells(result.path, wanted))
        name = result.provenance.slide.name

        def report(event: Event) -> None:
            if isinstance(event, Progress):
                screen.tasks.post(partial(self._show, event.of(name)))

        self._show(Progress("Starting"))
        screen.tasks.run(_TOPIC, partial(request.follow, report), self._end, self._fail)

    def bring_in(self, path: Path) -> None:
        if (result := self._workspace.result) and not self.progress:
            self._show(Progress(f"Reading {path.name}"))
            work = partial(outcome, import_cells(result, path))
            self._workspace.tasks.run(_TOPIC, work, self._end, self._fail)

    def stop(self) -> None:
        if self.request:
            self.request.cancel()

    def _show(self, progress: Progress | None) -> None:
        self.progress = progress
        self._measuring.changed.emit()

    def _end(self, notes: list[str] | None) -> None:
        if notes:
            self._workspace.say(" ".join(notes))
        self.request = None
        self._measuring.poll()
        self._show(None)

    def _fail(self, error: str) -> None:
        self._workspace.alert(error)
        self._end(None)
