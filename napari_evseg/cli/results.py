"""The commands on finished results: `export`, `measure` and `check`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from napari_evseg.api.reporting import run_with_bar
from napari_evseg.cli.printing import print_outcome, print_remark, print_warnings
from napari_evseg.exports.formats import name_list, suffix_list
from src_models.errors import EvsegError
from src_models.support.terminal import FAILED, PARTLY_READ, plain_failures, say

if TYPE_CHECKING:
    from napari_evseg.exports.export import Options

_STORED = "By default the result's own, at first"


def check(
    results: Annotated[
        list[str], Argument(help="Results, folders of results, or patterns with *.")
    ],
    drop_lost_edits: Annotated[
        bool,
        Option(
            "--drop-lost-edits",
            help="Where a corrections log is damaged, go on with the edits that it still holds.",
        ),
    ] = False,
) -> None:
    """Read every file of results, and rebuild the lost ones that follow from the others."""
    from napari_evseg.cohort.listing import expand_patterns
    from napari_evseg.result.library import results_at

    paths, failed = results_at(expand_patterns(results)), 0
    with plain_failures():
        for path in paths:
            try:
                print(f"{path}: {_check(path.absolute(), drop_lost_edits)}", flush=True)
            except EvsegError as error:
                say(f"error: {error}")
                failed += 1
    if len(paths) > 1:
        say(f"Results sound: {len(paths) - failed}. Failed: {failed}.")
    if failed:
        raise typer.Exit(FAILED if failed == len(paths) else PARTLY_READ)


def _check(path: Path, may_drop_edits: bool) -> str:
    from napari_evseg.result.result import Result
    from napari_evseg.result.warnings import parts_of

    result = Result(path)
    dropped = result.editor.drop_lost_edits() if may_drop_edits else ""
    rebuilt = result.verify(thorough=True)
    mended = f"Rebuilt {', '.join(parts_of(rebuilt))}." if rebuilt else ""
    if result.damage:
        raise EvsegError(" ".join(filter(None, [f"{path}:", dropped, mended, result.warnings[0]])))
    result.regions()  # It counts the mask again, and reads the statements.
    verdict = f"Its files are sound, and it is {result.status}."
    return " ".join(filter(None, [dropped, mended, verdict]))


class Ngff(StrEnum):
    """The versions of OME-Zarr that can be written."""

    V4 = "0.4"
    V5 = "0.5"


def export(
    result: Annotated[Path, Argument(help="A result, or a folder of results.")],
    out: Annotated[
        Path | None,
        Option(
            help=f"Ends in {suffix_list()}. For a folder of results: a folder (by default, "
            "exports inside it), or a .csv for the table alone."
        ),
    ] = None,
    formats: Annotated[
        str | None,
        Option(
            "--format",
            help=f"For a folder: any of {name_list()}. By default, geojson.",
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
            help="GeoJSON: add any of tissue, bed, front, bands, classes, ignore, marks, or all. "
            "PNG: front, bands.",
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
    from napari_evseg.cohort.cohort import is_cohort
    from napari_evseg.exports.export import Options, export_result
    from napari_evseg.result.result import open_result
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
    from napari_evseg.cohort.cohort import Cohort
    from napari_evseg.cohort.exporting import export_cohort

    cohort, target = Cohort(folder), out.expanduser().absolute()
    work = export_cohort(cohort, target, formats, options, lambda text: say(f"error: {text}"))
    done = run_with_bar(work, folder.name)
    pending = f" Pending: {done.pending}." if done.pending else ""
    print(f"{done.table}: Slides exported: {done.exported}. Failed: {done.failed}.{pending}")
    print_warnings(done.warnings)
    if done.failed:
        raise typer.Exit(PARTLY_READ if done.exported else FAILED)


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
    front: Annotated[
        str | None,
        Option(metavar="FILE", help="An annotation file with the front as lines, or: automatic."),
    ] = None,
    bands: Annotated[
        str | None,
        Option(
            metavar="MICRONS",
            help="The bands' widths from the front outwards, as in 50,100. The last is repeated "
            f"to the margin's end. {_STORED} 100.",
        ),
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
        Option("--save", help="Keep these settings, bed and front in the result, for all."),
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
    plot: Annotated[
        Path | None,
        Option(metavar="FILE.svg", help="Plot densities against the distance from the front."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace a file that is no unchanged export.")
    ] = False,
) -> None:
    """Measure the tumor bed, its invasive front, your outlines or spots. It needs no model."""
    from napari_evseg.cohort.cohort import is_cohort
    from napari_evseg.measurements import requests
    from napari_evseg.measurements.plots import check_plot_target
    from napari_evseg.measurements.spot_tables import SpotTable, in_slide_pixels
    from napari_evseg.measurements.wording import as_text, widths_in
    from napari_evseg.result.result import open_result
    from src_models.support.outputs import Outputs

    if spots and (spot_diameter is None or out is None):
        raise typer.BadParameter("it needs --spot-diameter and --out", param_hint="--spots")
    if not spots and (spot_diameter is not None or spot_unit or spot_alignment):
        raise typer.BadParameter("the options for spots need --spots")
    left_out = None if not_stroma is None else not_stroma.split(",")
    target = out and out.expanduser()
    parts: Any = by and by.value
    with plain_failures():
        if is_cohort(result):
            raise EvsegError(
                f"{result}: is a folder of results. Give one of them, or get the measurements of "
                "all with `evseg export FOLDER --out table.csv`."
            )
        widths = None if bands is None else widths_in(bands)
        request = requests.BedRequest(gap, band, speck, bed, save, None, left_out, widths, front)
        if plot:
            check_plot_target(plot.expanduser(), Outputs(overwrite))
        opened, warnings, measured, at_spots = open_result(result), list[str](), None, None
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
            at_spots = run_with_bar(work, result.name)
            warnings += at_spots.warnings
            written = f"{out}: {len(places.centres):,} spots were measured."
        if not spots or as_json or within or by or plot:
            steps = requests.measure(
                opened, request, within, parts, None if spots else target, overwrite
            )
            measured = run_with_bar(steps, result.name)
            warnings += measured.warnings
            if plot:
                warnings += requests.plot_profiles(measured, at_spots, plot.expanduser(), overwrite)
    if spots:
        (print_remark if as_json else print_outcome)(written)
    warnings = list(dict.fromkeys(warnings))
    if measured and as_json:
        print(json.dumps(measured.as_json() | {"warnings": warnings}, indent=1, allow_nan=False))
    elif measured:
        print_outcome(f"{result}: {as_text(measured)}")
    print_warnings(warnings)
    if opened.damage:
        raise typer.Exit(PARTLY_READ)
