"""Exporting every result of a folder, and its table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_evseg.cohorts import table
from napari_evseg.cohorts.failures import failures_in
from napari_evseg.exports.contents import gather
from napari_evseg.exports.export import Options, export_result
from napari_evseg.progress import Steps, named
from napari_evseg.results.result import check_threshold, open_result
from src_models.errors import EvsegError, writing

SUFFIXES = {"geojson": ".geojson", "csv": ".regions.csv", "html": ".html", "ome-zarr": ".ome.zarr"}


@dataclass(frozen=True)
class ExportedCohort:
    table: Path
    exported: int
    failed: int


def is_cohort(folder: Path) -> bool:
    return bool(table.results_in(folder) or failures_in(folder))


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

    rows, results, exported = [], table.results_in(folder), 0
    for number, path in enumerate(results, 1):
        row, place = None, f"{number} of {len(results)}"
        try:
            gathering = gather(open_result(path), options.threshold, options.min_area_mm2)
            contents = yield from named(place, gathering)
            row = table.row_of(contents)
            for name in formats:
                stem = path.name.removesuffix(".zarr").removesuffix(".ome")
                file = target.with_name(stem + SUFFIXES[name])
                work = export_result(contents.result, file, options, contents)
                yield from named(place, work)
            exported += 1
        except EvsegError as error:
            complain(str(error))
            row = row | {"message": str(error)} if row else table.damaged_row(path, str(error))
        rows.append(row)
    rows += table.failed_rows(folder, rows)
    table.write_cohort_table(rows, target)
    return ExportedCohort(target, exported, len(rows) - exported)
