"""Step one: run a block's windows. It touches no result, so it may run on any machine."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from napari_evseg.engine.planning import Chosen
from napari_evseg.results.window_records import Records, State, pack_unreadable
from napari_evseg.slides.resampling import Resampled
from src_models.windows import Box, WindowGrid, pad_to_window

if TYPE_CHECKING:
    from src_models.predictor import Predictor

_READERS_A_GPU_LANE, _LEAST_READERS = 4, 2


@dataclass(frozen=True)
class Block:
    windows: Box
    records: Records
    """What the result holds of them so far."""
    missing: Chosen


@dataclass(frozen=True)
class Ran:
    records: Records
    details: dict[str, str | int]


class Runner(Protocol):
    """Where blocks are run."""

    @property
    def capacity(self) -> int:
        """How many blocks keep it busy. It is 0 while it has no worker."""

    def submit(self, block: Block) -> Future[Ran]: ...

    def stop(self) -> None:
        """Every block is then finished, cut short or cancelled."""


class Threads:
    """Readers that run ahead of the model's lanes."""

    def __init__(self, image: Resampled, model: Predictor, readers: int | None = None) -> None:
        wanted = (
            model.lanes // 2 if model.device.type == "cpu" else model.lanes * _READERS_A_GPU_LANE
        )
        self.capacity = readers or max(_LEAST_READERS, wanted)
        self._image, self._model = image, model
        self._pool, self._stopped = ThreadPoolExecutor(self.capacity), threading.Event()

    def submit(self, block: Block) -> Future[Ran]:
        return self._pool.submit(run_block, self._image, self._model, block, self._stopped.is_set)

    def stop(self) -> None:
        self._stopped.set()
        self._pool.shutdown()


def run_block(
    image: Resampled, model: Predictor, block: Block, should_stop: Callable[[], bool] = bool
) -> Ran:
    grid = WindowGrid(image.height, image.width, model.window, model.stride)
    records, missing = block.records.copy(), np.argwhere(block.missing).tolist()
    at_once = model.batch_size * model.lanes
    for start in range(0, len(missing), at_once):
        if should_stop():
            break
        batch = {}
        for row, column in missing[start : start + at_once]:
            cell = Box.cell(block.windows.top + row, block.windows.left + column)
            pixels, unreadable = image.read(grid.extent(cell))
            is_damaged = unreadable.any()
            records["state"][row, column] = State.UNREADABLE if is_damaged else State.RUN
            records["unreadable"][row, column] = (
                pack_unreadable(unreadable, model.window) if is_damaged else 0
            )
            if not unreadable.all():
                batch[row, column] = pad_to_window(pixels, model.window)
        if batch:
            places = tuple(zip(*batch, strict=True))
            records["outputs"][places] = model.infer(np.stack(list(batch.values())))
    details = {"device": model.device.type, "precision": model.precision}
    return Ran(records, {**details, "batch_size": model.batch_size})
