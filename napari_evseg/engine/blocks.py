"""Running the model on a block of windows. This touches no result, so it may run anywhere."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from napari_evseg.engine.planning import WindowFlags
from napari_evseg.result.records.windows import State, WindowRecords, pack_unreadable
from napari_evseg.slides.slide import ResampledSlide, Slide
from src_models.outputs import FEATURE_WIDTH
from src_models.windows import Box, WindowGrid, pad_to_window

if TYPE_CHECKING:
    from src_models.evseg.inference.predictor import Predictor

CACHE_BYTES_A_READER = 24 * 2**20
"""The tiles under a block or two. A larger cache would fill only on large slides."""
_READERS_A_GPU_LANE, _LEAST_READERS = 4, 2


def bound_caches(slide: Slide, readers: int = 2) -> None:
    """Shrink a slide's tile caches to what a run with this many reading threads needs."""
    slide.tiles.limit_cache(readers * CACHE_BYTES_A_READER)


@dataclass(frozen=True)
class Block:
    """A square of windows, the unit of work, and which of them are still `missing`."""

    windows: Box
    records: WindowRecords
    """What the result holds of these windows so far."""
    missing: WindowFlags


@dataclass(frozen=True)
class FilledBlock:
    """A block with the windows that have just been run."""

    block: Block
    records: WindowRecords
    features: NDArray[np.int8]
    is_new: WindowFlags

    @classmethod
    def starting(cls, block: Block, side: int) -> Self:
        features = np.zeros((*block.windows.shape, side, side, FEATURE_WIDTH), np.int8)
        return cls(block, block.records.copy(), features, np.zeros_like(block.missing))

    def begin(self, y: int, x: int, unreadable: NDArray[np.bool_], window: int) -> None:
        """Start a window's record afresh, and note which of its pixels could not be read."""
        self.records[y, x], self.is_new[y, x] = np.zeros((), self.records.dtype), True
        self.records["state"][y, x] = State.RUN
        if unreadable.any():
            self.records["state"][y, x] = State.UNREADABLE
            self.records["unreadable"][y, x] = pack_unreadable(unreadable, window)

    def keep(self, y: int, x: int, outputs: np.void) -> None:
        """Enter the model's outputs for a window."""
        for name in self.records["outputs"].dtype.names or ():
            self.records["outputs"][name][y, x] = outputs[name]
        if self.features.size:
            self.features[y, x] = outputs["features"]


@dataclass(frozen=True)
class TaskOutput:
    """The blocks that one task has run, and the device, precision and batch size that it used."""

    blocks: list[FilledBlock]
    details: dict[str, str | int]


class Runner(Protocol):
    """Runs blocks, on threads or on a cluster."""

    @property
    def capacity(self) -> int:
        """How many tasks keep it busy. It is 0 while it has no worker."""

    @property
    def batch_size(self) -> int:
        """How many windows its model takes at once."""

    def submit(self, blocks: list[Block]) -> Future[TaskOutput]: ...

    def stop(self) -> None:
        """End all work. On return, every task has finished, been cut short or been cancelled."""


class Threads:
    """Runs blocks in this process, on threads that read the slide ahead of the model."""

    def __init__(self, image: ResampledSlide, model: Predictor, readers: int | None = None) -> None:
        wanted = (
            model.lanes // 2 if model.device.type == "cpu" else model.lanes * _READERS_A_GPU_LANE
        )
        self.capacity = readers or max(_LEAST_READERS, wanted)
        self._image, self._model = image, model
        bound_caches(image.slide, self.capacity)
        self._pool, self._stopped = ThreadPoolExecutor(self.capacity), threading.Event()

    @property
    def batch_size(self) -> int:
        return self._model.batch_size

    def submit(self, blocks: list[Block]) -> Future[TaskOutput]:
        return self._pool.submit(run_block, self._image, self._model, blocks, self._stopped.is_set)

    def stop(self) -> None:
        self._stopped.set()
        self._pool.shutdown()


def run_block(
    image: ResampledSlide,
    model: Predictor,
    blocks: list[Block],
    should_stop: Callable[[], bool] = bool,
) -> TaskOutput:
    """Run the missing windows of one block, or of several where a GPU's batch holds more."""
    grid = WindowGrid(image.height, image.width, model.window, model.stride)
    done = [FilledBlock.starting(block, model.config.feature_side) for block in blocks]
    missing = [
        (filled, y, x) for filled in done for y, x in np.argwhere(filled.block.missing).tolist()
    ]
    at_once = model.batch_size * model.lanes
    for start in range(0, len(missing), at_once):
        if should_stop():
            break
        places, batch = [], []
        for filled, y, x in missing[start : start + at_once]:
            cell = Box.cell(filled.block.windows.top + y, filled.block.windows.left + x)
            pixels, unreadable = image.read(grid.extent(cell))
            filled.begin(y, x, unreadable, model.window)
            if not unreadable.all():
                places.append((filled, y, x))
                batch.append(pad_to_window(pixels, model.window))
        if batch:
            for (filled, y, x), outputs in zip(places, model.infer(np.stack(batch)), strict=True):
                filled.keep(y, x, outputs)
    image.slide.check_unchanged()  # Nothing that was read from an overwritten file is stored.
    details = {"device": model.device.type, "precision": model.precision}
    return TaskOutput(done, {**details, "batch_size": model.batch_size})
