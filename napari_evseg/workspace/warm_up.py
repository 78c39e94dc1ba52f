"""Getting the worker ready while the user looks at the slide, so that Segment starts at once."""

from typing import Any

from napari_evseg.worker.client import WORKER, Request
from napari_evseg.worker.messages import Job, NeedsDownload, PrepareModel, PrepareSlide
from napari_evseg.workspace.on_screen import OnScreen
from src_models.errors import EvsegError


class WarmUp:
    """It downloads nothing and shows no failure: a click would meet the same one, and say it."""

    def __init__(self, screen: OnScreen) -> None:
        self._screen, self._tasks = screen, screen.tasks
        self._wished: list[Job[Any]] = []
        self._asked: dict[str, tuple[Job[Any], Request[Any]]] = {}
        self.download = ""
        """What a click on Segment would first have to download."""

    @property
    def is_busy(self) -> bool:
        is_asked = all(job in [asked for asked, _ in self._asked.values()] for job in self._wished)
        return not is_asked or self._tasks.is_running("PrepareSlide", "PrepareModel")

    def wish(self, slide: PrepareSlide, model: PrepareModel | None) -> None:
        """Call it now and then. A wish is acted on the second time, when it has settled."""
        if self._tasks.is_running("segment"):
            self._asked.pop("PrepareSlide", None)  # The worker keeps the slide of its last run.
            self.download = ""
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
                self.download = answer.source if isinstance(answer, NeedsDownload) else ""
                self._screen.changed.emit()

        self._tasks.run(kind, request.follow, done, done)
