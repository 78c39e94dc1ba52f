"""Aids to teaching: similar tissue, where to mark next, and a preview of the part in view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage, special

from napari_evseg.result.blas import one_blas_thread
from napari_evseg.result.lessons.cells import ABSENT
from napari_evseg.result.lessons.kernel import (
    SHARPNESS,
    SHIFT,
    TARGET_LOGIT,
    KernelFit,
    TaughtMap,
    kernel,
)
from napari_evseg.result.records.classes import Legend
from napari_evseg.result.records.frames import Point
from napari_evseg.result.result import Result
from napari_evseg.result.views import marks_in
from napari_evseg.teaching.steps import check_teachable
from src_models.errors import EvsegError
from src_models.windows import Box, Floats, Pixels

SIMILAR_FROM = 0.5
"""The cosine from which tissue is shown, and counted, as similar."""
_ROWS_AT_ONCE = 2**14
_CANDIDATES, _SAMPLED_CELLS = 1000, 1500
_DAB_NOISE = 0.5  # The ridge, shared by the cells of a dab, and what it changes only nearby.
_LOGIT_SHRINK = 0.7  # A model is surer than it should be on tissue that needs teaching.
_APART_CELLS = 10
_AROUND = np.argwhere(np.ones((3, 3))) - 1
_MOST_COMPARISONS = 20_000_000  # Of cells with examples. They take about a tenth of a second.


@dataclass(frozen=True, eq=False)
class Similar:
    """How much all tissue looks like one spot, and how much of it counts as similar."""

    likeness: Floats
    """(y, x): the cosine of each cell of the feature map to the spot, and 0 where it is absent."""
    cell_pixels: float
    """A cell's side in pixels of the mask."""
    area_mm2: float
    percent: float


def find_similar(result: Result, point: Point) -> Similar:
    """Compare all tissue with the cell at a point in level-0 pixels, and the cells around it."""
    check_teachable(result)
    table = result.learner.cell_table()
    cell = Box.cell(int(point.y // table.downsample[0]), int(point.x // table.downsample[1]))
    whole = Box(0, 0, *table.index.shape)
    if not (table.index[(cell & whole).slices] != ABSENT).any():
        raise EvsegError("There is no segmented tissue at that spot. Point at tissue.")
    rows = table.index[(cell.grown(1) & whole).slices]
    wanted = table.vectors(rows[rows != ABSENT]).sum(0)
    wanted /= np.linalg.norm(wanted) + 1e-6
    cosines = [
        table.vectors(slice(start, start + _ROWS_AT_ONCE)) @ wanted
        for start in range(0, len(table.features), _ROWS_AT_ONCE)
    ]
    is_present = table.index != ABSENT
    likeness = ndimage.gaussian_filter(np.concatenate(cosines)[table.index] * is_present, 0.7)
    likeness *= is_present / ndimage.gaussian_filter(is_present.astype(np.float32), 0.7).clip(0.01)
    count = int(np.count_nonzero(likeness > SIMILAR_FROM))
    area_mm2 = count * table.cell_pixels**2 * result.frame.pixel_area_mm2
    return Similar(likeness, table.cell_pixels, area_mm2, 100 * count / len(table.logits))


def where_next(result: Result, shown: Sequence[Point] = ()) -> Point | None:
    """Return the spot whose mark is expected to change the most tissue, or None if none is left.

    For a sample of spots, it works out how many of a sample of cells each answer would turn, and
    weighs the two answers by their chances. Marked spots and those near `shown` are left out.
    """
    mask = result.mask_at()
    table, taught = result.learner.cell_table(), mask.composer.taught
    is_free = result.learner.owners_of_cells(table, mask.corrections) == ABSENT
    spots = np.argwhere(
        ndimage.minimum_filter(is_free & (table.index != ABSENT), 3, mode="constant")
    )
    rng = np.random.default_rng(mask.corrections.revision)
    spots = spots[np.sort(rng.choice(len(spots), min(_CANDIDATES, len(spots)), replace=False))]
    for point in shown:
        cell = np.divide((point.y, point.x), table.downsample)
        spots = spots[np.abs(spots - cell).max(1) > _APART_CELLS]
    if not len(spots):
        return None

    def margins(places: NDArray[np.intp]) -> Floats:
        rows = table.index[*places.T]
        own = table.margins(rows, mask.threshold)
        return own + taught.fit.scores(table.features[rows], places)[:, SHIFT] if taught else own

    dabs = (spots[:, None] + _AROUND).reshape(-1, 2)
    sampled = rng.choice(np.argwhere(table.index != ABSENT), _SAMPLED_CELLS)
    asked, others = (table.vectors(table.index[*at.T]) for at in (dabs, sampled))
    asked = asked.reshape(len(spots), len(_AROUND), -1).mean(1)
    influence = _influence(asked, others, taught.fit if taught else None)
    here, there = margins(dabs).reshape(len(spots), -1).mean(1), margins(sampled)
    turned = sum(
        special.expit(_LOGIT_SHRINK * here * answer)
        * ((there + influence * (TARGET_LOGIT * answer - here)[:, None] > 0) != (there > 0)).sum(1)
        for answer in (1, -1)
    )
    # Where no answer would turn anything, the most doubtful spot is the best.
    y, x = (spots[np.argmax(turned - np.abs(here) / 100)] + 0.5) * table.downsample
    return Point(float(x), float(y))


@one_blas_thread()
def _influence(asked: Floats, others: Floats, fit: KernelFit | None) -> Floats:
    """Return the share of a change at each asked spot that would reach each of the other cells.

    It is their posterior covariance, divided by the spot's posterior variance and noise.
    """
    shared, own = kernel(asked, others), np.exp(SHARPNESS * (np.square(asked).sum(1) - 1))
    if fit:  # What the lesson knows already cannot be learnt again.
        known, known_of_others = (
            linalg.solve_triangular(fit.factor, kernel(fit.vectors, vectors), lower=True)
            for vectors in (asked, others)
        )
        shared, own = shared - known.T @ known_of_others, (own - np.square(known).sum(0)).clip(0)
    return shared / (own + _DAB_NOISE)[:, None]


class View(NamedTuple):
    """A box of one level of a result's pyramids."""

    level: int
    box: Box


@dataclass(frozen=True, eq=False)
class Preview:
    """The mask and the classes within a view, computed ahead of the whole slide."""

    view: View
    revision: int
    tumor: Pixels
    classes: Pixels | None
    legend: Legend

    def laid_over(self, stored: Pixels, view: View, *, of_classes: bool = False) -> Pixels:
        """Return the stored labels of another view, with the preview's where the two overlap."""
        ours, shared = self.classes if of_classes else self.tumor, self.view.box & view.box
        if ours is None or view.level != self.view.level or not all(shared.shape):
            return stored
        merged = stored.copy()
        merged[shared.within(view.box)] = ours[shared.within(self.view.box)]
        return merged


def preview(result: Result, view: View) -> Preview:
    """Compute a view's mask. Of much tissue only a grid of cells is scored, each being a dot."""
    composer, (level, box) = result.mask_at().composer, view
    corrections = composer.corrections
    if taught := composer.taught:
        side = taught.table.cell_pixels / 2**level
        cells = np.count_nonzero(taught.table.index[box.divided(side, side).slices] != ABSENT)
        step = math.ceil(math.sqrt(cells * len(taught.fit.vectors) / _MOST_COMPARISONS))
        composer.taught = TaughtMap(taught.table, taught.fit, step) if step > 1 else taught
    marks = marks_in(result, corrections, level, box)
    tumor, classes, _ = composer.compose(box, level, marks=marks)
    return Preview(view, corrections.revision, tumor.view(np.uint8), classes, composer.legend)
