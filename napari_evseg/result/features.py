"""The feature map, and how familiar the tissue is to the model. A model need not give either.

The feature map holds what the model saw in each cell of tissue, as a short vector. Familiarity is
how like the model's training data each window looks, in kind and in scale.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_evseg.result.records.windows import State, WindowRecords, has_outputs, unpack_unreadable
from napari_evseg.result.store import layout
from napari_evseg.result.store.store import Store
from napari_evseg.result.tissue import sample_cells
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import BLURRED_PERCENT, TISSUE
from src_models.outputs import FEATURE_SCALE, ZOOM_TOLERANCE
from src_models.windows import Box, Floats, Pixels

Quantised = NDArray[np.int8]
Scores = NDArray[np.float16]
_RIM_CELLS = 2
_UNFAMILIARITY, _ZOOM = range(2)


class Features(NamedTuple):
    """The feature vectors of a box of cells."""

    values: Floats
    """(y, x, 64), and zeros where a cell is not `present`."""
    present: NDArray[np.bool_]
    """False on glass, and where the slide was not segmented or could not be read."""


class FeatureMap:
    """A vector for each square cell, from the slide's origin on. Get it from `Result.features`.

    Windows overlap, so each cell is taken from the window whose centre is nearest to it.
    """

    def __init__(self, store: Store) -> None:
        self._store, provenance = store, store.provenance
        side = provenance.model.feature_side
        cell_pixels = provenance.settings.window / side
        self.shape = layout.feature_shape(provenance)
        self.cell_microns = cell_pixels * provenance.settings.mpp
        y, x = provenance.downsample
        self.downsample = cell_pixels * y, cell_pixels * x
        """The slide's level-0 pixels in a cell, along y and x."""
        self._rows, self._columns = (store.grid.cells_along(axis, side) for axis in (0, 1))

    def read(self, box: Box | None = None) -> Features:
        """Read the part of a box of cells that lies on the map, or all of the map.

        A cell takes 256 bytes in memory, so read a large slide by its `boxes`.
        """
        stored = self._store.read(layout.FEATURES, box)
        present = np.asarray(stored.any(-1))
        return Features(np.divide(stored, FEATURE_SCALE, dtype=np.float32), present)

    def boxes(self) -> list[Box]:
        """List boxes of cells that are each quick to read, and hold all that is present."""
        return list(self.chunks(self._store.read_states()).values())

    def chunks(self, states: Pixels) -> dict[str, Box]:
        """Return the chunks that windows in these states have written to, by name."""
        ran, side = has_outputs(states), layout.FEATURE_CHUNK
        return {
            f"{layout.FEATURES}/{box.top // side}/{box.left // side}/0": box
            for box in Box(0, 0, *self.shape).cut(side, side)
            if ran[self._windows_of(box).slices].any()
        }

    def _windows_of(self, cells: Box) -> Box:
        """Return the windows that these cells are taken from."""
        rows = self._rows.windows[cells.top : cells.bottom].tolist()
        columns = self._columns.windows[cells.left : cells.right].tolist()
        return Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1)

    def places_in_windows(self, cells: Box) -> NDArray[np.intp]:
        """Number each of these cells by its place in its window, counted row by row."""
        rows, columns = self._rows.cells[cells.slices[0]], self._columns.cells[cells.slices[1]]
        return rows[:, None] * self._store.provenance.model.feature_side + columns

    def write(self, windows: Box, records: WindowRecords, features: Quantised) -> None:
        """Store the (y, x, side, side, 64) `features` of those `windows` that have been run."""
        top, bottom = np.searchsorted(self._rows.windows, (windows.top, windows.bottom)).tolist()
        left, right = np.searchsorted(self._columns.windows, (windows.left, windows.right)).tolist()
        box = Box(top, left, bottom, right)
        if not all(box.shape):
            return
        owners = np.ix_(
            self._rows.windows[top:bottom] - windows.top,
            self._columns.windows[left:right] - windows.left,
        )
        rows, columns = np.ix_(self._rows.pixels[top:bottom], self._columns.pixels[left:right])
        cells = np.ix_(self._rows.cells[top:bottom], self._columns.cells[left:right])
        values = features[*owners, *cells]
        values[..., 0] += ~values.any(-1)  # Zeros mean that a cell is absent.

        # The lumen of a gland is glass to the tissue map, and tumor to the model.
        probability, window = records["outputs"]["probability"], self._store.grid.window
        side = probability.shape[-1]
        is_kept = probability[*owners, rows * side // window, columns * side // window] > 127
        is_kept |= self._is_near_tissue(box)
        for y, x in np.argwhere(records["state"] == State.UNREADABLE).tolist():
            lost = unpack_unreadable(records["unreadable"][y, x], window)
            is_kept &= ~((owners[0] == y) & (owners[1] == x) & lost[rows, columns])
        values *= is_kept[..., None]
        self._store.write(layout.FEATURES, box, values, has_outputs(records["state"])[owners])

    def _is_near_tissue(self, box: Box) -> NDArray[np.bool_]:
        if not self._store.provenance.settings.detect_tissue:
            return np.ones(box.shape, bool)
        around = box.grown(_RIM_CELLS) & Box(0, 0, *self.shape)
        is_tissue = sample_cells(self._store.cells, around, self.cell_microns) == TISSUE
        return ndimage.maximum_filter(is_tissue, 2 * _RIM_CELLS + 1)[box.within(around)]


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


class Familiarity:
    """Each window's unfamiliarity and zoom, which `evseg/familiarity` gathers from the records."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @staticmethod
    def scores_in(records: WindowRecords) -> Scores:
        """Gather the two scores of each record, along a last axis."""
        outputs = records["outputs"]
        scores = np.stack([outputs["unfamiliarity"], outputs["zoom"]], -1)
        scores[outputs["unfamiliarity"] == 0] = np.nan  # The model never saw an unreadable window.
        return scores

    def save(self, states: Pixels, scored: Iterable[tuple[Box, Scores]]) -> None:
        """Store what `scores_in` gave for some boxes of windows."""
        for windows, scores in scored:
            self._scores[windows.slices] = scores
        self._scores[~has_outputs(states)] = 0
        self._store.write(layout.FAMILIARITY, self._store.grid.windows, self._scores)

    def of_tissue(self) -> TissueScores:
        """Give each cell of the tissue map the score of the window whose centre is nearest."""
        provenance, cells = self._store.provenance, self._store.cells
        mpp = provenance.settings.mpp
        centres = ((np.arange(count) + 0.5) * CELL_MICRONS / mpp for count in cells.shape)
        owners = (provenance.grid.nearest_along(axis, at) for axis, at in enumerate(centres))
        values = self._of_run_windows(_UNFAMILIARITY)[np.ix_(*owners)]
        is_tissue = cells == TISSUE
        # A picture in which nothing counts as tissue is judged by all of it that was run.
        if not np.isnan(values[is_tissue]).all():
            values[~is_tissue] = np.nan
        y, x = provenance.slide.pixel_size
        return TissueScores(values, (CELL_MICRONS / y, CELL_MICRONS / x))

    def likely_mpp(self) -> float | None:
        """Estimate the slide's resolution from its nuclei. None if the stated one fits them.

        Blur makes nuclei look large, so nothing is concluded from a blurred scan.
        """
        provenance = self._store.provenance
        if provenance.blurred_percent >= BLURRED_PERCENT:
            return None
        zooms = self._of_run_windows(_ZOOM)
        zooms = zooms[np.isfinite(zooms)]
        if not zooms.size or abs(zoom := float(np.median(zooms))) <= ZOOM_TOLERANCE:
            return None
        return float(provenance.slide.mpp / 2**zoom)

    @cached_property
    def _scores(self) -> Scores:
        return self._store.read(layout.FAMILIARITY)

    def _of_run_windows(self, which: int) -> Floats:
        ran = has_outputs(self._store.read_states())
        return np.where(ran, self._scores[..., which].astype(np.float32), np.float32(np.nan))
