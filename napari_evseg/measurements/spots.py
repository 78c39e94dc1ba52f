"""What lies under each spot or cell, and how far it is from the bed's edge and from its front."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from napari_evseg.annotations.contents import counted
from napari_evseg.measurements.areas import class_column
from napari_evseg.measurements.bed import Bed, in_microns
from napari_evseg.measurements.counting import on_threads
from napari_evseg.measurements.front import Front, find_front
from napari_evseg.measurements.shapes import Count, count_in_discs, other_classes
from napari_evseg.measurements.spot_fit import Numbers, ReadColumn, misfits
from napari_evseg.measurements.within import units_hint
from napari_evseg.result.mask import Mask
from napari_evseg.result.result import Result
from src_models.errors import EvsegError, option
from src_models.support.progress import Fractions, Steps, staged

MAX_SPOTS, MAX_DIAMETER_UM = 5_000_000, 2000
FRONT_DISTANCE = "front_distance_um"
_SPOTS_A_STEP, _EDGE_STEP_UM = 20_000, 4
_FEW_ON_TISSUE = 0.02


@dataclass(frozen=True)
class Spots:
    """Places to measure at."""

    centres: Numbers
    """(n, 2): x and y in level-0 pixels. NaN where the table gives no position."""
    source: str
    """What a message calls them, such as their file."""
    place_of: Callable[[int], str]
    """What a message calls one of them, such as `line 7`."""
    column: ReadColumn
    in_microns: bool = False
    """Whether the headings say microns. Then the centres are not in the slide's frame yet."""


@dataclass(frozen=True)
class SpotMeasures:
    """The columns that are added to a table of spots, and what the user should know of them."""

    columns: dict[str, Numbers]
    """By heading. NaN is an empty cell."""
    warnings: tuple[str, ...]


def spot_columns(mask: Mask) -> list[str]:
    """Return the headings of the columns that measuring adds."""
    classes = [class_column(kind.name, "percent") for kind in other_classes(mask)]
    return ["tumor_percent", "tissue_percent", *classes, "bed_distance_um", FRONT_DISTANCE]


def check_spots(result: Result, spots: Spots, diameter_um: float) -> list[str]:
    """Refuse what cannot be measured before any slow work, and say what does not fit."""
    if not 0 <= diameter_um <= MAX_DIAMETER_UM:
        raise EvsegError(
            f"{spots.source}: spots cannot be {diameter_um:g} microns across. "
            f"Give {option('diameter', flag='--spot-diameter')} from 0 to {MAX_DIAMETER_UM:,}."
        )
    if spots.in_microns:
        raise EvsegError(
            f"{spots.source}: counts in microns, which may be of another frame than the slide's, "
            "as Xenium's are. Align the slide in Xenium Explorer, and give its matrix with "
            f"{option('alignment', flag='--spot-alignment')}. If they count from the slide's "
            f"corner, give {option('unit', 'microns', flag='--spot-unit')}."
        )
    is_placed = np.isfinite(spots.centres).all(1)
    if not is_placed.any():
        raise EvsegError(f"{spots.source}: no row has a number for both x and y. Fill them in.")
    notes = misfits(result, spots.centres, spots.column, diameter_um)
    if len(off := np.flatnonzero(is_placed & ~_is_on_slide(result, spots.centres))):
        x, y = spots.centres[off[0]]
        first = f"such as {spots.place_of(int(off[0]))} at x {x:.10g}, y {y:.10g}"
        first += f". {units_hint(result.provenance.slide)}"
        if len(off) == is_placed.sum():
            raise EvsegError(
                " ".join([f"{spots.source}: all spots lie off the slide, {first}", *notes])
            )
        notes.append(
            f"Off the slide, and so left empty: {len(off):,} of {len(spots.centres):,} spots, "
            + first
        )
    if len(empty := np.flatnonzero(~is_placed)):
        notes.append(
            f"Without a position, and so left empty: {counted(len(empty), 'spot{s}')}, such as "
            f"{spots.place_of(int(empty[0]))}."
        )
    return notes


def measure_at(
    result: Result, mask: Mask, bed: Bed, spots: Spots, diameter_um: float
) -> Steps[SpotMeasures]:
    """Measure shares of each spot's area. They are empty unless half of it was segmented."""
    on_slide = np.flatnonzero(_is_on_slide(result, spots.centres))
    # The mask has whole pixels of its own, so it may end just short of the slide's edge.
    last = mask.frame.to_slide(np.subtract(mask.grid.image.shape, 1e-6))
    work = count_in_discs(mask, np.minimum(spots.centres[on_slide], last), diameter_um)
    counts = yield from staged("Measuring spots", work)
    mask.check_unchanged()
    seen = counts[:, Count.ON_SLIDE] - counts[:, Count.UNSEGMENTED] - counts[:, Count.IGNORED]
    is_known = (seen > 0) & (2 * seen >= counts[:, Count.ON_SLIDE])
    known, counts, seen = on_slide[is_known], counts[is_known], seen[is_known]

    headings = spot_columns(mask)
    values = np.full((len(headings), len(spots.centres)), np.nan)
    for at, column in enumerate((Count.TUMOR, Count.TISSUE, *range(len(Count), counts.shape[1]))):
        values[at, known] = (100 * counts[:, column] / seen).round(2)
    warnings = []
    if bed.parts:
        places = spots.centres[known] * (bed.slide.mpp_x, bed.slide.mpp_y)
        distances = yield from staged(
            "Measuring distances", _distances(find_front(mask, bed), places)
        )
        values[-2:, known] = distances.round(1) + 0.0  # The sum makes 0 of -0.
    else:
        warnings.append("There is no tumor bed, so the distances to its edge are empty.")
    if unknown := len(on_slide) - len(known):
        warnings.append(
            f"Not segmented or marked to ignore, and so left empty: {counted(unknown, 'spot{s}')}."
        )
    if len(known) and (counts[:, Count.TISSUE] > 0).mean() < _FEW_ON_TISSUE:
        warnings.append(f"Hardly any spot lies on tissue. {units_hint(result.provenance.slide)}")
    return SpotMeasures(dict(zip(headings, values, strict=True)), tuple(warnings))


def _is_on_slide(result: Result, centres: Numbers) -> NDArray[np.bool_]:
    slide = result.provenance.slide
    return np.asarray(((centres >= 0) & (centres < (slide.width, slide.height))).all(1))


def _distances(front: Front, places_um: Numbers) -> Fractions[Numbers]:
    """Return the microns to the bed's edge and to the front, which are negative inside.

    A place on neither side of a front, as in a bay or on another piece, has none to that.
    """
    bed, distances = (
        in_microns(front.bed.outline, front.bed.slide),
        np.full(places_um.T.shape, np.nan),
    )
    distances[0] = yield from _to_lines(bed.boundary, places_um)
    distances[0, _holds(bed, places_um)] *= -1
    for section in front.sections:
        for sign, side in ((-1, section.inside), (1, section.outside)):
            own = _holds(side, places_um)
            distances[1, own] = sign * (yield from _to_lines(section.line, places_um[own]))
    return distances


def _holds(area: shapely.Geometry, places: Numbers) -> NDArray[np.intp]:
    left, top, right, bottom = area.bounds
    x, y = places.T
    near = np.flatnonzero((x >= left) & (x <= right) & (y >= top) & (y <= bottom))
    shapely.prepare(area)
    return np.asarray(near[shapely.intersects_xy(area, places[near])])


def _to_lines(lines: shapely.Geometry, places: Numbers) -> Fractions[Numbers]:
    parts = shapely.segmentize(shapely.get_parts(lines), _EDGE_STEP_UM)
    points, part = shapely.get_coordinates(parts, return_index=True)
    own, is_ring = np.arange(len(points)), shapely.is_closed(parts)[part]
    first, last = np.searchsorted(part, part), np.searchsorted(part, part, "right") - 1
    before = np.where(own > first, own - 1, np.where(is_ring, last - 1, own))
    after = np.where(own < last, own + 1, np.where(is_ring, first + 1, own))
    # A tree of points is ten times as quick as one of edges. The two edges at the nearest point
    # then give the distance.
    tree = KDTree(points, 64, compact_nodes=False, balanced_tree=False)
    distances = np.empty(len(places))

    def measure(start: int) -> int:
        batch = slice(start, start + _SPOTS_A_STEP)
        at = tree.query(places[batch])[1]
        edges = shapely.linestrings(points[np.c_[before[at], at, after[at]]])
        distances[batch] = shapely.distance(shapely.points(places[batch]), edges)
        return start

    for start in on_threads(measure, range(0, len(places), _SPOTS_A_STEP)):
        yield start / len(places)
    return distances
