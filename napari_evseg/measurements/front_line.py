"""The automatic invasive front: those parts of the bed's edge that face other tissue.

All shapes here are in microns. The edge is probed outwards at every step, on the tissue map.
"""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.annotations.geometry import area_of, rasterise
from napari_evseg.measurements.closing import filled
from napari_evseg.result.tissue import Flags
from napari_evseg.slides.survey import CELL_MICRONS
from src_models.windows import Box

Points = NDArray[np.float64]
"""(n, 2): x and y."""
STEP_UM = 8
_BAY_WIDTHS_UM, _BAY_WALL_TO_MOUTH, _SLIVER_UM = (1000, 2000), 2.5, 10
_PROBES_UM, _LEAST_HITS = CELL_MICRONS * np.arange(1, 7), 5
_THINNEST_CELLS, _LEAST_REACH_UM = 5, 400
_SHORTEST_UM, _LONGEST_WEDGE_UM, _STRAIGHT = 120, 400, np.cos(np.radians(25))
_SMOOTHING_STEPS = 1.5  # Enough to take the mask's pixels out of a length.


def grown(shape: shapely.Geometry, distance: float, tolerance: float = 0.004) -> shapely.Geometry:
    """Buffer a shape, to within a share of the distance. Part by part is far quicker than whole."""
    parts = shapely.simplify(shapely.get_parts(shape), tolerance * distance)
    return area_of(shapely.union_all(shapely.buffer(parts, distance, quad_segs=16)))


def bays_of(bed: shapely.Geometry) -> list[shapely.Polygon]:
    """Return what the bed of one piece of tissue encloses, or nearly: pockets deeper than wide."""
    padded, walled, bays = grown(bed, _SLIVER_UM, 0.4), grown(bed, 2 * _SLIVER_UM, 0.2), []
    for width in _BAY_WIDTHS_UM:
        closed = filled(shapely.get_parts(grown(bed, width / 2, 0.008).buffer(-width / 2)))
        pockets = shapely.get_parts(shapely.multipolygons(closed) - padded)
        pockets = pockets[shapely.area(pockets) > _SHORTEST_UM**2]
        mouths = shapely.line_merge(shapely.boundary(pockets) - walled)
        opening = shapely.length(mouths)
        is_bay = shapely.length(pockets) - opening > _BAY_WALL_TO_MOUTH * opening
        lids = shapely.convex_hull(shapely.get_parts(mouths[is_bay]))  # The disc dips into a mouth.
        bays += list(shapely.buffer([*pockets[is_bay], *lids], 2 * _SLIVER_UM))
    return bays


def facing_edges(
    bed: shapely.Geometry, bays: shapely.Geometry, tissue: Flags
) -> list[shapely.LineString]:
    """Return the stretches of the bed's edge that have other tissue beyond them."""
    box, scale = Box(0, 0, *tissue.shape), (CELL_MICRONS, CELL_MICRONS)
    tissue = tissue & ~rasterise(bays, box, scale)
    other = _other_tissue(tissue, rasterise(bed, box, scale))
    lines = []
    for ring in shapely.get_rings(shapely.get_parts(shapely.orient_polygons(bed))):
        points = ndimage.gaussian_filter1d(steps_along(ring)[:-1], _SMOOTHING_STEPS, 0, mode="wrap")
        outwards = normals(np.roll(points, -1, 0) - np.roll(points, 1, 0))
        hits = np.sum([flags_at(other, points + depth * outwards) for depth in _PROBES_UM], 0)
        window = 2 * _SHORTEST_UM // STEP_UM + 1
        is_front = ndimage.uniform_filter1d(1.0 * (hits >= _LEAST_HITS), window, mode="wrap") > 0.5
        touches = flags_at(tissue, points + _PROBES_UM[0] / 2 * outwards)
        is_front = _to_the_cut(is_front, touches, outwards)
        start = is_front.argmin()  # So that no stretch is split where the ring begins.
        order = np.arange(start, start + len(points) + 1) % len(points)
        lines += stretches(points[order], is_front[order])
    return [line for line in lines if line.length >= _SHORTEST_UM]


def _other_tissue(tissue: Flags, bed: Flags) -> Flags:
    """Flag the tissue outside the bed, without the rims and pockets between it and a cut edge."""
    outside = tissue & ~bed
    parts, count = ndimage.label(ndimage.minimum_filter(outside, _THINNEST_CELLS), np.ones((3, 3)))
    depth = ndimage.distance_transform_edt(~bed) * CELL_MICRONS
    reaches_away = np.zeros(count + 1, bool)
    reaches_away[parts[depth >= _LEAST_REACH_UM - _THINNEST_CELLS // 2 * CELL_MICRONS]] = True
    reaches_away[0] = False
    return np.asarray(
        outside & ndimage.maximum_filter(reaches_away[parts], 2 * _THINNEST_CELLS - 1)
    )


def _to_the_cut(is_front: Flags, touches: Flags, outwards: Points) -> Flags:
    """Lead the front straight on where the other tissue thins out to a wedge at a cut edge."""
    longer, steps = is_front.copy(), np.arange(1, _LONGEST_WEDGE_UM // STEP_UM)
    for way in (1, -1):
        for end in np.flatnonzero(is_front & ~np.roll(is_front, -way)):
            ahead = (end + way * steps) % len(is_front)
            heading = outwards[(end - 4 * way) % len(is_front)]
            goes_on = touches[ahead] & (outwards[ahead] @ heading > _STRAIGHT)
            longer[ahead[: goes_on.argmin()]] = True  # A rim that does not end adds nothing.
    return longer


def steps_along(line: shapely.Geometry, step_um: float = STEP_UM) -> Points:
    """Return evenly spaced points from one end of a line to the other."""
    corners = shapely.get_coordinates(line)
    along = np.r_[0, np.hypot(*np.diff(corners, axis=0).T).cumsum()]
    places = np.linspace(0, along[-1], max(4, round(along[-1] / step_um)) + 1)
    return np.column_stack([np.interp(places, along, values) for values in corners.T])


def normals(ahead: Points) -> Points:
    """Turn directions by a right angle. Along an oriented ring, they then point outwards."""
    return np.asarray(ahead[:, ::-1] * (1, -1) / np.hypot(*ahead.T).clip(1e-9)[:, None])


def flags_at(cells: Flags, points: Points) -> Flags:
    """Read a map of the tissue map's cells. Beyond the picture, it is false."""
    places = np.floor(points[:, ::-1] / CELL_MICRONS).T
    return np.asarray(ndimage.map_coordinates(cells.view(np.uint8), places, order=0) > 0)


def stretches(points: Points, is_kept: Flags) -> list[shapely.LineString]:
    """Join each run of kept points into a line."""
    runs = (points[run] for (run,) in ndimage.find_objects(ndimage.label(is_kept)[0]))
    return [shapely.LineString(run).simplify(1) for run in runs if len(run) > 1]
