"""A result's files: creating, opening and locking them."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from napari_evseg.corrections import log
from napari_evseg.corrections.log import log_of
from napari_evseg.results import ngff
from napari_evseg.results.provenance import Derivation, Provenance
from napari_evseg.results.window_records import Records, has_outputs, record_type
from src_models.bank import Bank
from src_models.errors import EvsegError, cause_of, writing
from src_models.outputs import Outputs
from src_models.scoring import Scorer
from src_models.stored import replacing_folder
from src_models.windows import Box, Pixels

BLOCK = 4
"""Windows along a side of a block: the unit of work, and one chunk of `evseg/windows`."""
KEY = "evseg"
_REMEDY = "Restore it from a copy, or segment the slide again into a new result."


class Busy(EvsegError):
    """Another program is writing the result."""


def is_result(path: Path) -> bool:
    return (path / KEY / ".zgroup").is_file()


def read_provenance(path: Path) -> Provenance:
    if not path.exists():
        raise EvsegError(f"{path}: does not exist. Check the path.")
    if not is_result(path):
        raise EvsegError(
            f"{path}: is not a result of napari-evseg. Give the .ome.zarr folder that it wrote."
        )
    with _reading(path):
        content = _own_attributes(path)
    return Provenance.parse(content, path, _REMEDY)


def _own_attributes(group: Path) -> Any:
    return json.loads((group / ".zattrs").read_bytes())[KEY]


class _Pyramids(dict[str, list[zarr.Array[Any]]]):
    """Opened on first use: an edit needs few of them, and has to be quick."""

    def __init__(self, open_array: Callable[[str], zarr.Array[Any]], levels: int) -> None:
        self._open_array, self._levels = open_array, levels

    def __missing__(self, name: str) -> list[zarr.Array[Any]]:
        self[name] = [self._open_array(f"{name}/{level}") for level in range(self._levels)]
        return self[name]


class Store:
    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.path = path
        self.provenance = read_provenance(path)
        self.grid = self.provenance.grid
        self.record_type = record_type(self.grid.window, self.provenance.model.text_width)
        self.shapes = ngff.level_shapes(self.grid.height, self.grid.width)
        self.log = log_of(path)
        self._files = zarr.storage.LocalStore(path, read_only=not writable)
        self.pyramids = _Pyramids(self._array, len(self.shapes))
        self.windows, self.states, self.tissue = (
            self._array(f"{KEY}/{name}") for name in ("windows", "states", "tissue")
        )

    @cached_property
    def cells(self) -> Pixels:
        """The tissue map."""
        return self.read(self._array(f"{KEY}/cells"))

    def read(self, array: zarr.Array[Any], box: Box | None = None) -> Pixels:
        with _reading(self.path):
            return np.asarray(array[box.slices if box else ...])

    def write(self, array: zarr.Array[Any], box: Box, values: Pixels) -> None:
        # zarr's own test for an empty chunk takes longer than compressing the chunk.
        array.with_config({"write_empty_chunks": bool(values.any())})[box.slices] = values

    def read_windows(self, windows: Box) -> Records:
        return np.ascontiguousarray(self.read(self.windows, windows)).view(self.record_type)[..., 0]

    def outputs(self, windows: Box) -> Iterator[tuple[tuple[int, int], Outputs]]:
        """Each of `windows` that has been run, with its row and column."""
        records = self.read_windows(windows)
        for y, x in np.argwhere(has_outputs(records["state"])).tolist():
            yield (windows.top + y, windows.left + x), records["outputs"][y, x]

    def scorer(self) -> Scorer:
        with _reading(self.path):
            bank = Bank.parse(self._group(f"{KEY}/bank").attrs.asdict(), self.path, _REMEDY)
            positive, negative = (
                np.asarray(self._array(f"{KEY}/bank/{name}")[...])
                for name in ("positive", "negative")
            )
        return Scorer(bank, positive, negative, self.provenance.model.bank_temperature)

    def chunk_file(self, name: str, level: int, row: int, column: int) -> Path:
        """A chunk that holds only zeros has no file."""
        return self.path / name / str(level) / str(row) / str(column)

    def write_windows(self, windows: Box, records: Records) -> None:
        self.windows[windows.slices] = records[..., None].view(np.uint8)

    @property
    def derivation(self) -> Derivation:
        with _reading(self.path):
            return Derivation.model_validate(_own_attributes(self.path / ngff.TUMOR))

    @derivation.setter
    def derivation(self, derivation: Derivation) -> None:
        self._group(ngff.TUMOR).update_attributes({KEY: derivation.model_dump()})

    def record_run(self, details: dict[str, Any]) -> None:
        group = self._group(KEY)
        runs: Any = group.attrs["runs"]
        group.update_attributes({"runs": [*runs, details]})

    def _array(self, name: str) -> zarr.Array[Any]:
        with _reading(self.path):
            return zarr.open_array(self._files, path=name, mode=self._mode, zarr_format=2)

    def _group(self, name: str) -> zarr.Group:
        return zarr.open_group(
            self._files, path=name, mode=self._mode, zarr_format=2, use_consolidated=False
        )

    @property
    def _mode(self) -> Any:
        return "r" if self._files.read_only else "r+"


@contextmanager
def locked(path: Path, patience: float = 1) -> Iterator[Store]:
    """The result, for one writer at a time. `patience` is in seconds."""
    read_provenance(path)
    with writing(path):
        try:
            lock = FileLock(path / KEY / ".lock").acquire(timeout=patience)
        except Timeout:
            raise Busy(f"{path}: another program is writing it. Wait until that ends.") from None
        with lock:
            yield Store(path, writable=True)


def create_result(
    path: Path,
    provenance: Provenance,
    threshold: float,
    tissue: Pixels,
    cells: Pixels,
    bank: Bank,
    embeddings: Mapping[str, NDArray[np.float32]],
    corrected: Path | None,
    *,
    overwrite: bool,
) -> None:
    """Make an empty result, with the corrections of the result `corrected`."""
    grid = provenance.grid
    with replacing_folder(path, only_empty=not overwrite) as draft:
        root = zarr.create_group(draft, zarr_format=2, attributes={KEY: provenance.model_dump()})
        layout = grid.image.shape, (provenance.settings.mpp,) * 2, ngff.CHUNK
        ngff.create_image(root, "probability", *layout)
        ngff.create_labels(root, *layout)
        root[ngff.TUMOR].update_attributes({KEY: Derivation(threshold=threshold).model_dump()})
        own = root.create_group(KEY, attributes={"runs": []})
        record_bytes = record_type(grid.window, provenance.model.text_width).itemsize
        shape = grid.windows.shape
        ngff.create_array(own, "windows", (*shape, record_bytes), (BLOCK, BLOCK, record_bytes))
        ngff.create_array(own, "states", shape, shape)
        ngff.create_array(own, "tissue", shape, shape)[:] = tissue
        ngff.create_array(own, "cells", cells.shape, cells.shape)[:] = cells
        (draft / log.NAME).touch()
        texts = own.create_group("bank", attributes=bank.model_dump(mode="json"))
        for name, vectors in embeddings.items():
            ngff.create_array(texts, name, vectors.shape, vectors.shape, "<f4")[:] = vectors
        if corrected:
            shutil.copyfile(corrected / log.NAME, draft / log.NAME)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise EvsegError(f"{path}: is damaged ({cause_of(error)[:100]}). {_REMEDY}") from error
