"""Measuring as the command, Python and the panel ask for it: from their options to the file."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from napari_evseg.measurements.bed import (
    Bed,
    BedChoices,
    find_bed,
    mask_of,
    read_choices,
    save_choices,
)
from napari_evseg.measurements.csv_files import check_csv_target, write_measurements, write_spots
from napari_evseg.measurements.measuring import measure_mask
from napari_evseg.measurements.pieces import Found, find_cores, find_pieces
from napari_evseg.measurements.plots import write_plots
from napari_evseg.measurements.profiles import NO_PLOT, profile_plots
from napari_evseg.measurements.record import Measurements
from napari_evseg.measurements.spots import (
    FRONT_DISTANCE,
    SpotMeasures,
    Spots,
    check_spots,
    measure_at,
    spot_columns,
)
from napari_evseg.measurements.within import Shapes, bed_from, front_from, outlines_from
from napari_evseg.result.mask import Mask
from napari_evseg.result.result import Result
from src_models.errors import EvsegError, option
from src_models.support.outputs import Outputs
from src_models.support.progress import Steps, staged
from src_models.support.spreadsheet import keyword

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
    bands_um: Sequence[float] | None = None
    front: Shapes | None = None
    """Lines that replace the invasive front, or `AUTOMATIC`."""

    def choices(self, result: Result) -> tuple[BedChoices, list[str]]:
        """Return the choices to measure with, and what the user should know of them."""
        path, notes = result.path, list[str]()
        choices = (self.base or read_choices(result)).changed(
            path,
            gap_um=self.gap_um,
            band_um=self.band_um,
            speck_mm2=self.speck_mm2,
            not_stroma=self.not_stroma,
            bands_um=self.bands_um,
        )
        if isinstance(self.outline, str) and self.outline == AUTOMATIC:
            choices = choices.changed(path, source="automatic")
        elif self.outline is not None:
            outline, notes = bed_from(self.outline, result)
            choices = choices.changed(path, outline=outline, source="imported")
        if isinstance(self.front, str) and self.front == AUTOMATIC:
            choices = choices.changed(path, front=[])
        elif self.front is not None:
            lines, remarks = front_from(self.front, result)
            choices, notes = choices.changed(path, front=lines), notes + remarks
        if choices.source != "automatic" and (self.gap_um, self.speck_mm2) != (None, None):
            notes.append(
                f"The tumor bed was {choices.source}, so the gap and the specks do not change it. "
                f"For the automatic one, give {option('bed', AUTOMATIC)}."
            )
        return choices, notes


def outlines_for(result: Result, within: Shapes | None, by: Parts | None) -> Found:
    """Find the pieces or cores that `by` asks for, and add the outlines of `within`."""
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
    """Measure a result, its bed and any outlines, and write their rows to `out` if it is given."""
    if out:
        check_csv_target(out, Outputs(overwrite), within, request.outline)
    mask = mask_of(result)
    outlines, notes = outlines_for(result, within, by)
    bed, remarks = yield from _bed(result, mask, request)
    measured = yield from measure_mask(result, mask, bed, outlines, remarks + notes)
    if out:
        write_measurements(measured, out, Outputs(overwrite))
    return measured


def plot_profiles(
    measured: Measurements, spots: SpotMeasures | None, out: Path, overwrite: bool
) -> list[str]:
    """Write the plots against the distance from the front, or return why there are none."""
    if plots := profile_plots(measured, spots.columns[FRONT_DISTANCE] if spots else None):
        write_plots(plots, out, Outputs(overwrite))
    return [] if plots else [NO_PLOT]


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
    """Measure at each spot. `out` gets the user's `headings` and `rows`, with the new columns."""
    if out:
        check_csv_target(out, Outputs(overwrite), spots.source)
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
