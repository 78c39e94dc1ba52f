"""What a viewer or a figure draws over the mask: marks, a lesson's changes, unfamiliar tissue."""

import numpy as np
from numpy.typing import NDArray

from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.result import MARKS_TILE, Result
from napari_evseg.result.tissue import sample_cells
from src_models.windows import Box, Pixels

MARGIN = 2
"""A tile of marks is drawn with this margin, in which to find their edges."""
ADDED, REMOVED = 1, 2
HATCH_RGB = (255, 225, 0)
_HATCH_PERIOD, _HATCH_WIDTH = 32, 2


def marks_tile(result: Result, corrections: Corrections, level: int, tile: Box) -> Pixels:
    """Return the marks' codes by tissue, in a tile and its margin."""
    scale, cache = result.frame.at_level(level).downsample, result.marks_cache
    return corrections.draw_cached(tile.grown(MARGIN), scale, cache, by_tissue=True)


def marks_in(result: Result, corrections: Corrections, level: int, box: Box) -> Pixels:
    """Return the marks' codes by tissue in any box, from the tiles that the viewer has drawn."""
    marks = np.zeros(box.shape, np.uint8)
    for cell in box.coarsened(MARKS_TILE).cells() if corrections.changes else ():
        tile = Box.cell(*cell).scaled(MARKS_TILE) & Box(0, 0, *result.shapes[level])
        drawn, shared = marks_tile(result, corrections, level, tile), tile & box
        marks[shared.within(box)] = drawn[shared.within(tile.grown(MARGIN))]
    return marks


def untaught(result: Result, level: int, box: Box) -> Pixels:
    """Return the model's own mask with the marks on top, in a box of one level."""
    composer = result.mask_at().composer.without_lesson()
    marks = marks_in(result, composer.corrections, level, box)
    return composer.compose(box, level, with_classes=False, marks=marks).tumor.view(np.uint8)


def changes(before: Pixels, after: Pixels, level: int) -> Pixels:
    """Return ADDED or REMOVED where two masks differ, and 0 elsewhere."""
    changed = (after > before) * np.uint8(ADDED) + (after < before) * np.uint8(REMOVED)
    if level:  # A halved mask and a halved probability differ along every outline, by one pixel.
        padded = np.pad(changed, ((0, 1), (0, 1)), "edge")
        changed *= (changed == padded[1:, :-1]) & (changed == padded[:-1, 1:])
    return changed


def hatched(unfamiliar: NDArray[np.bool_], box: Box, mpp: float) -> NDArray[np.bool_]:
    """Draw stripes, which no stain has, on flagged cells of the tissue map.

    The box is in pixels of `mpp` microns.
    """
    rows, columns = (np.arange(span.start, span.stop) % _HATCH_PERIOD for span in box.slices)
    phase = (rows[:, None].astype(np.uint8) + columns.astype(np.uint8)) % _HATCH_PERIOD
    return (phase < _HATCH_WIDTH) & sample_cells(unfamiliar.view(np.uint8), box, mpp).view(bool)
