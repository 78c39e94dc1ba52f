"""The command that measures a result."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from napari_evseg.api.reporting import run_with_bar
from napari_evseg.commands.printing import print_outcome, print_remark, print_warnings
from src_models.errors import EvsegError
from src_models.support.terminal import PARTLY_READ, plain_failures

if TYPE_CHECKING:
    from napari_evseg.measures.record import Measurements

_STORED = "By default the result's own, at first"


class By(StrEnum):
    """What can be found on a slide, and measured one by one."""

    PIECES = "pieces"
    CORES = "cores"


class Unit(StrEnum):
    """The choices of `--spot-unit`."""

    PIXELS = "pixels"
    MICRONS = "microns"


def measure(
    result: Annotated[Path, Argument(help="A result.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    gap: Annotated[
        float | None,
        Option(metavar="MICRONS", help=f"The bed joins tumor across such gaps. {_STORED} 500."),
    ] = None,
    band: Annotated[
        float | None,
        Option(metavar="MICRONS", help=f"The margin's width on each side. {_STORED} 500."),
    ] = None,
    speck: Annotated[
        float | None,
        Option(metavar="MM2", help=f"The bed leaves out smaller parts. {_STORED} 0.03."),
    ] = None,
    bed: Annotated[
        str | None,
        Option(metavar="FILE", help="An annotation file that outlines the bed, or: automatic."),
    ] = None,
    not_stroma: Annotated[
        str | None,
        Option(
            metavar="CLASSES",
            help="The classes to leave out of the stroma, with commas between them. "
            f"{_STORED} Necrosis, Fat, Mucus, Muscle and Normal epithelium.",
        ),
    ] = None,
    save: Annotated[
        bool,
        Option("--save", help="Keep these settings and the bed in the result, for all to use."),
    ] = False,
    within: Annotated[
        Path | None, Option(metavar="FILE", help="An annotation file. Each shape gets a row.")
    ] = None,
    by: Annotated[
        By | None, Option(help="Give a row to each piece of tissue, or each microarray core.")
    ] = None,
    spots: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Spots or cells as CSV or Parquet: x and y in level-0 pixels, Space Ranger's "
            "positions, or Xenium's cells.",
        ),
    ] = None,
    spot_diameter: Annotated[
        float | None, Option(metavar="MICRONS", help="55 for Visium. 0 reads the centre alone.")
    ] = None,
    spot_unit: Annotated[
        Unit | None, Option(help="The unit of the spots' x and y. By default, pixels.")
    ] = None,
    spot_alignment: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="The matrix with which Xenium Explorer aligned the slide."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Write the rows, or with --spots the spots, as a table."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace a file that is no unchanged export.")
    ] = False,
) -> None:
    """Measure the tumor bed, its margin, your outlines or spots. It needs no model."""
    from napari_evseg.cohorts.cohort import is_cohort
    from napari_evseg.measures import requests
    from napari_evseg.measures.spot_table import SpotTable
    from napari_evseg.measures.spot_units import in_slide_pixels
    from napari_evseg.results.result import open_result

    if spots and (spot_diameter is None or out is None):
        raise typer.BadParameter("it needs --spot-diameter and --out", param_hint="--spots")
    if not spots and (spot_diameter is not None or spot_unit or spot_alignment):
        raise typer.BadParameter("the options for spots need --spots")
    left_out = None if not_stroma is None else not_stroma.split(",")
    request = requests.BedRequest(gap, band, speck, bed, save, not_stroma=left_out)
    target = out and out.expanduser()
    parts: Any = by and by.value
    with plain_failures():
        if is_cohort(result):
            raise EvsegError(
                f"{result}: is a folder of results. Give one of them, or get the measurements of "
                "all with `evseg export FOLDER --out table.csv`."
            )
        opened, warnings, measured = open_result(result), list[str](), None
        if spots and spot_diameter is not None:
            table = SpotTable(spots.expanduser())
            slide = opened.provenance.slide
            places = in_slide_pixels(table.read(), slide, spot_unit, spot_alignment)
            work = requests.measure_spots(
                opened,
                request,
                places,
                spot_diameter,
                table.headings,
                table.rows,
                target,
                overwrite,
            )
            warnings += run_with_bar(work, result.name).warnings
            written = f"{out}: {len(places.centres):,} spots were measured."
        if not spots or as_json or within or by:
            steps = requests.measure(
                opened, request, within, parts, None if spots else target, overwrite
            )
            measured = run_with_bar(steps, result.name)
            warnings += measured.warnings
    if spots:
        (print_remark if as_json else print_outcome)(written)
    warnings = list(dict.fromkeys(warnings))
    if measured and as_json:
        print(json.dumps(measured.as_json() | {"warnings": warnings}, indent=1, allow_nan=False))
    elif measured:
        print_outcome(_as_text(result, measured))
    print_warnings(warnings)
    if opened.damage:
        raise typer.Exit(PARTLY_READ)


def _as_text(result: Path, measured: "Measurements") -> str:
    from napari_evseg.measures import wording
    from napari_evseg.shapes.account import plain_name

    headings, rows = wording.table_of(measured)
    decimals = list(map(wording.decimals_of, headings))
    cells = [["", *headings]]
    cells += [[plain_name(name), *map(wording.number, row, decimals)] for name, row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    table = ["  ".join([name.ljust(first), *map(str.rjust, row, widths)]) for name, *row in cells]
    lesson = [f"Lesson: {measured.lesson}"] * bool(measured.lesson)
    head = [f"{result}: {measured.status}", *lesson, *wording.bed_lines(measured)]
    return "\n".join([*head, "", *table, "", wording.NOT_PURITY])
