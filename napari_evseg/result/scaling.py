"""Changing a map's resolution: from cells to pixels, and from one level to the next."""

from collections.abc import Callable

import numpy as np

from napari_evseg.result import ngff
from src_models.windows import Box, Floats, Pixels

# From a map of cells to pixels.

_STRIP_PIXELS = 2**17


def strips(box: Box) -> list[Box]:
    """Bands of a box's rows, each so small that its floats stay in the processor's cache."""
    height = max(1, _STRIP_PIXELS // max(1, box.shape[1]))
    return [
        Box(top, box.left, min(top + height, box.bottom), box.right)
        for top in range(box.top, box.bottom, height)
        if box.shape[1]
    ]


def spread(
    read: Callable[[Box], Floats], shape: tuple[int, ...], cell_pixels: float, box: Box
) -> Floats:
    """Interpolate linearly from a map of cells to a box of pixels, along the last two axes.

    `read` gives a box of the map. A pixel's value does not depend on the box that it is part of.
    """
    rows, columns = (
        ((np.arange(span.start, span.stop) + 0.5) / cell_pixels - 0.5).clip(0, size - 1)
        for span, size in zip(box.slices, shape, strict=True)
    )
    cells = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 2, int(columns[-1]) + 2)
    values = read(cells & Box(0, 0, *shape))
    for axis, places, first in ((-1, columns, cells.left), (-2, rows, cells.top)):
        before = places.astype(int)
        rises = np.diff(values, axis=axis, append=values.take([-1], axis)).take(
            before - first, axis
        )
        shares = (places - before).astype(np.float32)
        rises *= shares if axis == -1 else shares[:, None]
        rises += values.take(before - first, axis)
        values = rises
    return values


# From one level of a pyramid to the next.

Reduction = Callable[[Pixels, Pixels, Pixels, Pixels], Pixels]


def halve(values: Pixels, reduce: Reduction) -> Pixels:
    """Reduce each 2 x 2 pixels of the last two axes to one. An odd edge is repeated."""
    if values.size and values.min() == values.max():  # Most of a slide is glass.
        return values[..., ::2, ::2]
    odd = [(0, 0)] * (values.ndim - 2) + [(0, size % 2) for size in values.shape[-2:]]
    values = np.pad(values, odd, mode="edge") if np.any(odd) else values
    return reduce(*(values[..., y::2, x::2] for y in (0, 1) for x in (0, 1)))


def mean(a: Pixels, b: Pixels, c: Pixels, d: Pixels) -> Pixels:
    return ((a.astype(np.uint16) + b + c + d + 2) // 4).astype(np.uint8)


def mode(a: Pixels, b: Pixels, c: Pixels, d: Pixels) -> Pixels:
    """The commonest of four labels, whatever their values.

    The first corner wins a tie, so that regions neither grow nor shrink from level to level.
    """
    commonest = a.copy()
    is_alone = (a != b) & (a != c) & (a != d)  # Rare, since it happens only at a region's edge.
    a, b, c, d = (corner[is_alone] for corner in (a, b, c, d))
    commonest[is_alone] = np.select([(b == c) | (b == d), c == d], [b, c], a)
    return commonest


def least_certain(a: Pixels, b: Pixels, c: Pixels, d: Pixels) -> Pixels:
    """The coverage of four pixels: unreadable if any is, and segmented only if all are."""
    unreadable = (a | b | c | d) & ngff.UNREADABLE
    return np.asarray(unreadable | (a & b & c & d), np.uint8)


REDUCTIONS: dict[str, Reduction] = {
    ngff.PROBABILITY: mean,
    ngff.TUMOR: mode,
    ngff.TISSUE_CLASSES: mode,
    ngff.COVERAGE: least_certain,
}
