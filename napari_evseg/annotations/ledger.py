"""Collecting a file's shapes as they are read, and joining pen strokes into outlines."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from scipy.spatial import KDTree

from napari_evseg.annotations.contents import (
    Annotation,
    AnnotationFile,
    Frame,
    Omission,
    ShapeNames,
    counted,
    listed,
)
from napari_evseg.annotations.repair import OutlineMender, Points, check_overlaps, polygon_of

# Joining the pen strokes in which an outline was drawn.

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


# The ledger in which a format's reader enters each shape, as read or as left out.


class ShapeLedger:
    """Collects one file's shapes as they are read, and makes an `AnnotationFile` of them."""

    def __init__(
        self, path: Path, frame: Frame, *, with_machine_made: bool = False, dab_microns: float = 0
    ) -> None:
        self.path, self.frame = path, frame
        self.dab_microns = dab_microns
        """How wide an area a point or an open line stands for. With 0 they are left out."""
        self.with_machine_made = with_machine_made
        """Whether detections and analysis layers are read too."""
        self.notes: list[str] = []
        self.mended = OutlineMender().mended
        self._annotations: list[Annotation] = []
        self._left_out: Counter[tuple[Omission, str]] = Counter()
        self._open_lines: list[tuple[shapely.LineString, ShapeNames]] = []
        self._joined_strokes = 0
        self._forced_shut: list[str] = []

    def add(
        self, area: shapely.Geometry, names: ShapeNames, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """Enter a valid area in level-0 pixels. One that is empty or off the slide is left out."""
        if area.is_empty:
            self.leave_out(Omission.EMPTY, names)
        elif self._is_outside(area):
            self.leave_out(Omission.OUTSIDE, names)
        else:
            self._annotations.append(Annotation(area, names, metadata or {}))

    def add_points(self, points: Callable[[], Points], names: ShapeNames) -> None:
        """Enter a shape of points, in level-0 pixels. They are read only if they are wanted."""
        if not self.dab_microns:
            self.leave_out(Omission.POINT, names)
        else:
            for point in shapely.points(points()):
                self.add(self._dabbed(point), names)

    def leave_out(self, reason: Omission, names: ShapeNames, count: int = 1) -> None:
        if count:
            self._left_out[reason, str(names)] += count

    def enclosed_by(self, strokes: list[Stroke]) -> Iterator[tuple[shapely.Geometry, ShapeNames]]:
        """The areas that strokes enclose. What stays open is entered as that."""
        for stroke in strokes:
            if len(stroke.points) < 2:
                self.leave_out(Omission.EMPTY, stroke.names)
        for outline, count, is_closed in joined([s for s in strokes if len(s.points) > 1]):
            if not is_closed and len(outline.points) > 2:
                self._open_lines.append((shapely.LineString(outline.points), outline.names))
            if not is_closed and outline.is_line and self.dab_microns:
                yield self._dabbed(shapely.LineString(outline.points)), outline.names
                continue
            if not is_closed and (outline.is_line or len(outline.points) < 3):
                self.leave_out(Omission.LINE, outline.names, count)
                continue
            self._joined_strokes += count if count > 1 else 0
            if not is_closed:
                x, y = outline.points[0]
                self._forced_shut.append(f"{outline.names} at x {x:.0f} y {y:.0f}")
            yield self.mended(polygon_of(outline.points)), outline.names

    def finished(self) -> AnnotationFile:
        check_overlaps([one.area for one in self._annotations])
        notes = list(self.notes)
        if self.frame.is_turned:
            notes.append(
                "The picture is turned upright, as its file asks, and the shapes are laid on it "
                "so. Some programs ignore that request, so check their place in the viewer."
            )
        if self._joined_strokes:
            notes.append(f"Joined {self._joined_strokes:,} pen strokes whose ends meet.")
        if self._forced_shut:
            notes.append(
                f"Closed {counted(len(self._forced_shut), 'open outline{s}')} with a straight "
                f"line ({listed(self._forced_shut)})."
            )
        return AnnotationFile(
            self.path, self.frame, self._annotations, self._left_out, self._open_lines, notes
        )

    def _dabbed(self, path: shapely.Geometry) -> shapely.Geometry:
        assert self.frame.pixel_size
        radius = self.dab_microns / sum(self.frame.pixel_size)
        return path.simplify(radius / 10).buffer(radius, quad_segs=4)

    def _is_outside(self, area: shapely.Geometry) -> bool:
        if self.frame.size is None:
            return False
        (left, top, right, bottom), (width, height) = area.bounds, self.frame.size
        return bool(right <= 0 or bottom <= 0 or left >= width or top >= height)
