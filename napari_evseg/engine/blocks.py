"""Step one: run a block's windows, and store their outputs as one chunk."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from napari_evseg.results.store import Store
from napari_evseg.results.window_records import State, pack_unreadable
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
    records = store.read_windows(block)
    missing = np.argwhere(wanted & (records["state"] != State.RUN)).tolist()
    for start in range(0, len(missing), model.batch_size):
        if stop.is_set():
            break
        batch = {}
        for row, column in missing[start : start + model.batch_size]:
            extent = store.grid.extent(Box.cell(block.top + row, block.left + column))
            pixels, unreadable = image.read(extent)
            records["state"][row, column] = State.UNREADABLE if unreadable.any() else State.RUN
            records["unreadable"][row, column] = pack_unreadable(unreadable, model.window)
            if not unreadable.all():
                batch[row, column] = pad_to_window(pixels, model.window)
        if batch:
            places = tuple(zip(*batch, strict=True))
            records["outputs"][places] = model.infer(np.stack(list(batch.values())))
    if missing:
        store.write_windows(block, records)
    return records["state"]
