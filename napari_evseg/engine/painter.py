"""When a run paints what, and the threads on which it does so."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np

from napari_evseg.engine.planning import WindowFlags
from napari_evseg.result import pyramids
from napari_evseg.result.pyramids import Cell, Map, box_holding
from napari_evseg.result.records.windows import State
from napari_evseg.result.writing import Writer
from napari_evseg.slides.tiles import release_freed_memory
from src_models.windows import Box, Pixels

# The share of the time for chunks that must be painted again later. Only a viewer waits for those.
_WATCHED_SHARE, _UNWATCHED_SHARE = 0.1, 0.02
_LONGEST_PASS_SECONDS = 0.8
_CHUNKS_A_PASS = 4
"""Each pass writes the coarse levels again, so it waits for this many finished chunks."""


class Painter:
    """Paints a run's windows in passes, one at a time, whose chunks are drawn side by side.

    Chunks whose windows are all settled are painted as the run goes, and the others now and then.
    It holds only a box for each chunk that waits, so a slow disk costs no memory. Call it from one
    thread, in a `with` block, at whose end its threads have ended.
    """

    def __init__(
        self, writer: Writer, awaited: WindowFlags, threads: int, *, is_watched: bool
    ) -> None:
        self._writer, self._grid, self._awaited = writer, writer.grid, awaited
        self._share = _WATCHED_SHARE if is_watched else _UNWATCHED_SHARE
        self._saved = writer.read_states()
        self._states = self._saved.copy()
        self._unpainted: dict[Cell, Box] = {}
        self._finished: set[Cell] = set()
        self._passes = ThreadPoolExecutor(1, "evseg-pass")
        self._pool = ThreadPoolExecutor(threads, "evseg-paint")
        # The allocator keeps memory for each thread, so a pass with no help draws by itself.
        self._map: Map = self._pool.map if threads > 1 else map
        self._all_due = time.monotonic()
        self.current: Future[None] | None = None
        """The pass that is under way."""

    def settle(self, windows: Box, states: Pixels) -> None:
        """Take over the `states` of some windows, and queue their pixels. PENDING changes none."""
        grid, is_settled = self._grid, states != State.PENDING
        self._awaited[windows.slices] &= ~is_settled
        for cell in grid.extent(windows).coarsened(pyramids.CHUNK).cells():
            chunk = Box.cell(*cell).scaled(pyramids.CHUNK) & grid.image
            touching = grid.touching(chunk)
            near = touching & windows
            flags = is_settled[near.within(windows)]
            if not flags.any():
                continue
            rows, columns = np.flatnonzero(flags.any(1)), np.flatnonzero(flags.any(0))
            box = grid.extent(box_holding(rows + near.top, columns + near.left)) & chunk
            self._unpainted[cell] = self._unpainted.get(cell, box) | box
            if not self._awaited[touching.slices].any():
                self._finished.add(cell)
        # Last, so that an interrupt cannot have a state saved whose pixels were never queued.
        np.copyto(self._states[windows.slices], states, where=is_settled)

    def start_if_due(self) -> None:
        """Start a pass, if none is under way and enough waits or time has gone by."""
        if self.current or not self._unpainted:
            return
        if time.monotonic() >= self._all_due:
            self._start(set(self._unpainted))
        elif len(self._finished) >= _CHUNKS_A_PASS:
            self._start(set(self._finished))

    def has_shown_more(self) -> bool:
        """Whether a pass has ended since the last call. If it failed, its error is raised."""
        if not (self.current and self.current.done()):
            return False
        self.current.result()  # A failed one stays, so that no later one saves its states.
        self.current = None
        return True

    def finish(self) -> None:
        """Paint all that waits, and wait for that."""
        if self.current:
            self.current.result()
        if self._unpainted:
            self._start(set(self._unpainted)).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._passes.shutdown()
        self._pool.shutdown()

    def _start(self, cells: set[Cell]) -> Future[None]:
        states, saved = self._states.copy(), self._states.copy()
        left = {cell: box for cell, box in self._unpainted.items() if cell not in cells}
        for box in left.values():  # A state is saved only once all its pixels are painted.
            windows = self._grid.touching(box).slices
            saved[windows] = self._saved[windows]
        boxes = [self._unpainted[cell] for cell in sorted(cells)]
        self.current = self._passes.submit(self._paint, states, boxes, saved, is_all=not left)
        self._unpainted, self._saved = left, saved
        self._finished -= cells
        return self.current

    def _paint(self, states: Pixels, boxes: list[Box], saved: Pixels, *, is_all: bool) -> None:
        started = time.monotonic()
        release_freed_memory()
        self._writer.paint(states, boxes, saved, self._map)
        release_freed_memory()
        if is_all:
            seconds = min(time.monotonic() - started, _LONGEST_PASS_SECONDS)
            self._all_due = started + seconds / self._share
