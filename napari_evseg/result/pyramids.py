"""A result's pyramids: their names and values, and changing a map's resolution."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_evseg.result.records.classes import TUMOR_CLASS
from src_models.windows import Box, Floats, Pixels

PROBABILITY, TUMOR, COVERAGE = "", "labels/tumor", "labels/coverage"
TISSUE_CLASSES = "labels/classes"
"""Each pyramid is named by its path in the result."""
MODEL_CLASSES = "evseg/classes"
"""The likeliest of the model's own tissue classes, numbered from 1, or 0 for none."""
NOT_LOOKED_AT, SEGMENTED, UNREADABLE = 0, 1, 2
"""The values of the coverage."""
CHUNK = 2048
COARSEST_SIDE = 1024

# With any blue in it, the tint would look like bare H&E to red-green colour-blind eyes.
TUMOR_RGB = TUMOR_CLASS.rgb
TUMOR_OPACITY = 0.45
UNREADABLE_RGB = (255, 140, 0)

Cell = tuple[int, int]
"""The row and column of a chunk."""
Indices = NDArray[np.intp]
Reduction = Callable[[Pixels, Pixels, Pixels, Pixels], Pixels]
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""Python's own `map`, or that of a pool of threads."""
_STRIP_PIXELS = 2**17


def level_shapes(height: int, width: int) -> list[tuple[int, int]]:
    """Return the height and width of each level, finest first. There are at least two."""
    shapes = [(height, width)]
    while len(shapes) < 2 or max(shapes[-1]) > COARSEST_SIDE:
        shapes.append((-(-shapes[-1][0] // 2), -(-shapes[-1][1] // 2)))
    return shapes


def chunks_of(box: Box) -> list[Box]:
    """Cut a box along the borders of the chunks."""
    return box.cut(CHUNK, CHUNK)


def cell_of(box: Box) -> Cell:
    """Return the chunk in which a box begins."""
    return box.top // CHUNK, box.left // CHUNK


def by_chunk(boxes: Iterable[Box]) -> list[Box]:
    """Return one box for each chunk that `boxes` touch, so that no chunk is visited twice."""
    merged: dict[Cell, Box] = {}
    for box in boxes:
        for part in chunks_of(box) if all(box.shape) else ():
            merged[cell_of(part)] = merged.get(cell_of(part), part) | part
    return list(merged.values())


def cells_under(
    box: Box, pixel: float, cell: float | tuple[float, float], shape: tuple[int, ...]
) -> tuple[Indices, Indices]:
    """Return the rows and the columns of a map's cells that lie under the centres of some pixels.

    `pixel` and `cell` are the sides of the two in any one unit, and a cell may have a height and a
    width. A pixel beyond the map, which has this `shape`, gets the last cell.
    """
    rows, columns = (
        np.minimum((np.arange(span.start, span.stop) + 0.5) * pixel / side, count - 1)
        for span, side, count in zip(box.slices, np.broadcast_to(cell, 2), shape, strict=True)
    )
    return rows.astype(np.intp), columns.astype(np.intp)


def box_holding(rows: Indices, columns: Indices) -> Box:
    """Return the smallest box that holds these rising rows and columns."""
    return Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)


def pick(read: Callable[[Box], NDArray[Any]], rows: Indices, columns: Indices) -> NDArray[Any]:
    """Return a map's values at these rising rows and columns. `read` gives a box of the map."""
    box = box_holding(rows, columns)
    return read(box).take(columns - box.left, axis=1).take(rows - box.top, axis=0)


def strips(box: Box) -> list[Box]:
    """Cut a box into bands of rows, so small that their floats stay in the processor's cache."""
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
    """Return the commonest of four labels, whatever their values.

    The first corner wins a tie, so that regions neither grow nor shrink from level to level.
    """
    commonest = a.copy()
    is_alone = (a != b) & (a != c) & (a != d)  # Rare, since it happens only at a region's edge.
    a, b, c, d = (corner[is_alone] for corner in (a, b, c, d))
    commonest[is_alone] = np.select([(b == c) | (b == d), c == d], [b, c], a)
    return commonest


def least_certain(a: Pixels, b: Pixels, c: Pixels, d: Pixels) -> Pixels:
    """Return the coverage of four pixels: unreadable if any is, segmented only if all are."""
    unreadable = (a | b | c | d) & UNREADABLE
    return np.asarray(unreadable | (a & b & c & d), np.uint8)


REDUCTIONS: dict[str, Reduction] = {
    PROBABILITY: mean,
    TUMOR: mode,
    TISSUE_CLASSES: mode,
    MODEL_CLASSES: mode,
    COVERAGE: least_certain,
}
