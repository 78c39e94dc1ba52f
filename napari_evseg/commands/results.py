"""The commands that read a result."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from napari_evseg.api.reporting import run_with_bar
from napari_evseg.commands.printing import print_outcome, print_remark, print_warnings
from src_models.support.terminal import FAILED, PARTLY_READ, plain_failures, say

if TYPE_CHECKING:
    from napari_evseg.exports.export import Options


class Ngff(StrEnum):
    """The versions of OME-Zarr that can be written."""

    V4 = "0.4"
    V5 = "0.5"


def evidence(
    result: Annotated[Path, Argument(help="A result.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    at: Annotated[
        str | None, Option(metavar="X,Y", help="Only the region at this level-0 pixel.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, help="Statements of each kind. By default 3, or all in JSON.")
    ] = None,
) -> None:
    """List a result's regions, with the statements that each matches."""
    from napari_evseg.evidence import listing, wording
    from napari_evseg.results.result import open_result

    point = None if at is None else _parse_point(at)
    with plain_failures():
        opened = open_result(result)
        if point:
            opened.check_segmented_at(*point)
        regions = opened.regions()
        chosen = regions if point is None else list(filter(None, [regions.at(*point)]))
        grounded = opened.store.provenance.model.grounded
        warnings = opened.warnings
        facts = {
            "grounded": grounded,
            "complete": opened.status == "complete",
            "status": opened.status,
            "warnings": warnings,
            "unfamiliar_percent": opened.unfamiliar_percent,
        }
        print_remark(f"{result}: {opened.summary()} {wording.caveat(grounded=grounded)}")
    print_warnings(warnings)
    if point and not chosen:
        say(f"There is no tumor region at {at}.")
    if as_json:
        sys.stdout.writelines(listing.as_json(chosen, top, facts))
    else:
        sys.stdout.writelines(listing.as_text(chosen, top or 3))


def export(
    result: Annotated[Path, Argument(help="A result, or a folder of results.")],
    out: Annotated[
        Path | None,
        Option(
            help="Ends in .ome.zarr, .geojson, .csv or .html. For a folder of results: a folder "
            "(by default, exports inside it), or a .csv for the table alone."
        ),
    ] = None,
    formats: Annotated[
        str | None,
        Option("--format", help="For a folder: geojson (the default), csv, html, ome-zarr."),
    ] = None,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="By default, the result's own.")
    ] = None,
    min_area: Annotated[
        float, Option(min=0, metavar="MM2", help="Leave out regions that are smaller.")
    ] = 0,
    with_image: Annotated[
        bool, Option("--with-image", help="OME-Zarr: include the slide.")
    ] = False,
    ngff: Annotated[Ngff, Option(help="OME-Zarr: its version.")] = Ngff.V4,
    slide: Annotated[str | None, Option(help="Where the slide is, if it has moved.")] = None,
) -> None:
    """Write a result as OME-Zarr, GeoJSON, CSV or HTML. A folder also gets a table of slides."""
    from napari_evseg.cohorts.cohort import is_cohort
    from napari_evseg.exports.export import Options, export_result
    from napari_evseg.results.result import open_result

    options = Options(threshold, min_area, with_image, ngff.value, [slide] if slide else [])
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


def _parse_point(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise typer.BadParameter("give two numbers, as in 1200,3400", param_hint="--at") from None
    return x, y
