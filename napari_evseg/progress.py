"""What slow work tells the command line and the panels. Closing its generator cancels it."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from src_models.terminal import time_left

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float | None = None
    seconds_left: float | None = None
    mask_changed: bool = False
    """The result exists, and shows something new."""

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

    return (yield from _converted(shares, progress))


def named(name: str, work: Steps[T]) -> Steps[T]:
    return _converted(work, lambda event: replace(event, stage=f"{name}: {event.stage}"))


def _converted(work: Generator[Any, None, T], convert: Callable[[Any], Progress]) -> Steps[T]:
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
