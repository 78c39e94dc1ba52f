"""Where to mark next: the spot whose answer is expected to change the most tissue."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage, special

from napari_evseg.blas import one_blas_thread
from napari_evseg.maps.cell_table import ABSENT, cell_table, unit_vectors
from napari_evseg.maps.examples import owners_of_cells
from napari_evseg.maps.kernel import SHARPNESS, SHIFT, TARGET_LOGIT, Fit, kernel
from napari_evseg.maps.mask import Mask
from napari_evseg.store.frames import Point
from src_models.windows import Floats

_CANDIDATES, _WITNESSES = 1000, 1500
_DAB_NOISE = 0.5  # The ridge, shared by the cells of a dab, and what it changes only nearby.
_TRUST = 0.7  # A model is surer than it should be on tissue that needs teaching.
_APART_CELLS = 10
_AROUND = np.argwhere(np.ones((3, 3))) - 1


def where_next(mask: Mask, shown: Sequence[Point] = ()) -> Point | None:
    """The best spot that is not marked, and not near one that was `shown`. None if there is none.

    For a sample of spots, it works out how many of a sample of cells each answer would turn, and
    weighs the two answers by their chances.
    """
    table, taught = cell_table(mask.store), mask.composer.taught
    is_free = owners_of_cells(mask.store, table, mask.corrections) == ABSENT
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
    witnesses = rng.choice(np.argwhere(table.index != ABSENT), _WITNESSES)
    asked, others = (unit_vectors(table.features[table.index[*one.T]]) for one in (dabs, witnesses))
    asked = asked.reshape(len(spots), len(_AROUND), -1).mean(1)
    pull = _pull(asked, others, taught.fit if taught else None)
    here, there = margins(dabs).reshape(len(spots), -1).mean(1), margins(witnesses)
    turned = sum(
        special.expit(_TRUST * here * answer)
        * ((there + pull * (TARGET_LOGIT * answer - here)[:, None] > 0) != (there > 0)).sum(1)
        for answer in (1, -1)
    )
    # Where no answer would turn anything, the most doubtful spot is the best.
    y, x = (spots[np.argmax(turned - np.abs(here) / 100)] + 0.5) * table.downsample
    return Point(float(x), float(y))


@one_blas_thread()
def _pull(asked: Floats, others: Floats, fit: Fit | None) -> Floats:
    """How much of a change at each asked spot would reach each of the other cells."""
    shared, own = kernel(asked, others), np.exp(SHARPNESS * (np.square(asked).sum(1) - 1))
    if fit:  # What the lesson knows already cannot be learnt again.
        known, known_of_others = (
            linalg.solve_triangular(fit.factor, kernel(fit.vectors, one), lower=True)
            for one in (asked, others)
        )
        shared, own = shared - known.T @ known_of_others, (own - np.square(known).sum(0)).clip(0)
    return shared / (own + _DAB_NOISE)[:, None]
