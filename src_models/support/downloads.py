"""The size and progress of a download, for whoever is waiting for it."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

from src_models.support.progress import LISTENER, Progress
from src_models.support.terminal import Bar

_SMALLEST_SHOWN_BYTES = 1e6  # A model's small files come first, and would each fill the bar.


@contextmanager
def byte_counter(name: str) -> Iterator[type[tqdm]]:
    """A tqdm class for the hub client or pooch, which reports to `LISTENER` or else to stderr."""
    with ExitStack() as stack:
        report = LISTENER.get() or stack.enter_context(Bar()).show
        share = 0.0

        class Counter(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

            def display(self, *_: Any, **__: Any) -> None:
                nonlocal share
                if self.unit != "B" or (self.total or 0) < _SMALLEST_SHOWN_BYTES:
                    return
                share = min(1, max(share, self.n / self.total))  # The hub client has two bars.
                left = self.format_dict["elapsed"] * (1 / share - 1) if share > 0.02 else None
                report(Progress(f"Downloading {name} ({self.total / 1e6:.0f} MB)", share, left))

        yield Counter
