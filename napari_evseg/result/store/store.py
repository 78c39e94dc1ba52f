"""Reading and writing a result's arrays.

Chunks are decoded and encoded on the caller's own thread, and any number of threads may write at
once. zarr would pass every chunk through its one event loop, and hand it to several threads, whose
allocators would each keep that much memory.
"""

import shutil
import threading
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import zarr
from numpy.typing import NDArray

from napari_evseg.result import ngff, pyramids
from napari_evseg.result.errors import Damaged, reading
from napari_evseg.result.records.classes import Legend
from napari_evseg.result.records.corrections import Line
from napari_evseg.result.records.provenance import Derivation, Provenance
from napari_evseg.result.records.windows import (
    BLOCK,
    State,
    WindowRecords,
    has_outputs,
    record_type,
)
from napari_evseg.result.store import layout
from napari_evseg.result.store.files import CheckedStore, FileVersion, file_version
from napari_evseg.result.store.inventory import Inventory
from napari_evseg.result.store.log import log_of
from src_models.support.stored import patiently
from src_models.windows import Box, Pixels

T = TypeVar("T")


class Memo:
    """Holds the latest value of each topic. Threads that want the same value make it once."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[object, Any]] = {}
        self._locks: dict[str, threading.Lock] = {}

    def get(self, topic: str, key: object, make: Callable[[], T]) -> T:
        """Return the value that was made for this key, or make one, which replaces the last."""
        with self._locks.setdefault(topic, threading.Lock()):
            latest = self._latest.get(topic)
            if latest is None or latest[0] != key:
                latest = self._latest[topic] = key, make()
            return latest[1]

    def clear(self) -> None:
        self._latest = {}


# All who have a result open share one memo, so that its writer repeats no reader's work.
_memos_in_use: WeakValueDictionary[Path, Memo] = WeakValueDictionary()


class Store:
    """The arrays and records of one result. Get one that may be written from `opening.locked`."""

    def __init__(self, path: Path, provenance: Provenance, *, writable: bool = False) -> None:
        self.path, self.provenance = path, provenance
        self.grid, self.frame = provenance.grid, provenance.frame
        self.record_type = record_type(provenance.model, self.grid.window)
        self.shapes = pyramids.level_shapes(self.grid.height, self.grid.width)
        self.log, self.memo = log_of(path), _memos_in_use.setdefault(path, Memo())
        self.inventory = Inventory(path)
        self.files = CheckedStore(path, self.inventory, read_only=not writable)
        self._mode: Any = "r+" if writable else "r"
        self._arrays: dict[str, zarr.Array[Any]] = {}

    def array(self, name: str) -> zarr.Array[Any]:
        """Return an array, which is opened on its first use, so that an edit is quick."""
        if name not in self._arrays:
            with reading(self.path, file=f"{name}/.zarray"):
                self._arrays[name] = zarr.open_array(
                    self.files, path=name, mode=self._mode, zarr_format=2
                )
        return self._arrays[name]

    def group(self, name: str) -> zarr.Group:
        with reading(self.path):
            return zarr.open_group(
                self.files, path=name, mode=self._mode, zarr_format=2, use_consolidated=False
            )

    def read(self, name: str, box: Box | None = None) -> NDArray[Any]:
        """Read a box of an array's first two axes, or all of it. A lost chunk raises `Damaged`."""
        array = self.array(name)
        whole = Box(0, 0, *array.shape[:2])
        box = (box or whole) & whole
        with reading(self.path):
            values = np.zeros((*box.shape, *array.shape[2:]), array.dtype)
            for file, extent, part in _parts(array, box):
                if data := self.files.checked(file):
                    values[part.within(box)] = _decoded(data, array)[part.within(extent)]
            return values

    def write(
        self, name: str, box: Box, values: NDArray[Any], where: NDArray[np.bool_] | None = None
    ) -> None:
        """Write a box of an array's first two axes, or only its places that `where` flags.

        A chunk is never deleted, so a reader need not wonder why a listed one has gone.
        """
        array = self.array(name)
        for file, extent, part in _parts(array, box):
            piece = values[part.within(box)]
            places = ... if where is None or where.all() else where[part.within(box)]
            with self.files.lock(file):
                data = self.files.checked(file)
                if not (data or name in layout.KEEPING_ZEROS or piece.any()):
                    continue
                with reading(self.path):
                    chunk = _decoded(data, array) if data else np.zeros(array.chunks, array.dtype)
                chunk[part.within(extent)][places] = piece[places]
                self.files.put(file, ngff.COMPRESSOR.encode(chunk))
                if not data and name == layout.FEATURES:  # Any block's record may now rely on it.
                    self.inventory.save_names()

    def read_pixels(self, pyramid: str, box: Box | None = None, level: int = 0) -> Pixels:
        """Read a box of one level of a pyramid, or all of that level."""
        return self.read(layout.level_name(pyramid, level), box)

    def write_pixels(self, pyramid: str, box: Box, values: Pixels, level: int = 0) -> None:
        """Write a box of one level. A chunk gets no file until it holds more than zeros."""
        self.write(layout.level_name(pyramid, level), box, values)

    def has_chunk(self, name: str) -> bool:
        """Whether a chunk was ever written. A lost one counts, so that reading it tells of that."""
        return not self.inventory.accepts(name, None) or (self.path / name).exists()

    def has_pixels(self, pyramid: str, box: Box) -> bool:
        """Whether the chunk of level 0 in which a box begins may hold more than zeros."""
        return self.has_chunk(chunk_name(pyramid, box))

    def version_of(self, chunk: str) -> FileVersion | None:
        """Return a chunk's version, or None if it was never written. A lost one raises."""
        if not (version := file_version(self.path / chunk)):
            self.files.checked(chunk)
        return version

    def discard(self, chunk: str) -> None:
        """Give up a lost chunk, so that it can be written afresh."""
        self.inventory.begin_writing()
        patiently(partial((self.path / chunk).unlink, missing_ok=True))
        self.inventory.forget(chunk)
        self.files.refused -= {chunk}

    @cached_property
    def cells(self) -> Pixels:
        """The tissue map: GLASS, TISSUE, INK or UNSEEN for each cell of 32 microns."""
        return self.read(layout.CELLS)

    def read_states(self) -> Pixels:
        """Read each window's `State`."""
        return self.read(layout.STATES)

    def write_states(self, states: Pixels) -> None:
        self.inventory.save_names()
        self.write(layout.STATES, self.grid.windows, states)

    def recorded_states(self) -> Pixels:
        """Work out each window's state again, from its stored record and its density of tissue."""
        states = np.where(self.read(layout.TISSUE) > 0, State.PENDING, State.GLASS).astype(np.uint8)
        for windows in self.grid.windows.cut(BLOCK, BLOCK):
            recorded = self.stored_states(windows)
            np.copyto(states[windows.slices], recorded, where=has_outputs(recorded))
        return states

    def stored_states(self, block: Box) -> Pixels:
        """Read the states in a block's records. They are PENDING where there is no record."""
        if not self.has_chunk(block_name(block)):
            return np.zeros(block.shape, np.uint8)
        return self.read_windows(block)["state"]

    def read_windows(self, windows: Box) -> WindowRecords:
        return self.read(layout.WINDOWS, windows).view(self.record_type)[..., 0]

    def write_windows(self, windows: Box, records: WindowRecords) -> None:
        """Store the records of the windows that have been run, and leave the others as they are."""
        stored = records[..., None].view(np.uint8)
        self.write(layout.WINDOWS, windows, stored, has_outputs(records["state"]))

    def read_runs(self) -> list[dict[str, Any]]:
        """Read the start, device, precision and batch size of each run."""
        runs: Any = self.group(layout.KEY).attrs.get("runs", [])
        return list(runs)

    def append_to_log(self, lines: list[Line]) -> None:
        """Add lines to the log, which must be `held`."""
        self.log.append(lines, self.provenance.slide.best_fingerprint)

    @property
    def derivation(self) -> Derivation:
        """What the stored mask shows. It is read from disk each time."""
        return layout.read_derivation(self.path)

    @derivation.setter
    def derivation(self, derivation: Derivation) -> None:
        if derivation.whole:
            self.inventory.save_names()
        attribute = {layout.KEY: derivation.model_dump(mode="json")}
        self.group(pyramids.TUMOR).update_attributes(attribute)

    @property
    def chosen_threshold(self) -> float:
        """The threshold that the mask should show: the log's for this model, or else its own."""
        chosen = self.log.read().threshold_for(self.provenance.model.mask_fingerprint)
        return chosen or self.derivation.threshold

    @property
    def has_classes(self) -> bool:
        """Whether `labels/classes` must be there. While it is being written, it need not."""
        try:
            derivation: Derivation | None = self.derivation
        except Damaged:
            derivation = self.inventory.derivation
        return bool(derivation and derivation.whole and derivation.legend)

    def describe_classes(self, legend: Legend) -> None:
        """Write the metadata of the classes, and list them among the labels if there are any."""
        files = layout.metadata_files(self.provenance, Derivation(threshold=0.5, legend=legend))
        own = [name for name in files if name.startswith(pyramids.TISSUE_CLASSES)]
        for name in (*own, "labels/.zattrs"):
            self.files.put(name, files[name])

    def remove_classes(self) -> None:
        """Delete the classes, if there are any. Call this once the derivation names none."""
        if not (folder := self.path / pyramids.TISSUE_CLASSES).exists():
            return
        self.describe_classes(())
        for name in self.inventory.names:
            if name.startswith(pyramids.TISSUE_CLASSES):
                self.inventory.forget(name)
        self.settle()  # First, or a reader would take the chunks for lost.
        shutil.rmtree(folder, ignore_errors=True)  # What Windows holds open goes the next time.

    def settle(self) -> None:
        """Save the inventory as exact, if anything has been written."""
        if self.inventory.is_unsaved:
            self.inventory.settle(self.derivation)

    def release(self) -> None:
        """Forget the tissue map, the parsed log and the memo. They come back when needed."""
        vars(self).pop("cells", None)
        self.log.release()
        self.memo.clear()


def chunk_name(pyramid: str, box: Box, level: int = 0) -> str:
    """Return the file of the chunk in which a box of one level begins."""
    row, column = pyramids.cell_of(box)
    return f"{layout.level_name(pyramid, level)}/{row}/{column}"


def block_name(windows: Box) -> str:
    """Return the file that holds the records of a block of windows."""
    return f"{layout.WINDOWS}/{windows.top // BLOCK}/{windows.left // BLOCK}/0"


def _parts(array: zarr.Array[Any], box: Box) -> Iterator[tuple[str, Box, Box]]:
    """Yield each chunk that a box touches: its name, its whole extent, and the box's part of it."""
    (rows, columns), depth = array.chunks[:2], "/0" * (array.ndim - 2)
    for part in box.cut(rows, columns):
        row, column = part.top // rows, part.left // columns
        extent = Box(row * rows, column * columns, (row + 1) * rows, (column + 1) * columns)
        yield f"{array.path}/{row}/{column}{depth}", extent, part


def _decoded(data: bytes, array: zarr.Array[Any]) -> NDArray[Any]:
    chunk = np.empty(array.chunks, array.dtype)
    ngff.COMPRESSOR.decode(data, chunk)
    return chunk
