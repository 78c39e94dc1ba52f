"""The tumor bed, with its diameter and the zones of its invasive margin."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial.distance import pdist

from napari_evseg.maps.mask import Mask
from napari_evseg.measures.closing import closed_outline
from napari_evseg.measures.stored_bed import BedChoices, Source, read_choices
from napari_evseg.measures.tissue_pieces import SMALLEST_PIECE_MM2, piece_outlines
from napari_evseg.results.result import Result, check_threshold
from napari_evseg.shapes.raster import area_of
from napari_evseg.store.provenance import SlideIdentity
from napari_evseg.store.store import Store
from src_models.support.progress import Steps, staged

Shapes = NDArray[np.object_]
ZONES = {"centre": "Centre", "inner_margin": "Inner margin", "outer_margin": "Outer margin"}
"""The key of each zone in tables, and its name."""
BED_RGB, BAND_RGB = (0, 60, 255), (0, 185, 200)
_BAND_TOLERANCE = 0.004  # Of the band's width. Finer detail would only slow the buffer down.
_HULL_TOLERANCE_UM = 0.05


def in_microns(area: shapely.Geometry, slide: SlideIdentity) -> shapely.Geometry:
    """From level-0 pixels, which need not be square."""
    return shapely.transform(area, lambda points: points * (slide.mpp_x, slide.mpp_y))


def in_pixels(area_um: shapely.Geometry, slide: SlideIdentity) -> shapely.Geometry:
    return shapely.transform(area_um, lambda points: points / (slide.mpp_x, slide.mpp_y))


def area_mm2(area: shapely.Geometry, slide: SlideIdentity) -> float:
    return float(area.area * slide.mpp_x * slide.mpp_y / 1e6)


@dataclass(frozen=True)
class Bed:
    """An outline around a result's tumor. Its shapes are x and y in level-0 pixels."""

    outline: shapely.Geometry
    """A polygon or a multipolygon. It is empty if there is no bed."""
    choices: BedChoices
    store: Store

    @property
    def slide(self) -> SlideIdentity:
        return self.store.provenance.slide

    @property
    def source(self) -> Source:
        return self.choices.source

    @property
    def parts(self) -> list[shapely.Polygon]:
        return [part for part in shapely.get_parts(self.outline) if not part.is_empty]

    @cached_property
    def centre(self) -> shapely.Geometry:
        """What is left of the bed without its inner band."""
        return self._buffered(-self.choices.band_um)

    @cached_property
    def grown(self) -> shapely.Geometry:
        """The bed with its outer band, which leaves out the other pieces of tissue."""
        return self._buffered(self.choices.band_um)

    @cached_property
    def zones(self) -> dict[str, shapely.Geometry]:
        """The shapes of `ZONES`, glass included."""
        on_slide = area_of(self.grown & shapely.box(0, 0, self.slide.width, self.slide.height))
        shapes = self.centre, self.outline - self.centre, on_slide - self.outline
        return dict(zip(ZONES, map(area_of, shapes), strict=True))

    @cached_property
    def diameter(self) -> shapely.LineString:
        """The longest line between two points of one part. It is empty if there is no bed."""
        longest = shapely.LineString()
        parts = shapely.get_parts(in_microns(self.outline, self.slide)) if self.parts else []
        for part in sorted(parts, key=lambda one: -one.area):
            left, top, right, bottom = part.bounds
            if np.hypot(right - left, bottom - top) > longest.length:
                longest = max(longest, _longest_line(part), key=lambda line: line.length)
        return in_pixels(longest, self.slide)

    @property
    def diameter_mm(self) -> float:
        return float(in_microns(self.diameter, self.slide).length / 1000)

    @property
    def extent_mm(self) -> float:
        """The longest distance between any two points of the bed, across all its parts."""
        whole = in_microns(self.outline, self.slide)
        return float(_longest_line(whole).length / 1000) if self.parts else 0.0

    def _buffered(self, distance_um: float) -> shapely.Geometry:
        parts = shapely.get_parts(in_microns(self.outline, self.slide))
        plain = shapely.simplify(parts, _BAND_TOLERANCE * abs(distance_um))
        buffered = shapely.buffer(plain, distance_um, quad_segs=16)
        if distance_um > 0 and self.parts:
            buffered = self._off_other_pieces(buffered, parts)
        united = shapely.disjoint_subset_union_all(buffered[~shapely.is_empty(buffered)])
        return area_of(in_pixels(united, self.slide))

    def _off_other_pieces(self, grown_um: Shapes, parts_um: Shapes) -> Shapes:
        """Take from each grown part the pieces that the part itself does not touch."""
        pieces = piece_outlines(self.store)
        index = shapely.STRtree(pieces[shapely.area(pieces) >= SMALLEST_PIECE_MM2 * 1e6])
        for at, part in enumerate(parts_um):
            reached, own = (index.query(one, "intersects") for one in (grown_um[at], part))
            if len(others := np.setdiff1d(reached, own)):
                grown_um[at] -= shapely.multipolygons(index.geometries[others])
        return grown_um


def find_bed(mask: Mask, choices: BedChoices | None = None) -> Steps[Bed]:
    """The bed of a mask. By default it follows the choices that are stored in the result."""
    choices, slide = choices or read_choices(mask.store.path), mask.store.provenance.slide
    outline = choices.outline
    if choices.source == "automatic":
        work = closed_outline(mask, choices.gap_um, choices.speck_mm2)
        outline = yield from staged("Outlining the tumor bed", work)
    outline, whole = area_of(outline), shapely.box(0, 0, slide.width, slide.height)
    return Bed(outline if whole.covers(outline) else area_of(outline & whole), choices, mask.store)


def bed_of(result: Result, threshold: float | None = None) -> Steps[Bed]:
    return find_bed(mask_of(result, threshold))


def mask_of(result: Result, threshold: float | None = None) -> Mask:
    """The mask to measure, once lost files have been rebuilt and the latest marks drawn."""
    check_threshold(result.path, threshold)
    result.verify()
    return Mask(result.store, threshold)


def _longest_line(area: shapely.Geometry) -> shapely.LineString:
    points = shapely.get_coordinates(area.convex_hull.simplify(_HULL_TOLERANCE_UM))
    pair = pdist(points).argmax()
    return shapely.LineString([points[ends[pair]] for ends in np.triu_indices(len(points), 1)])
