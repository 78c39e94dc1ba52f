"""Choosing the format, and replacing the target only when the export is complete."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from napari_evseg.exports.contents import ExportContents, gather
from napari_evseg.exports.geojson import write_geojson
from napari_evseg.exports.ome_zarr import is_export, write_ome_zarr
from napari_evseg.exports.page import write_page
from napari_evseg.exports.table import write_table
from napari_evseg.results.library import slide_of
from napari_evseg.results.result import Result
from napari_evseg.store import ngff
from napari_evseg.store.store import is_result
from src_models.errors import EvsegError, writing
from src_models.support.progress import Steps, staged
from src_models.support.stored import replacing, replacing_folder

FORMATS = {".zarr": "OME-Zarr", ".geojson": "GeoJSON", ".csv": "CSV", ".html": "HTML"}


@dataclass(frozen=True)
class Options:
    """What the user chose for an export. With no `threshold`, the result's own is used."""

    threshold: float | None = None
    min_area_mm2: float = 0
    with_image: bool = False
    ngff: str = "0.4"
    slides: Sequence[str | os.PathLike[str]] = ()
    """Where the slide may be, if it has moved."""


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
    suffix = out.suffix.lower()
    _check(result, out, options)
    with writing(out), ExitStack() as stack:
        slide = None
        if suffix == ".html" or (suffix == ".zarr" and options.with_image):
            slide = slide_of(result.path, options.slides)
            if slide:
                stack.enter_context(slide)
                if isinstance(slide.path, Path) and slide.path.resolve() == out.resolve():
                    raise EvsegError(f"{out}: is the slide itself. Choose another path (--out).")
                yield from staged("Building a pyramid", slide.tiles.prepare())
            elif suffix == ".zarr":
                raise EvsegError(
                    f"{result.provenance.slide.path}: the slide is not there any more. "
                    "Open it, or say where it is (--slide, or slide= in Python)."
                )
        contents = gathered or (yield from gather(result, options.threshold, options.min_area_mm2))
        draft = stack.enter_context((replacing_folder if suffix == ".zarr" else replacing)(out))
        if suffix == ".zarr":
            work = write_ome_zarr(contents, draft, slide, options.ngff)
        elif suffix == ".html":
            work = write_page(contents, draft, slide)
        else:
            work = (write_table if suffix == ".csv" else write_geojson)(contents, draft)
        yield from staged(f"Writing {FORMATS[suffix]}", work)
        contents.regions.mask.check_unchanged()

        has_grey_tiles = slide is not None and slide.tiles.has_holes
        warnings = (
            *contents.warnings,
            "Parts of the slide could not be read, and are blank." * has_grey_tiles,
            "The slide was not found, so the page has no pictures of it."
            * (suffix == ".html" and not slide),
        )
        is_faulty = has_grey_tiles or contents.is_damaged
        return Exported(contents.summary(), tuple(filter(None, warnings)), is_faulty)


def _check(result: Result, out: Path, options: Options) -> None:
    """Refuse an unknown format or a target that must not be replaced, before any slow work."""
    if out.suffix.lower() not in FORMATS:
        raise EvsegError(
            f"{out}: its suffix names no format. End it in .ome.zarr, .geojson, .csv or .html."
        )
    if options.ngff not in ngff.VERSIONS:
        raise EvsegError(f"{out}: OME-Zarr {options.ngff} cannot be written. Choose 0.4 or 0.5.")
    with writing(out):
        if any(map(is_result, (out, *out.resolve().parents))):
            raise EvsegError(f"{out}: is a result, or lies in one. Choose another path (--out).")
        if out.suffix.lower() != ".zarr":
            is_in_the_way = out.is_dir()
        else:
            is_in_the_way = out.is_file() or (out.is_dir() and any(out.iterdir()))
            is_slide = out.resolve() == Path(result.provenance.slide.path).resolve()
            is_in_the_way &= is_slide or not is_export(out)
        if is_in_the_way:
            raise EvsegError(
                f"{out}: exists and is not an export, so it is never replaced. "
                "Choose another path (--out)."
            )
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
