"""Measuring as the command, Python and the panel ask for it, and its CSV files."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from napari_evseg.measurements.areas import Cell
from napari_evseg.measurements.bed import (
    Bed,
    BedChoices,
    find_bed,
    mask_of,
    read_choices,
    save_choices,
)
from napari_evseg.measurements.measuring import measure_mask
from napari_evseg.measurements.pieces import Found, find_cores, find_pieces
from napari_evseg.measurements.record import Measurements
from napari_evseg.measurements.spots import (
    SpotMeasures,
    Spots,
    check_spots,
    measure_at,
    spot_columns,
)
from napari_evseg.measurements.within import Shapes, bed_from, outlines_from
from napari_evseg.result.library import is_result
from napari_evseg.result.mask import Mask
from napari_evseg.result.result import Result
from src_models.errors import EvsegError, option, writing
from src_models.support.outputs import Outputs
from src_models.support.progress import Fractions, Steps, staged
from src_models.support.spreadsheet import as_cell, keyword

# Measurements as CSV files.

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


# What the command, the Python functions and the panel ask for, from their options to the end.

Parts = Literal["pieces", "cores"]
AUTOMATIC = "automatic"
_FINDERS = {"pieces": find_pieces, "cores": find_cores}


@dataclass(frozen=True)
class BedRequest:
    """Changes to a result's stored choices. They hold for one measurement, unless `save` is set."""

    gap_um: float | None = None
    band_um: float | None = None
    speck_mm2: float | None = None
    outline: Shapes | None = None
    """Shapes that replace the bed, or `AUTOMATIC`."""
    save: bool = False
    base: BedChoices | None = None
    """The choices to start from, in place of the stored ones."""
    not_stroma: Sequence[str] | None = None

    def choices(self, result: Result) -> tuple[BedChoices, list[str]]:
        """The choices to measure with, and what the user should know of them."""
        path, notes = result.path, list[str]()
        choices = (self.base or read_choices(result)).changed(
            path,
            gap_um=self.gap_um,
            band_um=self.band_um,
            speck_mm2=self.speck_mm2,
            not_stroma=self.not_stroma,
        )
        if isinstance(self.outline, str) and self.outline == AUTOMATIC:
            choices = choices.changed(path, source="automatic")
        elif self.outline is not None:
            outline, notes = bed_from(self.outline, result)
            choices = choices.changed(path, outline=outline, source="imported")
        if choices.source != "automatic" and (self.gap_um, self.speck_mm2) != (None, None):
            notes.append(
                f"The tumor bed was {choices.source}, so the gap and the specks do not change it. "
                f"For the automatic one, give {option('bed', AUTOMATIC)}."
            )
        return choices, notes


def outlines_for(result: Result, within: Shapes | None, by: Parts | None) -> Found:
    if by is not None and by not in _FINDERS:
        raise EvsegError(f"{result.path}: cannot be measured by {by}. Choose pieces or cores.")
    outlines, notes = _FINDERS[by](result) if by else ([], [])
    given, remarks = ([], []) if within is None else outlines_from(within, result)
    return outlines + given, notes + remarks


def measure(
    result: Result,
    request: BedRequest,
    within: Shapes | None = None,
    by: Parts | None = None,
    out: Path | None = None,
    overwrite: bool = False,
) -> Steps[Measurements]:
    if out:
        check_target(out, Outputs(overwrite), within, request.outline)
    mask = mask_of(result)
    outlines, notes = outlines_for(result, within, by)
    bed, remarks = yield from _bed(result, mask, request)
    measured = yield from measure_mask(result, mask, bed, outlines, remarks + notes)
    if out:
        write_measurements(measured, out, Outputs(overwrite))
    return measured


def measure_spots(
    result: Result,
    request: BedRequest,
    spots: Spots,
    diameter_um: float,
    headings: Sequence[str],
    rows: Callable[[], Iterable[Sequence[str]]],
    out: Path | None,
    overwrite: bool = False,
) -> Steps[SpotMeasures]:
    """`headings` and `rows` are the user's own table, which `out` gets with the new columns."""
    if out:
        check_target(out, Outputs(overwrite), spots.source)
    mask, notes = mask_of(result), check_spots(result, spots, diameter_um)
    ours = set(map(keyword, spot_columns(mask)))
    if taken := [heading for heading in headings if keyword(heading) in ours]:
        raise EvsegError(
            f"{spots.source}: has a column named {taken[0]} already. Rename or remove it, "
            "so that it is not taken for the new one."
        )
    bed, remarks = yield from _bed(result, mask, request)
    measures = yield from measure_at(result, mask, bed, spots, diameter_um)
    if out:
        work = write_spots(headings, rows(), measures, out, Outputs(overwrite))
        yield from staged("Writing CSV", work)
    warnings = *result.warnings, *remarks, *notes, *measures.warnings
    return replace(measures, warnings=warnings)


def _bed(result: Result, mask: Mask, request: BedRequest) -> Steps[tuple[Bed, list[str]]]:
    choices, notes = request.choices(result)
    if request.save:
        save_choices(result, choices)
    return (yield from find_bed(result, mask, choices)), notes
