"""The one writer of the tumor labels and of every coarse level."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import shapely

from napari_evseg.maps.halving import REDUCTIONS, halve
from napari_evseg.maps.mask import tumor_in
from napari_evseg.shapes.raster import extent_of
from napari_evseg.store import ngff
from napari_evseg.store.provenance import Derivation
from napari_evseg.store.store import Store, chunk_name
from src_models.windows import Box, Pixels


class Deriver:
    """Gathers what changed on level 0, and brings all that follows from it up to date."""

    def __init__(self, store: Store, before: Derivation, threshold: float) -> None:
        self._store, self._before, self._threshold = store, before, threshold
        self._changed: dict[str, list[Box]] = {ngff.PROBABILITY: [], ngff.COVERAGE: []}
        self._unreadable = before.unreadable_pixels

    def write(self, name: str, box: Box, values: Pixels) -> None:
        """Write a box of level 0 of the probability or the coverage."""
        if name == ngff.COVERAGE:
            replaced = self._stored_unreadable(box) if self._unreadable else 0
            self._unreadable += _unreadable(values) - replaced
        self._store.write(self._store.pyramids[name][0], box, values)
        self._changed[name].append(box)

    def derive(self) -> Derivation:
        """Bring the tumor labels and the coarse levels up to date, and say what they show."""
        store, before, corrections = self._store, self._before, self._store.log.read()
        is_afresh = not before.whole or self._threshold != before.threshold
        edited = corrections.affected_since(0 if is_afresh else before.corrections_revision)
        parts = shapely.get_parts([change.area for change in edited])
        boxes = [extent_of(part, store.frame.downsample) & store.grid.image for part in parts]
        if is_afresh:
            chunks = by_chunk([store.grid.image])
            segmented = [box for box in chunks if self._is_stored(ngff.PROBABILITY, box)]
            # After a crash, a coarse level may show tumor that level 0 has lost.
            drawn = [box for box in chunks if not before.whole or self._is_stored(ngff.TUMOR, box)]
            boxes += segmented + drawn
            if not before.whole:
                self._changed = {ngff.PROBABILITY: segmented, ngff.COVERAGE: chunks}
                self._unreadable = sum(map(self._stored_unreadable, chunks))
        boxes = by_chunk(boxes + self._changed[ngff.PROBABILITY])

        count, labels = 0 if is_afresh else before.tumor_pixels, store.pyramids[ngff.TUMOR][0]
        for box in boxes:
            mask = tumor_in(store, box, self._threshold, corrections)
            count += int(np.count_nonzero(mask))
            if not is_afresh:
                count -= int(np.count_nonzero(store.read(labels, box)))
            store.write(labels, box, mask.view(np.uint8))
        for name, changed in (self._changed | {ngff.TUMOR: boxes}).items():
            self._coarsen(name, changed)
        return Derivation(
            threshold=self._threshold,
            corrections_revision=corrections.revision,
            tumor_pixels=count,
            unreadable_pixels=self._unreadable,
        )

    def _is_stored(self, name: str, box: Box) -> bool:
        cell = box.top // ngff.CHUNK, box.left // ngff.CHUNK
        return self._store.has_chunk(chunk_name(name, 0, *cell))

    def _stored_unreadable(self, box: Box) -> int:
        return _unreadable(self._store.read(self._store.pyramids[ngff.COVERAGE][0], box))

    def _coarsen(self, name: str, boxes: list[Box]) -> None:
        for finer, coarser in pairwise(self._store.pyramids[name]) if boxes else ():
            boxes = by_chunk(box.coarsened(2) for box in boxes)
            for box in boxes:
                values = self._store.read(finer, box.scaled(2) & Box(0, 0, *finer.shape))
                self._store.write(coarser, box, halve(values, REDUCTIONS[name]))


@contextmanager
def deriving(store: Store, threshold: float | None = None) -> Iterator[Deriver]:
    """Give a `Deriver` to write level 0 through, and derive the rest when the block ends.

    Layers that were stale or half written are rebuilt on the way.
    """
    before = store.derivation
    store.log.read()  # A damaged log is refused before anything changes.
    threshold = threshold or before.threshold
    store.derivation = before.model_copy(update={"whole": False, "threshold": threshold})
    deriver = Deriver(store, before, threshold)
    yield deriver
    store.derivation = deriver.derive()


def is_stale(store: Store) -> bool:
    """Whether the stored mask is half written, or does not show the latest corrections."""
    derivation = store.derivation
    return not derivation.whole or derivation.corrections_revision != store.log.read().revision


def refresh(store: Store, threshold: float | None = None) -> None:
    """Draw the stored mask again if it is stale or the threshold is new. `store` must be locked."""
    if is_stale(store) or threshold not in (None, store.derivation.threshold):
        with deriving(store, threshold):
            pass


def by_chunk(boxes: Iterable[Box]) -> list[Box]:
    """One box for each chunk that `boxes` touch, so that no chunk is written twice."""
    merged: dict[tuple[int, int], Box] = {}
    for box in boxes:
        for part in box.cut(ngff.CHUNK, ngff.CHUNK) if all(box.shape) else ():
            cell = part.top // ngff.CHUNK, part.left // ngff.CHUNK
            merged[cell] = merged.get(cell, part) | part
    return list(merged.values())


def _unreadable(coverage: Pixels) -> int:
    return int(np.count_nonzero(coverage == ngff.UNREADABLE))
