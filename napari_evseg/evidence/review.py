"""What a reviewer goes through: the mask's regions, rejected ones, and likely missed tumor.

It also finds the regions that an export would leave out for their size, so that the viewer can show
them.
"""

import zlib
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.result import pyramids
from napari_evseg.result.editing import REGION_TOOL, traced
from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import Cell
from napari_evseg.result.records.classes import CLASSES, TUMOR
from napari_evseg.result.records.frames import Point
from napari_evseg.result.region_finding import find_regions
from napari_evseg.result.regions import Region, Regions
from napari_evseg.result.result import Result
from src_models.evseg.evidence.readings import STRONGLY_AGAINST
from src_models.evseg.evidence.scoring import LEAST_AREA_MM2
from src_models.support.progress import outcome
from src_models.windows import Box

MISSED_SHARE = 0.5
"""Tissue may be missed tumor if its probability is at least this share of the threshold."""
MOST_MISSED = 20
_LEAST_MISSED_MM2 = 5 * LEAST_AREA_MM2
_LARGE_MISSED_MM2 = 0.1
_MOSTLY = 0.9


class Standing(StrEnum):
    """A finding's state of review, in the words of the table."""

    OPEN = ""
    ACCEPTED = "accepted"
    DRAWN = "drawn"
    REJECTED = "rejected"
    IGNORED = "ignored"
    MISSED = "missed?"


@dataclass(frozen=True)
class Finding:
    """A region, an area that may be missed tumor, or one that a verdict took out of the mask."""

    standing: Standing
    point: Point
    """A point inside it."""
    bounds: tuple[float, ...]
    """x0, y0, x1 and y1 in level-0 pixels."""
    area_mm2: float
    region: Region | None = None
    """Its probability and evidence. None for what a verdict took out of the mask."""
    shape: shapely.Geometry | None = None
    """Known only for what a verdict took out. The rest is traced from the mask when needed."""


@dataclass(frozen=True, eq=False)
class Findings:
    """All findings of a mask: its regions, largest first, and then what lies outside it."""

    regions: Regions
    standings: NDArray[np.str_]
    """The standing of each region."""
    outside: list[Finding]

    def __len__(self) -> int:
        return len(self.regions) + len(self.outside)

    def __getitem__(self, index: int) -> Finding:
        if index >= len(self.regions):
            return self.outside[index - len(self.regions)]
        return _finding(self.regions, index, Standing(self.standings[index]))

    def index_at(self, point: Point) -> int | None:
        """Return the index of the region at a point, or else of another finding that lies there."""
        if (index := self.regions.index_at(*point)) is not None:
            return index
        for index, finding in enumerate(self.outside, len(self.regions)):
            if shapely.intersects_xy(finding.shape or shapely.box(*finding.bounds), *point):
                return index
        return None

    def point_of(self, index: int) -> Point:
        is_region = index < len(self.regions)
        return self.regions.point_in(index) if is_region else self[index].point

    def to_review(self, least_mm2: float = 0) -> list[int]:
        """Return the indices of the findings that have no verdict and are no specks.

        First come the regions with strong evidence against them, then large areas that may be
        missed, and then the mask's likeliest mistakes.
        """
        regions = self.regions
        is_open = self.standings == Standing.OPEN
        indices = np.flatnonzero(is_open & (regions.areas_mm2 >= max(least_mm2, LEAST_AREA_MM2)))
        doubts = dict(zip(indices.tolist(), regions.doubts[indices], strict=True))
        for index, finding in enumerate(self.outside, len(regions)):
            if finding.region and finding.area_mm2 >= least_mm2:
                doubts[index] = 1 - (finding.region.doubt or 0)  # Here the mask says no tumor.
                if finding.area_mm2 >= _LARGE_MISSED_MM2:
                    doubts[index] = 1 + finding.area_mm2
        refuted = set(np.flatnonzero(regions.against >= STRONGLY_AGAINST).tolist())
        return sorted(doubts, key=lambda at: (at not in refuted, -doubts[at]))

    def sharing(self, statement: int) -> NDArray[np.intp]:
        """Return the regions that have no verdict, and for which a statement is shown."""
        return np.flatnonzero(
            (self.regions.strengths[:, statement] > 0) & (self.standings == Standing.OPEN)
        )


def objections(regions: Regions) -> NDArray[np.intp]:
    """Return the index of each region's best shown statement of benign tissue, or -1.

    Artifacts do not count, since tumor may lie under ink or in a fold.
    """
    if not (regions.fit and len(regions)):
        return np.full(len(regions), -1)
    strengths = regions.strengths * [one.is_mimic for one in regions.scorer.statements]
    return np.where(strengths.any(-1), strengths.argmax(-1), -1)


def reject_sharing(findings: Findings, statement: int, result: Result) -> bool:
    """Reject the regions that `sharing` gives, in one edit. Return whether there were any."""
    mask = findings.regions.mask
    if (mask.derivation, mask.corrections.revision) != (
        result.derivation,
        result.read_log().revision,
    ):  # A verdict has been given since they were listed.
        findings = list_findings(result.regions())
    regions, chosen, changes = findings.regions, findings.sharing(statement), []
    for cell, indices in regions.indices_in.items():
        if (is_chosen := np.isin(indices, chosen)).any():
            flags = np.r_[False, is_chosen][regions.parts_in(cell)]
            changes += traced("background", flags, mask.extent(cell), mask.frame)
    if changes:
        result.editor.save(REGION_TOOL, changes)
    return bool(changes)


def list_findings(regions: Regions) -> Findings:
    mask = regions.mask
    return Findings(regions, _standings(regions), [*_missed(mask), *_taken_out(mask)])


def _finding(regions: Regions, index: int, standing: Standing) -> Finding:
    region = regions[index]
    return Finding(standing, regions.point_in(index), region.bbox, region.area_mm2, region)


def _standings(regions: Regions) -> NDArray[np.str_]:
    """Return each region's standing. It follows from the marks, so Undo takes it back."""
    mask, frame = regions.mask, regions.mask.frame
    marked = np.zeros(len(regions))
    for cell, indices in regions.indices_in.items():
        if len(indices) and mask.corrections.touches(box := mask.extent(cell), frame.downsample):
            parts = regions.parts_in(cell)[mask.corrections.draw(box, frame.downsample) == TUMOR]
            np.add.at(marked, indices, np.bincount(parts, minlength=len(indices) + 1)[1:])
    is_marked = marked * frame.pixel_area_mm2 >= _MOSTLY * regions.areas_mm2
    was_called = regions.probabilities >= MISSED_SHARE * mask.threshold
    return np.where(
        is_marked, np.where(was_called, Standing.ACCEPTED, Standing.DRAWN), Standing.OPEN
    )


def _missed(mask: Mask) -> list[Finding]:
    """Return the largest areas outside the mask whose probability is near the threshold."""
    found = outcome(find_regions(mask.near_misses(MISSED_SHARE)))
    count = min(found.count_from(_LEAST_MISSED_MM2), MOST_MISSED)
    return [_finding(found, index, Standing.MISSED) for index in range(count)]


def _taken_out(mask: Mask) -> list[Finding]:
    """Return the regions that were rejected or ignored, where no later mark has changed that."""
    provenance, found = mask.provenance, {}
    frame, slide_pixel_mm2 = provenance.frame, np.prod(provenance.slide.pixel_size) / 1e6
    for edit in mask.corrections.active:
        if edit.tool != REGION_TOOL or not edit.changes:
            continue
        label = edit.changes[0].label
        shape = shapely.GeometryCollection([change.area for change in edit.changes])
        point = Point(*edit.changes[0].area.representative_point().coords[0])
        now = mask.corrections.draw(Box.cell(*frame.pixel_at(point)), frame.downsample).item()
        if label != "erased" and now == CLASSES[label].code != TUMOR:
            standing = Standing.IGNORED if label == "ignore" else Standing.REJECTED
            area_mm2 = shape.area * slide_pixel_mm2
            found[point] = Finding(standing, point, shape.bounds, area_mm2, shape=shape)
    return list(found.values())


@dataclass(frozen=True, eq=False)
class SmallRegions:
    """The regions under some area, with their pixels on every level of the mask."""

    count: int
    area_mm2: float
    packed: dict[tuple[int, Cell], bytes]
    """For each level of the mask and each chunk of level 0 that holds one, its flagged pixels."""

    def read(self, level: int, box: Box) -> NDArray[np.bool_]:
        """Flag the pixels of a box, on a level of the mask, that belong to a small region."""
        flags, side = np.zeros(box.shape, bool), pyramids.CHUNK >> level
        for cell in box.coarsened(side).cells():
            if packed := self.packed.get((level, cell)):
                extent = Box.cell(*cell).scaled(side)
                own = np.frombuffer(zlib.decompress(packed), bool).reshape(side, side)
                flags[(extent & box).within(box)] = own[(extent & box).within(extent)]
        return flags


def find_small_regions(regions: Regions, least_mm2: float) -> SmallRegions:
    kept, packed = regions.count_from(least_mm2), {}
    for cell, indices in regions.indices_in.items():
        if (is_small := indices >= kept).any():
            flags = np.r_[False, is_small][regions.parts_in(cell)]
            flags = np.pad(flags, [(0, pyramids.CHUNK - size) for size in flags.shape])
            for level in range(len(regions.mask.shapes)):
                packed[level, cell] = zlib.compress(flags.tobytes(), 1)
                flags = flags[::2] | flags[1::2]
                flags = flags[:, ::2] | flags[:, 1::2]
    return SmallRegions(len(regions) - kept, float(regions.areas_mm2[kept:].sum()), packed)
