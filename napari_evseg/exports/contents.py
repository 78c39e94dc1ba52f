"""What an export holds: a result's regions, at a threshold and from a smallest area on."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from napari_evseg.evidence import wording
from napari_evseg.measurements.areas import slide_areas
from napari_evseg.measurements.bed import find_bed
from napari_evseg.measurements.measuring import mask_warnings, measure_mask
from napari_evseg.measurements.record import Measurements
from napari_evseg.result.mask import Mask
from napari_evseg.result.pyramids import Cell
from napari_evseg.result.records.classes import OTHER_CLASS, TUMOR_CLASS
from napari_evseg.result.records.status import Status
from napari_evseg.result.region_finding import find_regions
from napari_evseg.result.regions import Region, Regions
from napari_evseg.result.result import Result, check_threshold
from napari_evseg.result.tissue import classes_on
from napari_evseg.slides.example.mark import titled
from src_models.errors import EvsegError
from src_models.support.progress import Steps, outcome, staged
from src_models.support.stored import Document
from src_models.windows import Pixels

TOP_STATEMENTS = 3
_DIGITS = 16


class ExportStamp(Document):
    """The settings from which an export's mask is drawn again when it comes back edited."""

    slide: str
    model: str
    threshold: float = Field(gt=0, lt=1)
    min_area_mm2: NonNegativeFloat
    corrections_revision: NonNegativeInt
    last_edit: str
    segmented_windows: NonNegativeInt

    @classmethod
    def of(cls, result: Result, mask: Mask, min_area_mm2: float) -> Self:
        entries = mask.corrections.entries
        return cls(
            slide=result.provenance.slide.fingerprint[:_DIGITS],
            model=result.provenance.model.fingerprint[:_DIGITS],
            threshold=mask.threshold,
            min_area_mm2=min_area_mm2,
            corrections_revision=len(entries),
            last_edit=entries[-1].id[:_DIGITS] if entries else "",
            segmented_windows=result.segmented_windows,
        )


@dataclass(frozen=True)
class ExportContents:
    """The regions that an export holds and what is said of them, for every format alike."""

    result: Result
    regions: Regions
    stamp: ExportStamp

    @property
    def mask(self) -> Mask:
        return self.regions.mask

    @property
    def lesson(self) -> str:
        """The lesson that shaped the mask, in words. It is empty if none did."""
        return str(self.mask.lesson or "")

    @cached_property
    def statements_note(self) -> str:
        """How far to trust the statements, or why none is shown. Empty if the model has none."""
        return wording.caveat_of(self.regions) if self.regions.has_evidence else ""

    @cached_property
    def count(self) -> int:
        """How many regions are large enough. They are the first ones of `regions`."""
        return self.regions.count_from(self.stamp.min_area_mm2)

    @cached_property
    def tumor_area_mm2(self) -> float:
        return float(self.regions.areas_mm2[: self.count].sum())

    @cached_property
    def status(self) -> Status:
        return self.result.status

    @property
    def is_complete(self) -> bool:
        return self.status == Status.COMPLETE

    @cached_property
    def warnings(self) -> list[str]:
        """The result's warnings. A complete result may have some too."""
        if self.mask.is_stored:
            return self.result.warnings
        return mask_warnings(self.result, self.mask, outcome(slide_areas(self.mask)))

    @property
    def warning(self) -> str:
        """All warnings as one text."""
        return " ".join(self.warnings)

    @cached_property
    def unfamiliar_percent(self) -> float | None:
        percent = self.result.unfamiliar_percent
        return None if percent is None else round(percent, 1)

    @property
    def slide_title(self) -> str:
        slide = self.result.provenance.slide
        name = f"{slide.name} (scene {slide.scene})" if slide.scene else slide.name
        return titled(name, slide.is_example)

    def with_all_regions(self) -> Self:
        """Return a copy that leaves no region out."""
        return replace(self, stamp=self.stamp.model_copy(update={"min_area_mm2": 0}))

    def region(self, index: int) -> Region:
        """Return a region with only those statements that are calibrated and fit it."""
        region = self.regions.region(index, TOP_STATEMENTS)
        positive, negative = map(wording.only_shown, (region.positive, region.negative))
        return replace(region, positive=positive, negative=negative)

    def evidence_note(self, region: Region) -> str:
        """Return what a reader must know before a region's statements, or in their place."""
        notes = [wording.UNFAMILIAR] if wording.is_unfamiliar(region.unfamiliar_percent) else []
        if wording.is_calibrated(self.regions) and not (region.positive or region.negative):
            notes.append(wording.NO_EVIDENCE if region.margin is None else wording.NOTHING_FITS)
        return " ".join(notes)

    def summary(self) -> str:
        """Say how many regions and how much tumor the export holds."""
        return f"{self.count:,} regions. {self.result.summary(self.tumor_area_mm2)}"

    def measure(self) -> Steps[Measurements]:
        """Measure the mask. Regions that are left out count as tumor only in the bed."""
        bed = yield from find_bed(self.result, self.mask)
        measured = yield from measure_mask(self.result, self.mask, bed)
        measured = replace(measured, regions=self.count, min_area_mm2=self.stamp.min_area_mm2)
        if self.count == len(self.regions):
            return measured
        return replace(measured, on_slide=measured.on_slide.with_tumor(self.tumor_area_mm2))

    def indices(self, cell: Cell) -> NDArray[np.intp]:
        """Return the region's index for each part of a chunk, or -1 if it is left out."""
        indices = self.regions.indices_in[cell]
        return np.where(indices < self.count, indices, -1)

    def chunk(self, row: int, column: int, only: int | None = None) -> NDArray[np.bool_]:
        """Read one chunk of the exported mask, or of the region whose index is `only`."""
        cell, mask = (row, column), self.regions.mask
        indices = self.indices(cell) if cell in self.regions.indices_in else np.zeros(0, int)
        shown = indices >= 0 if only is None else indices == only
        if not shown.any():
            return np.zeros(mask.extent(cell).shape, bool)
        if shown.all():
            return mask.read(mask.extent(cell))
        return np.r_[False, shown][self.regions.parts_in(cell)]

    def class_chunk(self, row: int, column: int) -> Pixels:
        """Read one chunk of the tissue classes. Tumor that is too small to export is Other."""
        mask, box = self.mask, self.mask.extent((row, column))
        codes = mask.read_classes(box)
        if mask.legend:  # Earlier releases stored classes on glass too.
            codes = classes_on(mask.tissue.ground(mask.corrections, box).tissue, codes)
        if self.count < len(self.regions):
            is_left_out = (codes == TUMOR_CLASS.code) & ~self.chunk(row, column)
            codes = np.where(is_left_out, np.uint8(OTHER_CLASS.code), codes)
        return codes

    def facts(self) -> dict[str, Any]:
        """Return the export's metadata. It names no path, since exports are passed on."""
        made = self.result.provenance
        paths = {"slide": {"path"}, "model": set(made.model.PATHS)}
        provenance = made.model_dump(mode="json", exclude=paths, exclude_none=True)
        provenance["slide"]["name"] = self.slide_title
        figures = {"regions": self.count, "tumor_area_mm2": self.tumor_area_mm2}
        state: dict[str, Any] = {"status": self.status.value, "complete": self.is_complete}
        state["warnings"] = self.warnings
        if self.unfamiliar_percent is not None:  # QuPath takes no null.
            state["unfamiliar_percent"] = self.unfamiliar_percent
        if lesson := self.mask.lesson:
            state["lesson"] = lesson.model_dump(mode="json")
        if legend := self.mask.legend:
            state["classes"] = [kind.model_dump(mode="json") for kind in legend]
        return self.stamp.model_dump() | state | figures | {"provenance": provenance}


def gather(
    result: Result, threshold: float | None, min_area_mm2: float, revision: int | None = None
) -> Steps[ExportContents]:
    """Find the regions to export. `revision` asks for an earlier state of the corrections."""
    check_threshold(result.path, threshold)
    if not 0 <= min_area_mm2 < math.inf:
        raise EvsegError(f"{result.path}: {min_area_mm2} is not an area. Give 0 or more mm2.")
    result.verify()
    mask = result.mask_at(threshold, revision)
    stamp = ExportStamp.of(result, mask, min_area_mm2)
    regions = yield from staged("Finding regions", find_regions(mask))
    return ExportContents(result, regions, stamp)
