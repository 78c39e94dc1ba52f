"""What the window and the worker process say to each other. Each message is a line of JSON."""

import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from napari_evseg.cohort.running import SlideFailed, SlideFinished, SlideProgress
from napari_evseg.retraining.running import Curves, Plan, Trained
from src_models.support.progress import Progress
from src_models.windows import Box

Answer = TypeVar("Answer")


class Job(Generic[Answer]):
    """Something to ask of the worker, which ends with an `Answer`."""


@dataclass(frozen=True)
class SlideFile:
    path: str
    series: int | None
    pixel_size: tuple[float, float]
    frame: str | None = None
    """The slide's fingerprint as it is turned on screen."""


@dataclass(frozen=True)
class NeedsDownload:
    source: str


@dataclass(frozen=True)
class PrepareModel(Job[NeedsDownload | None]):
    """Load a model ahead of a run, unless that takes a download."""

    model: str
    device: str | None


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
    model: str
    folder: Path
    device: str | None = None
    shown: Path | None = None
    region_wkb: str | None = None
    detect_tissue: bool = True


@dataclass(frozen=True)
class SegmentCohort(Job[None]):
    """Segment some slides of a cohort, each given by its address and scene."""

    folder: Path
    slides: list[tuple[str, str]]
    options: dict[str, Any]
    """The fields of `RunSettings`."""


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
class Embedding:
    values: list[float]


@dataclass(frozen=True)
class EmbedText(Job[Embedding]):
    encoder: str
    text: str


@dataclass(frozen=True)
class Train(Job[Trained]):
    plan: Plan


@dataclass(frozen=True)
class Controls:
    """What the window may change while a job runs."""

    cancel: bool = False
    view: Box | None = None
    """The part of the slide that is on screen, in level-0 pixels. It is segmented first."""


@dataclass(frozen=True)
class Failed:
    error: str


Event = Progress | Started | Curves | SlideProgress | SlideFinished | SlideFailed
"""What a job tells while it runs. Any other message from the worker ends it."""

_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *Job.__subclasses__(),
        *(Controls, Progress, Started, Curves, SlideProgress, SlideFinished, SlideFailed),
        *(NeedsDownload, WindowQueries, Embedding, Trained, Failed, type(None)),
    )
}
_adapter = cache(TypeAdapter)


def encode(job_number: int, message: object) -> bytes:
    kind = type(message).__name__
    # Not pydantic's own JSON, which refuses file names that are not valid Unicode.
    content = _adapter(_KINDS[kind]).dump_python(message)
    line = {"job": job_number, "kind": kind, "content": content}
    return json.dumps(line, default=os.fspath).encode() + b"\n"


def decode(line: bytes) -> tuple[int, Any]:
    """The number of the job that a line belongs to, and its message."""
    plain = json.loads(line)
    return plain["job"], _adapter(_KINDS[plain["kind"]]).validate_python(plain["content"])
