"""What every command shares: progress bars and failures as plain text on stderr, and options."""

import atexit
import gc
import io
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as LiveBar
from typer import Option

from src_models.errors import EvsegError
from src_models.support.progress import LISTENER, Progress, time_left

FAILED, PARTLY_READ, INTERRUPTED = 1, 3, 130
_LOG_SECONDS = 20


def say(text: str) -> None:
    """Print a message for the user on stderr, which leaves stdout to results."""
    print(text, file=sys.stderr, flush=True)


@contextmanager
def plain_failures() -> Iterator[None]:
    """End a command with one line and an exit status, on an `EvsegError` or Ctrl-C."""
    try:
        yield
    except EvsegError as error:
        say(f"error: {error}")
        raise typer.Exit(FAILED) from None
    except KeyboardInterrupt:
        say("Stopped. Finished work is kept: the same command goes on from there.")
        raise typer.Exit(INTERRUPTED) from None


class Bar:
    """Shows progress: as a live bar on a terminal, and as a line now and then in a log."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._live = LiveBar(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=False,
        )
        self._task = self._live.add_task("", total=None, left="")
        self._started, self._logged = time.monotonic(), -float("inf")

    def __enter__(self) -> "Bar":
        self._live.start()
        self._listening = LISTENER.set(self.show)
        return self

    def __exit__(self, *_: object) -> None:
        LISTENER.reset(self._listening)
        if not self._live.disable:
            self._live.stop()

    def show(self, event: Progress) -> None:
        text, fraction, left = event.stage, event.fraction, time_left(event.seconds_left)
        total = None if fraction is None else 1
        self._live.update(self._task, description=text, total=total, completed=fraction, left=left)
        is_slow = time.monotonic() - self._started > _LOG_SECONDS
        is_due = time.monotonic() - self._logged > _LOG_SECONDS
        if self._live.disable and fraction is not None and is_due and (left or is_slow):
            self._logged = time.monotonic()
            say(f"{text}: {fraction:.0%}, {left}".removesuffix(", "))


def new_app(description: str) -> typer.Typer:
    """A group of commands with the settings that all of ours share."""
    app = typer.Typer(
        help=description,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_prepare_process)
    return app


def _prepare_process() -> None:
    atexit.register(gc.freeze)  # Collecting torch's modules would delay the exit by seconds.
    # A statement or a file name may hold characters that the console's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


TumorClass = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="A class of the model that counts as tumor. May be repeated. By default, the one "
        "that is named tumor.",
    ),
]
Trust = Annotated[
    bool, Option("--trust", help="Let the model's files run code, now and until they change.")
]
Precision = Annotated[
    str, Option(help="auto, fp32, bf16, fp16 or int8. auto is the fastest that the model allows.")
]
