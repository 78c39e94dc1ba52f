"""Choosing the patches of a wholly labelled slide: most of them where the model is most wrong."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from napari_evseg.maps.mask import Cell
from napari_evseg.patches.sources import LabelledSlide
from napari_evseg.slides.resampling import ResampledSlide
from napari_evseg.store import ngff
from napari_evseg.store.store import Store
from src_models.support.progress import Fractions
from src_models.windows import Box, pad_to_window

if TYPE_CHECKING:
    from src_models.inference.model import Model

Errors = dict[Cell, float]
"""For each chosen patch, the mean distance of the model's probability from its labels."""
_AT_ONCE = 8
_COARSE_SIDE = 4096
_FULL_ERROR, _MOST_WEIGHT = 0.3, 10


def weight_of(error: float) -> float:
    """How much more often than one that the model has right a patch is drawn in training."""
    return round(1 + (_MOST_WEIGHT - 1) * min(1, error / _FULL_ERROR), 2)


def choose_in_result(store: Store, cells: list[Cell], side_microns: float, most: int) -> Errors:
    """Half of the patches where the result's mask differs most from its model's, half at random."""
    level = next(n for n, shape in enumerate(store.shapes) if max(shape) <= _COARSE_SIDE)
    probability, tumor = (
        store.read(store.pyramids[name][level]) for name in (ngff.PROBABILITY, ngff.TUMOR)
    )
    wrong = np.where(tumor, 255 - probability, probability)
    share = store.frame.at_level(level).mpp / side_microns
    parts = (wrong[Box.cell(*cell).divided(share, share).slices] for cell in cells)
    errors = {
        cell: float(part.sum() / max(1, part.size) / 255)
        for cell, part in zip(cells, parts, strict=True)
    }
    worst = sorted(cells, key=lambda cell: -errors[cell])[: most // 2]
    chosen = list(dict.fromkeys(worst + _shuffled(cells, store.provenance.model.fingerprint)))
    return {cell: errors[cell] for cell in chosen[:most]}


def choose_in_benign_slide(
    source: LabelledSlide, model: "Model", cells: list[Cell], side_microns: float, most: int
) -> Fractions[Errors]:
    """Run the model on `most` patches. Another model is shown other ones."""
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

    return (yield from search(_shuffled(cells, model.bundle.fingerprint), errors_at, most))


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
