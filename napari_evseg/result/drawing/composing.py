"""The mask and the tissue classes as a function of the model's output, a lesson and the marks."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_evseg.result import pyramids
from napari_evseg.result.lessons.cells import LOGITS
from napari_evseg.result.lessons.kernel import LEAST_LIKENESS, TaughtMap
from napari_evseg.result.lessons.learner import Learner
from napari_evseg.result.pyramids import strips
from napari_evseg.result.records.classes import (
    BACKGROUND,
    FIRST_TISSUE,
    OTHER_CLASS,
    TUMOR,
    TUMOR_CLASS,
    UNLABELLED,
    code_in,
    legend_of,
    name_of_model_class,
)
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.records.lesson import Lesson
from napari_evseg.result.store.store import Store
from napari_evseg.result.tissue import Flags, Tissue
from src_models.windows import Box, Pixels, is_tumor

_RIM_CELLS = 3  # The feature map reaches a little way into the glass.
_CLASS_STRIDE = 4  # Taught classes are smooth, so they are decided for squares of this side.


class Composed(NamedTuple):
    """The labels of a box. `classes` is None unless they were asked for and there are some."""

    tumor: Flags
    classes: Pixels | None
    taught_pixels: tuple[int, int]
    """The tumor that the lesson added to the model's, and the tumor that it removed."""


class Composer:
    """Computes any box of a result's labels. From the bottom up: the model, a lesson, the marks."""

    def __init__(
        self, store: Store, threshold: float, corrections: Corrections, *, with_lesson: bool = True
    ) -> None:
        self._store, self.threshold, self.corrections = store, threshold, corrections
        self._tissue, self._learner = Tissue(store), Learner(store)
        self.teaching, self._with_lesson = self._learner.teaching(corrections), with_lesson
        given = self.teaching.lesson.classes if self.teaching else []
        self.legend = legend_of([*store.provenance.model.class_names, *given, *corrections.tissues])

    @cached_property
    def lesson(self) -> Lesson | None:
        return self._learner.lesson(self.corrections) if self._with_lesson else None

    @cached_property
    def taught(self) -> TaughtMap | None:
        return self._learner.taught_map(self.lesson) if self.lesson else None

    def without_lesson(self) -> "Composer":
        return Composer(self._store, self.threshold, self.corrections, with_lesson=False)

    def may_hold_tissue(self, box: Box) -> bool:
        """Whether a lesson or a class may show in a box, though its probability is all 0."""
        if not (self.teaching or self.legend):
            return False
        runs_glass = not self._store.provenance.settings.detect_tissue
        return runs_glass or self._tissue.is_near(box, _RIM_CELLS)

    def may_hold_labels(self, chunk: Box) -> bool:
        """Whether a chunk of level 0 may hold tumor or a class."""
        return (
            self._store.has_pixels(pyramids.PROBABILITY, chunk)
            or self.corrections.touches(chunk, self._store.frame.downsample)
            or self.may_hold_tissue(chunk)
        )

    def compose(
        self, box: Box, level: int = 0, *, with_classes: bool = True, marks: Pixels | None = None
    ) -> Composed:
        """Compute the labels in a box of one level. Give its `marks` if they are drawn already."""
        store, scale = self._store, self._store.frame.at_level(level).downsample
        probability = store.read_pixels(pyramids.PROBABILITY, box, level)
        tumor, taught_pixels = is_tumor(probability, self.threshold), (0, 0)
        with_classes = with_classes and bool(self.legend)
        if not probability.size:
            return Composed(tumor, probability if with_classes else None, taught_pixels)
        if self.taught or with_classes:
            is_segmented = store.read_pixels(pyramids.COVERAGE, box, level) == pyramids.SEGMENTED
        if self.taught:
            own, tumor = tumor, self._shifted(self.taught, probability, box, level) & is_segmented
            tumor &= self._tissue.open_to_tumor(box, level)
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
            classes *= is_segmented & self._tissue.flags(box, level)
            np.copyto(classes, TUMOR_CLASS.code, where=tumor)
        return Composed(tumor, classes, taught_pixels)

    def _shifted(self, taught: TaughtMap, probability: Pixels, box: Box, level: int) -> Flags:
        """Threshold the shifted logit. The shift is smooth, so the outline keeps its detail."""
        last_below = min(int(self.threshold * 255), 254)
        margins = LOGITS[last_below : last_below + 2].mean() - LOGITS
        shift, tumor = taught.shift(box, 2**level), np.empty(box.shape, bool)
        for rows in (strip.within(box) for strip in strips(box)):
            np.greater(shift[rows], margins.take(probability[rows]), out=tumor[rows])
        return tumor

    def _classes(self, box: Box, level: int) -> Pixels:
        """Return each pixel's class if it is tissue: the lesson's, or else the model's."""
        classes = np.full(box.shape, OTHER_CLASS.code, np.uint8)
        if own := self._store.provenance.model.tissue_classes:
            named = [code_in(self.legend, name_of_model_class(name)) for name in own]
            codes = np.array([OTHER_CLASS.code, *named], np.uint8)
            numbers = self._store.read_pixels(pyramids.MODEL_CLASSES, box, level)
            for rows in (strip.within(box) for strip in strips(box)):
                classes[rows] = codes.take(numbers[rows])
        if self.taught and self.taught.fit.classes:
            taught = self._taught_classes(self.taught, box, level)
            np.copyto(classes, taught, where=taught > 0)
        return classes

    def _taught_classes(self, taught: TaughtMap, box: Box, level: int) -> Pixels:
        """Return the code that a lesson gives each pixel, or 0 where it resembles no example."""
        stride = max(2, _CLASS_STRIDE >> level)
        coarse, pixel_size = box.coarsened(stride), stride << level
        classes = np.zeros(coarse.shape, np.uint8)
        likeness, *scores = taught.class_scores(coarse, pixel_size)
        best = np.where(likeness > LEAST_LIKENESS, np.float32(-np.inf), np.float32(np.inf))
        for name, score in zip(taught.fit.classes, scores, strict=True):
            np.copyto(classes, code_in(self.legend, name), where=score > best)
            np.maximum(best, score, out=best)
        return classes.repeat(stride, 1).repeat(stride, 0)[box.within(coarse.scaled(stride))]

    @cached_property
    def _codes_of_marks(self) -> Pixels:
        named = [code_in(self.legend, name) for name in self.corrections.tissues]
        return np.array([0] * FIRST_TISSUE + named, np.uint8)
