"""Joining the pen strokes in which an outline was drawn."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from napari_evseg.shapes.account import ShapeNames
from napari_evseg.shapes.mending import Points

REACH = 30
"""Ends this many pixels apart always meet, as in ASAP."""
_REACH_SHARE = 0.05  # Of a stroke's length: a long one was drawn at low zoom, with wider gaps.
_NEIGHBOURS = 6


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
        """How far, in pixels, another end may lie from one of ours and still meet it."""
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


def joined(strokes: list[Stroke]) -> Iterator[tuple[Stroke, int, bool]]:
    """Each outline, the number of strokes that make it, and whether it is closed."""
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
    """Which end meets which, the nearest pairs first. Stroke n has the ends 2n and 2n + 1."""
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
    """The ends at which each chain enters its strokes, and whether it comes back to its start."""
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
