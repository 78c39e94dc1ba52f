"""The one thread that hands out a run's work. It only keeps the books, so it can feed a GPU.

A task is read and run by a `Runner`, stored on a pool of threads, and painted by the `Painter`.
It counts against the runner's capacity until it is stored, so a slow disk costs no memory.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from napari_evseg.engine.blocks import Block, Runner, TaskOutput
from napari_evseg.engine.painter import Painter
from napari_evseg.engine.planning import BlockQueue, WindowFlags
from napari_evseg.result.records.provenance import timestamp
from napari_evseg.result.records.windows import BLOCK, State
from napari_evseg.result.writing import Writer
from src_models.support.progress import Progress
from src_models.windows import Box, Pixels

_HEARTBEAT_SECONDS = 0.2

View = Callable[[], Box | None]
"""Gives the part of the slide that is on screen."""
Stored = list[tuple[Box, Pixels]]
"""Each block of a task, with the states of the windows that were run."""


class Dispatcher:
    """Takes the `wanted` windows of a locked result through a runner.

    `view` is in pixels of the mask.
    """

    def __init__(
        self, writer: Writer, wanted: WindowFlags, runner: Runner, view: View | None
    ) -> None:
        self._writer, self._grid, self._runner, self._view = writer, writer.grid, runner, view
        self._started = timestamp()
        self._recorded: list[dict[str, str | int]] = []
        states, densities = writer.read_states(), writer.read_densities()
        tissue = wanted & (densities > 0)
        # Unreadable windows are tried again: the fault may have been the network drive's.
        self._to_run = tissue & (states != State.RUN)
        self._glass = wanted & (densities == 0) & (states == State.PENDING)
        self._queue = BlockQueue(self._grid, self._to_run, densities)
        self._wanted, self._total, self._done = int(tissue.sum()), int(self._to_run.sum()), 0
        self._has_shown = False
        self._running: set[Future[TaskOutput]] = set()
        self._storing: set[Future[Stored]] = set()
        self._storers: Executor = ThreadPoolExecutor(runner.writers, "evseg-store")
        awaited = self._to_run | self._glass
        self._painter = Painter(writer, awaited, runner.writers, is_watched=bool(view))

    @property
    def fraction(self) -> float:
        """The share of the wanted tissue that is done, by this run or an earlier one."""
        return 1 - (self._total - self._done) / max(1, self._wanted)

    def events(self) -> Iterator[Progress]:
        """Run all blocks. However that ends, what has come back is stored and painted."""
        with self._painter, self._storers:
            try:
                yield from self._dispatch()
            finally:
                self._runner.stop()
                self._store({t for t in self._running if not (t.cancelled() or t.exception())})
                self._settle_stored(wait(self._storing).done)
                self._painter.finish()
        yield Progress("Segmenting", 1, 0, True)

    def _dispatch(self) -> Iterator[Progress]:
        started, painter = time.monotonic(), self._painter
        while self._queue or self._running or self._storing:
            capacity = self._runner.capacity
            self._hand_out(capacity)
            painter.start_if_due()
            self._wait()
            self._store({task for task in self._running if task.done()})
            self._settle_stored({task for task in self._storing if task.done()})
            is_new, seconds = painter.has_shown_more(), time.monotonic() - started
            left = seconds * (self._total / self._done - 1) if self._done else None
            stage = "Segmenting" if capacity else "Waiting for a worker"
            yield Progress(stage, self.fraction, left, is_new)
            if is_new and not self._has_shown:  # The open glass waits until the first tissue shows.
                self._has_shown = True
                self._clear_glass(self._grid.windows)
        self._clear_glass(self._grid.windows)

    def _hand_out(self, capacity: int) -> None:
        if self._done and not self._has_shown:  # The first pass has the cores, and so shows sooner.
            return
        if self._view and not self._has_shown:  # Alone, the first block has every lane.
            capacity = min(1, capacity)
        while self._queue and len(self._running) + len(self._storing) < capacity:
            if blocks := self._next_blocks():
                self._running.add(self._runner.submit(blocks))

    def _next_blocks(self) -> list[Block]:
        """Take the next block from the queue, or as many blocks as fit into a batch."""
        blocks, room = [], max(self._runner.batch_size, BLOCK**2)
        view = self._view() if self._view else None
        while self._queue and room >= BLOCK**2:
            windows = self._queue.pop(view)
            to_run = self._to_run[windows.slices]
            # A crash may have come between storing a block and showing it.
            is_stored = to_run & (self._writer.stored_states(windows) == State.RUN)
            if is_stored.any():
                self._settle(windows, is_stored * np.uint8(State.RUN))
            if (missing := to_run & ~is_stored).any():
                blocks.append(Block(windows, missing))
                room -= int(missing.sum())
        return blocks

    def _wait(self) -> None:
        """Wait until a task or a pass ends, but no longer than a heartbeat."""
        current = [self._painter.current] if self._painter.current else []
        under_way: list[Future[Any]] = [*self._running, *self._storing, *current]
        if under_way:
            wait(under_way, _HEARTBEAT_SECONDS, FIRST_COMPLETED)
        elif self._queue:
            time.sleep(_HEARTBEAT_SECONDS)

    def _store(self, finished: set[Future[TaskOutput]]) -> None:
        """Pass the outputs of tasks that have finished to the threads that store them."""
        for task in finished:
            self._running.remove(task)
            output = task.result()
            if output.details not in self._recorded:
                self._recorded.append(output.details)
                self._writer.record_run({"started": self._started, **output.details})
            self._storing.add(self._storers.submit(_write, self._writer, output))

    def _settle_stored(self, finished: set[Future[Stored]]) -> None:
        for task in finished:
            self._storing.remove(task)
            for windows, states in task.result():
                self._settle(windows, states)

    def _settle(self, windows: Box, states: Pixels) -> None:
        """Count a block's stored windows, and queue them and the glass around for painting."""
        if count := int(np.count_nonzero(states != State.PENDING)):
            self._done += count
            self._painter.settle(windows, states)
            self._clear_glass(self._grid.touching(self._grid.extent(windows)))

    def _clear_glass(self, windows: Box) -> None:
        """Mark the windows that have no tissue as done, and queue them for painting."""
        if (glass := self._glass[windows.slices]).any():
            self._painter.settle(windows, glass * np.uint8(State.GLASS))
            glass[:] = False


def _write(writer: Writer, output: TaskOutput) -> Stored:
    for filled in output.blocks:
        writer.write_block(filled.windows, filled.records, filled.features)
    return [(filled.windows, filled.records["state"].copy()) for filled in output.blocks]
