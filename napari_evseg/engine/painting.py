"""Step two: each output pixel as a pure function of the windows that touch it."""

import numpy as np

from napari_evseg.results import ngff
from napari_evseg.results.derive import by_chunk, deriving
from napari_evseg.results.store import Store
from napari_evseg.results.tissue_map import kinds_in
from napari_evseg.results.window_records import State, has_outputs, unpack_unreadable
from napari_evseg.slides.tissue import INK
from src_models.outputs import coarse_probability
from src_models.windows import Box, Pixels, blend


def paint(store: Store, states: Pixels, changed: list[Box]) -> None:
    """Show the `changed` windows. The states are saved last, so a crash only repeats this step."""
    grid, settings = store.grid, store.provenance.settings
    boxes = by_chunk(grid.extent(windows) for windows in changed)
    with deriving(store) as deriver:
        for box in boxes:
            windows = grid.touching(box)
            ran = np.argwhere(has_outputs(states[windows.slices])).tolist()
            if not ran:
                continue
            outputs = store.read_windows(windows)["outputs"]
            placed = (
                ((windows.top + y, windows.left + x), coarse_probability(outputs[y, x]))
                for y, x in ran
            )
            probability = blend(grid, box, placed, settings.blending)
            probability *= _coverage(store, states, box) == ngff.SEGMENTED
            if settings.detect_tissue:
                probability *= kinds_in(store, box) != INK
            deriver.write(ngff.PROBABILITY, box, probability)
        for box in boxes:
            deriver.write(ngff.COVERAGE, box, _coverage(store, states, box))
    store.states[:] = states


def _coverage(store: Store, states: Pixels, box: Box) -> Pixels:
    """A pixel counts once all its windows are settled, so its value never changes afterwards."""
    grid, windows = store.grid, store.grid.touching(box)
    coverage = np.full(box.shape, ngff.SEGMENTED, np.uint8)

    def extents(state: State) -> list[tuple[int, int, Box]]:
        places = np.argwhere(states[windows.slices] == state).tolist()
        return [(y, x, grid.extent(Box.cell(windows.top + y, windows.left + x))) for y, x in places]

    if damaged := extents(State.UNREADABLE):
        packed = store.read_windows(windows)["unreadable"]
        for y, x, extent in damaged:
            shared = extent & box
            lost = unpack_unreadable(packed[y, x], grid.window)[shared.within(extent)]
            coverage[shared.within(box)][lost] = ngff.UNREADABLE
    for _, _, extent in extents(State.PENDING):
        coverage[(extent & box).within(box)] = ngff.NOT_LOOKED_AT
    return coverage
