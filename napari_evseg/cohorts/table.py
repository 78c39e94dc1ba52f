"""A cohort's rows as one table, and as `cohort.csv`."""

import csv
from collections.abc import Sequence
from pathlib import Path

from napari_evseg.cohorts.rows import CohortRow
from src_models.errors import writing
from src_models.support.spreadsheet import as_cell, keyword
from src_models.support.stored import replacing

NAME = "cohort.csv"
COLUMNS = (
    *("slide", "status", "tissue_area_mm2", "tumor_area_mm2", "tumor_percent", "regions"),
    *("unreadable_area_mm2", "edits", "model", "threshold", "min_area_mm2"),
    *("result", "slide_path", "message", "unfamiliar_percent", "scene", "earlier_results"),
)
Cells = dict[str, str | float | None]


def as_table(rows: Sequence[CohortRow]) -> list[Cells]:
    """Give each row our columns, and then all of the user's."""
    headings = _user_headings(rows)
    return [
        {column: getattr(row, column) for column in COLUMNS}
        | {
            "result": row.result.name if row.result else "",
            "earlier_results": "; ".join(path.name for path in row.earlier_results),
        }
        | {heading: row.columns.get(column, "") for column, heading in headings.items()}
        for row in rows
    ]


def write_cohort_table(rows: Sequence[CohortRow], path: Path) -> None:
    with (
        writing(path),
        replacing(path) as draft,
        draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(map(as_cell, (*COLUMNS, *_user_headings(rows).values())))
        table.writerows(map(_harmless, cells.values()) for cells in as_table(rows))


def _user_headings(rows: Sequence[CohortRow]) -> dict[str, str]:
    """Map each of the user's columns to its heading, which is marked if one of ours has it."""
    headings = {column: column for row in rows for column in row.columns}
    for column in headings:
        if keyword(column) in COLUMNS:
            heading = f"{column} (list)"
            while heading in headings.values():
                heading += " (list)"
            headings[column] = heading
    return headings


def _harmless(cell: str | float | None) -> str | float | None:
    """Keep a spreadsheet from running text as a formula. A negative number is none."""
    if isinstance(cell, str) and not cell.removeprefix("-").replace(".", "", 1).isdecimal():
        return as_cell(cell)
    return cell
