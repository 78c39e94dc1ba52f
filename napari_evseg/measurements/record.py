"""A result's measurements, as a record and in words."""

from dataclasses import dataclass
from typing import Any

import shapely

from napari_evseg.measurements.areas import (
    Areas,
    Cell,
    percent,
    rounded,
    stroma_classes,
    stroma_definition,
    stroma_mm2,
)
from napari_evseg.measurements.bed import ZONES, Bed, area_mm2
from napari_evseg.result.records.provenance import LessonNote
from napari_evseg.result.tissue import ALL_IGNORED

# A result's measurements, and the forms that they are handed on in.

SETTINGS = "bed_source", "gap_um", "band_um", "speck_mm2"
COLUMNS = (
    *("bed_area_mm2", "bed_diameter_mm", "tumor_in_bed_percent"),
    *("tumor_stroma_ratio", "stroma_percent", "stroma_source"),
    *(f"{zone}_{kind}_area_mm2" for zone in ZONES for kind in ("tissue", "tumor")),
    *SETTINGS,
)
"""The keys of `Measurements.record` that every result has. Those of its classes follow them."""


@dataclass(frozen=True)
class Outline:
    """A named area to measure in, as x and y in level-0 pixels."""

    name: str
    area: shapely.Geometry
    label: str = ""
    """The class that its file gave it."""


@dataclass(frozen=True)
class Measurements:
    """The numbers of one mask: of the slide, of its tumor bed and margin, and of some outlines."""

    status: str
    warnings: tuple[str, ...]
    threshold: float
    lesson: LessonNote | None
    edits: int
    bed: Bed
    on_slide: Areas
    in_bed: Areas
    in_zones: dict[str, Areas]
    within: tuple[tuple[Outline, Areas], ...] = ()

    @property
    def stroma_mm2(self) -> float | None:
        return stroma_mm2(self.in_bed, self.bed.choices.not_stroma)

    @property
    def stroma_source(self) -> str:
        return stroma_definition(self.bed.choices.not_stroma)

    def bed_numbers(self) -> dict[str, Any]:
        bed, tumor = self.bed, self.in_bed.tumor_mm2
        # With nothing segmented, there is no saying that the slide has no bed.
        is_known = self.on_slide.tissue_mm2 is not None or bool(bed.parts)
        ratio = share = None
        if tumor is not None and (stroma := self.stroma_mm2) is not None:
            ratio = round(tumor / stroma, 4) if stroma else None
            share = percent(stroma, tumor + stroma)
        return {
            "bed_area_mm2": rounded(area_mm2(bed.outline, bed.slide)) if is_known else None,
            "bed_parts": len(bed.parts) if is_known else None,
            "bed_diameter_mm": round(bed.diameter_mm, 3) if bed.parts else None,
            "bed_extent_mm": round(bed.extent_mm, 3) if bed.parts else None,
            "tumor_in_bed_percent": self.in_bed.tumor_percent,
            "tumor_stroma_ratio": ratio,
            "stroma_percent": share,
            "stroma_source": None if share is None else self.stroma_source,
            "bed_source": bed.source,
            **bed.choices.model_dump(include={"gap_um", "band_um", "speck_mm2"}),
        }

    def record(self) -> dict[str, Cell]:
        """One flat row for a table of slides: `COLUMNS`, and then the areas of taught classes."""
        cells = self.bed_numbers()
        classes = self.on_slide.class_cells() | self.in_bed.class_cells("bed_")
        for zone, areas in self.in_zones.items():
            cells |= {f"{zone}_{key}": value for key, value in areas.as_json().items()}
            classes |= areas.class_cells(f"{zone}_")
        return {column: cells[column] for column in COLUMNS} | classes

    def as_json(self) -> dict[str, Any]:
        slide = self.on_slide.as_json()
        del slide["unsegmented_area_mm2"], slide["ignored_area_mm2"]
        return {
            "status": self.status,
            "warnings": list(self.warnings),
            **slide,
            **self.bed_numbers(),
            "bed": self.in_bed.as_json(),
            **{zone: areas.as_json() for zone, areas in self.in_zones.items()},
            "within": [self._described(*measured) for measured in self.within],
            "threshold": self.threshold,
            "lesson": self.lesson and str(self.lesson),
            "edits": self.edits,
        }

    def named_areas(self) -> list[tuple[str, Areas]]:
        """The slide, the bed and its zones if there is one, and each outline."""
        zones = [(ZONES[zone], areas) for zone, areas in self.in_zones.items()]
        of_bed = [("Tumor bed", self.in_bed), *zones] if self.bed.parts else []
        return [("Slide", self.on_slide), *of_bed, *((one.name, a) for one, a in self.within)]

    def rows(self) -> list[dict[str, Cell]]:
        """A flat row for the slide, the bed, each zone and each outline. `kind` says which."""
        bed = self.bed
        shapes = {"bed": Outline("Tumor bed", bed.outline)}
        shapes |= {zone: Outline(ZONES[zone], shape) for zone, shape in bed.zones.items()}
        areas = {"bed": self.in_bed} | self.in_zones
        whole = Outline("Slide", shapely.box(0, 0, bed.slide.width, bed.slide.height))
        listed = [("slide", whole, self.on_slide)]
        listed += [(kind, shapes[kind], areas[kind]) for kind in shapes if bed.parts]
        listed += [("outline", *measured) for measured in self.within]
        rows = []
        for kind, outline, held in listed:
            row = {"kind": kind} | self._described(outline, held) | held.class_cells()
            del row["class_areas_mm2"]
            if kind == "slide":
                row |= dict.fromkeys(("unsegmented_area_mm2", "ignored_area_mm2"))
            rows.append(row)
        return rows

    def methods(self) -> str:
        """What was done, in the words of a paper's methods."""
        choices = self.bed.choices
        bed = {
            "automatic": (
                f"The tumor bed was outlined by joining tumor across gaps of up to "
                f"{choices.gap_um:g} µm, filling holes and leaving out parts under "
                f"{choices.speck_mm2:g} mm²."
            ),
            "edited": "The outline of the tumor bed was edited by hand.",
            "imported": "The outline of the tumor bed was imported from an annotation file.",
        }[choices.source]
        return (
            f"{bed} The invasive margin was the tissue within {choices.band_um:g} µm on either "
            f"side of its edge. Stroma was {self.stroma_source}. Percentages "
            "are of tissue area, and not of cells."
        )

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


# Measurements in words, for the terminal and the panel.

NOT_PURITY = "Area percent is not the share of tumor cells (purity)."
NOTHING = "Nothing has been segmented, so there is nothing to measure."


def number(value: float | None, decimals: int) -> str:
    """A dash stands for what is not known."""
    return "-" if value is None else f"{value:,.{decimals}f}"


def bed_lines(measured: Measurements) -> list[str]:
    bed, numbers = measured.bed, measured.bed_numbers()
    if numbers["bed_area_mm2"] is None:
        if ALL_IGNORED in measured.warnings:
            return [ALL_IGNORED]
        return ["No tissue was found." if measured.status == "no tissue" else NOTHING]
    if not bed.parts:
        return ["There is no tumor bed."]
    parts = f" in {len(bed.parts):,} parts" * (len(bed.parts) > 1)
    source = f" ({bed.source})" * (bed.source != "automatic")
    lines = [
        f"Tumor bed{source}: {numbers['bed_area_mm2']:.3f} mm²{parts}",
        f"Longest diameter{' of one part' * bool(parts)}: {numbers['bed_diameter_mm']:.2f} mm",
    ]
    if (share := numbers["tumor_in_bed_percent"]) is not None:
        lines.append(f"Tumor in the bed: {share:.1f}% of its tissue's area")
    if (stroma := numbers["stroma_percent"]) is not None:
        classes = ", ".join(stroma_classes(measured.in_bed, bed.choices.not_stroma))
        ratio = number(numbers["tumor_stroma_ratio"], 2)
        lines += [
            f"Tumor-stroma ratio: {ratio} ({stroma:.1f}% stroma)",
            f"Stroma is {measured.stroma_source}." + f" Here it holds {classes}." * bool(classes),
        ]
    return lines


def table_of(measured: Measurements) -> tuple[list[str], list[tuple[str, list[float | None]]]]:
    """The headings of the numbers, and each row's name and numbers."""
    classes = list(measured.on_slide.classes_mm2)
    rows = [(name, _numbers(areas)) for name, areas in measured.named_areas()]
    return ["Tissue mm²", "Tumor mm²", "Tumor %", *(f"{name} mm²" for name in classes)], rows


def decimals_of(heading: str) -> int:
    return 1 if heading.endswith("%") else 3


def _numbers(areas: Areas) -> list[float | None]:
    return [areas.tissue_mm2, areas.tumor_mm2, areas.tumor_percent, *areas.classes_mm2.values()]
