"""Exporting every result of a cohort, and its table."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_evseg.cohorts import table
from napari_evseg.cohorts.cohort import Cohort
from napari_evseg.cohorts.entries import SlideEntry, entries_in
from napari_evseg.cohorts.failures import explain
from napari_evseg.cohorts.roster import Roster
from napari_evseg.cohorts.rows import CohortRow, read_row
from napari_evseg.exports.contents import gather
from napari_evseg.exports.export import Options, export_result
from napari_evseg.results.result import check_threshold, open_result
from src_models.errors import EvsegError, writing
from src_models.support.progress import Steps, named

SUFFIXES = {"geojson": ".geojson", "csv": ".regions.csv", "html": ".html", "ome-zarr": ".ome.zarr"}


@dataclass(frozen=True)
class ExportedCohort:
    """Where the table is, how many slides fared in which way, and what its reader should know."""

    table: Path
    exported: int
    failed: int
    pending: int
    warnings: tuple[str, ...]


def export_cohort(
    cohort: Cohort,
    out: Path,
    formats: Sequence[str] | None,
    options: Options,
    on_error: Callable[[str], None],
) -> Steps[ExportedCohort]:
    """Write the table, and each result in `formats` beside it.

    `out` is a folder, or the table itself if it ends in .csv. `on_error` gets the message of each
    slide that has failed.
    """
    is_table = out.suffix.lower() == ".csv"
    target = out if is_table else out / table.NAME
    formats = formats or ([] if is_table else ["geojson"])
    check_threshold(cohort.folder, options.threshold)
    if unknown := [name for name in formats if name not in SUFFIXES]:
        raise EvsegError(f"{unknown[0]}: is not a format. Choose from: {', '.join(SUFFIXES)}.")
    if out.suffix.lower() in (".zarr", ".geojson", ".html"):
        raise EvsegError(f"{out}: cannot hold several results. Give --out a folder, and --format.")
    if Roster(cohort.folder).was_read_from(target):
        raise EvsegError(
            f"{target}: is your list of slides, so it is never replaced. Choose another --out."
        )
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)

    rows, entries, failed = [], entries_in(cohort.folder), 0
    for number, entry in enumerate(entries, 1):
        work = _export_slide(entry, target.parent, formats, options)
        row, error = yield from named(f"{number} of {len(entries)}", work)
        rows.append(row)
        if error:
            failed += 1
            on_error(error)
    table.write_cohort_table(rows, target)
    pending = sum(row.status == "pending" for row in rows)
    exported = len(rows) - failed - pending
    return ExportedCohort(target, exported, failed, pending, _warnings(rows, pending))


def _export_slide(
    entry: SlideEntry, folder: Path, formats: Sequence[str], options: Options
) -> Steps[tuple[CohortRow, str]]:
    """Return the slide's row, and what went wrong if anything did."""
    limits = options.threshold, options.min_area_mm2
    row, contents = yield from read_row(entry, *limits)
    if row.has_failed:
        return row, row.message
    if not (row.result and formats):
        return row, ""
    try:
        contents = contents or (yield from gather(open_result(row.result), *limits))
        stem = row.result.name.removesuffix(".zarr").removesuffix(".ome")
        for name in formats:
            file = folder / (stem + SUFFIXES[name])
            yield from export_result(contents.result, file, options, contents)
    except Exception as error:  # Whatever is wrong with one result, the others go on.
        message = explain(row.result, error)
        return replace(row, message=f"{message} {row.message}".strip()), message
    return row, ""


def _warnings(rows: Sequence[CohortRow], pending: int) -> tuple[str, ...]:
    """Return what a reader of the table's numbers should know."""
    measured = [row for row in rows if row.model]
    warned = [row.slide for row in measured if row.message]
    models = Counter(row.model for row in measured)
    replaced = sum(bool(row.earlier_results) for row in rows)
    warnings = []
    if pending:
        warnings.append(f"Slides that have not been begun: {pending}. Their rows say pending.")
    if warned:
        names = ", ".join(warned[:5]) + ", …" * (len(warned) > 5)
        warnings.append(f"Slides with a warning: {len(warned)} ({names}). See the column message.")
    if len(models) > 1:
        counts = ", ".join(f"{name}: {count}" for name, count in models.most_common())
        warnings.append(f"The slides were segmented with different models ({counts}).")
    if replaced:
        warnings.append(
            f"Slides with several results: {replaced}. Each row shows the latest, and the column "
            "earlier_results names the others."
        )
    return tuple(warnings)
