"""The values in one TIFF page. tifffile's own zarr store fails with some versions of zarr."""

import threading
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from napari_evseg.tiles import TileCache
from src_models.windows import Box

_HEAD_BYTES = 1024
_SIZE_MARKER, _SECOND_STEP_AT = b"\xff\x4f\xff\x51", 46
_SYCC = b"colr\x01\0\0\0\0\0\x12"


class SharedFile:
    """An open file that many threads may read from."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(size)
        if len(data) < size:
            raise ValueError("the file is cut off")
        return data


class PageValues:
    """Decodes boxes of one TIFF page, from its tiles or strips."""

    def __init__(self, page: Any, file: SharedFile, tiles: TileCache) -> None:
        self._page, self._file, self._tiles = page, file, tiles
        self._key = key = page.keyframe
        self._decode = key.decode
        rows = key.tilelength if key.is_tiled else min(key.rowsperstrip, key.imagelength)
        self.piece = rows or key.imagelength, key.tilewidth if key.is_tiled else key.imagewidth
        self._layers, _, height, width, self._samples = key.shaped
        grid = self._layers, -(-height // self.piece[0]), -(-width // self.piece[1])
        if len(page.databytecounts) < np.prod(grid):
            raise ValueError("it lists too few tiles for its size")
        self._sizes = np.array(page.databytecounts[: np.prod(grid)], np.int64).reshape(grid)
        self.stored = np.asarray(self._sizes.any(0))
        """Which tiles or strips hold anything."""
        is_as_is = (key.compression, key.predictor, key.fillorder) == (COMPRESSION.NONE, 1, 1)
        self.is_raw = is_as_is and not key.is_tiled and key.bitspersample in (8, 16)
        """Strips whose rows can be read in parts."""

    def read(self, box: Box) -> NDArray[Any]:
        """The stored values (y, x, channels) of a box. What was not scanned is white."""
        key = self._key
        blank = 0 if key.photometric == PHOTOMETRIC.SEPARATED else np.iinfo(key.dtype).max
        values = np.full((*box.shape, self._layers, self._samples), blank, key.dtype)
        for part in box.cut(*self.piece):
            row, column = part.top // self.piece[0], part.left // self.piece[1]
            top, left = row * self.piece[0], column * self.piece[1]
            inside = Box(part.top - top, part.left - left, part.bottom - top, part.right - left)
            for layer in np.flatnonzero(self._sizes[:, row, column]):
                index = int(np.ravel_multi_index((layer, row, column), self._sizes.shape))
                found = (
                    self._rows(index, inside) if self.is_raw else self._tile(index)[inside.slices]
                )
                values[(*part.within(box), layer)] = found
        return values.reshape(*box.shape, -1)

    @cached_property
    def is_subsampled_jpeg_2000(self) -> bool:
        if self._key.compression != COMPRESSION.APERIO_JP2000_YCBC or not self.stored.any():
            return False
        index = int(self._sizes.argmax())
        size = min(_HEAD_BYTES, self._page.databytecounts[index])
        return _decodes_as_rgb(self._file.read(self._page.dataoffsets[index], size))

    def _tile(self, index: int) -> NDArray[Any]:
        if not self._key.is_tiled:  # The reader keeps whole rows.
            return self._decoded(index)
        return self._tiles.get((id(self), index), lambda: self._decoded(index))

    def _decoded(self, index: int) -> NDArray[Any]:
        page, key = self._page, self._key
        data = self._file.read(page.dataoffsets[index], page.databytecounts[index])
        values = self._decode(data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0]
        if key.compression == COMPRESSION.APERIO_JP2000_YCBC and not _decodes_as_rgb(data):
            image = Image.frombytes("YCbCr", values.shape[2:0:-1], values.tobytes())
            return np.asarray(image.convert("RGB"))
        return np.asarray(values[0])

    def _rows(self, index: int, box: Box) -> NDArray[Any]:
        dtype = self._key.dtype.newbyteorder(self._key.parent.byteorder)
        step, width = dtype.itemsize * self._samples, self._key.imagewidth
        start = self._page.dataoffsets[index] + (box.top * width + box.left) * step
        rows, columns = box.shape
        if columns == width:
            data = self._file.read(start, rows * width * step)
        else:
            starts = range(start, start + rows * width * step, width * step)
            data = b"".join(self._file.read(at, columns * step) for at in starts)
        return np.frombuffer(data, dtype).reshape(rows, columns, self._samples)


def _decodes_as_rgb(tile: bytes) -> bool:
    """Whether the JPEG 2000 codec converts a tile's YCbCr itself, as it does if subsampled."""
    head = tile[:_HEAD_BYTES]
    at = head.find(_SIZE_MARKER) + _SECOND_STEP_AT
    return _SYCC in head or head[at : at + 1] > b"\x01"
