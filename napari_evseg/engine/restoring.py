"""Making again what a result has lost for good, which takes its slide and its model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from napari_evseg.engine.preparation import find_tissue
from napari_evseg.maps.features import FeatureMap
from napari_evseg.maps.painting import paint
from napari_evseg.results.mending import STATES_CHUNK, mend, states_by_records
from napari_evseg.results.wording import parts_of
from napari_evseg.slides.resampling import ResampledSlide
from napari_evseg.store import layout
from napari_evseg.store.creating import write_bank, write_whole
from napari_evseg.store.faults import RESTORE, Damaged
from napari_evseg.store.inventory import is_chunk
from napari_evseg.store.store import Store
from napari_evseg.store.window_records import BLOCK, State, has_outputs
from src_models.support.progress import Progress, Steps
from src_models.windows import Box

if TYPE_CHECKING:
    from src_models.inference.model import Model


def restore(store: Store, image: ResampledSlide, model: Model) -> Steps[None]:
    """Make again what a result has lost for good, before a run goes on with it.

    Windows whose outputs are lost become pending, so that the run does them again.
    """
    lost = mend(store, thorough=True).lost
    if not lost:
        return
    note = f"{store.path}: had lost files of {', '.join(parts_of(lost))}. They are made again."
    yield Progress("Mending", note=note)

    def lost_in(*arrays: str) -> list[str]:
        return [name for name in lost if name.startswith(arrays)]

    if lost_in(layout.BANK):
        write_bank(store.group(""), model.scorer)
    if lost_in(layout.CELLS, layout.TISSUE):
        found = yield from find_tissue(image, store.provenance)
        for name, values in zip((layout.TISSUE, layout.CELLS), found, strict=True):
            if lost_in(name):
                write_whole(store.group(""), name, values)
    for name in filter(is_chunk, lost_in(layout.WINDOWS)):
        store.discard(name)
    for name in filter(is_chunk, lost_in(layout.FEATURES)):
        _forget_features(store, name)
    if lost_in(layout.WINDOWS, layout.FEATURES, layout.STATES):
        states = states_by_records(store)
        if STATES_CHUNK not in lost:  # Glass outside a chosen region stays not looked at.
            was_pending = store.read(store.states) == State.PENDING
            states[was_pending & (states == State.GLASS)] = State.PENDING
        store.states[:] = states
    if lost := mend(store).lost:
        raise Damaged(f"{store.path}: is damaged in {', '.join(parts_of(lost))}. {RESTORE}")
    paint(store, store.read(store.states), [store.grid.windows])


def _forget_features(store: Store, chunk: str) -> None:
    """Give up a lost chunk of features, and the records of the windows that wrote it."""
    features, (row, column, _) = FeatureMap(store), map(int, chunk.split("/")[-3:])
    cells = Box.cell(row, column).scaled(layout.FEATURE_CHUNK) & Box(0, 0, *features.shape)
    for windows in features.windows_of(cells).cut(BLOCK, BLOCK):
        if has_outputs(store.read_windows(windows)["state"]).any():
            store.write_windows(windows, np.zeros(windows.shape, store.record_type))
    store.discard(chunk)
