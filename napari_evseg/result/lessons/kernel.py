"""Kernel ridge regression on a lesson's examples, and its scores on a slide.

It changes only what resembles the examples. The kernel has a second, local part, since a mark says
most about its own surroundings. Without it, marks that disagree about look-alike tissue in
different places would pull the whole slide to and fro.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage
from scipy.spatial.distance import cdist

from napari_evseg.result.blas import one_blas_thread
from napari_evseg.result.lessons.cells import ABSENT, LOGIT_SCALE, CellTable, unit_vectors
from napari_evseg.result.pyramids import spread
from napari_evseg.result.records.classes import Legend, code_in, legend_of
from napari_evseg.result.records.lesson import AS_TUMOR, FIRST_CLASS, Lesson, SlideExamples
from src_models.windows import Box, Floats

SHARPNESS, RIDGE, TARGET_LOGIT = 4.5, 1, 2.5
_LOCAL_WEIGHTS = 0.25, 1
"""The local part's weight where a slide's marks all agree, and where each is contradicted."""
_CONTRADICTING = 0.1  # The kernel's value for an opposite example that counts in full.
_LOCAL_SHARPNESS, _LOCAL_CELLS = 2, 16
_LOCAL_REACH = 4 * _LOCAL_CELLS
LEAST_LIKENESS = 0.5
"""Tissue gets a class only if the cosine to the nearest example of any class is above this."""
SHIFT, LIKENESS, CLASS_SCORES = 0, 1, slice(2, None)
"""The columns of `KernelFit.scores`."""
_FLOOR = np.float32(np.exp(-SHARPNESS))
_UNHEARD = 1e6  # A ridge that takes an example out of the fit.
_ROWS_AT_ONCE = 256  # So that the kernel's values stay in the processor's cache.
_SHIFT_SIGMA, _CLASS_SIGMA, _REACH = 1, 1.5, 3  # in cells
_TILE = 32
"""Cells are scored in fixed tiles, since rounding depends on which are scored together."""


def kernel(first: Floats, second: Floats) -> Floats:
    """Compare unit vectors. Unrelated ones give 0, or each mark would shift the whole slide."""
    return np.exp(SHARPNESS * (first @ second.T - 1)) - _FLOOR


def _local_kernel(first: Floats, second: Floats, places: Floats, other_places: Floats) -> Floats:
    """Compare unit vectors on one slide, both by likeness and by their rows and columns."""
    alike = np.exp(_LOCAL_SHARPNESS * (first @ second.T - 1)) - np.exp(-_LOCAL_SHARPNESS)
    squares = cdist(places, other_places, "sqeuclidean").astype(np.float32)
    return np.asarray(alike * np.exp(squares / (-2 * _LOCAL_CELLS**2)), np.float32)


def _local_weight(alike: Floats, is_tumor: NDArray[np.bool_]) -> float:
    """Weigh the local part. Examples that resemble opposite ones say less of far tissue."""
    opposed = (alike * np.not_equal.outer(is_tumor, is_tumor)).max(1) / _CONTRADICTING
    return float(np.interp(opposed.clip(0, 1).mean(), (0, 1), _LOCAL_WEIGHTS))


class KernelFit:
    """What a lesson says of any cell: how to shift the model's logit, and which class it is.

    `slide` is the key of the slide that it is applied to, and `centre` that of its `CellTable`.
    `classes` name the class scores.
    """

    @one_blas_thread()
    def __init__(self, lesson: Lesson, slide: str, centre: Floats) -> None:
        slides = sorted(
            lesson.slides, key=lambda part: (part.slide, part.packed, part.packed_places)
        )
        legend = legend_of(lesson.classes)
        examples = np.concatenate([part.examples for part in slides])
        codes = np.concatenate([_class_codes(part, legend) for part in slides])
        is_guess = np.concatenate([np.full(len(part.examples), not part.marks) for part in slides])
        order = np.argsort(codes == 0, kind="stable")  # Those that have a class come first.
        examples, codes, is_guess = examples[order], codes[order], is_guess[order]
        taught = [kind for kind in legend if kind.code in codes]
        self.classes, self._named = [kind.name for kind in taught], int(np.count_nonzero(codes))
        self.vectors, self._centre = unit_vectors(examples["features"], centre), centre

        alike = kernel(self.vectors, self.vectors)
        ridges = np.where(is_guess, _UNHEARD, RIDGE).astype(np.float32)
        system = alike + np.diag(ridges)
        keys, places = (
            np.concatenate(part)[order] for part in zip(*map(_places, slides), strict=True)
        )
        is_tumor, local = examples["label"] == AS_TUMOR, np.zeros(len(keys), np.float32)
        for key in set(keys.tolist()) - {""}:
            own = np.flatnonzero(keys == key)
            pairs, vectors = np.ix_(own, own), self.vectors[own]
            local[own] = weight = _local_weight(alike[pairs], is_tumor[own])
            system[pairs] += weight * _local_kernel(vectors, vectors, places[own], places[own])
        self.factor: Floats = linalg.cholesky(system, lower=True)
        targets = np.where(is_tumor, TARGET_LOGIT, -TARGET_LOGIT)
        residuals = ((targets - examples["logit"] / LOGIT_SCALE) * ~is_guess).astype(np.float32)
        weights = np.zeros((len(codes), 2 + len(taught) if taught else 1), np.float32)
        weights[:, SHIFT] = linalg.cho_solve((self.factor, True), residuals)
        if named := self._named:  # A plain "not tumor" says nothing of the class.
            wanted = np.equal.outer(codes[:named], [kind.code for kind in taught]).astype(
                np.float32
            )
            system = alike[:named, :named] + RIDGE * np.eye(named, dtype=np.float32)
            weights[:named, CLASS_SCORES] = linalg.cho_solve(linalg.cho_factor(system), wanted)
        self._here = np.flatnonzero(keys == slide)
        self._places = places[self._here]
        self._local_weights = (local * weights[:, SHIFT])[self._here]
        self._weights = weights * _FLOOR
        self._sharpened = np.ascontiguousarray(SHARPNESS * self.vectors.T)
        self.width = weights.shape[1]

    @one_blas_thread()
    def scores(self, features: NDArray[np.int8], places: NDArray[np.intp]) -> Floats:
        """Return a row for each cell: its shift and, with classes, its likeness and their scores.

        `places` are the cells' rows and columns.
        """
        vectors = unit_vectors(features, self._centre)
        scores = np.empty((len(vectors), self.width), np.float32)
        for start in range(0, len(vectors), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            # `kernel` with its constants taken out of the loop, which is most of a slide's time.
            values = vectors[rows] @ self._sharpened
            likeness = values[:, : self._named].max(1, initial=0) / SHARPNESS
            scores[rows] = np.exp(values, out=values) @ self._weights
            if self._named:
                scores[rows, LIKENESS] = likeness
            scores[rows, SHIFT] += self._local_shift(vectors[rows], places[rows].astype(np.float32))
        return scores - self._weights.sum(0)

    def _local_shift(self, vectors: Floats, places: Floats) -> Floats:
        nearest = self._places.clip(places.min(0), places.max(0))
        near = np.flatnonzero(np.abs(self._places - nearest).max(1) < _LOCAL_REACH)
        examples = self.vectors[self._here[near]]
        shares = _local_kernel(vectors, examples, places, self._places[near])
        return shares @ self._local_weights[near]


def _places(slide: SlideExamples) -> tuple[NDArray[np.str_], Floats]:
    """Return each example's slide, row and column. The slide is "" if its place is unknown."""
    count, places = len(slide.examples), slide.places
    if not len(places):
        return np.full(count, ""), np.zeros((count, 2), np.float32)
    return np.full(count, slide.slide), np.c_[places["row"], places["column"]].astype(np.float32)


def _class_codes(slide: SlideExamples, legend: Legend) -> NDArray[np.intp]:
    """Return each example's code in the legend, or 0 if it is only tumor or not tumor."""
    codes = [0] * FIRST_CLASS + [code_in(legend, name) for name in slide.classes]
    return np.array(codes)[slide.examples["label"]]


class TaughtMap:
    """A lesson's scores on one slide, smoothed over the cells and spread over the pixels.

    Each tile of cells is scored when it is first needed. With a `step` above 1, only every so many
    cells are, which gives a quick, coarse picture.
    """

    def __init__(self, table: CellTable, fit: KernelFit, step: int = 1) -> None:
        self.table, self.fit, self._step = table, fit, step
        self._first = first = min(step // 2, min(table.index.shape) - 1)
        self._index = table.index[first::step, first::step]
        self._tiles: dict[tuple[int, int], Floats] = {}

    def shift(self, box: Box, pixel_size: int = 1) -> Floats:
        """Return what to add to the model's logit, in pixels `pixel_size` times the mask's."""
        return self._spread(self.shift_of_cells, box, pixel_size)

    def class_scores(self, box: Box, pixel_size: int) -> Floats:
        """Return the likeness to the nearest example and the class scores, as planes."""
        return self._spread(self._classes_of_cells, box, pixel_size)

    def shift_of_cells(self, cells: Box) -> Floats:
        """Return the shift of each cell. It is 0 on glass, on ink and where nothing was run."""
        smooth = self._smoothed(cells, slice(SHIFT, SHIFT + 1), _SHIFT_SIGMA)[0]
        return smooth * (self._index[cells.slices] != ABSENT)

    def _classes_of_cells(self, cells: Box) -> Floats:
        return self._smoothed(cells, slice(SHIFT + 1, self.fit.width), _CLASS_SIGMA)

    def _spread(self, read: Callable[[Box], Floats], box: Box, pixel_size: int) -> Floats:
        cell_pixels = self.table.cell_pixels * self._step / pixel_size
        return spread(read, self._index.shape, cell_pixels, box)

    def _smoothed(self, cells: Box, columns: slice, sigma: float) -> Floats:
        """Return the Gaussian mean of the scores of the cells around that are present."""
        around = cells.grown(_REACH) & Box(0, 0, *self._index.shape)
        planes = np.zeros((1 + columns.stop - columns.start, *around.shape), np.float32)
        planes[0] = self._index[around.slices] != ABSENT
        for part in around.cut(_TILE, _TILE):
            if planes[0][part.within(around)].any():
                cell = part.top // _TILE, part.left // _TILE
                inside = part.within(Box.cell(*cell).scaled(_TILE))
                planes[(slice(1, None), *part.within(around))] = self._tile(cell)[columns, *inside]
        planes = ndimage.gaussian_filter(
            planes, sigma / self._step, mode="constant", radius=_REACH, axes=(1, 2)
        )[(slice(None), *cells.within(around))]
        return planes[1:] / planes[0].clip(1e-6)

    def _tile(self, cell: tuple[int, int]) -> Floats:
        if cell not in self._tiles:
            rows = self._index[Box.cell(*cell).scaled(_TILE).slices]
            scores, is_present = np.zeros((self.fit.width, *rows.shape), np.float32), rows != ABSENT
            places = self._first + self._step * (np.argwhere(is_present) + np.multiply(cell, _TILE))
            scores[:, is_present] = self.fit.scores(self.table.features[rows[is_present]], places).T
            self._tiles[cell] = scores
        return self._tiles[cell]
