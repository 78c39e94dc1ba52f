"""Reading and writing the levels of a result's pyramids, on the caller's own thread.

zarr would hand each chunk of 4 MB to several threads, and the allocator of each would keep that
much memory to the end of the run.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr

from napari_evseg.store import ngff
from napari_evseg.store.faults import reading
from napari_evseg.store.files import CheckedStore
from src_models.windows import Box, Pixels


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
