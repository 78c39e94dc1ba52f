"""Exporting every result of a cohort, with its table and its report."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_evseg.annotations.contents import listed
from napari_evseg.cohort import comparison, report, table
from napari_evseg.cohort.cohort import Cohort
from napari_evseg.cohort.entries import SlideEntry, entries_in
from napari_evseg.cohort.folder import CohortFolder
from napari_evseg.cohort.gallery import Card
from napari_evseg.cohort.records import FOLDER, explain
from napari_evseg.cohort.rows import CohortRow, read_row, rows_to_report
from napari_evseg.cohort.suspects import with_suspicions
from napari_evseg.exports.contents import gather
from napari_evseg.exports.export import Options, export_result
from napari_evseg.exports.formats import format_at, format_named
from napari_evseg.measurements.record import COLUMNS
from napari_evseg.result.library import is_result
from napari_evseg.result.records.status import Status
from napari_evseg.result.result import check_threshold, open_result
from napari_evseg.result.targets import check_target
from src_models.errors import EvsegError, option
from src_models.support.outputs import Outputs
from src_models.support.progress import Steps, named, staged

EXPORTS = "exports"
"""The folder that they go to by default, within the folder of results."""
NO_FORMAT = "none"
"""Asks for the table and the report, with no file for each slide."""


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
    """Write the table and the report, and each result in `formats` beside them.

    `out` is a folder, or the table alone if it ends in .csv. `on_error` gets the message of each
    slide that has failed.
    """
    is_table = out.suffix.lower() == ".csv"
    target = out if is_table else out / table.NAME
    formats = [
        name for name in formats or [NO_FORMAT if is_table else "geojson"] if name != NO_FORMAT
    ]
    check_threshold(cohort.folder, options.threshold)
    _check_formats(out, formats)
    outputs = outputs_of(cohort, overwrite=options.outputs.overwrite)
    # What is in the way is asked about below, for all files at once.
    _check_table(cohort, target, replace(outputs, overwrite=True))
    options = replace(options, outputs=outputs)
    is_as_stored = options.threshold is None and not options.min_area_mm2
    reports = [] if is_table else [out / report.NAME, out / report.METHODS]

    rows, entries, errors = [], entries_in(cohort.folder), set()
    compares = not is_table and is_as_stored and any(entry.results[1:] for entry in entries)
    of_slides = _files_of(entries, target.parent, formats)
    outputs.check(target, *reports, *([out / comparison.NAME] if compares else []), *of_slides)
    for number, entry in enumerate(entries, 1):
        work = _export_slide(entry, target.parent, formats, options)
        row, error = yield from named(f"{number} of {len(entries)}", work)
        rows.append(row)
        if error:
            errors.add(row.key)
            on_error(error)
    rows = rows_to_report(with_suspicions(rows), with_failed=options.with_failed)
    cells = table.as_table(rows)
    table.write_table(cells if is_table else table.for_sharing(cells), target, outputs)
    pending = sum(row.status is Status.PENDING for row in rows)
    warnings = _warnings(rows, pending, options.with_failed)
    if not is_table:
        compared = (yield from write_comparison(cohort, rows, out, outputs)) if compares else []
        of_slide = {pair.new.key: pair for pair in compared}
        cards = [Card(row, of_slide.get(row.key)) for row in rows]
        pages = {
            row.key: _file_name(row.result, "html")
            for row in rows
            if row.result and "html" in formats and row.key not in errors
        }
        said = [*_mixtures(rows), *_other_mask(options)]
        with outputs.guarding(*reports):
            writing_report = report.write_report(cards, out, pages, said)
            yield from staged("Writing the report", writing_report)
    exported = len(rows) - len(errors) - pending
    return ExportedCohort(target, exported, len(errors), pending, warnings)


def outputs_of(cohort: Cohort, *, overwrite: bool = False) -> Outputs:
    """Return the guard of a cohort's exports. Its receipts lie in the cohort, for all its users."""
    return Outputs(
        overwrite, cohort.folder / FOLDER if CohortFolder(cohort.folder).exists else None
    )


def write_comparison(
    cohort: Cohort, rows: Sequence[CohortRow], out: Path, outputs: Outputs
) -> Steps[list[comparison.Comparison]]:
    """Write old against new into the folder `out`, if two models have segmented any slide."""
    if compared := (yield from comparison.compare_all(rows)):
        _check_table(cohort, out / comparison.NAME, outputs)
        cells = table.for_sharing(comparison.comparison_table(compared))
        table.write_table(cells, out / comparison.NAME, outputs)
    return compared


def _check_formats(out: Path, formats: Sequence[str]) -> None:
    """Refuse an unknown format, and a path that is meant for one result's export."""
    for name in formats:
        format_named(name)
    if format_at(out) and out.suffix.lower() != ".csv":
        raise EvsegError(f"{out}: cannot hold several results. Give --out a folder, and --format.")


def _files_of(entries: Sequence[SlideEntry], folder: Path, formats: Sequence[str]) -> list[Path]:
    """Return the slides' own exports. One that would lie on a result is refused in its turn."""
    results = [entry.results[0] for entry in entries if entry.results]
    files = (folder / _file_name(result, name) for result in results for name in formats)
    return [file for file in files if not is_result(file)]


def _check_table(cohort: Cohort, target: Path, outputs: Outputs) -> None:
    lists = map(Path, CohortFolder(cohort.folder).sources())
    check_target(target, outputs, dict.fromkeys(lists, "your list of slides"))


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
        options = replace(options, slides=[*options.slides, *filter(None, [entry.address])])
        for name in formats:
            file = folder / _file_name(row.result, name)
            yield from export_result(contents.result, file, options, contents)
    except Exception as error:  # Whatever is wrong with one result, the others go on.
        message = explain(row.result, error)
        return replace(row, message=f"{message} {row.message}".strip()), message
    return row, ""


def _file_name(result: Path, format_name: str) -> str:
    stem = result.name.removesuffix(".zarr").removesuffix(".ome")
    name = stem + format_named(format_name).cohort_suffix
    return f"slide-{name}" if name.casefold() == report.NAME else name


def _warnings(rows: Sequence[CohortRow], pending: int, with_failed: bool) -> tuple[str, ...]:
    """Return what a reader of the table's numbers should know."""
    warned = [row.slide for row in rows if row.model and row.message]
    failed = [row.slide for row in rows if row.has_failed_review and row.model]
    of_failed = f"Their numbers are left empty, unless you give {option('with_failed', True)}."
    if with_failed:
        of_failed = "Their numbers are in the table: see the column review."
    changed = [row.slide for row in rows if row.has_changed]
    replaced = sum(bool(row.earlier_results) for row in rows)
    warnings = []
    if pending:
        warnings.append(f"Slides that have not been begun: {pending}. Their rows say pending.")
    for names, which, advice in (
        (warned, "with a warning", "See the column message."),
        (failed, "that failed review", of_failed),
        (changed, "whose mask has changed since their review", "Review them again."),
    ):
        if names:
            warnings.append(f"Slides {which}: {len(names)} ({listed(names)}). {advice}")
    if replaced:
        warnings.append(
            f"Slides with several results: {replaced}. Each row shows the latest, and the column "
            "earlier_results names the others."
        )
    return *warnings, *_mixtures(rows)


def _mixtures(rows: Sequence[CohortRow]) -> list[str]:
    """Warn of each setting in which the slides differ, which alone may move their numbers."""
    measured, settings = [row for row in rows if row.numbers], {}
    for column in (column for column in COLUMNS if column.plural):
        cells = [row.cell(column.key) for row in measured]
        settings[column.plural] = Counter(str(cell) or "none" for cell in cells if cell is not None)
    return [
        f"The slides have different {name} "
        f"({listed(f'{value}: {count}' for value, count in counts.items())})."
        for name, counts in settings.items()
        if len(counts) > 1
    ]


def _other_mask(options: Options) -> list[str]:
    """Warn if the numbers are of other masks than the pictures and the reviews are."""
    if options.threshold is None and not options.min_area_mm2:
        return []
    return [
        "The numbers follow the threshold or the smallest region of this export. The pictures "
        "and the reviews are of the stored masks."
    ]
