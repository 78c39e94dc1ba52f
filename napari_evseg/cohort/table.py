"""A cohort's rows as one table, and as `cohort.csv`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from napari_evseg.cohort.rows import CohortRow
from napari_evseg.measurements.areas import Cell
from napari_evseg.measurements.csv_files import write_rows
from napari_evseg.measurements.record import COLUMNS
from src_models.support.outputs import Outputs
from src_models.support.spreadsheet import keyword

NAME = "cohort.csv"
Cells = dict[str, Cell]
_LEADING = (
    *("slide", "status", "tissue_area_mm2", "tumor_area_mm2", "tumor_percent", "regions"),
    *("unreadable_area_mm2", "edits", "model", "threshold", "min_area_mm2"),
    *("result", "slide_path", "message", "unfamiliar_percent", "scene", "earlier_results"),
    *("review", "review_note", "reviewer", "reviewed_at", "suspect", "suspect_reasons"),
    *("doubtful_percent", "slide_mpp", "model_mpp", "lesson"),
)
"""The order of the first columns. The rest of `COLUMNS` follow, then classes, then the user's."""
_WITHHELD = (
    "The message names folders, so it is left out here. `evseg export FOLDER --out table.csv` "
    "writes a table that has it."
)


def as_table(rows: Sequence[CohortRow]) -> list[Cells]:
    """Give each row all of our columns, and then all of the user's."""
    ours = _our_columns(rows)
    return [
        dict.fromkeys(ours) | our_cells(row) | own
        for row, own in zip(rows, user_cells(rows, ours), strict=True)
    ]


def our_cells(row: CohortRow) -> Cells:
    """Return a row's cells by their columns. Those that it has no value for may be missing."""
    return row.cells | {
        "slide": row.slide,
        "status": str(row.status),
        "result": row.result.name if row.result else "",
        "slide_path": row.slide_path,
        "message": row.message,
        "scene": row.scene,
        "earlier_results": "; ".join(path.name for path in row.earlier_results),
        "review": row.review,
        "review_note": row.review_note,
        "reviewer": row.reviewer,
        "reviewed_at": row.reviewed_at,
        "suspect": "; ".join(row.suspect),
        "suspect_reasons": " ".join(row.suspect.values()),
    }


def user_cells(rows: Sequence[CohortRow], ours: Collection[str]) -> list[Cells]:
    """Return the user's cells of each row. A heading that is one of ours gets ` (list)` added."""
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


def for_sharing(table: Sequence[Mapping[str, Cell]]) -> list[Cells]:
    """Return a table that names no folder, since folders are often named for patients."""
    cuts = {"slide_path": _file_name, "message": without_paths, "suspect_reasons": without_paths}
    return [
        {key: cuts[key](str(cell)) if cell and key in cuts else cell for key, cell in row.items()}
        for row in table
    ]


def without_paths(message: str) -> str:
    """Cut off the path that a message starts with. A message that has others is withheld whole."""
    versions = message, message.partition(": ")[2] or message
    return next((text for text in versions if not {"/", "\\"} & set(text)), _WITHHELD)


def write_table(table: Sequence[Cells], path: Path, outputs: Outputs) -> None:
    """Write rows that all have the same keys as CSV."""
    headings = list(table[0]) if table else _our_columns([])
    with write_rows(path, outputs, headings) as write:
        for cells in table:
            write(cells.values())


def _our_columns(rows: Sequence[CohortRow]) -> list[str]:
    of_classes = (key for row in rows for key in row.measurements)
    return list(dict.fromkeys((*_LEADING, *(column.key for column in COLUMNS), *of_classes)))


def _file_name(path: str) -> str:
    return PureWindowsPath(path).name
