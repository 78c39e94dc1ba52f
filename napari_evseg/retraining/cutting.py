"""Cutting a labelled slide into patches.

Of a slide that is labelled as a whole only some are cut, mostly where the model is most wrong.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.annotations.geometry import extent_of
from napari_evseg.result import pyramids
from napari_evseg.result.editing import confirmed
from napari_evseg.result.pyramids import Cell
from napari_evseg.result.records.classes import BACKGROUND, TUMOR, UNLABELLED
from napari_evseg.result.records.corrections import Corrections, Entry
from napari_evseg.result.result import Result
from napari_evseg.result.tissue import sample_cells
from napari_evseg.retraining.labels import LabelledSlide
from napari_evseg.slides.slide import ResampledSlide
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import GLASS, TISSUE
from src_models.support.progress import Fractions
from src_models.windows import Box, Pixels, pad_to_window

if TYPE_CHECKING:
    from src_models.evseg.inference.model import Model

Errors = dict[Cell, float]
"""For each chosen patch, the mean distance of the model's probability from its labels."""
_LEAST_PIXELS = 16
_AT_ONCE = 8
_COARSE_SIDE = 4096
_FULL_ERROR, _MOST_WEIGHT = 0.3, 10


@dataclass(frozen=True)
class CutPatch:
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
        """Return the row and column of each patch that may hold labels."""
        source = self.source
        centres = (np.argwhere(source.kinds == TISSUE) + 0.5) * CELL_MICRONS / self.mpp
        tissue = set(map(tuple, np.unique(centres // self.side, axis=0).astype(int).tolist()))
        if source.is_wholly_labelled:
            return sorted(tissue | self._cells_drawn_as("tumor"))
        drawn = self._cells_drawn_as("tumor") | self._cells_drawn_as("background")
        return sorted(drawn | tissue if source.rest_is_background else drawn)

    def cut(self, cell: Cell) -> CutPatch | None:
        """Return the patch at a cell, or None if that place has nothing to teach."""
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
        return CutPatch(pixels, tumor & ~unreadable, ~labelled | unreadable, bool(unreadable.any()))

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


def weight_of(error: float) -> float:
    """Return a patch's sampling weight in training, which is 1 if the model has it right."""
    return round(1 + (_MOST_WEIGHT - 1) * min(1, error / _FULL_ERROR), 2)


def choose_in_result(result: Result, cells: list[Cell], side_microns: float, most: int) -> Errors:
    """Choose half of the patches where the mask differs most from the model's, half at random."""
    level = next(n for n, shape in enumerate(result.shapes) if max(shape) <= _COARSE_SIDE)
    probability, tumor = (
        result.read(name, level=level) for name in (pyramids.PROBABILITY, pyramids.TUMOR)
    )
    wrong = np.where(tumor, 255 - probability, probability)
    share = result.frame.at_level(level).mpp / side_microns
    parts = (wrong[Box.cell(*cell).divided(share, share).slices] for cell in cells)
    errors = {
        cell: float(part.sum() / max(1, part.size) / 255)
        for cell, part in zip(cells, parts, strict=True)
    }
    worst = sorted(cells, key=lambda cell: -errors[cell])[: most // 2]
    chosen = list(dict.fromkeys(worst + _shuffled(cells, result.provenance.model.fingerprint)))
    return {cell: errors[cell] for cell in chosen[:most]}


def choose_in_benign_slide(
    source: LabelledSlide, model: "Model", cells: list[Cell], side_microns: float, most: int
) -> Fractions[Errors]:
    """Search `most` patches for false tumor. The model's fingerprint seeds their choice."""
    image = ResampledSlide(source.slide, model.mpp)
    whole = Box(0, 0, image.height, image.width)

    def window_at(cell: Cell) -> np.ndarray:
        middle = np.add(cell, 0.5) * side_microns / model.mpp
        last = np.subtract(whole.shape, model.window)
        top, left = np.minimum(middle - model.window / 2, last).clip(0).astype(int).tolist()
        box = Box(top, left, top + model.window, left + model.window) & whole
        return pad_to_window(image.read(box)[0], model.window)

    def errors_at(batch: list[Cell]) -> list[float]:
        return model.predict(np.stack([window_at(cell) for cell in batch])).mean((1, 2)).tolist()

    return (yield from search(_shuffled(cells, model.spec.fingerprint), errors_at, most))


def search(
    cells: list[Cell], errors_at: Callable[[list[Cell]], list[float]], most: int
) -> Fractions[Errors]:
    """Try the first `most` / 2 cells, then the neighbours of the worst, since errors cluster."""
    errors: Errors = {}
    promise = dict.fromkeys(cells, 0.0)  # Of each untried cell: its worst neighbour's error.
    most = min(most, len(cells))
    while len(errors) < most:
        is_exploring = len(errors) < most / 2
        waiting = list(promise) if is_exploring else sorted(promise, key=lambda c: -promise[c])
        batch = waiting[: min(_AT_ONCE, most - len(errors))]
        for (row, column), error in zip(batch, errors_at(batch), strict=True):
            errors[row, column] = error
            del promise[row, column]
            for beside in Box.cell(row, column).grown(1).cells():
                if beside in promise:
                    promise[beside] = max(promise[beside], error)
        yield len(errors) / most
    return errors


def _shuffled(cells: list[Cell], seed: str) -> list[Cell]:
    order = np.random.default_rng(list(seed.encode())).permutation(len(cells))
    return [cells[place] for place in order]
