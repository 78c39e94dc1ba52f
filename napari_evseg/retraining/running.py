"""Carrying out a training plan: cutting patches from the marks, and training on them."""

import threading
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from napari_evseg.retraining.cutting import patch_folders
from napari_evseg.retraining.plan import Plan
from napari_evseg.training_access import import_training
from src_models.bundles.bundle import open_bundle
from src_models.errors import writing
from src_models.evidence.bank import read_bank
from src_models.support.progress import LISTENER, Progress

if TYPE_CHECKING:
    from napari_evseg.training_access import RunState

_HEARTBEAT_SECONDS = 0.3
_OVERDUE_SECONDS = 3
_NOT_COMPARED = (
    "Too little is labelled to keep any out of training, so it is not known "
    "whether the new model is better."
)


@dataclass(frozen=True)
class Curves:
    """The loss and the validation score so far, each as pairs of a step and a value."""

    losses: list[tuple[int, float]]
    validations: list[tuple[int, float]]


@dataclass(frozen=True)
class Trained:
    """A new model, and how it compares with its parent."""

    model: Path
    is_better: bool
    verdict: str
    pictures: list[tuple[str, str]]
    """The old and the new mask on the patches where they differ most, in base64."""


def run_plan(plan: Plan) -> Generator[Progress | Curves, None, Trained]:
    """Closing the generator stops at a checkpoint, from which the same plan goes on."""
    yield Progress("Starting")
    data, bank = plan.patches or plan.work / "patches", plan.work / "bank.json"
    # A resumed run keeps its patches and its bank, whatever was edited since.
    if not (plan.file.exists() and plan.has_begun):
        open_bundle(plan.parent)  # A wrong parent is refused before anything is written.
        with writing(plan.work):
            plan.work.mkdir(parents=True, exist_ok=True)
            if plan.bank:
                read_bank(plan.bank).write(bank)
        if not plan.patches:
            yield from patch_folders(plan.results, plan.out, plan.parent, plan.slides)
        with writing(plan.work):
            plan.write(plan.file)

    latest, curves = (Progress("Loading"), time.monotonic()), Curves([], [])
    with_notes = deque[Progress]()
    yield latest[0]
    training, stop = import_training(), threading.Event()
    job = training.Job(
        data=data,
        out=plan.out,
        parent=plan.parent,
        bank=plan.bank and bank,
        minutes=plan.minutes,
        mpp=plan.mpp,
        tumor_values=plan.tumor_values,
        ignore_values=plan.ignore_values,
        device=plan.device,
        organ=plan.organ,
        recipe=plan.recipe,
    )

    def report(event: Progress) -> None:
        nonlocal latest
        latest = replace(event, note=""), time.monotonic()
        if event.note:  # A later event must not take its place before it is seen.
            with_notes.append(event)

    def watch(state: "RunState") -> None:
        nonlocal curves
        curves = Curves(list(state.losses), list(state.validations))

    with ThreadPoolExecutor(1, initializer=LISTENER.set, initargs=(report,)) as pool:
        running = pool.submit(training.run_job, job, report, watch, stop)
        try:
            while wait([running], _HEARTBEAT_SECONDS).not_done:
                while with_notes:
                    yield with_notes.popleft()
                event, told = latest
                yield from (aged(event, time.monotonic() - told), curves)
        finally:
            stop.set()
    finished = running.result()
    assert finished  # Only the later processes of a run on several GPUs get none.
    comparison = finished.comparison
    with suppress(OSError):
        plan.file.unlink()
    yield curves
    if comparison is None:
        return Trained(plan.out, False, f"{_NOT_COMPARED} {finished.shortfall}".strip(), [])
    pictures = [(picture["old"], picture["new"]) for picture in comparison.pictures]
    return Trained(plan.out, comparison.is_better, finished.verdict, pictures)


def aged(event: Progress, seconds: float) -> Progress:
    """An event as it should be shown so many seconds later, with nothing heard since."""
    if event.seconds_left is None:
        return event
    if seconds > event.seconds_left + _OVERDUE_SECONDS:
        return replace(event, stage=f"{event.stage} (slower than expected)", seconds_left=None)
    return replace(event, seconds_left=max(1, event.seconds_left - seconds))
