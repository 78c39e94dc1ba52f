"""The mask and the tissue classes as a function of the model's output, a lesson and the marks."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from napari_evseg.result import ngff
from napari_evseg.result.classes import (
    BACKGROUND,
    FIRST_TISSUE,
    OTHER_CLASS,
    TUMOR,
    TUMOR_CLASS,
    UNLABELLED,
    code_in,
    legend_of,
)
from napari_evseg.result.lesson import Lesson
from napari_evseg.result.lessons.cells import LOGITS
from napari_evseg.result.lessons.examples import lesson_in, teaching_in
from napari_evseg.result.lessons.kernel import LEAST_LIKENESS, TaughtMap, taught_map
from napari_evseg.result.log import Corrections
from napari_evseg.result.scaling import strips
from napari_evseg.result.store.store import Store
from napari_evseg.result.tissue import open_to_tumor, tissue_in
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tiles import TiledArray
from napari_evseg.slides.tissue import TISSUE
from src_models.config import MASK_STRIDE
from src_models.windows import Box, Pixels, is_tumor

# The mask and the tissue classes as a function of the model's output, a lesson and the marks.

Flags = NDArray[np.bool_]
_RIM_MICRONS = 3 * CELL_MICRONS  # The feature map reaches a little way into the glass.


class Composed(NamedTuple):
    tumor: Flags
    classes: Pixels | None
    taught_pixels: tuple[int, int]
    """The tumor that the lesson added to the model's, and the tumor that it removed."""


class Composer:
    """Computes any box of a result's labels. From the bottom up: the model, a lesson, the marks."""

    def __init__(
        self, store: Store, threshold: float, corrections: Corrections, *, with_lesson: bool = True
    ) -> None:
        self.store, self.threshold, self.corrections = store, threshold, corrections
        self.teaching, self._with_lesson = teaching_in(store, corrections), with_lesson
        given = self.teaching.lesson.classes if self.teaching else []
        self.legend = legend_of([*given, *corrections.tissues])

    @cached_property
    def lesson(self) -> Lesson | None:
        return lesson_in(self.store, self.corrections) if self._with_lesson else None

    @cached_property
    def taught(self) -> TaughtMap | None:
        return taught_map(self.store, self.lesson) if self.lesson else None

    def may_hold_tissue(self, box: Box) -> bool:
        """Whether a lesson or a class may show in a box, though its probability is all 0."""
        if not (self.teaching or self.legend):
            return False
        store, cell_pixels = self.store, CELL_MICRONS / self.store.frame.mpp
        around = box.grown(round(_RIM_MICRONS / store.frame.mpp)).divided(cell_pixels, cell_pixels)
        cells = store.cells[(around & Box(0, 0, *store.cells.shape)).slices]
        return bool((cells == TISSUE).any()) or not store.provenance.settings.detect_tissue

    def compose(
        self, box: Box, level: int = 0, *, with_classes: bool = True, marks: Pixels | None = None
    ) -> Composed:
        """The labels in a box of one level. `marks` spares drawing them, if they are at hand."""
        store, scale = self.store, self.store.frame.at_level(level).downsample
        probability = store.read(store.pyramids[ngff.PROBABILITY][level], box)
        tumor, taught_pixels = is_tumor(probability, self.threshold), (0, 0)
        with_classes = with_classes and bool(self.legend)
        if not probability.size:
            return Composed(tumor, probability if with_classes else None, taught_pixels)
        if self.taught or with_classes:
            is_segmented = store.read(store.pyramids[ngff.COVERAGE][level], box) == ngff.SEGMENTED
        if self.taught:
            own, tumor = tumor, self._shifted(self.taught, probability, box, level) & is_segmented
            tumor &= open_to_tumor(store, box, level)
            tumor |= own & ~is_segmented
            taught_pixels = int(np.count_nonzero(tumor > own)), int(np.count_nonzero(tumor < own))
        classes = self._classes(box, level) if with_classes else None
        if marks is None and self.corrections.touches(box, scale):
            marks = self.corrections.draw(box, scale, by_tissue=True)
        if marks is not None:
            tumor = (tumor & (marks == UNLABELLED)) | (marks == TUMOR)
        if classes is not None:
            if marks is not None:
                is_named = marks > BACKGROUND  # A plain "not tumor" keeps the class under it.
                classes[is_named] = self._codes_of_marks[marks[is_named]]
            classes *= is_segmented & tissue_in(store, box, level)
            np.copyto(classes, TUMOR_CLASS.code, where=tumor)
        return Composed(tumor, classes, taught_pixels)

    def _shifted(self, taught: TaughtMap, probability: Pixels, box: Box, level: int) -> Flags:
        """The shift is smooth, so the outline keeps the detail of the model's own probability."""
        last_below = min(int(self.threshold * 255), 254)
        margins = LOGITS[last_below : last_below + 2].mean() - LOGITS
        shift, tumor = taught.shift(box, 2**level), np.empty(box.shape, bool)
        for rows in (strip.within(box) for strip in strips(box)):
            np.greater(shift[rows], margins.take(probability[rows]), out=tumor[rows])
        return tumor

    def _classes(self, box: Box, level: int) -> Pixels:
        """The class that each pixel has if it is tissue, on the grid of the model's own masks."""
        stride = max(2, MASK_STRIDE >> level)
        coarse, pixel_size = box.coarsened(stride), stride << level
        classes = np.full(coarse.shape, OTHER_CLASS.code, np.uint8)
        if self.taught and (names := self.taught.fit.classes):
            likeness, *scores = self.taught.class_scores(coarse, pixel_size)
            best = np.where(likeness > LEAST_LIKENESS, np.float32(-np.inf), np.float32(np.inf))
            for name, score in zip(names, scores, strict=True):
                np.copyto(classes, code_in(self.legend, name), where=score > best)
                np.maximum(best, score, out=best)
        return classes.repeat(stride, 1).repeat(stride, 0)[box.within(coarse.scaled(stride))]

    @cached_property
    def _codes_of_marks(self) -> Pixels:
        named = [code_in(self.legend, name) for name in self.corrections.tissues]
        return np.array([0] * FIRST_TISSUE + named, np.uint8)


# Corrections as a lazy pyramid on a result's grid.

TILE, MARGIN = 1024, 2
"""Marks are drawn and cached in tiles of this side, with a margin in which to find their edges."""


def marks_tile(store: Store, corrections: Corrections, level: int, tile: Box) -> Pixels:
    """The marks' codes by tissue, in a tile and its margin."""
    scale, cache = store.frame.at_level(level).downsample, store.log.drawn_tiles
    return corrections.draw_cached(tile.grown(MARGIN), scale, cache, by_tissue=True)


def marks_in(store: Store, corrections: Corrections, level: int, box: Box) -> Pixels:
    """The marks' codes by tissue in any box, from the tiles that the viewer has drawn already."""
    marks = np.zeros(box.shape, np.uint8)
    for cell in box.coarsened(TILE).cells() if corrections.changes else ():
        tile = Box.cell(*cell).scaled(TILE) & Box(0, 0, *store.shapes[level])
        drawn, shared = marks_tile(store, corrections, level, tile), tile & box
        marks[shared.within(box)] = drawn[shared.within(tile.grown(MARGIN))]
    return marks


def drawn_pyramid(
    store: Store, corrections: Callable[[], Corrections], owner: object
) -> list[da.Array]:
    """The class codes of the corrections at each level of a result, drawn as they are read.

    `corrections` is called for each tile, so that the arrays follow later edits. `owner` is what
    `tiles.owner_of` gives for them.
    """

    def tile(level: int, row: int, column: int) -> Pixels:
        box = Box.cell(row, column).scaled(TILE) & Box(0, 0, *store.shapes[level])
        scale = store.frame.at_level(level).downsample
        return corrections().draw_cached(box, scale, store.log.drawn_tiles)

    return [
        TiledArray(shape, TILE, partial(tile, level), owner).as_dask()
        for level, shape in enumerate(store.shapes)
    ]


# The mask before a lesson, and where the lesson changed it, for any level of the pyramid.

ADDED, REMOVED = 1, 2


def untaught(store: Store, level: int, box: Box) -> Pixels:
    """The model's own mask, with the marks on top."""
    corrections = store.log.read()
    composer = Composer(store, store.derivation.threshold, corrections, with_lesson=False)
    marks = marks_in(store, corrections, level, box)
    return composer.compose(box, level, with_classes=False, marks=marks).tumor.view(np.uint8)


def changes(before: Pixels, after: Pixels, level: int) -> Pixels:
    """ADDED or REMOVED where two masks differ."""
    changed = (after > before) * np.uint8(ADDED) + (after < before) * np.uint8(REMOVED)
    if level:  # A halved mask and a halved probability differ along every outline, by one pixel.
        padded = np.pad(changed, ((0, 1), (0, 1)), "edge")
        changed *= (changed == padded[1:, :-1]) & (changed == padded[:-1, 1:])
    return changed
