"""Slow work on background threads, whose outcome comes back to the window's thread."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from src_models.errors import EvsegError, cause_of

T = TypeVar("T")
Callback = Callable[[], object]
Post = Callable[[Callback], object]
"""Has a function called on the window's thread. It may be called from any thread."""


class Tasks:
    """Runs slow work in the background, under a topic.

    Only the outcome of the latest task of each topic is delivered, so a slow answer to an old
    request never replaces a newer one.
    """

    def __init__(self, post: Post, on_error: Callable[[str], None]) -> None:
        self._post, self._on_error = post, on_error
        self._latest: dict[str, object] = {}
        self._waiting: dict[Callback, tuple[str, ...]] = {}

    def is_running(self, *topics: str) -> bool:
        """Whether any of these topics has a task. Without topics, whether any task is running."""
        return any(topic in self._latest for topic in topics or self._latest)

    def run(
        self,
        topic: str,
        work: Callable[[], T],
        done: Callable[[T], object],
        failed: Callable[[str], object] | None = None,
        unwanted: Callable[[T], object] = lambda _: None,
    ) -> None:
        """Run `work` on a new thread, and pass what it returns to `done` on the window's thread.

        `failed` gets the message of an error, which is shown to the user by default. If the task
        was dropped or overtaken, `unwanted` gets what it returned, to close it.
        """
        ticket = self._latest[topic] = object()

        def finish(callback: Callable[[Any], object], value: Any) -> None:
            if self._latest.get(topic) is ticket:
                del self._latest[topic]
                self._call(partial(callback, value))
                self._call_waiting()
            elif callback is done:
                unwanted(value)

        def attempt() -> None:
            try:
                self.post(partial(finish, done, work()))
            except Exception as error:
                self.post(partial(finish, failed or self._on_error, _message(error)))

        # Plain threads: a pool has one a core, and a run would hold one for minutes.
        threading.Thread(target=attempt, daemon=True).start()

    def drop(self, *topics: str) -> None:
        """Discard the outcomes of these topics' tasks. The tasks still run to their end."""
        for topic in topics:
            self._latest.pop(topic, None)
        self.post(self._call_waiting)

    def after(self, topics: tuple[str, ...], callback: Callback) -> None:
        """Call `callback` once, as soon as none of these topics has a task. That may be now."""
        if self.is_running(*topics):
            self._waiting[callback] = topics
        else:
            self._call(callback)

    def post(self, callback: Callback) -> None:
        """Have `callback` called on the window's thread. Any thread may call this."""
        self._post(partial(self._call, callback))

    def _call_waiting(self) -> None:
        for callback, topics in list(self._waiting.items()):
            if callback in self._waiting and not self.is_running(*topics):
                del self._waiting[callback]
                self._call(callback)

    def _call(self, callback: Callback) -> None:
        try:
            callback()
        except EvsegError as error:
            self._on_error(str(error))


def _message(error: Exception) -> str:
    if isinstance(error, EvsegError):
        return str(error)
    logging.getLogger(__name__).error("A background task failed", exc_info=error)
    return f"That failed unexpectedly ({cause_of(error)}). napari's log has the details."
