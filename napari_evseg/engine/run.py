"""The engine: a generator of progress events. Closing it stops the run and keeps what is done."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from napari_evseg.corrections.carrying import carry_over, check_same_slide
from napari_evseg.engine.blocks import run_block
from napari_evseg.engine.painting import paint
from napari_evseg.engine.planning import BlockQueue, Chosen, windows_in
from napari_evseg.engine.preparation import prepare_result, timestamp
from napari_evseg.progress import Progress
from napari_evseg.results.derive import refresh
from napari_evseg.results.result import check_threshold
from napari_evseg.results.store import BLOCK, Store, locked
from napari_evseg.results.window_records import State
from napari_evseg.slides.resampling import Resampled
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError
from src_models.windows import Box, Pixels

if TYPE_CHECKING:
    from src_models.predictor import Model

_HEARTBEAT_SECONDS = 0.2
_PAINTING_SHARE = 0.1
_LONGEST_PAUSE_SECONDS = 8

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
    view: View = lambda: None,
    workers: int = 1,
) -> Generator[Progress, None, None]:
    check_threshold(slide.path, threshold)
    if region is not None and not region.intersects(shapely.box(0, 0, slide.width, slide.height)):
        raise EvsegError(f"{slide.path}: the chosen area lies outside the slide. Choose another.")
    if corrections:
        check_same_slide(corrections, slide.fingerprint)
    image = Resampled(slide, model.mpp)
    yield from prepare_result(image, model, out, overwrite=overwrite, detect=detect_tissue)
    if corrections:
        carry_over(corrections, out)
    with locked(out) as store:
        refresh(store, threshold)
        run = _Run(image, model, store, windows_in(region, store.grid, image.downsample))
        yield Progress("Segmenting", run.fraction, mask_changed=True)
        yield from run.events(view, workers)
        refresh(store)  # Edits may have come in since the last block.


class _Run:
    def __init__(self, image: Resampled, model: Model, store: Store, wanted: Chosen) -> None:
        self.image, self.model, self.store = image, model, store
        self.states = store.read(store.states)
        self.tissue = store.read(store.tissue)
        self.wanted_tissue = wanted & (self.tissue > 0)
        # Unreadable windows are tried again: the fault may have been the network drive's.
        self.to_run = self.wanted_tissue & (self.states != State.RUN)
        self.to_clear = wanted & (self.tissue == 0) & (self.states == State.PENDING)
        self.total, self.done = int(self.to_run.sum()), 0
        self.unpainted: list[Box] = []
        self.running: dict[Future[Pixels], Box] = {}

    @property
    def fraction(self) -> float:
        return 1 - (self.total - self.done) / max(1, int(self.wanted_tissue.sum()))

    def events(self, view: View, workers: int) -> Iterator[Progress]:
        queue = BlockQueue(self.store.grid, self.to_run, self.tissue)
        if queue:
            details = {"device": str(self.model.device), "batch_size": self.model.batch_size}
            self.store.record_run({"started": timestamp(), **details})
        stop = threading.Event()
        started = next_paint = time.monotonic()
        with ThreadPoolExecutor(workers) as pool:

            def keep_busy() -> None:
                while queue and len(self.running) < workers:
                    block = queue.pop((seen := view()) and self.image.from_level0(seen))
                    task = (
                        self.image,
                        self.model,
                        self.store,
                        block,
                        self.to_run[block.slices],
                        stop,
                    )
                    self.running[pool.submit(run_block, *task)] = block

            try:
                keep_busy()
                while self.running:
                    self._collect(wait(self.running, _HEARTBEAT_SECONDS, FIRST_COMPLETED).done)
                    keep_busy()
                    now = time.monotonic()
                    left = (now - started) * (self.total / self.done - 1) if self.done else None
                    is_due = bool(self.unpainted) and now >= next_paint
                    if is_due:
                        self._paint()
                        pause = (time.monotonic() - now) / _PAINTING_SHARE
                        next_paint = now + min(pause, _LONGEST_PAUSE_SECONDS)
                    yield Progress("Segmenting", self.fraction, left, is_due)
                    # The open glass waits until the first tissue shows.
                    if is_due and self.to_clear.any():
                        self._clear_glass(self.store.grid.windows)
                        self._paint()
                        yield Progress("Segmenting", self.fraction, left, True)
                self._clear_glass(self.store.grid.windows)
            finally:
                stop.set()
                self._collect({task for task in self.running if task.exception() is None})
                self._paint()
        yield Progress("Segmenting", 1, 0, True)

    def _collect(self, finished: set[Future[Pixels]]) -> None:
        for task in finished:
            block = self.running.pop(task)
            stored = task.result()
            np.copyto(self.states[block.slices], stored, where=stored != State.PENDING)
            self.done += int(self.to_run[block.slices].sum())
            self.unpainted.append(block)
            self._clear_glass(self.store.grid.touching(self.store.grid.extent(block)))

    def _clear_glass(self, windows: Box) -> None:
        glass = self.to_clear[windows.slices]
        self.states[windows.slices][glass] = State.GLASS
        blocks = np.unique(
            (np.argwhere(glass) + np.array([windows.top, windows.left])) // BLOCK, axis=0
        )
        self.unpainted += [Box.cell(*block).scaled(BLOCK) & windows for block in blocks.tolist()]
        glass[:] = False

    def _paint(self) -> None:
        if self.unpainted:
            paint(self.store, self.states, self.unpainted)
            self.unpainted = []
