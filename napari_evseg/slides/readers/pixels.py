"""From stored values to an upright RGB picture: channel order, bit depth and orientation."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_evseg.slides.readers.reader import Reader, Shape, sample_squares
from src_models.windows import Box, Pixels, to_rgb

_PRIMARIES = 0xFF0000, 0x00FF00, 0x0000FF
_WORDS = {"red": 0, "r": 0, "green": 1, "g": 1, "blue": 2, "b": 2}
RGB = [0, 1, 2]
_CAMERA_DEPTHS = 8, 10, 12, 14, 16
_WHOLE_PIXELS = 2048**2
# Whether to swap the axes, and then whether to reverse the rows and the columns.
ORIENTATIONS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


class ValueReader(Reader):
    """A reader of stored values of 8 or 16 bits, in any order of channels."""

    _is_deep: bool
    """Whether a value takes 16 bits."""
    _stated_bits: int
    _order: list[int]
    """The channels that hold red, green and blue."""
    _planes: int
    """The number of focal planes, of which the middle one is read."""

    @abstractmethod
    def _values(self, level: int, box: Box) -> NDArray[Any]:
        """Return the stored values (y, x, channels) of a box."""

    def notes(self) -> list[str]:
        notes = []
        if (planes := self._planes) > 1:
            middle = planes // 2 + 1
            notes.append(f"It has {planes} focal planes. The middle one, number {middle}, is used.")
        return notes + (depth_notes(self._bits, self._stated_bits) if self._is_deep else [])

    @cached_property
    def _bits(self) -> int:
        if not self._is_deep:
            return 8
        last = len(self.shapes) - 1
        return bits_in_use(partial(self._values, last), self.shapes[last], self._stated_bits)

    def _as_rgb(self, values: NDArray[Any], mode: str | None = None) -> Pixels:
        is_reordered = self._order != RGB and values.shape[2] == 3
        return as_rgb(values[..., self._order] if is_reordered else values, self._bits, mode)

    def _on_level(self, box: Box, source: int, target: int) -> Box:
        """Convert a box from the pixels of the level `source` to those of the level `target`."""
        scale = np.divide(self.shapes[source], self.shapes[target])
        return box.divided(*scale) & Box(0, 0, *self.shapes[target])


def as_rgb(values: NDArray[Any], bits: int, mode: str | None = None) -> Pixels:
    """Convert unsigned values (y, x, channels), of which `bits` are in use, to 8-bit RGB."""
    if values.dtype != np.uint8:
        values = np.minimum(values >> (bits - 8), 255).astype(np.uint8)
    mode = mode or ("L", "LA", "RGB", "RGBA")[values.shape[2] - 1]
    if mode == "RGB":
        return np.ascontiguousarray(values)
    return np.asarray(to_rgb(Image.frombytes(mode, values.shape[1::-1], values.tobytes())))


def channel_order(names: Sequence[object], colours: Sequence[int | None]) -> list[int]:
    """Return the channels that hold red, green and blue. `colours` are 0xRRGGBB."""
    named = _order([_colour_named(str(name)) for name in names])
    coloured = _order([_PRIMARIES.index(rgb) if rgb in _PRIMARIES else None for rgb in colours])
    # Converters colour channels red, green and blue in turn when they know no better.
    if named and coloured not in (None, named, RGB):
        listed = ", ".join(map(str, names))
        raise ValueError(f"its channels are named {listed}, but coloured in another order")
    return named or coloured or RGB


def _colour_named(name: str) -> int | None:
    found = {_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in _WORDS}
    return found.pop() if len(found) == 1 else None


def _order(primaries: list[int | None]) -> list[int] | None:
    is_each_once = len(primaries) == 3 and set(primaries) == set(RGB)
    return [primaries.index(primary) for primary in RGB] if is_each_once else None


def bits_in_use(values_in: Callable[[Box], NDArray[Any]], shape: Shape, stated: int) -> int:
    """Find how many bits of a 16-bit picture are in use.

    A brightfield picture comes near white somewhere, so its values tell. A stated depth holds
    unless they exceed it. Writers state 16 when they know no better.
    """
    brightest = 0
    samples = sample_squares(shape, 6, 128) if shape[0] * shape[1] > _WHOLE_PIXELS else []
    for boxes in (samples, Box(0, 0, *shape).cut(512, 2048)):
        for box in boxes:
            with suppress(ValueError, RuntimeError):  # A bad tile is reported where it is needed.
                values = values_in(box)[..., :3]
                # All bits set is also what fills the unscanned parts.
                brightest = max(brightest, int(values.max(initial=0, where=values < 0xFFFF)))
            if brightest >> 14:
                return stated if stated == 15 and not brightest >> 15 else 16
        if brightest > 255:
            break
    if 8 <= stated < 16 and not brightest >> stated:
        return stated
    return next(bits for bits in _CAMERA_DEPTHS if not brightest >> bits) if brightest else 16


def depth_notes(bits: int, stated: int) -> list[str]:
    if bits in (stated, 16):
        return []
    return [f"Its 16-bit values use only {bits} bits, so {2**bits - 1} was taken as white."]


def shows_tissue(pixels: Pixels) -> bool:
    """Whether a good part of a coarse picture has the colour of the dyes."""
    red, green, blue = np.moveaxis(pixels.astype(np.int16), -1, 0)
    return bool(green.size and np.mean(red + blue - 2 * green > 60) > 0.25)


def valid_orientation(tag: object) -> int:
    return int(tag) if isinstance(tag, int) and tag in ORIENTATIONS else 1


class TurnedReader(Reader):
    """Another reader's picture, turned or mirrored by a TIFF orientation number."""

    def __init__(self, stored: Reader, orientation: int) -> None:
        self._stored, self.name = stored, stored.name
        self._swaps, self._flips_rows, self._flips_columns = ORIENTATIONS[orientation]
        self.shapes, self.tile_shapes = stored.shapes, stored.tile_shapes
        self.stated_sizes = stored.stated_sizes
        if self._swaps:
            self.shapes = [(x, y) for y, x in self.shapes]
            self.tile_shapes = [(x, y) for y, x in self.tile_shapes]
            self.stated_sizes = [(x, y) for y, x in self.stated_sizes]
        self.bounds = self._flipped(0, self._swapped(stored.bounds))

    def read(self, level: int, box: Box) -> Pixels:
        pixels = self._stored.read(level, self._swapped(self._flipped(level, box)))
        pixels = pixels.swapaxes(0, 1) if self._swaps else pixels
        rows, columns = (-1 if flips else 1 for flips in (self._flips_rows, self._flips_columns))
        return np.ascontiguousarray(pixels[::rows, ::columns])

    def holds(self, box: Box) -> bool:
        return self._stored.holds(self._swapped(self._flipped(0, box & Box(0, 0, *self.shapes[0]))))

    def release(self) -> None:
        self._stored.release()

    def close(self) -> None:
        self._stored.close()

    def _swapped(self, box: Box) -> Box:
        return Box(box.left, box.top, box.right, box.bottom) if self._swaps else box

    def _flipped(self, level: int, box: Box) -> Box:
        height, width = self.shapes[level]
        if self._flips_rows:
            box = Box(height - box.bottom, box.left, height - box.top, box.right)
        if self._flips_columns:
            box = Box(box.top, width - box.right, box.bottom, width - box.left)
        return box
