"""How like the model's training data the tissue looks, in kind and in scale."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_evseg.slides.focus import BLURRED_PERCENT
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE
from napari_evseg.store import layout
from napari_evseg.store.store import Store
from napari_evseg.store.window_records import WindowRecords, has_outputs
from src_models.outputs import ZOOM_TOLERANCE
from src_models.windows import Floats

_UNFAMILIARITY, _ZOOM = range(2)


@dataclass(frozen=True)
class TissueScores:
    """How unfamiliar each cell of tissue is, as a small map that starts at the slide's origin."""

    values: Floats
    """(y, x). Above 1 is unfamiliar, and NaN is not segmented tissue that could be judged."""
    downsample: tuple[float, float]
    """The slide's level-0 pixels in a cell, along y and x."""
    cell_microns: float = CELL_MICRONS

    @property
    def unfamiliar(self) -> NDArray[np.bool_]:
        return self.values > 1

    @property
    def percent(self) -> float | None:
        """The share of the judged cells that are unfamiliar. None if no cell was judged."""
        judged = np.count_nonzero(~np.isnan(self.values))
        return float(100 * np.count_nonzero(self.unfamiliar) / judged) if judged else None


def scores_of(records: WindowRecords) -> NDArray[np.float16]:
    """Each window's unfamiliarity and zoom, which `evseg/familiarity` holds in one piece."""
    outputs = records["outputs"]
    scores = np.stack([outputs["unfamiliarity"], outputs["zoom"]], -1)
    scores[outputs["unfamiliarity"] == 0] = np.nan  # The model never saw a window that was lost.
    return scores


def unfamiliarity_map(store: Store) -> TissueScores:
    """Each cell of the tissue map gets the score of the window whose centre is nearest."""
    provenance, cells = store.provenance, store.cells
    centres = ((np.arange(n) + 0.5) * CELL_MICRONS / provenance.settings.mpp for n in cells.shape)
    owners = (store.grid.nearest_along(axis, places) for axis, places in enumerate(centres))
    values = _window_scores(store, _UNFAMILIARITY)[np.ix_(*owners)]
    is_tissue = cells == TISSUE
    # A picture in which nothing counts as tissue is judged by all of it that was run.
    if not np.isnan(values[is_tissue]).all():
        values[~is_tissue] = np.nan
    y, x = provenance.slide.pixel_size
    return TissueScores(values, (CELL_MICRONS / y, CELL_MICRONS / x))


def likely_mpp(store: Store) -> float | None:
    """The slide's resolution by the size of its nuclei, if the stated one does not fit them.

    Blur makes nuclei look large, so nothing is concluded from a blurred scan.
    """
    if store.provenance.blurred_percent >= BLURRED_PERCENT:
        return None
    zooms = _window_scores(store, _ZOOM)
    zooms = zooms[np.isfinite(zooms)]
    if not zooms.size or abs(zoom := float(np.median(zooms))) <= ZOOM_TOLERANCE:
        return None
    return float(store.provenance.slide.mpp / 2**zoom)


def _window_scores(store: Store, which: int) -> Floats:
    ran = has_outputs(store.read(store.states))
    scores = store.read(store.array(layout.FAMILIARITY))[..., which].astype(np.float32)
    return np.where(ran, scores, np.float32(np.nan))
