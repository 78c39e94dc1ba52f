"""Measuring a result: the slide, its tumor bed and margin, and any outlines."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import shapely

from napari_evseg.annotations.contents import counted, listed, plain_name
from napari_evseg.measurements.areas import Areas, stored_areas
from napari_evseg.measurements.bed import ZONES, Bed, find_bed, in_microns, in_pixels, mask_of
from napari_evseg.measurements.record import Measurements, Outline
from napari_evseg.measurements.shapes import Count, count_in_outlines
from napari_evseg.result.errors import Damaged
from napari_evseg.result.mask import Mask
from napari_evseg.result.result import Result
from napari_evseg.result.warnings import unsure_warnings
from src_models.support.progress import Fractions, Steps, staged

# Measuring a result: the slide, its tumor bed and margin, and any outlines.


def measure_result(result: Result, threshold: float | None = None) -> Steps[Measurements]:
    """Measure a result with the choices that are stored in it."""
    mask = mask_of(result, threshold)
    return (yield from measure_mask(result, mask, (yield from find_bed(result, mask))))


def measure_mask(
    result: Result, mask: Mask, bed: Bed, within: Sequence[Outline] = (), notes: Sequence[str] = ()
) -> Steps[Measurements]:
    """`notes` are warnings from reading the outlines, to pass on with the result's own."""
    shapes = [bed.outline, bed.centre, bed.grown, *(one.area for one in within)]
    counts = yield from staged("Measuring", count_in_outlines(mask, shapes))
    on_slide = yield from staged("Measuring", slide_areas(mask))
    mask.check_unchanged()

    whole, centre, grown = counts[:3]
    in_bed, *in_zones = (
        Areas.counted(pixels, mask) if bed.parts else Areas.unknown(mask)
        for pixels in (whole, centre, whole - centre, grown - whole)
    )
    held = [(one, Areas.counted(row, mask)) for one, row in zip(within, counts[3:], strict=True)]
    status = result.status
    return Measurements(
        status="no tissue" if status == "complete" and on_slide.tissue_mm2 is None else status,
        warnings=(*mask_warnings(result, mask, on_slide), *notes, *_warnings(bed, on_slide, held)),
        threshold=mask.threshold,
        lesson=mask.lesson,
        edits=len(mask.corrections.active),
        bed=bed,
        on_slide=on_slide,
        in_bed=in_bed,
        in_zones=dict(zip(ZONES, in_zones, strict=True)),
        within=tuple(held),
    )


def slide_areas(mask: Mask) -> Fractions[Areas]:
    """The whole slide's areas, at the mask's own threshold."""
    if mask.is_stored:
        return stored_areas(mask, mask.derivation)
    height, width = np.multiply(mask.grid.image.shape, mask.frame.downsample)
    (counts,) = yield from count_in_outlines(mask, [shapely.box(0, 0, width, height)])
    return Areas.counted(counts, mask) if counts[Count.TISSUE] else Areas.unknown(mask)


def mask_warnings(result: Result, mask: Mask, on_slide: Areas) -> list[str]:
    """The warnings that the result would have if this mask were its stored one."""
    warnings = result.warnings
    if not mask.is_stored:
        with suppress(Damaged):
            stored = unsure_warnings(
                result.mask_at(), result.tumor_area_mm2, result.tissue_area_mm2
            )
            own = unsure_warnings(mask, on_slide.tumor_mm2 or 0, on_slide.tissue_mm2 or 0)
            notes = result.provenance.slide.notes
            return [*(one for one in warnings if one not in (*stored, *notes)), *own, *notes]
    return warnings


def _warnings(bed: Bed, on_slide: Areas, held: list[tuple[Outline, Areas]]) -> list[str]:
    found = []
    if on_slide.tumor_mm2 and not bed.parts and bed.source == "automatic":
        found.append(
            f"There is no tumor bed, since all tumor is in specks under "
            f"{bed.choices.speck_mm2:g} mm²."
        )
    if names := [plain_name(one.name) for one, areas in held if areas.unsegmented_mm2]:
        found.append(
            f"Not wholly segmented: {counted(len(names), 'outline{s}')} ({listed(names)}). "
            "Only what was segmented is counted."
        )
    return found


# The tumor bed as an outline that a blade can follow, and what it would take off the glass.

NARROWEST_BAY_UM, NARROWEST_SPUR_UM = 1000, 500
_TOLERANCE_UM = 5


@dataclass(frozen=True)
class Cut:
    """Shapes are x and y in level-0 pixels."""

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
