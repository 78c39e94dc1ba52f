"""`evseg evidence`."""

import json
import sys
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from napari_evseg.cli.printing import print_outcome, print_remark, print_warnings
from src_models.support.terminal import plain_failures, say

if TYPE_CHECKING:
    from napari_evseg.result.records.frames import Point


def evidence(
    result: Annotated[Path, Argument(help="A result, or with --find a folder of results.")],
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
    find: Annotated[
        str | None,
        Option(metavar="PHRASE", help="How much of the tissue these words fit, as in necrosis."),
    ] = None,
) -> None:
    """List a result's regions with the statements for and against each, or find tissue by words."""
    if find is not None:
        if at or top:
            raise typer.BadParameter("it takes neither --at nor --top", param_hint="--find")
        with plain_failures():
            _find(result, find, as_json)
        return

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


def _find(path: Path, phrase: str, as_json: bool) -> None:
    from napari_evseg.api.reporting import run_with_bar
    from napari_evseg.cohort.cohort import is_cohort
    from napari_evseg.cohort.finding import find_rows
    from napari_evseg.evidence.finding import find
    from napari_evseg.result.result import open_result

    if is_cohort(path):
        rows = run_with_bar(find_rows(path, phrase), path.name)
        print(json.dumps(rows, indent=1) if as_json else "\n".join(_as_lines(rows)))
        return
    result = open_result(path)
    found = find(result, phrase)
    print_warnings(warnings := result.warnings)
    if as_json:
        print(json.dumps(vars(found) | {"warnings": warnings}, indent=1))
    else:
        print_outcome("\n".join([found.message, *_nearest(found.nearest)]))


def _as_lines(rows: list[dict[str, Any]]) -> list[str]:
    """List the slides with the most first, under the statement that was sought on them."""
    lines, rows = [], sorted(rows, key=lambda row: (row["percent"] is None, -(row["percent"] or 0)))
    for text in dict.fromkeys(row["statement"] for row in rows if row["percent"] is not None):
        lines.append(f"Share of the tissue: {text or 'the class of that name'}")
        lines += [
            f"{row['percent']:6.1f}%  {row['slide']}"
            + ("" if row["status"] == "complete" else f" ({row['status']})")
            for row in rows
            if row["percent"] is not None and row["statement"] == text
        ]
    unknown = defaultdict(list)
    for row in rows:
        if row["percent"] is None:
            unknown[row["message"]].append(row["slide"])
    for message, (first, *others) in unknown.items():
        lines.append(f"      ?  {first}{f' and {len(others):,} more' if others else ''}: {message}")
    return lines + _nearest(dict.fromkeys(text for row in rows for text in row["nearest"]))


def _nearest(texts: Collection[str]) -> list[str]:
    return ["The nearest that it can judge:", *(f"  {text}" for text in texts)] if texts else []


def _parse_point(text: str) -> "Point":
    from napari_evseg.result.records.frames import Point

    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise typer.BadParameter("give two numbers, as in 1200,3400", param_hint="--at") from None
    return Point(x, y)
