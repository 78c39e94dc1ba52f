"""The mask before a lesson, and where the lesson changed it, for any level of the pyramid."""

import numpy as np

from napari_evseg.maps.composing import Composer
from napari_evseg.maps.drawn import marks_in
from napari_evseg.store.store import Store
from src_models.windows import Box, Pixels

ADDED, REMOVED = 1, 2


def untaught(store: Store, level: int, box: Box) -> Pixels:
    """The model's own mask, with the marks on top."""
    corrections = store.log.read()
    composer = Composer(store, store.derivation.threshold, corrections, with_lesson=False)
    marks = marks_in(store, corrections, level, box)
    return composer.compose(box, level, with_classes=False, marks=marks).tumor.view(np.uint8)


def changes(before: Pixels, after: Pixels, level: int) -> Pixels:
    """ADDED or REMOVED where two masks differ."""
    changed = (after > before) * np.uint8(ADDED) + (after < before) * np.uint8(REMOVED)
    if level:  # A halved mask and a halved probability differ along every outline, by one pixel.
        padded = np.pad(changed, ((0, 1), (0, 1)), "edge")
        changed *= (changed == padded[1:, :-1]) & (changed == padded[:-1, 1:])
    return changed
