"""Choosing the format, and replacing the target only when the export is complete."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_evseg.exports.contents import ExportContents, gather
from napari_evseg.exports.geojson import extras_in, write_geojson
from napari_evseg.exports.ome import is_export, write_ome_tiff, write_ome_zarr
from napari_evseg.exports.page import write_page
from napari_evseg.exports.spatial import check_spatialdata, write_spatialdata
from napari_evseg.exports.table import write_table
from napari_evseg.measurements.bed import find_bed
from napari_evseg.result import ngff
from napari_evseg.result.library import is_result, slide_of
from napari_evseg.result.result import Result
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError, option, writing
from src_models.support.outputs import Outputs
from src_models.support.progress import Steps, staged

SPATIALDATA = ".sdata.zarr"
FORMATS = {".zarr": "OME-Zarr", ".geojson": "GeoJSON", ".csv": "CSV", ".html": "HTML"}
FORMATS |= {".pdf": "PDF", ".png": "PNG", ".tif": "OME-TIFF", ".tiff": "OME-TIFF"}
FORMATS |= {SPATIALDATA: "SpatialData"}
_FOLDERS, _PICTURED = (".zarr", SPATIALDATA), (".html", ".pdf", ".png", SPATIALDATA)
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
class Exported:
    """What to tell the user of an export that has been written."""

    summary: str
    warnings: tuple[str, ...]
    is_faulty: bool
    """Parts of the slide could not be read, or the result is damaged."""


def export_result(
    result: Result, out: Path, options: Options, gathered: ExportContents | None = None
) -> Steps[Exported]:
    """Write a result in the format that the suffix of `out` names.

    `gathered` saves finding the regions again, where one result goes into several formats.
    """
    suffix = format_of(out)
    _check(result, out, options)
    with writing(out), ExitStack() as stack:
        needs_slide = options.with_image and suffix in _FOLDERS
        slide = (
            slide_of(result.path, options.slides) if needs_slide or suffix in _PICTURED else None
        )
        if slide:
            stack.enter_context(slide)
            _refuse_the_slide(slide.path, out)
            yield from staged("Building a pyramid", slide.tiles.prepare())
        elif needs_slide:
            raise EvsegError(
                f"{result.provenance.slide.path}: the slide is not there any more. "
                "Open it, or say where it is (--slide, or slide= in Python)."
            )
        contents = gathered or (yield from gather(result, options.threshold, options.min_area_mm2))
        if suffix == ".pdf":  # A blade takes the small regions too.
            contents = replace(
                contents, stamp=contents.stamp.model_copy(update={"min_area_mm2": 0})
            )
        draft = stack.enter_context(options.outputs.writing(out, is_folder=suffix in _FOLDERS))
        notes = yield from _write(contents, suffix, draft, slide, options)
        contents.mask.check_unchanged()

        has_grey_tiles = slide is not None and slide.tiles.has_holes
        what = "page" if suffix == ".html" else "export"
        warnings = (
            *contents.warnings,
            *notes,
            "Parts of the slide could not be read, and are blank." * has_grey_tiles,
            f"The slide was not found, so the {what} has no pictures of it."
            * (suffix in _PICTURED and not slide),
        )
        is_faulty = has_grey_tiles or contents.is_damaged
        return Exported(contents.summary(), tuple(filter(None, warnings)), is_faulty)


def format_of(out: Path) -> str:
    """The key in `FORMATS` of a path's format."""
    return SPATIALDATA if out.name.lower().endswith(SPATIALDATA) else out.suffix.lower()


def _write(
    contents: ExportContents, suffix: str, draft: Path, slide: Slide | None, options: Options
) -> Steps[list[str]]:
    """Write one format, and return what the user should know of it."""
    mask, include, notes = contents.mask, extras_in(options.include), []
    if suffix == ".pdf":
        from napari_evseg.exports.sheet import write_sheet  # Its libraries take a while to load.

        return (yield from write_sheet(contents, draft, slide))
    if suffix == ".png":
        from napari_evseg.exports.figure import write_figure

        work = write_figure(
            contents, draft, slide, (yield from find_bed(contents.result, mask)), "bands" in include
        )
    elif suffix == SPATIALDATA:
        measured = yield from contents.measure()
        work = write_spatialdata(contents, draft, slide, measured, at_level0=options.with_image)
    elif suffix == ".geojson":
        outlined = (
            (yield from find_bed(contents.result, mask)) if include & {"bed", "bands"} else None
        )
        if outlined and not outlined.parts:
            notes.append("There is no tumor bed, so the file has none.")
        work = write_geojson(contents, draft, outlined, include, options.simplify_um)
    elif suffix == ".zarr":
        work = write_ome_zarr(contents, draft, slide, options.ngff)
    elif suffix == ".html":
        work = write_page(contents, draft, slide)
    else:
        work = (write_table if suffix == ".csv" else write_ome_tiff)(contents, draft)
    yield from staged(f"Writing {FORMATS[suffix]}", work)
    return notes


def _refuse_the_slide(slide: object, out: Path) -> None:
    if isinstance(slide, Path) and slide.resolve() == out.resolve():
        raise EvsegError(f"{out}: is the slide itself. Choose another path (--out).")


def _check(result: Result, out: Path, options: Options) -> None:
    """Refuse an unknown format or a target that must not be replaced, before any slow work."""
    if (suffix := format_of(out)) not in FORMATS:
        raise EvsegError(
            f"{out}: its suffix names no format. End it in .ome.zarr, .geojson, .csv, .html, .pdf, "
            ".png, .ome.tif or .sdata.zarr."
        )
    extras_in(options.include)
    if not 0 <= options.simplify_um <= _COARSEST_TOLERANCE_UM:
        raise EvsegError(
            f"{out}: cannot be simplified by {options.simplify_um:g} microns. "
            f"Give {option('simplify')} from 0 to {_COARSEST_TOLERANCE_UM:,}."
        )
    if suffix == SPATIALDATA:
        check_spatialdata(out)
    if options.ngff not in ngff.VERSIONS:
        raise EvsegError(f"{out}: OME-Zarr {options.ngff} cannot be written. Choose 0.4 or 0.5.")
    with writing(out):
        if any(map(is_result, (out, *out.resolve().parents))):
            raise EvsegError(f"{out}: is a result, or lies in one. Choose another path (--out).")
        _refuse_the_slide(Path(result.provenance.slide.path), out)
        # Any other folder may hold slides and results, whose loss no one flag should stand for.
        if out.is_dir() and not (suffix in _FOLDERS and (is_export(out) or not any(out.iterdir()))):
            raise EvsegError(
                f"{out}: is a folder and not an export, so it is never replaced. "
                "Choose another path (--out)."
            )
        options.outputs.check(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
