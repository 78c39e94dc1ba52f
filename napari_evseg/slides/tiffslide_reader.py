"""OME-TIFF, and the TIFFs that OpenSlide refuses, through tiffslide."""

from pathlib import Path
from typing import Any

import numpy as np
import tiffslide
import zarr
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from napari_evseg.slides.reader import Once, PixelSize, check_flat_size
from src_models.pixels import to_rgb
from src_models.windows import Box, Pixels

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)


class _Strips:
    """A level without tiles is decoded once and whole: each tile would cost its strips again."""

    def __init__(self, level: Any) -> None:
        self.shape, self._values = level.shape, Once(level.asarray)

    def __getitem__(self, key: tuple[slice, ...]) -> Any:
        return self._values()[key]


class TiffSlideReader:
    name = "tiffslide"

    def __init__(self, path: Path, stated_sizes: list[PixelSize]) -> None:
        # An open file, since tiffslide takes a name for a URL or a pattern.
        self._file = path.open("rb")
        try:
            self._slide = tiffslide.TiffSlide(self._file)
            self._series: Any = self._slide.ts_tifffile.series[0]
            self._check_layout()
            self._levels = self._open_levels()
        except BaseException:
            self._file.close()
            raise
        self._slide.ts_tifffile.filehandle.set_lock(True)
        first = self._series.axes.index("Y")
        self.shapes = [level.shape[first : first + 2] for level in self._levels]
        self.bounds = Box(0, 0, *self.shapes[0])
        self.stated_sizes = stated_sizes

    def _check_layout(self) -> None:
        series, page = self._series, self._series.keyframe
        if series.axes not in ("YX", "YXS", "SYX", "CYX") or series.dtype.name not in (
            "uint8",
            "uint16",
        ):
            raise ValueError(f"it holds {series.dtype} values on axes {series.axes}, not a picture")
        channels = series.size // (page.imagelength * page.imagewidth)
        if channels > (3 if series.axes == "CYX" else 4):
            raise ValueError(f"it has {channels} channels, so it is not H&E")
        plain = (
            PHOTOMETRIC.RGB,
            PHOTOMETRIC.MINISBLACK,
            PHOTOMETRIC.PALETTE,
            PHOTOMETRIC.SEPARATED,
        )
        if page.photometric not in plain and page.compression not in _JPEG:
            raise ValueError(f"its colour model, {page.photometric.name}, is not supported")

    def _open_levels(self) -> list[Any]:
        if not self._series.keyframe.is_tiled:
            check_flat_size(*self._series.keyframe.shaped[2:4])
            return [_Strips(level) for level in self._series.levels]
        if self._series.axes == "SYX":  # tiffslide refuses planar samples.
            return [zarr.open(level.aszarr(level=0), mode="r") for level in self._series.levels]
        return [self._slide.zarr_group[str(level)] for level in range(self._slide.level_count)]

    def read(self, level: int, box: Box) -> Pixels:
        # read_region truncates level-0 coordinates, and can shift by a pixel.
        array = self._levels[level]
        if self._series.axes[0] == "Y":
            values = np.atleast_3d(array[box.slices])
        else:
            values = np.moveaxis(array[(slice(None), *box.slices)], 0, -1)
        page = self._series.keyframe
        if page.photometric == PHOTOMETRIC.PALETTE:
            values = page.colormap.T[values[..., 0]]
        if values.dtype == np.uint16:
            bits = page.bitspersample if page.bitspersample > 8 else 16
            values = (values >> (bits - 8)).astype(np.uint8)
        mode = ("L", "LA", "RGB", "RGBA")[values.shape[2] - 1]
        mode = "CMYK" if page.photometric == PHOTOMETRIC.SEPARATED else mode
        return np.asarray(to_rgb(Image.frombytes(mode, box.shape[::-1], values.tobytes())))

    def close(self) -> None:
        self._slide.close()
        self._file.close()
