"""Which chunks a result must have, by its other records.

This stands in for the inventory where there is none to trust: in a first-release result, during a
run and after a crash.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from napari_evseg.maps.features import FeatureMap
from napari_evseg.maps.halving import REDUCTIONS, halve
from napari_evseg.maps.mask import Mask
from napari_evseg.maps.painting import coverage_in, probability_in
from napari_evseg.slides.tissue import TISSUE
from napari_evseg.store import layout, ngff
from napari_evseg.store.faults import Damaged
from napari_evseg.store.store import Store, chunk_name
from napari_evseg.store.window_records import BLOCK, State, has_outputs
from src_models.windows import Box


def implied_chunks(store: Store, present: set[str]) -> set[str]:
    """The chunks that the result's records call for, but that are not `present`."""
    found = {f"{layout.POSITIVE}/0/0", f"{layout.NEGATIVE}/0/0"}
    for search in (_by_coverage, _by_states, _by_tissue, _by_cells, _painted, _derived):
        with suppress(Damaged):  # What this search needs is itself reported as lost.
            for name in search(store, present):
                found.add(name)
    return found - present


def _by_coverage(store: Store, present: set[str]) -> Iterator[str]:
    if store.derivation.whole and any(name.startswith(f"{ngff.COVERAGE}/") for name in present):
        yield f"{layout.STATES}/0/0"


def _by_states(store: Store, _: set[str]) -> Iterator[str]:
    states, model = store.read(store.states), store.provenance.model
    ran = np.argwhere(has_outputs(states))
    for row, column in np.unique(ran // BLOCK, axis=0).tolist():
        yield f"{layout.WINDOWS}/{row}/{column}/0"
    if len(ran):
        yield f"{layout.TISSUE}/0/0"
        yield from [f"{layout.FAMILIARITY}/0/0/0"] * model.knows_familiarity
        yield from FeatureMap(store).chunks(states) if model.feature_side else ()


def _by_tissue(store: Store, _: set[str]) -> Iterator[str]:
    # Without tissue detection glass has a density of 1, and what could not be surveyed has any.
    least = 0 if store.provenance.settings.detect_tissue else 1
    is_readable = store.read(store.states) != State.UNREADABLE
    if ((store.read(store.tissue) > least) & is_readable).any():
        yield f"{layout.CELLS}/0/0"


def _by_cells(store: Store, _: set[str]) -> Iterator[str]:
    if (store.cells == TISSUE).any():
        yield f"{layout.TISSUE}/0/0"


def _painted(store: Store, present: set[str]) -> Iterator[str]:
    """Chunks of level 0 that the states call for. States are saved after the pixels."""
    states = store.read(store.states)
    for name, box in _absent(store, present, ngff.COVERAGE, 0):
        is_begun = (states[store.grid.touching(box).slices] != State.PENDING).any()
        if is_begun and coverage_in(store, states, box).any():
            yield name
    for name, box in _absent(store, present, ngff.PROBABILITY, 0):
        if has_outputs(states[(windows := store.grid.touching(box)).slices]).any():
            records, coverage = store.read_windows(windows), coverage_in(store, states, box)
            # Another machine may round the faintest value to 0.
            if probability_in(store, states, box, records, coverage).max() > 1:
                yield name


def _derived(store: Store, present: set[str]) -> Iterator[str]:
    """Chunks of the mask and of coarse levels whose sources hold more than zeros."""
    derivation = store.derivation
    if not derivation.whole:
        return
    composer, lost = Mask(store, revision=derivation.corrections_revision).composer, []
    for pyramid in [ngff.TUMOR, *[ngff.TISSUE_CLASSES] * bool(derivation.legend)]:
        for name, box in _absent(store, present, pyramid, 0):
            has_source = name.removeprefix(f"{pyramid}/") in present or composer.may_hold_tissue(
                box
            )
            is_marked = composer.corrections.touches(box, store.frame.downsample)
            if (has_source or is_marked) and not derivation.awaits_lesson:  # Or all is drawn again.
                tumor, classes, _ = composer.compose(box, with_classes=pyramid != ngff.TUMOR)
                lost += [name] * bool((tumor if classes is None else classes).any())
    for pyramid in layout.pyramid_names(bool(derivation.legend)):
        for level in range(1, len(store.shapes)):
            for name, box in _absent(store, present, pyramid, level):
                finer = box.scaled(2) & Box(0, 0, *store.shapes[level - 1])
                cells = finer.coarsened(ngff.CHUNK).cells()
                sources = {chunk_name(pyramid, level - 1, *cell) for cell in cells}
                if sources & present:
                    values = store.read(store.pyramids[pyramid][level - 1], finer)
                    lost += [name] * bool(halve(values, REDUCTIONS[pyramid]).any())
    if store.derivation == derivation:  # Or a writer was at work, and is not done with them.
        yield from lost


def _absent(store: Store, present: set[str], pyramid: str, level: int) -> Iterator[tuple[str, Box]]:
    """The name and the box of each chunk of a level that has no file."""
    for box in Box(0, 0, *store.shapes[level]).cut(ngff.CHUNK, ngff.CHUNK):
        name = chunk_name(pyramid, level, box.top // ngff.CHUNK, box.left // ngff.CHUNK)
        if name not in present:
            yield name, box
