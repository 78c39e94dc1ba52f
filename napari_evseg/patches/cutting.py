"""Cutting the labelled parts of a slide into patches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.maps.tissue_map import sample_cells
from napari_evseg.patches.sources import LabelledSlide
from napari_evseg.shapes.raster import extent_of
from napari_evseg.slides.resampling import ResampledSlide
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import GLASS, TISSUE
from napari_evseg.store.classes import BACKGROUND, TUMOR, UNLABELLED
from src_models.windows import Box, Pixels

_LEAST_PIXELS = 16


@dataclass(frozen=True)
class Patch:
    """A square of a slide with its labels. `cell` is its row and column among all patches."""

    cell: tuple[int, int]
    pixels: Pixels
    tumor: NDArray[np.bool_]
    ignored: NDArray[np.bool_]
    has_holes: bool


def cut_patches(
    source: LabelledSlide, mpp: float, side: int
) -> Iterator[tuple[float, Patch | None]]:
    """Yield the share that is done, with a patch unless that place has nothing to teach."""
    image = ResampledSlide(source.slide, mpp)
    whole = Box(0, 0, image.height, image.width)
    drawn = [one.area for one in source.labels.changes if one.label not in ("ignore", "erased")]
    boxes = [extent_of(part, image.downsample) & whole for part in shapely.get_parts(drawn or None)]
    cells = {cell for box in boxes if all(box.shape) for cell in box.coarsened(side).cells()}
    if source.rest_is_background:
        centres = (np.argwhere(source.kinds == TISSUE) + 0.5) * CELL_MICRONS / mpp
        cells |= set(map(tuple, np.unique(centres // side, axis=0).astype(int).tolist()))
    for done, cell in enumerate(sorted(cells), 1):
        yield (
            done / len(cells),
            _cut(source, image, cell, Box.cell(*cell).scaled(side) & whole, mpp),
        )


def _cut(
    source: LabelledSlide, image: ResampledSlide, cell: tuple[int, int], box: Box, mpp: float
) -> Patch | None:
    if not all(box.shape):
        return None
    labels = source.labels.draw(box, image.downsample)
    if source.rest_is_background:
        labels[labels == UNLABELLED] = BACKGROUND
    tumor = labels == TUMOR
    labelled = tumor | (labels == BACKGROUND)
    is_glass = not tumor.any() and (sample_cells(source.kinds, box, mpp) == GLASS).all()
    if labelled.sum() < _LEAST_PIXELS or is_glass:
        return None
    pixels, unreadable = image.read(box)
    return Patch(cell, pixels, tumor & ~unreadable, ~labelled | unreadable, bool(unreadable.any()))
