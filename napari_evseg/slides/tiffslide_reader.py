"""OME-TIFF, TIFFs at a URL, and the TIFFs that OpenSlide refuses, through tiffslide."""

import threading
from pathlib import Path
from typing import Any, cast

import numpy as np
import tiffslide
import zarr
from tifffile import COMPRESSION, PHOTOMETRIC

from napari_evseg.slides.location import Location
from napari_evseg.slides.reader import as_rgb, check_size
from napari_evseg.slides.tiff import TiffFacts
from napari_evseg.tiles import TileCache
from src_models.windows import Box, Pixels

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_PLAIN = (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
_STRIP_CACHE_BYTES = 400 * 2**20


class TiffSlideReader:
    name = "tiffslide"

    def __init__(self, path: Location, facts: TiffFacts) -> None:
        # An open file, since tiffslide takes a name for a URL or a pattern.
        self._file = cast(Any, path.open("rb"))
        try:
            self._slide = tiffslide.TiffSlide(self._file)
            self._series: Any = self._slide.ts_tifffile.series[0]
            self._check_layout()
            pages = [level.keyframe for level in self._series.levels]
            self.shapes = [(page.imagelength, page.imagewidth) for page in pages]
            opened = [self._open(level, isinstance(path, Path)) for level in self._series.levels]
            self._levels, self.tile_shapes = [one[0] for one in opened], [one[1] for one in opened]
            check_size(self.shapes, self.tile_shapes)
        except BaseException:
            self._file.close()
            raise
        self._slide.ts_tifffile.filehandle.set_lock(True)
        self.bounds = Box(0, 0, *self.shapes[0])
        self.stated_sizes, self._bits = facts.stated_sizes, facts.bits
        self._strips, self._decoding = TileCache(_STRIP_CACHE_BYTES), threading.Lock()
        self._failures: dict[tuple[int, Box], Exception] = {}

    def _check_layout(self) -> None:
        series, page = self._series, self._series.keyframe
        is_picture = series.axes in ("YX", "YXS", "SYX", "CYX", "YXC")
        if not is_picture or series.dtype.name not in ("uint8", "uint16"):
            raise ValueError(f"it holds {series.dtype} values on axes {series.axes}, not a picture")
        channels = series.size // (page.imagelength * page.imagewidth)
        if channels > (3 if "C" in series.axes else 4):
            raise ValueError(f"it has {channels} channels, so it is not H&E")
        if page.photometric not in _PLAIN and page.compression not in _JPEG:
            raise ValueError(f"its colour model, {page.photometric.name}, is not supported")

    def _open(self, level: Any, is_local: bool) -> tuple[Any, tuple[int, int]]:
        page = level.keyframe
        if is_local and level.dataoffset is not None:
            dtype = level.dtype.newbyteorder(level.parent.byteorder)
            return np.memmap(self._file, dtype, "r", level.dataoffset, level.shape), (1, 1)
        # tiffslide's own arrays refuse planar samples, and make unscanned tiles black.
        blank = 0 if page.photometric == PHOTOMETRIC.SEPARATED else np.iinfo(level.dtype).max
        array = zarr.open_array(level.aszarr(level=0, fillvalue=blank), mode="r")
        first = self._series.axes.index("Y")
        return array, (array.chunks[first], array.chunks[first + 1])

    def read(self, level: int, box: Box) -> Pixels:
        is_striped = self.tile_shapes[level][1] >= self.shapes[level][1]
        values = self._from_strips(level, box) if is_striped else self._decode(level, box)
        page = self._series.keyframe
        if page.photometric == PHOTOMETRIC.PALETTE:
            return as_rgb(page.colormap.T[values[..., 0]], 16 if page.colormap.max() > 255 else 8)
        if page.compression == COMPRESSION.APERIO_JP2000_YCBC:
            return as_rgb(values, self._bits, "YCbCr")
        is_cmyk = page.photometric == PHOTOMETRIC.SEPARATED
        return as_rgb(values, self._bits, "CMYK" if is_cmyk else None)

    def _from_strips(self, level: int, box: Box) -> Any:
        """Whole rows are kept, and failures too: each tile would cost its strips again."""
        rows = box.coarsened(self.tile_shapes[level][0]).scaled(self.tile_shapes[level][0])
        height, width = self.shapes[level]
        key = level, Box(rows.top, 0, min(rows.bottom, height), width)
        with self._decoding:
            if key not in self._failures:
                try:
                    return self._strips.get(key, lambda: self._decode(*key))[box.within(key[1])]
                except Exception as error:
                    self._failures[key] = error
        raise self._failures[key].with_traceback(None)

    def _decode(self, level: int, box: Box) -> Any:
        # read_region truncates level-0 coordinates, and can shift by a pixel.
        array = self._levels[level]
        if self._series.axes[0] == "Y":
            return np.atleast_3d(array[box.slices])
        return np.moveaxis(array[(slice(None), *box.slices)], 0, -1)

    def close(self) -> None:
        self._levels = []
        self._slide.close()
        self._file.close()
