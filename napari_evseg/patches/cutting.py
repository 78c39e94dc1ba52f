"""Cutting the labelled parts of a slide into patches."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.corrections.editing import confirmed
from napari_evseg.maps.mask import Cell
from napari_evseg.maps.tissue_map import sample_cells
from napari_evseg.patches.sources import LabelledSlide
from napari_evseg.shapes.raster import extent_of
from napari_evseg.slides.resampling import ResampledSlide
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import GLASS, TISSUE
from napari_evseg.store.classes import BACKGROUND, TUMOR, UNLABELLED
from napari_evseg.store.log import Corrections, Entry
from src_models.windows import Box, Pixels

_LEAST_PIXELS = 16


@dataclass(frozen=True)
class Patch:
    """A square of a slide with its labels."""

    pixels: Pixels
    tumor: NDArray[np.bool_]
    ignored: NDArray[np.bool_]
    has_holes: bool


class Cutter:
    """Cuts a slide on a grid of patches of `side` pixels, at `mpp` microns per pixel."""

    def __init__(self, source: LabelledSlide, mpp: float, side: int) -> None:
        self.source, self.mpp, self.side = source, mpp, side
        self.image = ResampledSlide(source.slide, mpp)
        self._whole = Box(0, 0, self.image.height, self.image.width)

    def labelled_cells(self) -> list[Cell]:
        """The row and column of each patch that may hold labels."""
        source = self.source
        centres = (np.argwhere(source.kinds == TISSUE) + 0.5) * CELL_MICRONS / self.mpp
        tissue = set(map(tuple, np.unique(centres // self.side, axis=0).astype(int).tolist()))
        if source.is_wholly_labelled:
            return sorted(tissue | self._cells_drawn_as("tumor"))
        drawn = self._cells_drawn_as("tumor") | self._cells_drawn_as("background")
        return sorted(drawn | tissue if source.rest_is_background else drawn)

    def cut(self, cell: Cell) -> Patch | None:
        """The patch at a cell, or None if that place has nothing to teach."""
        box = Box.cell(*cell).scaled(self.side) & self._whole
        if not all(box.shape):
            return None
        labels = self._labels(box)
        tumor = labels == TUMOR
        labelled = tumor | (labels == BACKGROUND)
        kinds = sample_cells(self.source.kinds, box, self.mpp)
        if labelled.sum() < _LEAST_PIXELS or (not tumor.any() and (kinds == GLASS).all()):
            return None
        pixels, unreadable = self.image.read(box)
        return Patch(pixels, tumor & ~unreadable, ~labelled | unreadable, bool(unreadable.any()))

    def _cells_drawn_as(self, label: str) -> set[Cell]:
        areas = [change.area for change in self.source.labels.changes if change.label == label]
        parts = shapely.get_parts(areas or None)
        boxes = (extent_of(part, self.image.downsample) & self._whole for part in parts)
        return {
            cell for box in boxes if all(box.shape) for cell in box.coarsened(self.side).cells()
        }

    def _labels(self, box: Box) -> Pixels:
        source, (y, x) = self.source, self.image.downsample
        labels = source.labels.draw(box, (y, x))
        is_open = labels == UNLABELLED
        if source.passed_mask:
            area = shapely.box(box.left * x, box.top * y, box.right * x, box.bottom * y)
            final = Entry(action="edit", changes=tuple(confirmed(source.passed_mask, area)))
            return np.where(is_open, Corrections([final]).draw(box, (y, x)), labels)
        if source.rest_is_background:
            labels[is_open] = BACKGROUND
        return labels
