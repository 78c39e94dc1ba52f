"""`evseg evidence`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from napari_evseg.cli.printing import print_remark, print_warnings
from src_models.support.terminal import plain_failures, say

if TYPE_CHECKING:
    from napari_evseg.result.records.frames import Point


def evidence(
    result: Annotated[Path, Argument(help="A result.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    at: Annotated[
        str | None,
        Option(metavar="X,Y", help="Only the region and the spot at this level-0 pixel."),
    ] = None,
    top: Annotated[
        int | None,
        Option(
            min=1,
            help="So many of each kind, shown or not. By default the shown ones, or all in JSON.",
        ),
    ] = None,
) -> None:
    """List a result's regions, with the statements that fit each."""
    from napari_evseg.evidence import wording
    from napari_evseg.evidence.places import spot_at
    from napari_evseg.result.result import open_result

    point = None if at is None else _parse_point(at)
    with plain_failures():
        opened = open_result(result)
        if point:
            opened.check_segmented_at(*point)
        regions = opened.regions()
        chosen = regions if point is None else list(filter(None, [regions.at(*point)]))
        is_calibrated = wording.is_calibrated(regions)
        warnings = opened.warnings
        spot = spot_at(regions.mask, point) if point else None
        facts: dict[str, object] = {
            "grounded": opened.provenance.model.grounded,
            "calibrated": is_calibrated,
            "authorship": wording.authorship(regions.scorer.bank) if regions.has_evidence else "",
            "complete": opened.is_complete,
            "status": opened.status,
            "warnings": warnings,
            "unfamiliar_percent": opened.unfamiliar_percent,
        }
        print_remark(f"{result}: {opened.summary()} {wording.caveat_of(regions)}")
    print_warnings(warnings)
    if point and not chosen:
        say(f"There is no tumor region at {at}.")
    if as_json:
        if point:
            facts["spot"] = spot and wording.with_top(spot, top)
        sys.stdout.writelines(wording.as_json(chosen, top, facts))
    else:
        sys.stdout.writelines(wording.as_text(chosen, top, with_statements=is_calibrated))
        sys.stdout.writelines(wording.spot_as_text(spot, top) if spot else ())


def _parse_point(text: str) -> "Point":
    from napari_evseg.result.records.frames import Point

    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise typer.BadParameter("give two numbers, as in 1200,3400", param_hint="--at") from None
    return Point(x, y)
