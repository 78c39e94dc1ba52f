"""Exporting every result of a folder, and its table."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_evseg.cohorts import table
from napari_evseg.cohorts.entries import Entry, entries_in, results_in
from napari_evseg.cohorts.failures import failures_in, unexpected
from napari_evseg.cohorts.roster import Roster
from napari_evseg.exports.contents import gather
from napari_evseg.exports.export import Options, export_result
from napari_evseg.results.result import check_threshold, open_result
from src_models.errors import EvsegError, writing
from src_models.support.progress import Steps, named

SUFFIXES = {"geojson": ".geojson", "csv": ".regions.csv", "html": ".html", "ome-zarr": ".ome.zarr"}


@dataclass(frozen=True)
class ExportedCohort:
    table: Path
    exported: int
    failed: int
    pending: int = 0
    warnings: tuple[str, ...] = ()


def is_cohort(folder: Path) -> bool:
    return bool(results_in(folder) or failures_in(folder) or Roster(folder).exists)


def export_cohort(
    folder: Path,
    out: Path,
    formats: Sequence[str] | None,
    options: Options,
    complain: Callable[[str], None] = lambda _: None,
) -> Steps[ExportedCohort]:
    """`out` is a folder, or the table itself if it ends in .csv. Exports go beside the table."""
    is_table = out.suffix.lower() == ".csv"
    target = out if is_table else out / table.NAME
    formats = formats or ([] if is_table else ["geojson"])
    check_threshold(folder, options.threshold)
    if unknown := [name for name in formats if name not in SUFFIXES]:
        raise EvsegError(f"{unknown[0]}: is not a format. Choose from: {', '.join(SUFFIXES)}.")
    if out.suffix.lower() in (".zarr", ".geojson", ".html"):
        raise EvsegError(f"{out}: cannot hold several results. Give --out a folder, and --format.")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)

    rows, entries, exported, pending = [], entries_in(folder), 0, 0
    for number, entry in enumerate(entries, 1):
        if entry.failure:
            older = " Its result is from an earlier run, so no numbers are given." * bool(
                entry.used
            )
            row, error = table.failed_row(entry, entry.failure + older), entry.failure
        elif entry.used:
            work = _export_slide(entry, target.parent, formats, options)
            row, error = yield from named(f"{number} of {len(entries)}", work)
            exported += not error
        else:
            row, error = table.pending_row(entry), ""
            pending += 1
        if error:
            complain(error)
        rows.append(row)
    table.write_cohort_table(rows, target)
    failed = len(rows) - exported - pending
    return ExportedCohort(target, exported, failed, pending, _warnings(rows, pending))


def _export_slide(
    entry: Entry, folder: Path, formats: Sequence[str], options: Options
) -> Steps[tuple[table.Row, str]]:
    """Its row, and what went wrong."""
    path, row = entry.results[0], None
    try:
        result = open_result(path)
        if result.damage:
            message = f"{path}: {result.warnings[0]}"
            return table.failed_row(entry, message, result.status), message
        contents = yield from gather(result, options.threshold, options.min_area_mm2)
        row = table.measured_row(entry, contents)
        stem = path.name.removesuffix(".zarr").removesuffix(".ome")
        for name in formats:
            file = folder / (stem + SUFFIXES[name])
            yield from export_result(contents.result, file, options, contents)
    except Exception as error:  # Whatever is wrong with one result, the others go on.
        message = str(error) if isinstance(error, EvsegError) else unexpected(path, error)
        if row is None:
            return table.failed_row(entry, message), message
        return row | {"message": f"{message} {row['message']}".strip()}, message
    return row, ""


def _warnings(rows: Sequence[table.Row], pending: int) -> tuple[str, ...]:
    """What a reader of the table's numbers should know."""
    measured = [row for row in rows if row.get("model")]
    warned = [str(row["slide"]) for row in measured if row["message"]]
    models = Counter(str(row["model"]) for row in measured)
    replaced = sum(bool(row["earlier_results"]) for row in rows)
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
