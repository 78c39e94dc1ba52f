"""Corrections as a lazy pyramid on a result's grid."""

from collections.abc import Callable
from functools import partial

import dask.array as da

from napari_evseg.store.log import Corrections
from napari_evseg.store.store import Store
from napari_evseg.tiles import TiledArray
from src_models.windows import Box, Pixels

_SIDE = 1024


def drawn_pyramid(
    store: Store, corrections: Callable[[], Corrections], owner: object
) -> list[da.Array]:
    """The class codes of the corrections at each level of a result, drawn as they are read.

    `corrections` is called for each tile, so that the arrays follow later edits. `owner` is what
    `tiles.owner_of` gives for them.
    """

    def tile(level: int, row: int, column: int) -> Pixels:
        box = Box.cell(row, column).scaled(_SIDE) & Box(0, 0, *store.shapes[level])
        scale = store.frame.at_level(level).downsample
        return corrections().draw_cached(box, scale, store.log.drawn_tiles)

    return [
        TiledArray(shape, _SIDE, partial(tile, level), owner).as_dask()
        for level, shape in enumerate(store.shapes)
    ]
