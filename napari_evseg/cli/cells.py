"""`evseg cells`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from napari_evseg.api.cells import cell_steps
from napari_evseg.api.reporting import run_with_bar
from napari_evseg.cli.printing import print_outcome, print_warnings
from src_models.errors import EvsegError
from src_models.support.terminal import FAILED, PARTLY_READ, plain_failures, say


def cells(
    results: Annotated[
        list[str], Argument(help="Results, folders of results, or patterns with *.")
    ],
    everything: Annotated[
        bool, Option("--all", help="Count every cell, and not a sample of fields.")
    ] = False,
    fields: Annotated[
        int | None, Option(help="The sample's size, in fields of 128 microns. At first 1,200.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Another one draws a further sample.")] = None,
    source: Annotated[
        Path | None,
        Option("--from", metavar="FILE", help="Bring in cells of QuPath, InstanSeg or StarDist."),
    ] = None,
    classes: Annotated[
        str,
        Option(
            metavar="NAME=CLASS,...",
            show_default=False,
            help="Which of tumor, lymphocyte and other a class of that file means.",
        ),
    ] = "",
    fresh: Annotated[bool, Option("--fresh", help="Forget the stored cells first.")] = False,
    slide: Annotated[str | None, Option(help="Where the slide is, if it has moved.")] = None,
    device: Annotated[str | None, Option(help="cpu, cuda or mps. By default, the best.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the slide's numbers as JSON.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the cells as .csv, or .geojson for QuPath.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace a file that is no unchanged export.")
    ] = False,
) -> None:
    """Count tumor cells, lymphocytes and others. After a stop, the same command goes on."""
    from napari_evseg.cells.detecting import CountRequest
    from napari_evseg.cohort.listing import expand_patterns
    from napari_evseg.result.library import results_at
    from napari_evseg.result.result import open_result

    paths, failed = results_at(expand_patterns(results)), 0
    if len(paths) > 1 and (source or out or as_json):
        raise typer.BadParameter("--from, --out and --json take one result")
    pairs = (pair.rpartition("=") for pair in classes.split(",") if pair.strip())
    meanings = {name: meaning.strip().lower() for name, _, meaning in pairs}
    request = CountRequest(everything, fields, seed, fresh, [slide] if slide else [], device)
    with plain_failures():
        for path in paths:
            try:
                result = open_result(path)
                work = cell_steps(result, request, source, meanings, out, overwrite)
                census, warnings = run_with_bar(work, path.name)
                counts = census.within(None, result.tissue_area_mm2, result.tumor_area_mm2)
            except EvsegError as error:
                say(f"error: {error}")
                failed += 1
                continue
            if as_json:
                print(json.dumps(census.as_json(counts) | {"warnings": warnings}, indent=1))
            else:
                print_outcome(
                    "\n".join([f"{path}: {census.origin()}", *(counts.lines() if counts else ())])
                )
            print_warnings(warnings)
    if failed:
        raise typer.Exit(FAILED if failed == len(paths) else PARTLY_READ)
