"""Corrections as a lazy pyramid on a result's grid."""

from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np

from napari_evseg.store.log import Corrections
from napari_evseg.store.store import Store
from napari_evseg.tiles import TiledArray
from src_models.windows import Box, Pixels

TILE, MARGIN = 1024, 2
"""Marks are drawn and cached in tiles of this side, with a margin in which to find their edges."""


def marks_tile(store: Store, corrections: Corrections, level: int, tile: Box) -> Pixels:
    """The marks' codes by tissue, in a tile and its margin."""
    scale, cache = store.frame.at_level(level).downsample, store.log.drawn_tiles
    return corrections.draw_cached(tile.grown(MARGIN), scale, cache, by_tissue=True)


def marks_in(store: Store, corrections: Corrections, level: int, box: Box) -> Pixels:
    """The marks' codes by tissue in any box, from the tiles that the viewer has drawn already."""
    marks = np.zeros(box.shape, np.uint8)
    for cell in box.coarsened(TILE).cells() if corrections.changes else ():
        tile = Box.cell(*cell).scaled(TILE) & Box(0, 0, *store.shapes[level])
        drawn, shared = marks_tile(store, corrections, level, tile), tile & box
        marks[shared.within(box)] = drawn[shared.within(tile.grown(MARGIN))]
    return marks


def drawn_pyramid(
    store: Store, corrections: Callable[[], Corrections], owner: object
) -> list[da.Array]:
    """The class codes of the corrections at each level of a result, drawn as they are read.

    `corrections` is called for each tile, so that the arrays follow later edits. `owner` is what
    `tiles.owner_of` gives for them.
    """

    def tile(level: int, row: int, column: int) -> Pixels:
        box = Box.cell(row, column).scaled(TILE) & Box(0, 0, *store.shapes[level])
        scale = store.frame.at_level(level).downsample
        return corrections().draw_cached(box, scale, store.log.drawn_tiles)

    return [
        TiledArray(shape, TILE, partial(tile, level), owner).as_dask()
        for level, shape in enumerate(store.shapes)
    ]
