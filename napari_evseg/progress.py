"""What slow work tells the command line and the panels. Closing its generator cancels it."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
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
    with closing(shares):
        while True:
            try:
                share = next(shares)
            except StopIteration as finished:
                return finished.value
            spent = time.monotonic() - started
            yield Progress(stage, share, spent * (1 / share - 1) if share and spent > 1 else None)


def outcome(work: Generator[Any, None, T], report: Any = lambda _: None) -> T:
    """Run a generator to its end."""
    with closing(work):
        while True:
            try:
                event = next(work)
            except StopIteration as finished:
                return finished.value
            report(event)
