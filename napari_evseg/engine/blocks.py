"""Running the model on a block of windows. This touches no result, so it may run anywhere."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_evseg.engine.planning import WindowFlags
from napari_evseg.result.records.provenance import ModelIdentity
from napari_evseg.result.records.windows import State, pack_unreadable, record_type
from napari_evseg.slides.slide import ResampledSlide, Slide
from src_models.interface import LoadedModel
from src_models.outputs import FEATURE_WIDTH
from src_models.spec import ModelSpec
from src_models.windows import Box, Pixels, WindowGrid, pad_to_window

CACHE_BYTES_A_READER = 24 * 2**20
"""The tiles under a block or two. A larger cache would fill only on large slides."""
TASKS_A_THREAD = 2
"""One runs, and the next waits in the queue, so that no thread waits to be given work."""
_READERS_A_GPU_LANE, _LEAST_READERS = 4, 2


def bound_caches(slide: Slide, readers: int = _LEAST_READERS) -> None:
    """Shrink a slide's tile caches to what a run with this many reading threads needs."""
    slide.tiles.limit_cache(readers * CACHE_BYTES_A_READER)


@dataclass(frozen=True)
class Block:
    """A square of windows, the unit of work, and which of them are still `missing`."""

    windows: Box
    missing: WindowFlags


class FilledBlock:
    """The records and features of a block's windows. Those that were not run are PENDING."""

    def __init__(self, windows: Box, spec: ModelSpec) -> None:
        model, self.windows = ModelIdentity.of(spec), windows
        self.records = np.zeros(windows.shape, record_type(model, spec.window))
        side = model.feature_side
        self.features = np.zeros((*windows.shape, side, side, FEATURE_WIDTH), np.int8)

    def begin(self, y: int, x: int, unreadable: NDArray[np.bool_], window: int) -> None:
        """Note that a window has been read, and which of its pixels could not be."""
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

    writers: int
    """How many threads it takes to store and to paint as fast as it runs."""

    @property
    def capacity(self) -> int:
        """How many tasks keep it busy, those that wait included. It is 0 while it has no worker."""

    @property
    def batch_size(self) -> int:
        """How many windows its model takes at once."""

    def submit(self, blocks: list[Block]) -> Future[TaskOutput]: ...

    def stop(self) -> None:
        """End all work. On return, every task has finished, been cut short or been cancelled."""


class Threads:
    """Runs blocks in this process, on threads that read the slide ahead of the model."""

    def __init__(
        self, image: ResampledSlide, model: LoadedModel, readers: int | None, *, is_watched: bool
    ) -> None:
        is_cpu = model.device_type == "cpu"
        wanted = model.lanes // 2 if is_cpu else model.lanes * _READERS_A_GPU_LANE
        readers = readers or max(_LEAST_READERS, wanted)
        # A block takes seconds on a CPU, so queued ones would lag behind a view that moves.
        self.capacity = readers if is_cpu and is_watched else readers * TASKS_A_THREAD
        self.writers = max(1, readers // 2)
        self._image, self._model = image, model
        bound_caches(image.slide, readers)
        self._pool, self._stopped = ThreadPoolExecutor(readers, "evseg-read"), threading.Event()

    @property
    def batch_size(self) -> int:
        return self._model.batch_size

    def submit(self, blocks: list[Block]) -> Future[TaskOutput]:
        return self._pool.submit(run_block, self._image, self._model, blocks, self._stopped.is_set)

    def stop(self) -> None:
        self._stopped.set()
        self._pool.shutdown(cancel_futures=True)


def run_block(
    image: ResampledSlide,
    model: LoadedModel,
    blocks: list[Block],
    should_stop: Callable[[], bool] = bool,
) -> TaskOutput:
    """Run the missing windows of one block, or of several where a GPU's batch holds more."""
    spec = model.spec
    done = [FilledBlock(block.windows, spec) for block in blocks]
    missing = [
        (filled, y, x)
        for filled, block in zip(done, blocks, strict=True)
        for y, x in np.argwhere(block.missing).tolist()
    ]
    at_once = model.batch_size * model.lanes
    for start in range(0, len(missing), at_once):
        if should_stop():
            break
        places, batch = [], []
        for filled, y, x in missing[start : start + at_once]:
            row, column = filled.windows.top + y, filled.windows.left + x
            reads, unreadable = _read_window(image, spec, row, column)
            filled.begin(y, x, unreadable, spec.window)
            if not unreadable.all():
                places.append((filled, y, x))
                batch.append(reads)
        if batch:
            outputs = model.infer(*map(np.stack, zip(*batch, strict=True)))
            for (filled, y, x), record in zip(places, outputs, strict=True):
                filled.keep(y, x, record)
    image.slide.check_unchanged()  # Nothing that was read from an overwritten file is stored.
    details = {"device": model.device_type, "precision": model.precision}
    return TaskOutput(done, {**details, "batch_size": model.batch_size})


def _read_window(
    image: ResampledSlide, spec: ModelSpec, row: int, column: int
) -> tuple[list[Pixels], NDArray[np.bool_]]:
    """Return a window's pixels, then its detail if the model takes that, and what is unreadable.

    The two may come from different levels of the file. A pixel is unreadable if it is so in either.
    """
    grid = WindowGrid(image.height, image.width, spec.window, spec.stride)
    pixels, unreadable = image.read(grid.extent(Box.cell(row, column)))
    reads = [pad_to_window(pixels, spec.window)]
    if spec.detail_side:
        finer = ResampledSlide(image.slide, spec.detail_mpp)
        # A window that holds only the slide's last pixels may begin past those of the other grid.
        last = Box.cell(finer.height - 1, finer.width - 1)
        box = spec.detail_extent(row, column)
        box = Box(min(box.top, last.top), min(box.left, last.left), box.bottom, box.right)
        detail, lost = finer.read(box & Box(0, 0, finer.height, finer.width))
        reads.append(pad_to_window(detail, spec.detail_side))
        if lost.any():
            shares = Image.fromarray(lost.astype(np.float32))
            unreadable |= (
                np.asarray(shares.resize(unreadable.shape[::-1], Image.Resampling.BOX)) > 0
            )
    return reads, unreadable
