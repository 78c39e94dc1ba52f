"""Whether further marks still change much."""

import numpy as np

from napari_evseg.maps.cell_table import ABSENT
from napari_evseg.maps.examples import lesson_in, slide_key
from napari_evseg.maps.kernel import SHIFT, Fit
from napari_evseg.maps.mask import Mask
from napari_evseg.store.log import Corrections

RECENT_MARKS, SETTLED_PERCENT = 3, 5
_WITNESSES = 10_000


def recent_change_percent(mask: Mask) -> float | None:
    """The tumor that the last marks' teaching added or removed, as a share of all the tumor.

    It is None unless Teach is on, and other marks came before those. A sample of cells is judged.
    """
    store, composer = mask.store, mask.composer
    edits = [edit for edit in mask.corrections.active if edit.changes]
    if len(edits) <= RECENT_MARKS or not (composer.teaching and composer.teaching.learns):
        return None
    recent = {edit.id for edit in edits[-RECENT_MARKS:]}
    earlier = Corrections([edit for edit in mask.corrections.done if edit.id not in recent])
    if not (taught := composer.taught) or not (before := lesson_in(store, earlier)):
        return None
    if composer.lesson and before.fingerprint == composer.lesson.fingerprint:
        return None  # Marks that teach nothing do not show that there is nothing left to learn.
    table, places = taught.table, np.argwhere(taught.table.index != ABSENT)
    places = places[:: max(1, len(places) // _WITNESSES)]
    rows = table.index[*places.T]
    margins = table.margins(rows, mask.threshold)
    then, now = (
        margins + fit.scores(table.features[rows], places)[:, SHIFT] > 0
        for fit in (Fit(before, slide_key(store)), taught.fit)
    )
    return 100 * int((then != now).sum()) / max(1, int((then | now).sum()))
