"""What the command, the Python functions and the panel ask for, from their options to the end."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from napari_evseg.maps.mask import Mask
from napari_evseg.measures.bed import Bed, find_bed, mask_of
from napari_evseg.measures.measuring import measure_mask
from napari_evseg.measures.pieces import Found, find_cores, find_pieces
from napari_evseg.measures.record import Measurements
from napari_evseg.measures.spots import SpotMeasures, Spots, check_spots, measure_at, spot_columns
from napari_evseg.measures.stored_bed import BedChoices, read_choices, save_choices
from napari_evseg.measures.tables import check_target, write_measurements, write_spots
from napari_evseg.measures.within import Shapes, bed_from, outlines_from
from napari_evseg.results.result import Result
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

    def choices(self, result: Result) -> tuple[BedChoices, list[str]]:
        """The choices to measure with, and what the user should know of them."""
        path, notes = result.path, list[str]()
        choices = (self.base or read_choices(path)).changed(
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
        save_choices(result.path, choices)
    return (yield from find_bed(mask, choices)), notes
