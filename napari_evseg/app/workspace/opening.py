"""Opening a slide or a result for display, and reading its numbers and warnings.

The functions here are slow, so they are called on background threads.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_evseg.measurements.areas import stored_areas
from napari_evseg.result.library import is_result, read_provenance, results_of, slide_of
from napari_evseg.result.records.provenance import Derivation, Provenance
from napari_evseg.result.records.status import Status
from napari_evseg.result.result import Result, open_result
from napari_evseg.slides import sample
from napari_evseg.slides.example.mark import titled
from napari_evseg.slides.opening import open_slide, snapshot
from napari_evseg.slides.readers.reader import PixelSize
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError
from src_models.support.progress import Steps, staged, with_downloads


@dataclass(eq=False)
class ListedSlide:
    """A slide that has been opened in this window. It keeps no file open."""

    name: str
    path: str | None
    series: int | None = None
    pixel_size: PixelSize | None = None
    """As its file states it, or as the user typed it."""
    fingerprint: str = ""
    last_result: Path | None = None
    pixels: Any = None
    """The finest level of a picture that the user put on screen, and we did not open."""
    cohort_folder: Path | None = None
    """If it is a slide of the open cohort, its new results go there."""
    cohort_results: tuple[Path, ...] = ()

    @classmethod
    def of(cls, slide: Slide) -> "ListedSlide":
        path = os.fspath(slide.path)
        return cls(name_of(slide), path, slide.series, slide.pixel_size, slide.fingerprint)

    @property
    def is_borrowed(self) -> bool:
        """Whether it is a picture that another reader or a program put on the canvas."""
        return self.pixels is not None

    def open_file(self) -> Slide | None:
        """Open the slide's file.

        Returns None if there is none, and for a borrowed picture that is not the whole of a file
        that we can read.
        """
        try:
            slide = open_slide(self.path, series=self.series) if self.path else None
        except EvsegError:
            if self.is_borrowed:
                return None
            raise
        if slide and self.is_borrowed and slide.shapes[0] != self.pixels.shape[:2]:
            slide.close()
            return None
        return slide

    def open(self) -> Slide:
        """Open the slide's file, or else a copy of its pixels in the user's cache folder."""
        return self.open_file() or snapshot(self.pixels, self.name)


class Opened(NamedTuple):
    """A slide, a result over its slide, or a result whose slide has gone."""

    slide: Slide | None
    result: Result | None = None

    def close(self) -> None:
        if self.slide:
            self.slide.close()


@dataclass(frozen=True)
class StoredResult:
    """A result that the header offers for the slide on screen. It has not been opened."""

    path: Path
    provenance: Provenance

    @property
    def label(self) -> str:
        made = datetime.fromisoformat(self.provenance.created).astimezone()
        return f"{self.provenance.model.name} · {made:%d %b %Y %H:%M}"


def name_of(slide: Slide) -> str:
    """Return what the panel and the layer list call a slide."""
    scene = f" (scene {slide.series})" if slide.series else ""
    return titled(slide.path.stem + scene, slide.is_example)


def open_path(
    path: str | os.PathLike[str] | None,
    series: int | str | None = None,
    *,
    mpp: float | None = None,
    elsewhere: Sequence[str] = (),
) -> Steps[Opened]:
    """Open a slide or a result, or with None the sample. A result's slide may be `elsewhere`."""
    if path is None:
        opened = Opened((yield from with_downloads("Opening the sample", sample.open_sample)))
    elif is_result(Path(path)):
        result = open_result(path)
        opened = Opened(slide_of(result.path, elsewhere), result)
    else:
        opened = Opened(open_slide(path, series=series, mpp=mpp))
    try:
        if opened.slide:
            yield from prepare_display(opened.slide)
    except BaseException:
        opened.close()
        raise
    return opened


def prepare_display(slide: Slide) -> Steps[None]:
    """Read now what the window would otherwise read on its own thread."""
    yield from staged("Building a pyramid", slide.tiles.prepare())
    slide.display_levels[-1].compute(scheduler="synchronous")
    _ = slide.fingerprint, slide.notes, slide.is_example


def stored_results(slide: Slide | None, folder: Path, listed: ListedSlide) -> list[StoredResult]:
    """List the slide's results in a folder or in its cohort, and the one that it showed last."""
    last = listed.last_result
    if listed.cohort_folder:  # Searching thousands of results would slow each step of a review.
        paths = list(filter(is_result, listed.cohort_results))
    else:
        paths = results_of(folder, slide) if slide else []
    if last and last not in paths and is_result(last):
        paths.insert(0, last)
    found = [StoredResult(path, read_provenance(path)) for path in paths]
    # The slide's file may have been replaced since it showed that result.
    return [stored for stored in found if slide is None or stored.provenance.slide.matches(slide)]


def lies_on(result: Result, slide: Slide) -> bool:
    """Whether a result is of this slide, turned as it is now."""
    return result.provenance.slide.matches(slide) and result.align(slide) is slide


class Version(NamedTuple):
    """A result's state. Any edit, and any change of the stored mask, gives another."""

    derivation: Derivation
    revision: int
    """How many entries the log holds."""


@dataclass(frozen=True, eq=False)
class Summary:
    """What the panel shows of a result, as it was read at one moment."""

    version: Version
    areas: str
    """Tissue, tumor and tumor percent, or why there are none."""
    status: Status
    is_finished: bool
    warnings: list[str]
    unfamiliar: NDArray[np.bool_] | None
    """The cells of the tissue map that are unfamiliar to the model, if any is."""
    edits: int
    learns: bool
    """Whether Teach is on."""

    @property
    def derivation(self) -> Derivation:
        return self.version.derivation


def version_of(result: Result) -> Version:
    return Version(result.derivation, result.read_log().revision)


def summarise(result: Result) -> Summary:
    version, is_finished = version_of(result), result.finished
    held, areas = stored_areas(result, version.derivation), result.summary()
    if tissue := held.tissue_mm2:
        areas = f"Tissue {tissue:.2f} mm² · Tumor {held.tumor_mm2:.3f} mm²"
        areas += f" · {held.tumor_percent:.1f}%"
        areas += "" if is_finished else " so far"
    scores = result.unfamiliarity
    unfamiliar = scores.unfamiliar if scores and scores.unfamiliar.any() else None
    corrections = result.read_log()
    teaching = result.learner.teaching(corrections)
    return Summary(
        version,
        areas,
        result.status,
        is_finished,
        result.warnings,
        unfamiliar,
        edits=len(corrections.active),
        learns=bool(teaching and teaching.learns),
    )
