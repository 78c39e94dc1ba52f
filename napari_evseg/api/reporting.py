"""How the public functions and the commands show progress and give warnings."""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from src_models.support.progress import Progress, Steps, outcome
from src_models.support.terminal import Bar, say

T = TypeVar("T")


def run_with_bar(
    work: Steps[T], name: str, *, shown: bool = True, on_note: Callable[[str], None] = say
) -> T:
    """Run slow work to its end, with a bar on stderr. `on_note` gets its notes for the user."""
    with ExitStack() as stack:
        bar = stack.enter_context(Bar()) if shown else None

        def report(event: Progress) -> None:
            if event.note:
                on_note(event.note)
            if bar:
                bar.show(event.of(name))

        return outcome(work, report)


def warn_caller(messages: Iterable[str]) -> None:
    """Give each message as a Python warning about the line that called the public function."""
    ours = Path(__file__).parent
    files = (Path(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next(level for level, file in enumerate(files, 1) if file.parent != ours)
    for message in filter(None, messages):
        warnings.warn(message, stacklevel=level)
