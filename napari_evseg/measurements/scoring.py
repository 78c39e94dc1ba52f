"""Scoring one mask against a person's outlines, with its corrections and without them."""

from typing import NamedTuple

import numpy as np
import shapely

from napari_evseg.annotations.geometry import outline
from napari_evseg.measurements.reference import Reference
from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import chunks_of
from napari_evseg.result.records.classes import BACKGROUND, CLASSES, TUMOR
from napari_evseg.result.records.corrections import Corrections, Entry
from napari_evseg.result.result import Result
from napari_evseg.result.tissue import Flags
from src_models.support.progress import Fractions
from src_models.support.stored import Record
from src_models.windows import Box

_MARK_STEP, _LISTED_MARKS, _CRUMB_MM2 = 4, 100, 0.0005


class Overlap(NamedTuple):
    """The scored tissue in mm², by who calls it tumor."""

    both: float
    missed: float
    """Only the outlines do."""
    extra: float
    """Only the mask does."""
    neither: float


class Mark(Record):
    """A connected area of the user's own marks inside the outlines."""

    marked_as: str
    x: float
    y: float
    """A point of it, in level-0 pixels."""
    area_mm2: float


class Score(Record):
    """How one mask agrees with the outlines."""

    final: Overlap
    uncorrected: Overlap
    """Of the model's own mask at the same threshold, with no mark and no lesson."""
    unmarked: Overlap
    """Of the final mask, where the user has marked nothing."""
    marks: tuple[Mark, ...]
    """The largest ones, Ignore among them."""
    is_taught: bool
    ignored_mm2: float
    unsegmented_mm2: float
    tumor_on_glass_mm2: float
    """These three are outlined, but not scored."""

    @property
    def marked_mm2(self) -> float:
        return max(0, sum(self.final) - sum(self.unmarked))


def uncorrected(result: Result, mask: Mask) -> Mask:
    """Return the model's own mask at a mask's threshold. That may be the mask itself."""
    return result.mask_at(mask.threshold, 0) if mask.corrections.active or mask.lesson else mask


def as_layer(reference: Reference) -> Corrections:
    """Make outlines ready to be drawn, box by box."""
    return Corrections([Entry(action="edit", changes=reference)])


def score_mask(result: Result, mask: Mask, reference: Reference) -> Fractions[Score]:
    """Compare pixel by pixel, on the segmented tissue that is outlined as tumor or as other."""
    own, outlines, scale = uncorrected(result, mask), as_layer(reference), mask.frame.downsample
    overlaps, left_out = np.zeros((3, 4)), np.zeros(3)
    traced: dict[str, list[shapely.Geometry]] = {kind.wording: [] for kind in CLASSES.values()}
    boxes = [box for box in chunks_of(mask.grid.image) if outlines.touches(box, scale)]
    for done, box in enumerate(boxes):
        yield done / len(boxes)
        labels, ground = outlines.draw(box, scale), mask.tissue.ground(mask.corrections, box)
        truth, final = labels == TUMOR, mask.read(box)
        outlined, model = truth | (labels == BACKGROUND), final if own is mask else own.read(box)
        # The lumen of a gland is glass to the tissue map, and tissue if a mask has it.
        scored, truth_seen = outlined & (ground.tissue | final | model), truth
        for place, gap in enumerate((ground.ignored, ground.unsegmented)):
            if gap is not None:
                left_out[place] += np.count_nonzero(outlined & gap & mask.tissue.flags(box))
                scored, truth_seen = scored & ~gap, truth_seen & ~gap
        left_out[2] += np.count_nonzero(truth_seen & ~scored)
        unmarked = scored
        if mask.corrections.touches(box, scale):
            marks = mask.corrections.draw(box, scale)
            unmarked = scored & (marks == 0)
            marks *= scored | (outlined & mask.tissue.flags(box))
            for kind in CLASSES.values():
                traced[kind.wording].append(_traced(marks == kind.code, box))
        for row, (found, where) in enumerate(((final, scored), (model, scored), (final, unmarked))):
            pairs = ((truth, found), (truth, ~found), (~truth, found), (~truth, ~found))
            overlaps[row] += [np.count_nonzero(one & other & where) for one, other in pairs]
    mask.check_unchanged()
    pixel_mm2 = mask.frame.pixel_area_mm2
    final_mm2, own_mm2, unmarked_mm2 = (Overlap(*row) for row in (overlaps * pixel_mm2).tolist())
    ignored, unsegmented, on_glass = (left_out * pixel_mm2).tolist()
    return Score(
        final=final_mm2,
        uncorrected=own_mm2,
        unmarked=unmarked_mm2,
        marks=_largest_marks(traced, mask),
        is_taught=mask.lesson is not None,
        ignored_mm2=ignored,
        unsegmented_mm2=unsegmented,
        tumor_on_glass_mm2=on_glass,
    )


def _traced(flags: Flags, box: Box) -> shapely.Geometry:
    """Outline flags coarsely, in the mask's pixels."""
    if not (coarse := flags[::_MARK_STEP, ::_MARK_STEP]).any():
        return shapely.MultiPolygon()
    return outline(coarse, box.coarsened(_MARK_STEP), (_MARK_STEP, _MARK_STEP))


def _largest_marks(traced: dict[str, list[shapely.Geometry]], mask: Mask) -> tuple[Mark, ...]:
    parts = [
        (kind, part)
        for kind, shapes in traced.items()
        for part in shapely.get_parts(shapely.union_all(shapes))
        if part.area * mask.frame.pixel_area_mm2 >= _CRUMB_MM2
    ]
    marks = []
    for kind, part in sorted(parts, key=lambda pair: -pair[1].area)[:_LISTED_MARKS]:
        x, y = mask.frame.to_slide(part.point_on_surface().coords[0][::-1]).round().tolist()
        area_mm2 = round(part.area * mask.frame.pixel_area_mm2, 6)
        name = "ignore" if kind == CLASSES["ignore"].wording else kind
        marks.append(Mark(marked_as=name, x=x, y=y, area_mm2=area_mm2))
    return tuple(marks)
