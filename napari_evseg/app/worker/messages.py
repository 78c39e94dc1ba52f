"""What the window and the worker process say to each other.

Each message is pickled, as between the processes of `multiprocessing`, and sent as one line over
the worker's own pipes.
"""

import base64
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from napari_evseg.cells.detecting import CountRequest
from napari_evseg.cohort.running import SlideFailed, SlideFinished, SlideProgress
from napari_evseg.cohort.settings import RunSettings
from napari_evseg.retraining.running import Curves, Plan, Trained
from src_models.interface import ModelRequest
from src_models.support.progress import Progress
from src_models.windows import Box

Answer = TypeVar("Answer")
PREFIX = b"evseg "
"""Starts each message, since a site hook may print other lines before the worker starts."""


class Job(Generic[Answer]):
    """Something to ask of the worker, which ends with an `Answer`."""


@dataclass(frozen=True)
class SlideFile:
    """All that the worker needs to open the slide that is on screen."""

    path: str
    series: int | None
    pixel_size: tuple[float, float]
    frame: str | None = None
    """The slide's fingerprint as it is turned on screen."""


@dataclass(frozen=True)
class Forecast:
    """What a click on Segment would take."""

    download: str = ""
    """The name of what would first be downloaded."""
    cost: str = ""
    """A sentence on the time and the download that an encoder's features would add."""


@dataclass(frozen=True)
class PrepareModel(Job[Forecast]):
    """Load a model ahead of a run, unless that takes a download or an encoder for features."""

    model: ModelRequest


@dataclass(frozen=True)
class PrepareSlide(Job[None]):
    """Open a slide and find its tissue ahead of a run. With None, close the one that is held."""

    slide: SlideFile | None


@dataclass(frozen=True)
class Segment(Job[None]):
    """Go on with `shown`, or a result in `folder`, if it has these settings. Else make a new one.

    A new result takes over the marks of `shown`, or else of the result that was last in use.
    """

    slide: SlideFile
    model: ModelRequest
    folder: Path
    shown: Path | None = None
    region_wkb: str | None = None
    detect_tissue: bool = True


@dataclass(frozen=True)
class SegmentCohort(Job[None]):
    """Segment some slides of a cohort, each given by its address and scene."""

    folder: Path
    slides: list[tuple[str, str]]
    settings: RunSettings


@dataclass(frozen=True)
class CountCells(Job[None]):
    """Find the nuclei of a result's slide."""

    result: Path
    request: CountRequest


@dataclass(frozen=True)
class Started:
    """A run has chosen its result. The result exists once `Progress.mask_changed` is first set."""

    result: Path
    device: str


@dataclass(frozen=True)
class Query:
    """One of the decoder's proposals for a mask in a window."""

    number: int
    label: str
    confidence: float
    mask: list[list[int]]
    vector: list[float]
    attention: list[float] | None


@dataclass(frozen=True)
class WindowQueries:
    """The queries of one window, and the pixels of the mask that it covers."""

    extent: Box
    queries: list[Query]


@dataclass(frozen=True)
class InspectWindow(Job[WindowQueries]):
    """Run the window whose centre is nearest to a pixel of a result's mask."""

    result: Path
    slides: list[str]
    """Where the slide may be, if it has moved."""
    row: int
    column: int


@dataclass(frozen=True)
class Train(Job[Trained]):
    """Carry out a plan of retraining."""

    plan: Plan


@dataclass(frozen=True)
class Controls:
    """What the window may change while a job runs."""

    cancel: bool = False
    view: Box | None = None
    """The part of the slide that is on screen, in level-0 pixels. It is segmented first."""


Event = Progress | Started | Curves | SlideProgress | SlideFinished | SlideFailed
"""What a job tells while it runs. Its answer or an `EvsegError` ends it."""


def encode(job_number: int, message: object) -> bytes:
    """Turn a message and the number of its job into one line."""
    return PREFIX + base64.b64encode(pickle.dumps((job_number, message))) + b"\n"


def decode(line: bytes) -> tuple[int, Any]:
    """Return the number of the job that a line belongs to, and its message."""
    job_number, message = pickle.loads(base64.b64decode(line.removeprefix(PREFIX)))
    return job_number, message
