"""The engine: a generator of progress events. Closing it stops the run and keeps what is done."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from napari_evseg.engine.blocks import Block, Runner, TaskOutput, Threads, bound_caches
from napari_evseg.engine.choosing import choose_result
from napari_evseg.engine.planning import BlockQueue, WindowFlags, windows_in
from napari_evseg.engine.preparation import check_output, prepare_result
from napari_evseg.result import carrying
from napari_evseg.result.carrying import TargetModel
from napari_evseg.result.library import is_result_of
from napari_evseg.result.records.provenance import timestamp
from napari_evseg.result.records.windows import BLOCK, State, WindowRecords
from napari_evseg.result.result import check_threshold
from napari_evseg.result.writing import Writer, open_writer
from napari_evseg.slides.slide import ResampledSlide, Slide
from napari_evseg.slides.tiles import release_freed_memory
from src_models.errors import EvsegError
from src_models.support.progress import Progress
from src_models.windows import Box

if TYPE_CHECKING:
    from napari_evseg.engine.cluster import Cluster
    from src_models.evseg.inference.model import Model

_HEARTBEAT_SECONDS = 0.2
# The share of the time for painting. Less often is cheaper, and only a viewer waits for it.
_WATCHED_PAINTING_SHARE, _PAINTING_SHARE = 0.1, 0.02
_LONGEST_PAINTING_SECONDS = 0.8

View = Callable[[], Box | None]
"""Gives the part of the slide that is on screen, in level-0 pixels."""


def run_engine(
    slide: Slide,
    out: Path,
    model: Model,
    *,
    region: shapely.Geometry | None = None,
    threshold: float | None = None,
    overwrite: bool = False,
    detect_tissue: bool = True,
    corrections: Path | None = None,
    view: View | None = None,
    readers: int | None = None,
    cluster: Cluster | None = None,
) -> Generator[Progress, None, None]:
    """Segment a slide into the result `out`, or go on with the one that is there.

    `region` is x and y in level-0 pixels, and limits the run to the windows that touch it.
    `corrections` is a result or a log whose decisions are taken over. The blocks in `view` go
    first. They run on `readers` threads, or on the `cluster`.
    """
    check_threshold(slide.path, threshold)
    check_output(out)
    choice = choose_result(
        slide,
        model,
        out.parent,
        [out],
        detect_tissue=detect_tissue,
        overwrite=overwrite,
        corrections=corrections,
    )
    slide, target = choice.slide, TargetModel(model.bundle.fingerprint, model.config.threshold)
    bound_caches(slide)
    if region is not None and not region.intersects(shapely.box(0, 0, slide.width, slide.height)):
        raise EvsegError(f"{slide.path}: the chosen area lies outside the slide. Choose another.")
    carried = carrying.corrections_for(slide, corrections, target) if corrections else None
    if corrections and carried and corrections.is_file() and not carried.slide:
        unchecked = f"{corrections}: does not say which slide it is of. Check that its marks fit."
        yield Progress("Starting", note=unchecked)
    source = out if overwrite and is_result_of(out, slide) else corrections
    earlier = None if threshold else carrying.threshold_of(source)
    image = ResampledSlide(slide, model.mpp)
    yield from prepare_result(choice, model, carried, overwrite=overwrite)
    if carried:
        carrying.carry_over(carried, out, target)
    with open_writer(out) as writer:
        writer.refresh(threshold)
        note = " ".join(carrying.left_behind(out, carried, earlier))
        share = _WATCHED_PAINTING_SHARE if view else _PAINTING_SHARE
        run = _SegmentingRun(
            image, writer, windows_in(region, writer.grid, image.downsample), share
        )
        yield Progress("Segmenting", run.fraction, mask_changed=True, note=note)
        runner = cluster.runner(image, model.bundle) if cluster else Threads(image, model, readers)
        try:
            yield from run.events(view, runner)
        except GeneratorExit:
            writer.refresh()
            raise
        writer.refresh()  # A lesson waits for the end, and edits may have come in meanwhile.


class _SegmentingRun:
    """One run's bookkeeping: it hands out blocks, stores what comes back and paints it."""

    def __init__(
        self, image: ResampledSlide, writer: Writer, wanted: WindowFlags, painting_share: float
    ) -> None:
        self.image, self.writer, self.painting_share = image, writer, painting_share
        self.started = timestamp()
        self.recorded: list[dict[str, str | int]] = []
        self.states = writer.read_states()
        self.densities = writer.read_densities()
        self.wanted_tissue = wanted & (self.densities > 0)
        # Unreadable windows are tried again: the fault may have been the network drive's.
        self.to_run = self.wanted_tissue & (self.states != State.RUN)
        self.to_clear = wanted & (self.densities == 0) & (self.states == State.PENDING)
        self.total, self.done = int(self.to_run.sum()), 0
        self.unpainted: list[Box] = []
        self.running: set[Future[TaskOutput]] = set()

    @property
    def fraction(self) -> float:
        """The share of the wanted tissue that is done, by this run or an earlier one."""
        return 1 - (self.total - self.done) / max(1, int(self.wanted_tissue.sum()))

    def events(self, view: View | None, runner: Runner) -> Iterator[Progress]:
        """Run all blocks. However that ends, what has come back is stored and painted."""
        queue = BlockQueue(self.writer.grid, self.to_run, self.densities)
        started = next_paint = time.monotonic()

        def keep_busy() -> str:
            capacity = runner.capacity if queue or self.running else 1
            # Alone, the first block has every lane, and so a viewer shows it sooner.
            at_once = min(1, capacity) if view and not self.done else capacity
            while queue and len(self.running) < at_once:
                seen = view() if view else None
                self._start(queue, seen and self.image.from_level0(seen), runner)
            return "Segmenting" if capacity else "Waiting for a worker"

        try:
            keep_busy()
            while self.running or queue:
                if self.running:
                    self._collect(wait(self.running, _HEARTBEAT_SECONDS, FIRST_COMPLETED).done)
                elif not runner.capacity:
                    time.sleep(_HEARTBEAT_SECONDS)
                stage, now = keep_busy(), time.monotonic()
                left = (now - started) * (self.total / self.done - 1) if self.done else None
                is_due = bool(self.unpainted) and now >= next_paint
                if is_due:
                    self._paint()
                    pause = (time.monotonic() - now) / self.painting_share
                    next_paint = now + min(pause, _LONGEST_PAINTING_SECONDS / self.painting_share)
                yield Progress(stage, self.fraction, left, is_due)
                # The open glass waits until the first tissue shows.
                if is_due and self.to_clear.any():
                    self._clear_glass(self.writer.grid.windows)
                    self._paint()
                    yield Progress(stage, self.fraction, left, True)
            self._clear_glass(self.writer.grid.windows)
        finally:
            runner.stop()
            self._collect({t for t in self.running if not (t.cancelled() or t.exception())})
            self._paint()
        yield Progress("Segmenting", 1, 0, True)

    def _start(self, queue: BlockQueue, view: Box | None, runner: Runner) -> None:
        """Submit the next block, or as many blocks as fit into a batch."""
        blocks: list[Block] = []
        room = max(runner.batch_size, BLOCK**2)
        while queue and room >= BLOCK**2:
            windows = queue.pop(view)
            records = self.writer.read_windows(windows)
            # A crash may have come between storing a block and showing it.
            missing = self.to_run[windows.slices] & (records["state"] != State.RUN)
            if missing.any():
                blocks.append(Block(windows, records, missing))
                room -= int(missing.sum())
            else:
                self._settle(windows, records)
        if blocks:
            self.running.add(runner.submit(blocks))

    def _collect(self, finished: set[Future[TaskOutput]]) -> None:
        """Store the outputs of tasks that have finished."""
        for task in finished:
            self.running.remove(task)
            output = task.result()
            if output.details not in self.recorded:
                self.recorded.append(output.details)
                self.writer.record_run({"started": self.started, **output.details})
            for filled in output.blocks:
                windows = filled.block.windows
                self.writer.write_block(windows, filled.records, filled.features, filled.is_new)
                self._settle(windows, filled.records)

    def _settle(self, windows: Box, records: WindowRecords) -> None:
        """Take a stored block's states over, and queue it for painting."""
        stored = records["state"]
        np.copyto(self.states[windows.slices], stored, where=stored != State.PENDING)
        self.done += int(self.to_run[windows.slices].sum())
        self.unpainted.append(windows)
        self._clear_glass(self.writer.grid.touching(self.writer.grid.extent(windows)))

    def _clear_glass(self, windows: Box) -> None:
        """Mark the windows that have no tissue as done, and queue them for painting."""
        glass = self.to_clear[windows.slices]
        self.states[windows.slices][glass] = State.GLASS
        blocks = np.unique(
            (np.argwhere(glass) + np.array([windows.top, windows.left])) // BLOCK, axis=0
        )
        self.unpainted += [Box.cell(*block).scaled(BLOCK) & windows for block in blocks.tolist()]
        glass[:] = False

    def _paint(self) -> None:
        if self.unpainted:
            release_freed_memory()
            self.writer.paint(self.states, self.unpainted)
            release_freed_memory()
            self.unpainted = []
