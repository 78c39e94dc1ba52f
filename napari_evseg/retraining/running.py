"""Retraining from the panel: its plan, and the run that cuts patches and trains on them."""

import re
import threading
import time
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PositiveFloat

from napari_evseg.retraining.folder import patch_folders
from napari_evseg.retraining.training_access import import_training
from src_models.errors import EvsegError, writing
from src_models.evseg.bundle import CONFIG, STARTER, WORK_SUFFIX, work_folder
from src_models.evseg.evidence.bank import read_bank
from src_models.interface import open_parent
from src_models.support.progress import LISTENER, Progress
from src_models.support.stored import Document

if TYPE_CHECKING:
    from napari_evseg.retraining.training_access import RunState

_FILE = "plan.json"
_LONGEST_NAME = 60
_NAME = re.compile(r"\w([\w .,()+-]*[\w)+-])?")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.(work|zarr)", re.IGNORECASE)
_HEARTBEAT_SECONDS = 0.3
_OVERDUE_SECONDS = 3
_NOT_COMPARED = (
    "Too little is labelled to keep any out of training, so it is not known "
    "whether the new model is better."
)


class Plan(Document):
    """What to train. It is stored until the run ends, so that a later start can resume it."""

    format_version: int = 3
    out: Path
    results: tuple[Path, ...] = ()
    slides: tuple[str, ...] = ()
    patches: Path | None = None
    mpp: float | None = None
    tumor_values: str | None = None
    ignore_values: str | None = None
    parent: str
    bank: Path | None = None
    minutes: PositiveFloat
    device: str | None = None
    organ: str | None = None
    recipe: str | None = None

    @classmethod
    def migrated(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        """A run that an earlier release began from its starter goes on from that model."""
        if content.get("parent") == STARTER:
            content = content | {"parent": f"{STARTER}-{version}"}
        return content | {"recipe": "finetune-all"} if version == 1 else content

    @property
    def work(self) -> Path:
        """The folder for the patches that were cut, and the bank as it was at the start."""
        return work_folder(self.out)

    @property
    def file(self) -> Path:
        return self.work / _FILE

    @property
    def has_begun(self) -> bool:
        """Whether `out` holds weights, of a stopped run or of a finished model."""
        return any(self.out.glob("*.safetensors"))

    def named(self, name: str) -> "Plan":
        """Return a copy for a model of that name. An empty name becomes the date and time."""
        if not (name := " ".join(name.split())):
            stem = f"model-{datetime.now():%Y%m%d-%H%M}"
            names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
            name = next(free for free in names if not any(self.out.parent.glob(f"{free}.*")))
        if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name) or _RESERVED.fullmatch(name):
            raise EvsegError(
                f"{name[:_LONGEST_NAME]}: cannot be the name of a model's folder. Use up to "
                f"{_LONGEST_NAME} letters, digits, spaces and hyphens."
            )
        plan = self.model_copy(update={"out": self.out.with_name(name)})
        if (plan.out / CONFIG).exists():
            raise EvsegError(f"{plan.out}: is a model already. Choose another name.")
        if plan.has_begun:
            raise EvsegError(f"{plan.out}: is a stopped run. Resume it, or choose another name.")
        return plan


def models_folder(results: Iterable[Path], otherwise: Path) -> Path:
    """Return the folder for a model: beside the first result it learns from, or `otherwise`."""
    return next((result.parent / otherwise.name for result in results), otherwise)


def unfinished_plan(*folders: Path) -> Plan | None:
    """Return the plan of the latest run in these folders that was stopped before its end."""
    found = {file for folder in folders for file in folder.glob(f"*{WORK_SUFFIX}/{_FILE}")}
    files = sorted(found, key=lambda file: -file.stat().st_mtime)
    for file in files:
        try:
            plan = Plan.read(file, "Start the run again.")
        except EvsegError:
            continue
        if not (plan.out / CONFIG).exists():
            return plan
    return None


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
    """Carry a plan out. Closing the generator stops at a checkpoint, from which it can go on."""
    yield Progress("Starting")
    data, bank = plan.patches or plan.work / "patches", plan.work / "bank.json"
    # A resumed run keeps its patches and its bank, whatever was edited since.
    if not (plan.file.exists() and plan.has_begun):
        open_parent(plan.parent)  # A wrong parent is refused before anything is written.
        with writing(plan.work):
            plan.work.mkdir(parents=True, exist_ok=True)
            if plan.bank:
                read_bank(plan.bank).write(bank)
        if not plan.patches:
            yield from patch_folders(plan.results, plan.out, plan.parent, plan.slides)
        with writing(plan.work):
            plan.write(plan.file)

    latest, curves = (Progress("Loading"), time.monotonic()), Curves([], [])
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
        latest = event, time.monotonic()

    def watch(state: "RunState") -> None:
        nonlocal curves
        curves = Curves(list(state.losses), list(state.validations))

    with ThreadPoolExecutor(1, initializer=LISTENER.set, initargs=(report,)) as pool:
        running = pool.submit(training.run_job, job, report, watch, stop)
        try:
            while wait([running], _HEARTBEAT_SECONDS).not_done:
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
    """Return the event as it should be shown so many seconds later, with nothing heard since."""
    if event.seconds_left is None:
        return event
    if seconds > event.seconds_left + _OVERDUE_SECONDS:
        return replace(event, stage=f"{event.stage} (slower than expected)", seconds_left=None)
    return replace(event, seconds_left=max(1, event.seconds_left - seconds))
