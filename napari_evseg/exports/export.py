"""Exporting a result: checking the request, and handing a draft to the format's writer."""

import os
import pkgutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from napari_evseg.exports.contents import ExportContents, gather
from napari_evseg.exports.formats import Format, extras_in, format_at, suffix_list
from napari_evseg.result import ngff
from napari_evseg.result.library import slide_of
from napari_evseg.result.result import Result
from napari_evseg.result.targets import check_target
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError, option, writing
from src_models.support.outputs import Outputs
from src_models.support.progress import Fractions, Steps, T, converted, staged

_COARSEST_TOLERANCE_UM = 1000


@dataclass(frozen=True)
class Options:
    """What the user chose for an export. With no `threshold`, the result's own is used."""

    threshold: float | None = None
    min_area_mm2: float = 0
    with_image: bool = False
    ngff: str = "0.4"
    slides: Sequence[str | os.PathLike[str]] = ()
    """Where the slide may be, if it has moved."""
    include: Sequence[str] = ()
    """The `EXTRAS` that GeoJSON adds. A figure takes `bands`."""
    simplify_um: float = 0
    """How far GeoJSON's outlines may leave the mask's pixel edges."""
    outputs: Outputs = field(default_factory=Outputs)
    """What may be replaced."""
    with_failed: bool = False
    """Whether a cohort's slides that failed review keep their numbers."""


@dataclass(frozen=True)
class ExportJob:
    """What the writer of a format gets."""

    contents: ExportContents
    path: Path
    """Where to write. This draft replaces the user's path once the writer has finished."""
    slide: Slide | None
    """None if the format does not ask for the slide, or if it was not found."""
    options: Options
    warnings: list[str] = field(default_factory=list)
    """The writer adds to these what the user should know of this file."""


@dataclass(frozen=True)
class Exported:
    """What to tell the user of an export that has been written."""

    summary: str
    warnings: tuple[str, ...]
    is_faulty: bool
    """Whether parts of the slide could not be read, or the result is damaged."""


def export_result(
    result: Result, out: Path, options: Options, gathered: ExportContents | None = None
) -> Steps[Exported]:
    """Write a result in the format that the suffix of `out` names.

    `gathered` saves finding the regions again, where one result goes into several formats.
    """
    format_ = _checked_format(out, options)
    with writing(out), ExitStack() as stack:
        if slide := _slide_for(result, format_, options):
            stack.enter_context(slide)
        places = [result.provenance.slide.path, *([str(slide.path)] if slide else [])]
        inputs = dict.fromkeys(map(Path, places), "the slide itself")
        check_target(out, options.outputs, inputs, is_folder=format_.is_folder)
        if slide:
            yield from staged("Building a pyramid", slide.tiles.prepare())
        contents = gathered or (yield from gather(result, options.threshold, options.min_area_mm2))
        if not format_.takes_min_area:
            contents = contents.with_all_regions()

        draft = stack.enter_context(options.outputs.writing(out, is_folder=format_.is_folder))
        job = ExportJob(contents, draft, slide, options)
        yield from staged(f"Writing {format_.title}", pkgutil.resolve_name(format_.writer)(job))
        contents.mask.check_unchanged()

        warnings = [*contents.warnings, *job.warnings]
        has_holes = slide is not None and slide.tiles.has_holes
        if has_holes:
            warnings.append("Parts of the slide could not be read, and are blank.")
        if format_.shows_slide and not slide:
            warnings.append("The slide was not found, so the export has no pictures of it.")
        is_faulty = has_holes or contents.status.is_damaged
        return Exported(contents.summary(), tuple(warnings), is_faulty)


def as_first_step(work: Steps[T]) -> Fractions[T]:
    """Let a writer wait for other slow work, such as measuring, and still be cancelled."""
    return converted(work, lambda _: 0.0)


def _checked_format(out: Path, options: Options) -> Format:
    """Return the format of `out`. An unknown format or a bad option is refused."""
    if not (format_ := format_at(out)):
        raise EvsegError(f"{out}: its suffix names no format. End it in {suffix_list()}.")
    if format_.library and not find_spec(format_.library):
        raise EvsegError(
            f"{out}: {format_.title} is written by its own library, which is not installed. "
            f'Install it with: pip install "napari-evseg[{format_.library}]".'
        )
    extras_in(options.include)
    if not 0 <= options.simplify_um <= _COARSEST_TOLERANCE_UM:
        raise EvsegError(
            f"{out}: cannot be simplified by {options.simplify_um:g} microns. "
            f"Give {option('simplify')} from 0 to {_COARSEST_TOLERANCE_UM:,}."
        )
    if options.ngff not in ngff.VERSIONS:
        raise EvsegError(f"{out}: OME-Zarr {options.ngff} cannot be written. Choose 0.4 or 0.5.")
    return format_


def _slide_for(result: Result, format_: Format, options: Options) -> Slide | None:
    """Open the result's slide if the export uses it. The caller closes it."""
    is_needed = options.with_image and format_.takes_image
    slide = slide_of(result.path, options.slides) if is_needed or format_.shows_slide else None
    if is_needed and not slide:
        raise EvsegError(
            f"{result.provenance.slide.path}: the slide is not there any more. "
            f"Open it, or say where it is with {option('slide')}."
        )
    return slide
