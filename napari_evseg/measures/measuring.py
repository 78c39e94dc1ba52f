"""Measuring a result: the slide, its tumor bed and margin, and any outlines."""

from collections.abc import Sequence

import numpy as np
import shapely

from napari_evseg.maps.mask import Mask
from napari_evseg.measures.areas import Areas
from napari_evseg.measures.bed import ZONES, Bed, find_bed, mask_of
from napari_evseg.measures.bits import Integers
from napari_evseg.measures.counting import Count, count_in_outlines, other_classes
from napari_evseg.measures.record import Measurements, Outline
from napari_evseg.results.result import Result
from napari_evseg.shapes.account import counted, listed, plain_name
from src_models.support.progress import Steps, staged


def measure_result(result: Result, threshold: float | None = None) -> Steps[Measurements]:
    """Measure a result with the choices that are stored in it."""
    mask = mask_of(result, threshold)
    return (yield from measure_mask(result, mask, (yield from find_bed(mask))))


def measure_mask(
    result: Result, mask: Mask, bed: Bed, within: Sequence[Outline] = (), notes: Sequence[str] = ()
) -> Steps[Measurements]:
    """`notes` are warnings from reading the outlines, to pass on with the result's own."""
    shapes = [bed.outline, bed.centre, bed.grown, *(one.area for one in within)]
    if not mask.is_stored:
        height, width = np.multiply(mask.store.grid.image.shape, mask.store.frame.downsample)
        shapes.append(shapely.box(0, 0, width, height))
    counts = yield from staged("Measuring", count_in_outlines(mask, shapes))
    on_slide = _on_slide(result, mask, None if mask.is_stored else counts[-1])
    mask.check_unchanged()

    whole, centre, grown = counts[:3]
    in_bed, *in_zones = (
        Areas.counted(pixels, mask) if bed.parts else Areas.unknown(mask)
        for pixels in (whole, centre, whole - centre, grown - whole)
    )
    held = [(one, Areas.counted(row, mask)) for one, row in zip(within, counts[3:], strict=False)]
    status = result.status
    return Measurements(
        status="no tissue" if status == "complete" and on_slide.tissue_mm2 is None else status,
        warnings=(*result.warnings, *notes, *_warnings(bed, on_slide, held)),
        threshold=mask.threshold,
        lesson=mask.lesson,
        edits=len(mask.corrections.active),
        bed=bed,
        on_slide=on_slide,
        in_bed=in_bed,
        in_zones=dict(zip(ZONES, in_zones, strict=True)),
        within=tuple(held),
    )


def _on_slide(result: Result, mask: Mask, counts: Integers | None) -> Areas:
    """The whole slide's areas, as the panel's header and a cohort's table give them."""
    pixel_mm2, derivation = mask.store.frame.pixel_area_mm2, mask.derivation
    names = [one.name for one in other_classes(mask)]
    if counts is None:
        stored = dict(zip((one.name for one in mask.legend), derivation.class_pixels, strict=True))
        tumor, classes = derivation.tumor_pixels, [stored[name] for name in names]
    else:
        tumor, classes = int(counts[Count.TUMOR]), counts[len(Count) :].tolist()
    if not (tissue_mm2 := max(result.tissue_area_mm2, tumor * pixel_mm2)):
        return Areas.unknown(mask)
    areas = {name: pixels * pixel_mm2 for name, pixels in zip(names, classes, strict=True)}
    return Areas(tissue_mm2, tumor * pixel_mm2, dict(areas))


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
