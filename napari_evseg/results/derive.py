"""The one writer of the tumor labels and of every coarse level."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from napari_evseg.results import ngff
from napari_evseg.results.store import Store
from src_models.windows import Box, Pixels, is_tumor


class Deriver:
    """Gathers what changed on level 0, and brings all that follows from it up to date."""

    def __init__(self, store: Store, threshold: float) -> None:
        self.store, self.threshold = store, threshold
        self.changed: dict[str, list[Box]] = {ngff.PROBABILITY: [], ngff.COVERAGE: []}

    def write(self, name: str, box: Box, values: Pixels) -> None:
        self.store.pyramids[name][0][box.slices] = values
        self.changed[name].append(box)

    def derive(self, *, everything: bool) -> int:
        """The change in the count of tumor pixels, or with `everything` the count itself."""
        store = self.store
        boxes = self.changed[ngff.PROBABILITY]
        if everything:
            boxes = _chunks_with_windows(store, store.read(store.tissue) > 0)
        count = np.int64(0)
        for box in by_chunk(boxes):
            labels = store.pyramids[ngff.TUMOR][0]
            mask = is_tumor(store.read(store.pyramids[ngff.PROBABILITY][0], box), self.threshold)
            count += np.count_nonzero(mask)
            if not everything:
                count -= np.count_nonzero(store.read(labels, box))
            labels[box.slices] = mask.view(np.uint8)
        self._coarsen(ngff.TUMOR, boxes, _majority)
        self._coarsen(ngff.PROBABILITY, self.changed[ngff.PROBABILITY], _mean)
        self._coarsen(ngff.COVERAGE, self.changed[ngff.COVERAGE], _least_certain)
        return int(count)

    def _coarsen(
        self, name: str, boxes: list[Box], reduce: Callable[[list[Pixels]], Pixels]
    ) -> None:
        levels = self.store.pyramids[name]
        for finer, coarser in pairwise(levels):
            boxes = by_chunk(box.coarsened(2) for box in boxes)
            for box in boxes:
                values = self.store.read(finer, box.scaled(2) & Box(0, 0, *finer.shape))
                values = np.pad(values, [(0, size % 2) for size in values.shape], mode="edge")
                coarser[box.slices] = reduce([values[y::2, x::2] for y in (0, 1) for x in (0, 1)])


@contextmanager
def deriving(store: Store, threshold: float | None = None) -> Iterator[Deriver]:
    """Write level 0 through the deriver. Stale or half-written layers are rebuilt on the way."""
    before = store.derivation
    deriver = Deriver(store, threshold or before.threshold)
    if not before.whole:
        deriver.changed[ngff.PROBABILITY] += _chunks_with_windows(
            store, store.read(store.tissue) > 0
        )
        deriver.changed[ngff.COVERAGE].append(store.grid.image)
    everything = not before.whole or deriver.threshold != before.threshold
    store.derivation = before.model_copy(update={"whole": False, "threshold": deriver.threshold})
    yield deriver
    count = deriver.derive(everything=everything) + (0 if everything else before.tumor_pixels)
    store.derivation = before.model_copy(
        update={"whole": True, "threshold": deriver.threshold, "tumor_pixels": count}
    )


def refresh(store: Store, threshold: float | None = None) -> None:
    derivation = store.derivation
    if not derivation.whole or threshold not in (None, derivation.threshold):
        with deriving(store, threshold):
            pass


def by_chunk(boxes: Iterable[Box]) -> list[Box]:
    """One box for each chunk that `boxes` touch, so that no chunk is written twice."""
    merged: dict[tuple[int, int], Box] = {}
    for box in boxes:
        for cell in box.coarsened(ngff.CHUNK).cells():
            part = box & Box.cell(*cell).scaled(ngff.CHUNK)
            merged[cell] = merged.get(cell, part) | part
    return list(merged.values())


def _chunks_with_windows(store: Store, windows: np.ndarray) -> list[Box]:
    return by_chunk(store.grid.extent(Box.cell(*cell)) for cell in np.argwhere(windows).tolist())


def _mean(corners: list[Pixels]) -> Pixels:
    a, b, c, d = corners
    return ((a.astype(np.uint16) + b + c + d + 2) // 4).astype(np.uint8)


def _majority(corners: list[Pixels]) -> Pixels:
    """The first corner breaks ties, so that regions neither grow nor shrink."""
    a, b, c, d = corners
    return (2 * a + b + c + d >= 3).view(np.uint8)


def _least_certain(corners: list[Pixels]) -> Pixels:
    a, b, c, d = corners
    unreadable = (a | b | c | d) & ngff.UNREADABLE
    return np.asarray(unreadable | (a & b & c & d), np.uint8)
