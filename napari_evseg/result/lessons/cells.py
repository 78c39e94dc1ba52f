"""All cells of the feature map in memory, each with what the model made of it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logit

from napari_evseg.result import pyramids
from napari_evseg.result.features import FeatureMap
from napari_evseg.result.store import layout
from napari_evseg.result.store.files import file_version
from napari_evseg.result.store.store import Store, chunk_name
from napari_evseg.result.tissue import sample_cells
from napari_evseg.slides.tissue import INK
from src_models.outputs import FEATURE_WIDTH
from src_models.windows import Box, Floats

LOGIT_LIMIT, LOGIT_SCALE = 3, 40
"""A stored logit is the logit times the scale, as a signed byte."""
LOGITS: Floats = np.asarray(
    LOGIT_LIMIT * np.tanh(logit((np.arange(256) + 0.5) / 256) / LOGIT_LIMIT), np.float32
)
"""The logit of each stored probability. It levels off, so that marks can outweigh a sure model."""
ABSENT = -1
_PROBABILITY_LEVEL = 2  # Our own models draw their masks at this level.
_PLACES_IN_CELL = 0.25, 0.75
_DOUBT_IN_WINDOWS = 8  # In a few windows, what a place has in common is mostly its tissue.
_SHARED_PART = 0.6
"""How much of the slide's mean feature is left out of comparisons, for any features but ours.

Ours are centred on real tissue. In others all tissue may share a direction, so that all of it would
look alike. Taking out the whole mean would leave only noise on a slide of one kind of tissue.
"""


@dataclass(frozen=True, eq=False)
class CellTable:
    """The features and the logit of each cell of tissue: 65 bytes, or 34 MB for 200 mm²."""

    index: NDArray[np.int32]
    """(y, x): each cell's row in `features` and `logits`, or ABSENT."""
    features: NDArray[np.int8]
    logits: NDArray[np.int8]
    cell_pixels: float
    """A cell's side in pixels of the mask."""
    downsample: tuple[float, float]
    """The slide's level-0 pixels in a cell, along y and x."""
    centre: Floats
    """The point from which features are compared on this slide, a lesson's examples too."""

    def vectors(self, rows: NDArray[np.integer] | slice) -> Floats:
        """Return the features of some rows as unit vectors."""
        return unit_vectors(self.features[rows], self.centre)

    def margins(self, rows: NDArray[np.integer], threshold: float) -> Floats:
        """Return how far the model's logit lies above the threshold, at some rows."""
        above = self.logits[rows] / np.float32(LOGIT_SCALE) - LOGITS[int(threshold * 255)]
        return np.asarray(above)


def cell_table(store: Store) -> CellTable:
    """Return the table of a result's feature map. It is read again once a run has added to it."""
    coarsest = chunk_name(pyramids.PROBABILITY, Box.cell(0, 0), len(store.shapes) - 1)
    version = [file_version(store.path / name) for name in (layout.STATES_CHUNK, coarsest)]
    return store.memo.get("cells", version, lambda: _read(store))


def unit_vectors(features: NDArray[np.int8], centre: Floats) -> Floats:
    """Return the features' directions from a centre, by which alone they are compared."""
    vectors = features - centre
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors).clip(1))[:, None]
    return vectors


def _read(store: Store) -> CellTable:
    feature_map = FeatureMap(store)
    cell_pixels = feature_map.cell_microns / store.frame.mpp
    index, count = np.full(feature_map.shape, ABSENT, np.int32), 0
    features, logits = [np.zeros((0, FEATURE_WIDTH), np.int8)], [np.zeros(0, np.int8)]
    places = [np.zeros(0, np.intp)]
    for box in feature_map.boxes():
        stored = store.read(layout.FEATURES, box)
        is_kept = stored.any(-1) & (sample_cells(store.cells, box, feature_map.cell_microns) != INK)
        is_kept &= _sampled(store, pyramids.COVERAGE, box, cell_pixels).any((1, 3))
        probabilities = _sampled(store, pyramids.PROBABILITY, box, cell_pixels)
        mean = LOGITS[probabilities].mean((1, 3))[is_kept]
        index[box.slices][is_kept] = np.arange(count, count := count + len(mean))
        features.append(stored[is_kept])
        places.append(feature_map.places_in_windows(box)[is_kept])
        logits.append(np.rint(mean * LOGIT_SCALE).astype(np.int8))
    model, centre = store.provenance.model, np.zeros(FEATURE_WIDTH, np.float32)
    _remove_place(features, places, model.feature_side**2)
    joined = np.concatenate(features)
    if count and (model.encoder or not model.has_evidence):
        centre += _SHARED_PART * joined.mean(0)
    return CellTable(
        index, joined, np.concatenate(logits), cell_pixels, feature_map.downsample, centre
    )


def _remove_place(
    features: list[NDArray[np.int8]], places: list[NDArray[np.intp]], count: int
) -> None:
    """Take out what the cells at one place in their windows have in common.

    A transformer's tokens tell where they lie, which would draw the windows' grid in every map.
    """
    sums, cells = np.zeros((count, FEATURE_WIDTH)), np.zeros((count, 1))
    for part, own in zip(features, places, strict=True):
        members = np.ones(len(own), np.float32), (own, np.arange(len(own)))
        sums += sparse.csr_array(members, (count, len(own))) @ part.astype(np.float32)
        cells[:, 0] += np.bincount(own, minlength=count)
    excess = sums - cells * sums.sum(0) / max(1, cells.sum())
    offsets = np.rint(excess / (cells + _DOUBT_IN_WINDOWS)).astype(np.int16)
    for part, own in zip(features, places, strict=True):
        part[:] = (part - offsets[own]).clip(-127, 127)


def _sampled(store: Store, pyramid: str, cells: Box, cell_pixels: float) -> NDArray[np.uint8]:
    """Return a pyramid's values at four places in each cell, as (y, 2, x, 2)."""
    level = min(_PROBABILITY_LEVEL, len(store.shapes) - 1)
    rows, columns = (
        (np.add.outer(np.arange(span.start, span.stop), _PLACES_IN_CELL) * cell_pixels / 2**level)
        .astype(int)
        .clip(0, size - 1)
        .ravel()
        for span, size in zip(cells.slices, store.shapes[level], strict=True)
    )
    picked = pyramids.pick(partial(store.read_pixels, pyramid, level=level), rows, columns)
    return picked.reshape(cells.shape[0], 2, cells.shape[1], 2)
