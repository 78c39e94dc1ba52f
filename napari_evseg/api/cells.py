"""Counting cells, or bringing them in."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_evseg.api.models import PathLike
from napari_evseg.api.reporting import run_with_bar, warn_caller
from napari_evseg.api.results import as_result
from src_models.errors import EvsegError, option
from src_models.support.progress import Steps, staged

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from napari_evseg.cells.census import Census
    from napari_evseg.cells.detecting import CountRequest
    from napari_evseg.result.result import Result


def count_cells(
    result: Result | PathLike,
    *,
    all: bool = False,
    fields: int | None = None,
    seed: int | None = None,
    source: PathLike | pd.DataFrame | ArrayLike | None = None,
    classes: Mapping[str, str] | None = None,
    fresh: bool = False,
    slide: PathLike | None = None,
    device: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> pd.DataFrame:
    """Find a slide's nuclei, class them, and store them in its result, as `evseg cells` does.

    `measure` then gives their numbers under `cells`. What is stored is not counted again, and a
    stopped count goes on.

    Parameters
    ----------
    result
        A result, or its path.
    all
        Whether to count every cell. By default, a stratified sample of fields is counted.
    fields, seed
        The sample's number of fields, at first 1,200, and its seed, at first 0. Other values draw
        a further sample.
    source
        Cells to store in place of the detector's: a file of QuPath, InstanSeg or StarDist, a table
        with `x`, `y` and perhaps `class`, or an array (n, 2) of x and y in level-0 pixels.
    classes
        Which of `tumor`, `lymphocyte` and `other` a class name of `source` means.
    fresh
        Whether to forget the cells that the result holds.
    slide
        Where the slide is, if it has moved.
    device
        `"cpu"`, `"cuda"` or `"mps"`. By default, the best.
    out
        A `.csv` or `.geojson` file to write the cells to.
    overwrite
        Whether `out` may replace a file that is not an unchanged export.
    progress
        Whether to show a bar on stderr.

    Returns
    -------
    pandas.DataFrame
        A row for each counted cell, with `x` and `y` in level-0 pixels, and `class`: `tumor`,
        `lymphocyte` or `other`, by the mask as it is now.

    Raises
    ------
    EvsegError
        If the slide is missing or coarser than 0.75 microns per pixel, or `source` cannot be read.

    Warns
    -----
    UserWarning
        For each of the result's warnings, and to say how the classes of `source` were read.
    """
    import pandas as pd

    from napari_evseg.cells.detecting import CountRequest
    from napari_evseg.cells.estimates import CLASSES

    opened = as_result(result)
    request = CountRequest(all, fields, seed, fresh, [slide] if slide else [], device)
    work = cell_steps(opened, request, source, classes, Path(out) if out else None, overwrite)
    census, warnings = run_with_bar(work, opened.path.name, shown=progress)
    warn_caller(f"{opened.path}: {warning}" for warning in warnings)
    places, codes = census.cells()
    named = pd.Categorical.from_codes(codes, list(CLASSES))
    return pd.DataFrame({"x": places[:, 0], "y": places[:, 1], "class": named})


def cell_steps(
    result: Result,
    request: CountRequest,
    source: Any,
    classes: Mapping[str, str] | None,
    out: Path | None,
    overwrite: bool,
) -> Steps[tuple[Census, list[str]]]:
    """Count or import cells, and write them if asked to. Returns them with the warnings."""
    from napari_evseg.cells.detecting import detect_cells
    from napari_evseg.cells.writing import check_cells_target, write_cells
    from napari_evseg.measurements.bed import mask_of
    from napari_evseg.measurements.cell_import import import_cells
    from napari_evseg.measurements.cells import census_of
    from src_models.support.outputs import Outputs

    outputs, notes = Outputs(overwrite), []
    if out := out and out.expanduser():
        check_cells_target(out, outputs, Path(source) if isinstance(source, str | Path) else None)
    if source is not None:
        notes = yield from import_cells(result, source, classes)
    elif classes:
        raise EvsegError(f"{result.path}: {option('classes')} is only for cells that are imported.")
    else:
        yield from detect_cells(result, request)
    census, warnings = yield from census_of(result, mask_of(result))
    if not census:
        raise EvsegError(" ".join([f"{result.path}:", *warnings]))
    if out:
        yield from staged("Writing", write_cells(census, result.provenance.slide, out, outputs))
        if census.is_sample:
            notes.append(
                f"{out.name} holds only the sampled fields, which favour the tumor. Count with "
                f"{option('all', True)} for every cell."
            )
    return census, [*result.warnings, *warnings, *notes]
