"""The part of the mask that is in view, computed ahead of the whole slide."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_evseg.maps.cell_table import ABSENT
from napari_evseg.maps.composing import Composer
from napari_evseg.maps.drawn import marks_in
from napari_evseg.maps.taught import TaughtMap
from napari_evseg.store.legend import Legend
from napari_evseg.store.store import Store
from src_models.windows import Box, Pixels

_MOST_COMPARISONS = 20_000_000
"""Of cells with examples. They take about a tenth of a second."""


class View(NamedTuple):
    """A box of one level of a result's pyramids."""

    level: int
    box: Box


@dataclass(frozen=True, eq=False)
class Preview:
    view: View
    revision: int
    tumor: Pixels
    classes: Pixels | None
    legend: Legend

    def laid_over(self, stored: Pixels, view: View, *, of_classes: bool = False) -> Pixels:
        """Stored labels of another box, with these in their place where the two overlap."""
        ours, shared = self.classes if of_classes else self.tumor, self.view.box & view.box
        if ours is None or view.level != self.view.level or not all(shared.shape):
            return stored
        merged = stored.copy()
        merged[shared.within(view.box)] = ours[shared.within(self.view.box)]
        return merged


def preview(store: Store, view: View) -> Preview:
    """A view of much tissue scores only a grid of its cells, since each is a mere dot on screen."""
    corrections, (level, box) = store.log.read(), view
    composer = Composer(store, store.derivation.threshold, corrections)
    if taught := composer.taught:
        side = taught.table.cell_pixels / 2**level
        cells = np.count_nonzero(taught.table.index[box.divided(side, side).slices] != ABSENT)
        step = math.ceil(math.sqrt(cells * len(taught.fit.vectors) / _MOST_COMPARISONS))
        composer.taught = TaughtMap(taught.table, taught.fit, step) if step > 1 else taught
    marks = marks_in(store, corrections, level, box)
    tumor, classes, _ = composer.compose(box, level, marks=marks)
    return Preview(view, corrections.revision, tumor.view(np.uint8), classes, composer.legend)
