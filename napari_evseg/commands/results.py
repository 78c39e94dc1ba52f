"""The commands that read a result."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from napari_evseg import api
from src_models.terminal import PARTLY_READ, plain_failures, say


class Ngff(StrEnum):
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
        is_whole = opened.finished and not opened.unreadable_windows
        facts = {"grounded": grounded, "complete": is_whole}
        say(f"{result}: {opened.summary()} {wording.caveat(grounded=grounded)}".replace("²", "2"))
    if point and not chosen:
        say(f"There is no tumor region at {at}.")
    if as_json:
        sys.stdout.writelines(listing.as_json(chosen, top, facts))
    else:
        sys.stdout.writelines(listing.as_text(chosen, top or 3))


def export(
    result: Annotated[Path, Argument(help="A result.")],
    out: Annotated[Path, Option(help="Ends in .ome.zarr, .geojson, .csv or .html.")],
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
    """Write a result as OME-Zarr, GeoJSON, CSV or HTML."""
    from napari_evseg.exports.export import Options, export_result
    from napari_evseg.results.result import open_result

    options = Options(threshold, min_area, with_image, ngff.value, [slide] if slide else [])
    with plain_failures():
        work = export_result(open_result(result), out.expanduser().absolute(), options)
        exported = api.follow(work, out.name)
    print(f"{out}: {exported.summary}".replace("²", "2"))
    for warning in exported.warnings:
        say(f"warning: {warning}")
    if exported.has_grey_tiles:
        raise typer.Exit(PARTLY_READ)


def _parse_point(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise typer.BadParameter("give two numbers, as in 1200,3400", param_hint="--at") from None
    return x, y
