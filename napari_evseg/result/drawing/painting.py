"""Each pixel of the probability and the coverage, as a pure function of the windows on it."""

import numpy as np

from napari_evseg.result import pyramids
from napari_evseg.result.blas import one_blas_thread
from napari_evseg.result.drawing.deriving import deriving
from napari_evseg.result.features import Familiarity
from napari_evseg.result.pyramids import by_chunk
from napari_evseg.result.records.windows import State, WindowRecords, has_outputs, unpack_unreadable
from napari_evseg.result.store.store import Store
from napari_evseg.result.tissue import Tissue
from napari_evseg.slides.tissue import INK
from src_models.outputs import coarse_probability
from src_models.windows import Box, Pixels, blend

_BLENDED_SIDE = 1024
"""Blending takes 16 bytes a pixel, so a chunk is blended in parts."""


def paint(store: Store, states: Pixels, changed: list[Box]) -> None:
    """Write the probability and the coverage under the `changed` windows, and all that follows.

    The states are saved last, so that a crash only repeats this step.
    """
    grid = store.grid
    familiarity = Familiarity(store) if store.provenance.model.knows_familiarity else None
    with deriving(store) as deriver:
        for box in by_chunk(grid.extent(windows) for windows in changed):
            windows, coverage = grid.touching(box), coverage_in(store, states, box)
            probability = np.zeros(box.shape, np.uint8)
            if has_outputs(states[windows.slices]).any():
                records = store.read_windows(windows)
                probability = probability_in(store, states, box, records, coverage)
                if familiarity:
                    familiarity.take(windows, records)
            deriver.write(pyramids.PROBABILITY, box, probability)
            deriver.write(pyramids.COVERAGE, box, coverage)
    if familiarity:
        familiarity.save(states)
    store.write_states(states)


def probability_in(
    store: Store, states: Pixels, box: Box, records: WindowRecords, coverage: Pixels
) -> Pixels:
    """Blend a box of the probability from `records`, those of the windows that touch it."""
    grid, settings, tissue = store.grid, store.provenance.settings, Tissue(store)
    windows, outputs = grid.touching(box), records["outputs"]
    probability = np.zeros(box.shape, np.uint8)
    for part in box.cut(_BLENDED_SIDE, _BLENDED_SIDE):
        near = grid.touching(part)
        ran = np.add(np.argwhere(has_outputs(states[near.slices])), (near.top, near.left))
        if not len(ran):
            continue
        placed = (
            ((y, x), coarse_probability(outputs[y - windows.top, x - windows.left]))
            for y, x in ran.tolist()
        )
        with one_blas_thread():
            blended = blend(grid, part, placed, settings.blending)
        blended *= coverage[part.within(box)] == pyramids.SEGMENTED
        blended *= tissue.open_to_tumor(part)
        if settings.detect_tissue:
            blended *= tissue.kinds(part) != INK
        probability[part.within(box)] = blended
    return probability


def coverage_in(store: Store, states: Pixels, box: Box) -> Pixels:
    """Compute the coverage of a box. A pixel is segmented only once no window on it is pending."""
    grid, windows = store.grid, store.grid.touching(box)
    coverage = np.full(box.shape, pyramids.SEGMENTED, np.uint8)

    def extents(state: State) -> list[tuple[int, int, Box]]:
        places = np.argwhere(states[windows.slices] == state).tolist()
        return [(y, x, grid.extent(Box.cell(windows.top + y, windows.left + x))) for y, x in places]

    if damaged := extents(State.UNREADABLE):
        packed = store.read_windows(windows)["unreadable"]
        for y, x, extent in damaged:
            shared = extent & box
            lost = unpack_unreadable(packed[y, x], grid.window)[shared.within(extent)]
            coverage[shared.within(box)][lost] = pyramids.UNREADABLE
    for _, _, extent in extents(State.PENDING):
        coverage[(extent & box).within(box)] = pyramids.NOT_LOOKED_AT
    return coverage
