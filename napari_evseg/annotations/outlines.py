"""From drawn outlines to valid areas: joining pen strokes, and mending crossings within limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from napari_evseg.annotations.contents import ShapeNames
from napari_evseg.annotations.geometry import area_of

MAX_COORDINATE = 1e7
MAX_CROSSINGS, MAX_CROSSINGS_IN_FILE = 5_000, 100_000
_MAX_EDGE_PAIRS, _MAX_TESTED_PAIRS = 20_000_000, 200_000
_FEW_VERTICES, _EDGES_A_STEP = 1000, 64
_FEW_SHAPES, _MAX_OVERLAPS, _OVERLAPS_A_SHAPE = 100, 30_000, 10
REACH = 30
"""Ends this many pixels apart always meet, as in ASAP."""
_REACH_SHARE = 0.05  # Of a stroke's length: a long one was drawn at low zoom, with wider gaps.
_NEIGHBOURS = 6

Points = NDArray[np.float64]
"""(n, 2): x and y."""


class Tangled(ValueError):
    """Outlines cross so often that mending or uniting them would take minutes."""


def as_points(values: ArrayLike) -> Points:
    """Return coordinates as x and y, without any z. Those beyond any slide are refused."""
    points = np.asarray(values, float)
    points = points[:, :2] if points.size else points.reshape(0, 2)
    if not (np.abs(points) < MAX_COORDINATE).all():
        raise ValueError("a coordinate lies outside any slide")
    return points


def polygon_of(shell: Points, holes: list[Points] | None = None) -> shapely.Polygon:
    """Make a polygon, which may not be valid. Rings of fewer than three points are dropped."""
    if len(shell) < 3:
        return shapely.Polygon()
    return shapely.Polygon(shell, [hole for hole in holes or () if len(hole) > 2])


def ellipse_in(left: float, top: float, right: float, bottom: float) -> Points:
    turn = np.exp(np.linspace(0, 2j * np.pi, 128, endpoint=False))
    unit = (np.column_stack([turn.real, turn.imag]) + 1) / 2
    return unit * (right - left, bottom - top) + (left, top)


def check_overlaps(areas: Sequence[shapely.Geometry]) -> None:
    """Raise `Tangled` if shapes cross each other so often that uniting them would be slow."""
    if len(areas) <= _FEW_SHAPES:
        return
    parts = shapely.get_parts(areas)
    tree, overlaps = shapely.STRtree(parts), 0
    for start in range(0, len(parts), _EDGES_A_STEP):
        overlaps += tree.query(parts[start : start + _EDGES_A_STEP], "overlaps").shape[1]
        if overlaps > _MAX_OVERLAPS + _OVERLAPS_A_SHAPE * len(parts):
            raise Tangled(f"its shapes cross each other over {overlaps // 2:,} times")


class OutlineMender:
    """Makes the outlines of one file valid, and limits how often they may cross in all."""

    def __init__(self) -> None:
        self._crossings = 0

    def mended(self, geometry: shapely.Geometry) -> shapely.Geometry:
        if shapely.get_num_coordinates(geometry) > _FEW_VERTICES:
            _check_crowding(geometry)
        if geometry.is_valid:
            return geometry
        self._count_crossings(geometry)
        return area_of(geometry)

    def _count_crossings(self, geometry: shapely.Geometry) -> None:
        edges = shapely.linestrings(_edges(geometry))
        tree, crossings, pairs = shapely.STRtree(edges), 0, 0
        # A few edges at a time, so that a tangle is refused long before all of it is counted.
        for start in range(0, len(edges), _EDGES_A_STEP):
            ours, theirs = tree.query(edges[start : start + _EDGES_A_STEP])
            is_later = theirs > ours + start + 1
            ours, theirs = ours[is_later] + start, theirs[is_later]
            pairs += len(ours)
            if pairs > _MAX_TESTED_PAIRS + 4 * len(edges):
                raise _tangled(geometry)
            crossings += int(shapely.crosses(edges[ours], edges[theirs]).sum())
            if crossings > MAX_CROSSINGS:
                raise _tangled(geometry)
        self._crossings += crossings
        if self._crossings > MAX_CROSSINGS_IN_FILE:
            raise Tangled(f"its outlines cross themselves over {MAX_CROSSINGS_IN_FILE:,} times")


def _edges(geometry: shapely.Geometry) -> NDArray[np.float64]:
    """Return the two ends of each edge that has a length, as (n, 2, 2)."""
    rings = shapely.get_rings(shapely.get_parts(geometry))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    is_edge = (ring[:-1] == ring[1:]) & np.diff(points, axis=0).any(1)
    return np.stack([points[:-1], points[1:]], 1)[is_edge]


def _check_crowding(geometry: shapely.Geometry) -> None:
    """Raise if so many edges lie on each other that even testing validity would be slow."""
    sides = np.abs(np.diff(_edges(geometry), axis=1))[:, 0]
    left, top, right, bottom = geometry.bounds
    depth = sides.prod(1).sum() / max((right - left) * (bottom - top), 1)
    if depth > 4 and depth * len(sides) > _MAX_EDGE_PAIRS:
        raise _tangled(geometry)


def _tangled(geometry: shapely.Geometry) -> Tangled:
    x, y = shapely.get_coordinates(geometry)[0]
    return Tangled(
        f"the outline that starts at x {x:.0f}, y {y:.0f} is a tangle, "
        "with thousands of edges that cross or crowd each other"
    )


@dataclass(frozen=True)
class Stroke:
    """A line that was drawn with a pen, and may be all or part of an outline."""

    points: Points
    names: ShapeNames
    is_line: bool = True
    """False where the file does not tell a line from a polygon."""

    @cached_property
    def _steps(self) -> Points:
        return np.hypot(*np.diff(self.points, axis=0).T)

    @property
    def length(self) -> float:
        return float(self._steps.sum())

    @property
    def reach(self) -> float:
        """How far, in pixels, the end of another stroke may lie from an end and still meet it."""
        return max(REACH, _REACH_SHARE * self.length)

    def ends_meet(self, reach: float, edges: float) -> bool:
        """Whether the gap between the ends is within `reach`, or `edges` times the longest edge.

        The second is for programs that do not repeat a polygon's first vertex.
        """
        if len(self.points) < 3:
            return False
        gap = np.hypot(*(self.points[0] - self.points[-1]))
        longest = 0 if self.is_line else self._steps.max()
        return bool(gap <= max(min(reach, self.length / 4), edges * longest))


def join_strokes(strokes: list[Stroke]) -> Iterator[tuple[Stroke, int, bool]]:
    """Yield each outline, the number of strokes that make it, and whether it is closed."""
    loose = []
    for stroke in strokes:
        if stroke.ends_meet(REACH, 1.001):
            yield stroke, 1, True
        else:
            loose.append(stroke)
    for chain, is_loop in _chains(len(loose), _links(loose)):
        parts = [loose[end // 2] for end in chain]
        points = [loose[end // 2].points[:: -1 if end % 2 else 1] for end in chain]
        names = next((part.names for part in parts if part.names.label), parts[0].names)
        whole = Stroke(np.vstack(points), names, any(part.is_line for part in parts))
        yield whole, len(parts), is_loop or whole.ends_meet(whole.reach, 2)


def _links(strokes: list[Stroke]) -> dict[int, int]:
    """Pair the ends that meet, the nearest first. Stroke n has the ends 2n and 2n + 1."""
    if len(strokes) < 2:
        return {}
    ends = np.vstack([stroke.points[[0, -1]] for stroke in strokes])
    # KD-trees are slow on points that coincide, so those are moved apart by a hair.
    ends = ends + np.random.default_rng(0).uniform(0, 1e-3, ends.shape)
    distances, others = KDTree(ends).query(ends, min(_NEIGHBOURS, len(ends)))
    links: dict[int, int] = {}
    for place in np.argsort(distances, axis=None).tolist():
        end, other = place // others.shape[1], int(others.flat[place])
        ours, theirs = strokes[end // 2], strokes[other // 2]
        labels = {ours.names.label, theirs.names.label} - {""}
        if ours is theirs or end in links or other in links or len(labels) > 1:
            continue
        if distances.flat[place] <= min(ours.reach, theirs.reach):
            links[end], links[other] = other, end
    return links


def _chains(count: int, links: dict[int, int]) -> Iterator[tuple[list[int], bool]]:
    """Yield the ends at which each chain enters its strokes, and whether the chain is a loop."""
    used: set[int] = set()
    free_first = sorted(range(2 * count), key=lambda end: end in links)
    for start in free_first:
        chain: list[int] = []
        end: int | None = start
        while end is not None and end // 2 not in used:
            used.add(end // 2)
            chain.append(end)
            end = links.get(end ^ 1)
        if chain:
            yield chain, end is not None
