"""From one level of a pyramid to the next."""

from collections.abc import Callable

import numpy as np

from napari_evseg.store import ngff
from src_models.windows import Pixels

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
