"""Writing results in other programs' formats."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from napari_evseg.api.models import PathLike
from napari_evseg.api.reporting import run_with_bar, warn_caller

if TYPE_CHECKING:
    from napari_evseg.cohorts.cohort import Cohort
    from napari_evseg.results.result import Result
    from napari_evseg.slides.slide import Slide


def export(
    result: Result | Cohort | PathLike,
    out: PathLike,
    *,
    threshold: float | None = None,
    min_area: float = 0,
    with_image: bool = False,
    ngff: str = "0.4",
    slide: Slide | PathLike | None = None,
    formats: Sequence[str] | None = None,
    include: str | Sequence[str] = (),
    simplify: float = 0,
    with_failed: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> Path:
    """Write a result, or a cohort and its table, as `evseg export` does.

    Parameters
    ----------
    result
        A result or a cohort, or the path of either.
    out
        For a result, a path whose suffix sets the format: `.ome.zarr`, `.geojson`, `.csv`,
        `.html`, `.pdf` (a macrodissection sheet), `.png` (a figure), `.ome.tif` or `.sdata.zarr`
        (SpatialData). For a cohort, a folder for the exports and `cohort.csv`, or a `.csv` file for
        the table alone.
    threshold
        The probability above which a pixel is tumor. The default is the result's own.
    min_area
        Regions smaller than this many mm² are left out.
    with_image
        Whether OME-Zarr and SpatialData include the slide at its full resolution.
    ngff
        The version of OME-Zarr: `"0.4"` or `"0.5"`.
    slide
        Where the slide is, if it has moved. Every export that shows the slide needs it.
    formats
        For a cohort, any of `geojson` (the default), `csv`, `html`, `ome-zarr`, `pdf`, `png`,
        `ome-tiff` and `spatialdata`.
    include
        What GeoJSON adds to the tumor: any of `tissue`, `bed`, `bands`, `classes`, `ignore` and
        `marks`, or `all`. A figure takes `bands`.
    simplify
        How many microns GeoJSON's outlines may move, so that they have fewer points.
    with_failed
        For a cohort, whether the slides that failed review keep their numbers.
    overwrite
        Whether to replace files that are not unchanged exports, such as your own or edited ones.
    progress
        Whether to show a bar on stderr.

    Returns
    -------
    Path
        The export, or the cohort's table.

    Raises
    ------
    EvsegError
        If the result cannot be read, or `out` cannot be written or may not be replaced.

    Warns
    -----
    UserWarning
        For each of the result's warnings, and for each slide of a cohort that has failed.
    """
    from napari_evseg.cohorts.cohort import Cohort, is_cohort
    from napari_evseg.cohorts.exporting import export_cohort
    from napari_evseg.exports.export import Options, export_result
    from napari_evseg.results.result import open_result
    from napari_evseg.slides.slide import Slide
    from src_models.support.outputs import Outputs

    path = Path(out).expanduser().absolute()
    slides = [slide.path if isinstance(slide, Slide) else slide] if slide else []
    extras = [include] if isinstance(include, str) else include
    options = Options(
        threshold,
        min_area,
        with_image,
        str(ngff),
        slides,
        extras,
        simplify,
        Outputs(overwrite),
        with_failed,
    )
    if isinstance(result, str | os.PathLike):
        result = Cohort(result) if is_cohort(Path(result).expanduser()) else open_result(result)
    if isinstance(result, Cohort):
        errors: list[str] = []
        work = export_cohort(result, path, formats, options, errors.append)
        done = run_with_bar(work, result.folder.name, shown=progress)
        warn_caller([*errors, *done.warnings])
        return done.table
    exported = run_with_bar(export_result(result, path, options), path.name, shown=progress)
    warn_caller(f"{path}: {warning}" for warning in exported.warnings)
    return path
