"""How slow work tells of its progress.

Slow work is a generator of `Progress` events, and closing the generator cancels it. Work that
cannot be a generator, such as a download or a training loop, passes the same events to a `Report`.
"""

import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TypeVar

T = TypeVar("T")
Event = TypeVar("Event")
Converted = TypeVar("Converted")
_HEARTBEAT_SECONDS = 0.2


@dataclass(frozen=True)
class Progress:
    """What is going on, in words for the user, and how far it has come if that is known."""

    stage: str
    fraction: float | None = None
    seconds_left: float | None = None
    mask_changed: bool = False
    """Whether the result exists and shows something new, so that a viewer should draw it again."""
    note: str = ""
    """A sentence that the user must get to read, such as where old corrections were kept."""

    @property
    def text(self) -> str:
        left = time_left(self.seconds_left)
        return f"{self.stage}: {left}" if left else f"{self.stage}…"

    def of(self, name: str) -> "Progress":
        """Return a copy whose stage starts with the name of the file that it is about."""
        return replace(self, stage=f"{name}: {self.stage}")


Steps = Generator[Progress, None, T]
"""Slow work that returns a `T`."""
Fractions = Generator[float, None, T]
"""An inner loop that yields the fraction that is done. `staged` turns it into `Steps`."""
Report = Callable[[Progress], None]
"""A function that is told of each event."""
LISTENER: ContextVar[Report | None] = ContextVar("listener", default=None)
"""The `Report` that is told of downloads, which begin too deep in other work to be passed one."""


def time_left(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 90:
        return f"{seconds:.0f} s left"
    return f"{seconds / 60:.0f} min left" if seconds < 5400 else f"{seconds / 3600:.1f} h left"


def staged(stage: str, fractions: Fractions[T]) -> Steps[T]:
    """Give an inner loop a name and an estimate of the time left."""
    started = time.monotonic()

    def progress(done: float) -> Progress:
        spent = time.monotonic() - started
        return Progress(stage, done, spent * (1 / done - 1) if done and spent > 1 else None)

    return (yield from converted(fractions, progress))


def with_downloads(stage: str, work: Callable[[], T]) -> Steps[T]:
    """Run `work` on a thread, and yield the progress of whatever it downloads.

    Cancelling leaves the thread to finish, so that the download is there the next time.
    """
    latest = Progress(stage)

    def report(event: Progress) -> None:
        nonlocal latest
        latest = Progress(stage) if event.fraction == 1 else event

    yield latest
    pool = ThreadPoolExecutor(1, initializer=LISTENER.set, initargs=(report,))
    running = pool.submit(work)
    pool.shutdown(wait=False)
    while wait([running], _HEARTBEAT_SECONDS).not_done:
        yield latest
    return running.result()


def named(name: str, work: Steps[T]) -> Steps[T]:
    """Put a file's name before each stage."""
    return converted(work, lambda event: event.of(name))


def converted(
    work: Generator[Event, None, T], convert: Callable[[Event], Converted]
) -> Generator[Converted, None, T]:
    """Pass each event through `convert`, and keep the work's return value."""
    with closing(work):
        while True:
            try:
                event = next(work)
            except StopIteration as finished:
                return finished.value
            yield convert(event)


def outcome(
    work: Generator[Event, None, T], report: Callable[[Event], object] = lambda _: None
) -> T:
    """Run slow work to its end, and return what it returns."""
    with closing(work):
        while True:
            try:
                event = next(work)
            except StopIteration as finished:
                return finished.value
            report(event)
