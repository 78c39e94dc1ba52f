"""Slow work off the GUI thread."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from qtpy.QtCore import QObject, Qt, Signal

from src_models.errors import EvsegError, cause_of

T = TypeVar("T")


class Tasks(QObject):
    """Plain threads: Qt's pool has one a core, and a run would hold one for minutes."""

    _posted = Signal(object)

    def __init__(self, parent: QObject, on_error: Callable[[str], None]) -> None:
        super().__init__(parent)
        self._on_error = on_error
        self._latest: dict[str, object] = {}
        self._posted.connect(self._call, Qt.ConnectionType.QueuedConnection)

    def is_running(self, topic: str) -> bool:
        return topic in self._latest

    def drop(self, topic: str) -> None:
        self._latest.pop(topic, None)

    def run(
        self,
        topic: str,
        work: Callable[[], T],
        done: Callable[[T], None],
        failed: Callable[[str], None] | None = None,
    ) -> None:
        """`done` is called on the GUI thread, unless a newer task of the topic has begun."""
        ticket = self._latest[topic] = object()

        def finish(callback: Callable[[Any], None], value: Any) -> None:
            if self._latest.get(topic) is ticket:
                del self._latest[topic]
                callback(value)

        def attempt() -> None:
            try:
                self.post(partial(finish, done, work()))
            except Exception as error:
                self.post(partial(finish, failed or self._on_error, _message(error)))

        threading.Thread(target=attempt, daemon=True).start()

    def post(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The panel was closed meanwhile.
            self._posted.emit(callback)

    def _call(self, callback: Callable[[], None]) -> None:
        try:
            callback()
        except EvsegError as error:
            self._on_error(str(error))


def _message(error: Exception) -> str:
    if isinstance(error, EvsegError):
        return str(error)
    logging.getLogger(__name__).error("A background task failed", exc_info=error)
    return f"That failed unexpectedly ({cause_of(error)}). napari's log has the details."
