"""The tumor bed and its margin, and what the user has chosen for them."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import Field, field_validator
from pydantic_core import to_json
from scipy.spatial.distance import pdist

from napari_evseg.annotations.geometry import area_of
from napari_evseg.measurements.closing import closed_outline
from napari_evseg.result.mask import Mask
from napari_evseg.result.records.classes import class_name
from napari_evseg.result.records.provenance import SlideIdentity
from napari_evseg.result.result import Result
from napari_evseg.result.tissue import SMALLEST_PIECE_MM2, Tissue
from src_models.errors import EvsegError, option
from src_models.support.progress import Steps, staged
from src_models.support.stored import Document

MAX_MICRONS, MAX_SPECK_MM2 = 5000, 100
Source = Literal["automatic", "edited", "imported"]
Polygons = NDArray[np.object_]
ZONES = {"centre": "Centre", "inner_margin": "Inner margin", "outer_margin": "Outer margin"}
"""The key of each zone in tables, and its name."""
BED_RGB, BAND_RGB = (0, 60, 255), (0, 185, 200)
_BAND_TOLERANCE = 0.004  # Of the band's width. Finer detail would only slow the buffer down.
_HULL_TOLERANCE_UM = 0.05


class BedChoices(Document):
    """How the bed and its margin are drawn."""

    gap_um: float = Field(default=500, ge=0, le=MAX_MICRONS)
    band_um: float = Field(default=500, ge=1, le=MAX_MICRONS)
    speck_mm2: float = Field(default=0.03, ge=0, le=MAX_SPECK_MM2)
    """About a disc of 0.2 mm, under which pathologists speak of isolated tumor cells."""
    source: Source = "automatic"
    wkb: str = ""
    """The outline that stands in for the automatic one, as x and y in level-0 pixels."""
    not_stroma: tuple[str, ...] = ("Necrosis", "Fat", "Mucus", "Muscle", "Normal epithelium")
    """The classes that are left out of the stroma."""

    @cached_property
    def outline(self) -> shapely.Geometry:
        return area_of(shapely.from_wkb(self.wkb)) if self.wkb else shapely.Polygon()

    @field_validator("wkb")
    @classmethod
    def _is_geometry(cls, wkb: str) -> str:
        if wkb and shapely.from_wkb(wkb, on_invalid="ignore") is None:
            raise ValueError("it is no outline")
        return wkb

    def as_stored(self) -> dict[str, Any]:
        """Return the log's form. Without the usual `not_stroma`, old beds keep their version."""
        is_usual = self.not_stroma == BedChoices().not_stroma
        return self.model_dump(mode="json", exclude={"not_stroma"} if is_usual else None)

    def changed(
        self,
        result: Path,
        *,
        gap_um: float | None = None,
        band_um: float | None = None,
        speck_mm2: float | None = None,
        outline: shapely.Geometry | None = None,
        source: Source | None = None,
        not_stroma: Sequence[str] | None = None,
    ) -> Self:
        """Return a copy with the given settings replaced. An outline needs its `source`."""
        for name, value, least, most, unit in (
            ("gap", gap_um, 0, MAX_MICRONS, "microns"),
            ("band", band_um, 1, MAX_MICRONS, "microns"),
            ("speck", speck_mm2, 0, MAX_SPECK_MM2, "mm2"),
        ):
            if value is not None and not least <= value <= most:
                raise EvsegError(
                    f"{result}: cannot be measured with a {name} of {value:g}. "
                    f"Give {option(name)} from {least} to {most:,} {unit}."
                )
        given: dict[str, object] = {"gap_um": gap_um, "band_um": band_um, "speck_mm2": speck_mm2}
        if source:
            given["source"] = source
            given["wkb"] = "" if outline is None else area_of(outline).wkb_hex
        if not_stroma is not None:
            names = [not_stroma] if isinstance(not_stroma, str) else not_stroma
            given["not_stroma"] = tuple(dict.fromkeys(filter(None, map(class_name, names))))
        changes = {name: value for name, value in given.items() if value is not None}
        return self.model_validate(self.model_dump() | changes)


def read_choices(result: Result) -> BedChoices:
    """Return the choices that are stored in a result, or else the usual ones."""
    if (stored := result.read_bed()) is None:
        return BedChoices()
    return BedChoices.parse(stored, result.path, "Restore its tumor bed from a copy.")


def save_choices(result: Result, choices: BedChoices) -> None:
    result.editor.set_bed(choices.as_stored())


def bed_version(result: Result) -> str:
    """Return a short text that changes whenever the stored choices do, or "" if there are none.

    Reviews store it, so the way in which it is made must not change.
    """
    with suppress(EvsegError):
        if stored := result.read_bed():
            return hashlib.sha256(to_json(stored, indent=1)).hexdigest()[:16]
    return ""


def in_microns(area: shapely.Geometry, slide: SlideIdentity) -> shapely.Geometry:
    """Convert a shape from level-0 pixels, which need not be square, to microns."""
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
    slide: SlideIdentity
    tissue: Tissue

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
        for part in sorted(parts, key=lambda part: -part.area):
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

    def _off_other_pieces(self, grown_um: Polygons, parts_um: Polygons) -> Polygons:
        """Take from each grown part the pieces that the part itself does not touch."""
        pieces = self.tissue.piece_outlines()
        index = shapely.STRtree(pieces[shapely.area(pieces) >= SMALLEST_PIECE_MM2 * 1e6])
        for at, part in enumerate(parts_um):
            reached, own = (index.query(area, "intersects") for area in (grown_um[at], part))
            if len(others := np.setdiff1d(reached, own)):
                grown_um[at] -= shapely.multipolygons(index.geometries[others])
        return grown_um


def find_bed(result: Result, mask: Mask, choices: BedChoices | None = None) -> Steps[Bed]:
    """Outline the bed of a mask. By default it follows the choices stored in the result."""
    choices, slide = choices or read_choices(result), mask.provenance.slide
    outline = choices.outline
    if choices.source == "automatic":
        work = closed_outline(mask, choices.gap_um, choices.speck_mm2)
        outline = yield from staged("Outlining the tumor bed", work)
    outline, whole = area_of(outline), shapely.box(0, 0, slide.width, slide.height)
    outline = outline if whole.covers(outline) else area_of(outline & whole)
    return Bed(outline, choices, slide, result.tissue)


def mask_of(result: Result) -> Mask:
    """Return the mask to measure, once lost files are rebuilt and the latest marks drawn."""
    result.verify()
    return result.mask_at()


def _longest_line(area: shapely.Geometry) -> shapely.LineString:
    points = shapely.get_coordinates(area.convex_hull.simplify(_HULL_TOLERANCE_UM))
    pair = pdist(points).argmax()
    return shapely.LineString([points[ends[pair]] for ends in np.triu_indices(len(points), 1)])
