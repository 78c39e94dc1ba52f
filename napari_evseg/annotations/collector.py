"""Collecting a file's shapes as its format's reader finds them, as read or as left out."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import shapely

from napari_evseg.annotations.contents import (
    Annotation,
    AnnotationFile,
    Frame,
    Omission,
    ShapeNames,
    counted,
    listed,
)
from napari_evseg.annotations.outlines import (
    OutlineMender,
    Points,
    Stroke,
    check_overlaps,
    join_strokes,
    polygon_of,
)


class ShapeCollector:
    """Collects one file's shapes as they are read, and makes an `AnnotationFile` of them."""

    def __init__(
        self, path: Path, frame: Frame, *, with_machine_made: bool = False, dab_microns: float = 0
    ) -> None:
        self.path, self.frame = path, frame
        self.dab_microns = dab_microns
        """How wide an area a point or an open line stands for. With 0 they are left out."""
        self.with_machine_made = with_machine_made
        """Whether detections and analysis layers are read too."""
        self.keeps_lines = False
        """Whether lines are what is wanted. Then none is left out, or closed to an area."""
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
        """Add a valid area in level-0 pixels. One that is empty or off the slide is left out."""
        if area.is_empty:
            self.leave_out(Omission.EMPTY, names)
        elif self._is_outside(area):
            self.leave_out(Omission.OUTSIDE, names)
        else:
            self._annotations.append(Annotation(area, names, metadata or {}))

    def add_points(self, points: Callable[[], Points], names: ShapeNames) -> None:
        """Add a shape of points, in level-0 pixels. They are read only if they are wanted."""
        if not self.dab_microns:
            self.leave_out(Omission.POINT, names)
        else:
            for point in shapely.points(points()):
                self.add(self._dabbed(point), names)

    def leave_out(self, reason: Omission, names: ShapeNames, count: int = 1) -> None:
        if count:
            self._left_out[reason, str(names)] += count

    def enclosed_by(self, strokes: list[Stroke]) -> Iterator[tuple[shapely.Geometry, ShapeNames]]:
        """Yield the areas that strokes enclose, and record those that stay open."""
        for stroke in strokes:
            if len(stroke.points) < 2:
                self.leave_out(Omission.EMPTY, stroke.names)
        lines = [stroke for stroke in strokes if len(stroke.points) > 1]
        for outline, count, is_closed in join_strokes(lines):
            if self.keeps_lines and (outline.is_line or not is_closed):
                self._open_lines.append((shapely.LineString(outline.points), outline.names))
                continue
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
        """Return all that was collected, with notes on what should be checked."""
        check_overlaps([annotation.area for annotation in self._annotations])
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
