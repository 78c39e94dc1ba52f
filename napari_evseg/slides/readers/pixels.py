"""From stored values to an upright RGB picture."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_evseg.slides.readers.reader import Reader, Shape, spread
from src_models.windows import Box, Pixels

# What stored values mean: which channel is which colour, and how many bits are in use.

_PRIMARIES = 0xFF0000, 0x00FF00, 0x0000FF
_WORDS = {"red": 0, "r": 0, "green": 1, "g": 1, "blue": 2, "b": 2}
RGB = [0, 1, 2]
_CAMERA_DEPTHS = 8, 10, 12, 14, 16
_WHOLE_PIXELS = 2048**2


def channel_order(names: Sequence[object], colours: Sequence[int | None]) -> list[int]:
    """Where red, green and blue are stored. `colours` are 0xRRGGBB."""
    named = _order([_colour_named(str(name)) for name in names])
    coloured = _order([_PRIMARIES.index(one) if one in _PRIMARIES else None for one in colours])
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
    """How many bits of a 16-bit picture are in use.

    A brightfield picture comes near white somewhere, so its values tell. A stated depth holds
    unless they exceed it. Writers state 16 when they know no better.
    """
    brightest = 0
    samples = spread(shape, 6, 128) if shape[0] * shape[1] > _WHOLE_PIXELS else []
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


def plane_notes(planes: int) -> list[str]:
    if planes == 1:
        return []
    return [f"It has {planes} focal planes. The middle one, number {planes // 2 + 1}, is used."]


def shows_tissue(pixels: Pixels) -> bool:
    """Whether a good part of a coarse picture has the colour of the dyes."""
    red, green, blue = np.moveaxis(pixels.astype(np.int16), -1, 0)
    return bool(green.size and np.mean(red + blue - 2 * green > 60) > 0.25)


# A picture that is stored on its side or mirrored, as it is meant to be seen.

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
