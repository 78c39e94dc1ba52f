"""Corrections as a lazy pyramid on a result's grid."""

from collections.abc import Callable
from functools import partial

import dask.array as da

from napari_evseg.store.log import Corrections
from napari_evseg.store.store import Store
from napari_evseg.tiles import TileCache, TiledArray
from src_models.windows import Box, Pixels

_SIDE, _CACHE_BYTES = 1024, 64 * 2**20


def drawn_pyramid(
    store: Store, corrections: Callable[[], Corrections], owner: object
) -> list[da.Array]:
    cache, (y, x) = TileCache(_CACHE_BYTES), store.provenance.downsample

    def tile(level: int, row: int, column: int) -> Pixels:
        box = Box.cell(row, column).scaled(_SIDE) & Box(0, 0, *store.shapes[level])
        return corrections().draw_cached(box, (y * 2**level, x * 2**level), cache)

    return [
        TiledArray(shape, _SIDE, partial(tile, level), owner).as_dask()
        for level, shape in enumerate(store.shapes)
    ]
