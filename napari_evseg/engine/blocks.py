"""Step one: run a block's windows, and store their outputs as one chunk."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from napari_evseg.results.store import State, Store
from napari_evseg.slides.reader import UnreadableArea
from napari_evseg.slides.resampling import Resampled
from src_models.windows import Box, Pixels, pad_to_window

if TYPE_CHECKING:
    from src_models.predictor import Predictor


def run_block(
    image: Resampled,
    model: Predictor,
    store: Store,
    block: Box,
    wanted: NDArray[np.bool_],
    stop: threading.Event,
) -> Pixels:
    """Run the `wanted` windows of `block` that have not been run. Returns the block's states."""
    states, outputs = store.read_windows(block)
    missing = np.argwhere(wanted & (states != State.RUN)).tolist()
    for start in range(0, len(missing), model.batch_size):
        if stop.is_set():
            break
        batch = {}
        for row, column in missing[start : start + model.batch_size]:
            extent = store.grid.extent(Box.cell(block.top + row, block.left + column))
            try:
                batch[row, column] = pad_to_window(image.read(extent), model.window)
            except UnreadableArea:
                states[row, column] = State.UNREADABLE
        if batch:
            places = tuple(zip(*batch, strict=True))
            outputs[places] = model.infer(np.stack(list(batch.values())))
            states[places] = State.RUN
    if missing:
        store.write_windows(block, states, outputs)
    return states
