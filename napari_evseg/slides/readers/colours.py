"""What stored values mean: which channel is which colour, and how many bits are in use."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_evseg.slides.readers.reader import Shape, spread
from src_models.windows import Box, Pixels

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
