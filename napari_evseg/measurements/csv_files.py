"""Writing measurements as CSV files that a spreadsheet opens rightly and safely."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from napari_evseg.measurements.areas import Cell
from napari_evseg.measurements.record import Measurements
from napari_evseg.measurements.spots import SpotMeasures
from napari_evseg.result.targets import check_target
from src_models.errors import EvsegError
from src_models.support.outputs import Outputs
from src_models.support.progress import Fractions
from src_models.support.spreadsheet import as_cell

_NUMBER = re.compile(r"\s*[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*")
_ROWS_A_STEP = 10_000
_OF_THE_BED = (
    *("bed_parts", "bed_diameter_mm", "bed_extent_mm", "tumor_stroma_ratio", "stroma_percent"),
    *("stroma_source", "bed_source", "gap_um", "band_um", "speck_mm2"),
    *("front_length_mm", "front_source"),
)
"""The columns that only the bed's row fills."""


def check_csv_target(out: Path, outputs: Outputs, *inputs: object) -> None:
    """Refuse a table's path before any slow work. `inputs` may be the files that are read."""
    if out.suffix.lower() != ".csv":
        raise EvsegError(f"{out}: measurements are written as CSV. End its name in .csv.")
    files = (Path(given).expanduser() for given in inputs if isinstance(given, str | Path))
    check_target(out, outputs, dict.fromkeys(files, "the file that is read"))


def write_measurements(measured: Measurements, out: Path, outputs: Outputs) -> None:
    """Write a row for the slide, the bed, each zone, each band and each outline."""
    shared: dict[str, Cell] = {
        "slide": measured.bed.slide.name,
        "status": measured.status,
        **measured.cells("threshold", "lesson"),
        "warning": " ".join(measured.warnings),
    }
    of_bed = measured.cells(*_OF_THE_BED)
    rows = [
        row | (of_bed if row["kind"] == "bed" else dict.fromkeys(of_bed)) | shared
        for row in measured.rows()
    ]
    with write_rows(out, outputs, list(rows[0])) as write:
        for row in rows:
            write(row.values())


def write_spots(
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    measures: SpotMeasures,
    out: Path,
    outputs: Outputs,
) -> Fractions[None]:
    """Write the user's table of spots, with the measurements after its own columns."""
    columns, rows = list(measures.columns.values()), iter(rows)
    with write_rows(out, outputs, [*headings, *measures.columns]) as write:
        for start in range(0, len(columns[0]), _ROWS_A_STEP):
            parts = (column[start : start + _ROWS_A_STEP].tolist() for column in columns)
            for numbers, cells in zip(zip(*parts, strict=True), rows, strict=False):
                write([*cells, *(None if math.isnan(number) else number for number in numbers)])
            yield start / len(columns[0])


@contextmanager
def write_rows(
    out: Path, outputs: Outputs, headings: Sequence[str]
) -> Iterator[Callable[[Iterable[Cell]], object]]:
    """Begin a CSV file, and give a function that writes one row. The file appears once whole."""
    # Without the byte order mark, Excel misreads all but ASCII.
    with (
        outputs.writing(out) as draft,
        draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(map(as_cell, headings))
        yield lambda cells: table.writerow(map(_harmless, cells))


def _harmless(cell: Cell) -> Cell:
    """Keep a spreadsheet from running text as a formula. A negative number stays a number."""
    if not isinstance(cell, str):
        return cell
    safe = as_cell(cell)
    return cell if safe is cell or _NUMBER.fullmatch(cell) else safe
