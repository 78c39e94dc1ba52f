"""The command that exports a result, or a folder of them."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from napari_evseg.api.reporting import run_with_bar
from napari_evseg.commands.printing import print_outcome, print_warnings
from src_models.support.terminal import FAILED, PARTLY_READ, plain_failures, say

if TYPE_CHECKING:
    from napari_evseg.exports.export import Options


class Ngff(StrEnum):
    """The versions of OME-Zarr that can be written."""

    V4 = "0.4"
    V5 = "0.5"


def export(
    result: Annotated[Path, Argument(help="A result, or a folder of results.")],
    out: Annotated[
        Path | None,
        Option(
            help="Ends in .ome.zarr, .geojson, .csv, .html, .pdf (a macrodissection sheet), .png "
            "(a figure), .ome.tif or .sdata.zarr (SpatialData). For a folder of results: a folder "
            "(by default, exports inside it), or a .csv for the table alone."
        ),
    ] = None,
    formats: Annotated[
        str | None,
        Option(
            "--format",
            help="For a folder: geojson (the default), csv, html, ome-zarr, pdf, png, ome-tiff, "
            "spatialdata.",
        ),
    ] = None,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="By default, the result's own.")
    ] = None,
    min_area: Annotated[
        float, Option(min=0, metavar="MM2", help="Leave out regions that are smaller.")
    ] = 0,
    with_image: Annotated[
        bool, Option("--with-image", help="OME-Zarr, SpatialData: include the slide in full.")
    ] = False,
    ngff: Annotated[Ngff, Option(help="OME-Zarr: its version.")] = Ngff.V4,
    slide: Annotated[str | None, Option(help="Where the slide is, if it has moved.")] = None,
    include: Annotated[
        str,
        Option(
            metavar="NAMES",
            show_default=False,
            help="GeoJSON: add any of tissue, bed, bands, classes, ignore, marks, or all. "
            "PNG: bands.",
        ),
    ] = "",
    simplify: Annotated[
        float, Option(min=0, metavar="MICRONS", help="GeoJSON: how far outlines may move.")
    ] = 0,
    with_failed: Annotated[
        bool,
        Option(
            "--with-failed", help="For a folder: give the numbers of slides that failed review too."
        ),
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace files that are no unchanged export.")
    ] = False,
) -> None:
    """Write a result for other programs, or for print. A folder also gets a table of slides."""
    from napari_evseg.cohorts.cohort import is_cohort
    from napari_evseg.exports.export import Options, export_result
    from napari_evseg.results.result import open_result
    from src_models.support.outputs import Outputs

    slides, outputs = [slide] if slide else [], Outputs(overwrite)
    options = Options(
        threshold,
        min_area,
        with_image,
        ngff.value,
        slides,
        [include],
        simplify,
        outputs,
        with_failed,
    )
    with plain_failures():
        if is_cohort(result):
            names = formats.lower().replace(",", " ").split() if formats else None
            _export_cohort(result, out or result / "exports", names, options)
            return
        opened = open_result(result)
        if out is None or formats:
            raise typer.BadParameter(
                "for one result, its suffix sets the format", param_hint="--out"
            )
        work = export_result(opened, out.expanduser().absolute(), options)
        exported = run_with_bar(work, out.name)
    print_outcome(f"{out}: {exported.summary}")
    print_warnings(exported.warnings)
    if exported.is_faulty:
        raise typer.Exit(PARTLY_READ)


def _export_cohort(folder: Path, out: Path, formats: list[str] | None, options: "Options") -> None:
    from napari_evseg.cohorts.cohort import Cohort
    from napari_evseg.cohorts.exporting import export_cohort

    cohort, target = Cohort(folder), out.expanduser().absolute()
    work = export_cohort(cohort, target, formats, options, lambda text: say(f"error: {text}"))
    done = run_with_bar(work, folder.name)
    pending = f" Pending: {done.pending}." * bool(done.pending)
    print(f"{done.table}: Slides exported: {done.exported}. Failed: {done.failed}.{pending}")
    print_warnings(done.warnings)
    if done.failed:
        raise typer.Exit(PARTLY_READ if done.exported else FAILED)
