"""Step two: each output pixel as a pure function of the windows that touch it."""

import numpy as np
from numpy.typing import NDArray

from napari_evseg.results import ngff
from napari_evseg.results.derive import by_chunk, deriving
from napari_evseg.results.store import State, Store
from src_models.outputs import coarse_probability
from src_models.windows import Box, Pixels, WindowGrid, blend


def paint(store: Store, states: Pixels, changed: list[Box]) -> None:
    """Show the `changed` windows. The states are saved last, so a crash only repeats this step."""
    grid = store.grid
    boxes = by_chunk(grid.extent(windows) for windows in changed)
    with deriving(store) as deriver:
        for box in boxes:
            windows = grid.touching(box)
            ran = np.argwhere(states[windows.slices] == State.RUN).tolist()
            if not ran:
                continue
            _, outputs = store.read_windows(windows)
            placed = (
                ((windows.top + y, windows.left + x), coarse_probability(outputs[y, x]))
                for y, x in ran
            )
            probability = blend(grid, box, placed, store.provenance.settings.blending)
            is_final = _coverage(grid, states, box) == ngff.SEGMENTED
            deriver.write(ngff.PROBABILITY, box, probability * is_final)
        for box in boxes:
            deriver.write(ngff.COVERAGE, box, _coverage(grid, states, box))
    store.states[:] = states


def _coverage(grid: WindowGrid, states: Pixels, box: Box) -> Pixels:
    """A pixel counts once all its windows are settled, so its value never changes afterwards."""
    coverage = np.full(box.shape, ngff.SEGMENTED, np.uint8)
    if (unreadable := _under(grid, states, box, State.UNREADABLE)).any():
        coverage[unreadable & ~_under(grid, states, box, State.RUN)] = ngff.UNREADABLE
    coverage[_under(grid, states, box, State.PENDING)] = ngff.NOT_LOOKED_AT
    return coverage


def _under(grid: WindowGrid, states: Pixels, box: Box, state: State) -> NDArray[np.bool_]:
    under = np.zeros(box.shape, bool)
    windows = grid.touching(box)
    for y, x in np.argwhere(states[windows.slices] == state).tolist():
        under[(grid.extent(Box.cell(windows.top + y, windows.left + x)) & box).within(box)] = True
    return under
