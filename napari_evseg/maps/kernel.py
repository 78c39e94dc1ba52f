"""Kernel ridge regression on a lesson's examples, which changes only what resembles them."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from napari_evseg.blas import one_blas_thread
from napari_evseg.maps.cell_table import LOGIT_SCALE, unit_vectors
from napari_evseg.store.legend import Legend, code_in, legend_of
from napari_evseg.store.lesson import AS_TUMOR, FIRST_CLASS, Lesson, SlideExamples
from src_models.windows import Floats

SHARPNESS, RIDGE, TARGET_LOGIT = 4.5, 1, 2.5
LEAST_LIKENESS = 0.5
"""Tissue gets a class only if the cosine to the nearest example of any class is above this."""
SHIFT, LIKENESS, CLASS_SCORES = 0, 1, slice(2, None)
"""The columns of `Fit.scores`."""
_FLOOR = np.float32(np.exp(-SHARPNESS))
_UNHEARD = 1e6  # A ridge that takes an example out of the fit.
_ROWS_AT_ONCE = 256  # So that the kernel's values stay in the processor's cache.


def kernel(first: Floats, second: Floats) -> Floats:
    """Of unit vectors. It is 0 for unrelated ones, or each mark would shift the whole slide."""
    return np.exp(SHARPNESS * (first @ second.T - 1)) - _FLOOR


class Fit:
    """What a lesson says of any cell: how to shift the model's logit, and which class it is.

    `classes` are the names of the class scores.
    """

    @one_blas_thread()
    def __init__(self, lesson: Lesson) -> None:
        slides = sorted(lesson.slides, key=lambda one: (one.slide, one.packed))
        legend = legend_of(lesson.classes)
        examples = np.concatenate([one.examples for one in slides])
        codes = np.concatenate([_class_codes(one, legend) for one in slides])
        is_guess = np.concatenate([np.full(len(one.examples), not one.marks) for one in slides])
        order = np.argsort(codes == 0, kind="stable")  # Those that have a class come first.
        examples, codes, is_guess = examples[order], codes[order], is_guess[order]
        taught = [one for one in legend if one.code in codes]
        self.classes, self._named = [one.name for one in taught], int(np.count_nonzero(codes))
        self.vectors = unit_vectors(examples["features"])

        alike = kernel(self.vectors, self.vectors)
        ridges = np.where(is_guess, _UNHEARD, RIDGE).astype(np.float32)
        self.factor: Floats = linalg.cholesky(alike + np.diag(ridges), lower=True)
        targets = np.where(examples["label"] == AS_TUMOR, TARGET_LOGIT, -TARGET_LOGIT)
        residuals = ((targets - examples["logit"] / LOGIT_SCALE) * ~is_guess).astype(np.float32)
        weights = np.zeros((len(codes), 2 + len(taught) if taught else 1), np.float32)
        weights[:, SHIFT] = linalg.cho_solve((self.factor, True), residuals)
        if named := self._named:  # A plain "not tumor" says nothing of the class.
            wanted = np.equal.outer(codes[:named], [one.code for one in taught]).astype(np.float32)
            system = alike[:named, :named] + RIDGE * np.eye(named, dtype=np.float32)
            weights[:named, CLASS_SCORES] = linalg.cho_solve(linalg.cho_factor(system), wanted)
        self._weights = weights * _FLOOR
        self._sharpened = np.ascontiguousarray(SHARPNESS * self.vectors.T)
        self.width = weights.shape[1]

    @one_blas_thread()
    def scores(self, features: NDArray[np.int8]) -> Floats:
        """A row for each cell: its shift and, with classes, its likeness and their scores."""
        vectors = unit_vectors(features)
        scores = np.empty((len(vectors), self.width), np.float32)
        for start in range(0, len(vectors), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            # `kernel` with its constants taken out of the loop, which is most of a slide's time.
            values = vectors[rows] @ self._sharpened
            likeness = values[:, : self._named].max(1, initial=0) / SHARPNESS
            scores[rows] = np.exp(values, out=values) @ self._weights
            if self._named:
                scores[rows, LIKENESS] = likeness
        return scores - self._weights.sum(0)


def _class_codes(slide: SlideExamples, legend: Legend) -> NDArray[np.intp]:
    """Each example's code in the legend, or 0 if it is only tumor or not tumor."""
    codes = [0] * FIRST_CLASS + [code_in(legend, name) for name in slide.classes]
    return np.array(codes)[slide.examples["label"]]
