"""A folder of results as a table, with one row a slide."""

import csv
from collections.abc import Iterable
from pathlib import Path

from napari_evseg.cohorts.entries import Entry
from napari_evseg.example.mark import titled
from napari_evseg.exports.contents import Contents
from src_models.errors import writing
from src_models.support.spreadsheet import as_cell, keyword
from src_models.support.stored import replacing

NAME = "cohort.csv"
COLUMNS = (
    *("slide", "status", "tissue_area_mm2", "tumor_area_mm2", "tumor_percent", "regions"),
    *("unreadable_area_mm2", "edits", "model", "threshold", "min_area_mm2"),
    *("result", "slide_path", "message", "unfamiliar_percent", "scene", "earlier_results"),
)
Row = dict[str, str | float]


def measured_row(entry: Entry, contents: Contents) -> Row:
    result, provenance = contents.result, contents.store.provenance
    row: Row = {
        **_row(entry, contents.status, contents.warning),
        "slide": titled(entry.name, provenance.slide.is_example),
        "unreadable_area_mm2": round(result.unreadable_area_mm2, 6),
        "edits": len(contents.regions.mask.corrections.active),
        "model": provenance.model.name,
        "threshold": contents.stamp.threshold,
        "min_area_mm2": contents.stamp.min_area_mm2,
    }
    tissue, tumor = result.tissue_area_mm2, contents.tumor_area_mm2
    if not tissue and not tumor:  # Zeros would read as a slide that is free of tumor.
        return row | ({"status": "no tissue"} if contents.is_complete else {})
    unfamiliar = contents.unfamiliar_percent
    return row | {
        "tissue_area_mm2": round(max(tissue, tumor), 6),
        "tumor_area_mm2": round(tumor, 6),
        "tumor_percent": round(100 * tumor / max(tissue, tumor), 3),
        "regions": contents.count,
        "unfamiliar_percent": "" if unfamiliar is None else unfamiliar,
    }


def failed_row(entry: Entry, message: str, status: str = "failed") -> Row:
    """With no numbers, since people sum columns without reading the status."""
    return _row(entry, status, message)


def pending_row(entry: Entry) -> Row:
    return _row(entry, "pending", "It has not been begun. Run `evseg segment` again.")


def write_cohort_table(rows: Iterable[Row], path: Path) -> None:
    """The user's own columns follow ours."""
    rows = list(rows)
    own = dict.fromkeys(column for row in rows for column in row if column not in COLUMNS)
    with (
        writing(path),
        replacing(path) as draft,
        draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        table = csv.DictWriter(file, [*COLUMNS, *own])
        table.writerow({column: as_cell(column) for column in table.fieldnames})
        for row in sorted(rows, key=lambda row: str(row["slide"]).casefold()):
            table.writerow({k: _cell(v) if isinstance(v, str) else v for k, v in row.items()})


def _row(entry: Entry, status: str, message: str) -> Row:
    names = [path.name for path in entry.results]
    own: Row = {
        f"{column} (list)" if keyword(column) in COLUMNS else column: cell
        for column, cell in entry.columns.items()
    }
    return own | {
        "slide": entry.name,
        "status": status,
        "result": "".join(names[:1]),
        "slide_path": entry.address,
        "message": message,
        "scene": entry.scene,
        "earlier_results": "; ".join(names[1:]),
    }


def _cell(text: str) -> str:
    """A negative number in the user's own column is no formula."""
    return text if text.removeprefix("-").replace(".", "", 1).isdecimal() else as_cell(text)
