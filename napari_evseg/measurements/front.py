"""The invasive front, automatic or drawn, with the margin and the bands on its two sides."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage

from napari_evseg.annotations.geometry import area_of
from napari_evseg.measurements import front_line
from napari_evseg.measurements.bed import BED_NAME, BED_RGB, Bed, in_microns, in_pixels
from napari_evseg.measurements.closing import filled
from napari_evseg.result.mask import Mask
from napari_evseg.result.records.classes import Colour
from napari_evseg.slides.survey import CELL_MICRONS

ZONES = {"centre": "Centre", "inner_margin": "Inner margin", "outer_margin": "Outer margin"}
"""The key of each zone in tables, and its name."""
FRONT_NAME, FRONT_RGB, MARGIN_RGB = "Invasive front", (0, 0, 0), (0, 165, 150)
_SIDE_STEP_UM, _SIDE_PROBE_UM = 25, 250


class Band(NamedTuple):
    """What lies between two distances from the front. They are negative on the tumor's side."""

    from_um: float
    to_um: float
    area: shapely.Geometry
    """As x and y in level-0 pixels."""

    @property
    def name(self) -> str:
        near, far = sorted((abs(self.from_um), abs(self.to_um)))
        return f"{near:g} to {far:g} µm {'inside' if self.from_um < 0 else 'outside'}"


class Section(NamedTuple):
    """One piece of tissue, with its part of the front and that part's two sides, in microns."""

    line: shapely.MultiLineString
    inside: shapely.Geometry
    outside: shapely.Geometry


class Line(NamedTuple):
    """An outline or a line, as the panel, the figure and the page draw it."""

    name: str
    rgb: Colour
    shape: shapely.Geometry


@dataclass(frozen=True)
class Front:
    """Where a tumor bed meets other tissue. Its shapes are x and y in level-0 pixels."""

    bed: Bed
    sections: tuple[Section, ...]

    @property
    def source(self) -> str:
        return "drawn" if self.bed.choices.front_wkb else "automatic"

    @cached_property
    def line(self) -> shapely.Geometry:
        """A multi-line. It is empty if there is no front."""
        parts = [part for section in self.sections for part in section.line.geoms]
        return in_pixels(shapely.MultiLineString(parts), self.bed.slide)

    @property
    def length_mm(self) -> float:
        return float(sum(section.line.length for section in self.sections) / 1000)

    @cached_property
    def zones(self) -> dict[str, shapely.Geometry]:
        """The shapes of `ZONES`. The centre is the bed without the margin."""
        inner, outer = self._sides(self._within(self.bed.choices.band_um))
        centre = area_of(self.bed.outline - inner)
        centre = area_of(centre - outer) if self.source == "drawn" else centre
        return dict(zip(ZONES, (_without_slivers(centre), inner, outer), strict=True))

    @cached_property
    def margin(self) -> shapely.Geometry:
        """The inner and the outer margin as one shape."""
        both = self.zones["inner_margin"], self.zones["outer_margin"]
        return area_of(shapely.union_all(shapely.buffer(both, 0.5, quad_segs=1)))

    def lines(self) -> dict[str, Line]:
        """Return those of `margin`, `bed` and `front` that there are, from the bottom one up."""
        margin = f"Margin, {self.bed.choices.band_um:g} µm each side"
        lines = {
            "margin": Line(margin, MARGIN_RGB, self.margin),
            "bed": Line(BED_NAME, BED_RGB, self.bed.outline),
            "front": Line(FRONT_NAME, FRONT_RGB, self.line),
        }
        return {key: line for key, line in lines.items() if not line.shape.is_empty}

    @cached_property
    def bands(self) -> list[Band]:
        """From the deepest inside the tumor to the furthest outside. With no front, none."""
        bands, covered = list[Band](), [shapely.Polygon()] * len(self.sections)
        for near, far in pairwise(self.bed.choices.band_edges_um if self.sections else ()):
            reached = self._within(far)
            inner, outer = self._sides(list(shapely.difference(reached, covered)))
            bands, covered = [Band(-far, 0 - near, inner), *bands, Band(near, far, outer)], reached
        return bands

    def _within(self, distance_um: float) -> list[shapely.Geometry]:
        return [front_line.grown(section.line, distance_um) for section in self.sections]

    def _sides(self, strips: list[shapely.Geometry]) -> tuple[shapely.Geometry, shapely.Geometry]:
        """Divide a shape of each section into what lies inside and outside, and join those."""

        def joined(sides: list[shapely.Geometry]) -> shapely.Geometry:
            shapes = (area_of(strip & side) for strip, side in zip(strips, sides, strict=True))
            parts = [part for shape in shapes for part in shapely.get_parts(shape) if part.area]
            return area_of(in_pixels(shapely.MultiPolygon(parts), self.bed.slide))

        sections = self.sections
        return joined([one.inside for one in sections]), joined([one.outside for one in sections])


def find_front(mask: Mask, bed: Bed) -> Front:
    """Return the front that the user drew, or else the automatic one. With no bed there is none."""
    if not bed.parts:
        return Front(bed, ())
    slide, whole = bed.slide, in_microns(bed.outline, bed.slide)
    picture = shapely.box(0, 0, slide.width * slide.mpp_x, slide.height * slide.mpp_y)
    # Neither a band nor a bay reaches across the glass to another piece of tissue.
    outlines = shapely.simplify(mask.tissue.piece_outlines(), 0.75 * CELL_MICRONS)
    parts = shapely.get_parts(whole)
    near = outlines[np.unique(shapely.STRtree(outlines).query(parts, "intersects")[1])]
    pieces = filled(np.r_[near, shapely.buffer(shapely.simplify(parts, 4), 8, quad_segs=1)])
    index = shapely.STRtree(shapely.point_on_surface(parts))
    beds = [shapely.multipolygons(parts[index.query(piece, "contains")]) for piece in pieces]

    if bed.choices.front_wkb:
        lines, bays = _on_tissue(in_microns(bed.choices.front, slide), mask, whole), None
    else:
        bays = area_of(shapely.union_all([bay for own in beds for bay in front_line.bays_of(own)]))
        lines = front_line.facing_edges(whole, bays, mask.tissue.counted_cells(mask.corrections))
    sections, index = [], shapely.STRtree(lines)
    for piece, own in zip(pieces, beds, strict=True):
        if len(found := index.geometries[index.query(piece, "intersects")]):
            piece &= picture
            inside = own if bays is not None else area_of(piece & _tumor_side(found, own, piece))
            outside = area_of(piece - inside if bays is None else area_of(piece - own) - bays)
            sections.append(Section(shapely.multilinestrings(found), inside, outside))
    return Front(bed, tuple(sections))


def _on_tissue(
    drawn: shapely.Geometry, mask: Mask, bed: shapely.Geometry
) -> list[shapely.LineString]:
    """Cut off what a drawn line has on the glass around the tissue."""
    tissue = ndimage.binary_erosion(mask.tissue.piece_cells(), np.ones((3, 3)), border_value=1)
    lines = []
    for points in map(front_line.steps_along, shapely.get_parts(drawn)):
        is_kept = front_line.flags_at(tissue, points) | shapely.intersects_xy(bed, points)
        lines += front_line.stretches(points, is_kept)
    return lines


def _tumor_side(
    lines: np.ndarray, bed: shapely.Geometry, piece: shapely.Geometry
) -> shapely.Geometry:
    """Return all that is nearest to that side of a drawn line which faces the bed."""
    edge, inner, outer = bed.simplify(_SIDE_STEP_UM).boundary, [], []

    def depth(points: front_line.Points) -> float:
        sign = np.where(shapely.contains_xy(bed, points), 1, -1)
        return float(np.mean(sign * shapely.distance(shapely.points(points), edge)))

    for line in lines:
        points = front_line.steps_along(line, _SIDE_STEP_UM)
        middles, across = (
            (points[1:] + points[:-1]) / 2,
            front_line.normals(np.diff(points, axis=0)),
        )
        if depth(middles + _SIDE_PROBE_UM * across) < depth(middles - _SIDE_PROBE_UM * across):
            across = -across
        inner.append(middles + across)
        outer.append(middles - across)
    sites = shapely.multipoints(np.vstack(inner + outer))
    cells = shapely.get_parts(shapely.voronoi_polygons(sites, 0.01, extend_to=piece))
    owners = shapely.STRtree(cells).query(shapely.points(np.vstack(inner)), "intersects")[1]
    return area_of(shapely.union_all(shapely.make_valid(cells[np.unique(owners)])))


def _without_slivers(area: shapely.Geometry) -> shapely.Geometry:
    """Drop the parts of under a pixel, which rounding leaves between shapes that share an edge."""
    return shapely.MultiPolygon([part for part in shapely.get_parts(area) if part.area >= 1])
