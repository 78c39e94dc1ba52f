"""Measurements as CSV files."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from napari_evseg.measures.areas import Cell
from napari_evseg.measures.record import Measurements
from napari_evseg.measures.spots import SpotMeasures
from napari_evseg.store.store import is_result
from src_models.errors import EvsegError, writing
from src_models.support.outputs import Outputs
from src_models.support.progress import Fractions
from src_models.support.spreadsheet import as_cell

_NUMBER = re.compile(r"\s*[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*")
_ROWS_A_STEP = 10_000


def check_target(out: Path, outputs: Outputs, *inputs: object) -> None:
    """Refuse a table's path before any slow work."""
    if out.suffix.lower() != ".csv":
        raise EvsegError(f"{out}: measurements are written as CSV. End its name in .csv.")
    with writing(out):
        if any(map(is_result, out.resolve().parents)):
            raise EvsegError(f"{out}: lies in a result. Choose another path (--out).")
        files = [Path(one).expanduser() for one in inputs if isinstance(one, str | Path)]
        if out.exists() and any(file.exists() and out.samefile(file) for file in files):
            raise EvsegError(
                f"{out}: is the file that is read, so it is never replaced. "
                "Choose another path (--out)."
            )
        outputs.check(out)
        out.parent.mkdir(parents=True, exist_ok=True)


def write_measurements(measured: Measurements, out: Path, outputs: Outputs) -> None:
    """A row for the slide, the bed, each zone and each outline."""
    shared: dict[str, Cell] = {
        "slide": measured.bed.slide.name,
        "status": measured.status,
        "threshold": measured.threshold,
        "lesson": str(measured.lesson or ""),
        "warning": " ".join(measured.warnings),
    }
    of_bed = measured.bed_numbers()
    del of_bed["bed_area_mm2"], of_bed["tumor_in_bed_percent"]
    rows = [
        row | (of_bed if row["kind"] == "bed" else dict.fromkeys(of_bed)) | shared
        for row in measured.rows()
    ]
    with _table(out, outputs, list(rows[0])) as table:
        for row in rows:
            table.writerow([as_cell(one) if isinstance(one, str) else one for one in row.values()])


def write_spots(
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    measures: SpotMeasures,
    out: Path,
    outputs: Outputs,
) -> Fractions[None]:
    """The user's table, with the measurements after its own columns."""
    columns, rows = list(measures.columns.values()), iter(rows)
    with _table(out, outputs, [*headings, *measures.columns]) as table:
        for start in range(0, len(columns[0]), _ROWS_A_STEP):
            added = zip(
                *(one[start : start + _ROWS_A_STEP].tolist() for one in columns), strict=True
            )
            for numbers, cells in zip(added, rows, strict=False):
                filled = ["" if math.isnan(number) else number for number in numbers]
                table.writerow([*map(_as_typed, cells), *filled])
            yield start / len(columns[0])


def _as_typed(cell: str) -> str:
    """A user's cell, so that a spreadsheet runs no formula. A negative number stays a number."""
    safe = as_cell(cell)
    return cell if safe is cell or _NUMBER.fullmatch(cell) else safe


@contextmanager
def _table(out: Path, outputs: Outputs, headings: Sequence[str]) -> Iterator[Any]:
    # Without the byte order mark, Excel misreads all but ASCII.
    with (
        outputs.writing(out) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(map(as_cell, headings))
        yield table
