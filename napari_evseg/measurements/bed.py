"""The tumor bed, and what the user has chosen for it and for its front."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import shapely
from pydantic import Field, PositiveFloat, field_validator
from pydantic_core import to_json
from scipy.spatial.distance import pdist

from napari_evseg.annotations.geometry import area_of
from napari_evseg.measurements.closing import closed_outline
from napari_evseg.result.mask import Mask
from napari_evseg.result.records.classes import class_name
from napari_evseg.result.records.provenance import SlideIdentity
from napari_evseg.result.result import Result
from src_models.errors import EvsegError, option
from src_models.support.progress import Steps, staged
from src_models.support.stored import Document

MAX_MICRONS, MAX_SPECK_MM2, MAX_BANDS = 5000, 100, 50
Source = Literal["automatic", "edited", "imported"]
BED_NAME, BED_RGB = "Tumor bed", (0, 60, 255)
_LATER_FIELDS = "not_stroma", "bands_um", "front_wkb"
_HULL_TOLERANCE_UM = 0.05


class BedChoices(Document):
    """How the bed, its front and the bands along that are drawn."""

    gap_um: float = Field(default=500, ge=0, le=MAX_MICRONS)
    band_um: float = Field(default=500, ge=1, le=MAX_MICRONS)
    speck_mm2: float = Field(default=0.03, ge=0, le=MAX_SPECK_MM2)
    """About a disc of 0.2 mm, under which pathologists speak of isolated tumor cells."""
    source: Source = "automatic"
    wkb: str = ""
    """The outline that stands in for the automatic one, as x and y in level-0 pixels."""
    not_stroma: tuple[str, ...] = ("Necrosis", "Fat", "Mucus", "Muscle", "Normal epithelium")
    """The classes that are left out of the stroma."""
    bands_um: tuple[PositiveFloat, ...] = Field(default=(100,), min_length=1)
    """The bands' widths from the front outwards. The last is repeated to the margin's end."""
    front_wkb: str = ""
    """The lines that stand in for the automatic front, in the frame of `wkb`."""

    @cached_property
    def outline(self) -> shapely.Geometry:
        return area_of(shapely.from_wkb(self.wkb)) if self.wkb else shapely.Polygon()

    @cached_property
    def front(self) -> shapely.Geometry:
        return shapely.from_wkb(self.front_wkb) if self.front_wkb else shapely.MultiLineString()

    @property
    def band_edges_um(self) -> list[float]:
        """The distances from the front at which the bands of one side begin and end."""
        edges = [0, *accumulate(self.bands_um)]
        while edges[-1] < self.band_um - 1e-6:
            edges.append(min(edges[-1] + self.bands_um[-1], self.band_um))
        return [round(float(edge), 3) for edge in edges]

    @field_validator("wkb", "front_wkb")
    @classmethod
    def _is_geometry(cls, wkb: str) -> str:
        if wkb and shapely.from_wkb(wkb, on_invalid="ignore") is None:
            raise ValueError("it is no outline")
        return wkb

    def as_stored(self) -> dict[str, Any]:
        """Return the log's form. It leaves out later defaults, so old beds keep their version."""
        usual = {
            name for name in _LATER_FIELDS if getattr(self, name) == getattr(BedChoices(), name)
        }
        return self.model_dump(mode="json", exclude=usual)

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
        bands_um: Sequence[float] | None = None,
        front: Sequence[shapely.LineString] | None = None,
    ) -> Self:
        """Return a copy with the given settings replaced.

        An outline needs its `source`. A `front` of no lines is the automatic one.
        """
        for name, value, least, most, unit in (
            ("gap", gap_um, 0, MAX_MICRONS, "microns"),
            ("band", band_um, 1, MAX_MICRONS, "microns"),
            ("speck", speck_mm2, 0, MAX_SPECK_MM2, "mm2"),
            *(("bands", width, 1, MAX_MICRONS, "microns") for width in bands_um or ()),
        ):
            if value is not None and not least <= value <= most:
                raise EvsegError(
                    f"{result}: cannot be measured with a {name.rstrip('s')} of {value:g}. "
                    f"Give {option(name)} from {least} to {most:,} {unit}."
                )
        given: dict[str, object] = {"gap_um": gap_um, "band_um": band_um, "speck_mm2": speck_mm2}
        if source:
            given["source"] = source
            given["wkb"] = "" if outline is None else area_of(outline).wkb_hex
        if not_stroma is not None:
            names = [not_stroma] if isinstance(not_stroma, str) else not_stroma
            given["not_stroma"] = tuple(dict.fromkeys(filter(None, map(class_name, names))))
        if bands_um is not None:
            given["bands_um"] = tuple(bands_um) or BedChoices().bands_um
        if front is not None:
            given["front_wkb"] = shapely.MultiLineString(front).wkb_hex if front else ""
        changes = {name: value for name, value in given.items() if value is not None}
        changed = self.model_validate(self.model_dump() | changes)
        if len(edges := changed.band_edges_um) > MAX_BANDS + 1 or edges[-1] > MAX_MICRONS:
            raise EvsegError(
                f"{result}: cannot be measured in {len(edges) - 1:,} bands to {edges[-1]:,g} "
                f"microns from the front. Give {option('bands')} that make at most {MAX_BANDS} "
                f"on each side, to at most {MAX_MICRONS:,} microns."
            )
        return changed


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

    @property
    def source(self) -> Source:
        return self.choices.source

    @property
    def parts(self) -> list[shapely.Polygon]:
        return [part for part in shapely.get_parts(self.outline) if not part.is_empty]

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


def find_bed(result: Result, mask: Mask, choices: BedChoices | None = None) -> Steps[Bed]:
    """Outline the bed of a mask. By default it follows the choices stored in the result."""
    choices, slide = choices or read_choices(result), mask.provenance.slide
    outline = choices.outline
    if choices.source == "automatic":
        work = closed_outline(mask, choices.gap_um, choices.speck_mm2)
        outline = yield from staged("Outlining the tumor bed", work)
    outline, whole = area_of(outline), shapely.box(0, 0, slide.width, slide.height)
    outline = outline if whole.covers(outline) else area_of(outline & whole)
    return Bed(outline, choices, slide)


def mask_of(result: Result) -> Mask:
    """Return the mask to measure, once lost files are rebuilt and the latest marks drawn."""
    result.verify()
    return result.mask_at()


def _longest_line(area: shapely.Geometry) -> shapely.LineString:
    points = shapely.get_coordinates(area.convex_hull.simplify(_HULL_TOLERANCE_UM))
    pair = pdist(points).argmax()
    return shapely.LineString([points[ends[pair]] for ends in np.triu_indices(len(points), 1)])
