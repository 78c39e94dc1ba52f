"""A slide's measurements, and the table of columns that names each of their numbers.

`evseg measure --json`, `cohort.csv`, `Cohort.table`, the gallery and the report all follow
`COLUMNS`. To add a number to them, write a function of `Measurements` and give it a line there.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import shapely

from napari_evseg.cells.census import Census
from napari_evseg.cells.estimates import UNKNOWN, CellCounts
from napari_evseg.measurements.agreement import Agreement, ScoredSlide, dice_of
from napari_evseg.measurements.areas import (
    Areas,
    Cell,
    rounded,
    slide_areas,
    stroma_definition,
    stroma_mm2,
)
from napari_evseg.measurements.bed import BED_NAME, Bed, area_mm2
from napari_evseg.measurements.front import ZONES, Band, Front
from napari_evseg.measurements.reference import Reference
from napari_evseg.measurements.scoring import Score, uncorrected
from napari_evseg.measurements.within import Outline
from napari_evseg.result.errors import Damaged
from napari_evseg.result.mask import Mask
from napari_evseg.result.records.status import Status
from napari_evseg.result.result import Result
from napari_evseg.result.tissue import percent
from napari_evseg.result.warnings import doubtful_percent
from src_models.support.progress import outcome


class Place(NamedTuple):
    """A row of the table of areas. Its `kind` is slide, bed, a zone's key, band or outline."""

    kind: str
    outline: Outline
    areas: Areas
    band: Band | None = None


@dataclass(frozen=True)
class Measurements:
    """What one mask holds: on the slide, in its tumor bed, along its front and in outlines."""

    result: Result
    mask: Mask
    status: Status
    warnings: tuple[str, ...]
    front: Front
    on_slide: Areas
    in_bed: Areas
    in_zones: dict[str, Areas]
    in_bands: tuple[Areas, ...]
    """Of each of the front's bands."""
    within: tuple[tuple[Outline, Areas], ...] = ()
    is_all_ignored: bool = False
    reference: Reference = ()
    score: Score | None = None
    """How the mask agrees with the outlines of `reference`, if they give a score."""
    census: Census | None = None
    """The cells, if they have been counted. Each of the areas then has its own."""
    regions: int | None = None
    """How many regions have at least `min_area_mm2`. None if they were not looked for."""
    min_area_mm2: float = 0

    @property
    def bed(self) -> Bed:
        return self.front.bed

    @property
    def agreement(self) -> Agreement:
        return Agreement([ScoredSlide(self.bed.slide.name, "", self.score)] if self.score else [])

    @property
    def stroma_mm2(self) -> float | None:
        return stroma_mm2(self.in_bed, self.bed.choices.not_stroma)

    @cached_property
    def stroma_cells(self) -> CellCounts | None:
        if not self.census:
            return None
        return self.census.within(self.bed.outline, self.stroma_mm2, 0, only_stroma=True)

    @property
    def stroma_source(self) -> str:
        return stroma_definition(self.bed.choices.not_stroma)

    @property
    def knows_bed(self) -> bool:
        """With nothing segmented, there is no saying that the slide has no bed."""
        return self.on_slide.tissue_mm2 is not None or bool(self.bed.parts)

    def cells(self, *keys: str) -> dict[str, Any]:
        """Return the values of these columns, or of all. One that needs a lost file is None."""
        columns = {column.key: column for column in COLUMNS}
        cells: dict[str, Cell] = dict.fromkeys(keys or columns)
        for key in cells:
            with suppress(Damaged):
                cells[key] = columns[key].value(self)
        return cells

    def record(self) -> dict[str, Cell]:
        """Return one flat row for a table of slides: `COLUMNS`, classes' areas, and any cells."""
        cells = self.cells() | self.on_slide.class_cells() | self.in_bed.class_cells("bed_")
        for zone, areas in self.in_zones.items():
            cells |= areas.class_cells(f"{zone}_")
        if self.census:
            cells |= {"cell_source": self.census.source} | (
                self.on_slide.cells or UNKNOWN
            ).columns()
            for key, counts in self._cells_of_bed().items():
                cells |= counts.columns(f"{key}_")
        return cells

    def as_json(self) -> dict[str, Any]:
        """Return what `evseg measure --json` prints."""
        cells = self.cells()
        if self.regions is None:
            del cells["regions"], cells["min_area_mm2"]
        return {
            "status": str(self.status),
            "warnings": list(self.warnings),
            **cells,
            "class_areas_mm2": self.on_slide.as_json()["class_areas_mm2"],
            "bed": self.in_bed.as_json(),
            **{zone: areas.as_json() for zone, areas in self.in_zones.items()},
            "bands": [
                {"from_um": band.from_um, "to_um": band.to_um, **areas.as_json()}
                for band, areas in zip(self.front.bands, self.in_bands, strict=True)
            ],
            "within": [self._described(*measured) for measured in self.within],
            "cells": self.census and self._cells_as_json(self.census),
        }

    def places(self) -> list[Place]:
        """List the slide, the bed with its zones and bands if there is one, and each outline."""
        bed, front = self.bed, self.front
        whole = Outline("Slide", shapely.box(0, 0, bed.slide.width, bed.slide.height))
        places = [Place("slide", whole, self.on_slide)]
        if bed.parts:
            places.append(Place("bed", Outline(BED_NAME, bed.outline), self.in_bed))
            for zone, shape in front.zones.items():
                places.append(Place(zone, Outline(ZONES[zone], shape), self.in_zones[zone]))
        for band, areas in zip(front.bands, self.in_bands, strict=True):
            places.append(Place("band", Outline(band.name, band.area), areas, band))
        return places + [Place("outline", *measured) for measured in self.within]

    def rows(self) -> list[dict[str, Cell]]:
        """Return a flat row for each of `places`."""
        rows = []
        for kind, outline, held, band in self.places():
            row = {"kind": kind} | self._described(outline, held) | held.class_cells()
            row |= {"from_um": band and band.from_um, "to_um": band and band.to_um}
            row |= (held.cells or UNKNOWN).columns() if self.census else {}
            del row["class_areas_mm2"]
            if kind == "slide":
                row |= dict.fromkeys(("unsegmented_area_mm2", "ignored_area_mm2"))
            rows.append(row)
        return rows

    def method_sentences(self) -> tuple[str, ...]:
        """Say how the bed, the front and the stroma were defined, as a paper's methods do."""
        choices = self.bed.choices
        bed = {
            "automatic": (
                f"The tumor bed was outlined by joining tumor across gaps of up to "
                f"{choices.gap_um:g} µm, filling holes and leaving out parts under "
                f"{choices.speck_mm2:g} mm²."
            ),
            "edited": "The outline of the tumor bed was edited by hand.",
            "imported": "The outline of the tumor bed was imported from an annotation file.",
        }
        front = {
            "automatic": (
                "The invasive front was the part of its edge that faced other tissue, without cut "
                "edges, lumens and bays of stroma."
            ),
            "drawn": "The invasive front was drawn by hand.",
        }
        return (
            bed[choices.source],
            front[self.front.source],
            f"The invasive margin was the tissue within {choices.band_um:g} µm on either side of "
            "the front.",
            f"Stroma was {self.stroma_source}.",
            self.census.method()
            if self.census
            else "Percentages are of tissue area, and not of cells.",
        )

    def methods(self) -> str:
        return " ".join(self.method_sentences())

    def _cells_of_bed(self) -> dict[str, CellCounts]:
        zones = {zone: areas.cells for zone, areas in self.in_zones.items()}
        found = {"bed": self.in_bed.cells, "stroma": self.stroma_cells, **zones}
        return {key: counts or UNKNOWN for key, counts in found.items()}

    def _cells_as_json(self, census: Census) -> dict[str, Any]:
        return {
            **census.as_json(self.on_slide.cells),
            **{key: counts.as_json() for key, counts in self._cells_of_bed().items()},
            "bands": [
                {"from_um": band.from_um, "to_um": band.to_um, **(areas.cells or UNKNOWN).as_json()}
                for band, areas in zip(self.front.bands, self.in_bands, strict=True)
            ],
            "within": [
                {"name": outline.name, **(areas.cells or UNKNOWN).as_json()}
                for outline, areas in self.within
            ],
        }

    def _described(self, outline: Outline, areas: Areas) -> dict[str, Any]:
        x, y = (None, None) if outline.area.is_empty else outline.area.centroid.coords[0]
        return {
            "name": outline.name,
            "class": outline.label or None,
            "x": x and round(x, 1),
            "y": y and round(y, 1),
            "area_mm2": rounded(area_mm2(outline.area, self.bed.slide)),
            **areas.as_json(),
        }


@dataclass(frozen=True)
class Column:
    """A number or a text that each slide has."""

    key: str
    """Its heading in tables, and its key in JSON."""
    value: Callable[[Measurements], Cell]
    """Computes it. What is not known is None, and never 0."""
    title: str = ""
    """Its heading in the gallery and the report, which show only the columns that have one."""
    pattern: str = ""
    """How they write it, as for `format`. Text has none."""
    is_setting: bool = False
    """Whether it tells how the slide was measured, and so stays when its numbers are withheld."""
    plural: str = ""
    """If the slides of a cohort should agree in it, what the warning calls their values."""


def _bed_area_mm2(measured: Measurements) -> float | None:
    bed = measured.bed
    return rounded(area_mm2(bed.outline, bed.slide)) if measured.knows_bed else None


def _bed_diameter_mm(measured: Measurements) -> float | None:
    return round(measured.bed.diameter_mm, 3) if measured.bed.parts else None


def _bed_extent_mm(measured: Measurements) -> float | None:
    return round(measured.bed.extent_mm, 3) if measured.bed.parts else None


def _front_length_mm(measured: Measurements) -> float | None:
    return round(measured.front.length_mm, 3) if measured.bed.parts else None


def _tumor_stroma_ratio(measured: Measurements) -> float | None:
    tumor, stroma = measured.in_bed.tumor_mm2, measured.stroma_mm2
    return round(tumor / stroma, 4) if tumor is not None and stroma else None


def _stroma_percent(measured: Measurements) -> float | None:
    stroma = measured.stroma_mm2
    return percent(stroma, (measured.in_bed.tumor_mm2 or 0) + (stroma or 0))


def _stroma_source(measured: Measurements) -> str | None:
    return None if _stroma_percent(measured) is None else measured.stroma_source


def _in_zone(zone: str, key: str, measured: Measurements) -> Cell:
    cell: Cell = measured.in_zones[zone].as_json()[key]
    return cell


def _uncorrected_tumor_percent(measured: Measurements) -> float | None:
    own = uncorrected(measured.result, measured.mask)
    return (measured.on_slide if own is measured.mask else outcome(slide_areas(own))).tumor_percent


def _unfamiliar_percent(measured: Measurements) -> float | None:
    share = measured.result.unfamiliar_percent
    return None if share is None else round(share, 1)


def _doubtful_percent(measured: Measurements) -> float | None:
    if measured.status.is_damaged:
        return None
    return doubtful_percent(measured.mask, measured.on_slide.tissue_mm2 or 0)


_setting = partial(Column, is_setting=True)
COLUMNS = [
    Column("tissue_area_mm2", lambda m: rounded(m.on_slide.tissue_mm2), "Tissue mm²", ".2f"),
    Column("tumor_area_mm2", lambda m: rounded(m.on_slide.tumor_mm2), "Tumor mm²", ".3f"),
    Column("tumor_percent", lambda m: m.on_slide.tumor_percent, "Tumor %", ".1f"),
    Column("regions", lambda m: m.regions),
    Column("bed_area_mm2", _bed_area_mm2, "Bed mm²", ".2f"),
    Column("bed_diameter_mm", _bed_diameter_mm, "Bed diameter mm", ".1f"),
    Column("tumor_in_bed_percent", lambda m: m.in_bed.tumor_percent, "Tumor in bed %", ".1f"),
    Column("tumor_stroma_ratio", _tumor_stroma_ratio, "Tumor-stroma ratio", ".2f"),
    Column("stroma_percent", _stroma_percent),
    Column("stroma_source", _stroma_source, plural="definitions of stroma"),
    *(
        Column(f"{zone}_{key}", partial(_in_zone, zone, key))
        for zone in ZONES
        for key in ("tissue_area_mm2", "tumor_area_mm2")
    ),
    _setting("bed_source", lambda m: m.bed.source),
    _setting("gap_um", lambda m: m.bed.choices.gap_um, plural="bed gaps"),
    _setting("band_um", lambda m: m.bed.choices.band_um, plural="margin widths"),
    _setting("speck_mm2", lambda m: m.bed.choices.speck_mm2, plural="speck sizes"),
    Column("bed_parts", lambda m: len(m.bed.parts) if m.knows_bed else None),
    Column("bed_extent_mm", _bed_extent_mm),
    Column("front_length_mm", _front_length_mm, "Front mm", ".1f"),
    _setting("front_source", lambda m: m.front.source),
    Column("uncorrected_tumor_percent", _uncorrected_tumor_percent, "Uncorrected tumor %", ".1f"),
    Column("dice", lambda m: dice_of(m.score.final) if m.score else None, "Dice %", ".1f"),
    Column("uncorrected_dice", lambda m: dice_of(m.score.uncorrected) if m.score else None),
    Column("unfamiliar_percent", _unfamiliar_percent, "Unfamiliar %", ".0f"),
    Column("doubtful_percent", _doubtful_percent, "Doubtful %", ".0f"),
    Column("unreadable_area_mm2", lambda m: rounded(m.result.unreadable_area_mm2)),
    _setting("slide_mpp", lambda m: round(m.bed.slide.mpp, 6), "µm per pixel", ".3g"),
    _setting("model_mpp", lambda m: m.result.mpp),
    _setting("edits", lambda m: len(m.mask.corrections.active), "Edits", "d"),
    _setting("model", lambda m: m.result.provenance.model.name, "Model", plural="models"),
    _setting("threshold", lambda m: m.mask.threshold, plural="thresholds"),
    _setting("min_area_mm2", lambda m: m.min_area_mm2),
    _setting("lesson", lambda m: str(m.mask.lesson or "") or None, "Lesson", plural="lessons"),
]


def without_findings(cells: Mapping[str, Cell]) -> dict[str, Cell]:
    """Return a slide's cells with all that was measured left empty. Its settings stay."""
    settings = {column.key for column in COLUMNS if column.is_setting}
    return {key: cell if key in settings else None for key, cell in cells.items()}
