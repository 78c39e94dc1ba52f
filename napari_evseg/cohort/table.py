"""A cohort's rows as one table, and as `cohort.csv`."""

import csv
from collections.abc import Collection, Sequence
from pathlib import Path

from napari_evseg.cohort.rows import CohortRow
from napari_evseg.measurements.record import COLUMNS as MEASURED
from src_models.errors import writing
from src_models.support.spreadsheet import as_cell, keyword
from src_models.support.stored import replacing

NAME = "cohort.csv"
_OF_THE_ROW = (
    *("slide", "status", "tissue_area_mm2", "tumor_area_mm2", "tumor_percent", "regions"),
    *("unreadable_area_mm2", "edits", "model", "threshold", "min_area_mm2"),
    *("result", "slide_path", "message", "unfamiliar_percent", "scene", "earlier_results"),
    *("review", "review_note", "reviewer", "reviewed_at", "suspect", "suspect_reasons"),
    *("doubtful_percent", "slide_mpp", "model_mpp", "lesson"),
)
COLUMNS = (*_OF_THE_ROW, *MEASURED)
"""Every table has these. The areas of taught classes follow, and then the user's columns."""
Cells = dict[str, str | float | None]


def as_table(rows: Sequence[CohortRow]) -> list[Cells]:
    """Give each row our columns, and then all of the user's."""
    ours = our_columns(rows)
    return [
        {column: known.get(column) for column in ours} | own
        for known, own in zip(map(our_cells, rows), user_cells(rows, ours), strict=True)
    ]


def our_columns(rows: Sequence[CohortRow]) -> list[str]:
    return list(dict.fromkeys((*COLUMNS, *(name for row in rows for name in row.measurements))))


def our_cells(row: CohortRow) -> Cells:
    """A row's cells by their columns. Those that it has no value for may be missing."""
    return (
        {column: getattr(row, column, None) for column in _OF_THE_ROW}
        | {
            "result": row.result.name if row.result else "",
            "earlier_results": "; ".join(path.name for path in row.earlier_results),
            "suspect": "; ".join(row.suspect),
            "suspect_reasons": " ".join(row.suspect.values()),
            "slide_mpp": row.mpp,
        }
        | row.measurements
    )


def user_cells(rows: Sequence[CohortRow], ours: Collection[str]) -> list[Cells]:
    """Return the user's cells of each row. A heading is marked if one of ours has it."""
    headings, taken = {name: name for row in rows for name in row.columns}, set(map(keyword, ours))
    for column in headings:
        if keyword(column) in taken:
            heading = f"{column} (list)"
            while heading in headings.values():
                heading += " (list)"
            headings[column] = heading
    return [
        {heading: row.columns.get(column, "") for column, heading in headings.items()}
        for row in rows
    ]


def write_table(table: Sequence[Cells], path: Path) -> None:
    with (
        writing(path),
        replacing(path) as draft,
        draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_cell, table[0] if table else COLUMNS))
        writer.writerows(map(_harmless, cells.values()) for cells in table)


def _harmless(cell: str | float | None) -> str | float | None:
    """Keep a spreadsheet from running text as a formula. A negative number is none."""
    if isinstance(cell, str) and not cell.removeprefix("-").replace(".", "", 1).isdecimal():
        return as_cell(cell)
    return cell
