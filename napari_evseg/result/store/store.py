"""A result's arrays: opening, reading and writing them."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import zarr
from numpy.typing import NDArray

from napari_evseg.result import log, ngff
from napari_evseg.result.errors import RESTORE, Damaged, reading
from napari_evseg.result.files import ARRAYS, CheckedStore, holding
from napari_evseg.result.inventory import Inventory
from napari_evseg.result.legacy import as_recognised
from napari_evseg.result.provenance import (
    KEY,
    Derivation,
    Provenance,
    own_attributes,
    read_derivation,
)
from napari_evseg.result.store import layout
from napari_evseg.result.store.layout import WindowRecords, has_outputs, record_type
from src_models.errors import EvsegError, writing
from src_models.evseg.evidence.bank import Bank
from src_models.evseg.evidence.scoring import Scorer
from src_models.outputs import Outputs
from src_models.support.stored import patiently
from src_models.windows import Box, Pixels

# Reading and writing the levels of a result's pyramids, on the caller's own thread.
#
# zarr would hand each chunk of 4 MB to several threads, and the allocator of each would keep that
# much memory to the end of the run.


def is_plane(array: zarr.Array[Any]) -> bool:
    """Whether an array is a flat map of bytes, which this module can read and write."""
    return array.ndim == 2 and array.dtype == np.uint8


def read_plane(files: CheckedStore, array: zarr.Array[Any], box: Box) -> Pixels:
    values = np.zeros(box.shape, np.uint8)
    for name, extent, part in _parts(array, box):
        if data := files.checked(name):
            values[part.within(box)] = _decoded(data, extent)[part.within(extent)]
    return values


def write_plane(files: CheckedStore, array: zarr.Array[Any], box: Box, values: Pixels) -> None:
    """Write a box of a level. A chunk gets no file until it holds more than zeros."""
    for name, extent, part in _parts(array, box):
        piece, data = values[part.within(box)], files.checked(name)
        if data or piece.any():
            with reading(files.root):
                chunk = _decoded(data, extent) if data else np.zeros(extent.shape, np.uint8)
            chunk[part.within(extent)] = piece
            files.put(name, ngff.COMPRESSOR.encode(chunk))


def _parts(array: zarr.Array[Any], box: Box) -> Iterator[tuple[str, Box, Box]]:
    """Each chunk that a box touches: its name, its whole extent, and the box's part of it."""
    rows, columns = array.chunks
    for part in box.cut(rows, columns):
        row, column = part.top // rows, part.left // columns
        extent = Box(row * rows, column * columns, (row + 1) * rows, (column + 1) * columns)
        yield f"{array.path}/{row}/{column}", extent, part


def _decoded(data: bytes, extent: Box) -> Pixels:
    chunk = np.empty(extent.shape, np.uint8)
    ngff.COMPRESSOR.decode(data, chunk)
    return chunk


# What was worked out from a result's files, kept while it is current.

T = TypeVar("T")


class Memo:
    """Holds the latest value of each topic. Threads that want the same value make it once."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[object, Any]] = {}
        self._locks: dict[str, threading.Lock] = {}

    def get(self, topic: str, key: object, make: Callable[[], T]) -> T:
        """The value that was made for this key, or else a new one, which replaces the last."""
        with self._locks.setdefault(topic, threading.Lock()):
            latest = self._latest.get(topic)
            if latest is None or latest[0] != key:
                latest = self._latest[topic] = key, make()
            return latest[1]

    def clear(self) -> None:
        self._latest = {}


_memos_in_use: WeakValueDictionary[Path, Memo] = WeakValueDictionary()


def memo_of(result: Path) -> Memo:
    """All who have a result open share one memo, so that its writer repeats no reader's work."""
    return _memos_in_use.setdefault(result, Memo())


# A result's arrays: opening, reading, writing and locking them.


def is_result(path: Path) -> bool:
    """Whether a folder is a result. Any one of several files marks it, since some may be lost."""
    marks = f"{KEY}/.zgroup", log.NAME, f"{layout.WINDOWS}/.zarray"
    if any((path / mark).is_file() for mark in marks):
        return True
    try:
        return (path / ".zattrs").is_file() and "slide" in own_attributes(path)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def read_provenance(path: Path) -> Provenance:
    """What a result was made from. It is quick, and raises if the path is no result."""
    if not path.exists():
        raise EvsegError(f"{path}: does not exist. Check the path.")
    if not is_result(path):
        raise EvsegError(
            f"{path}: is not a result of napari-evseg. Give the .ome.zarr folder that it wrote."
        )
    with reading(path, RESTORE, ".zattrs"):
        content = own_attributes(path)
    provenance = Provenance.parse(content, path, RESTORE)
    slide, model = provenance.slide, provenance.model.as_named_today()
    slide = as_recognised(path, slide) if provenance.is_first_release else slide
    return provenance.model_copy(update={"slide": slide, "model": model})


class _Pyramids(dict[str, list[zarr.Array[Any]]]):
    """Each pyramid's levels by its name. They open on first use, so that an edit is quick."""

    def __init__(self, open_array: Callable[[str], zarr.Array[Any]], levels: int) -> None:
        self._open_array, self._levels = open_array, levels

    def __missing__(self, name: str) -> list[zarr.Array[Any]]:
        self[name] = [self._open_array(layout.level_name(name, n)) for n in range(self._levels)]
        return self[name]


class Store:
    """The arrays and records of one result. Get one that may be written from `locked`."""

    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.path = path
        self.provenance = read_provenance(path)
        self.grid, self.frame = self.provenance.grid, self.provenance.frame
        self.record_type = record_type(self.provenance)
        self.shapes = ngff.level_shapes(self.grid.height, self.grid.width)
        self.log, self.memo = log.log_of(path), memo_of(path)
        self.inventory = Inventory(path, is_kept=not self.provenance.is_first_release)
        self.files = CheckedStore(path, self.inventory, read_only=not writable)
        self.pyramids = _Pyramids(self.array, len(self.shapes))
        self._arrays: dict[str, zarr.Array[Any]] = {}

    @property
    def windows(self) -> zarr.Array[Any]:
        """The record of each window as bytes. `read_windows` gives them their fields."""
        return self.array(layout.WINDOWS)

    @property
    def states(self) -> zarr.Array[Any]:
        """Each window's `State`."""
        return self.array(layout.STATES)

    @property
    def tissue(self) -> zarr.Array[Any]:
        """Each window's density of tissue."""
        return self.array(layout.TISSUE)

    @cached_property
    def cells(self) -> Pixels:
        """The tissue map: GLASS, TISSUE or INK for each cell of 32 microns."""
        return self.read(self.array(layout.CELLS))

    def array(self, name: str) -> zarr.Array[Any]:
        if name not in self._arrays:
            with reading(self.path, file=f"{name}/.zarray"):
                array = zarr.open_array(self.files, path=name, mode=self._mode, zarr_format=2)
            # A chunk is never deleted, so a reader need not wonder why a listed one has gone.
            self._arrays[name] = array.with_config({"write_empty_chunks": True})
        return self._arrays[name]

    def group(self, name: str) -> zarr.Group:
        with reading(self.path):
            return zarr.open_group(
                self.files, path=name, mode=self._mode, zarr_format=2, use_consolidated=False
            )

    def read(self, array: zarr.Array[Any], box: Box | None = None) -> NDArray[Any]:
        """Read a box of an array's first two axes, or all of it. A lost chunk raises `Damaged`."""
        whole = Box(0, 0, *array.shape[:2])
        with reading(self.path):
            if is_plane(array):
                return read_plane(self.files, array, (box or whole) & whole)
            return np.asarray(array[(box or whole).slices])

    def write(self, level: zarr.Array[Any], box: Box, values: Pixels) -> None:
        write_plane(self.files, level, box, values)

    def has_chunk(self, name: str) -> bool:
        """Whether a chunk was ever written.

        A lost one counts, so that reading it reports the loss.
        """
        return not self.inventory.accepts(name, None) or (self.path / name).exists()

    def discard(self, name: str) -> None:
        """Give up a damaged chunk, so that it can be written afresh."""
        self.inventory.begin_writing()
        patiently(partial((self.path / name).unlink, missing_ok=True))
        self.inventory.forget(name)
        self.files.refused -= {name}

    def release(self) -> None:
        """Forget the tissue map, the parsed log and the memo. They come back when needed."""
        vars(self).pop("cells", None)
        self.log.release()
        self.memo.clear()

    def settle(self) -> None:
        """Save the inventory if chunks have been written."""
        if self.inventory.is_unsaved:
            self.inventory.settle(self.derivation)

    def read_windows(self, windows: Box) -> WindowRecords:
        return np.ascontiguousarray(self.read(self.windows, windows)).view(self.record_type)[..., 0]

    def outputs(self, windows: Box) -> Iterator[tuple[tuple[int, int], Outputs]]:
        """Each of `windows` that has been run, with its row and column."""
        records = self.read_windows(windows)
        for y, x in np.argwhere(has_outputs(records["state"])).tolist():
            yield (windows.top + y, windows.left + x), records["outputs"][y, x]

    def write_windows(self, windows: Box, records: WindowRecords) -> None:
        self.windows[windows.slices] = records[..., None].view(np.uint8)

    def scorer(self) -> Scorer:
        """The statements that the result was made with, ready to score regions."""
        with reading(self.path, file=(file := f"{layout.BANK}/.zattrs")):
            content = json.loads((self.path / file).read_bytes())
        bank = Bank.parse(content, self.path, RESTORE)
        positive, negative = (self.read(self.array(n)) for n in (layout.POSITIVE, layout.NEGATIVE))
        return Scorer(bank, positive, negative, self.provenance.model.bank_temperature)

    @property
    def derivation(self) -> Derivation:
        return read_derivation(self.path)

    @derivation.setter
    def derivation(self, derivation: Derivation) -> None:
        self.group(ngff.TUMOR).update_attributes(derivation.as_attribute())

    @property
    def chosen_threshold(self) -> float:
        """The threshold that the mask should show: the log's for this model, or else its own."""
        chosen = self.log.read().threshold_for(self.provenance.model.fingerprint)
        return chosen or self.derivation.threshold

    @property
    def has_classes(self) -> bool:
        """Whether `labels/classes` must be there. While it is being written, it need not."""
        try:
            derivation: Derivation | None = self.derivation
        except Damaged:
            derivation = self.inventory.derivation
        return bool(derivation and derivation.whole and derivation.legend)

    def record_run(self, details: dict[str, Any]) -> None:
        """Add a run's device, precision and batch size to the result's history."""
        group = self.group(KEY)
        runs: Any = group.attrs.get("runs", [])
        group.update_attributes({"runs": [*runs, details]})

    @property
    def _mode(self) -> Any:
        return "r" if self.files.read_only else "r+"


def chunk_name(pyramid: str, level: int, row: int, column: int) -> str:
    return f"{layout.level_name(pyramid, level)}/{row}/{column}"


@contextmanager
def locked(path: Path, patience: float = 1) -> Iterator[Store]:
    """Open a result for writing, under its lock, or raise `Busy` after `patience` seconds.

    After a failure its inventory stays unsettled, as after a crash.
    """
    read_provenance(path)
    with writing(path), holding(path, ARRAYS, patience):
        store = Store(path, writable=True)
        try:
            yield store
        except GeneratorExit:  # A run that is cancelled has finished its writes.
            store.settle()
            raise
        store.settle()
