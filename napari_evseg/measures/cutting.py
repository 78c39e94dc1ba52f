"""The tumor bed as an outline that a blade can follow, and what it would take off the glass."""

from dataclasses import dataclass

import shapely

from napari_evseg.maps.mask import Mask
from napari_evseg.measures.areas import Areas
from napari_evseg.measures.bed import Bed, in_microns, in_pixels
from napari_evseg.measures.counting import count_in_outlines
from src_models.support.progress import Steps, staged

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
