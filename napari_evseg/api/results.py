"""Measuring and exporting results."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from napari_evseg.api.models import PathLike
from napari_evseg.api.reporting import run_with_bar, warn_caller

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from napari_evseg.cohort.cohort import Cohort
    from napari_evseg.measurements.within import Shapes
    from napari_evseg.result.result import Result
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
        What GeoJSON adds to the tumor: any of `tissue`, `bed`, `front`, `bands`, `classes`,
        `ignore` and `marks`, or `all`. A figure takes `front` and `bands`.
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
    from napari_evseg.cohort.cohort import Cohort, is_cohort
    from napari_evseg.cohort.exporting import export_cohort
    from napari_evseg.exports.export import Options, export_result
    from napari_evseg.result.result import open_result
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


def measure(
    result: Result | PathLike,
    *,
    gap: float | None = None,
    band: float | None = None,
    speck: float | None = None,
    bed: Shapes | None = None,
    front: Shapes | None = None,
    bands: float | Sequence[float] | None = None,
    not_stroma: Sequence[str] | None = None,
    save: bool = False,
    within: Shapes | None = None,
    by: Literal["pieces", "cores"] | None = None,
    out: PathLike | None = None,
    plot: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Measure a result's tumor bed, its front and any outlines, as `evseg measure` does.

    It follows marks and lessons, and needs neither the model nor the slide.

    Parameters
    ----------
    result
        A result, or its path.
    gap
        The bed joins tumor across gaps of up to this many microns. The default of this and the
        next six is what the result has stored: at first 500.
    band
        The width of the margin on each side of the front, in microns: at first 500.
    speck
        Parts of the bed under this many mm² are left out: at first 0.03.
    bed
        An outline to use as the bed, in any form that `within` takes, or `"automatic"`.
    front
        Lines to use as the invasive front: an annotation file, shapely lines as x and y in level-0
        pixels, or `"automatic"`.
    bands
        The bands' widths in microns, from the front outwards. The last is repeated to the margin's
        end: at first 100.
    not_stroma
        The classes that the tumor-stroma ratio leaves out of the stroma: at first Necrosis, Fat,
        Mucus, Muscle and Normal epithelium.
    save
        Whether to store those seven in the result, so that the panel, exports and a cohort's table
        use them too.
    within
        Outlines that each get a row: an annotation file, or shapely polygons as x and y in
        level-0 pixels, in a list or in a dict by name.
    by
        Give a row to each separate piece of tissue, or to each core of a tissue microarray.
    out
        A `.csv` file to write the rows to.
    plot
        An `.svg` file for the plots of density against the distance from the front.
    overwrite
        Whether `out` or `plot` may replace a file that is not an unchanged export.
    progress
        Whether to show a bar on stderr.

    Returns
    -------
    dict
        What `evseg measure --json` prints, such as `tumor_percent`, `bed_area_mm2`,
        `front_length_mm` and the lists `bands` and `within`. What was not segmented is None.
        Percentages are of area, and not of cells.

    Raises
    ------
    EvsegError
        If the result or an outline cannot be read, or a setting is out of range.

    Warns
    -----
    UserWarning
        For each of the result's warnings, and for shapes that were left out or lie off the slide.

    Examples
    --------
    >>> evseg.measure("case.ome.zarr", gap=300)["bed_area_mm2"]
    """
    from napari_evseg.measurements import requests
    from napari_evseg.measurements.plots import check_plot_target
    from src_models.support.outputs import Outputs

    opened, widths = as_result(result), [bands] if isinstance(bands, int | float) else bands
    if plot_path := _path(plot):
        check_plot_target(plot_path, Outputs(overwrite))
    request = requests.BedRequest(gap, band, speck, bed, save, None, not_stroma, widths, front)
    work = requests.measure(opened, request, within, by, _path(out), overwrite)
    measured = run_with_bar(work, opened.path.name, shown=progress)
    notes = requests.plot_profiles(measured, None, plot_path, overwrite) if plot_path else []
    warn_caller(f"{opened.path}: {warning}" for warning in (*measured.warnings, *notes))
    return measured.as_json()


def measure_spots(
    result: Result | PathLike,
    spots: PathLike | pd.DataFrame | ArrayLike,
    *,
    diameter: float,
    unit: Literal["pixels", "microns"] | None = None,
    alignment: PathLike | ArrayLike | None = None,
    gap: float | None = None,
    speck: float | None = None,
    bed: Shapes | None = None,
    front: Shapes | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> pd.DataFrame:
    """Measure what lies under each spot or cell, as `evseg measure --spots` does.

    Parameters
    ----------
    result
        A result, or its path.
    spots
        A CSV or Parquet file or a pandas table, with `x` and `y` or with the columns of Space
        Ranger or Xenium. Or an array (n, 2) of x and y, such as an AnnData's `obsm["spatial"]`.
    diameter
        The spots' diameter in microns, such as 55 for Visium. 0 reads the centre alone.
    unit
        The unit of x and y. By default they are level-0 pixels, and a table whose headings say
        microns is refused. Without `alignment`, both count from the slide's top left corner.
    alignment
        For Xenium, whose positions are microns of its own frame: the 3 x 3 matrix with which
        Xenium Explorer aligned this slide, or the CSV file that it exports.
    gap, speck, bed, front
        How the tumor bed and its front are drawn, as in `measure`.
    out
        A `.csv` file to write the table to.
    overwrite
        Whether `out` may replace a file that is not an unchanged export.
    progress
        Whether to show a bar on stderr.

    Returns
    -------
    pandas.DataFrame
        The given rows in their order, with `tumor_percent`, `tissue_percent` and each taught
        class's percent of the spot's area, and `bed_distance_um` and `front_distance_um`, which
        are negative inside. They are NaN where a spot has no position, is off the slide or was not
        segmented. A file's own columns stay text, but for x and y.

    Raises
    ------
    EvsegError
        If the result or the table cannot be read, or all spots lie off the slide.

    Warns
    -----
    UserWarning
        For each of the result's warnings, for spots that were left empty, and for spots whose
        spacing or place on the tissue suggests another frame or several sections.
    """
    from napari_evseg.measurements import requests
    from napari_evseg.measurements.spot_tables import as_frame, in_slide_pixels

    opened, request = as_result(result), requests.BedRequest(gap, None, speck, bed, front=front)
    table, places, rows = as_frame(spots)
    places = in_slide_pixels(places, opened.provenance.slide, unit, alignment)
    headings = list(map(str, table.columns))
    work = requests.measure_spots(
        opened, request, places, diameter, headings, rows, _path(out), overwrite
    )
    measures = run_with_bar(work, opened.path.name, shown=progress)
    warn_caller(f"{opened.path}: {warning}" for warning in measures.warnings)
    return table.assign(**measures.columns)


def find(result: Result | PathLike, phrase: str) -> dict[str, Any]:
    """Find tissue by words, as `evseg evidence --find` does. For many slides, use `Cohort.find`.

    Parameters
    ----------
    result
        A result, or its path.
    phrase
        What to find, in English. Synonyms and small typos do not matter.

    Returns
    -------
    dict
        The `statement` that means the phrase, and the `percent` of the tissue that it fits. If the
        model cannot judge the phrase, `percent` is None, and `nearest` lists what it can judge.
        `message` is the answer in words, and `status` is the result's.

    Raises
    ------
    EvsegError
        If the phrase is empty, or the result is damaged or has no evidence.

    Examples
    --------
    >>> evseg.find("case.ome.zarr", "necrosis")["percent"]
    """
    from napari_evseg.evidence import finding

    opened = as_result(result)
    found = finding.find(opened, phrase)
    warn_caller(opened.warnings)
    return vars(found)


def as_result(result: Result | PathLike) -> Result:
    """Open a result that is given by its path, and return an open one as it is."""
    from napari_evseg.result.result import open_result

    return open_result(result) if isinstance(result, str | os.PathLike) else result


def _path(out: PathLike | None) -> Path | None:
    return None if out is None else Path(out).expanduser()
