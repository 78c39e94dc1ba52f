"""From a map of cells to pixels."""

from collections.abc import Callable

import numpy as np

from src_models.windows import Box, Floats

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
