"""From polygons to pixels, and from pixels to polygons.

Polygons follow the pixels' edges exactly, and are traced block by block. A region is known by its
corners. Each has a weight, the mixed difference of the four pixels around it, and weights add up:
where two blocks meet, the false corners cancel.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage, sparse

from src_models.windows import Box

Scale = tuple[float, float]
"""Units of a geometry in one pixel, along y and x."""
Indices = NDArray[np.intp]
Corners = NDArray[np.int32]
"""(4, n): region, y, x and weight."""
Ring = NDArray[np.int32]
"""(n, 2): x and y. Its first point comes again as its last."""


def extent_of(geometry: shapely.Geometry, scale: Scale) -> Box:
    """Return the box of pixels that holds a geometry."""
    if geometry.is_empty:
        return Box(0, 0, 0, 0)
    left, top, right, bottom = geometry.bounds
    starts, stops = (
        np.floor(np.divide((top, left), scale)),
        np.ceil(np.divide((bottom, right), scale)),
    )
    return Box(*np.r_[starts, stops].astype(int).tolist())


def rasterise(geometry: shapely.Geometry, box: Box, scale: Scale) -> NDArray[np.bool_]:
    """Flag the pixels of `box` whose centres lie in a valid polygon or multipolygon."""
    height, width = box.shape
    rings = geometry  # Taking thousands of dabs apart would cost as much as drawing them.
    if not isinstance(geometry, shapely.Polygon) or shapely.get_num_interior_rings(geometry):
        rings = shapely.get_rings(shapely.get_parts(geometry))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    x, y = (points / scale[::-1] - (box.left + 0.5, box.top + 0.5)).T
    _, row, column = scanline_crossings(x, y, ring, Box(0, 0, height, width))
    toggles = np.zeros((height, width + 1), bool)
    np.logical_xor.at(toggles, (row, column), True)
    return np.logical_xor.accumulate(toggles[:, :-1], axis=1)


def scanline_crossings(
    x: NDArray[np.float64], y: NDArray[np.float64], ring: Indices, box: Box
) -> tuple[Indices, Indices, Indices]:
    """Find where closed rings cross the rows of pixel centres in a box.

    Pixel centres lie at whole `x` and `y`, and `ring` numbers each point's ring. For each crossing,
    this returns the first point of its edge, its row, and the first column past it, clipped to the
    box. Along a row, the crossings of a valid area lead in and out in turn.
    """
    rows = np.clip(np.ceil(y), box.top, box.bottom).astype(np.intp)
    counts = np.where(ring[:-1] == ring[1:], np.abs(np.diff(rows)), 0)
    edge = np.repeat(np.arange(len(counts)), counts)
    down = np.arange(len(edge)) - np.repeat(counts.cumsum() - counts, counts)
    row = np.minimum(rows[edge], rows[edge + 1]) + down
    crossing = x[edge] + (row - y[edge]) * (x[edge + 1] - x[edge]) / (y[edge + 1] - y[edge])
    return edge, row, np.clip(np.ceil(crossing), box.left, box.right).astype(np.intp)


def area_of(geometry: shapely.Geometry) -> shapely.Geometry:
    """Make a valid polygon or multipolygon: mend crossings, and drop spikes, lines and points."""
    if geometry.geom_type in ("Polygon", "MultiPolygon") and geometry.is_valid:
        return geometry
    parts = [geometry]
    while any(part.geom_type.startswith(("Multi", "Geometry")) for part in parts):
        parts = list(shapely.get_parts(parts))
    polygons = [part for part in parts if isinstance(part, shapely.Polygon) and not part.is_empty]
    if not polygons:
        return shapely.Polygon()
    mended = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
    united = shapely.union_all(mended)
    return shapely.Polygon() if united.is_empty else united


def corners_of(parts: NDArray[np.integer], box: Box, regions: NDArray[np.integer]) -> Corners:
    """Find the corners of the regions in one block.

    `parts` numbers its side-connected parts from 1, and `regions` gives the region of each. The
    parts of region -1 are left out.
    """
    filled = np.pad(parts > 0, 1).view(np.int8)
    rising = filled[1:] - filled[:-1]
    y, x = np.divmod(np.flatnonzero(rising[:, 1:] != rising[:, :-1]), parts.shape[1] + 1)
    found = []
    for up, left, weight in ((0, 0, 1), (0, 1, -1), (1, 0, -1), (1, 1, 1)):
        at = filled[y + 1 - up, x + 1 - left] > 0
        region = regions[parts[y[at] - up, x[at] - left] - 1]
        found.append([region, y[at] + box.top, x[at] + box.left, np.full(len(region), weight)])
    corners = np.hstack(found).astype(np.int32)
    return corners[:, corners[0] >= 0]


def rings_of(corners: Corners) -> Iterator[tuple[int, list[Ring]]]:
    """Yield each region's shell and holes, from all its corners. They make a valid polygon."""
    if not corners.size:
        return
    corners = corners[:, np.lexsort(corners[2::-1])]
    firsts = np.flatnonzero(np.r_[True, np.diff(corners[:3]).any(0)])
    weights = np.add.reduceat(corners[3], firsts)
    # Where a region touches itself across a corner, two rings pass.
    copies = np.repeat(firsts, np.abs(weights))
    is_positive = np.repeat(weights > 0, np.abs(weights))
    is_second = np.r_[False, np.diff(copies) == 0]
    region, y, x = corners[:3, copies]

    # Along a row or a column, edges join the corners in pairs. Each ring there turns around a
    # pixel outside the region, so that no ring touches itself.
    places = np.arange(len(region))
    by_column = np.lexsort((is_second ^ is_positive, y, x, region))
    vertical = np.empty_like(places)
    vertical[by_column] = by_column[places ^ 1]
    following = np.where(is_positive, places ^ 1, vertical)

    order, starts = _walk(following)
    points = np.column_stack([x[order], y[order]])
    closed = np.insert(points, np.r_[starts[1:], len(points)], points[starts], axis=0)
    bounds = np.r_[starts + np.arange(len(starts)), len(closed)].tolist()
    owners = region[order[starts]]
    shells = np.r_[np.flatnonzero(np.diff(owners, prepend=-1)), len(owners)].tolist()
    for first, last in pairwise(shells):
        yield int(owners[first]), [closed[bounds[n] : bounds[n + 1]] for n in range(first, last)]


def outline(flags: NDArray[np.bool_], box: Box, scale: Scale) -> shapely.MultiPolygon:
    """Trace the flagged pixels of one block as polygons, in the units of `scale`."""
    parts, count = ndimage.label(flags)
    rings = rings_of(corners_of(parts, box, np.arange(count)))
    scaled = ([ring * scale[::-1] for ring in polygon] for _, polygon in rings)
    return shapely.MultiPolygon([(shell, holes) for shell, *holes in scaled])


def _walk(following: Indices) -> tuple[Indices, Indices]:
    """List a permutation's cycles, each from its lowest member, and where each starts."""

    def graph(targets: Indices) -> sparse.csr_array:
        count = len(targets)
        return sparse.csr_array((np.ones(count), targets, np.arange(count + 1)), (count, count))

    _, cycle = sparse.csgraph.connected_components(graph(following), directed=False)
    heads = np.sort(np.unique(cycle, return_index=True)[1])
    # With each cycle's end led on to the next one's head, one search visits all in order.
    onward = np.arange(len(following))
    onward[heads] = np.roll(heads, -1)
    order = sparse.csgraph.breadth_first_order(graph(onward[following]), 0, True, False)
    return order, np.flatnonzero(np.diff(cycle[order], prepend=-1))
