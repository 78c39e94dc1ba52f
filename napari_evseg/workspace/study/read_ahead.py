"""Opening the next slide while the user looks at this one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from napari_evseg.workspace.opening import Opened
from src_models.errors import EvsegError
from src_models.support.progress import Progress, Steps, outcome

Opener = Callable[[], Steps[Opened]]
_HEARTBEAT_SECONDS = 0.2


class _Opening:
    def __init__(self, name: object, opener: Opener) -> None:
        self.name, self._opened = name, Future[Opened]()
        self._progress, self._is_dropped = Progress("Opening"), False
        threading.Thread(target=self._open, args=(opener,), daemon=True).start()

    def follow(self) -> Steps[Opened]:
        try:
            while wait([self._opened], _HEARTBEAT_SECONDS).not_done:
                yield self._progress
        except GeneratorExit:
            self.drop()
            raise
        return self._opened.result()

    def drop(self) -> None:
        self._is_dropped = True
        self._opened.add_done_callback(_close)

    def _open(self, opener: Opener) -> None:
        try:
            self._opened.set_result(outcome(opener(), self._report))
        except Exception as error:  # It is raised again for whoever takes the slide.
            self._opened.set_exception(error)

    def _report(self, progress: Progress) -> None:
        self._progress = progress
        if self._is_dropped:
            raise EvsegError("The slide is no longer wanted.")


class ReadAhead:
    """Holds at most one open slide."""

    def __init__(self) -> None:
        self._opening: _Opening | None = None

    def start(self, name: object, opener: Opener) -> None:
        if not self._opening or self._opening.name != name:
            self.drop()
            self._opening = _Opening(name, opener)

    def take(self, name: object, opener: Opener) -> Steps[Opened]:
        """Open a slide, or go on with it if it is the one that was read ahead."""
        self.start(name, opener)
        assert self._opening
        taken, self._opening = self._opening, None
        return taken.follow()

    def drop(self) -> None:
        if self._opening:
            self._opening.drop()
        self._opening = None


def _close(opened: Future[Opened]) -> None:
    with suppress(Exception):
        opened.result().close()
