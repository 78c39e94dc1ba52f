"""How much is labelled, and whether that is enough."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import shapely

from napari_evseg.annotations.geometry import extent_of
from napari_evseg.cohort.reviews import passed_in
from napari_evseg.result.library import last_edit_time
from napari_evseg.result.pyramids import by_chunk
from napari_evseg.result.records.classes import BACKGROUND, TUMOR
from napari_evseg.result.records.provenance import SlideIdentity
from napari_evseg.result.result import Result, open_result
from napari_evseg.retraining.training_access import import_training
from napari_evseg.slides.tissue import GLASS
from src_models.errors import EvsegError

ENOUGH_MM2 = 0.25
"""Of each class: about five of the starter's training crops."""
_LEVEL = 1


@dataclass(frozen=True)
class Amounts:
    """The areas that are labelled as tumor and as other tissue."""

    tumor_mm2: float
    background_mm2: float

    def summary(self) -> str:
        return (
            f"Labelled: {self.tumor_mm2:.2f} mm² of tumor and "
            f"{self.background_mm2:.2f} mm² of other tissue."
        )

    def warning(self) -> str:
        """Say why these are too little to train on. Return "" if they are enough."""
        if not self.tumor_mm2:
            return "No tumor is labelled, and training needs both classes. Accept or draw some."
        if not self.background_mm2:
            return (
                "Only one class is labelled, so the model may call everything tumor. "
                "Reject regions, or mark areas as reviewed."
            )
        if min(self.tumor_mm2, self.background_mm2) < ENOUGH_MM2:
            return f"That is too little to learn much. Label {ENOUGH_MM2} mm² or more of each."
        return ""


def of_results(paths: Iterable[Path]) -> Amounts:
    """Add up the marks of some results, and the whole masks of those that passed review."""
    areas, passed = np.zeros(2), cache(passed_in)
    for result in map(open_result, paths):
        if result.path.resolve() in passed(result.path.parent):
            areas += result.tumor_area_mm2, result.tissue_area_mm2 - result.tumor_area_mm2
            continue
        corrections, (y, x) = result.read_log(), result.provenance.downsample
        scale, image = (y * 2**_LEVEL, x * 2**_LEVEL), result.grid.image.coarsened(2**_LEVEL)
        parts = (part for change in corrections.changes for part in shapely.get_parts(change.area))
        pixel_mm2 = result.provenance.frame.pixel_area_mm2 * 4**_LEVEL
        for box in by_chunk(extent_of(part, scale) & image for part in parts):
            labels, is_tissue = (
                corrections.draw(box, scale),
                result.tissue.kinds(box, _LEVEL) != GLASS,
            )
            areas += pixel_mm2 * np.sum(
                [labels == TUMOR, (labels == BACKGROUND) & is_tissue], (1, 2)
            )
    return Amounts(*areas.tolist())


def of_patches(
    folder: Path, mpp: float | None, tumor_values: str | None, ignore_values: str | None = None
) -> Amounts:
    """Add up the labels of a patch folder."""
    patches = import_training().load_patches(
        folder, mpp=mpp, tumor_values=tumor_values, ignore_values=ignore_values, need_tumor=False
    )
    tumor = sum(patch.area_mm2 * patch.tumor_pixels / patch.labelled_pixels for patch in patches)
    return Amounts(tumor, round(sum(patch.area_mm2 for patch in patches) - tumor, 9))


def corrected_results(shown: Iterable[Path], folder: Path) -> list[Path]:
    """Return each slide's result with marks or a passed review: the shown or last edited one."""
    found: list[tuple[bool, float, Path, SlideIdentity]] = []
    open_ones, passed = set(shown), passed_in(folder)
    for path in {*open_ones, *folder.glob("*.zarr")}:
        try:
            result = Result(path)
            slide = result.provenance.slide
            if not slide.is_example and (result.read_log().active or path.resolve() in passed):
                found.append((path in open_ones, last_edit_time(path), path, slide))
        except (EvsegError, OSError):
            continue  # Not ours, or not one that could be offered.
    chosen: dict[Path, SlideIdentity] = {}
    for *_, path, slide in sorted(found, reverse=True):
        if not any(map(slide.is_same_slide, chosen.values())):
            chosen[path] = slide
    return list(chosen)
