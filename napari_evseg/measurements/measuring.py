"""Measuring a mask: the slide, its tumor bed and front, any outlines, and a cut around the bed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

import shapely

from napari_evseg.annotations.contents import counted, listed, plain_name
from napari_evseg.measurements.agreement import why_not_scored
from napari_evseg.measurements.areas import Areas, slide_areas
from napari_evseg.measurements.bed import Bed, in_microns, in_pixels
from napari_evseg.measurements.cells import census_of, thinly_sampled, with_cells
from napari_evseg.measurements.front import ZONES, Front, find_front
from napari_evseg.measurements.record import Measurements
from napari_evseg.measurements.reference import Reference, stored_reference
from napari_evseg.measurements.scoring import score_mask
from napari_evseg.measurements.shapes import count_in_outlines
from napari_evseg.measurements.within import Outline
from napari_evseg.result.errors import Damaged
from napari_evseg.result.mask import Mask
from napari_evseg.result.records.status import Status
from napari_evseg.result.result import Result
from napari_evseg.result.warnings import unsure_warnings
from src_models.support.progress import Progress, Steps, staged

NARROWEST_BAY_UM, NARROWEST_SPUR_UM = 1000, 500
_TOLERANCE_UM = 5


def measure_mask(
    result: Result,
    mask: Mask,
    bed: Bed,
    within: Sequence[Outline] = (),
    notes: Sequence[str] = (),
    reference: Reference | None = None,
) -> Steps[Measurements]:
    """Count what a mask holds, and score it against `reference` or else any stored outlines.

    `notes` are warnings to pass on with the result's own.
    """
    yield Progress("Finding the invasive front")
    front = find_front(mask, bed)
    shapes = [
        bed.outline,
        *front.zones.values(),
        *(band.area for band in front.bands),
        *(one.area for one in within),
    ]
    counts = yield from staged("Measuring", count_in_outlines(mask, shapes))
    on_slide = yield from staged("Measuring", slide_areas(mask))
    reference, score = stored_reference(result) if reference is None else reference, None
    if reference:
        score = yield from staged("Scoring", score_mask(result, mask, reference))
        if reason := why_not_scored(score):
            notes, score = [*notes, f"The mask is not scored. {reason}"], None
    census, of_cells = yield from census_of(result, mask, bed.choices.not_stroma)
    mask.check_unchanged()

    counted_areas = [Areas.counted(row, mask) for row in counts]
    areas = map(partial(with_cells, census), counted_areas, shapes)
    in_bed, *in_zones = (
        found if bed.parts else Areas.unknown(mask) for found in islice(areas, 1 + len(ZONES))
    )
    in_bands, held = list(islice(areas, len(front.bands))), list(zip(within, areas, strict=True))
    status, is_bare = result.status, on_slide.tissue_mm2 is None
    return Measurements(
        result=result,
        mask=mask,
        status=Status.NO_TISSUE if status is Status.COMPLETE and is_bare else status,
        warnings=(
            *mask_warnings(result, mask, on_slide),
            *notes,
            *_warnings(front, on_slide, held),
            *of_cells,
            *thinly_sampled(census, held),
        ),
        front=front,
        on_slide=with_cells(census, on_slide, None),
        census=census,
        in_bed=in_bed,
        in_zones=dict(zip(ZONES, in_zones, strict=True)),
        in_bands=tuple(in_bands),
        within=tuple(held),
        reference=reference,
        score=score,
        is_all_ignored=is_bare and not status.is_damaged and result.tissue.is_all_ignored(),
    )


def mask_warnings(result: Result, mask: Mask, on_slide: Areas) -> list[str]:
    """Return the warnings that the result would have if this mask were its stored one."""
    warnings = result.warnings
    if not mask.is_stored:
        with suppress(Damaged):
            stored = unsure_warnings(
                result.mask_at(), result.tumor_area_mm2, result.tissue_area_mm2
            )
            own = unsure_warnings(mask, on_slide.tumor_mm2 or 0, on_slide.tissue_mm2 or 0)
            notes = result.provenance.slide.notes
            return [*(text for text in warnings if text not in (*stored, *notes)), *own, *notes]
    return warnings


def _warnings(front: Front, on_slide: Areas, held: list[tuple[Outline, Areas]]) -> list[str]:
    bed, found = front.bed, []
    if front.source == "drawn" and not front.sections:
        found.append("The drawn front lies on no tissue that has a tumor bed, so it has no bands.")
    if on_slide.tumor_mm2 and not bed.parts and bed.source == "automatic":
        found.append(
            f"There is no tumor bed, since all tumor is in specks under "
            f"{bed.choices.speck_mm2:g} mm²."
        )
    if names := [plain_name(outline.name) for outline, areas in held if areas.unsegmented_mm2]:
        found.append(
            f"Not wholly segmented: {counted(len(names), 'outline{s}')} ({listed(names)}). "
            "Only what was segmented is counted."
        )
    return found


@dataclass(frozen=True)
class Cut:
    """The bed as an outline that a blade can follow, in level-0 pixels, and what it would take."""

    outline: shapely.MultiPolygon
    held: Areas
    parts: list[tuple[shapely.Polygon, Areas]]
    """The largest first."""


def plan_cut(mask: Mask, bed: Bed) -> Steps[Cut]:
    """Fill the bed's narrow bays and take off its narrow spurs, so that no turn is sharp."""
    bay, spur = NARROWEST_BAY_UM / 2, NARROWEST_SPUR_UM / 2
    smooth = in_microns(bed.outline, bed.slide)
    for distance in (bay, -bay - spur, spur):
        smooth = smooth.simplify(_TOLERANCE_UM).buffer(distance, quad_segs=16)
    parts = [part for part in shapely.get_parts(in_pixels(smooth, bed.slide)) if not part.is_empty]
    parts.sort(key=lambda part: -part.area)
    counts = yield from staged("Measuring", count_in_outlines(mask, parts or [shapely.Polygon()]))
    held = [(part, Areas.counted(row, mask)) for part, row in zip(parts, counts, strict=False)]
    return Cut(shapely.MultiPolygon(parts), Areas.counted(counts.sum(0), mask), held)
