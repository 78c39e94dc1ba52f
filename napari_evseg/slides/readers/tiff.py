"""Reading OME-TIFF, TIFFs at a URL, and the TIFFs that OpenSlide refuses or misreads.

tiffslide opens the file, and tifffile decodes each tile or strip. Those are put together here,
since tiffslide's `read_region` goes through tifffile's zarr store, which fails with zarr 3.5.
"""

from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import tiffslide
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from napari_evseg.slides.location import Location
from napari_evseg.slides.readers.pixels import RGB, ValueReader, as_rgb, shows_tissue
from napari_evseg.slides.readers.reader import Shape, check_size, tile_around
from napari_evseg.slides.readers.tiff_layout import TiffFacts, companion_of, pictures_in
from napari_evseg.slides.tiles import TileCache
from src_models.windows import Box, Pixels

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_SELF_DESCRIBING = (*_JPEG, COMPRESSION.APERIO_JP2000_YCBC)
_PLAIN = (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
_STRIP_CACHE_BYTES, _TILE_CACHE_BYTES = 400 * 2**20, 8 * 2**20
_REMOTE_ROWS, _TALL_STRIP_ROWS = 32, 512
# The start of a JPEG 2000 tile, and the marks in it that tell whether its colours are subsampled.
_HEAD_BYTES = 1024
_SIZE_MARKER, _SECOND_STEP_AT = b"\xff\x4f\xff\x51", 46
_SYCC = b"colr\x01\0\0\0\0\0\x12"


class PageValues:
    """Decodes boxes of one TIFF page, from its tiles or strips. Threads may share it."""

    def __init__(self, page: Any, tiles: TileCache) -> None:
        self._page, self._tiles = page, tiles
        self._file = page.parent.filehandle
        self._file.open()  # tifffile leaves the other files of an OME-TIFF closed.
        self._file.set_lock(True)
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
        """Whether it has uncompressed strips, whose rows can be read in parts."""

    def read(self, box: Box) -> NDArray[Any]:
        """Return the stored values (y, x, channels) of a box. What was not scanned is white."""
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
        return _decodes_as_rgb(self._bytes(self._page.dataoffsets[index], size))

    def _bytes(self, offset: int, size: int) -> bytes:
        with self._file.lock:
            self._file.seek(offset)
            data = self._file.read(size)
        if len(data) < size:
            raise ValueError("the file is cut off")
        return data

    def _tile(self, index: int) -> NDArray[Any]:
        if not self._key.is_tiled:  # The reader keeps whole rows.
            return self._decoded(index)
        return self._tiles.get((id(self), index), lambda: self._decoded(index))

    def _decoded(self, index: int) -> NDArray[Any]:
        page, key = self._page, self._key
        data = self._bytes(page.dataoffsets[index], page.databytecounts[index])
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
            data = self._bytes(start, rows * width * step)
        else:
            starts = range(start, start + rows * width * step, width * step)
            data = b"".join(self._bytes(at, columns * step) for at in starts)
        return np.frombuffer(data, dtype).reshape(rows, columns, self._samples)


def _decodes_as_rgb(tile: bytes) -> bool:
    """Whether the JPEG 2000 codec converts a tile's YCbCr itself, as it does if subsampled."""
    head = tile[:_HEAD_BYTES]
    at = head.find(_SIZE_MARKER) + _SECOND_STEP_AT
    return _SYCC in head or head[at : at + 1] > b"\x01"


class TiffSlideReader(ValueReader):
    """Reads one picture of a TIFF page by page."""

    name = "tiffslide"

    def __init__(self, path: Location, facts: TiffFacts) -> None:
        self._facts, self._is_local = facts, isinstance(path, Path)
        # An open file, since tiffslide takes a name for a URL or a pattern.
        with ExitStack() as opened:
            file = opened.enter_context(path.open("rb"))
            tiff = opened.enter_context(tiffslide.TiffSlide(cast(Any, file))).ts_tifffile
            self._picture = pictures_in(tiff)[facts.choice.index]
            self._check_layout()
            others = {companion_of(page, tiff) for page in self._picture.levels[0].pages}
            self.files = [path, *sorted(filter(None, others))]
            self._tiles = TileCache(_TILE_CACHE_BYTES)
            self._levels = [
                [PageValues(page, self._tiles) for page in level.pages]
                for level in self._picture.levels
            ]
            self.shapes = facts.shapes
            self.tile_shapes = [self._piece(pages[0]) for pages in self._levels]
            check_size(self.shapes, self.tile_shapes)
            self._opened = opened.pop_all()
        page = self._picture.page
        highest = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
        stated = self._picture.stated_bits, highest.bit_length(), page.bitspersample
        self._stated_bits = min((bits for bits in stated if bits >= 8), default=8)
        self._is_deep = page.dtype != np.uint8
        self._order, self._planes = self._picture.order, self._picture.planes
        self.bounds = Box(0, 0, *self.shapes[0])
        self.stated_sizes, self.orientation = facts.stated_sizes, facts.orientation
        self._strips = TileCache(_STRIP_CACHE_BYTES)
        self._failures: dict[tuple[int, Box], Exception] = {}

    def _check_layout(self) -> None:
        page = self._picture.page
        if self._picture.fault:
            raise ValueError(self._picture.fault)
        if page.imagedepth > 1 or page.dtype not in (np.uint8, np.uint16):
            raise ValueError(f"it holds {page.dtype} values on axes {page.axes}, not a picture")
        if len(self._picture.levels[0].pages) > 3 or page.samplesperpixel > 4:
            raise ValueError(f"it has {self._picture.channels} channels, so it is not H&E")
        if page.photometric not in _PLAIN and page.compression not in _SELF_DESCRIBING:
            raise ValueError(f"its colour model, {page.photometric.name}, is not supported")

    def _piece(self, page: PageValues) -> Shape:
        if not page.is_raw:
            return page.piece
        return (1, 1) if self._is_local else (_REMOTE_ROWS, page.piece[1])

    def read(self, level: int, box: Box) -> Pixels:
        values, page = self._values(level, box), self._picture.page
        if page.photometric == PHOTOMETRIC.PALETTE:
            return as_rgb(page.colormap.T[values[..., 0]], 16 if page.colormap.max() > 255 else 8)
        mode = "CMYK" if page.photometric == PHOTOMETRIC.SEPARATED else None
        return self._fill_empty_tiles(level, box, self._as_rgb(values, mode))

    def holds(self, box: Box) -> bool:
        return any(
            self._stores(level, self._on_level(box, 0, level)) for level in range(len(self.shapes))
        )

    def notes(self) -> list[str]:
        return super().notes() + self._origin_notes()

    def _origin_notes(self) -> list[str]:
        """Warn of empty first tiles: from 4.0.1 on, OpenSlide lets a generic TIFF begin later."""
        page, values = self._picture.page, self._levels[0][0]
        if self._facts.is_ome or page.is_svs or not page.is_tiled or not values.stored.any():
            return []
        y, x = np.argwhere(values.stored).min(0) * values.piece
        if not x and not y:
            return []
        return [
            "Its first rows or columns of tiles are empty. Outlines here count from x 0, y 0, "
            f"but a QuPath with OpenSlide 4.0.1 or later may count from x {x}, y {y}, which "
            "would shift them. Check their place there."
        ]

    def first_misreading(self) -> str:
        page = self._picture.page
        if self._order != RGB:
            return "its colours were swapped"
        if self._bits != max(8, self._picture.stated_bits or page.bitspersample):
            return "it was read at the wrong brightness"
        if any(level.shape != level.of(level.pages).shape for level in self._picture.levels):
            return "its padded levels were read at the wrong scale"
        if self._is_local and not self._facts.is_ome and page.is_tiled and not page.subifds:
            is_plain = page.axes == "YXS" and page.bitspersample == 8
            was_turned = self.orientation != 1 and self._facts.is_exact
            return "each tile was turned in its own place" if is_plain and was_turned else ""
        return "its colours were wrong" if self._levels[0][0].is_subsampled_jpeg_2000 else ""

    def _fill_empty_tiles(self, level: int, box: Box, pixels: Pixels) -> Pixels:
        """Fill tiles that the file left empty from a finer level, or raise if one is lost.

        An empty tile is glass that was not scanned, unless another level shows otherwise.
        """
        page, last = self._levels[level][0], len(self.shapes) - 1
        if not last or page.stored[box.divided(*page.piece).slices].all():
            return pixels
        pixels = pixels.copy()
        for part in box.cut(*page.piece):
            if self._stores(level, part):
                continue
            if level and self._stores(0, self._on_level(part.grown(-2) & part, level, 0)):
                finer = Image.fromarray(
                    self.read(level - 1, self._on_level(part, level, level - 1))
                )
                finer = finer.resize(part.shape[::-1], Image.Resampling.BOX)
                pixels[part.within(box)] = np.asarray(finer)
            elif level < last:
                tile = tile_around(part, page.piece)
                coarse = self._on_level(tile, level, last).grown(-1)
                if self._stores(last, coarse) and shows_tissue(self.read(last, coarse)):
                    raise ValueError("a tile is empty where the overview shows tissue")
        return pixels

    def _stores(self, level: int, box: Box) -> bool:
        """Whether any tile or strip under a box holds data."""
        page = self._levels[level][0]
        return all(box.shape) and bool(page.stored[box.divided(*page.piece).slices].any())

    def _values(self, level: int, box: Box) -> NDArray[Any]:
        (rows, columns), width = self.tile_shapes[level], self.shapes[level][1]
        if columns < width:
            return self._decode(level, box)
        # Tall strips are cached singly, or a box across two would decode both again.
        parts = box.cut(rows, width) if rows >= _TALL_STRIP_ROWS else []
        return np.concatenate([self._from_strips(level, part) for part in parts or [box]])

    def _from_strips(self, level: int, box: Box) -> NDArray[Any]:
        """Cut a box out of cached whole strips, or each tile would decode its strips again."""
        rows = box.coarsened(self.tile_shapes[level][0]).scaled(self.tile_shapes[level][0])
        height, width = self.shapes[level]
        strips = Box(rows.top, 0, min(rows.bottom, height), width)
        values = self._strips.get((level, strips), partial(self._decode_once, level, strips))
        return values[box.within(strips)]

    def _decode_once(self, level: int, strips: Box) -> NDArray[Any]:
        """Decode strips. A failure is kept, so that the tiles beside this one do not try again."""
        if failure := self._failures.get((level, strips)):
            raise failure.with_traceback(None)
        try:
            return self._decode(level, strips)
        except Exception as error:  # Each codec has error types of its own.
            self._failures[level, strips] = error
            raise

    def _decode(self, level: int, box: Box) -> NDArray[Any]:
        channels = [page.read(box) for page in self._levels[level]]
        return channels[0] if len(channels) == 1 else np.concatenate(channels, -1)

    def release(self) -> None:
        self._strips.clear()
        self._tiles.clear()
        self._failures.clear()

    def close(self) -> None:
        self.release()
        self._opened.close()
