"""The one writer of the tumor labels, the tissue classes and every coarse level."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.result import pyramids
from napari_evseg.result.drawing.composing import Composer
from napari_evseg.result.pyramids import REDUCTIONS, Map, by_chunk, chunks_of, halve
from napari_evseg.result.records.corrections import Setting
from napari_evseg.result.records.provenance import Derivation
from napari_evseg.result.store import layout
from napari_evseg.result.store.store import Store
from src_models.windows import Box, Pixels


class Deriver:
    """Gathers what changed on level 0, and brings all that follows from it up to date.

    `each` may spread the chunks over threads.
    """

    def __init__(self, store: Store, before: Derivation, threshold: float, each: Map) -> None:
        self._store, self._before, self._threshold, self._each = store, before, threshold, each
        self._changed: dict[str, list[Box]] = {
            n: [] for n in layout.painted_names(store.provenance)
        }
        self._unreadable, self._counting = before.unreadable_pixels, threading.Lock()

    def write(self, name: str, box: Box, values: Pixels) -> None:
        """Write a box of level 0 of a painted pyramid. Threads may write other chunks meanwhile."""
        if name == pyramids.COVERAGE:
            added = _unreadable(values) - (self._stored_unreadable(box) if self._unreadable else 0)
            with self._counting:
                self._unreadable += added
        self._store.write_pixels(name, box, values)
        self._changed[name].append(box)

    def derive(self) -> Derivation:
        """Bring the labels and the coarse levels up to date, and say what they show."""
        store, is_run = self._store, bool(self._changed[pyramids.PROBABILITY])
        if not self._before.whole:
            chunks = chunks_of(store.grid.image)
            for name in self._changed:
                self._changed[name] = [box for box in chunks if store.has_pixels(name, box)]
            self._changed[pyramids.COVERAGE] = chunks
            self._unreadable = sum(self._each(self._stored_unreadable, chunks))
        self._coarsen(self._changed)
        is_afresh = not self._before.whole or self._threshold != self._before.threshold
        while not (derivation := self._draw(is_afresh, is_run)):
            is_afresh = True
        return derivation

    def _draw(self, is_afresh: bool, is_run: bool) -> Derivation | None:
        """Draw the labels, or return None if a newer mark overtakes the lesson meanwhile.

        A lesson follows from the whole slide, so a run leaves it out, and applies it at its end.
        """
        store, before, corrections = self._store, self._before, self._store.log.read()
        composer = Composer(store, self._threshold, corrections, with_lesson=not is_run)
        note = composer.lesson.note if composer.lesson else None
        awaits_lesson = is_run and bool(composer.teaching or before.lesson)
        if awaits_lesson:
            note = before.lesson
        else:
            taught, shown = (lesson and lesson.fingerprint for lesson in (note, before.lesson))
            is_afresh |= before.awaits_lesson or taught != shown
        is_afresh |= (legend := composer.legend) != before.legend
        if legend and (legend != before.legend or not before.whole):
            store.describe_classes(legend)

        names = layout.label_names(bool(legend))
        pixels = np.array([before.tumor_pixels, *before.class_pixels])
        pixels = np.zeros(1 + len(legend), int) if is_afresh else pixels
        taught_pixels, boxes = np.zeros(2, int), self._outdated(composer, names, is_afresh)
        for drawn in self._each(partial(self._draw_box, composer, is_afresh), boxes):
            if drawn is None:
                return None
            pixels += drawn[0]
            taught_pixels += drawn[1]
        self._coarsen(dict.fromkeys(names, boxes))
        return Derivation(
            threshold=self._threshold,
            corrections_revision=corrections.revision,
            tumor_pixels=int(pixels[0]),
            unreadable_pixels=self._unreadable,
            lesson=note,
            taught_pixels=tuple(taught_pixels.tolist()) if is_afresh else before.taught_pixels,
            awaits_lesson=awaits_lesson,
            legend=legend,
            class_pixels=pixels[1:].tolist(),
        )

    def _draw_box(
        self, composer: Composer, is_afresh: bool, box: Box
    ) -> tuple[NDArray[np.int_], tuple[int, int]] | None:
        """Draw a box's labels, or return None if a newer mark has overtaken the lesson.

        Returns what that adds to the count of each label, and the pixels that the lesson changed.
        """
        store, legend = self._store, composer.legend
        if is_afresh and composer.lesson and store.log.read() is not composer.corrections:
            return None
        names = layout.label_names(bool(legend))
        codes = [[1], [kind.code for kind in legend]][: len(names)]
        tumor, classes, taught_pixels = composer.compose(box)
        drawn = [tumor.view(np.uint8), *([] if classes is None else [classes])]
        added = np.array(_counts(drawn, codes))
        if not is_afresh:
            added -= _counts([store.read_pixels(name, box) for name in names], codes)
        for name, values in zip(names, drawn, strict=True):
            store.write_pixels(name, box, values)
        return added, taught_pixels

    def _outdated(self, composer: Composer, names: list[str], is_afresh: bool) -> list[Box]:
        """Return the boxes of level 0 in which the labels of these names may be out of date."""
        store, before = self._store, self._before
        since = 0 if is_afresh else before.corrections_revision
        edited = [change.area for change in composer.corrections.affected_since(since)]
        corners = shapely.bounds(shapely.get_parts(edited)).reshape(-1, 4)
        scale = np.tile(store.frame.downsample[::-1], 2)
        boxes = [
            Box(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))
            & store.grid.image
            for left, top, right, bottom in np.nan_to_num(corners / scale).tolist()
        ]
        if is_afresh:
            boxes += [
                box
                for box in chunks_of(store.grid.image)
                # After a crash, a coarse level may show tumor that level 0 has lost.
                if not before.whole
                or any(store.has_pixels(name, box) for name in (pyramids.PROBABILITY, *names))
                or composer.may_hold_tissue(box)
            ]
        return by_chunk(boxes + self._changed[pyramids.PROBABILITY])

    def _stored_unreadable(self, box: Box) -> int:
        return _unreadable(self._store.read_pixels(pyramids.COVERAGE, box))

    def _coarsen(self, changed: dict[str, list[Box]]) -> None:
        """Draw the coarse levels over the changed boxes of each pyramid."""
        for level in range(1, len(self._store.shapes)):
            changed = {
                name: by_chunk(box.coarsened(2) for box in boxes) for name, boxes in changed.items()
            }
            places = [(name, box) for name, boxes in changed.items() for box in boxes]
            list(self._each(partial(self._halve, level), places))

    def _halve(self, level: int, place: tuple[str, Box]) -> None:
        name, box = place
        finer = self._store.read_pixels(name, box.scaled(2), level - 1)
        self._store.write_pixels(name, box, halve(finer, REDUCTIONS[name]), level)


@contextmanager
def deriving(store: Store, each: Map = map) -> Iterator[Deriver]:
    """Give a `Deriver` to write level 0 through, and derive the rest when the block ends.

    Layers that were stale or half written are rebuilt on the way.
    """
    before = store.derivation
    threshold = store.chosen_threshold  # A damaged log is refused before anything changes.
    store.derivation = before.model_copy(update={"whole": False, "threshold": threshold})
    deriver = Deriver(store, before, threshold, each)
    yield deriver
    store.derivation = derivation = deriver.derive()
    if not derivation.legend:
        store.remove_classes()


def mark_unfinished(store: Store) -> None:
    """Have the next `refresh` draw the labels and the coarse levels afresh."""
    store.derivation = store.derivation.model_copy(update={"whole": False})


def is_stale(store: Store) -> bool:
    """Whether the stored mask is half written, or does not show all that the log holds."""
    derivation = store.derivation
    is_behind = derivation.corrections_revision != store.log.read().revision
    is_behind |= derivation.threshold != store.chosen_threshold
    return is_behind or derivation.awaits_lesson or not derivation.whole


def refresh(store: Store, threshold: float | None = None) -> None:
    """Log a new threshold, and draw the mask again if it is stale. `store` must be locked."""
    if threshold not in (None, store.chosen_threshold):
        with store.log.held():
            model = store.provenance.model.mask_fingerprint
            store.append_to_log([Setting(threshold=threshold, model=model)])
    if is_stale(store):
        with deriving(store):
            pass


def _counts(planes: list[Pixels], codes: list[list[int]]) -> list[int]:
    """Count how often each plane holds each of its codes."""
    pairs = zip(planes, codes, strict=True)
    return [int(np.count_nonzero(plane == code)) for plane, own in pairs for code in own]


def _unreadable(coverage: Pixels) -> int:
    return int(np.count_nonzero(coverage == pyramids.UNREADABLE))
