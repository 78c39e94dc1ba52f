"""What slow work tells the command line and the panels. Closing its generator cancels it."""

import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from src_models.terminal import LISTENER, time_left

T = TypeVar("T")
Event = TypeVar("Event")
_HEARTBEAT_SECONDS = 0.2


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float | None = None
    seconds_left: float | None = None
    mask_changed: bool = False
    """The result exists, and shows something new."""
    note: str = ""
    """A sentence that the user must get to read, such as where old corrections were kept."""

    @property
    def text(self) -> str:
        left = time_left(self.seconds_left)
        return f"{self.stage}: {left}" if left else f"{self.stage}…"


Steps = Generator[Progress, None, T]
Shares = Generator[float, None, T]
"""Yields the share that is done."""


def staged(stage: str, shares: Shares[T]) -> Steps[T]:
    started = time.monotonic()

    def progress(share: float) -> Progress:
        spent = time.monotonic() - started
        return Progress(stage, share, spent * (1 / share - 1) if share and spent > 1 else None)

    return (yield from converted(shares, progress))


def with_downloads(stage: str, work: Callable[[], T]) -> Steps[T]:
    """Run work that may have to download. Cancelling leaves it to finish, for the next time."""
    latest = Progress(stage)

    def report(text: str, fraction: float | None, seconds_left: float | None) -> None:
        nonlocal latest
        latest = Progress(stage) if fraction == 1 else Progress(text, fraction, seconds_left)

    yield latest
    pool = ThreadPoolExecutor(1, initializer=LISTENER.set, initargs=(report,))
    running = pool.submit(work)
    pool.shutdown(wait=False)
    while wait([running], _HEARTBEAT_SECONDS).not_done:
        yield latest
    return running.result()


def named(name: str, work: Steps[T]) -> Steps[T]:
    return converted(work, lambda event: replace(event, stage=f"{name}: {event.stage}"))


def converted(
    work: Generator[Any, None, T], convert: Callable[[Any], Event]
) -> Generator[Event, None, T]:
    with closing(work):
        while True:
            try:
                event = next(work)
            except StopIteration as finished:
                return finished.value
            yield convert(event)


def outcome(work: Generator[Any, None, T], report: Any = lambda _: None) -> T:
    """Run a generator to its end."""
    with closing(work):
        while True:
            try:
                event = next(work)
            except StopIteration as finished:
                return finished.value
            report(event)
